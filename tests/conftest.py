import pytest
from support import Guard


@pytest.fixture
def guard(tmp_path):
    return Guard(tmp_path)

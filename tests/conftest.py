import signal

import pytest
from support import Guard

# A shell starts a background job with SIGINT ignored, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def guard(tmp_path):
    return Guard(tmp_path)

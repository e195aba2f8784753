"""What the framework tests run on, and how they judge a run."""

import pytest

CUDNN_FAILURE = "Could not create cudnn handle: CUDNN_STATUS_INTERNAL_ERROR"


def on(*environments):
    return pytest.mark.parametrize("scenario", environments, indirect=True)


def assert_trains(result):
    assert (result.returncode, result.stdout) == (0, "trained\n"), result.stderr


def assert_fails(result, words):
    assert result.returncode != 0
    assert words in result.stderr

"""Traces from the first release, which every later one must open. Never record them again: add new ones."""

import hashlib
import json

import pytest
from replaying import Replay
from support import ROOT, MiB, cuguard, output_of

FIXTURES = ROOT / "tests/fixtures"
DIGESTS = {"example": "5bda72dac14b7f70", "cut": "9e8818d1e77a0780"}


@pytest.mark.parametrize(
    ("name", "cause", "live"), [("example", "pool-preallocation", 5100), ("cut", "card-filled", 5240)]
)
def test_a_frozen_trace_is_reported_dumped_and_replayed(name, cause, live):
    trace = FIXTURES / f"{name}.trace"
    assert hashlib.sha256(trace.read_bytes()).hexdigest().startswith(DIGESTS[name])
    report = json.loads(output_of("report", "--json", trace))
    assert [(f["call"], f["cause"]) for f in report["failures"]] == [("cudnnCreate", cause)]
    assert report["processes"][0]["live_bytes"] == live * MiB
    assert (report["processes"][0]["dropped_calls"] > 0) == (name == "cut")
    assert "cudnnCreate() = CUDNN_STATUS_INTERNAL_ERROR" in output_of("dump", trace)

    replay = Replay(trace)
    assert ([failure["cause"] for failure in replay.failures], replay.differences) == ([cause], [])
    assert replay.json["processes"][0]["live_bytes"] == live * MiB


def test_the_example_is_installed_and_does_what_the_manual_shows():
    failed = cuguard("replay", "--example")
    assert failed.returncode == 1
    assert "TensorFlow took 5100 MiB of this 5911 MiB card in one allocation, at train.py:26." in failed.stdout
    assert cuguard("replay", "--example", "--reserve", "640M").returncode == 0
    assert "Use: cuguard run --reserve 138M" in output_of("replay", "--example", "--find-reserve")

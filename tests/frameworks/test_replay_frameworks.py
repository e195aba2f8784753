"""Real frameworks' traces replay, and what a replay advises holds for the framework."""

import pytest
from outcomes import assert_trains, on
from replaying import Replay, assert_comes_back
from support import MiB


@on("tensorflow-2.14")
def test_the_reserve_found_from_a_tensorflow_trace_cures_tensorflow(scenario):
    scenario.card = "6gb,cudnn-first=900M"
    failed = scenario.guarded("", "keras_fit.py")
    assert "TensorFlow took 5100 MiB" in assert_comes_back(failed, "pool-preallocation").failures[0]["evidence"][0]
    assert Replay(failed.traces, "--reserve 640M").returncode == 0
    assert Replay(failed.traces, "--sim size=12G").returncode == 1

    reserve = Replay(failed.traces, "--find-reserve --sim cudnn-first=900M").json["reserve_bytes"] // MiB
    assert scenario.guarded(f"--reserve {reserve - 32}M", "keras_fit.py").returncode != 0
    cured = scenario.guarded(f"--reserve {reserve}M", "keras_fit.py")
    assert_trains(cured)
    healthy = Replay(cured.traces)
    assert (healthy.returncode, healthy.differences) == (0, [])
    assert healthy.json["processes"][0]["peak_bytes"] == cured.process["peak_bytes"]


@on("pytorch")
@pytest.mark.parametrize("allocator", ["", "expandable_segments:True"])
def test_a_pytorch_failure_and_its_rescue_come_back(scenario, allocator):
    script = "torch_first_use.py convolution --fill"
    assert_comes_back(scenario.guarded("", script, PYTORCH_CUDA_ALLOC_CONF=allocator), "card-filled")

    rescued = scenario.guarded("--fix", script, PYTORCH_CUDA_ALLOC_CONF=allocator)
    assert_trains(rescued)
    replay = Replay(rescued.traces)
    assert (replay.returncode, replay.differences) == (0, [])
    assert replay.json["processes"][0]["live_bytes"] == rescued.process["live_bytes"]
    assert Replay(rescued.traces, "--retry 0").returncode == 1


@on("jax")
def test_a_jax_pool_follows_the_size_of_the_card(scenario):
    failed = scenario.guarded("", "jax_matmul.py", XLA_PYTHON_CLIENT_MEM_FRACTION="0.85")
    assert_comes_back(failed, "pool-preallocation")
    larger = Replay(failed.traces, "--sim size=20000M")
    assert larger.returncode == 0
    assert larger.json["processes"][0]["peak_bytes"] >= 17000 * MiB

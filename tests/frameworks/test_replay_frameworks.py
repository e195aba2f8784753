"""Real frameworks' traces replay, and what a replay advises holds for the framework."""

import pytest
from outcomes import assert_trains, on
from replaying import Replay, assert_comes_back
from support import MiB, cuguard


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
    assert_comes_back(scenario.guarded("", script, PYTORCH_CUDA_ALLOC_CONF=allocator), "idle-cache")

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


def assert_cannot_know(traces, flags):
    replay = Replay(traces, flags)
    assert (replay.returncode, replay.json["answer"], replay.json.get("reserve_bytes")) == (1, "unknown", None), replay
    assert [failure["replayable"] for failure in replay.failures] == [False]
    text = cuguard("replay", *flags.split(), traces).stdout
    assert ("cannot know" in text, "is gone" in text, "No reserve" in text) == (True, False, False)
    return replay


@pytest.mark.parametrize(
    ("scenario", "framework"), [("pytorch", "torch"), ("tensorflow-2.14", "tensorflow")], indirect=["scenario"]
)
def test_a_replay_cannot_know_about_a_refusal_inside_a_pool(scenario, framework):
    job = scenario.guarded("", f"keep_tensors.py {framework}")
    for flags in ("--sim size=8G", "--fix", "--find-reserve"):
        assert "inside" in assert_cannot_know(job.traces, flags).failures[0]["why"]

    as_recorded = assert_cannot_know(job.traces, "")
    assert (as_recorded.differences, as_recorded.json["left_out"]) == ([], [])
    assert as_recorded.failures[0]["cause"] == job.unrecovered[0]["cause"]
    assert as_recorded.json["processes"][0]["peak_bytes"] == job.process["peak_bytes"]


@pytest.mark.parametrize(("scenario", "framework"), [("pytorch", "torch"), ("cupy", "cupy")], indirect=["scenario"])
def test_nor_about_a_pool_that_was_not_seen(scenario, framework):
    job = scenario.guarded("--tensors off", f"keep_tensors.py {framework}")
    assert Replay(job.traces).json["answer"] == "fails"
    assert_cannot_know(job.traces, "--sim size=8G")


@on("tensorflow-2.14")
def test_a_replay_says_that_an_unseen_pool_may_have_ended_the_job(scenario):
    job = scenario.guarded("--tensors off", "keep_tensors.py tensorflow")
    assert "pool that was not seen" in Replay(job.traces).unknowns

"""cuguard sees the tensors inside real frameworks' pools, and says why one did not fit."""

import json
import re
from pathlib import Path

import pytest
from outcomes import on

FILLS = Path(__file__).parent / "scenarios/torch_fills.py"
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}


def marked_line(name):
    (number,) = [n for n, line in enumerate(FILLS.read_text().splitlines(), 1) if re.search(rf"  # .*\b{name}\b", line)]
    return f"torch_fills.py:{number}"


def assert_totals_are_the_frameworks_own(job, ranks=1):
    printed = [json.loads(line) for line in job.stdout.splitlines()]
    assert len(printed) == ranks, job
    for counters in printed:
        pid = counters.pop("pid")
        (process,) = [each for each in job.report["processes"] if each["pid"] == pid]
        pool = max(process["pools"], key=lambda each: each["peak_allocated_bytes"])
        assert {name: pool[name] for name in counters} == counters
        assert pool["peak_allocated_bytes"] > 0
        assert not pool["growth"]
    assert job.said == ""


@on("pypi-torch-2.1", "pypi-torch")
@pytest.mark.parametrize(
    ("script", "variables"),
    [("resnet mixed private killed", {}), ("gpt2 mixed checkpointed ranks", {}), ("gpt2 checkpointed", EXPANDABLE)],
)
def test_totals_equal_pytorchs_own_and_a_healthy_run_does_not_grow(scenario, script, variables):
    scenario.card = "24gb,gpus=2"
    job = scenario.guarded("", f"torch_models.py {script}", **variables)
    assert_totals_are_the_frameworks_own(job, ranks=2 if "ranks" in script else 1)


@pytest.mark.parametrize(
    ("scenario", "model"),
    [("tensorflow-2.6", "keras"), ("tensorflow-2.14", "keras"), ("pypi-tensorflow", "keras"), ("jax", "jax")],
    indirect=["scenario"],
)
def test_totals_equal_xlas_own(scenario, model):
    scenario.card = "24gb"
    assert_totals_are_the_frameworks_own(scenario.guarded("", f"xla_models.py {model}"))


@on("pytorch")
@pytest.mark.parametrize(
    ("how", "cause", "advice"),
    [
        ("kept_outputs", "tensor-leak", "move them to the CPU"),
        ("kept_now_and_then", "tensor-leak", "move them to the CPU"),
        ("kept_graph", "tensor-leak", "no_grad"),
        ("kept_models", "tensor-leak", "models"),
        ("concatenated", "tensor-leak", "join them at the end"),
        ("deep_forward", "card-filled", "smaller batch"),
        ("growing_batches", "card-filled", "smaller batch"),
        ("many_weights", "card-filled", "smaller model"),
        ("fragmented", "fragmentation", "expandable_segments:True"),
        ("capped", "pool-capped", "set_per_process_memory_fraction"),
    ],
)
def test_the_cause_and_the_line(scenario, how, cause, advice):
    if how in ("concatenated", "many_weights"):
        scenario.card = "6gb,size=1500M"  # These really copy their bytes.
    job = scenario.guarded("", f"torch_fills.py {how}")
    told = job.verdict(cause)
    assert re.search(rf"MiB is held by .* from {marked_line(how)}\b", told), told
    assert f"# {how}" in told or f" {how}" in told
    assert advice in told
    assert ("smaller batch" in told) == (advice == "smaller batch")


@on("pytorch")
def test_a_small_leak_is_not_blamed_for_a_large_batch(scenario):
    assert "smaller batch" in scenario.guarded("", "torch_fills.py batch_after_a_small_leak").verdict("card-filled")


@on("pytorch")
def test_the_advice_on_fragmentation_cures_it(scenario):
    assert scenario.plain("torch_fills.py fragmented").returncode == 1
    scenario.guarded("", "torch_fills.py fragmented", **EXPANDABLE).ok()


@on("pytorch")
def test_a_refusal_that_the_job_got_past_is_not_blamed(scenario):
    job = scenario.guarded("", "torch_fills.py survived")
    assert (job.returncode, job.said) == (1, "")
    assert [failure["recovered"] for failure in job.report["failures"]] == [True]


@on("pytorch")
def test_pytorchs_own_profiler_recorder_and_observers_see_the_same(scenario):
    alone = scenario.plain("torch_fills.py observed").ok().stdout
    assert "[memory]" in alone and "[OutOfMemory]" in alone and "'oom'" in alone
    assert scenario.guarded("", "torch_fills.py observed").ok().stdout == alone


@on("pytorch")
def test_with_tensors_off_no_pool_is_touched(scenario):
    job = scenario.guarded("--tensors off", "torch_fills.py capped")
    assert (job.returncode, job.said, job.process["pools"]) == (1, "", [])

"""Cures beyond the growth switch. Each job fails first without cuguard, here or in test_without_cuguard.py."""

import pytest
from hosts.programs import holding
from outcomes import CUDNN_FAILURE, assert_fails, assert_trains, on


@on("tensorflow-2.14", "pypi-tensorflow")
@pytest.mark.parametrize(
    ("flags", "script", "variables"),
    [
        ("--fix", "keras_fit.py", {"TF_FORCE_GPU_ALLOW_GROWTH": "false"}),
        ("--fix", "keras_misspelt_growth.py", {}),
        ("--fix", "keras_fit.py --growth --fill", {}),
        ("--limit 50%", "keras_fit.py", {}),
    ],
    ids=["growth refused", "growth misspelt", "pool grown to its limit", "limit"],
)
def test_tensorflow(scenario, flags, script, variables):
    assert_fails(scenario.plain(script, **variables), CUDNN_FAILURE)
    job = scenario.guarded(flags, script, **variables)
    assert_trains(job)
    assert job.said == ""
    if variables:
        assert max(call["args"]["bytes"] for call in job.calls if "bytes" in call["args"]) > 4000 << 20


@on("pypi-tensorflow-1.13", "pypi-tensorflow-2.1")
@pytest.mark.parametrize("flags", ["--reserve auto", "--limit 50%"])
def test_old_tensorflow_without_its_switch(scenario, flags):
    assert_trains(scenario.guarded(flags, "session_pooling.py"))


@on("tensorflow-2.6")
def test_four_tensorflow_workers_on_one_card(scenario):
    assert scenario.plain("keras_workers.py").returncode == 1
    assert scenario.guarded("--fix", "keras_workers.py").ok().stdout == "trained\n" * 4


@pytest.mark.parametrize("allocator", ["", "expandable_segments:True"])
@pytest.mark.parametrize(
    ("scenario", "step"),
    [("pytorch", "matmul"), ("pytorch", "convolution"), ("pytorch", "backward"), ("pypi-torch", "convolution")],
    indirect=["scenario"],
)
def test_pytorch_with_a_card_full_of_cached_blocks(scenario, step, allocator):
    scenario.card += ",recovers=no,inner-visible=no"
    job = scenario.guarded("--fix", f"torch_first_use.py {step} --fill", PYTORCH_CUDA_ALLOC_CONF=allocator)
    assert_trains(job)
    assert "had PyTorch empty its cache" in job.said
    assert "out of memory" not in job.stderr
    assert job.unrecovered == []


@on("pytorch", "pypi-torch")
def test_pytorch_sees_and_holds_as_much_as_without_cuguard(scenario):
    without = scenario.plain("torch_capacity.py").ok().stdout
    assert scenario.guarded("--fix", "torch_capacity.py").ok().stdout == without
    assert "True" in without


@on("jax")
def test_jax_at_a_fraction_that_starves_cublas(scenario):
    assert_trains(scenario.guarded("--fix", "jax_matmul.py", XLA_PYTHON_CLIENT_MEM_FRACTION="0.85"))


@on("cupy")
def test_cupy_that_fills_what_is_reported_free(scenario):
    assert_trains(scenario.guarded("--fix", "cupy_matmul.py --fill"))


@on("pytorch")
def test_pytorch_waits_for_a_neighbour(scenario, tmp_path):
    scenario.card += f",share={tmp_path}/card"
    script = "torch_first_use.py convolution"
    with scenario.guard.started([holding, 5300], "--exec", scenario.card) as neighbour:
        assert_fails(scenario.plain(script), "CUDNN_STATUS_INTERNAL_ERROR")
        late = scenario.guarded("--retry 1s", script)
        assert_fails(late, "CUDNN_STATUS_INTERNAL_ERROR")
        assert f"pid {neighbour.pid} " in late.verdict("other-process")
        command = scenario.command(script)
        with scenario.guard.started(command, "--retry 2min", scenario.card, ready=None, **scenario.variables) as job:
            job.wait_for("waiting for up to")
            neighbour.finish()
            assert_trains(job.finish())


@on("pytorch", "pypi-torch")
@pytest.mark.parametrize("allocator", ["", "expandable_segments:True"])
def test_emptying_the_cache_takes_no_memory_and_is_no_out_of_memory_event(scenario, allocator):
    job = scenario.guarded("--fix", "torch_observed.py", PYTORCH_CUDA_ALLOC_CONF=allocator).ok()
    assert "had PyTorch empty its cache" in job.said
    assert job.stdout == "[] 0\n"
    made_up = [call for call in job.calls if call.get("injected") and call["call"] in ("cudaMalloc", "cuMemCreate")]
    assert made_up
    assert all(call["code"] != 0 for call in made_up)

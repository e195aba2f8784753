"""The report names the framework and the script's line, and its parts add up to the card's own figure."""

import collections
import os
import re
import signal
from pathlib import Path

import pytest
from outcomes import on
from reporting import ODD_COMMENT, growing_job, line_with, parts_of
from support import MiB, output_of

SCENARIOS = Path(__file__).parent / "scenarios"


@pytest.mark.parametrize(
    ("scenario", "script", "pool"),
    [
        ("pytorch", "torch_first_use.py backward --fill", "PyTorch pool"),
        ("tensorflow-2.14", "keras_fit.py", "TensorFlow pool"),
        ("jax", "jax_matmul.py", "JAX pool"),
        ("cupy", "cupy_matmul.py --fill", "CuPy pool"),
    ],
    indirect=["scenario"],
)
def test_the_parts_add_up_to_what_the_card_reports(scenario, script, pool):
    scenario.card += ",others=230M,context=120M"
    job = scenario.guarded("", script, XLA_PYTHON_CLIENT_MEM_FRACTION=0.85)
    failure = job.unrecovered[0]
    reading = next(call for call in job.own_calls(failure["call"]) if call["code"] != 0)
    parts = parts_of(failure["memory"])
    assert sum(parts.values()) * MiB == reading["total"] - reading["free_after"]
    # Nothing is left over: what is not the framework's or a handle's is what the card was set up with.
    rest = {name: mib for name, mib in parts.items() if name != pool and not name.endswith(" handles")}
    assert rest == pytest.approx({"Context and code": 120, "Other processes": 230}, abs=0.1)
    peak = parts_of(job.process["gpus"][0]["at_peak"])
    assert peak["Context and other processes"] == pytest.approx(350, abs=0.1)


@on("pytorch")
def test_the_line_that_filled_the_card_is_named(scenario, tmp_path):
    job = scenario.guarded("", "torch_first_use.py convolution --fill")
    where = f"torch_first_use.py:{line_with('blocks.append', SCENARIOS / 'torch_first_use.py')}"
    sites = output_of("report", job.traces).partition("never freed\n")[2]
    assert where in sites.splitlines()[0] and "PyTorch tensor" in sites.splitlines()[0]
    output_of("report", job.traces, "--html", tmp_path / "page.html")
    assert f'"sites":[{{"label":"{where}"' in (tmp_path / "page.html").read_text()


def pool_of(breakdown):
    """Its tensors and its idle cache in MiB, having checked that they add up."""
    (pool,) = [part for part in breakdown["parts"] if "parts" in part]
    assert sum(part["bytes"] for part in pool["parts"]) == pool["bytes"]
    return {part["kind"]: part["bytes"] / MiB for part in pool["parts"]}


@pytest.mark.parametrize(
    ("scenario", "framework"), [(name, name) for name in ["pytorch", "tensorflow-2.14", "jax"]], indirect=["scenario"]
)
def test_a_line_that_keeps_growing_is_named_while_the_job_runs_and_after_a_kill(scenario, framework, tmp_path):
    command = growing_job(tmp_path, framework, 20, then="print('ready', flush=True); input()")
    with scenario.guard.started(command, "--exec", **scenario.variables) as running:
        now = output_of("report", running.traces)
        os.kill(running.pid, signal.SIGKILL)
        job = running.finish()
    killed = output_of("report", job.traces)
    for text, heading in [(now, "now"), (killed, "at the end")]:
        assert re.search(rf"peak +{heading}\n.* tensors\n.* idle cache\n", text), text
        assert re.search(r"320 MiB  grow.py:6  20 \w+ tensors\n +kept.append\(", text), text
        assert "grow.py:6 keeps growing, by 16 MiB a step" in text and "tensors, at most" in text
        assert not re.search("allocation|leak|not seen|smaller batch", text), text
        assert ODD_COMMENT[1] in text and all(line.isprintable() for line in text.splitlines())

    (pool,), (gpu,) = job.process["pools"], job.process["gpus"]
    assert pool_of(gpu["at_peak"])["tensors"] * MiB == pool["peak_allocated_bytes"]
    assert sum(pool_of(gpu["at_end"]).values()) * MiB == pool["reserved_bytes"]
    sites = [site for site in gpu["at_peak"]["sites"] if site["kind"] != "handles"]
    for lines in [pool["lines"], pool["lines_at_peak"], pool["growth"]["lines"], sites]:
        assert (lines[0]["where"], lines[0]["bytes"], lines[0]["count"]) == ("grow.py:6", 320 * MiB, 20)
        assert lines[0]["source"].endswith(ODD_COMMENT[1])
    assert pool["growth"]["bytes_per_step"] == 16 * MiB
    assert max(point["highest_bytes"] for point in pool["timeline"]) == pool["peak_allocated_bytes"]
    assert pool["timeline"][-1]["lines"][0] == {"where": "grow.py:6", "bytes": 320 * MiB}


@on("pytorch")
def test_growth_is_placed_after_an_exit_although_the_peak_came_before_it(scenario, tmp_path):
    # The loop's last line gives the samples time.
    command = growing_job(tmp_path, "pytorch", 20, mib=1, then="    import time; time.sleep(0.15)")
    assert "grow.py:6 keeps growing, by 1 MiB a step" in output_of("report", scenario.guard.run(command).ok().traces)


@on("pytorch")
def test_the_peak_is_that_of_the_tensors_and_not_of_the_cache(scenario, tmp_path):
    # The small tensors keep their blocks in the cache, so the last one makes it larger than ever.
    then = "del kept; torch.empty(200 << 18, device='cuda'); torch.empty(8, 8, device='cuda').matmul(batch[:8])"
    job = scenario.guard.run(growing_job(tmp_path, "pytorch", 20, then=then)).ok()
    (pool,), (gpu,) = job.process["pools"], job.process["gpus"]
    assert pool_of(gpu["at_peak"])["tensors"] == 322
    assert parts_of(gpu["at_peak"]).keys() == {"PyTorch pool", "Context and other processes"}
    assert parts_of(gpu["at_peak"])["PyTorch pool"] * MiB < pool["peak_reserved_bytes"] - 100 * MiB
    assert [site["where"] for site in gpu["at_peak"]["sites"]] == ["grow.py:6", "grow.py:5"]
    assert pool["growth"] is None


@on("pytorch")
def test_the_peak_is_not_that_of_tensors_which_other_allocations_outweigh(scenario, tmp_path):
    then = "from ctypes import *; CDLL('libcuda.so.1').cuMemAlloc_v2(byref(c_void_p()), c_size_t(2000 << 20))"
    job = scenario.guard.run(growing_job(tmp_path, "pytorch", 1, then=then)).ok()
    peak = job.process["gpus"][0]["at_peak"]
    assert {part["name"]: part["bytes"] / MiB for part in peak["parts"]} == {"PyTorch pool": 128, "Allocations": 2000}
    assert [site["where"] for site in peak["sites"]] == ["grow.py:7"]


@on("pytorch")
def test_a_refusal_has_its_breakdown_and_is_dumped_with_each_tensor(scenario, tmp_path):
    job = scenario.guard.run(growing_job(tmp_path, "pytorch", 99, mib=512), "--tensors all")
    memory = job.unrecovered[0]["memory"]
    assert pool_of(memory) == {"tensors": 5122, "idle": parts_of(memory)["PyTorch pool"] - 5122}
    assert [site["where"] for site in memory["sites"]] == ["grow.py:6", "grow.py:5"]

    in_pool = [call for call in job.calls if call.get("in_pool")]
    counts = collections.Counter((call["call"], call["origin"]) for call in in_pool)
    assert counts["tensor allocation", "grow.py:6"] == 10
    assert counts["tensor free", "grow.py:2"] == counts["pool allocation", "grow.py:6"] == 1
    assert max(call.get("allocated_bytes", 0) for call in in_pool) == job.process["pools"][0]["peak_allocated_bytes"]
    assert len(job.calls) - len(in_pool) == job.process["calls"]
    text = output_of("dump", job.traces)
    assert f"pool allocation(bytes={512 * MiB}) = no room, GPU 0, at grow.py:6" in text
    assert re.search(
        rf"tensor free\(pointer=0x\w+, bytes={128 * MiB}\), GPU 0, 0 B in tensors, made at grow.py:2", text
    )


@on("pytorch")
@pytest.mark.parametrize(("backend", "is_said"), [("native", True), ("cudaMallocAsync", False)])
def test_a_pool_that_was_not_seen_is_said_to_be_so(scenario, tmp_path, backend, is_said):
    command = growing_job(tmp_path, "pytorch", 1)
    job = scenario.guard.run(command, "--tensors off", PYTORCH_CUDA_ALLOC_CONF=f"backend:{backend}").ok()
    sentence = "PyTorch's pool was not seen, because the job ran with `--tensors off`."
    assert (sentence in output_of("report", job.traces)) == is_said
    assert (job.process["pools"], len(job.process["caveats"])) == ([], is_said)

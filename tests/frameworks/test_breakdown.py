"""The report names the framework and the script's line, and its parts add up to the card's own figure."""

from pathlib import Path

import pytest
from outcomes import on
from reporting import line_with, parts_of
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
    assert where in sites.splitlines()[0] and "PyTorch pool" in sites.splitlines()[0]
    output_of("report", job.traces, "--html", tmp_path / "page.html")
    assert f'"sites":[{{"label":"{where}"' in (tmp_path / "page.html").read_text()

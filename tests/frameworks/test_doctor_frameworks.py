"""`cuguard doctor --python` on real environments."""

import json
from pathlib import Path

import pytest
from support import BUILD, CUGUARD, cuguard, environment


def doctor(name, *launcher, **variables):
    result = cuguard(*launcher, "doctor", "--json", "--python", environment(name), **variables)
    assert result.returncode in (0, 1), result.stderr
    return json.loads(result.stdout)


def on_card(card, *flags):
    return ["run", "--sim", card, *flags, "--", CUGUARD]


@pytest.mark.parametrize("name", ["pytorch", "jax", "cupy"])
def test_a_healthy_environment(name, tmp_path):
    findings = doctor(name, *on_card("24gb"), HOME=tmp_path)
    assert (findings["ready"], findings["notes"]) == (True, []), findings["trials"]
    assert "cuBLAS handle" in [made["what"] for made in findings["trials"][1]["made"]]
    assert list(tmp_path.iterdir()) == []


def test_it_foresees_tensorflows_failure_and_that_fix_cures_it():
    findings = doctor("tensorflow-2.6", *on_card("6gb"))
    assert not findings["ready"]
    assert [failure["cause"] for failure in findings["failures"] if not failure["recovered"]] == ["pool-preallocation"]
    assert doctor("tensorflow-2.6", *on_card("6gb", "--fix"))["ready"]


def test_no_pool_takes_a_card_that_may_have_other_jobs():
    findings = doctor("tensorflow-2.6", *on_card("24gb,others=4G,nvml=empty"))
    assert findings["ready"] and "grow on demand" in findings["notes"][0]["saw"]
    assert max(process["peak_bytes"] for process in findings["processes"]) < 1 << 30


@pytest.mark.parametrize(
    ("name", "winner"), [("pypi-torch", "pip"), ("pypi-tensorflow", "LD_LIBRARY_PATH"), ("jax", "conda")]
)
def test_which_cudnn_wins_against_the_library_path(name, winner, tmp_path):
    """With the real loader and libraries. PyTorch's wheel and conda's builds have an RPATH, TensorFlow's a RUNPATH."""
    for library in ("libcudnn.so.9", "libsimcard.so"):
        (tmp_path / library).write_bytes((BUILD / "lib/cuguard/sim" / library).read_bytes())
    findings = doctor(name, LD_LIBRARY_PATH=tmp_path, CUDA_VISIBLE_DEVICES="")
    (loaded,) = [copy for copy in findings["libraries"] if copy["name"] == "libcudnn" and copy["loaded_by"]]
    assert loaded["source"] == winner
    assert (environment(name) if winner != "LD_LIBRARY_PATH" else tmp_path) in Path(loaded["path"]).parents

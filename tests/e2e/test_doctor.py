"""`cuguard doctor`: on the simulated card, and on NVIDIA's own libraries as far as they go without a GPU."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hosts.sim_api import MiB, open_driver, python_command, sim_command
from support import BUILD, CUGUARD, clean_environment, cuguard, environment, execute

CUDA_LIB, CUDNN_LIB = Path(os.environ["TEST_CUDA_LIB"]), Path(os.environ["TEST_CUDNN_LIB"])
STAND_INS = BUILD / "lib/cuguard/sim"
without_a_driver = pytest.mark.skipif(
    execute([sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"]).returncode == 0,
    reason="this machine has NVIDIA's driver installed",
)


def doctor(*arguments, **variables):
    result = cuguard("doctor", "--json", *arguments, **variables)
    assert result.returncode in (0, 1), result.stderr
    findings = json.loads(result.stdout)
    assert findings["ready"] == (result.returncode == 0)
    return findings


def causes(findings):
    return {failure["cause"] for failure in findings["failures"] if not failure["recovered"]}


def notes(findings):
    return "\n".join(f"{note['saw']} {note['fix']}" for note in findings["notes"])


def copies(findings, name, *, loaded):
    chosen = [copy for copy in findings["libraries"] if copy["name"] == name and bool(copy["loaded_by"]) == loaded]
    return {Path(copy["path"]).parent: copy["source"] for copy in chosen}


def test_a_healthy_card_and_what_its_handles_cost():
    findings = doctor("--sim", "24gb,gpus=2,context=256M,cudnn-first=300M,cublas-first=40M")
    assert (findings["ready"], findings["simulated"], findings["failures"], findings["notes"]) == (True, True, [], [])
    costs = {made["what"]: made["bytes"] / MiB for made in findings["trials"][0]["made"]}
    assert costs == {"context": 256, "cuBLAS handle": 40, "cuDNN handle": 300}
    assert [(gpu["capability"], gpu["free_bytes"] / MiB) for gpu in findings["gpus"]] == [("8.6", 24260 - 211)] * 2
    assert findings["driver"]["cuda"] == "13.0"


def test_the_text_under_run_shows_the_survey_the_costs_and_the_verdict():
    result = cuguard("run", "--sim", "6gb,others=5400M", "--", CUGUARD, "doctor")
    assert result.returncode == 1
    for words in ("Simulated 6GB", "holds 5400 MiB", "cuBLAS handle took 100 MiB", "cause: other-process", "fix: "):
        assert words in result.stdout
    assert "The handles were not made (the card is simulated)." in result.stdout
    assert "cause:" not in result.stderr


@pytest.mark.parametrize("python", [[], ["--python", sys.executable]])
@pytest.mark.parametrize(
    ("card", "cause"),
    [
        ("hide=libcuda", "driver-missing"),
        ("init-status=803", "driver-mismatch"),
        ("init-status=999", "driver-wedged"),
        ("24gb,driver=11.8,hide=libcublas.so.13+libcublas.so.12", "driver-too-old"),
        ("24gb,hide=libcublas", "library-not-found"),
        ("24gb,hide=libcudnn", "library-not-found"),
        ("24gb,hide=libcudnn_graph", "library-not-found"),
        ("24gb,others=24200M", "other-process"),
    ],
)
def test_each_fault_gets_its_cause(card, cause, python):
    findings = doctor("--sim", card, *python)
    assert (findings["ready"], causes(findings)) == (False, {cause})


def test_an_unusable_jit_cache_is_a_note_until_it_does_harm(tmp_path):
    (tmp_path / ".nv").touch()
    findings = doctor("--sim", "24gb", HOME=tmp_path)
    assert findings["ready"] and f"{tmp_path}/.nv is not a directory" in notes(findings)
    assert causes(doctor("--sim", "24gb,needs-jit-cache=yes", HOME=tmp_path)) == {"jit-cache"}


def test_odd_things_are_notes():
    findings = doctor("--sim", "6gb,cudnn-version=9.19.0,exclusive=yes", TF_FORCE_GPU_ALLOW_GROWTH="1")
    assert findings["ready"]
    for words in ("gpu-unsupported", "compute mode", "export TF_FORCE_GPU_ALLOW_GROWTH=true"):
        assert words in notes(findings)


def test_the_users_settings_do_not_blind_it():
    findings = doctor("--sim", "6gb,others=5400M", CUGUARD_DISABLE="1", CUGUARD_OUTPUT="none", CUGUARD_LOG="trace")
    assert causes(findings) == {"other-process"}


def test_without_nvml_it_says_what_is_unknown():
    findings = doctor("--sim", "24gb,nvml=absent")
    assert findings["ready"] and "NVML" in findings["gpus"][0]["holders_unknown"]
    assert findings["trials"][0]["made"][0] == {"what": "context", "bytes": None}


def hold_and_stop():
    open_driver().get("cuMemAlloc_v2", 1024 * MiB)
    os.kill(os.getpid(), signal.SIGSTOP)


def test_a_stopped_holder_is_named(tmp_path):
    card = f"24gb,share={tmp_path}/card"
    with subprocess.Popen(sim_command(card, *python_command(hold_and_stop)), env=clean_environment()) as holder:
        try:
            os.waitpid(holder.pid, os.WUNTRACED)
            findings = doctor("--sim", card)
        finally:
            holder.kill()
    assert findings["ready"] and f"kill -CONT {holder.pid}" in notes(findings)
    assert findings["gpus"][0]["holders"][0]["bytes"] == (1024 + 300) * MiB


# NVIDIA's own libraries


@without_a_driver
@pytest.mark.parametrize("cause", ["driver-missing", "stub-driver", "no-device"])
def test_real_libraries_without_a_gpu(tmp_path, cause):
    if cause != "driver-missing":
        place = CUDA_LIB.parent if cause == "stub-driver" else environment("driver")
        driver = next(place.rglob("stubs/libcuda.so" if cause == "stub-driver" else "libcuda.so.1"), None)
        if driver is None and cause == "stub-driver":
            pytest.skip("NVIDIA's wheels have no stub of the driver")
        (tmp_path / "libcuda.so.1").symlink_to(driver)
    findings = doctor(LD_LIBRARY_PATH=f"{tmp_path}:{CUDNN_LIB}:{CUDA_LIB}")
    assert (findings["ready"], findings["simulated"], causes(findings)) == (False, False, {cause})
    assert list(copies(findings, "libcudnn_cnn", loaded=True)) == [(CUDNN_LIB / "libcudnn_cnn.so.9").resolve().parent]


# Python environments. The stand-ins serve as copies of the libraries, which the real loader must choose between.


def install(directory):
    directory.mkdir(parents=True)
    for library in [*STAND_INS.glob("libcudnn*.so.9"), STAND_INS / "libsimcard.so"]:
        shutil.copy(library, directory)
    return directory


@pytest.fixture
def venv(tmp_path):
    """Its packages' directory."""
    assert execute([sys.executable, "-m", "venv", "--without-pip", tmp_path / "my env"]).returncode == 0
    return next((tmp_path / "my env").glob("lib/python3.*/site-packages"))


def examine(venv, *arguments, **variables):
    return doctor("--python", venv.parents[2] / "bin/python", *arguments, **variables)


@without_a_driver
def test_pips_copy_wins_over_the_systems_and_loses_to_the_library_path(venv, tmp_path):
    pip, other = install(venv / "nvidia/cudnn/lib"), install(tmp_path / "other")
    findings = examine(venv, LD_LIBRARY_PATH=None)
    assert copies(findings, "libcudnn", loaded=True) == {pip: "pip"}
    assert "in place of" not in notes(findings)

    findings = examine(venv, LD_LIBRARY_PATH=other)
    assert copies(findings, "libcudnn", loaded=True) == {other: "LD_LIBRARY_PATH"}
    assert copies(findings, "libcudnn", loaded=False)[pip] == "pip"
    assert f"take {other} out of LD_LIBRARY_PATH" in notes(findings)


@without_a_driver
def test_the_framework_decides_which_copy_wins(venv, tmp_path):
    pip, other = install(venv / "nvidia/cudnn/lib"), install(tmp_path / "other")
    (venv / "torch.py").write_text(f"import ctypes; ctypes.CDLL('{pip}/libcudnn.so.9'); raise OSError('no GPU')")
    findings = examine(venv, LD_LIBRARY_PATH=other)
    assert copies(findings, "libcudnn", loaded=True) == {pip: "pip"}
    assert findings["trials"][1]["problem"] == "OSError: no GPU"


@without_a_driver
def test_parts_of_cudnn_from_two_places_are_noted(venv, tmp_path):
    other = tmp_path / "other"
    other.mkdir()
    shutil.copy(CUDNN_LIB / "libcudnn_graph.so.9", other)
    findings = examine(venv, LD_LIBRARY_PATH=f"{other}:{CUDNN_LIB}:{CUDA_LIB}")
    assert copies(findings, "libcudnn_graph", loaded=True) == {other: "LD_LIBRARY_PATH"}
    assert "parts of libcudnn.so.9 come from" in notes(findings)


def test_an_environment_can_be_named_by_its_directory(venv, tmp_path):
    findings = doctor("--sim", "24gb", "--python=~/my env", HOME=tmp_path)
    assert findings["ready"] and findings["python"]["path"] == f"{tmp_path}/my env/bin/python"
    assert [made["bytes"] / MiB for made in findings["trials"][1]["made"]] == [100, 520]


def test_a_framework_without_cuda_is_a_note(venv):
    (venv / "torch.py").write_text("__version__ = '2.0+cpu\\x1b[31m'\nclass version: cuda = None")
    findings = examine(venv, "--sim", "24gb")
    assert findings["ready"] and "PyTorch 2.0+cpu\\x1b[31m was built without CUDA" in notes(findings)


@pytest.mark.parametrize(
    ("body", "words"), [("import time; time.sleep(600)", "did not finish in 5 s"), ("import os; os.abort()", "SIGABRT")]
)
def test_a_trial_that_hangs_or_crashes_is_a_result(venv, body, words):
    (venv / "cupy.py").write_text(body)
    result = cuguard("doctor", "--sim", "24gb", "--timeout", "5s", "--python", venv.parents[2])
    assert result.returncode == 1
    assert words in result.stdout


@pytest.mark.parametrize("interrupt", [False, True])
def test_it_leaves_nothing_behind(venv, tmp_path, interrupt):
    home, started = tmp_path / "home", tmp_path / "started"
    home.mkdir()
    os.mkfifo(started)
    body = f"import os, tempfile, time; tempfile.mkstemp(); print(os.getpid(), file=open('{started}', 'w'))"
    (venv / "cupy.py").write_text(body + "; time.sleep(600)" * interrupt)
    command = [CUGUARD, "doctor", "--sim", "24gb", "--python", venv.parents[2]]
    variables = clean_environment(HOME=home, TMPDIR=home, PYTHONDONTWRITEBYTECODE=None)
    with subprocess.Popen(command, env=variables, cwd=home, stdout=subprocess.DEVNULL) as process:
        trial = int(started.read_text())
        if interrupt:
            process.terminate()
    assert process.returncode == (-signal.SIGTERM if interrupt else 1)
    assert (list(home.iterdir()), list(venv.iterdir())) == ([], [venv / "cupy.py"])
    assert not Path(f"/proc/{trial}").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--python", "/no/such/python"], "/no/such/python"),
        (["--python", "true"], "not a working Python"),
        (["--python", " "], "needs a value"),
        (["--timeout", "soon"], "--timeout"),
        (["--sim", "7gb,colour=red"], "7gb"),
    ],
)
def test_unusable_input_is_named(arguments, words):
    result = cuguard("doctor", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr

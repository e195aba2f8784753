"""The kit of GPU checks, on the simulated card. These tests show that the checks work, and nothing about hardware."""

import shutil
import subprocess

import pytest
from hosts.sim_api import MiB, open_driver, python_command, sim_command
from kit import ARCHIVE, Kit
from support import HOSTS, clean_environment, environment, execute


@pytest.fixture
def kit(tmp_path):
    (tmp_path / "a kit").mkdir()
    return Kit(tmp_path / "a kit")


def test_the_kit_is_small():
    assert ARCHIVE.stat().st_size < 40 * MiB


@pytest.mark.parametrize("driver", ["absent", "without a device"])
def test_without_a_gpu_it_says_so(kit, driver):
    libraries = environment("driver") / "cuda-compat" if driver != "absent" else None
    result = kit.run(LD_LIBRARY_PATH=libraries, CUDA_VISIBLE_DEVICES="")
    assert (result.returncode, result.stdout) == (2, "")
    assert "no GPU" in result.stderr


def test_it_runs_to_its_end_and_says_that_the_card_is_simulated(kit, tmp_path):
    before = sorted(kit.root.rglob("*"))
    (tmp_path / "tmp").mkdir()
    result = kit.run("--sim", "80gb", TMPDIR=tmp_path / "tmp")
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.startswith("SIMULATED")
    assert kit.results["simulated"] and kit.results["complete"]
    assert list(kit.checks) == kit.run("--list").stdout.split()
    assert kit.named("FAIL", "unclear") == set()
    assert {"ledger", "reserve-cudnn", "wait-cublas", "reclaim-pool", "limit", "capture-failures"} <= kit.named("pass")
    assert all(word in kit.checks["handle-cudnn"]["summary"] for word in ("first 520 MiB", "4000", "recovers"))

    meaningless = set(result.stdout.split("mean nothing on a simulated card:")[1].split())
    assert kit.named("measured") | {"capture-questions", "torch"} <= meaningless
    assert sorted(kit.root.rglob("*")) == before
    assert not list((tmp_path / "tmp").glob("gpu-check-*"))


def test_it_finds_out_where_a_card_differs_from_the_assumptions(kit):
    card = "24gb,recovers=no,inner-visible=no,cublas-oom=1,cublas-first=1G,nvml=foreign-pids"
    kit.run("--sim", card, "context", "handle-cublas", "reserve-cublas")
    assert "does not list" in kit.checks["context"]["summary"]
    summary = kit.checks["handle-cublas"]["summary"]
    assert "first 1024 MiB, of which 0 MiB visible" in summary and "status 1 at handle 1, then 1" in summary
    assert kit.named("FAIL") == {"reserve-cublas"}
    assert any("cublasCreate_v2" in line for line in kit.checks["reserve-cublas"]["processes"][-1]["trace"])


def test_the_cures_pass_on_a_card_whose_handles_are_cheap_and_opaque(kit):
    card = "80gb,cudnn-first=2M,cudnn-later=2M,inner-visible=no,nvml=foreign-pids"
    kit.run("--sim", card, "*-cudnn")
    assert kit.named("pass") == {"reserve-cudnn", "wait-cudnn", "filled-cudnn"}


def test_a_failure_that_cannot_be_provoked_or_tried_is_no_pass(kit):
    result = kit.run("--sim", "24gb,cudnn-first=0,cudnn-later=0,hide=libcublas", " Reserve-*")
    assert result.returncode == 0
    assert (kit.named("unclear"), kit.named("skipped")) == ({"reserve-cudnn"}, {"reserve-cublas"})


@pytest.mark.parametrize(
    ("fault", "words"), [("", "no trace"), ("crash", "crashed with SIGABRT"), ("hang", "timed out")]
)
def test_a_broken_shim_fails_its_checks_and_the_run_goes_on(kit, fault, words):
    shutil.copy(HOSTS / "libbroken_shim.so", kit.root / "lib/libcuguard.so")
    limit = ["--process-limit", "4"] if fault == "hang" else []
    result = execute(
        sim_command("24gb", f"BROKEN_SHIM={fault}", *kit.command, *limit, "ledger", "jit-cache"), cwd=kit.directory
    )
    assert result.returncode == 1, result.stderr
    assert words in kit.checks["ledger"]["summary"]
    assert (kit.named("FAIL"), kit.named("measured")) == ({"ledger"}, {"jit-cache"})


def test_checks_that_time_did_not_allow_are_failures(kit):
    assert kit.run("--sim", "24gb", "--time-limit", "0", "ledger").returncode == 1
    assert "time limit" in kit.checks["ledger"]["summary"]


def hold(size):
    open_driver().get("cuMemAlloc_v2", size)
    print("holding", flush=True)
    input()


@pytest.mark.parametrize(("nvml", "size"), [("", MiB), (",nvml=empty", 2048 * MiB)])
def test_it_refuses_a_card_that_another_job_uses(kit, tmp_path, nvml, size):
    card = f"24gb,share={tmp_path}/card{nvml}"
    command = sim_command(card, *python_command(hold, size))
    with subprocess.Popen(command, env=clean_environment(), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"holding\n"
        result = kit.run("--sim", card, "ledger")
        job.communicate(b"\n")
    assert (result.returncode, result.stdout) == (2, "")
    assert "another job is using it" in result.stderr
    assert kit.run("--sim", card, "ledger").returncode == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["legder"], "no check 'legder'"), (["--python", "pyhton"], "not a program"), (["-o", "no/such"], "cannot write")],
)
def test_bad_arguments_are_named(kit, arguments, words):
    result = kit.run("--sim", "24gb", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr

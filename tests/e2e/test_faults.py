"""Whatever happens to the trace, the job's output and status are unchanged, and the user is told once."""

import ctypes
import os
import resource
import shutil
import subprocess

import pytest
from hosts.echo_api import open_echo
from hosts.sim_api import MiB, open_driver
from support import BUILD, DEMO, HOSTS, clean_environment, cuguard, execute, words

NATIVE = HOSTS / "native"
can_mount = execute(["unshare", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "none", "/mnt"]).returncode == 0
needs_mounts = pytest.mark.skipif(not can_mount, reason="this user may not make a mount namespace")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")


def busy_job(sabotage=""):
    """Makes enough calls to need many chunks, then fails to create a handle."""
    cuda = open_driver()
    cuda.get("cuMemAlloc_v2", 5500 * MiB)
    cudnn = ctypes.CDLL("libcudnn.so.9")
    cudnn.cudnnGetVersion()
    if sabotage == "vanish":
        shutil.rmtree(os.environ["CUGUARD_OUTPUT"])
    if sabotage == "descriptors":
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
    if sabotage == "file-size":
        resource.setrlimit(resource.RLIMIT_FSIZE, (40 << 10, 40 << 10))
    for _ in range(10000):
        assert cuda.cuMemFree_v2(cuda.get("cuMemAlloc_v2", 512)) == 0
    print("status", cudnn.cudnnCreate(ctypes.byref(ctypes.c_void_p())))


def assert_unharmed(job, why):
    assert (job.returncode, job.stdout) == (0, "status 4000\n"), job
    told = [line for line in job.said.splitlines() if "the job goes on" in line]
    assert len(told) == 1, job
    assert why in told[0]
    assert "cause: pool-preallocation" in job.said


@pytest.mark.parametrize(
    ("sabotage", "why"),
    [("vanish", "No such file"), ("descriptors", "Too many open files"), ("file-size", "File too large")],
)
def test_a_file_that_stops_growing(guard, sabotage, why):
    job = guard.run([busy_job, sabotage])
    assert_unharmed(job, why)
    if sabotage != "vanish":
        assert job.process["peak_bytes"] >= 5500 * MiB
        assert why in job.process["caveats"][0]


@needs_mounts
@pytest.mark.parametrize(
    ("mount", "why"),
    [("tmpfs -o size=64k", "No space left"), ("tmpfs -o size=4k", "No space left"), ("tmpfs -o ro", "Read-only")],
)
def test_a_full_or_read_only_disk(guard, tmp_path, mount, why):
    script = f'mount -t {mount} none "$0" && CUGUARD_OUTPUT="$0" exec "$@"'
    job = guard.run(["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path, *words(busy_job)])
    assert_unharmed(job, why)


@pytest.mark.parametrize(("call", "error", "why"), [("fallocate", 95, None), ("mmap", 19, "No such device")])
def test_a_file_system_without_fallocate_or_mmap(guard, call, error, why):
    job = guard.run([HOSTS / "refuse", call, error, *words(busy_job)], "--exec")
    if why is not None:
        assert_unharmed(job, why)
    else:
        assert "the job goes on" not in job.ok().said
        assert len(job.own_calls("cuMemFree_v2")) == 10000


@pytest.mark.parametrize("plant", ["link", "open", pytest.param("foreign", marks=needs_root)])
def test_a_default_directory_that_is_not_the_users_own_is_not_used(guard, tmp_path, plant):
    target, default = tmp_path / "target", tmp_path / f"cuguard-{os.geteuid()}"
    target.mkdir(0o700)
    if plant == "link":
        default.symlink_to(target)
    else:
        target = target.rename(default)
        default.chmod(0o777) if plant == "open" else os.chown(default, 12345, 12345)
    assert_unharmed(guard.run(["env", "-u", "CUGUARD_OUTPUT", *words(busy_job)], TMPDIR=tmp_path), "not a private")
    assert list(target.iterdir()) == []


def test_a_host_that_reuses_every_descriptor_keeps_its_data(guard, tmp_path):
    data = tmp_path / "data"
    data.write_text("precious")
    job = guard.run([NATIVE, "reuses-descriptors", data])
    assert (job.returncode, data.read_text()) == (1, "precious")
    assert [failure["cause"] for failure in job.unrecovered] == ["pool-preallocation"]


def test_a_stderr_that_nobody_reads_does_not_kill_the_job(guard):
    reader, writer = os.pipe()
    os.close(reader)
    command = guard.command(["sh", "-c", 'exec "$0" greedy 2>&1', NATIVE], traces="none")
    assert subprocess.run(command, env=clean_environment(), stdout=writer, stderr=subprocess.DEVNULL).returncode == 1
    os.close(writer)


def test_without_libunwind_there_are_only_no_native_stacks(guard, tmp_path):
    shim = shutil.copy(BUILD / "lib/libcuguard.so", tmp_path)
    job = guard.run(["env", f"LD_PRELOAD={shim}", *words(busy_job)]).ok()
    assert job.said.count("no native stacks") == 1
    assert "in one allocation, at sim_api.py" in job.said


def test_an_nvml_that_hangs_only_delays_the_verdict(guard):
    job = guard.run([DEMO], card="nvml=hang")
    assert job.returncode == 1
    assert "Other processes" not in job.verdict("pool-preallocation")


@pytest.mark.parametrize("command", ["report", "dump"])
def test_unusable_input_is_refused_with_the_reason(guard, tmp_path, command):
    trace = guard.run([DEMO]).files[0].read_bytes()
    os.mkfifo(tmp_path / "pipe")
    for name, content, why in [
        ("absent", None, "No such file"),
        ("pipe", None, "not a regular file"),
        ("empty", b"", "it is empty"),
        ("foreign", b"%PDF-1.7" * 100, "not a cuguard trace"),
        ("newer", trace[:8] + b"\x63" + trace[9:], "has trace format 99, and this cuguard reads formats 1 to 2"),
        ("damaged", trace[:8192] + b"\xff" * 64 + trace[8256:], "damaged"),
    ]:
        if content is not None:
            (tmp_path / name).write_bytes(content)
        result = cuguard(command, tmp_path / name)
        assert (result.returncode, result.stdout) == (2, ""), name
        assert why in result.stderr
    (tmp_path / "cut").write_bytes(trace[:9500])
    result = cuguard(command, tmp_path / "cut")
    assert result.returncode == 0
    assert "cut short" in result.stdout + result.stderr


def test_a_long_run_stays_within_max_trace_with_exact_totals(guard):
    small, whole = (guard.run([NATIVE, "churn", 100000], f"--max-trace {size}").ok() for size in ("256K", "256M"))
    assert small.files[0].stat().st_size <= 256 << 10 < whole.files[0].stat().st_size
    for key in ("calls", "peak_bytes", "live_bytes"):
        assert small.process[key] == whole.process[key]
    assert len(small.calls) == small.process["calls"] - small.process["dropped_calls"] > 1000
    assert whole.files[0].stat().st_size / whole.process["calls"] <= 15


def as_another_user():
    library, _ = open_echo()
    os.setuid(12345)
    print(library.cuInit(0))


@needs_root
def test_an_output_directory_that_this_user_may_not_write(guard):
    job = guard.run(as_another_user, "--stacks none", card=None).ok()
    assert job.stdout == "0\n"
    assert job.said.count("Permission denied; the job goes on") == 1

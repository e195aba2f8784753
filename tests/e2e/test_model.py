"""Policies, verdicts and the tools all work from one model of the process, which is cheap to keep."""

import os
import resource
import signal
import sys

import pytest
from hosts.echo_api import open_echo
from hosts.programs import create, open_runtime
from hosts.sim_api import Library, MiB, free_mib, open_driver, out
from support import HOSTS, execute, words

NATIVE = HOSTS / "native"
UNSHARE = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
needs_pid_namespaces = pytest.mark.skipif(
    execute([*UNSHARE, "true"]).returncode != 0, reason="this user may not make a pid namespace"
)


def leave_in_pool(cuda, device, mib):
    pool = cuda.get("cuDeviceGetDefaultMemPool", device)
    assert cuda.cuMemPoolSetAttribute(pool, 4, out(2**64 - 1)) == 0  # keep all that is freed
    assert cuda.cuMemFreeAsync(cuda.get("cuMemAllocAsync", mib * MiB, 0), 0) == 0


def start_again(how):
    """Makes a handle, and then moves to a context that has none. Returns the driver and the GPU."""
    cuda = open_driver()
    if how == "destroyed":
        context = cuda.get("cuCtxCreate_v2", 0, 0)
    create("cudnn")
    if how == "second-gpu":
        return open_driver(1), 1
    if how == "own-context":
        cuda.get("cuCtxCreate_v2", 0, 0)
        return cuda, 0
    if how == "reset":
        assert cuda.cuDevicePrimaryCtxReset_v2(0) == 0
    if how == "released":
        while cuda.cuDevicePrimaryCtxRelease_v2(0) == 0:
            pass
    if how == "destroyed":
        assert cuda.cuCtxDestroy_v2(context) == 0
    return open_driver(), 0


def first_handle_beside_an_idle_pool(how):
    cuda, device = start_again(how)
    leave_in_pool(cuda, device, int(free_mib(cuda)) - 200)
    create("cudnn")


@pytest.mark.parametrize("how", ["second-gpu", "own-context", "reset", "released", "destroyed"])
def test_room_is_made_for_the_first_handle_of_each_context(guard, how):
    card = "6gb,gpus=2,recovers=no,inner-visible=no"
    assert guard.bare([first_handle_beside_an_idle_pool, how], card).returncode == 1
    job = guard.run([first_handle_beside_an_idle_pool, how], "--retry 1s", card).ok()
    assert "made room for cudnnCreate" in job.said


def greedy_again(how):
    cuda, _ = start_again(how)
    cuda.get("cuMemAlloc_v2", (int(free_mib(cuda)) - 50) * MiB)
    create("cudnn")


@pytest.mark.parametrize("how", ["second-gpu", "reset", "released", "destroyed"])
def test_the_reserve_is_whole_where_no_handle_is_left(guard, how):
    assert guard.bare([greedy_again, how], "gpus=2").returncode == 1
    guard.run([greedy_again, how], "--reserve 640M", "gpus=2").ok()


def capture_then_reset():
    cuda = open_driver()
    assert cuda.cuStreamBeginCapture_v2(cuda.get("cuStreamCreate", 1), 2) == 0
    assert cuda.cuDevicePrimaryCtxReset_v2(0) == 0
    leave_in_pool(cuda := open_driver(), 0, int(free_mib(cuda)) - 200)
    create("cudnn")


def test_a_capture_that_ended_with_its_context_stops_no_rescue(guard):
    assert guard.bare(capture_then_reset).returncode == 1
    guard.run(capture_then_reset, "--retry 1s").ok()


def idle_again_and_again():
    cuda = open_driver()
    cublas = Library("libcublas.so.12")
    cuda.get("cuMemAlloc_v2", (int(free_mib(cuda)) - 1) * MiB)
    for _ in range(20):
        assert cublas.cublasCreate_v2(out()) != 0
    assert cuda.cuDevicePrimaryCtxReset_v2(0) == 0
    leave_in_pool(cuda := open_driver(), 0, int(free_mib(cuda)) - 40)
    create("cublas")


def test_a_rescue_in_vain_does_not_put_off_the_next(guard):
    assert guard.bare(idle_again_and_again).returncode == 1
    guard.run(idle_again_and_again, "--retry 1s").ok()


def many_stacks(varied_end):
    """40,000 stacks of 80 frames, which differ in their outermost or their innermost 16."""
    library, _ = open_echo()
    pointer = out(0x1000)

    def descend(depth, path):
        if depth == 0:
            return library.cuMemAlloc_v2(pointer, 512) or library.cuMemFree_v2(0x1000)
        if path & 1:
            return descend(depth - 1, path >> 1)
        return descend(depth - 1, path >> 1)

    descend(80, 0)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for path in range(40000):
        descend(80, path << (64 if varied_end == "inner" else 0))
    print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10)


@pytest.mark.parametrize("varied_end", ["outer", "inner"])
def test_many_deep_stacks_take_little_memory_and_little_disk(guard, varied_end):
    job = guard.run([many_stacks, varied_end], card=None).ok()
    assert int(job.stdout) <= 50
    assert job.files[0].stat().st_size < 8 * MiB
    assert job.own_calls("cuMemAlloc_v2")[-1]["origin"].startswith("test_model.py:")


def waits_inside_a_create():
    open_runtime()
    create("cudnn")


@needs_pid_namespaces
def test_a_job_in_another_pid_namespace_is_running_until_it_is_killed(guard):
    command = [*UNSHARE, *words(waits_inside_a_create)]
    with guard.started(command, "--exec --retry 1h", "others=5500M", ready=None) as job:
        job.wait_for("waiting for up to")
        running = job.snapshot()
        assert (running.process["ending"], running.process["creates_under_way"]) == (
            "is still running",
            ["cudnnCreate"],
        )
        os.kill(job.pid, signal.SIGKILL)
        assert job.finish().process["ending"] == "ended"


def forks_a_sleeper_and_dies():
    open_runtime()
    if os.fork() == 0:
        print("ready", flush=True)
        sys.stdin.read()
        os._exit(0)
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_child_does_not_keep_its_parent_alive(guard):
    with guard.started(forks_a_sleeper_and_dies, "--exec") as job:
        job.process.wait()
        assert job.snapshot().process["ending"] == "ended"


@pytest.mark.parametrize(("program", "is_read"), [("churn 100", False), ("greedy", True)])
def test_run_reads_a_trace_only_if_something_failed_in_it(guard, program, is_read):
    """The job damages its own trace, which a reader would complain of."""
    damage = 'printf xxxx | dd of="$(ls "$CUGUARD_OUTPUT"/*/*.trace)" bs=1 seek=8192 conv=notrunc status=none'
    job = guard.run(["sh", "-c", f"'{NATIVE}' {program}; {damage}; exit 1"])
    assert job.returncode == 1
    assert ("damaged" in job.said) == is_read


def refused_and_then(ending):
    assert open_runtime().cudaMalloc(out(), 3000 * MiB) != 0
    if ending == "abort":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.abort()
    (os._exit if ending == "_exit" else sys.exit)(1)


@pytest.mark.parametrize("ending", ["exit", "_exit", "abort"])
def test_the_holders_are_named_however_a_refused_job_ends(guard, ending):
    job = guard.run([refused_and_then, ending], card="others=4000M")
    assert "holds 4000 MiB" in job.verdict("other-process")
    assert "holds 4000 MiB" in job.said

"""Each cure, after the failure that it cures."""

import os
import signal
import sys
import threading
import time

import pytest
from hosts.programs import CREATES, create, greedy, holding, open_runtime
from hosts.sim_api import Library, MiB, free_mib, ints, open_driver, out
from support import HOSTS

NATIVE = HOSTS / "native"


def kinds(job):
    return {done["kind"] for done in job.process["interventions"]}


@pytest.mark.parametrize("card", ["6gb", "recovers=no,inner-visible=no"])
def test_a_c_program_that_takes_all_but_100_mib(guard, card):
    assert guard.bare([NATIVE, "greedy"], card).returncode == 1
    assert "reserve" in kinds(guard.run([NATIVE, "greedy"], "--fix", card).ok())


@pytest.mark.parametrize("library", CREATES)
def test_a_reserve_leaves_room_for_each_library(guard, library):
    assert guard.bare([greedy, library, 1]).returncode == 1
    assert guard.run([greedy, library, 1], "--reserve 10%").ok().report["failures"] == []


def queries():
    cuda, runtime, free, total = open_driver(), open_runtime(), out(), out()
    for step in (lambda: None, lambda: cuda.get("cuMemAlloc_v2", 100 * MiB), lambda: create("cudnn")):
        step()
        assert runtime.cudaMemGetInfo(free, total) == 0
        assert (cuda.get("cuMemGetInfo_v2", None), cuda.get("cuDeviceTotalMem_v2", 0)) == (free[0], total[0])
        print(f"{free[0] // MiB}/{total[0] // MiB}")


@pytest.mark.parametrize(
    ("flags", "card", "answers"),
    [
        ("--reserve 0", "6gb", "5600/5911 5500/5911 4980/5911"),
        ("--reserve 768M", "6gb", "4832/5911 4732/5911 4732/5911"),
        ("--reserve auto", "size=2000M,others=0", "1400/2000 1300/2000 1280/2000"),
        ("--reserve 1T", "6gb", "0/5911 0/5911 0/5911"),
        ("--limit 2G", "6gb", "2048/2048 1948/2048 1948/2048"),
        ("--limit 1T", "6gb", "5600/5911 5500/5911 4980/5911"),
        ("--limit 50% --reserve 3000M", "6gb", "2600/2955 2500/2955 2500/2955"),
    ],
)
def test_memory_queries_stay_consistent(guard, flags, card, answers):
    assert guard.run(queries, flags, card).ok().stdout.split() == answers.split()


def idle_pool(own):
    cuda = open_driver()
    pool = cuda.get("cuMemPoolCreate", ints(1, 0, 1, 0)) if own else cuda.get("cuDeviceGetDefaultMemPool", 0)
    assert cuda.cuMemPoolSetAttribute(pool, 4, out(2**64 - 1)) == 0  # keep all that is freed
    assert cuda.cuMemFreeAsync(cuda.get("cuMemAllocFromPoolAsync", 4500 * MiB, pool, 0), 0) == 0
    assert cuda.cuCtxSynchronize() == 0
    create("cudnn")


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize(
    ("card", "words"),
    [
        ("others=900M,recovers=no,inner-visible=no", "made room for cudnnCreate"),
        ("cudnn-first=1500M,inner-visible=no", "rescued cudnnCreate"),
        ("cudnn-first=1500M,recovers=no", "rescued cudnnCreate"),
    ],
)
def test_idle_pools_are_trimmed(guard, own, card, words):
    assert guard.bare([idle_pool, own], card).returncode == 1
    job = guard.run([idle_pool, own], "--retry 1s", card).ok()
    assert job.said == f"cuguard: {words}: trimmed the stream-ordered pools, which freed 4512 MiB"
    assert [failure["recovered"] for failure in job.report["failures"]] == [True] * words.startswith("rescued")
    assert len(job.own_calls("cudnnCreate")) == 1


def needs_room(what):
    runtime = open_runtime(start=False)
    if what == "context":
        runtime.cudaGetDeviceCount(out())
        sys.exit(runtime.cudaMalloc(out(), MiB) or runtime.cudaGetLastError())
    runtime.cudaFree(0)
    if what == "thread":
        worker = threading.Thread(target=create, args=["cudnn"])
        worker.start()
        worker.join()
    else:
        create(what)


@pytest.mark.parametrize(
    ("what", "held", "card"),
    [
        ("cudnn", 5300, "inner-visible=no"),
        ("cudnn", 5300, "recovers=no"),
        ("cudnn", 5470, "recovers=no,inner-visible=no"),
        ("cublas", 5420, "nvml=absent"),
        ("context", 5560, "6gb"),
    ],
)
def test_waiting_for_a_neighbour_that_leaves(guard, tmp_path, what, held, card):
    card += f",share={tmp_path}/card"
    with guard.started([holding, held], "--exec", card) as neighbour:
        assert guard.bare([needs_room, what], card).returncode != 0
        with guard.started([needs_room, what], "--retry 1min", card, ready=None) as waiter:
            line = waiter.wait_for("waiting for up to 60 s")
            assert ("other processes hold" if "absent" in card else f"pid {neighbour.pid} ") in line
            neighbour.finish()
            job = waiter.finish().ok()
    assert job.said.count("\n") == 1
    assert ": waited " in job.said
    assert job.unrecovered == []


def tries_thrice():
    open_driver()
    print(*(Library("libcudnn.so.9").cudnnCreate(out()) for _ in range(3)))
    sys.exit(1)


@pytest.mark.parametrize("card", ["others=5500M", "others=5500M,inner-visible=no"])
def test_past_the_deadline_the_error_comes_back_with_the_diagnosis(guard, card):
    job = guard.run(tries_thrice, "--retry 2s", card)
    assert job.stdout == "4000 4000 4000\n"
    assert job.said.count("waiting for up to") == 1
    job.verdict("other-process")
    assert job.unrecovered[0]["count"] == 3


@pytest.mark.parametrize("what", ["cudnn", "thread"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_wait_of_an_hour(guard, what, number):
    with guard.started([needs_room, what], "--retry 1h", "others=5500M", ready=None) as waiter:
        waiter.wait_for("waiting for up to")
        os.kill(waiter.pid, number)
        assert waiter.finish().returncode != 0


def test_ctrl_c_ends_a_wait_with_bare_preload_too(guard):
    with guard.started([needs_room, "cudnn"], "--exec --retry 1h", "others=5500M", ready=None) as waiter:
        waiter.wait_for("waiting for up to")
        time.sleep(0.1)
        os.kill(waiter.pid, signal.SIGINT)
        assert "KeyboardInterrupt" in waiter.finish().stderr


def hopeless(what):
    cuda = Library("libcuda.so.1")
    if what != "start":
        cuda = open_driver()
        cuda.get("cuMemAlloc_v2", int(free_mib(cuda) - 10) * MiB)
    if what == "sticky":
        cuda.cuLaunchKernel(*[1] * 7, *[0] * 4)
    if what == "collective":
        sys.exit(Library("libnccl.so.2").ncclCommInitAll(out(), 1, 0))
    create("cudnn")


@pytest.mark.parametrize(
    ("what", "card"),
    [
        ("start", "init-status=803,others=5500M"),
        ("sticky", "kernel-fault=700,others=4000M"),
        ("own", "others=200M"),
        ("collective", "others=4000M"),
    ],
)
def test_nothing_waits_when_waiting_cannot_help(guard, what, card):
    job = guard.run([hopeless, what], "--retry 1h", card)
    assert job.returncode == 1
    assert kinds(job) == set()
    assert len(job.unrecovered) == 1


def over_the_limit():
    cuda, runtime, shape = open_driver(), open_runtime(), out(16384, 16384, 0x20 | 1 << 32)
    routes = {
        "cuMemAlloc_v2": lambda size: cuda.cuMemAlloc_v2(out(), size),
        "cuMemAllocManaged": lambda size: cuda.cuMemAllocManaged(out(), size, 1),
        "cuMemAllocPitch_v2": lambda size: cuda.cuMemAllocPitch_v2(out(), out(), 4096, size // 4096, 4),
        "cuMemAllocAsync": lambda size: cuda.cuMemAllocAsync(out(), size, 0),
        "cuMemCreate": lambda size: cuda.cuMemCreate(out(), size, ints(1, 0, 1, 0), 0),
        "cudaMalloc": lambda size: runtime.cudaMalloc(out(), size),
        "cudaMallocAsync": lambda size: runtime.cudaMallocAsync(out(), size, 0),
    }
    assert [name for name, route in routes.items() if route(100 * MiB) != 0] == []
    assert [name for name, route in routes.items() if route(302 * MiB) != 2] == []
    assert cuda.cuArrayCreate_v2(out(), shape) == 2
    assert cuda.cuMemAllocHost_v2(out(), 2000 * MiB) == 0
    create("cudnn")
    assert cuda.cuMemFree_v2(cuda.get("cuMemAlloc_v2", 300 * MiB)) == 0
    cuda.get("cuMemAlloc_v2", 300 * MiB)
    open_driver(1).get("cuMemAlloc_v2", 1000 * MiB)
    sys.exit(cuda.cuMemAlloc_v2(out(), 1))


def test_limit_counts_every_route_for_each_gpu(guard):
    job = guard.run(over_the_limit, "--limit 1000M", "gpus=2")
    assert job.returncode == 2, job
    assert "--limit 1000 MiB refused 1 B" in job.verdict("limit-reached")


def first_call_is_too_large():
    runtime = open_runtime(start=False)
    assert runtime.cudaMalloc(out(), 4000 * MiB) == 2
    assert runtime.cudaMalloc(out(), 2000 * MiB) == 0
    assert runtime.cudaMalloc(out(), 2000 * MiB) == 2
    assert runtime.cudaDeviceReset() == 0
    assert runtime.cudaMalloc(out(), 2900 * MiB) == 0


def test_a_share_applies_from_the_first_call_and_a_reset_gives_it_back(guard):
    guard.run(first_call_is_too_large, "--limit 50%").ok()

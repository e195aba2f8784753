"""Under --fix, whatever the card would have granted is granted, and nothing else changes."""

import ctypes
import random
import threading

import pytest
from hosts.echo_api import open_echo
from hosts.programs import CREATES, create, fill, holding, open_runtime
from hosts.sim_api import Library, MiB, ints, open_driver, out


def whole_card():
    cuda = open_driver()
    assert cuda.cuMemFree_v2(cuda.get("cuMemAlloc_v2", 5600 * MiB)) == 0
    cuda.get("cuMemAlloc_v2", 5599 * MiB)
    for _ in range(1000):
        cuda.get("cuMemAlloc_v2", 8)


def test_the_whole_free_card_and_tiny_allocations_are_granted(guard):
    assert guard.run(whole_card, "--fix").ok().said == ""


def test_a_neighbour_can_take_all_that_it_could_before(guard, tmp_path):
    card = f"share={tmp_path}/card"
    with guard.started([holding, 1000], "--fix", card):
        assert guard.bare([holding, 5911 - 211 - 1100 - 100], card).returncode == 0


def last_error(pending):
    runtime, cuda = open_runtime(), open_driver()
    pool = cuda.get("cuDeviceGetDefaultMemPool", 0)
    cuda.cuMemPoolSetAttribute(pool, 4, out(2**64 - 1))
    cuda.cuMemFreeAsync(cuda.get("cuMemAllocAsync", 4500 * MiB, 0), 0)
    if pending:
        assert runtime.cudaSetDevice(99) == 101
    status = Library("libcudnn.so.9").cudnnCreate(out())
    print(status, runtime.cudaGetLastError(), runtime.cudaGetLastError())


@pytest.mark.parametrize("pending", [0, 101])
@pytest.mark.parametrize(("flags", "status"), [("--fix", 0), ("", 4000)])
def test_no_last_error_is_left_or_lost(guard, pending, flags, status):
    assert guard.run([last_error, pending], flags, "cudnn-first=1500M").ok().stdout == f"{status} {pending} 0\n"


def fails_during_a_capture(elsewhere, mode):
    """The program itself relaxes its thread's mode around the calls that fail, as frameworks do."""
    cuda = open_driver()
    cuda.cuMemFreeAsync(cuda.get("cuMemAllocAsync", 64 * MiB, 0), 0)
    cuda.get("cuMemAlloc_v2", 3000 * MiB)
    stream = cuda.get("cuStreamCreate", 1)
    assert cuda.cuStreamBeginCapture_v2(stream, mode) == 0

    def fail():
        open_runtime(start=False).cudaSetDevice(0)
        assert cuda.cuMemGetInfo_v2(out(), out()) == 0
        assert cuda.cuThreadExchangeStreamCaptureMode(relaxed := ints(2)) == 0
        print(cuda.cuMemAlloc_v2(out(), 3000 * MiB), Library("libcudnn.so.9").cudnnCreate(out()), end=" ")
        assert cuda.cuThreadExchangeStreamCaptureMode(relaxed) == 0
        print(relaxed[0], end=" ")

    worker = threading.Thread(target=fail)
    (worker.start(), worker.join()) if elsewhere else fail()
    print(cuda.cuStreamEndCapture(stream, out()))


@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.parametrize("mode", [0, 1, 2])
def test_a_capture_on_this_or_another_thread_still_ends_well(guard, elsewhere, mode):
    job = guard.run([fails_during_a_capture, elsewhere, mode], "--fix --retry 1h", "others=2400M").ok()
    assert job.stdout == "2 4000 2 0\n"


def no_context_yet():
    cuda = Library("libcuda.so.1")
    assert cuda.cuMemGetInfo_v2(out(), out()) == 3
    assert cuda.cuMemAlloc_v2(out(), MiB) == 3
    assert cuda.cuDeviceGetCount(out()) == 3
    assert cuda.cuInit(0) == 0
    assert cuda.cuMemAlloc_v2(out(), MiB) == 201
    cuda.get("cuMemCreate", 2 * MiB, ints(1, 0, 1, 1), 0)
    cuda.get("cuMemCreate", 4 * MiB, ints(1, 0, 3, 0), 0)
    for device in (0, 1):
        assert cuda.cuDevicePrimaryCtxGetState(device, out(), active := out()) == 0
        assert active[0] == 0


def test_the_shim_neither_initialises_cuda_nor_makes_a_context(guard):
    process = guard.run(no_context_yet, "--fix --limit 50%", "gpus=2").ok().process
    assert (process["live_bytes"], process["host_live_bytes"]) == (2 * MiB, 4 * MiB)
    assert [(gpu["device"], gpu["live_bytes"]) for gpu in process["gpus"] if gpu["live_bytes"]] == [(1, 2 * MiB)]


def random_steps(seed, wanted=None):
    """Makes random calls of fixed sizes, and prints which succeeded. Given that list, makes only those."""
    chance, cuda, runtime = random.Random(seed), open_driver(), open_runtime()
    routes = [
        (lambda to, size: cuda.cuMemAlloc_v2(to, size), cuda.cuMemFree_v2),
        (lambda to, size: runtime.cudaMalloc(to, size), runtime.cudaFree),
        (lambda to, size: cuda.cuMemAllocAsync(to, size, 0), lambda pointer: cuda.cuMemFreeAsync(pointer, 0)),
        (lambda to, size: cuda.cuMemCreate(to, size, ints(1, 0, 1, 0), 0), cuda.cuMemRelease),
    ]
    live, succeeded = [], []
    for step in range(300):
        action, which, size = chance.random(), chance.randrange(1 << 20), 2 * MiB << chance.randrange(11)
        if wanted is not None and step not in wanted:
            continue
        if action < 0.55:
            (allocate, free), made = routes[which % 4], out()
            status = allocate(made, size)
            live += [(free, made[0])] * (status == 0)
        elif action < 0.9 and live:
            free, pointer = live.pop(which % len(live))
            status = free(pointer)
        else:
            name, function = list(CREATES.values())[which % len(CREATES)]
            status = getattr(Library(name), function)(out(), 100)
        succeeded += [step] * (status == 0)
    print(*succeeded)


@pytest.mark.parametrize("seed", range(8))
def test_any_sequence_that_succeeds_without_cuguard_succeeds_under_fix(guard, seed):
    wanted = [int(step) for step in guard.bare([random_steps, seed]).ok().stdout.split()]
    assert 100 < len(wanted) < 300
    without = guard.bare([random_steps, seed, wanted]).ok().stdout
    assert set(without.split()) <= set(guard.run([random_steps, seed, wanted], "--fix").ok().stdout.split())


def racing(seed):
    lock, held, most, refused = threading.Lock(), [0], [0], [0]

    def race(chance):
        runtime, live = open_runtime(), []
        for _ in range(400):
            size, made = chance.randrange(1, 100) * MiB, out()
            granted = runtime.cudaMalloc(made, size) == 0
            live += [(made[0], size)] * granted
            with lock:
                held[0] += size * granted
                most[0], refused[0] = max(most[0], held[0]), refused[0] + (not granted)
            if live and chance.random() < 0.45:
                pointer, size = live.pop(chance.randrange(len(live)))
                with lock:
                    held[0] -= size
                assert runtime.cudaFree(pointer) == 0

    threads = [threading.Thread(target=race, args=[random.Random(seed * 8 + i)]) for i in range(8)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert refused[0] > 0
    assert 900 * MiB < most[0] <= 1000 * MiB
    assert open_runtime().get("cudaMemGetInfo", out()) == 1000 * MiB - held[0]


@pytest.mark.parametrize("seed", range(4))
def test_racing_threads_never_exceed_the_limit(guard, seed):
    assert guard.run([racing, seed], "--limit 1000M").ok().process["peak_bytes"] <= 1000 * MiB


def crowded():
    fill(open_driver(), leave=530)
    create("cudnn")


def test_a_create_that_would_succeed_on_a_crowded_card_is_not_delayed(guard):
    job = guard.run(crowded, "--retry 1h", "others=4000M").ok()
    assert (job.said, job.process["interventions"]) == ("", [])


def one_allocation_blocks():
    library, echo = open_echo()
    entered, released = threading.Event(), threading.Event()

    @ctypes.CFUNCTYPE(None)
    def block():
        echo.during = None
        entered.set()
        released.wait()

    echo.during = ctypes.cast(block, ctypes.c_void_p)
    slow = threading.Thread(target=library.cuMemAlloc_v2, args=[out(0x1000), 600])
    slow.start()
    entered.wait()
    print(library.cuMemAlloc_v2(out(0x2000), 400), library.cuMemAlloc_v2(out(0x3000), 400))
    released.set()
    slow.join()


def test_a_blocked_allocation_keeps_its_share_of_the_limit_and_stalls_no_other(guard):
    assert guard.run(one_allocation_blocks, "--limit 1K", card=None).ok().stdout == "0 2\n"

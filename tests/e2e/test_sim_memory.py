"""The simulated card's memory: every way to allocate it, and sharing it between processes."""

import ctypes
import os
import resource
import signal
import subprocess
import sys
import threading

from hosts.sim_api import (
    OUT_OF_MEMORY,
    Library,
    MiB,
    check_on,
    free_mib,
    ints,
    on_card,
    open_driver,
    out,
    python_command,
    sim_command,
)

BARE = "size=1000M,others=0,context=0"
FLOAT, INVALID_VALUE = 0x20, 1


@on_card("size=1000M,others=200M,context=50M")
def test_free_memory_is_what_the_others_and_the_context_leave():
    cuda = open_driver()
    free, total = out(), out()
    assert cuda.cuMemGetInfo_v2(free, total) == 0
    assert (free[0], total[0]) == (750 * MiB, 1000 * MiB)
    assert cuda.cuMemAlloc_v2(out(), 750 * MiB + 1) == OUT_OF_MEMORY
    assert cuda.cuMemAlloc_v2(out(), 2**64 - 1) == OUT_OF_MEMORY
    address = cuda.get("cuMemAlloc_v2", 750 * MiB)
    assert cuda.cuMemAlloc_v2(out(), 8) == OUT_OF_MEMORY
    assert cuda.cuMemFree_v2(address) == 0
    assert cuda.cuMemFree_v2(address) == INVALID_VALUE
    assert free_mib(cuda) == 750


@on_card(BARE)
def test_each_kind_of_memory_costs_its_size_and_comes_back():
    cuda = open_driver()
    square = out(1024, 1024, 0, FLOAT | 1 << 32, 0)
    for allocate, arguments, release, cost in [
        ("cuMemAllocPitch_v2", (out(), 1000, 2048, 4), "cuMemFree_v2", 2),
        ("cuArrayCreate_v2", (out(1024, 1024, FLOAT | 2 << 32),), "cuArrayDestroy", 8),
        ("cuArray3DCreate_v2", (square,), "cuArrayDestroy", 4),
        ("cuMipmappedArrayCreate", (square, 2), "cuMipmappedArrayDestroy", 5),
        ("cuMemAllocManaged", (2000 * MiB, 1), "cuMemFree_v2", 0),
        ("cuMemHostAlloc", (64 * MiB, 0), "cuMemFreeHost", 0),
    ]:
        memory = cuda.get(allocate, *arguments)
        assert free_mib(cuda) == 1000 - cost, allocate
        assert getattr(cuda, release)(memory) == 0
        assert free_mib(cuda) == 1000

    buffer = ctypes.create_string_buffer(4096)
    assert [cuda.cuMemHostRegister_v2(buffer, 4096, 0) for _ in range(2)] == [0, 712]
    assert [cuda.cuMemHostUnregister(buffer) for _ in range(2)] == [0, 713]


@on_card(BARE)
def test_copies_and_fills_keep_their_data():
    cuda = open_driver()
    address, back = cuda.get("cuMemAlloc_v2", 5), ctypes.create_string_buffer(5)
    assert cuda.cuMemcpyHtoD_v2(address, b"hello", 5) == cuda.cuMemsetD8_v2(address, ord("j"), 1) == 0
    assert cuda.cuMemcpyDtoH_v2(back, address, 5) == 0
    assert back.raw == b"jello"


@on_card(BARE)
def test_a_pool_keeps_freed_memory_up_to_its_threshold_until_trimmed():
    cuda = open_driver()
    pool = cuda.get("cuDeviceGetDefaultMemPool", 0)
    assert cuda.cuMemPoolSetAttribute(pool, 4, out(128 * MiB)) == 0
    assert cuda.cuMemFreeAsync(cuda.get("cuMemAllocAsync", 640 * MiB, None), None) == 0
    assert cuda.cuMemFreeAsync(cuda.get("cuMemAllocAsync_ptsz", 600 * MiB, None), None) == 0
    assert free_mib(cuda) == 360
    assert cuda.cuStreamSynchronize(None) == 0
    assert free_mib(cuda) == 872
    live = cuda.get("cuMemAllocFromPoolAsync", 32 * MiB, pool, None)
    assert cuda.cuMemPoolTrimTo(pool, 0) == 0
    assert free_mib(cuda) == 968
    assert cuda.cuMemFree_v2(live) == cuda.cuMemPoolTrimTo(pool, 0) == 0
    assert free_mib(cuda) == 1000


@on_card(BARE)
def test_virtual_memory_goes_with_its_last_handle_and_mapping():
    cuda = Library("libcuda.so.1")
    assert cuda.cuInit(0) == 0
    cuda.get("cuMemCreate", 2000 * MiB, ints(1, 0, 3, 0), 0)  # On the host, and with no context.
    cuda = open_driver()
    handle = cuda.get("cuMemCreate", 100 * MiB, ints(1, 0, 1, 0), 0)
    address = cuda.get("cuMemAddressReserve", 4000 * MiB, 0, 0, 0)
    assert cuda.cuMemMap(address, 100 * MiB, 0, handle, 0) == cuda.cuMemRelease(handle) == 0
    assert cuda.get("cuMemRetainAllocationHandle", address + 5) == handle
    assert cuda.cuMemUnmap(address, 100 * MiB) == 0
    assert free_mib(cuda) == 900
    assert cuda.cuMemRelease(handle) == 0
    assert free_mib(cuda) == 1000
    assert cuda.cuMemRelease(handle) == INVALID_VALUE
    assert cuda.cuMemAddressFree(address, 4000 * MiB) == 0


@on_card("size=1000M,others=0,context=300M")
def test_a_context_costs_memory_and_takes_its_allocations_with_it():
    cuda = open_driver()
    primary = cuda.get("cuCtxGetCurrent")
    created = cuda.get("cuCtxCreate_v4", None, 0, 0)
    cuda.get("cuMemAlloc_v2", 200 * MiB)
    assert (cuda.get("cuCtxGetCurrent"), free_mib(cuda)) == (created, 200)
    assert cuda.cuCtxCreate_v2(out(), 0, 0) == OUT_OF_MEMORY
    assert cuda.cuCtxDestroy_v2(created) == 0
    assert (cuda.get("cuCtxGetCurrent"), free_mib(cuda)) == (primary, 700)

    runtime = Library("libcudart.so.12")
    runtime.get("cudaMalloc", 500 * MiB)
    assert runtime.cudaDeviceReset() == 0
    assert runtime.get("cudaMemGetInfo", out()) == 700 * MiB


@on_card("24gb")
def test_an_address_space_limit_looks_like_a_full_card():
    cuda = open_driver()
    free = free_mib(cuda)
    resource.setrlimit(resource.RLIMIT_AS, (2048 * MiB, 2048 * MiB))
    assert cuda.cuMemAlloc_v2(out(), 4096 * MiB) == OUT_OF_MEMORY
    assert free_mib(cuda) == free


def grab_mebibytes():
    cuda = open_driver()
    granted = []

    def grab():
        cuda.cuCtxSetCurrent(cuda.get("cuDevicePrimaryCtxRetain", 0))
        while cuda.cuMemAlloc_v2(out(), MiB) == 0:
            granted.append(1)

    threads = [threading.Thread(target=grab) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    print(len(granted), flush=True)
    sys.stdin.read()


def start(command):
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@on_card("size=20000M,others=0,context=0")
def test_racing_processes_and_threads_get_exactly_the_card():
    children = [start(python_command(grab_mebibytes)) for _ in range(4)]
    assert sum(int(child.stdout.readline()) for child in children) == 20000


@on_card(BARE)
def test_a_stopped_process_keeps_its_memory_and_a_killed_one_does_not():
    cuda = open_driver()
    child = start(python_command(grab_mebibytes))
    assert child.stdout.readline() == "1000\n"
    child.send_signal(signal.SIGSTOP)
    assert cuda.cuMemAlloc_v2(out(), MiB) == OUT_OF_MEMORY
    child.kill()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    cuda.get("cuMemAlloc_v2", 1000 * MiB)


def print_free_mib():
    print(round(free_mib(open_driver())))


def test_separate_runs_share_a_card_only_through_a_file(tmp_path):
    shared = f"{BARE},share={tmp_path}/card"
    with start(sim_command(shared, *python_command(grab_mebibytes))) as holder:
        assert holder.stdout.readline() == "1000\n"
        assert check_on(shared, print_free_mib) == "0\n"
        assert check_on(BARE, print_free_mib) == "1000\n"
    assert check_on(shared, print_free_mib) == "1000\n"


def test_sharing_refuses_a_file_that_holds_something_else(tmp_path):
    (tmp_path / "notes").write_text("precious")
    result = subprocess.run(sim_command(f"share={tmp_path}/notes", "true"), capture_output=True, text=True)
    assert result.returncode != 0
    assert "is not a card's file" in result.stderr
    assert (tmp_path / "notes").read_text() == "precious"

"""Programs for replay's tests to record. Each runs in an interpreter of its own, on a simulated card."""

import ctypes
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from hosts.sim_api import Library, MiB, ints, open_driver, out, python_command

HANDLES = [
    ("libcudnn.so.9", "cudnnCreate", "cudnnDestroy"),
    ("libcublas.so.12", "cublasCreate_v2", "cublasDestroy_v2"),
    ("libcusolver.so.11", "cusolverDnCreate", "cusolverDnDestroy"),
    ("libcusparse.so.12", "cusparseCreate", "cusparseDestroy"),
    ("libcufft.so.11", "cufftCreate", "cufftDestroy"),
]


def make_cudnn_handle(attempts=1):
    """Exits as a framework does if there is none to be had."""
    cudnn = Library("libcudnn.so.9")
    if all(cudnn.cudnnCreate(out()) != 0 for _ in range(attempts)):
        sys.exit(1)


def hold(mib, then_handle=True, attempts=1):
    open_driver().get("cuMemAlloc_v2", mib * MiB)
    if then_handle:
        make_cudnn_handle(attempts)


def as_framework(package, code, **names):
    """Runs code from a file whose path is that of an installed framework, which is how cuguard recognises one."""
    exec(compile(code, f"/opt/site-packages/{package}/allocator.py", "exec"), {"out": out, "MiB": MiB, **names})


def greedy_pool(taken_meanwhile_mib=0):
    """TensorFlow's way: a pool of what is free less 500 MiB, which backs off by tenths when it is refused."""
    cuda = open_driver()
    size = cuda.get("cuMemGetInfo_v2", None) - 500 * MiB
    if taken_meanwhile_mib:
        make_cudnn_handle()
        cuda.get("cuMemAlloc_v2", taken_meanwhile_mib * MiB)
    code = (
        "while cuda.cuMemAlloc_v2(out(), size): size = (int(f32(f32(size).value * f32(0.9).value).value) + 255) & -256"
    )
    as_framework("tensorflow", code, cuda=cuda, size=size, f32=ctypes.c_float)
    make_cudnn_handle()


def growing_pool():
    """TensorFlow's way with growth: regions that double, the last of which is what its limit leaves."""
    cuda = open_driver()
    left = cuda.get("cuMemGetInfo_v2", None) - 500 * MiB
    code = "size = 2 * MiB\nwhile left: cuda.get('cuMemAlloc_v2', min(size, left)); left -= min(size, left); size *= 2"
    as_framework("tensorflow", code, cuda=cuda, left=left)
    make_cudnn_handle()


def share_of_total(percent):
    """JAX's way, in virtual memory."""
    cuda = open_driver()
    size = cuda.get("cuDeviceTotalMem_v2", 0) * percent // 100 // (2 * MiB) * 2 * MiB
    code = (
        "handle = cuda.get('cuMemCreate', size, properties, 0)\n"
        "assert cuda.cuMemMap(cuda.get('cuMemAddressReserve', size, 0, 0, 0), size, 0, handle, 0) == 0"
    )
    as_framework("jax", code, cuda=cuda, size=size, properties=ints(1, 0, 1, 0))
    make_cudnn_handle()


def run_out(package=None, beside_a_pool=False):
    """Keeps blocks of 500 MiB until one is refused. With a package, they are that framework's."""
    cuda = open_driver()
    if beside_a_pool:
        size = cuda.get("cuMemGetInfo_v2", None) - 300 * MiB
        as_framework("tensorflow", "cuda.get('cuMemAlloc_v2', size)", cuda=cuda, size=size)
    code = "while cuda.cuMemAlloc_v2(out(), 500 * MiB) == 0: pass"
    as_framework(package or "engine", code, cuda=cuda)
    sys.exit(1)


def worker(mib, seconds=None):
    """Holds memory until its input closes or, with `seconds`, frees it after so long."""
    cuda = open_driver()
    pointer = cuda.get("cuMemAlloc_v2", mib * MiB)
    print(flush=True)
    sys.stdin.readline()
    if seconds:
        time.sleep(seconds)
        cuda.cuMemFree_v2(pointer)


def beside_a_worker(how, traced=True):
    """Makes a handle while a worker holds the card, or after it has `exited`. It may free its memory `later`."""
    env = {name: value for name, value in os.environ.items() if traced or name != "LD_PRELOAD"}
    command = python_command(worker, 5200, 0.5 if how == "later" else None)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as other:
        other.stdout.readline()
        if how == "exited":
            other.communicate()
        hold(2000 if how == "exited" else 10)


def racing_threads(rounds):
    """One thread is often given an address before the other's free of it has returned."""
    cuda = open_driver()
    context = cuda.get("cuCtxGetCurrent")

    def churn(size):
        cuda.cuCtxSetCurrent(context)
        for _ in range(rounds):
            assert cuda.cuMemFree_v2(cuda.get("cuMemAlloc_v2", size)) == 0
        cuda.get("cuMemAlloc_v2", size)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(churn, [40 * MiB, 50 * MiB, 60 * MiB, 70 * MiB]))


def second_gpu():
    cuda = open_driver(1)
    cuda.get("cuMemAlloc_v2", 100 * MiB)
    assert cuda.cuMemFree_v2(cuda.get("cuMemAllocManaged", 50 * MiB, 1)) == 0
    Library("libnccl.so.2").get("ncclCommInitAll", 1, None)


def churn_then_fail(rounds):
    cuda = open_driver()
    Library("libcublas.so.12").get("cublasCreate_v2")
    kept = [cuda.get("cuMemAlloc_v2", 260 * MiB) for _ in range(20)]
    for _ in range(rounds):
        cuda.cuMemFree_v2(cuda.get("cuMemAlloc_v2", MiB))
    cuda.cuMemFree_v2(kept[0])
    cuda.get("cuMemAlloc_v2", 200 * MiB)
    make_cudnn_handle()


def long_capture(rounds):
    cuda = open_driver()
    stream = cuda.get("cuStreamCreate", 1)
    cuda.get("cuMemAllocAsync", 5 * MiB, stream)
    assert cuda.cuStreamBeginCapture_v2(stream, 0) == 0
    held = cuda.get("cuMemAllocAsync", 7 * MiB, stream)
    for _ in range(rounds):
        assert cuda.cuMemFreeAsync(cuda.get("cuMemAllocAsync", 512, stream), stream) == 0
    assert cuda.cuMemFreeAsync(held, stream) == 0
    assert cuda.cuStreamEndCapture(stream, out()) == 0


def retained_without_a_mapping(rounds):
    cuda, size = open_driver(), 2 * MiB
    start = cuda.get("cuMemAddressReserve", size, 0, 0, 0)
    handle = cuda.get("cuMemCreate", size, ints(1, 0, 1, 0), 0)
    assert cuda.cuMemMap(start, size, 0, handle, 0) == 0
    cuda.get("cuMemRetainAllocationHandle", start)
    assert cuda.cuMemUnmap(start, size) == 0
    for _ in range(rounds):
        cuda.cuMemFree_v2(cuda.get("cuMemAlloc_v2", MiB))
    assert (cuda.cuMemRelease(handle), cuda.cuMemRelease(handle)) == (0, 0)


class RandomProgram:
    """Every kind of memory and handle, on two GPUs and several threads. Each maker returns how to undo it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.cuda, self.runtime = open_driver(), Library("libcudart.so.12")
        self.contexts = [self.cuda.get("cuDevicePrimaryCtxRetain", device) for device in (0, 1)]
        self.buffers = []

    def linear(self, size, device):
        library, make, free = self.random.choice(
            [
                (self.cuda, "cuMemAlloc_v2", "cuMemFree_v2"),
                (self.runtime, "cudaMalloc", "cudaFree"),
                (self.cuda, "cuMemAllocHost_v2", "cuMemFreeHost"),
                (self.runtime, "cudaMallocHost", "cudaFreeHost"),
            ]
        )
        pointer = library.get(make, size)
        return lambda: getattr(library, free)(pointer)

    def shaped(self, size, device):
        width, height = self.random.randrange(1, 3000), self.random.randrange(1, 300)
        if self.random.random() < 0.5:
            pointer = self.runtime.get("cudaMallocPitch", out(), width, height)
            return lambda: self.runtime.cudaFree(pointer)
        array = self.cuda.get("cuArrayCreate_v2", ints(width, 0, height, 0, 1, 4))
        return lambda: self.cuda.cuArrayDestroy(array)

    def managed(self, size, device):
        pointer = self.runtime.get("cudaMallocManaged", size, 1)
        return lambda: self.cuda.cuMemFree_v2(pointer)

    def registered(self, size, device):
        self.buffers.append(buffer := ctypes.create_string_buffer(8192))
        assert self.cuda.cuMemHostRegister_v2(buffer, 8192, 0) == 0
        return lambda: self.cuda.cuMemHostUnregister(buffer)

    def pooled(self, size, device):
        stream = self.cuda.get("cuStreamCreate", 1)
        if self.random.random() < 0.5:
            pointer = self.runtime.get("cudaMallocAsync", size, stream)
            return lambda: self.runtime.cudaFreeAsync(pointer, stream) or self.cuda.cuCtxSynchronize()
        pool = self.cuda.get("cuMemPoolCreate", ints(1, 0, 1, 1 - device))
        pointer = self.cuda.get("cuMemAllocFromPoolAsync", size, pool, stream)
        return lambda: self.cuda.cuMemFreeAsync(pointer, stream) or self.cuda.cuMemPoolDestroy(pool)

    def mapped(self, size, device):
        cuda, chunk, count = self.cuda, 2 * MiB * self.random.randrange(1, 9), self.random.randrange(1, 4)
        start = cuda.get("cuMemAddressReserve", chunk * count, 0, 0, 0)
        handles = [cuda.get("cuMemCreate", chunk, ints(1, 0, 1, device), 0) for _ in range(count)]
        for index, handle in enumerate(handles):
            assert cuda.cuMemMap(start + index * chunk, chunk, 0, handle, 0) == 0
        assert cuda.cuMemRelease(handles.pop()) == 0
        if self.random.random() < 0.5:
            handles.append(cuda.get("cuMemRetainAllocationHandle", start + 4096))
        return lambda: cuda.cuMemUnmap(start, chunk * count) or sum(map(cuda.cuMemRelease, handles))

    def handle(self, size, device):
        name, make, destroy = self.random.choice(HANDLES)
        library = Library(name)
        made = library.get(make)
        return lambda: getattr(library, destroy)(made)

    def context(self, size, device):
        made = self.cuda.get("cuCtxCreate_v2", 0, device)
        self.cuda.get("cuMemAlloc_v2", size)
        self.cuda.get("cuCtxPopCurrent_v2")
        return lambda: self.cuda.cuCtxDestroy_v2(made)

    def query(self, size, device):
        self.runtime.get("cudaMemGetInfo", out())
        return lambda: self.cuda.cuMemAlloc_v2(out(), 1 << 40) - 2

    def captured(self, size, device):
        stream = self.cuda.get("cuStreamCreate", 1)
        assert self.cuda.cuStreamBeginCapture_v2(stream, 0) == 0
        assert self.cuda.cuMemFreeAsync(self.cuda.get("cuMemAllocAsync", size, stream), stream) == 0
        assert self.cuda.cuStreamEndCapture(stream, out()) == 0
        return lambda: 0

    def step(self, undo):
        if undo and self.random.random() < 0.45:
            device, action = undo.pop(self.random.randrange(len(undo)))
            self.cuda.cuCtxSetCurrent(self.contexts[device])
            assert action() == 0
            return
        device = self.random.randrange(2)
        self.cuda.cuCtxSetCurrent(self.contexts[device])
        makers = [self.linear] * 3 + [self.shaped, self.managed, self.registered, self.pooled, self.mapped]
        make = self.random.choice([*makers, self.handle, self.context, self.query, self.captured])
        undo.append((device, make(self.random.randrange(1, 64 * MiB), device)))


def random_program(seed, steps):
    program, undo = RandomProgram(seed), []
    threads = [ThreadPoolExecutor(1) for _ in range(3)]
    for _ in range(steps):
        program.random.choice(threads).submit(program.step, undo).result()
    if seed % 3 == 0:
        program.cuda.cuCtxSetCurrent(program.contexts[1])
        assert program.runtime.cudaDeviceReset() == 0
        program.runtime.get("cudaMalloc", MiB)

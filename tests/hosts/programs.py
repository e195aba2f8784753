"""Small programs, and steps of programs, that several test files run on the simulated card."""

import ctypes
import sys

from hosts.sim_api import Library, MiB, free_mib, open_driver, out

CREATES = {
    "cudnn": ("libcudnn.so.9", "cudnnCreate"),
    "cublas": ("libcublas.so.12", "cublasCreate_v2"),
    "cublaslt": ("libcublasLt.so.12", "cublasLtCreate"),
    "cusolver": ("libcusolver.so.11", "cusolverDnCreate"),
    "cusparse": ("libcusparse.so.12", "cusparseCreate"),
    "cufft": ("libcufft.so.11", "cufftCreate"),
    "curand": ("libcurand.so.10", "curandCreateGenerator"),
}


def create(library):
    """Makes a handle, or exits 1."""
    name, function = CREATES[library]
    if getattr(ctypes.CDLL(name), function)(out(), 100) != 0:
        sys.exit(1)


def open_runtime(start=True):
    runtime = Library("libcudart.so.12")
    if start:
        runtime.cudaFree(0)
    return runtime


def fill(cuda, leave, block=50):
    while free_mib(cuda) >= leave + block:
        cuda.get("cuMemAlloc_v2", block * MiB)


def greedy(library="cudnn", leave=100):
    """Takes all the memory that is reported free but `leave` MiB, then makes a handle."""
    cuda = open_driver()
    cuda.get("cuMemAlloc_v2", cuda.get("cuMemGetInfo_v2", None) - leave * MiB)
    create(library)


def holding(mib):
    """A neighbour, which leaves when its input ends."""
    open_driver().get("cuMemAlloc_v2", mib * MiB)
    print("ready", flush=True)
    sys.stdin.read()

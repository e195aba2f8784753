"""Small C programs that a test builds with the system's compilers."""

import shutil
import subprocess

import pytest
from support import SHIM, Job, execute

# Loads the driver and cuDNN, and takes so much of the simulated card that no handle fits.
FAIL_A_CREATE = r"""
#include <dlfcn.h>
static int fail_a_create(void) {
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *cudnn = dlopen("libcudnn.so.9", RTLD_NOW), *made;
    ((int (*)(int))dlsym(cuda, "cuInit"))(0);
    ((int (*)(void**, int))dlsym(cuda, "cuDevicePrimaryCtxRetain"))(&made, 0);
    ((int (*)(void*))dlsym(cuda, "cuCtxSetCurrent"))(made);
    ((int (*)(void**, long))dlsym(cuda, "cuMemAlloc_v2"))(&made, 5500L << 20);
    return ((int (*)(void**))dlsym(cudnn, "cudnnCreate"))(&made);
}
"""


def require(program):
    """The program's path. The test is skipped without it."""
    return shutil.which(program) or pytest.skip(f"{program} is not installed; .ci/run has the packages")


def compile_c(target, source, *flags, compiler="gcc", libraries=("-pthread", "-ldl")):
    command = [require(compiler), "-D_GNU_SOURCE", *flags, "-x", "c", "-", "-o", target, *libraries]
    subprocess.run(command, input=source, text=True, check=True)
    return target


PRELUDE = """
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int cuMemAlloc_v2(long*, long), cuMemFree_v2(long), cudnnCreate(long*);
"""

PLAIN_DRIVER = """
static long next = 0x7000000000;
int cuMemAlloc_v2(long* block, long bytes) {
    return bytes >> 34 ? 2 : (*block = __sync_fetch_and_add(&next, bytes), 0);
}
int cuMemFree_v2(long block) { return 0; }
int cuCtxGetCurrent(long* context) { return *context = 1, 0; }
int cuCtxGetDevice(int* device) { return *device = 0; }
int cuMemGetInfo_v2(long* free, long* total) { return *free = 1L << 33, *total = 1L << 34, 0; }
"""


class PlainDriver:
    """Programs over a driver that has no lock and needs no stack or heap, so that a hang or a crash is never its own.
    Its cuDNN makes no handle."""

    def __init__(self, directory):
        self.directory, self.runs = directory, 0
        self.driver = self.library("libcuda.so.1", PLAIN_DRIVER)
        self.cudnn = self.library("libcudnn.so.9", "int cudnnCreate(long* handle) { return 4000; }")

    def build(self, name, source, arguments):
        flags = ("-g", f"-Wl,-z,now,--no-as-needed,-rpath,{self.directory}")
        libraries = ("-x", "none", *arguments, "-pthread", "-ldl")
        return compile_c(self.directory / name, PRELUDE + source, *flags, libraries=libraries)

    def library(self, name, source, *arguments):
        return self.build(name, source, ("-shared", "-fPIC", f"-Wl,-soname,{name}", *arguments))

    def program(self, source, *arguments, linked=True):
        return self.build("job", source, (*arguments, *[self.driver, self.cudnn] * linked))

    def alone(self, command, **options):
        return Job(execute(command, timeout=30, **options), None)

    def preloaded(self, command, **options):
        self.runs += 1
        traces = self.directory / f"traces-{self.runs}"
        usual = {"LD_PRELOAD": SHIM, "CUGUARD_OUTPUT": traces, "LD_LIBRARY_PATH": self.directory}
        return Job(execute(command, timeout=30, **{**usual, **options}), traces)

"""Small C programs that a test builds with the system's compilers."""

import shutil
import subprocess

import pytest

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

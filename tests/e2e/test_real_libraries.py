"""NVIDIA's own runtime, cuDNN and user-mode driver, as far as they go without a GPU."""

import ctypes
import os
import shutil
from pathlib import Path

import pytest
from hosts.echo_api import address, call, libc, resolve
from support import HOSTS, environment, execute
from test_routes import DRIVER_CALLS, VERSIONS

CUDA_LIB, CUDNN_LIB = Path(os.environ["TEST_CUDA_LIB"]), Path(os.environ["TEST_CUDNN_LIB"])
has_driver = execute(["sh", "-c", "ldconfig -p | grep -q libcuda.so.1 || test -e /proc/driver/nvidia"]).returncode == 0
without_a_driver = pytest.mark.skipif(has_driver, reason="this machine has NVIDIA's driver installed")


@pytest.fixture(scope="module")
def driver():
    return next(environment("driver").rglob("libcuda.so.1")).parent


def run_both(guard, command, **variables):
    """The program must see and print the same with the shim as without."""
    job = guard.run(command, card=None, **variables)
    without = guard.bare(command, card=None, **variables)
    assert (job.returncode, job.stdout) == (without.returncode, without.stdout)
    return job


@without_a_driver
@pytest.mark.parametrize("host", ["real-shared", "real-static"])
def test_cudnn_is_recorded_once_with_its_inner_init(guard, driver, host):
    job = run_both(guard, [HOSTS / host], LD_LIBRARY_PATH=driver)
    assert [(call["call"], call["status"], call["depth"]) for call in job.calls] == [
        ("cudnnCreate", "CUDNN_STATUS_NOT_INITIALIZED", 0),
        ("cuInit", "CUDA_ERROR_NO_DEVICE", 1),
    ]
    assert "cuInit returned CUDA_ERROR_NO_DEVICE" in job.verdict("no-device")
    assert job.report["simulated"] is False


@without_a_driver
@pytest.mark.parametrize(
    ("host", "calls"), [("real-shared", [("cudaMalloc", 0), ("cuInit", 1)]), ("real-static", [("cuInit", 0)])]
)
def test_the_runtime_is_seen_and_a_static_one_at_the_driver(guard, driver, host, calls):
    job = run_both(guard, [HOSTS / host, "allocate"], LD_LIBRARY_PATH=driver, CUDA_VISIBLE_DEVICES="")
    assert [(call["call"], call["depth"]) for call in job.calls] == calls
    assert "hides every GPU" in job.verdict("no-device")


class Where(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_char_p if "name" in name else ctypes.c_void_p) for name in ("filename", "base", "name", "start")
    ]


def sweep_the_driver():
    """Prints which export each answer is and, for a hooked one, calls it."""
    cuda = ctypes.CDLL("libcuda.so.1")
    for resolver in (cuda.cuGetProcAddress, cuda.cuGetProcAddress_v2):
        for base in dict.fromkeys(name.split("_")[0] for name in DRIVER_CALLS):
            for version in VERSIONS:
                for flags in (0, 1, 2):
                    text, answer, where = ctypes.create_string_buffer(base.encode()), ctypes.c_void_p(), Where()
                    status = call(
                        address(resolver), ctypes.addressof(text), ctypes.addressof(answer), version, flags, 0
                    )
                    if answer:
                        libc.dladdr(answer, ctypes.byref(where))
                        call(answer.value, int(base == "cuInit"), *[0] * 5)  # cuInit refuses any flag
                    print(base, version, flags, status, (where.name or b"-").decode())
    assert resolve(address(cuda.cuGetProcAddress_v2), "cuLaunchKernel", 12000, 0, 0) == address(cuda.cuLaunchKernel)


def test_each_wrapper_is_for_the_variant_that_the_driver_chose(guard, driver):
    chosen = [
        line.split()[-1] for line in guard.bare(sweep_the_driver, None, LD_LIBRARY_PATH=driver).ok().stdout.splitlines()
    ]
    job = run_both(guard, sweep_the_driver, LD_LIBRARY_PATH=driver).ok()
    assert [call["call"] for call in job.calls] == [name for name in chosen if name in DRIVER_CALLS]
    assert set(DRIVER_CALLS) <= set(chosen)


@without_a_driver
@pytest.mark.parametrize("command", [["real-shared"], ["real-shared", "allocate"], ["real-static", "allocate"]])
def test_no_driver(guard, command):
    job = run_both(guard, [HOSTS / command[0], *command[1:]], LD_LIBRARY_PATH=None)
    assert "libcuda.so.1: cannot open" in job.verdict("driver-missing")


@pytest.mark.parametrize("arguments", [[], ["allocate"]])
def test_the_link_stub(guard, tmp_path, arguments):
    if not (CUDA_LIB / "stubs/libcuda.so").exists():
        pytest.skip("NVIDIA's wheels have no stub of the driver")
    (tmp_path / "stubs").mkdir()
    (tmp_path / "stubs/libcuda.so.1").symlink_to(CUDA_LIB / "stubs/libcuda.so")
    job = run_both(guard, [HOSTS / "real-shared", *arguments], LD_LIBRARY_PATH=tmp_path / "stubs")
    assert f"take {tmp_path}/stubs out of LD_LIBRARY_PATH" in job.verdict("stub-driver")


def create_with(*libraries):
    for library in libraries:
        cudnn = ctypes.CDLL(library)
    raise SystemExit(cudnn.cudnnCreate(ctypes.byref(ctypes.c_void_p())) != 0)


def cudnn_8():
    return environment("cudnn-8.9") / "lib"


def test_a_missing_sub_library_aborts_and_run_still_explains(guard, tmp_path):
    shutil.copy(cudnn_8() / "libcudnn.so.8", tmp_path)
    job = run_both(
        guard, [create_with, str(tmp_path / "libcudnn.so.8")], CONDA_PREFIX=cudnn_8().parent, LD_LIBRARY_PATH=None
    )
    assert job.returncode == -6
    assert f"export LD_LIBRARY_PATH={cudnn_8()}" in job.verdict("library-not-found")
    assert (job.unrecovered[0]["call"], job.unrecovered[0]["status"]) == ("cudnnCreate", "never returned")


def test_parts_of_two_releases(guard, tmp_path, driver):
    older = environment("cudnn-8.1") / "lib"
    dispatcher = (cudnn_8() / "libcudnn.so.8").resolve()
    shutil.copy(dispatcher, tmp_path)
    job = run_both(guard, [create_with, str(tmp_path / dispatcher.name)], LD_LIBRARY_PATH=f"{older}:{driver}")
    text = job.verdict("mixed-libraries")
    assert "(version 8.9.7)" in text
    assert f"take {older} out of LD_LIBRARY_PATH" in text

"""The simulated driver and runtime: lookups, devices, errors and stream capture."""

import ctypes
import os
import subprocess
import threading

import pytest
from hosts.sim_api import OUT_OF_MEMORY, Library, MiB, check_on, on_card, open_driver, out, python_command

GLOBAL, THREAD_LOCAL, RELAXED = range(3)
CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED = 900, 901


def on_another_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


@on_card("driver=13.0")
def test_the_resolver_chooses_by_version_and_flag():
    cuda = Library("libcuda.so.1")

    def resolve(name, version, flags=0):
        function = out()
        assert cuda.cuGetProcAddress_v2(name.encode(), function, version, flags, None) == 0
        return function[0]

    for request, symbol in {
        ("cuMemAlloc", 2000): "cuMemAlloc",
        ("cuMemAlloc", 13000, 2): "cuMemAlloc_v2",
        ("cuCtxCreate", 11030): "cuCtxCreate_v2",
        ("cuCtxCreate", 11040): "cuCtxCreate_v3",
        ("cuCtxCreate", 12050): "cuCtxCreate_v4",
        ("cuMemAllocAsync", 11020, 1): "cuMemAllocAsync",
        ("cuMemAllocAsync", 11020, 2): "cuMemAllocAsync_ptsz",
        ("cuMemcpyHtoD", 7000, 2): "cuMemcpyHtoD_v2_ptds",
        ("cuGetProcAddress", 12000): "cuGetProcAddress_v2",
    }.items():
        assert resolve(*request) == ctypes.cast(getattr(cuda.dll, symbol), ctypes.c_void_p).value, request
    assert resolve("", 0) == resolve("cuMemAlloc_v2", 13000) == resolve("cuMemAllocAsync", 11000) == 0
    assert cuda.cuGetProcAddress_v2(b"cuInit", out(), 13010, 0, None) == 1


def print_start_statuses(runtime):
    print(Library(runtime).cudaFree(None), Library("libcuda.so.1").cuInit(0))


@pytest.mark.parametrize(
    ("card", "runtime", "expected"),
    [
        ("6gb", "libcudart.so.10.0", "0 0"),
        ("init-status=802", "libcudart.so.11.0", "802 802"),
        ("driver=12.0", "libcudart.so.12", "0 0"),
        ("driver=12.9", "libcudart.so.13", "35 0"),
    ],
)
def test_start_up_statuses(card, runtime, expected):
    assert check_on(card, print_start_statuses, runtime).strip() == expected


def print_visible_gpus():
    cuda, nvml = Library("libcuda.so.1"), Library("libnvidia-ml.so.1")
    if status := cuda.cuInit(0):
        return print(f"status {status}")
    assert nvml.nvmlInit_v2() == 0
    for ordinal in range(cuda.get("cuDeviceGetCount")):
        uuid, device, index = ctypes.create_string_buffer(16), out(), out()
        assert cuda.cuDeviceGetUuid_v2(uuid, ordinal) == 0
        text = uuid.raw.hex()
        name = f"GPU-{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"
        assert nvml.nvmlDeviceGetHandleByUUID(name.encode(), device) == nvml.nvmlDeviceGetIndex(device[0], index) == 0
        print(index[0], end=" ")


@pytest.mark.parametrize(("visible", "expected"), [("2,0", "2 0"), ("GPU-a1", "1"), ("1,7,0", "1"), ("", "status 100")])
def test_visible_devices_reorder_cuda_but_not_nvml(visible, expected):
    assert check_on("gpus=3", print_visible_gpus, CUDA_VISIBLE_DEVICES=visible).strip() == expected


@on_card("size=2G,cc=7.5,name=Test card")
def test_device_properties_have_each_runtimes_layout():
    for runtime, call, size in [
        ("libcudart.so.10.1", "cudaGetDeviceProperties", 712),
        ("libcudart.so.11.0", "cudaGetDeviceProperties", 728),
        ("libcudart.so.12", "cudaGetDeviceProperties_v2", 1032),
        ("libcudart.so.13", "cudaGetDeviceProperties", 1008),
    ]:
        properties = ctypes.create_string_buffer(b"\xff" * 2000)
        assert getattr(Library(runtime), call)(properties, 0) == 0
        assert properties.value == b"Test card"
        assert int.from_bytes(properties[288:296], "little") == 2048 * MiB
        assert properties[360:368] == b"\7\0\0\0\5\0\0\0", runtime
        assert set(properties[size:2000]) == {0xFF}, runtime


@on_card()
def test_the_last_error_is_per_thread_and_per_runtime_and_reading_clears_it():
    runtime, other = Library("libcudart.so.12"), Library("libcudart.so.11.0")
    assert runtime.cudaMalloc(out(), 10_000 * MiB) == OUT_OF_MEMORY
    runtime.get("cudaMalloc", MiB)
    assert on_another_thread(runtime.cudaPeekAtLastError) == other.cudaPeekAtLastError() == 0
    assert [runtime.cudaPeekAtLastError(), runtime.cudaGetLastError(), runtime.cudaGetLastError()] == [2, 2, 0]


@on_card("gpus=2")
def test_initialising_a_device_makes_its_context_but_does_not_select_it():
    cuda, runtime, active = Library("libcuda.so.1"), Library("libcudart.so.12"), out()
    assert runtime.cudaInitDevice(1, 0, 0) == cuda.cuDevicePrimaryCtxGetState(1, out(), active) == 0
    assert (active[0], cuda.get("cuCtxGetCurrent")) == (1, 0)


@on_card("kernel-fault=710")
def test_a_kernel_fault_sticks_until_the_context_is_reset():
    cuda, runtime = open_driver(), Library("libcudart.so.12")
    runtime.get("cudaMalloc", MiB)
    assert cuda.cuLaunchKernel(None, 1, 1, 1, 1, 1, 1, 0, None, None, None) == 0
    assert cuda.cuMemGetInfo_v2(out(), out()) == runtime.cudaGetLastError() == runtime.cudaGetLastError() == 710
    assert Library("libcublas.so.12").cublasCreate_v2(out()) == 3
    assert runtime.cudaDeviceReset() == runtime.cudaMalloc(out(), MiB) == 0


@on_card()
def test_a_child_forked_after_initialisation_cannot_use_cuda():
    cuda = open_driver()
    if os.fork() == 0:
        os._exit(10 * cuda.cuInit(0) + cuda.cuMemAlloc_v2(out(), MiB))
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 33
    cuda.get("cuMemAlloc_v2", MiB)


def call_during_exit():
    cuda, libc = Library("libcuda.so.1"), ctypes.CDLL(None)
    late = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: print(cuda.cuMemAlloc_v2(out(), MiB), flush=True))
    libc.__cxa_atexit(late, None, None)
    open_driver()
    libc.exit(0)


def test_the_driver_shuts_down_when_exit_begins():
    assert check_on("6gb", call_during_exit) == "4\n"


def exit_with_context_status():
    raise SystemExit(Library("libcudart.so.12").cudaFree(None))


@on_card("exclusive=yes")
def test_exclusive_mode_admits_one_process_at_a_time():
    cuda = open_driver()
    assert subprocess.call(python_command(exit_with_context_status)) == 46
    assert cuda.cuDevicePrimaryCtxRelease_v2(0) == 0
    assert subprocess.call(python_command(exit_with_context_status)) == 0


@on_card()
def test_an_unsafe_call_invalidates_the_captures_that_forbid_it():
    cuda = open_driver()
    context, stream = cuda.get("cuCtxGetCurrent"), cuda.get("cuStreamCreate", 1)

    def allocate(thread_mode):
        mode = out(thread_mode)
        assert cuda.cuCtxSetCurrent(context) == cuda.cuThreadExchangeStreamCaptureMode(mode) == 0
        status = cuda.cuMemAlloc_v2(out(), MiB)
        assert cuda.cuThreadExchangeStreamCaptureMode(mode) == 0
        return status

    for capture_mode, call, harmful in [
        (GLOBAL, lambda: allocate(GLOBAL), True),
        (GLOBAL, lambda: allocate(RELAXED), False),
        (GLOBAL, lambda: on_another_thread(lambda: allocate(GLOBAL)), True),
        (GLOBAL, lambda: on_another_thread(lambda: allocate(THREAD_LOCAL)), False),
        (THREAD_LOCAL, lambda: allocate(GLOBAL), True),
        (THREAD_LOCAL, lambda: on_another_thread(lambda: allocate(GLOBAL)), False),
        (RELAXED, lambda: allocate(GLOBAL), False),
        (RELAXED, cuda.cuCtxSynchronize, True),
        (RELAXED, lambda: cuda.cuStreamSynchronize(stream), True),
        (GLOBAL, lambda: cuda.cuMemPoolTrimTo(cuda.get("cuDeviceGetDefaultMemPool", 0), 0), True),
        (GLOBAL, lambda: cuda.cuMemGetInfo_v2(out(), out()), False),
        (GLOBAL, lambda: cuda.cuMemAllocAsync(out(), MiB, stream), False),
    ]:
        assert cuda.cuStreamBeginCapture_v2(stream, capture_mode) == 0
        statuses = (call(), cuda.cuStreamEndCapture(stream, out()))
        assert statuses == ((CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED) if harmful else (0, 0)), (capture_mode, call)


@on_card()
def test_asking_the_null_stream_reveals_a_blocking_capture_without_harm():
    cuda = open_driver()
    stream, status = cuda.get("cuStreamCreate", 0), out()
    assert cuda.cuStreamBeginCapture_v2(stream, GLOBAL) == 0
    assert cuda.cuStreamIsCapturing(None, status) == 906
    assert (cuda.cuStreamIsCapturing(stream, status), status[0]) == (0, 1)
    assert cuda.cuStreamEndCapture(stream, out()) == 0

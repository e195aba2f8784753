"""The simulated card's handles, NVML, the choice of libraries by the loader, and the demo program."""

import ctypes
import os
import signal
import subprocess
from pathlib import Path

import pytest
from hosts.sim_api import Library, MiB, check_on, free_mib, on_card, open_driver, out, run_on, sim_command

# Each library, with its calls and its usual status on a full card.
CREATES = {
    "libcudnn.so.7": ("cudnnCreate", "cudnnDestroy", 4),
    "libcudnn.so.8": ("cudnnCreate", "cudnnDestroy", 4),
    "libcudnn.so.9": ("cudnnCreate", "cudnnDestroy", 4000),
    "libcublas.so.12": ("cublasCreate_v2", "cublasDestroy_v2", 3),
    "libcublasLt.so.13": ("cublasLtCreate", "cublasLtDestroy", 3),
    "libcusolver.so.11": ("cusolverDnCreate", "cusolverDnDestroy", 7),
    "libcusparse.so.12": ("cusparseCreate", "cusparseDestroy", 2),
    "libcufft.so.11": ("cufftCreate", "cufftDestroy", 2),
    "libcurand.so.10": ("curandCreateGenerator", "curandDestroyGenerator", 102),
    "libnccl.so.2": ("ncclCommInitRank", "ncclCommDestroy", 1),
}


def print_create_statuses(name):
    """On a full card, and then on an empty one."""
    create, destroy, _ = CREATES[name]
    cuda, library, handle = open_driver(), Library(name), out()
    filler = cuda.get("cuMemAlloc_v2", int(free_mib(cuda) * MiB))
    print(getattr(library, create)(handle))
    assert cuda.cuMemFree_v2(filler) == 0
    status = getattr(library, create)(handle)
    print(status or getattr(library, destroy)(handle[0]))


@pytest.mark.parametrize("name", CREATES)
def test_a_create_fails_on_a_full_card_with_its_librarys_status(name):
    assert check_on("6gb", print_create_statuses, name).split() == [str(CREATES[name][2]), "0"]


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        ("cudnn-oom=1001", ["1001", "0"]),
        ("cudnn-status=4003", ["4003", "4003"]),
        ("recovers=no", ["4000", "4000"]),
        ("inner-visible=no", ["4000", "0"]),
        ("driver=11.8", ["1001", "1001"]),
    ],
)
def test_faults_of_a_create(card, expected):
    assert check_on(card, print_create_statuses, "libcudnn.so.9").split() == expected


def test_a_create_can_depend_on_the_jit_cache(tmp_path):
    def status():
        arguments = ("needs-jit-cache=yes", print_create_statuses, "libcudnn.so.8")
        return check_on(*arguments, CUDA_CACHE_PATH=str(tmp_path / "cache")).split()[1]

    assert status() == "0"
    (tmp_path / "cache").mkdir(mode=0o500)
    assert status() == "4"


@on_card("size=1000M,others=0,context=0,cublas-first=300M,cublas-later=10M,cusolver-first=5M,cusolver-later=5M")
def test_a_library_stays_in_the_context_after_its_first_handle():
    cuda, cublas = open_driver(), Library("libcublas.so.11")
    first = cublas.get("cublasCreate_v2")
    assert free_mib(cuda) == 700
    Library("libcusolver.so.11").get("cusolverDnCreate")  # It holds a cuBLAS handle of its own.
    assert free_mib(cuda) == 685
    assert cublas.cublasDestroy_v2(first) == 0
    assert free_mib(cuda) == 695


@on_card("cudnn-version=8.1.1")
def test_one_major_version_of_cudnn_can_be_older():
    versions = [Library(f"libcudnn.so.{major}").cudnnGetVersion() for major in (7, 8, 9)]
    assert versions == [7605, 8101, 91002]


@on_card("toolkit=11")
def test_any_name_or_path_of_a_library_leads_to_its_stand_in():
    real = os.environ["TEST_CUDA_LIB"]
    assert Library("libcudart.so").get("cudaRuntimeGetVersion") == 11080
    assert Library(f"{real}/libcudart.so.13").cudaFree(None) == 0
    assert Library("/no/such/directory/libcudart.so.12.9.79").get("cudaRuntimeGetVersion") == 12090
    assert os.path.realpath(real) not in Path("/proc/self/maps").read_text()


@on_card("hide=libcudnn.so.9+libcublas,nvml=absent")
def test_a_hidden_library_is_not_found_even_where_a_real_one_is_installed():
    for name in ["libcudnn.so.9", "libcublas.so.13", "libcublas.so", "libnvidia-ml.so.1", "libcudart.so.9.0"]:
        with pytest.raises(OSError, match=f"^{name}: cannot open shared object file: No such file"):
            Library(name)
    assert Library("libcudnn.so.8").cudnnGetVersion() == 8907
    assert Library("libcublasLt.so.13").cublasLtCreate(out()) == 0


@pytest.mark.parametrize(
    ("name", "part"), [("libcudnn.so.8", "libcudnn_ops_infer"), ("libcudnn.so.9", "libcudnn_graph")]
)
def test_cudnn_aborts_without_its_sub_library(name, part):
    result = run_on(f"hide={part}", print_create_statuses, name)
    assert result.returncode == -signal.SIGABRT
    assert f"Could not load library {part}" in result.stderr


def print_holders():
    open_driver().get("cuMemAlloc_v2", 50 * MiB)
    nvml, device = Library("libnvidia-ml.so.1"), out()
    assert nvml.nvmlInit_v2() == nvml.nvmlDeviceGetHandleByIndex_v2(0, device) == 0
    for kind in ["Compute", "Graphics"]:
        lists = set()
        for suffix, words in [("", 2), ("_v2", 3), ("_v3", 3)]:
            call, count, entries = getattr(nvml, f"nvmlDeviceGet{kind}RunningProcesses{suffix}"), out(), out(*[0] * 30)
            assert call(device[0], count, None) == (7 if count[0] else 0)
            assert call(device[0], count, entries) == 0
            lists.add(tuple((ctypes.c_int(entries[i * words]).value, entries[i * words + 1]) for i in range(count[0])))
        (holders,) = lists
        for pid, size in holders:
            print(f"{kind}:{'self' if pid == os.getpid() else 'other'}:{size // MiB}")


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("ok", "Compute:self:150 Graphics:other:211"),
        ("foreign-pids", "Compute:other:150 Graphics:other:211"),
        ("duplicates", "Compute:self:150 Graphics:self:150 Graphics:other:211"),
        ("empty", ""),
    ],
)
def test_nvml_lists_the_holders(mode, expected):
    assert check_on(f"nvml={mode}", print_holders).split() == expected.split()


def start_nvml_under_an_alarm():
    nvml = Library("libnvidia-ml.so.1")
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    nvml.nvmlInit_v2()


def test_nvml_can_hang():
    assert run_on("nvml=hang", start_nvml_under_an_alarm).returncode == -signal.SIGALRM


def test_other_programs_and_existing_settings_are_left_alone(tmp_path):
    script = 'git --version; echo "$LD_LIBRARY_PATH ${PYTHONPATH%%:*}"; ls -A "$TMPDIR"'
    env = {**os.environ, "LD_LIBRARY_PATH": "/mine", "PYTHONPATH": "/also/mine", "TMPDIR": str(tmp_path)}
    plain = subprocess.check_output(["bash", "-c", script], env=env)
    assert subprocess.check_output(sim_command("6gb", "bash", "-c", script), env=env) == plain


@pytest.mark.parametrize(
    ("card", "growth", "trains"),
    [("6gb", "", False), ("6gb", "True", False), ("6gb", "true", True), ("24gb", "", True)],
)
def test_the_demo_fails_where_tensorflow_does(card, growth, trains):
    demo = Path(os.environ["TEST_BUILD"], "lib/cuguard/demo")
    command = sim_command(card, f"TF_FORCE_GPU_ALLOW_GROWTH={growth}", demo)
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == (0 if trains else 1)
    assert ("trains" in result.stdout) == trains
    assert ("Could not create cudnn handle: CUDNN_STATUS_INTERNAL_ERROR" in result.stderr) != trains

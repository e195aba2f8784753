"""Each cause, and its look-alikes, on the simulated card. test_real_libraries.py has those that need no card."""

import ctypes
import os
import resource
import shutil
import signal
import sys
import time
import uuid

import pytest
from hosts.echo_api import open_echo
from hosts.programs import create, fill, greedy, holding, open_runtime
from hosts.sim_api import Library, MiB, ints, open_driver, out
from support import DEMO, HOSTS, output_of

NATIVE = HOSTS / "native"


def cause_of(job):
    return job.unrecovered[0]["cause"]


@pytest.mark.parametrize("card", ["6gb", "inner-visible=no", "nvml=absent", "cudnn-oom=1001", "cudnn-oom=4004"])
def test_pool_preallocation_whatever_the_status(guard, card):
    text = guard.run(greedy, card=card).verdict("pool-preallocation")
    assert "took 5500 MiB of this 5911 MiB card in one allocation" in text
    assert "100 MiB was free when cuDNN asked" in text
    assert ("Other processes hold 211 MiB" in text) == (card != "nvml=absent")


def run_of_chunks():
    cuda = open_driver()
    for _ in range(55):
        cuda.get("cuMemCreate", 100 * MiB, ints(1, 0, 1, 0), 0)
    create("cudnn")


def test_a_pool_made_of_chunks(guard):
    assert "5500 MiB of this 5911 MiB card in one run of chunks" in guard.run(run_of_chunks).verdict(
        "pool-preallocation"
    )


def filled():
    fill(open_driver(), leave=50)
    create("cublas")


def test_card_filled(guard):
    assert "This process holds 5550 MiB of this 5911 MiB card, in 111 allocations" in guard.run(filled).verdict(
        "card-filled"
    )


def exits(*sizes, status=1):
    runtime = open_runtime()
    for size in sizes:
        runtime.cudaMalloc(out(), size * MiB)
    sys.exit(status)


def test_request_too_large_is_told_at_exit_with_bare_preload(guard):
    assert "asked for 8000 MiB at once" in guard.preloaded([exits, 100, 8000]).verdict("request-too-large")


def asks_for_less_than_nothing(route):
    runtime = open_runtime()
    size = -4096
    status = {
        "plain": lambda: runtime.cudaMalloc(out(), size),
        "driver": lambda: open_driver().cuMemAlloc_v2(out(), size),
        "managed": lambda: runtime.cudaMallocManaged(out(), size, 1),
        "pooled": lambda: runtime.cudaMallocAsync(out(), size, 0),
        "pinned": lambda: runtime.cudaMallocHost(out(), size),
        "chunk": lambda: open_driver().cuMemCreate(out(), -2 * MiB, ints(1, 0, 1, 0), 0),
        "pitched": lambda: runtime.cudaMallocPitch(out(), out(), size, size),
        "pitched, wrapping to 0": lambda: runtime.cudaMallocPitch(out(), out(), 1 << 32, 1 << 32),
    }[route]()
    sys.exit(status != 0)


@pytest.mark.parametrize(
    "route", ["plain", "driver", "managed", "pooled", "pinned", "chunk", "pitched", "pitched, wrapping to 0"]
)
@pytest.mark.parametrize("flags", ["", "--fix", "--limit 1G"])
def test_a_size_that_went_negative(guard, route, flags):
    assert "gone negative" in guard.run([asks_for_less_than_nothing, route], flags).verdict("request-too-large")


def test_the_last_allocation_is_the_one_that_is_explained(guard):
    assert "asked for 2001 MiB" in guard.run([exits, 9000, 2000, 2000, 3000, 2001]).verdict("card-filled")


def test_a_recovered_allocation_is_no_cause_even_if_the_job_then_fails(guard):
    job = guard.run([exits, 8000, 100])
    assert (job.returncode, job.said, job.unrecovered) == (1, "", [])
    assert [failure["recovered"] for failure in job.report["failures"]] == [True]


def shrugs():
    exits(8000, status=0)


def test_a_job_that_exits_0_has_recovered(guard):
    job = guard.run(shrugs).ok()
    assert (job.said, job.unrecovered) == ("", [])


def fails_then_waits():
    open_runtime().cudaMalloc(out(), 8000 * MiB)
    print("ready", flush=True)
    signal.pause()


def test_report_explains_a_process_that_is_still_running_and_run_one_that_is_killed(guard):
    with guard.started(fails_then_waits) as running:
        live = running.snapshot()
        assert (cause_of(live), live.process["ending"]) == ("request-too-large", "is still running")
        os.kill(live.process["pid"], signal.SIGKILL)
        job = running.finish()
    job.verdict("request-too-large")
    assert job.process["ending"] == "was killed by SIGKILL"


def creates(library="cudnn"):
    open_driver()
    create(library)


@pytest.mark.parametrize("held", [5300, 5560], ids=["for a handle", "for a context"])
def test_a_stopped_process_is_named_by_pid_and_state(guard, tmp_path, held):
    card = f"share={tmp_path}/card"
    with guard.started([holding, held], "--exec", card) as neighbour:
        os.kill(neighbour.pid, signal.SIGSTOP)
        text = guard.run([starts, "cudnn"], card=card).verdict("other-process")
    assert f"pid {neighbour.pid} (python" in text
    assert f"stopped) holds {held + 100} MiB" in text.replace(", same job", "")
    assert f"kill -CONT {neighbour.pid}" in text


@pytest.mark.parametrize("nvml", ["absent", "empty", "foreign-pids"])
def test_without_trustworthy_pids_nobody_is_named(guard, tmp_path, nvml):
    card = f"share={tmp_path}/card,nvml={nvml}"
    with guard.started([holding, 5300], "--exec", card):
        text = guard.run(creates, card=card).verdict("other-process")
    assert "Who holds it is unknown" in text
    assert "pid" not in text


def test_a_process_that_nvml_lists_twice_counts_once(guard):
    assert "Other processes hold 5500 MiB" in guard.run(creates, card="others=5500M,nvml=duplicates").verdict(
        "other-process"
    )


@pytest.mark.parametrize("visible", ["1", "1,0", "2,3"])
def test_holders_are_those_of_the_right_gpu(guard, tmp_path, visible):
    card = f"share={tmp_path}/card,gpus=4"
    with guard.started([holding, 5300], "--exec", card, CUDA_VISIBLE_DEVICES=visible[0]) as neighbour:
        assert f"pid {neighbour.pid} " in guard.run(creates, card=card, CUDA_VISIBLE_DEVICES=visible).verdict(
            "other-process"
        )
        guard.run(creates, card=card, CUDA_VISIBLE_DEVICES="0,1").ok()


def leaks():
    cuda, cublas = open_driver(), Library("libcublas.so.12")
    while cuda.get("cuMemGetInfo_v2", None) > 200 * MiB:
        cublas.cublasCreate_v2(out())  # the leak
    create("cudnn")


def line_of(function, marker):
    with open(function.__code__.co_filename) as source:
        return next(number for number, line in enumerate(source, 1) if line.rstrip().endswith(marker))


def test_a_leak_at_another_call_site(guard):
    job = guard.run(leaks)
    assert "664 cuBLAS handles were created and never destroyed" in job.verdict("handle-leak")
    assert job.unrecovered[0]["call"] == "cudnnCreate"


def short_of_addresses():
    runtime = open_runtime()
    with open("/proc/self/statm") as statm:
        limit = int(statm.read().split()[0]) * 4096 + 500 * MiB
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    sys.exit(runtime.cudaMalloc(out(), 2000 * MiB))


def test_host_memory(guard):
    text = guard.run(short_of_addresses).verdict("host-memory")
    assert "The card had room: 5600 MiB was free" in text
    assert "ulimit -v unlimited" in text
    guard.run(creates, card="cudnn-status=4003").verdict("host-memory")


def full_card_then(library):
    open_driver().get("cuMemAlloc_v2", 5500 * MiB)
    try:
        create(library)
    except OSError:
        sys.exit(1)


@pytest.mark.parametrize(("hidden", "status"), [("libcudnn.so.9", 1), ("libcudnn_graph", -signal.SIGABRT)])
def test_a_missing_library_on_a_card_that_a_pool_has_filled(guard, hidden, status):
    job = guard.run([full_card_then, "cudnn"], card=f"hide={hidden}")
    assert job.returncode == status
    assert hidden in job.verdict("library-not-found")


def probes_for_libraries():
    for name in ("libcusparse.so.12", "libnvinfer.so.8"):
        with pytest.raises(OSError, match=name):
            ctypes.CDLL(name)
    exits(1)


def test_a_failed_probe_that_is_shrugged_off_is_no_failure(guard):
    job = guard.run(probes_for_libraries, card="hide=libcusparse")
    assert (job.returncode, job.said, job.unrecovered) == (1, "", [])


def starts(library):
    create(library)


@pytest.mark.parametrize(
    ("card", "cause", "words"),
    [
        ("hide=libcuda", "driver-missing", "--gpus all"),
        ("driver=11.8", "driver-too-old", "at least 525.60.13"),
        ("init-status=803", "driver-mismatch", "reboot"),
        ("init-status=804", "driver-mismatch", "forward-compatibility"),
        ("init-status=100", "no-device", "CUDA_ERROR_NO_DEVICE"),
        ("init-status=999", "driver-wedged", "nvidia_uvm"),
        ("init-status=802", "driver-wedged", "fabricmanager"),
    ],
)
@pytest.mark.parametrize("library", ["cudnn", "cublas"])
def test_drivers_that_do_not_start(guard, library, card, cause, words):
    assert words in guard.run([starts, library], card=card).verdict(cause)


def only_counts_devices():
    sys.exit(open_runtime(start=False).cudaGetDeviceCount(out()))


@pytest.mark.parametrize(("card", "cause"), [("driver=11.8", "driver-too-old"), ("init-status=999", "driver-wedged")])
def test_a_job_that_never_reaches_a_create(guard, card, cause):
    guard.preloaded(only_counts_devices, card=card).verdict(cause)


def test_a_wrong_device_number(guard):
    assert "this machine has 2 GPUs" in guard.run([starts, "cudnn"], card="gpus=2", CUDA_VISIBLE_DEVICES="5").verdict(
        "no-device"
    )


def test_a_newer_minor_version_on_an_empty_card_is_unknown(guard):
    text = guard.run(creates, card="driver=12.2,cudnn-status=4000").verdict("unknown")
    assert "Ruled out: a full card (5600 MiB of 5911 MiB was free)" in text
    assert "That usually works" in text


def creates_then_exits(status):
    creates()
    sys.exit(status)


def test_gpu_unsupported_although_the_create_succeeds(guard):
    card = "cudnn-version=9.19.0"
    assert "before 9.11" in guard.run([creates_then_exits, 1], card=card).verdict("gpu-unsupported")
    guard.run(creates, card=f"{card},cudnn-status=3007").verdict("gpu-unsupported")
    for quiet in (
        guard.run([creates_then_exits, 0], card=card),
        guard.run([creates_then_exits, 1], card=f"{card},cc=7.5"),
    ):
        assert (quiet.said, quiet.report["failures"]) == ("", [])


def after_a_bad_kernel():
    cuda = open_driver()
    cuda.get("cuMemAlloc_v2", 5550 * MiB)
    cuda.cuLaunchKernel(*[1] * 7, *[0] * 4)
    create("cublas")


def test_alloc_failed_from_a_sticky_error_on_a_full_card(guard):
    job = guard.run(after_a_bad_kernel, card="kernel-fault=710")
    assert "CUDA_ERROR_ASSERT" in job.verdict("sticky-error")
    assert job.unrecovered[0]["status"] == "CUBLAS_STATUS_ALLOC_FAILED"


def forks_late():
    ctypes.CDLL("libcuda.so.1").cuInit(0)  # the first call
    if (child := os.fork()) == 0:
        create("cudnn")
    sys.exit(os.waitpid(child, 0)[1] != 0)


def test_fork_after_init_names_the_parents_line(guard):
    line = line_of(forks_late, "# the first call")
    assert f"cuInit, at test_causes.py:{line}." in guard.run(forks_late).verdict("fork-after-init")


def test_exclusive_mode(guard, tmp_path):
    card = f"share={tmp_path}/card,exclusive=yes"
    with guard.started([holding, 10], "--exec", card) as owner:
        assert f"pid {owner.pid} " in guard.run([starts, "cudnn"], card=card).verdict("exclusive-mode")


def test_an_unusable_jit_cache_is_named_and_under_fix_replaced(guard, tmp_path):
    (tmp_path / ".nv").write_text("the user's")
    setting = {"card": "needs-jit-cache=yes", "HOME": tmp_path, "TMPDIR": tmp_path}
    job = guard.run(creates, **setting)
    assert f"{tmp_path}/.nv is not a directory" in job.verdict("jit-cache")
    assert "cause: jit-cache (likely)" in job.said
    guard.run(["true"], "--fix --exec", **setting).ok()
    assert list(tmp_path.glob("cuguard-*")) == []
    cured = guard.run(creates, "--fix", **setting).ok()
    assert "CUDA_CACHE_PATH" in [done["kind"] for done in cured.process["interventions"]]
    assert (tmp_path / ".nv").read_text() == "the user's"


def while_capturing():
    cuda = open_driver()
    cuda.cuStreamBeginCapture_v2(cuda.get("cuStreamCreate", 1), 0)
    create("cublas")


@pytest.mark.parametrize("card", ["6gb", "inner-visible=no"])
def test_during_capture(guard, card):
    guard.run(while_capturing, card=card).verdict("during-capture")


def test_during_exit(guard):
    guard.run([NATIVE, "create-while-exiting"]).verdict("during-exit")


def cascades():
    open_driver().get("cuMemAlloc_v2", 5500 * MiB)
    cudnn = Library("libcudnn.so.9")
    for pause in (0, 3.2):
        time.sleep(pause)
        for _ in range(20):
            cudnn.cudnnCreate(out())
    sys.exit(1)


def test_a_cascade_is_printed_once_with_a_count_and_again_after_a_quiet_spell(guard):
    job = guard.run(cascades)
    assert job.said.count("cause: pool-preallocation") == 2
    assert "40 times in all" in job.said
    assert [failure["count"] for failure in job.report["failures"]] == [40]


def test_a_create_inside_a_create_is_one_failure(guard):
    job = guard.run([full_card_then, "cusolver"], card="others=250M")
    job.verdict("pool-preallocation")
    assert [call["depth"] for call in job.calls if call["call"] == "cublasCreate_v2"] == [1]


def test_the_process_and_the_report_give_the_same_verdict(guard):
    job = guard.run(greedy)
    report = output_of("report", job.traces)
    lines = [line.removeprefix("cuguard: ").strip() for line in job.said.splitlines()[1:-1]]
    assert len(lines) >= 4
    assert [line for line in lines if " ".join(line.split()) not in " ".join(report.split())] == []
    assert guard.run([DEMO], "--max-trace 64K").verdict("pool-preallocation")


def pool_keeps_it():
    cuda = open_driver()
    cuda.cuMemPoolSetAttribute(cuda.get("cuDeviceGetDefaultMemPool", 0), 4, out(2**64 - 1))
    cuda.cuMemFreeAsync(cuda.get("cuMemAllocAsync", 5500 * MiB, 0), 0)
    create("cudnn")


@pytest.mark.parametrize("card", ["6gb", "nvml=absent"])
def test_what_our_own_pool_keeps_is_not_blamed_on_others(guard, card):
    assert "a stream-ordered pool keeps what is freed" in guard.run(pool_keeps_it, card=card).verdict("card-filled")


def manages():
    open_driver().get("cuMemAllocManaged", 8000 * MiB, 1)
    create("cudnn")


def test_managed_memory_need_not_be_on_the_card(guard):
    guard.run(manages, card="others=5700M").verdict("other-process")


def probes_for_another_version():
    ctypes.CDLL("libcudnn.so.9")
    with pytest.raises(OSError, match="libcudnn"):
        ctypes.CDLL("libcudnn.so.8")
    greedy()


@pytest.mark.parametrize("visible", ["yes", "no"])
def test_a_harmless_probe_does_not_outrank_a_full_card(guard, visible):
    card = f"hide=libcudnn.so.8,inner-visible={visible}"
    guard.run(probes_for_another_version, card=card).verdict("pool-preallocation")


def has_a_newer_runtime_too():
    ctypes.CDLL("libcudart.so.13")
    exits(2000, 2000, 2000)


def test_a_newer_library_that_was_not_called_is_not_blamed(guard):
    job = guard.run(has_a_newer_runtime_too, card="driver=12.4")
    job.verdict("card-filled")
    assert job.unrecovered[0]["likely"]


def non_blocking_communicator():
    library, echo = open_echo()
    echo.status = 7
    assert library.ncclCommInitAll(out(0x50), 1, None) == 7
    sys.exit(1)


def test_nccl_in_progress_is_no_failure(guard):
    job = guard.run(non_blocking_communicator, card=None)
    assert (job.returncode, job.stderr, job.report["failures"]) == (1, "", [])
    assert (job.calls[0]["pending"], job.calls[0]["args"]["communicator"]) == (True, "0x50")


def starts_on_a_full_gpu():
    """As CUDA 11's runtime does, cudaMalloc makes the context for the device that was chosen earlier."""
    library, echo = open_echo()

    @ctypes.CFUNCTYPE(None)
    def make_context():
        echo.during = None
        library.cuDevicePrimaryCtxRetain(out(), 1)

    echo.status, echo.during = 2, ctypes.cast(make_context, ctypes.c_void_p)
    sys.exit(library.cudaMalloc(out(), MiB))


def test_a_call_with_no_context_is_placed_on_the_gpu_that_had_no_room_for_one(guard):
    failures = guard.run(starts_on_a_full_gpu, card=None).unrecovered
    assert [(failure["call"], failure["device"]) for failure in failures] == [("cudaMalloc", 1)]


def prints_a_uuid():
    assert open_driver(1).cuDeviceGetUuid_v2(raw := out(0, 0), 1) == 0
    print(f"GPU-{uuid.UUID(bytes=bytes(raw))}", end="")


def chooses_late(visible):
    os.environ["CUDA_VISIBLE_DEVICES"] = visible
    creates()


def test_a_gpu_that_is_chosen_by_uuid_after_the_start(guard, tmp_path):
    card = f"share={tmp_path}/card,gpus=2"
    second = guard.bare(prints_a_uuid, card).ok().stdout
    with guard.started([holding, 5300], "--exec", card, CUDA_VISIBLE_DEVICES="1") as neighbour:
        assert f"pid {neighbour.pid} " in guard.run([chooses_late, second], card=card).verdict("other-process")


def beside_a_look_alike(path, first):
    """The look-alike exports the driver's functions, and has the driver's name in its own."""
    steps = [lambda: ctypes.CDLL(path), open_driver]
    for step in steps if first else steps[::-1]:
        step()
    greedy()


@pytest.mark.parametrize("first", [False, True])
def test_a_library_with_a_similar_name_is_not_taken_for_the_driver(guard, tmp_path, first):
    look_alike = shutil.copy(HOSTS / "libecho.so", tmp_path / "libcuda_stub.so.1")
    assert "100 MiB was free" in guard.run([beside_a_look_alike, str(look_alike), first]).verdict("pool-preallocation")

"""What the checks run on the card, each in a process of its own: probes.py NAME JSON_ARGUMENTS."""

import ctypes
import json
import os
import select
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))

from capture import create_in_capture, failures_in_capture, questions_in_capture  # noqa: E402, F401
from card import CREATES, Card, ask_nvml, creator, device_uuid, load, loaded_files, succeed, tell  # noqa: E402
from hosts.sim_api import Library, MiB, ints, out  # noqa: E402

# A first handle may need next to nothing, so a probe goes on to further ones. Many more would be a leak.
MOST_HANDLES = 32
TRAP = b".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry fail()\n{\ntrap;\n}\n"


def survey():
    try:
        cuda = Library("libcuda.so.1")
    except OSError as error:
        return tell(no_gpu=str(error))
    if status := cuda.cuInit(0):
        return tell(no_gpu=f"cuInit returned {status}")
    name = ctypes.create_string_buffer(256)
    succeed(cuda.cuDeviceGetName(name, len(name), 0))
    integrated, major, minor = (cuda.get("cuDeviceGetAttribute", which, 0) for which in (18, 75, 76))
    version = cuda.get("cuDriverGetVersion")
    tell(
        name=name.value.decode(),
        uuid=device_uuid(cuda),
        capability=f"{major}.{minor}",
        integrated=bool(integrated),
        cuda=f"{version // 1000}.{version % 1000 // 10}",
        total_bytes=cuda.get("cuDeviceTotalMem_v2", 0),
    )


def occupants(card_uuid):
    tell(**ask_nvml(card_uuid))


def context(card_uuid):
    free, total = Card().memory()
    tell(used_bytes=total - free)
    tell(own_pid_is_listed=os.getpid() in ask_nvml(card_uuid).get("compute", {}))


def handle_costs(name):
    card, create = Card(), creator(name)
    costs = []
    for _ in range(3):
        before = card.free()
        succeed(create())
        costs.append(before - card.free())
    tell(costs=costs, files=loaded_files(f"lib{name}"))
    if name == "cudnn":
        tell(version=load(name).cudnnGetVersion())


def create_handles(name, create, count):
    for made in range(count):
        if status := create():
            tell(call=CREATES[name][0], status=status, made=made)
            return 1
    tell(status=0)
    return 0


def recovery(name):
    card, create = Card(), creator(name)
    card.fill()
    tell(free_bytes=card.free())
    if create_handles(name, create, MOST_HANDLES):
        card.empty()
        tell(second_status=create())


def starve(name, blocks, count=MOST_HANDLES):
    """Sizes its memory from the free figure, as TensorFlow does, and only then asks for handles."""
    card, create = Card(), creator(name)
    card.fill(blocks)
    return create_handles(name, create, count)


def starve_by_idle_pool(name, count=MOST_HANDLES):
    card, create = Card(), creator(name)
    cuda, stream = card.cuda, card.stream()
    release_threshold = 4
    succeed(cuda.cuMemPoolSetAttribute(cuda.get("cuDeviceGetDefaultMemPool", 0), release_threshold, out(2**64 - 1)))
    block = cuda.get("cuMemAllocAsync", card.free() // 4 >> 26 << 26, stream)
    succeed(cuda.cuStreamSynchronize(stream))
    card.fill(64)
    succeed(cuda.cuMemFreeAsync(block, stream))
    succeed(cuda.cuStreamSynchronize(stream))
    return create_handles(name, create, count)


def hold(log):
    """Fills the card until its parent goes, or a moment after cuguard's log says that the parent waits."""
    Card().fill()
    print("full", flush=True)
    while not select.select([sys.stdin], [], [], 0.05)[0]:
        if os.path.exists(log) and "waiting for up to" in Path(log).read_text():
            return time.sleep(0.5)


def starve_by_neighbour(name, count=MOST_HANDLES):
    Card()
    create = creator(name)
    command = [sys.executable, __file__, "hold", json.dumps([os.environ["CUGUARD_LOG_FILE"]])]
    plain = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    with subprocess.Popen(command, env=plain, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout.readline() != b"full\n":
            raise RuntimeError("the neighbour did not fill the card")
        tell(holder=holder.pid)
        return create_handles(name, create, count)


def starve_by_jax(name, count=MOST_HANDLES, most=None):
    """Takes what JAX's pool leaves. Given the same amount again, a growing pool leaves room."""
    import jax
    import numpy

    array = jax.device_put(numpy.ones(1 << 20, "float32"), jax.devices("gpu")[0]).block_until_ready()
    card, create = Card(), creator(name)
    tell(taken=card.fill(16, most), pool_holds=array.nbytes)
    return create_handles(name, create, count)


def allocate(sizes):
    card = Card()
    tell(total_bytes=card.memory()[1])
    for made, size in enumerate(sizes):
        if status := card.allocate(size):
            tell(call="cuMemAlloc_v2", status=status, made=made)
            return 1
    tell(status=0)


def initialise():
    status = Library("libcuda.so.1").cuInit(0)
    tell(call="cuInit", status=status)
    return int(status != 0)


def after_fork():
    card = Card()
    if (child := os.fork()) == 0:
        status = card.allocate(MiB)
        tell(call="cuMemAlloc_v2", status=status)
        os._exit(int(status != 0))
    return int(os.waitpid(child, 0)[1] != 0)


def compile_trap(cuda):
    return cuda.get("cuModuleGetFunction", cuda.get("cuModuleLoadData", TRAP), b"fail")


def after_fault(name):
    """A kernel that traps ends its own context and nothing else, as a failed device assertion does."""
    cuda, create = Card().cuda, creator(name)
    cuda.cuLaunchKernel(compile_trap(cuda), 1, 1, 1, 1, 1, 1, 0, None, None, None)
    tell(kernel_status=cuda.cuCtxSynchronize())
    return create_handles(name, create, 1)


def compile_and_create():
    compile_trap(Card().cuda)
    tell(statuses={name: creator(name)() for name in ("cudnn", "cublas")})


def each_kind_of_memory(size):
    """Reads the free figure before each kind is taken, while it is held, and after it is returned."""
    card, runtime = Card(), load("cudart")
    cuda, stream = card.cuda, card.stream()
    succeed(runtime.cudaFree(None))
    row, float32 = 32768, 0x20
    pinned_on_device_0 = ints(1, 0, 1, 0)
    kinds = {
        "linear": (lambda: cuda.get("cuMemAlloc_v2", size), cuda.cuMemFree_v2),
        "runtime": (lambda: runtime.get("cudaMalloc", size), runtime.cudaFree),
        "pitched": (lambda: cuda.get("cuMemAllocPitch_v2", out(), row, size // row, 4), cuda.cuMemFree_v2),
        "array": (
            lambda: cuda.get("cuArrayCreate_v2", ints(row // 4, 0, size // row, 0, float32, 1)),
            cuda.cuArrayDestroy,
        ),
        "stream-ordered": (
            lambda: cuda.get("cuMemAllocAsync", size, stream),
            lambda block: cuda.cuMemFreeAsync(block, stream),
        ),
        "virtual": (lambda: cuda.get("cuMemCreate", size, pinned_on_device_0, 0), cuda.cuMemRelease),
    }
    for take, give_back in kinds.values():
        card.free()
        block = take()
        succeed(cuda.cuStreamSynchronize(stream))
        card.free()
        succeed(give_back(block))
        succeed(cuda.cuStreamSynchronize(stream))
        card.free()
    tell(kinds=list(kinds))


def allocation_time():
    card = Card()
    times = []
    for _ in range(500):
        start = time.perf_counter()
        succeed(card.allocate(2 * MiB))
        card.empty()
        times.append(time.perf_counter() - start)
    tell(step_us=statistics.median(times) * 1e6)


if __name__ == "__main__":
    sys.exit(globals()[sys.argv[1]](*json.loads(sys.argv[2])))

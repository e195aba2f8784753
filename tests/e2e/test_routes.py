"""Every hooked call, by every route, reaches the real function intact and is recorded once with its arguments."""

# The table reads best with a line for each case.
# ruff: noqa: E501

import ctypes
import subprocess

import pytest
from hosts.echo_api import RTLD_DEFAULT, WORD, address, call, libc, open_echo, open_plugin, resolve
from support import SHIM

BIG = 0x1_2345_6700  # does not fit in 32 bits
P, H, S, POOL = 0x7F00_0000_1200, 0x5500_0000_0040, 0x5500_0000_0A00, 0x5500_0000_0B00


class Ref(tuple):
    """A pointer to these words, which stand for an input structure or for what the call wrote."""


class Stack(tuple):
    """A structure that is passed by value."""


def pair(low, high):
    return low | high << 32


def ref(*words):
    return Ref(words)


EXTENT = Stack((11, 12, 13))
SHAPE = {"width": 11, "height": 12, "depth": 13}
CHANNELS = ref(pair(8, 16), pair(24, 32), 2)
BITS = {"x": 8, "y": 16, "z": 24, "w": 32, "kind": 2}
ARRAY_3D = ref(11, 12, 13, pair(0x20, 4), 1)
PROPERTIES = ref(pair(1, 8), pair(1, 3))
LOCATION = {"type": 1, "handle_types": 8, "location": 1, "device": 3}
ID = Stack(range(100, 116))

# Written from NVIDIA's headers, not from calls.def: names, arguments, and what the record must say.
CASES = [
    ("cuInit", [5], {"flags": 5}),
    ("cuCtxCreate_v2", [ref(H), 4, 1], {"context": H, "flags": 4, "device": 1}),
    ("cuCtxCreate_v3", [ref(H), P, 2, 4, 1], {"context": H, "affinity": P, "count": 2, "flags": 4, "device": 1}),
    ("cuCtxCreate_v4", [ref(H), P, 4, 1], {"context": H, "parameters": P, "flags": 4, "device": 1}),
    ("cuGreenCtxCreate", [ref(H), P, 1, 4], {"context": H, "resources": P, "device": 1, "flags": 4}),
    ("cuCtxDestroy cuCtxDestroy_v2 cuGreenCtxDestroy", [H], {"context": H}),
    ("cuDevicePrimaryCtxRetain", [ref(H), 1], {"context": H, "device": 1}),
    ("cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2", [1], {"device": 1}),
    ("cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2", [1], {"device": 1}),
    ("cuStreamBeginCapture+", [S], {"stream": S}),
    ("cuStreamBeginCapture_v2+", [S, 2], {"stream": S, "mode": 2}),
    ("cuStreamBeginCaptureToGraph+", [S, H, P, 0, 3, 2], {"stream": S, "graph": H, "dependencies": P, "edges": 0, "count": 3, "mode": 2}),
    ("cuStreamEndCapture+", [S, P], {"stream": S, "graph": P}),
    ("cuMemGetInfo_v2 cudaMemGetInfo", [ref(BIG), ref(2 * BIG)], {"free": BIG, "total": 2 * BIG}),
    ("cuDeviceTotalMem_v2", [ref(BIG), 1], {"total": BIG, "device": 1}),
    ("cuMemAlloc_v2 cuMemAllocHost_v2 cudaMalloc cudaMallocHost", [ref(P), BIG], {"pointer": P, "bytes": BIG}),
    ("cuMemAllocManaged cuMemHostAlloc cudaMallocManaged cudaHostAlloc", [ref(P), BIG, 2], {"pointer": P, "bytes": BIG, "flags": 2}),
    ("cuMemHostRegister cuMemHostRegister_v2 cudaHostRegister", [P, BIG, 2], {"pointer": P, "bytes": BIG, "flags": 2}),
    ("cuMemFree_v2 cuMemFreeHost cuMemHostUnregister cudaFree cudaFreeHost cudaHostUnregister", [P], {"pointer": P}),
    ("cuMemAllocPitch_v2", [ref(P), ref(512), 11, 12, 4], {"pointer": P, "pitch": 512, "width": 11, "height": 12, "element": 4}),
    ("cudaMallocPitch", [ref(P), ref(512), 11, 12], {"pointer": P, "pitch": 512, "width": 11, "height": 12}),
    ("cudaMalloc3D", [ref(P, 512, 11, 12), EXTENT], {"pointer": P, "pitch": 512, **SHAPE}),
    ("cuArrayCreate_v2", [ref(H), ref(11, 12, pair(0x20, 4))], {"array": H, "width": 11, "height": 12, "format": 0x20, "channels": 4}),
    ("cuArray3DCreate_v2", [ref(H), ARRAY_3D], {"array": H, **SHAPE, "format": 0x20, "channels": 4, "flags": 1}),
    ("cuMipmappedArrayCreate", [ref(H), ARRAY_3D, 3], {"array": H, **SHAPE, "format": 0x20, "channels": 4, "flags": 1, "levels": 3}),
    ("cudaMallocArray", [ref(H), CHANNELS, 11, 12, 1], {"array": H, **BITS, "width": 11, "height": 12, "flags": 1}),
    ("cudaMalloc3DArray", [ref(H), CHANNELS, EXTENT, 1], {"array": H, **BITS, **SHAPE, "flags": 1}),
    ("cudaMallocMipmappedArray", [ref(H), CHANNELS, EXTENT, 3, 1], {"array": H, **BITS, **SHAPE, "levels": 3, "flags": 1}),
    ("cuArrayDestroy cuMipmappedArrayDestroy cudaFreeArray cudaFreeMipmappedArray", [H], {"array": H}),
    ("cuMemAllocAsync+ cudaMallocAsync+", [ref(P), BIG, S], {"pointer": P, "bytes": BIG, "stream": S}),
    ("cuMemAllocFromPoolAsync+ cudaMallocFromPoolAsync+", [ref(P), BIG, POOL, S], {"pointer": P, "bytes": BIG, "pool": POOL, "stream": S}),
    ("cuMemFreeAsync+ cudaFreeAsync+", [P, S], {"pointer": P, "stream": S}),
    ("cuMemPoolCreate cudaMemPoolCreate", [ref(POOL), PROPERTIES], {"pool": POOL, **LOCATION}),
    ("cuMemPoolDestroy cudaMemPoolDestroy", [POOL], {"pool": POOL}),
    ("cuMemPoolTrimTo cudaMemPoolTrimTo", [POOL, BIG], {"pool": POOL, "keep": BIG}),
    ("cuMemCreate", [ref(H), BIG, PROPERTIES, 6], {"handle": H, "bytes": BIG, **LOCATION, "flags": 6}),
    ("cuMemRetainAllocationHandle", [ref(H), P], {"handle": H, "pointer": P}),
    ("cuMemImportFromShareableHandle", [ref(H), 9, 1], {"handle": H, "shared": 9, "type": 1}),
    ("cuMemMap", [P, BIG, 4096, H, 6], {"pointer": P, "bytes": BIG, "offset": 4096, "handle": H, "flags": 6}),
    ("cuMemUnmap", [P, BIG], {"pointer": P, "bytes": BIG}),
    ("cudaGetDeviceCount", [ref(4)], {"count": 4}),
    ("cudaInitDevice", [1, 4, 2], {"device": 1, "device_flags": 4, "flags": 2}),
    ("cudaDeviceReset", [], {}),
    ("cudnnCreate cublasCreate_v2 cublasLtCreate cusolverDnCreate cusolverSpCreate cusparseCreate", [ref(H)], {"handle": H}),
    ("cudnnDestroy cublasDestroy_v2 cublasLtDestroy cusolverDnDestroy cusolverSpDestroy cusparseDestroy cuMemRelease", [H], {"handle": H}),
    ("cufftCreate", [ref(pair(7, 99))], {"plan": 7}),
    ("cufftPlan1d", [ref(7), 11, 41, 2], {"plan": 7, "nx": 11, "type": 41, "batch": 2}),
    ("cufftPlan2d", [ref(7), 11, 12, 41], {"plan": 7, "nx": 11, "ny": 12, "type": 41}),
    ("cufftPlan3d", [ref(7), 11, 12, 13, 41], {"plan": 7, "nx": 11, "ny": 12, "nz": 13, "type": 41}),
    ("cufftPlanMany", [ref(7), 1, P, H, 2, 3, S, 4, 5, 41, 6], {"plan": 7, "rank": 1, "n": P, "inembed": H, "istride": 2, "idist": 3, "onembed": S, "ostride": 4, "odist": 5, "type": 41, "batch": 6}),
    ("cufftDestroy", [7], {"plan": 7}),
    ("curandCreateGenerator", [ref(H), 101], {"generator": H, "type": 101}),
    ("curandDestroyGenerator", [H], {"generator": H}),
    ("ncclCommInitRank", [ref(H), 4, ID, 3], {"communicator": H, "ranks": 4, "rank": 3}),
    ("ncclCommInitRankConfig", [ref(H), 4, ID, 3, P], {"communicator": H, "ranks": 4, "rank": 3, "config": P}),
    ("ncclCommInitRankScalable", [ref(H), 4, 3, 2, S, P], {"communicator": H, "ranks": 4, "rank": 3, "id_count": 2, "ids": S, "config": P}),
    ("ncclCommInitAll", [ref(H), 1, P], {"communicator": H, "device_count": 1, "devices": P}),
    ("ncclCommSplit", [S, 2**32 - 1, 3, ref(H), P], {"parent": S, "color": -1, "key": 3, "communicator": H, "config": P}),
    ("ncclCommShrink", [S, POOL, 2, ref(H), P, 1], {"parent": S, "excluded": POOL, "excluded_count": 2, "communicator": H, "config": P, "flags": 1}),
    ("ncclCommDestroy ncclCommAbort", [H], {"communicator": H}),
]  # fmt: skip

# A "+" stands for a name and its _ptsz twin.
CALLS = {
    name.rstrip("+") + suffix: (arguments, recorded)
    for names, arguments, recorded in CASES
    for name in names.split()
    for suffix in (["", "_ptsz"] if name.endswith("+") else [""])
}
DRIVER_CALLS = [name for name in CALLS if name[:2] == "cu" and name[2].isupper()]
VERSIONS = [2000, 2020, 3020, 4000, 5000, 6000, 6050, 7000, 10000, 10010, 10020, 11000, 11020, 11040, 12030, 12040, 12050, 13000, 13030]  # fmt: skip


def send(function, name, echo, *, null=False):
    """Makes the call, and checks that the right function got exactly what was sent."""
    registers, spill, keep = [], [], []
    for argument in CALLS[name][0]:
        if isinstance(argument, Stack):
            spill += argument
            continue
        if isinstance(argument, Ref):
            keep.append((WORD * len(argument))(*argument))
            argument = 0 if null else ctypes.addressof(keep[-1])
        (registers if len(registers) < 6 else spill).append(argument)
    before = echo.calls
    assert call(function, *registers, *[0] * (6 - len(registers)), *spill) == echo.status
    assert (echo.name.decode(), echo.calls) == (name, before + 1)
    assert (echo.registers[: len(registers)], echo.spill[: len(spill)]) == (registers, spill), name


def by_symbol(route):
    plugin = open_plugin(mode=ctypes.RTLD_GLOBAL if route.endswith("global") else ctypes.RTLD_LOCAL)
    library, echo = open_echo()
    handle = ctypes.c_void_p(library._handle)
    find = {
        "linked": lambda name: address(plugin[b"linked_" + name]),
        "dlsym": lambda name: libc.dlsym(handle, name),
        "dlvsym": lambda name: libc.dlvsym(handle, name, b"libecho.so"),
        "default": lambda name: plugin.look_up(RTLD_DEFAULT, name),
        "default-version": lambda name: plugin.look_up_version(RTLD_DEFAULT, name, b"libecho.so"),
        "program": lambda name: address(libc[name]),
    }[route.split(",")[0]]
    for name in CALLS:
        send(find(name.encode()), name, echo)


def assert_recorded(job, names):
    def numbers(arguments):
        return {key: int(value, 16) if isinstance(value, str) else value for key, value in arguments.items()}

    recorded = [(call["call"], call["depth"], call["code"], numbers(call["args"])) for call in job.calls]
    assert recorded == [(name, 0, 0, CALLS[name][1]) for name in names]
    assert job.said == ""


def test_the_cases_cover_every_export():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", SHIM], text=True)
    exports = {line.split()[-1].partition("@")[0] for line in listing.splitlines()}
    resolvers = {"cuGetProcAddress", "cuGetProcAddress_v2"} | {
        f"cudaGetDriverEntryPoint{kind}{twin}" for kind in ("", "ByVersion") for twin in ("", "_ptsz")
    }
    loader = {"dlsym", "dlvsym", "dlopen", "dlclose", "dlerror", "dladdr", "dladdr1", "dl_iterate_phdr"}
    redirects = {"dup2", "dup3", "freopen", "freopen64"}
    decoys = {"stdin", "__libc_start_main"}
    assert exports == set(CALLS) | resolvers | loader | redirects | decoys | {"_exit", "__gmon_start__"}


@pytest.mark.parametrize(
    "route",
    [
        *("linked,local", "linked,global", "dlsym", "dlvsym", "default,local", "default,global"),
        *("default-version,local", "default-version,global", "program,global"),
    ],
)
def test_calls_by_symbol(guard, route):
    assert_recorded(guard.run([by_symbol, route], card=None).ok(), CALLS)


def by_resolver(route, library_name, anonymous):
    """Asks for each name at each version and with each flag, and calls each function that it has not met yet."""
    library, echo = open_echo(library_name)
    echo.anonymous = anonymous
    resolver = address(library[route.split(",")[0]])
    if route.endswith(",itself"):
        resolver = resolve(resolver, "cuGetProcAddress", 12000, 0, 0)
    elif route.endswith(",its-old-self"):
        resolver = resolve(resolver, "cuGetProcAddress", 11030, 0, 0)
    seen = set()
    for base in dict.fromkeys(name.split("_")[0] for name in DRIVER_CALLS):
        for version in VERSIONS:
            for flags in (0, 1, 2):
                arguments = (flags, 0) if route.split("_")[0] == "cudaGetDriverEntryPoint" else (version, flags, 0)
                function = resolve(resolver, base, *arguments)
                if function and function not in seen:
                    seen.add(function)
                    name = variant(base, version if len(arguments) == 3 else 13000, flags, route)
                    send(function, name, echo)
                    print(name)


def variant(base, version, flags, route):
    """What the driver answers with, by cudaTypedefs.h."""
    since = {
        "cuCtxCreate": [(3020, "_v2"), (11040, "_v3"), (12050, "_v4")],
        "cuCtxDestroy": [(2000, ""), (4000, "_v2")],
        "cuDevicePrimaryCtxRelease": [(7000, ""), (11000, "_v2")],
        "cuDevicePrimaryCtxReset": [(7000, ""), (11000, "_v2")],
        "cuMemHostRegister": [(4000, ""), (6050, "_v2")],
        "cuStreamBeginCapture": [(10000, ""), (10010, "_v2")],
    }.get(base, [(0, "" if base in CALLS else "_v2")])
    name = base + [suffix for first, suffix in since if first <= version][-1]
    per_thread = flags == 2 or (flags == 0 and route.endswith("_ptsz"))
    return name + "_ptsz" if per_thread and name + "_ptsz" in CALLS else name


@pytest.mark.parametrize(
    ("route", "library", "anonymous"),
    [
        ("cuGetProcAddress", "libecho.so", 0),
        ("cuGetProcAddress_v2", "libecho.so", 0),
        ("cuGetProcAddress_v2,itself", "libecho.so", 0),
        ("cuGetProcAddress_v2,its-old-self", "libecho.so", 0),
        ("cuGetProcAddress", "libecho.so", 1),
        ("cuGetProcAddress_v2", "libecho.so", 1),
        ("cuGetProcAddress_v2", "libecho-unbound.so", 0),
        ("cudaGetDriverEntryPoint", "libecho.so", 0),
        ("cudaGetDriverEntryPoint_ptsz", "libecho.so", 0),
        ("cudaGetDriverEntryPointByVersion", "libecho.so", 0),
        ("cudaGetDriverEntryPointByVersion_ptsz", "libecho.so", 0),
    ],
)
def test_calls_by_resolver(guard, route, library, anonymous):
    job = guard.run([by_resolver, route, library, anonymous], card=None).ok()
    names = job.stdout.split()
    assert_recorded(job, names)
    if route.split("_")[0] == "cudaGetDriverEntryPoint":
        assert {"cuCtxCreate_v4", "cuMemAllocAsync", "cuMemAllocAsync_ptsz"} < set(names)
    else:
        assert sorted(names) == sorted(DRIVER_CALLS)


def odd_requests():
    library, echo = open_echo()
    resolver = address(library.cuGetProcAddress_v2)
    name, answer = ctypes.create_string_buffer(b"cuInit"), WORD()
    assert call(resolver, ctypes.addressof(name), 0, 12000, 0, 0) == 1
    assert call(resolver, 0, ctypes.addressof(answer), 12000, 0, 0) == 1
    assert resolve(resolver, "", 0, 0, 0) == 0
    assert resolve(resolver, "cuMemAlloc", 99000, 0, 0) == address(library.cuMemAlloc_v9)
    assert resolve(resolver, "cuMemAlloc", 12000, 0, 0) == address(library.cuMemAlloc_v2)
    echo.newest = 11020
    assert resolve(resolver, "cuGreenCtxCreate", 13000, 0, 0) == 0


def test_lookups_alone_leave_no_trace_and_an_unknown_variant_is_left_alone(guard):
    job = guard.run(odd_requests, card=None).ok()
    assert (job.stderr, job.files) == ("", [])


def null_and_failing():
    library, echo = open_echo()
    for name in CALLS:
        send(address(library[name]), name, echo, null=True)
    echo.status = 1
    for name in CALLS:
        send(address(library[name]), name, echo)


@pytest.mark.parametrize("flags", ["", "--fix --limit 1T --log trace"])
def test_null_pointers_and_the_outputs_of_failed_calls_are_not_read(guard, flags):
    job = guard.run(null_and_failing, flags, card=None).ok()
    assert [call["call"] for call in job.calls if call["depth"] == 0] == [*CALLS, *CALLS]
    assert job.own_calls("cudaMalloc")[1]["args"] == {"bytes": BIG}
    assert job.process["peak_bytes"] == 0

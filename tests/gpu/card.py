"""The card and NVIDIA's libraries through ctypes. Only probes import this: the runner never touches CUDA."""

import ctypes
import json
import os
import uuid

from hosts.sim_api import Library, ints, open_driver, out

# Each library's sonames, newest first, with the least CUDA major version that the driver must support.
RELEASES = {
    "cudart": {"13": 13, "12": 12, "11.0": 11},
    "cudnn": {"9": 11, "8": 10, "7": 10},
    "cublas": {"13": 13, "12": 12, "11": 11, "10": 10},
    "cublasLt": {"13": 13, "12": 12, "11": 11, "10": 10},
    "cusolver": {"12": 13, "11": 11, "10": 10},
    "cusparse": {"12": 12, "11": 11, "10": 10},
    "cufft": {"12": 13, "11": 12, "10": 10},
    "curand": {"10": 10},
}
CURAND_RNG_PSEUDO_DEFAULT = 100
CREATES = {
    "cudnn": ["cudnnCreate"],
    "cublas": ["cublasCreate_v2"],
    "cublasLt": ["cublasLtCreate"],
    "cusolver": ["cusolverDnCreate"],
    "cusparse": ["cusparseCreate"],
    "cufft": ["cufftCreate"],
    "curand": ["curandCreateGenerator", CURAND_RNG_PSEUDO_DEFAULT],
}


def tell(**facts):
    """Hands facts to the runner at once, so that they outlive a crash."""
    print(json.dumps(facts), flush=True)


def succeed(status):
    if status != 0:
        raise RuntimeError(f"a call that has to work returned {status}")


def load(name):
    """The release that is loaded already or, failing that, the newest that the driver can run."""
    driver = Library("libcuda.so.1").get("cuDriverGetVersion") // 1000
    sonames = [f"lib{name}.so.{version}" for version, needs in RELEASES[name].items() if needs <= driver]
    for mode in (os.RTLD_NOLOAD, os.RTLD_LOCAL):
        for soname in sonames:
            try:
                ctypes.CDLL(soname, mode)
            except OSError:
                continue
            return Library(soname)
    tell(missing=f"lib{name} was not found")
    raise SystemExit(1)


def creator(name):
    """A function that makes one more of the library's handles, and returns the status."""
    function, *arguments = CREATES[name]
    create = getattr(load(name), function)
    return lambda: create(out(), *arguments)


def loaded_files(stem):
    with open("/proc/self/maps") as maps:
        return sorted({line.split(None, 5)[5].strip() for line in maps if f"/{stem}.so" in line})


def device_uuid(cuda):
    raw = ctypes.create_string_buffer(16)
    name = "cuDeviceGetUuid_v2" if hasattr(cuda.dll, "cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
    succeed(getattr(cuda, name)(raw, 0))
    return str(uuid.UUID(bytes=raw.raw))


def ask_nvml(card_uuid):
    """The driver's version and the card's processes, as {pid: bytes}. Empty without NVML."""
    try:
        nvml = Library("libnvidia-ml.so.1")
    except OSError:
        return {}
    if nvml.nvmlInit_v2() != 0:
        return {}
    version = ctypes.create_string_buffer(96)
    nvml.nvmlSystemGetDriverVersion(version, len(version))
    answer = {"driver": version.value.decode()}
    device = out()
    if any(nvml.nvmlDeviceGetHandleByUUID(f"{kind}-{card_uuid}".encode(), device) == 0 for kind in ("GPU", "MIG")):
        nvml.nvmlDeviceGetMemoryInfo(device[0], out(0, 0, 0))
        for kind in ("Compute", "Graphics"):
            count, entries = ints(1024), out(*[0] * 2048)
            if getattr(nvml, f"nvmlDeviceGet{kind}RunningProcesses")(device[0], count, entries) == 0:
                pairs = zip(entries[0 : 2 * count[0] : 2], entries[1 : 2 * count[0] : 2])
                answer[kind.lower()] = {pid & 0xFFFFFFFF: size if size < 1 << 60 else 0 for pid, size in pairs}
    nvml.nvmlShutdown()
    return answer


class Card:
    """The first visible GPU, with its primary context current."""

    def __init__(self):
        self.cuda = open_driver()
        self.blocks = []

    def memory(self):
        free, total = out(), out()
        succeed(self.cuda.cuMemGetInfo_v2(free, total))
        return free[0], total[0]

    def free(self):
        return self.memory()[0]

    def allocate(self, size):
        address = out()
        status = self.cuda.cuMemAlloc_v2(address, size)
        if status == 0:
            self.blocks.append(address[0])
        return status

    def fill(self, blocks=1, most=None):
        """Takes what the driver says is free, or `most`, in about this many blocks and some crumbs. Returns the sum."""
        free, total = self.memory()
        # A driver that spills to host memory never refuses, so the card's size is a bound too.
        most = total if most is None else most
        # The last few MiB that count as free cannot be had.
        size = max((min(free, most) - (64 << 20)) // blocks >> 21, 1) << 21
        taken = 0
        while size >= 256:
            if size <= min(self.free(), most - taken) and self.allocate(size) == 0:
                taken += size
            else:
                size = 1 << ((size - 1).bit_length() - 1)
        return taken

    def empty(self):
        while self.blocks:
            succeed(self.cuda.cuMemFree_v2(self.blocks.pop()))

    def stream(self):
        non_blocking = 1
        return self.cuda.get("cuStreamCreate", non_blocking)

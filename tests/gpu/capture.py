"""Probes that act while a stream is being captured in global mode, the strictest."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from card import CREATES, Card, ask_nvml, creator, device_uuid, load, succeed, tell
from hosts.sim_api import MiB, out

GLOBAL, RELAXED = 0, 2
MARK = 0x5A


class Capturer:
    def __init__(self):
        self.card = Card()
        self.cuda = self.card.cuda
        self.target = self.cuda.get("cuMemAlloc_v2", 8)

    def capture(self, action):
        """The action's result, the status with which the capture ended, and the graph."""
        stream, graph = self.card.stream(), out()
        succeed(self.cuda.cuStreamBeginCapture_v2(stream, GLOBAL))
        succeed(self.cuda.cuMemsetD8Async(self.target, MARK, 8, stream))
        result = action()
        return result, self.cuda.cuStreamEndCapture(stream, graph), graph[0]

    def works(self, graph):
        stream, result = self.card.stream(), out()
        succeed(self.cuda.cuGraphLaunch(self.cuda.get("cuGraphInstantiateWithFlags", graph, 0), stream))
        succeed(self.cuda.cuStreamSynchronize(stream))
        succeed(self.cuda.cuMemcpyDtoH_v2(result, self.target, 8))
        return bytes(result) == bytes([MARK] * 8)

    @contextmanager
    def relaxed(self):
        mode = out(RELAXED)
        succeed(self.cuda.cuThreadExchangeStreamCaptureMode(mode))
        yield
        succeed(self.cuda.cuThreadExchangeStreamCaptureMode(mode))


def questions_in_capture():
    """Each thing that shim/cuda/driver.cpp and shim/cuda/libraries.cpp ask, on the capturing thread and on another."""
    capturer = Capturer()
    cuda, cudnn = capturer.cuda, load("cudnn")
    card_uuid, context = device_uuid(cuda), cuda.get("cuCtxGetCurrent")
    text = ctypes.create_string_buffer(25600)

    def relaxed_memory_info():
        with capturer.relaxed():
            return cuda.cuMemGetInfo_v2(out(), out())

    questions = {
        "cuCtxGetCurrent": lambda: cuda.cuCtxGetCurrent(out()),
        "cuCtxGetDevice": lambda: cuda.cuCtxGetDevice(out()),
        "cuMemGetInfo, relaxed": relaxed_memory_info,
        "cuDevicePrimaryCtxGetState": lambda: cuda.cuDevicePrimaryCtxGetState(0, out(), out()),
        "cuDeviceTotalMem": lambda: cuda.cuDeviceTotalMem_v2(out(), 0),
        "cuDeviceGetName": lambda: cuda.cuDeviceGetName(text, 255, 0),
        "cuDeviceGetAttribute": lambda: cuda.cuDeviceGetAttribute(out(), 20, 0),
        "cuDeviceGetUuid": lambda: device_uuid(cuda),
        "cuDriverGetVersion": lambda: cuda.cuDriverGetVersion(out()),
        "cudnnGetVersion": cudnn.cudnnGetVersion,
        "cudnnGetCudartVersion": cudnn.cudnnGetCudartVersion,
        "NVML": lambda: ask_nvml(card_uuid),
    }
    if hasattr(cuda.dll, "cuLogsDumpToMemory"):
        questions["cuLogsDumpToMemory"] = lambda: cuda.cuLogsDumpToMemory(None, text, out(len(text)), 0)

    with ThreadPoolExecutor(1) as other:
        succeed(other.submit(cuda.cuCtxSetCurrent, context).result())

        def spoils(action):
            return any(capturer.capture(way)[1] != 0 for way in (action, lambda: other.submit(action).result()))

        tell(asked=list(questions), spoilers=[name for name, action in questions.items() if spoils(action)])
        tell(memory_info_status=capturer.capture(relaxed_memory_info)[0])
        tell(unrelaxed_memory_info_spoils=spoils(lambda: cuda.cuMemGetInfo_v2(out(), out())))
        tell(allocation_spoils=spoils(lambda: capturer.card.allocate(2 * MiB)))


def failures_in_capture():
    """Two failures that leave a capture whole, and that make the shim gather all its evidence."""
    capturer = Capturer()
    too_much = 2 * capturer.card.memory()[1]
    succeed(creator("cudnn")())

    def fail():
        # As PyTorch allocates during a capture.
        with capturer.relaxed():
            refused = capturer.card.allocate(too_much)
        bad_flags = 1
        return [refused, capturer.cuda.cuInit(bad_flags)]

    statuses, end_status, graph = capturer.capture(fail)
    tell(statuses=statuses, end_status=end_status)
    tell(graph_works=end_status == 0 and capturer.works(graph))


def create_in_capture(name):
    capturer = Capturer()
    status, end_status, _ = capturer.capture(creator(name))
    tell(call=CREATES[name][0], status=status, end_status=end_status)
    return int(status != 0)

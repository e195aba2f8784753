"""Jobs and checks that the tests of `report` and `dump` share."""

import contextlib
import os
import pty
import struct
import subprocess
import sys
from pathlib import Path

from support import CUGUARD, clean_environment, environment, words

ODD_NAMES = {
    "markup": (b"<img src=x onerror=alert(1)>.py", "<img src=x onerror=alert(1)>.py"),
    "comment": (b"<!--<script>&amp;<b>%{x}.py", "<!--<script>&amp;<b>%{x}.py"),
    "escapes": (b"\x1b[2J\x1b]0;title\x07\n.py", r"\x1b[2J\x1b]0;title\x07\x0a.py"),
    "not-utf-8": (b"caf\xe9\xff.py", r"caf\xe9\xff.py"),
}

SCRIPT = """\
import sys
from ctypes import CDLL, byref, c_size_t, c_void_p
cuda, cudnn = CDLL("libcudart.so.12"), CDLL("libcudnn.so.9")
def allocate(mib):
    block = c_void_p()
    cuda.cudaMalloc(byref(block), c_size_t(mib << 20))
    return block
cuda.cudaFree(allocate(5500))
allocate(int(sys.argv[1]))
sys.exit(cudnn.cudnnCreate(byref(c_void_p())) != 0)
"""
ALLOCATING_LINE = 6


def script(directory, name=b"train.py", mib=5200):
    """A command that peaks at 5500 MiB, then keeps `mib` and asks for a cuDNN handle, which by default fails."""
    path = directory / os.fsdecode(name)
    path.write_text(SCRIPT)
    return [sys.executable, path, mib]


TENSOR_MAKERS = {
    "pytorch": ("import torch", "torch.empty({} << 18, device='cuda')"),
    "tensorflow-2.14": ("import tensorflow as tf", "tf.zeros([{} << 18])"),
    "jax": ("import jax, numpy", "jax.device_put(numpy.zeros({} << 18, 'float32')).block_until_ready()"),
}
ODD_COMMENT = ("# <img src=x> `a` \x1b[2J", r"# <img src=x> `a` \x1b[2J")


def growing_job(directory, framework, steps, mib=16, then=""):
    """A script that makes the pool grow on line 2, but keeps nothing there. It keeps `mib` at each step on line 6."""
    start, make = TENSOR_MAKERS[framework]
    path = directory / "grow.py"
    path.write_text(f"""\
{start}
{make.format(128)}
kept = []
for step in range({steps}):
    batch = {make.format(2)}
    kept.append({make.format(mib)})  {ODD_COMMENT[0]}
{then}
""")
    return [environment(framework) / "bin/python", path]


def line_with(text, path):
    (number,) = [i for i, line in enumerate(Path(path).read_text().splitlines(), 1) if text in line]
    return number


def parts_of(breakdown):
    """The parts in MiB by name, having checked that they add up."""
    assert sum(part["bytes"] for part in breakdown["parts"]) == breakdown["used_bytes"]
    return {part["name"]: part["bytes"] / (1 << 20) for part in breakdown["parts"]}


def many_ranks(guard, count, first):
    """A run of `count` failed ranks from 1000 up, of which `first` failed earliest. All are copies of one process."""
    (trace,) = guard.run(script(guard.directory), RANK=1000).files
    original = trace.read_bytes()
    at = original.index(b"1000", original.index(b"rank"))
    (start,) = struct.unpack_from("<Q", original, 32)
    trace.unlink()
    for rank in range(1000, 1000 + count):
        copy = bytearray(original[:at] + b"%d" % rank + original[at + 4 :])
        struct.pack_into("<I", copy, 20, 5_000_000 + rank)
        struct.pack_into("<Q", copy, 32, start + (0 if rank == first else rank))
        (trace.parent / f"{rank}.trace").write_bytes(copy)
    return trace.parent


def on_terminal(*arguments, **variables):
    """cuguard's exit status, and all that it wrote to a terminal."""
    ours, theirs = pty.openpty()
    env = clean_environment(**{"TERM": "xterm", "NO_COLOR": None, **variables})
    process = subprocess.Popen(words([CUGUARD, *arguments]), stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    output = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as screen:
        while chunk := screen.read(65536):
            output += chunk
    return process.wait(), output.decode()

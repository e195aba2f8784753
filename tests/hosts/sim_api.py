"""Runs test bodies on a simulated card, with no shim, and gives them its libraries through ctypes."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

MiB = 1 << 20
OUT_OF_MEMORY = 2
TESTS = Path(__file__).parents[1]


def sim_command(card, *command):
    cuguard = Path(os.environ["TEST_BUILD"], "bin/cuguard")
    return [str(word) for word in [cuguard, "run", "--exec", "--sim", card, "--", "env", "-u", "LD_PRELOAD", *command]]


def python_command(function, *args):
    """Calls a module-level function of a test file in a new interpreter."""
    source = Path(function.__code__.co_filename)
    code = (
        f"import sys; sys.path[:0] = [{str(TESTS)!r}, {str(source.parent)!r}]; import {source.stem} as module; "
        f"function = module.{function.__name__}; getattr(function, 'body', function)(*{args!r})"
    )
    return [sys.executable, "-B", "-c", code]


def run_on(card, function, *args, **env):
    command = sim_command(card, *python_command(function, *args))
    return subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True, timeout=120)


def check_on(card, function, *args, **env):
    result = run_on(card, function, *args, **env)
    assert result.returncode == 0, result.stderr
    return result.stdout


def on_card(card="6gb", **env):
    """Makes a test whose body runs, and asserts, in a process of its own on `card`."""

    def decorate(body):
        def test():
            assert check_on(card, body, **env) == ""

        test.body = body
        return test

    return decorate


class Library:
    """Calls return their status. An int argument is passed as a whole word, and `out()` takes a result."""

    def __init__(self, name):
        self.dll = ctypes.CDLL(name)

    def __getattr__(self, name):
        function = getattr(self.dll, name)
        return lambda *args: function(*(ctypes.c_uint64(arg) if isinstance(arg, int) else arg for arg in args))

    def get(self, name, *args):
        """The result of a call that must succeed and writes it through its first argument."""
        result = out()
        status = getattr(self, name)(result, *args)
        assert status == 0, f"{name} returned {status}"
        return result[0]


def out(*values):
    return (ctypes.c_uint64 * max(len(values), 1))(*values)


def ints(*values, room=32):
    """A structure that starts with these 32-bit fields."""
    return (ctypes.c_uint32 * room)(*values)


def open_driver(device=0):
    """The driver, with the device's primary context current."""
    cuda = Library("libcuda.so.1")
    assert cuda.cuInit(0) == 0
    assert cuda.cuCtxSetCurrent(cuda.get("cuDevicePrimaryCtxRetain", device)) == 0
    return cuda


def free_mib(cuda):
    return cuda.get("cuMemGetInfo_v2", None) / MiB

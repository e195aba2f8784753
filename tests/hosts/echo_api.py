"""Reaches the echo library (echo.cpp) by each route that a program can take."""

import ctypes
import os
from pathlib import Path

HOSTS = Path(os.environ["TEST_BUILD"], "tests/hosts")
WORD = ctypes.c_uint64
libc = ctypes.CDLL(None, use_errno=True)
libc.dlsym.restype = libc.dlvsym.restype = libc.dlopen.restype = ctypes.c_void_p
libc.dlerror.restype = ctypes.c_char_p
RTLD_DEFAULT, RTLD_NEXT = ctypes.c_void_p(0), ctypes.c_void_p(-1)


class Echo(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("calls", WORD),
        ("registers", WORD * 6),
        ("spill", WORD * 17),
        ("status", ctypes.c_int),
        ("anonymous", ctypes.c_int),
        ("newest", ctypes.c_int),
        ("during", ctypes.c_void_p),
    ]


def open_echo(name="libecho.so", mode=ctypes.RTLD_LOCAL):
    library = ctypes.CDLL(str(HOSTS / name), mode)
    return library, Echo.in_dll(library, "echo")


def open_plugin(name="libplugin.so", mode=ctypes.RTLD_LOCAL):
    plugin = ctypes.CDLL(str(HOSTS / name), mode)
    plugin.look_up.restype = plugin.look_up_version.restype = plugin.open_sibling.restype = ctypes.c_void_p
    return plugin


def address(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def call(function, *words):
    """Calls an address with whole words: the first six in registers, the rest on the stack."""
    return ctypes.CFUNCTYPE(ctypes.c_int, *[WORD] * len(words))(function)(*words)


def resolve(resolver, name, *arguments):
    """What a cuGetProcAddress or cudaGetDriverEntryPoint at this address answers."""
    text, answer = ctypes.create_string_buffer(name.encode()), WORD()
    assert call(resolver, ctypes.addressof(text), ctypes.addressof(answer), *arguments) == 0
    return answer.value

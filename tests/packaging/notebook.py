"""Runs one cell in the named kernel, as a notebook would, and prints what the cell showed."""

import json
import sys

from jupyter_client.manager import run_kernel

CELL = """
import os
from ctypes import CDLL, byref, c_size_t, c_void_p

cuda, word, free = CDLL("libcuda.so.1"), c_void_p(), c_size_t()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(byref(word), 0), cuda.cuCtxSetCurrent(word)
cuda.cuMemGetInfo_v2(byref(free), byref(c_size_t()))
assert cuda.cuMemAlloc_v2(byref(word), c_size_t(free.value - (200 << 20))) == 0
assert CDLL("libcudnn.so.9").cudnnCreate(byref(word)) == 0
"""

shown = []
with run_kernel(kernel_name=sys.argv[1]) as client:
    reply = client.execute_interactive(CELL, output_hook=lambda message: shown.append(message["content"]), timeout=60)
stderr = "".join(content["text"] for content in shown if content.get("name") == "stderr")
print(json.dumps({"status": reply["content"]["status"], "stderr": stderr}))

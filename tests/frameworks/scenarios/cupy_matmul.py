"""Multiplies matrices with CuPy.

--fill            first leave the card full of pooled blocks
--free-pool       then release them, CuPy's own cure
"""

import sys

import cupy
import numpy as np

matrix = cupy.asarray(np.ones((256, 256), "float32"))
if "--fill" in sys.argv:
    free, _ = cupy.cuda.runtime.memGetInfo()
    cupy.empty(free - (16 << 20), "uint8")
if "--free-pool" in sys.argv:
    cupy.get_default_memory_pool().free_all_blocks()

matrix @ matrix
cupy.cuda.Device().synchronize()
print("trained")

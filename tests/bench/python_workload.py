"""Allocates and frees from 30 Python frames deep: python_workload.py DRIVER calls=N"""

import ctypes
import sys

driver = ctypes.CDLL(sys.argv[1])


def descend(depth, pairs):
    if depth > 0:
        return descend(depth - 1, pairs)
    address = ctypes.c_uint64()
    allocate, free, into = driver.cuMemAlloc_v2, driver.cuMemFree_v2, ctypes.byref(address)
    for _ in range(pairs):
        allocate(into, 512)
        free(address)
    return None


descend(28, 1 + int(sys.argv[2].removeprefix("calls=")) // 2)

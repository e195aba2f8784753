"""Keeps tensors of 200 MiB in the framework that is named, more than any of the tests' cards can hold."""

import sys

COUNT = 200 << 18

if sys.argv[1] == "torch":
    import torch

    kept = [torch.empty(COUNT, device="cuda") for _ in range(100)]
elif sys.argv[1] == "tensorflow":
    import tensorflow as tf

    kept = [tf.fill([COUNT], 1.0) for _ in range(100)]
else:
    import cupy

    kept = [cupy.empty(COUNT, "float32") for _ in range(100)]

"""Uses TensorFlow only to make a tensor, then multiplies matrices in CuPy."""

import cupy
import tensorflow as tf

matrix = cupy.empty((8, 8), "float32")
tf.ones(8)
cupy.cuda.Device().cublas_handle  # noqa: B018
print("trained")

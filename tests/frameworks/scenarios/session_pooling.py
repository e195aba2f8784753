"""Runs a pooling layer in a session, as TensorFlow 1 programs do.

It needs cuDNN, but no copy and none of TensorFlow's own kernels: the old wheels make those through a statically
linked runtime, which cannot start on a simulated card.

--growth          ask for memory growth, TensorFlow's own cure
"""

import sys

import tensorflow.compat.v1 as tf
from tensorflow.python.ops import inplace_ops

tf.disable_eager_execution()
with tf.device("/gpu:0"):
    images = inplace_ops.empty((8, 3, 32, 32), tf.float32)
    pooled = tf.nn.max_pool(images, (1, 1, 2, 2), (1, 1, 2, 2), "VALID", data_format="NCHW")

config = tf.ConfigProto()
config.gpu_options.allow_growth = "--growth" in sys.argv
with tf.Session(config=config) as session:
    session.run(pooled.op)
print("trained")

"""Trains a small convolutional network with Keras.

--growth          ask for memory growth, TensorFlow's own cure
--fill            first load data until the pool can take little more
"""

import sys

import numpy as np
import tensorflow as tf

gpus = tf.config.list_physical_devices("GPU")
if not gpus:
    sys.exit("TensorFlow sees no GPU")
if "--growth" in sys.argv:
    tf.config.experimental.set_memory_growth(gpus[0], True)

if "--fill" in sys.argv:
    data = []
    try:
        while True:
            data.append(tf.ones([32, 1024, 1024]))
    except tf.errors.ResourceExhaustedError:
        del data[-2:]

model = tf.keras.Sequential(
    [
        tf.keras.layers.Conv2D(8, 3, activation="relu", input_shape=(28, 28, 1)),
        tf.keras.layers.Flatten(),
        tf.keras.layers.Dense(10),
    ]
)
model.compile(optimizer="sgd", loss="mse")
model.fit(np.zeros((64, 28, 28, 1), "float32"), np.zeros((64, 10), "float32"), verbose=0)
print("trained")

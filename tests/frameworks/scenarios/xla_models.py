"""Runs a model in TensorFlow or JAX, and prints the allocator's own counters.

keras             Keras's MobileNetV2, trained with fit and then called on batches of varying size
jax               a few jitted steps of a dense network
"""

import json
import os
import sys
import time

import numpy as np


def keras():
    import tensorflow as tf

    tf.config.experimental.set_memory_growth(tf.config.list_physical_devices("GPU")[0], True)
    model = tf.keras.applications.MobileNetV2(input_shape=(32, 32, 3), alpha=0.35, weights=None, classes=10)
    model.compile(optimizer="sgd", loss="mse", jit_compile=False) if hasattr(tf.keras, "ops") else model.compile(
        "sgd", "mse"
    )
    model.fit(np.zeros((48, 32, 32, 3), "float32"), np.zeros((48, 10), "float32"), batch_size=4, verbose=0)
    for size in (2, 8, 4):
        model(tf.zeros([size, 32, 32, 3]))

    def counters():
        info = tf.config.experimental.get_memory_info("GPU:0")
        return {"allocated_bytes": info["current"], "peak_allocated_bytes": info["peak"]}

    return model, counters


def jax():
    import jax

    weights = [jax.device_put(np.zeros((512, 512), "float32")) for _ in range(4)]

    def loss(weights, batch):
        for weight in weights:
            batch = jax.nn.relu(batch @ weight)
        return batch.sum()

    step = jax.jit(lambda old, batch: [w - g for w, g in zip(old, jax.grad(loss)(old, batch))])
    for size in (64, 128) * 10:
        weights = jax.block_until_ready(step(weights, np.zeros((size, 512), "float32")))

    def counters():
        stats = jax.devices()[0].memory_stats()
        names = ("bytes_in_use", "pool_bytes", "peak_bytes_in_use", "peak_pool_bytes")
        ours = ("allocated_bytes", "reserved_bytes", "peak_allocated_bytes", "peak_reserved_bytes")
        return {our: stats[name] for our, name in zip(ours, names)}

    return weights, counters


kept, read_counters = globals()[sys.argv[1]]()
# Their own threads free what a step has finished with.
settled = None
while settled != (settled := read_counters()):
    time.sleep(0.2)
print(json.dumps({"pid": os.getpid(), "device": 0, **settled}), flush=True)
os._exit(0)

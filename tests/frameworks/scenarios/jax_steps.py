"""Multiplies and convolves with JAX, and reports the results and step time.

The inputs are small whole numbers, so the rounded results do not depend on which algorithms the autotuner picks.
"""

import jax
import measure
import numpy as np

random = np.random.RandomState(0)
shapes = [(256, 256), (4, 4, 16, 16), (4, 4, 3, 3)]
inputs = [jax.device_put(random.randint(-2, 3, shape).astype("float32"), jax.devices("gpu")[0]) for shape in shapes]


@jax.jit
def step(matrix, images, kernels):
    return matrix @ matrix, jax.lax.conv(images, kernels, (1, 1), "SAME")


step_us = measure.median_time(lambda: jax.block_until_ready(step(*inputs)))
measure.report(jax, [np.rint(np.asarray(result)) + 0.0 for result in step(*inputs)], step_us)

"""Multiplies matrices with JAX. XLA_PYTHON_CLIENT_MEM_FRACTION decides how much of the card it takes first."""

import jax
import jax.numpy as jnp
import numpy as np

matrix = jax.device_put(np.ones((512, 512), "float32"), jax.devices("gpu")[0])
jnp.dot(matrix, matrix).block_until_ready()
print("trained")

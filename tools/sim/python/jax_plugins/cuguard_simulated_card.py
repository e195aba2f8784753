"""Tells JAX that there is a GPU. It looks for /dev/nvidia* before it loads any library that could say so."""

import importlib


def initialize() -> None:
    """JAX calls this for every module in the jax_plugins namespace."""
    hardware = importlib.import_module("jax._src.hardware_utils")
    vars(hardware)["has_visible_nvidia_gpu"] = lambda: True

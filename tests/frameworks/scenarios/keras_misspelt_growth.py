"""Asks for growth in a spelling that TensorFlow ignores, then trains."""

import os
import runpy

os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "True"
runpy.run_path(os.path.join(os.path.dirname(__file__), "keras_fit.py"))

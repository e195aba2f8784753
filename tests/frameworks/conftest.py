"""Runs a scenario script under an unmodified framework, on a simulated card."""

import os
from pathlib import Path

import pytest
from support import Guard, environment

# PyPI's PyTorch comes with a cuDNN that refuses cards below compute capability 7.5.
CARDS = {"pypi-torch": "6gb,cc=8.6"}


class Scenario:
    """Each method takes a script's name and arguments, and variables to set, and returns the finished Job."""

    def __init__(self, name, directory):
        self.prefix = environment(name)
        self.card = CARDS.get(name, "6gb")
        self.guard = Guard(directory)
        self.variables = {
            "PATH": f"{self.prefix}/bin:{os.environ['PATH']}",
            "HOME": directory,  # Frameworks keep caches there.
            # With these, nothing looks for a cloud's metadata server.
            "NO_GCE_CHECK": "true",
            "JAX_PLATFORMS": "cuda",
        }
        # XLA would take an installed toolkit's ptxas before the wheel's, and CUDA 13's cannot compile for 6.1.
        for compiler in self.prefix.glob("lib/python3.*/site-packages/nvidia/cuda_nvcc"):
            self.variables["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={compiler}"

    def command(self, script):
        name, *arguments = script.split()
        return [self.prefix / "bin/python", Path(__file__).parent / "scenarios" / name, *arguments]

    def plain(self, script, **variables):
        return self.guard.bare(self.command(script), self.card, **{**self.variables, **variables})

    def preloaded(self, script, **variables):
        return self.guard.preloaded(self.command(script), self.card, **{**self.variables, **variables})

    def guarded(self, flags, script, **variables):
        return self.guard.run(self.command(script), flags, self.card, **{**self.variables, **variables})


@pytest.fixture
def scenario(request, tmp_path):
    """Parametrise it, indirectly, with the name of an environment in scripts/envs."""
    return Scenario(request.param, tmp_path)

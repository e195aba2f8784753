"""Runs a scenario script under an unmodified framework, on a simulated card."""

import functools
import os
import subprocess
from pathlib import Path

import pytest
from hosts.sim_api import sim_command

HERE = Path(__file__).parent
CUGUARD = Path(os.environ["TEST_BUILD"], "bin/cuguard")

# PyPI's PyTorch comes with a cuDNN that refuses cards below compute capability 7.5.
CARDS = {"pypi-torch": "6gb,cc=8.6"}


@functools.cache
def python_of(environment):
    prefix = subprocess.check_output([HERE.parents[1] / "scripts/deps", environment], text=True)
    return Path(prefix.strip(), "bin/python")


class Scenario:
    def __init__(self, environment, directory):
        self.python = python_of(environment)
        self.card = CARDS.get(environment, "6gb")
        self.directory = directory
        self.traces = directory / "traces"

    def plain(self, script, *, before=(), **env):
        """Without cuguard's library, unless `before` sets LD_PRELOAD again."""
        return self._run(sim_command(self.card, *before), script, env)

    def guarded(self, flags, script, **env):
        return self._run([CUGUARD, "run", "--sim", self.card, *flags.split(), "--"], script, env)

    def _run(self, launcher, script, env):
        name, *arguments = script.split()
        env = {
            **os.environ,
            "PATH": f"{self.python.parent}:{os.environ['PATH']}",
            "HOME": str(self.directory),  # Frameworks keep caches there.
            "CUGUARD_OUTPUT": str(self.traces),
            # With these, nothing looks for a cloud's metadata server.
            "NO_GCE_CHECK": "true",
            "JAX_PLATFORMS": "cuda",
            **env,
        }
        # XLA would take an installed toolkit's ptxas before the wheel's, and CUDA 13's cannot compile for 6.1.
        for compiler in self.python.parents[1].glob("lib/python3.*/site-packages/nvidia/cuda_nvcc"):
            env["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={compiler}"
        command = [*launcher, self.python, HERE / "scenarios" / name, *arguments]
        return subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")


@pytest.fixture
def scenario(request, tmp_path):
    """Parametrise it, indirectly, with the name of an environment in scripts/envs."""
    return Scenario(request.param, tmp_path)

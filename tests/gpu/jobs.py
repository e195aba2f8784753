"""Starts the checks' processes, each under a time limit, and reads what they leave."""

import contextlib
import functools
import glob
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
SCENARIOS = HERE.parent / "frameworks/scenarios"
# With these a framework would not behave as a check expects.
UNWANTED = ("CUGUARD_", "TF_", "XLA_PYTHON_", "XLA_CLIENT_", "PYTORCH_", "CUDA_LAUNCH_BLOCKING", "CUDA_CACHE_")


class Ended(Exception):
    """Ends a check with a result other than a pass."""

    def __init__(self, result, summary):
        super().__init__(summary)
        self.result = result


def expect(condition, complaint):
    if not condition:
        raise Ended("FAIL", complaint)


def library_directories(package_directories):
    """pip's nvidia packages, then conda's libraries and the toolkit's."""
    found = [path for entry in package_directories for path in sorted(glob.glob(f"{glob.escape(entry)}/nvidia/*/lib"))]
    toolkits = [os.environ.get(name) for name in ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH")] + ["/usr/local/cuda"]
    found += [f"{toolkit}/{lib}" for toolkit in toolkits if toolkit for lib in ("lib64", "lib")]
    return [path for path in found if glob.glob(f"{glob.escape(path)}/lib[cn][uv]*.so.*")]


def end_group(process):
    """Ends all that the process started. The card is free again only when they have gone."""
    patience = time.monotonic() + 3
    with contextlib.suppress(ProcessLookupError):
        while time.monotonic() < patience:
            os.killpg(process.pid, signal.SIGKILL)
            process.poll()
            time.sleep(0.02)


class Job:
    """A finished process. `status` is None if it ran out of time, and `facts` holds what it printed as JSON."""

    def __init__(self, machine, command, directory, status, seconds):
        self.machine, self.command, self.directory = machine, command, directory
        self.status, self.seconds = status, seconds
        self.stdout, self.stderr, self.said = (self._text(name) for name in ("stdout", "stderr", "log"))
        self.facts = {}
        for line in self.stdout.splitlines():
            if line.startswith("{"):
                with contextlib.suppress(ValueError):
                    self.facts.update(json.loads(line))

    def _text(self, name):
        path = self.directory / name
        return path.read_text(errors="backslashreplace") if path.exists() else ""

    @property
    def ending(self):
        if self.status is None:
            return "timed out"
        if self.status < 0:
            return f"crashed with {signal.Signals(-self.status).name}"
        errors = [line for line in self.stderr.splitlines() if "rror" in line] or self.stderr.splitlines()
        return f"exited {self.status}" + (f": {errors[-1].strip()[:160]}" if self.status and errors else "")

    def ok(self):
        expect(self.status == 0, self.ending)
        return self

    def read(self, *command):
        return self.machine.start([self.machine.cuguard, *command, self.directory / "traces"], record=False).ok().stdout

    @functools.cached_property
    def report(self):
        expect(any(self.directory.rglob("*.trace")), "cuguard left no trace")
        return json.loads(self.read("report", "--json"))

    @functools.cached_property
    def calls(self):
        expect(self.report["processes"], "cuguard recorded no process")
        return [json.loads(line) for line in self.read("dump", "--format", "jsonl").splitlines()]

    def details(self, with_trace):
        """For the JSON file. There may be no second chance at the GPU, so what went wrong keeps its trace's text."""
        details = {
            "command": self.command,
            "ending": self.ending,
            "seconds": round(self.seconds, 2),
            "facts": self.facts,
            "cuguard_said": self.said[-4000:],
            "stderr": self.stderr[-4000:],
        }
        if with_trace and any(self.directory.rglob("*.trace")):
            with contextlib.suppress(Ended):
                details["trace"] = self.read("dump").splitlines()[-400:]
        return details

    @property
    def unrecovered(self):
        return [failure for failure in self.report["failures"] if not failure["recovered"]]

    @property
    def interventions(self):
        return {done["kind"] for process in self.report["processes"] for done in process["interventions"]}


class Machine:
    def __init__(self, prefix, pythons, directory, job_limit, deadline):
        self.cuguard = prefix / "bin/cuguard"
        self.pythons, self.directory, self.job_limit, self.deadline = pythons, directory, job_limit, deadline
        self.simulated = "CUGUARD_SIM" in os.environ
        self.card = {}
        self.history = []
        self.started = 0
        self.environment = {
            **{k: v for k, v in os.environ.items() if k.startswith("CUGUARD_SIM") or not k.startswith(UNWANTED)},
            "LD_PRELOAD": re.sub(r"[^ :]*libcuguard\.so", "", os.environ.get("LD_PRELOAD", "")),
            "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
            "PYTHONDONTWRITEBYTECODE": "1",
            **{name: str(directory / name) for name in ("CUDA_CACHE_PATH", "CUPY_CACHE_DIR", "TRITON_CACHE_DIR")},
            # With these, nothing looks for a cloud's metadata server.
            "NO_GCE_CHECK": "true",
            "JAX_PLATFORMS": "cuda",
        }

    def start(self, command, flags=None, *, record=True, **variables):
        """Runs a command to its end: under `cuguard run` with `flags`, or without cuguard if they are None."""
        self.started += 1
        directory = self.directory / str(self.started)
        directory.mkdir()
        if flags is not None:
            places = ["-o", directory / "traces", "--log-file", directory / "log"]
            command = [self.cuguard, "run", *places, *flags.split(), "--", *command]
        command = [str(word) for word in command]
        began = time.monotonic()
        # Files, because a pipe stays open for as long as any descendant hangs.
        with open(directory / "stdout", "w") as stdout, open(directory / "stderr", "w") as stderr:
            process = subprocess.Popen(
                command,
                env={**self.environment, **variables},
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        try:
            status = process.wait(min(self.job_limit, max(self.deadline - began, 10)))
        except subprocess.TimeoutExpired:
            status = None
        finally:
            end_group(process)
        job = Job(self, command, directory, status, time.monotonic() - began)
        if record:
            self.history.append(job)
        if "missing" in job.facts:
            raise Ended("skipped", job.facts["missing"])
        return job

    @functools.cached_property
    def library_path(self):
        code = "import json, sys; print(json.dumps({'path': sys.path}))"
        jobs = [self.start([python, "-c", code], record=False) for python in self.pythons]
        found = library_directories(entry for job in jobs for entry in job.facts.get("path", []) if entry)
        return ":".join(filter(None, [*found, os.environ.get("LD_LIBRARY_PATH")]))

    def probe(self, name, *arguments, flags=None, python=None, **variables):
        """Runs a function of probes.py. A framework's interpreter is left to find its own libraries."""
        if python is None:
            variables["LD_LIBRARY_PATH"] = self.library_path
        command = [python or sys.executable, HERE / "probes.py", name, json.dumps(arguments)]
        return self.start(command, flags, **variables)

    def python_with(self, module):
        code = f"import importlib.util as u, sys; sys.exit(u.find_spec({module!r}) is None)"
        for python in self.pythons:
            if self.start([python, "-c", code], record=False).status == 0:
                return python
        raise Ended("skipped", f"{module} is not installed")

    def scenario(self, module, script, flags=None, **variables):
        name, *arguments = script.split()
        python = self.python_with(module)
        path = f"{os.path.dirname(python)}:{os.environ.get('PATH', '')}"
        return self.start([python, SCENARIOS / name, *arguments], flags, PATH=path, **variables)

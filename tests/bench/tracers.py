"""Runs a command alone or under one of the tracers, and says what that cost in all the processes involved."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from support import BUILD, SHIM, clean_environment, words

BENCH = BUILD / "tests/bench"
WORKLOAD = BENCH / "workload"


@dataclass
class Cost:
    cpu: float  # seconds, with helper processes
    wall: float
    peak_mib: float  # of the largest process
    said: dict = field(default_factory=dict)  # the workload's own figures
    trace_bytes: int = 0


def measure(command, *, listen=False, **variables):
    """A command's cost, with that of the descendants that it waited for. It must succeed."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors, tempfile.NamedTemporaryFile(
        "r"
    ) as rss:
        start = time.perf_counter()
        # A child of this process would inherit its peak memory.
        process = subprocess.Popen(
            words(["time", "--format=%M", f"--output={rss.name}", *command]),
            env=clean_environment(**variables),
            stdin=subprocess.DEVNULL,
            stdout=output if listen else subprocess.DEVNULL,
            stderr=errors,
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        wall = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if process.returncode != 0:
            raise RuntimeError(f"{' '.join(words(command))} failed:\n{errors.read().decode(errors='replace')}")
        said = next((json.loads(line) for line in output if line.startswith(b"{")), {})
        return Cost(usage.ru_utime + usage.ru_stime, wall, int(rss.read()) / 1024, said)


def bytes_in(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


class Tracers:
    """Each method runs a command and returns its Cost. Traces are removed, unless `keep` names a place for them."""

    def __init__(self, stack):
        self.stack = stack
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cuguard-bench-")))
        self.daemon = None

    def traced(self, run, keep=None):
        output = keep or self.directory / "trace"
        output.mkdir(exist_ok=True)
        cost = run(output)
        cost.trace_bytes = bytes_in(output)
        if not keep:
            shutil.rmtree(output)
        return cost

    def bare(self, command, **variables):
        return measure(command, listen=True, **variables)

    def cuguard(self, command, keep=None, preload=SHIM, **variables):
        command = ["env", f"LD_PRELOAD={preload}", *command]
        return self.traced(lambda output: self.bare(command, CUGUARD_OUTPUT=output, **variables), keep)

    def uftrace(self, command):
        arguments = ["-A", "cuMemAlloc_v2@arg1,arg2", "-A", "cuMemFree_v2@arg1", "-R", "cuMem.*_v2@retval"]
        record = ["uftrace", "record", "--force", "--no-event", *arguments]
        return self.traced(lambda output: self.bare([*record, "--data", output / "data", *command]))

    def heaptrack(self, command, keep=None):
        # With a display, it would open its viewer.
        headless = {"DISPLAY": None, "WAYLAND_DISPLAY": None}
        return self.traced(lambda output: self.bare(["heaptrack", "-o", output / "data", *command], **headless), keep)

    def lttng(self, command, preload=BENCH / "lttng_wrapper.so"):
        self.daemon = self.daemon or self.stack.enter_context(contextlib.closing(SessionDaemon(self.directory)))
        return self.traced(lambda output: self.daemon.record(["env", f"LD_PRELOAD={preload}", *command], output))


class SessionDaemon:
    """An lttng-sessiond of our own.

    It has no switch for its agents' TCP port, so it gets an empty network namespace and a port that it may not bind.
    For root it would use the system's directory, so it and its clients see themselves as another user.
    """

    AS_USER = ("unshare", "--map-user=1000", "--map-group=1000")

    def __init__(self, directory):
        self.prefix = BENCH / "lttng/usr"
        home = directory / "lttng"
        home.mkdir()
        self.variables = {
            "LTTNG_HOME": home,
            "LTTNG_UST_ALLOW_BLOCKING": 1,
        }
        (consumer,) = self.prefix.rglob("lttng-consumerd")
        command = [*self.AS_USER, "--net", self.prefix / "bin/lttng-sessiond", "--no-kernel", "--quiet"]
        self.process = subprocess.Popen(
            words([*command, f"--consumerd64-path={consumer}", "--agent-tcp-port=1"]),
            env=clean_environment(**self.variables),
        )
        for _ in range(100):
            if self.process.poll() is not None or self.control("list", check=False).returncode == 0:
                break
            time.sleep(0.1)
        if self.process.poll() is not None:
            raise RuntimeError("lttng-sessiond did not start; it needs unprivileged user namespaces")

    def close(self):
        self.process.terminate()
        self.process.wait()

    def control(self, *arguments, check=True):
        command = [*self.AS_USER, self.prefix / "bin/lttng", "--no-sessiond", "--group=none", *arguments]
        return subprocess.run(words(command), env=clean_environment(**self.variables), capture_output=True, check=check)

    def cpu(self, pid):
        """Of a process and its descendants."""
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(child) for listed in lists for child in listed.read_text().split()]
        process_clock = ~pid << 3 | 2  # as clock_getcpuclockid makes it
        return time.clock_gettime(process_clock) + sum(map(self.cpu, children))

    def record(self, command, output):
        self.control("create", "bench", f"--output={output}")
        # Blocking, since a dropped event would cost nothing.
        self.control("enable-channel", "-u", "--subbuf-size=4M", "--num-subbuf=8", "--blocking-timeout=inf", "calls")
        self.control("enable-event", "-u", "--channel=calls", "bench:*")
        self.control("start")
        before = self.cpu(self.process.pid)
        cost = measure([*self.AS_USER, *command], listen=True, **self.variables)
        self.control("stop")
        cost.cpu += self.cpu(self.process.pid) - before
        self.control("destroy")
        return cost

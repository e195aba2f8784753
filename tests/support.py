"""Runs commands under cuguard and reads what they leave behind."""

import contextlib
import functools
import json
import os
import shlex
import subprocess
from pathlib import Path

from hosts.sim_api import python_command

ROOT = Path(__file__).parents[1]
BUILD = Path(os.environ["TEST_BUILD"])
CUGUARD = BUILD / "bin/cuguard"
SHIM = BUILD / "lib/libcuguard.so"
DEMO = BUILD / "lib/cuguard/demo"
HOSTS = BUILD / "tests/hosts"
MiB = 1 << 20


@functools.cache
def environment(name):
    """The prefix of one of scripts/envs, which is installed if need be."""
    result = subprocess.run([ROOT / "scripts/deps", name], stdout=subprocess.PIPE, text=True)
    if result.returncode == 3:
        import pytest  # Programs under test import this module too.

        pytest.skip(f"the '{name}' environment needs a conda tool")
    result.check_returncode()
    return Path(result.stdout.strip())


def words(command):
    """A command line, from a list or from a test file's function followed by its arguments."""
    if callable(command):
        command = [command]
    if callable(command[0]):
        return python_command(*command)
    return [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in command]


def clean_environment(**variables):
    """Without settings that the person who runs the tests may have. A value of None removes a variable."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("CUGUARD_", "TF_", "XLA_", "LD_PRELOAD"))}
    return {k: str(v) for k, v in {**inherited, **variables}.items() if v is not None}


def execute(command, *, cwd=None, timeout=120, **variables):
    return subprocess.run(
        words(command),
        env=clean_environment(**variables),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="backslashreplace",
        timeout=timeout,
    )


def cuguard(*arguments, **variables):
    return execute([CUGUARD, *arguments], **variables)


def output_of(*arguments):
    result = cuguard(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


class Job:
    """A finished command, and its traces."""

    def __init__(self, result, traces):
        self.returncode, self.stdout, self.stderr = result.returncode, result.stdout, result.stderr
        self.traces = traces

    def __repr__(self):
        return f"<job that exited {self.returncode}>\n{self.stdout}\n{self.stderr}"

    def ok(self):
        assert self.returncode == 0, self
        return self

    @property
    def said(self):
        """cuguard's lines on stderr, without the notice that the card is simulated."""
        lines = self.stderr.splitlines()
        return "\n".join(line for line in lines if line.startswith("cuguard:") and "card is simulated" not in line)

    @property
    def files(self):
        return sorted(self.traces.rglob("*.trace"))

    @functools.cached_property
    def report(self):
        return json.loads(output_of("report", "--json", self.traces))

    @property
    def process(self):
        (only,) = self.report["processes"]
        return only

    @functools.cached_property
    def calls(self):
        return [json.loads(line) for line in output_of("dump", "--format", "jsonl", self.traces).splitlines()]

    def own_calls(self, name):
        return [call for call in self.calls if call["call"] == name and call["depth"] == 0]

    @property
    def unrecovered(self):
        return [failure for failure in self.report["failures"] if not failure["recovered"]]

    def verdict(self, cause):
        """The evidence and advice of the job's one failure, which must have `cause`, on stderr and in the report."""
        assert [failure["cause"] for failure in self.unrecovered] == [cause], (self, self.report["failures"])
        assert self.said.count(f"cuguard: cause: {cause}") == 1, self
        return "\n".join(self.unrecovered[0]["evidence"] + self.unrecovered[0]["advice"])


class Running:
    """A job that has started."""

    def __init__(self, process, traces):
        self.process, self.pid, self.traces = process, process.pid, traces
        self.stderr = ""

    def wait_for(self, words):
        """Reads stderr up to a line with these words, and returns that line."""
        while line := self.process.stderr.readline():
            self.stderr += line
            if words in line:
                return line
        raise AssertionError(f"no {words!r} in: {self.stderr}")

    def snapshot(self):
        return Job(subprocess.CompletedProcess([], None, "", ""), self.traces)

    def finish(self):
        """Ends its input and waits for it."""
        self.process.stdin.close()
        stderr = self.stderr + self.process.stderr.read()
        return Job(
            subprocess.CompletedProcess([], self.process.wait(), self.process.stdout.read(), stderr), self.traces
        )


class Guard:
    """Starts jobs, each with a trace directory of its own. A `card` of None means this machine's own libraries."""

    def __init__(self, directory):
        self.directory = directory
        self.count = 0

    def new_traces(self):
        self.count += 1
        return self.directory / f"traces-{self.count}"

    def command(self, command, flags="", card="6gb", traces=None):
        simulate = ["--sim", card] if card else []
        return words([CUGUARD, "run", "-o", traces, *simulate, *shlex.split(flags), "--", *words(command)])

    def run(self, command, flags="", card="6gb", **options):
        """Under `cuguard run`."""
        traces = self.new_traces()
        return Job(execute(self.command(command, flags, card, traces), **options), traces)

    @contextlib.contextmanager
    def started(self, command, flags="", card="6gb", *, ready="ready\n", **variables):
        """Under `cuguard run`, from when it has printed `ready`, if that is not None. It is killed afterwards."""
        traces = self.new_traces()
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = self.command(command, flags, card, traces)
        with subprocess.Popen(command, env=clean_environment(**variables), text=True, **pipes) as process:
            try:
                assert ready is None or process.stdout.readline() == ready, process.stderr.read()
                yield Running(process, traces)
            finally:
                process.kill()

    def preloaded(self, command, card="6gb", **options):
        """With nothing but LD_PRELOAD and variables."""
        return self.run(["env", f"LD_PRELOAD={SHIM}", *words(command)], "--exec", card, **options)

    def bare(self, command, card="6gb", **options):
        """Without cuguard's library."""
        return self.run(["env", "-u", "LD_PRELOAD", *words(command)], "--exec", card, **options)

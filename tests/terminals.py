"""A command on a pseudo-terminal of its own, and what tests ask about processes."""

import contextlib
import os
import pty
import select
import signal
import time
from pathlib import Path

from support import clean_environment, words

PATIENCE = 60


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def state_of(pid):
    """As in ps. A process that has gone counts as a zombie."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def processes_with(entry):
    """The living processes that started with this NAME=value in their environment, as {pid: name}."""
    found = {}
    for directory in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if entry.encode() in (directory / "environ").read_bytes().split(b"\0"):
                found[int(directory.name)] = (directory / "comm").read_text().strip()
    return found


class Terminal:
    """The command leads a session that has the terminal. By default it is an interactive bash."""

    def __init__(self, command=("bash", "--norc", "-i"), cwd=".", **variables):
        command = words(command)
        variables = clean_environment(PS1="prompt>", HISTFILE="/dev/null", TERM="dumb", **variables)
        self.pid, self.fd = pty.fork()
        if self.pid == 0:
            os.chdir(cwd)
            os.execvpe(command[0], command, variables)
        self.screen = ""
        self.status = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.status is None:
            os.kill(self.pid, signal.SIGHUP)
            self.hang_up()

    def type(self, keys, *, until):
        """Returns what appeared, up to the words `until` at least."""
        start = len(self.screen)
        os.write(self.fd, keys.encode())
        while until not in self.screen[start:]:
            assert select.select([self.fd], [], [], PATIENCE)[0], self.screen
            self.screen += os.read(self.fd, 4096).decode()
        return self.screen[start:]

    def hang_up(self):
        """Returns the command's status, as subprocess gives it."""
        os.close(self.fd)
        self.status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self.status

"""What is meant for the job reaches it, though `cuguard run` has its pid. Each test also runs it alone, as proof."""

import fcntl
import os
import resource
import shlex
import signal
import socket
import subprocess
import sys
import time

import pytest
from support import CUGUARD, DEMO, clean_environment, execute, words
from terminals import Terminal, wait_until

RUN = [str(CUGUARD), "run", "--"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
IMPORTS = "import ctypes, fcntl, os, signal, sys\n"


@pytest.fixture(params=[[], RUN], ids=["alone", "run"])
def prefix(request):
    return request.param


def python(code):
    return [sys.executable, "-c", IMPORTS + code]


def start(command, **options):
    return subprocess.Popen(words(command), env=clean_environment(), **{**PIPES, **options})


NOTIFIES = "os.environ['NOTIFY_SOCKET'] = 'unused'"
INHERITED = {
    "lock": (
        "file = open('lock', 'w'); os.set_inheritable(file.fileno(), True); fcntl.lockf(file, fcntl.LOCK_EX)",
        "any(f' {os.getpid()} ' in line for line in open('/proc/locks'))",
    ),
    "alarm": ("signal.alarm(1000)", "signal.alarm(0) > 0"),
    "signal": ("signal.pthread_sigmask(signal.SIG_BLOCK, [10]); os.kill(os.getpid(), 10)", "10 in signal.sigpending()"),
    "subreaper": (
        "ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)",
        "ctypes.CDLL(None).prctl(37, ctypes.byref(adopts := ctypes.c_int()), 0, 0, 0) == 0 < adopts.value",
    ),
    **{
        name: (f"{also}\nos.environ['{name}'] = str(os.getpid())", f"os.environ['{name}'] == str(os.getpid())")
        for name, also in [("LISTEN_PID", ""), ("WATCHDOG_PID", ""), ("SYSTEMD_EXEC_PID", NOTIFIES)]
    },
}


@pytest.mark.parametrize("what", INHERITED)
def test_the_job_has_what_a_wrapper_set_up_before_its_exec(prefix, what, tmp_path):
    set_up, check = INHERITED[what]
    wrapper = python(f"{set_up}\nos.execv(sys.argv[1], sys.argv[1:])")
    assert execute([*wrapper, *prefix, *python(f"print({check})")], cwd=tmp_path).stdout == "True\n"


def test_run_stays_the_parent_under_a_lock_that_a_child_shares(tmp_path):
    with open(tmp_path / "lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with start([*RUN, "sh", "-c", "echo $PPID"], pass_fds=[file.fileno()]) as job:
            assert int(job.stdout.read()) == job.pid


@pytest.mark.parametrize("limit", [4, 6, 9, 14, 15, 16])
def test_few_descriptors_are_enough(prefix, limit):
    result = execute(["prlimit", f"--nofile={limit}", *prefix, "sh", "-c", "exit 7"])
    assert (result.returncode, result.stderr) == (7, "")


@pytest.mark.parametrize(
    "make", [os.pipe, lambda: [end.detach() for end in socket.socketpair()]], ids=["pipe", "socket"]
)
def test_the_reader_sees_the_end_of_a_stderr_that_the_job_has_closed(prefix, make):
    near, far = make()
    with start([*prefix, "sh", "-c", "exec 2>&-; read word"], stderr=far) as job, open(
        near, "rb", buffering=0
    ) as reader:
        os.close(far)
        os.set_blocking(near, False)
        wait_until(lambda: reader.read(1) == b"")
        assert job.poll() is None


def test_a_late_verdict_reaches_a_pipe_that_is_still_open():
    script = f"exec 2>/dev/null; CUGUARD_LOG=off '{DEMO}' >/dev/null; read word; exit 3"
    with start([CUGUARD, "run", "--sim", "6gb", "--", "sh", "-c", script], stderr=subprocess.PIPE) as job:
        assert "cause:" not in job.stderr.read()
        job.stdin.close()
        assert job.wait() == 3
        assert "cause: pool-preallocation" in job.stderr.read()


def test_a_stderr_that_the_job_has_only_moved_stays_open():
    with start(
        [*RUN, "sh", "-c", "exec 7>&2 2>&-; sleep 0.5; readlink /proc/$PPID/fd/2"], stderr=subprocess.PIPE
    ) as job:
        assert job.stdout.read().startswith("pipe:")


def test_sigchld_reaches_the_job(prefix):
    code = (
        "signal.pthread_sigmask(signal.SIG_BLOCK, [17]); print(flush=True); print(bool(signal.sigtimedwait([17], 30)))"
    )
    with start([*prefix, *python(code)]) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGCHLD)
        assert job.stdout.read() == "True\n"


def test_a_short_notice_before_sigkill_reaches_the_job(prefix):
    """A busy machine may lose any one notice, as it would alone."""

    def is_noticed():
        with start([*prefix, "sh", "-c", "trap 'echo saved' TERM; echo; read word; read word"]) as job:
            job.stdout.readline()
            job.terminate()
            time.sleep(0.03)
            job.kill()
            return job.stdout.read() == "saved\n"

    assert any(is_noticed() for _ in range(30))


def test_priorities_and_limits_that_are_set_on_the_pid_reach_the_job(prefix):
    with start([*prefix, "sh", "-c", "echo $$; read word"]) as job:
        shell = int(job.stdout.readline())
        processors = {min(os.sched_getaffinity(0))}
        os.setpriority(os.PRIO_PROCESS, job.pid, 19)
        os.sched_setaffinity(job.pid, processors)
        os.sched_setscheduler(job.pid, os.SCHED_BATCH, os.sched_param(0))
        resource.prlimit(job.pid, resource.RLIMIT_NOFILE, (77, 78))
        subprocess.run(["ionice", "-c", "idle", "-p", str(job.pid)], check=True)
        subprocess.run(["choom", "-n", "777", "-p", str(job.pid)], check=True, stdout=subprocess.DEVNULL)
        wait_until(lambda: os.getpriority(os.PRIO_PROCESS, shell) == 19)
        wait_until(lambda: os.sched_getaffinity(shell) == processors)
        wait_until(lambda: os.sched_getscheduler(shell) == os.SCHED_BATCH)
        wait_until(lambda: resource.prlimit(shell, resource.RLIMIT_NOFILE) == (77, 78))
        wait_until(lambda: execute(["ionice", "-p", shell]).stdout == "idle\n")
        wait_until(lambda: execute(["cat", f"/proc/{shell}/oom_score_adj"]).stdout == "777\n")


def read_without_asking():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])
    input()
    terminal = os.open("/dev/tty", os.O_RDONLY)
    wait_until(lambda: os.tcgetpgrp(terminal) == os.getpgrp())
    print("got", os.read(terminal, 100).decode())


def test_a_reader_that_blocks_sigttin_is_given_the_terminal(prefix):
    job = shlex.join([*prefix, "sh", "-c", "echo; exec sleep 1000"])
    with Terminal() as terminal:
        terminal.type(f"{job} | {shlex.join(words(read_without_asking))}\nhello\n", until="got hello")
        terminal.type("\x03", until="prompt>")

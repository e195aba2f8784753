"""A job under `cuguard run` has the place that it would have alone. Tests with `prefix` also run it alone, as proof."""

import contextlib
import fcntl
import os
import shlex
import signal
import subprocess
import sys
import termios
import time

import pytest
from support import CUGUARD, DEMO, clean_environment, execute, words
from terminals import Terminal, processes_with, state_of, wait_until

RUN = [str(CUGUARD), "run", "--"]
LEADERS = {"group": {"process_group": 0}, "session": {"start_new_session": True}}


@pytest.fixture(params=[[], RUN], ids=["alone", "run"])
def prefix(request):
    return request.param


@pytest.fixture(params=LEADERS)
def as_leader(request):
    return LEADERS[request.param]


@pytest.fixture
def start(tmp_path):
    """Starts a command with pipes for input and output. What it leaves behind is killed afterwards."""
    with contextlib.ExitStack() as stack:

        def start(command, **options):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            env = clean_environment(TEST_JOB=tmp_path, TMPDIR=tmp_path)
            return stack.enter_context(subprocess.Popen(words(command), env=env, cwd=tmp_path, **pipes, **options))

        start.survivors = lambda: processes_with(f"TEST_JOB={tmp_path}")
        yield start
        for pid in start.survivors():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def line(prefix, command):
    return shlex.join([*prefix, *words(command)])


def show_place():
    try:
        foreground = os.tcgetpgrp(os.open("/dev/tty", os.O_RDONLY)) == os.getpgrp()
    except OSError:
        foreground = None
    try:
        children = os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        children = None
    print(f"group={os.getpgrp() == os.getpid()} session={os.getsid(0) == os.getpid()} {foreground=} {children=}.")


@pytest.mark.parametrize("options", [{}, *LEADERS.values()])
def test_the_job_leads_what_it_would_lead_alone(start, options):
    alone, under_run = (start([*prefix, *words(show_place)], **options).stdout.read() for prefix in ([], RUN))
    assert under_run == alone != ""
    wait_until(lambda: not start.survivors())


def test_a_script_ends_its_workers_by_its_own_pid(start, prefix, as_leader):
    job = start([*prefix, "bash", "-c", "sleep 1000 & kill -- -$$; echo missed"], **as_leader)
    assert (job.wait(), job.stdout.readline()) == (-signal.SIGTERM, "")
    wait_until(lambda: not start.survivors())


WITH_A_WORKER = ["sh", "-c", "sleep 1000 >&- & echo $$ $!; read word"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("first", ["nothing", "the job ends", "the job is killed"])
def test_the_group_that_the_parent_knows_reaches_the_workers(start, prefix, as_leader, first, number):
    job = start([*prefix, *WITH_A_WORKER], **as_leader)
    shell, worker = map(int, job.stdout.readline().split())
    if first != "nothing":
        job.stdin.close() if first == "the job ends" else job.kill()
        job.wait()
        wait_until(lambda: state_of(shell) == "Z")
        assert state_of(worker) != "Z"
    os.killpg(job.pid, number)
    wait_until(lambda: not start.survivors())


def test_nothing_stays_once_the_workers_have_ended(start, as_leader):
    job = start([*RUN, *WITH_A_WORKER], **as_leader)
    _, worker = map(int, job.stdout.readline().split())
    job.stdin.close()
    job.wait()
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: not start.survivors())


@pytest.mark.parametrize(
    ("options", "send"), [({}, os.kill), *((o, s) for o in LEADERS.values() for s in (os.kill, os.killpg))]
)
def test_sigstop_and_sigcont_reach_the_job(start, prefix, options, send):
    job = start([*prefix, *WITH_A_WORKER], **options)
    shell, worker = map(int, job.stdout.readline().split())
    send(job.pid, signal.SIGSTOP)
    wait_until(lambda: state_of(shell) == "T" and (state_of(worker) == "T") == (send is os.killpg))
    send(job.pid, signal.SIGCONT)
    wait_until(lambda: "T" not in (state_of(shell), state_of(worker)))
    job.communicate("go\n")
    assert job.returncode == 0


@pytest.mark.parametrize("options", [{}, *LEADERS.values()])
def test_the_parent_sees_a_job_stop_itself_and_anyone_can_wake_it(start, prefix, options):
    job = start([*prefix, "sh", "-c", "echo $$; kill -STOP $$; exit 7"], **options)
    shell = int(job.stdout.readline())
    wait_until(lambda: state_of(job.pid) == "T")
    assert os.WSTOPSIG(os.waitpid(job.pid, os.WUNTRACED)[1]) == signal.SIGSTOP
    os.kill(shell, signal.SIGCONT)
    assert job.wait() == 7


def test_a_job_that_makes_a_session_leaves_its_group_behind_and_is_reached_by_its_pid(start, prefix):
    leader = start(["cat"], process_group=0)
    job = start([*prefix, "setsid", *WITH_A_WORKER], process_group=leader.pid)
    _, worker = map(int, job.stdout.readline().split())
    wait_until(lambda: os.getpgid(job.pid) == job.pid)
    os.killpg(leader.pid, signal.SIGKILL)
    leader.wait()
    assert state_of(worker) != "Z"
    os.killpg(job.pid, signal.SIGTERM)
    assert job.wait() == -signal.SIGTERM
    wait_until(lambda: not start.survivors())


def test_a_signal_to_the_parent_reaches_the_parent(prefix):
    script = f"trap 'echo told' USR1; {line(prefix, ['sh', '-c', 'kill -USR1 $PPID'])}; true"
    assert execute(["sh", "-c", script]).stdout == "told\n"


@pytest.mark.parametrize("tail", ["", " | cat"])
def test_the_job_is_in_the_foreground(prefix, tail):
    with Terminal() as terminal:
        shown = terminal.type(line(prefix, show_place) + tail + "\n", until="children=None.")
    assert "group=True session=False foreground=True" in shown


def test_a_job_that_makes_its_own_group_has_the_terminal_and_ctrl_c(prefix):
    job = line(prefix, ["timeout", 1000, "sh", "-c", "read word; echo got $word; read word"])
    with Terminal() as terminal:
        terminal.type(f"{job}\nhello\n", until="got hello")
        terminal.type("\x03", until="prompt>")
        terminal.type("echo status=$?\n", until="status=130")


def test_the_job_and_the_rest_of_its_pipeline_both_read_the_terminal(prefix, tmp_path):
    os.mkfifo(tmp_path / "turn")
    job = line(prefix, ["sh", "-c", "read a; echo $a; read _ <turn; read c; echo $c"])
    pager = "sh -c 'read a; echo got $a; read b </dev/tty; echo got $b; echo >turn; read c; echo got $c'"
    with Terminal(cwd=tmp_path) as terminal:
        terminal.type(f"{job} | {pager}; echo status=$?\none\n", until="got one")
        terminal.type("two\n", until="got two")
        terminal.type("three\n", until="status=0")
    assert "got three" in terminal.screen
    assert "Stopped" not in terminal.screen


def test_ctrl_z_fg_and_ctrl_c_reach_the_whole_pipeline(prefix):
    job = line(prefix, ["sh", "-c", "echo first; read word; echo $word; exec sleep 1000"])
    rest = "sh -c 'read a; echo got $a; read b; echo got $b; exec sleep 1000'"
    with Terminal() as terminal:
        terminal.type(f"{job} | {rest}\n", until="got first")
        terminal.type("\x1a", until="Stopped")
        terminal.type("fg\nsecond\n", until="got second")
        terminal.type("\x03", until="prompt>")
        terminal.type("echo ${PIPESTATUS[0]}. $(jobs | wc -l) left\n", until="130. 0 left")


def pager():
    """Sets the terminal's modes before it stops."""

    def stop(*_):
        termios.tcsetattr(2, termios.TCSANOW, modes)
        print("in", "order", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)

    modes = termios.tcgetattr(2)
    signal.signal(signal.SIGTSTP, stop)
    print("shows", input(), flush=True)
    print("shows", input())


def test_a_pager_can_put_the_terminal_in_order_at_ctrl_z(prefix):
    job = line(prefix, ["sh", "-c", "echo one; read word; echo $word"])
    with Terminal() as terminal:
        terminal.type(f"{job} | {line([], pager)}\n", until="shows one")
        assert "in order" in terminal.type("\x1a", until="Stopped")
        terminal.type("fg\ntwo\n", until="shows two")


def test_a_background_job_stops_for_the_terminal_until_fg(prefix):
    with Terminal() as terminal:
        terminal.type(f"set -b; {line(prefix, ['sh', '-c', 'read word; echo got $word'])} &\n", until="Stopped")
        terminal.type("fg; echo status=$?\nhello\n", until="status=0")
    assert "got hello" in terminal.screen


def wait_for_the_foreground():
    print("in", "background", flush=True)
    while os.tcgetpgrp(0) != os.getpgrp():
        time.sleep(0.02)
    print("in", "foreground")


def test_fg_on_a_running_job_gives_it_the_terminal(prefix):
    with Terminal() as terminal:
        terminal.type(line(prefix, wait_for_the_foreground) + " &\n", until="in background")
        terminal.type("fg\n", until="in foreground")


def test_the_job_leads_the_terminals_session_and_hears_its_hangup(prefix):
    script = f"""exec 3<&0; {line([], show_place)}; trap 'exit 9' HUP; trap 'echo caught' INT; echo "leader=$$"
        while :; do sleep 0.05; done"""
    with Terminal([*prefix, "sh", "-c", script]) as terminal:
        terminal.type("", until="leader=")
        terminal.type("\x03", until="caught")
        assert "foreground=True" in terminal.screen
        leader = int(terminal.screen.partition("leader=")[2].split()[0])
        assert os.getsid(leader) == leader
        assert terminal.hang_up() == 9


def test_a_session_that_has_other_members_keeps_its_terminal(prefix, tmp_path):
    os.mkfifo(tmp_path / "turn")
    job = line(prefix, ["sh", "-c", "read word; echo got $word; echo >turn; read word; echo got $word"])
    with Terminal(["sh", "-c", f"(read _ <turn; echo still there >/dev/tty) & exec {job}"], cwd=tmp_path) as terminal:
        terminal.type("one\n", until="still there")
        # No shell could wake this job, so Ctrl-Z does not stop it.
        terminal.type("\x1a", until="^Z")
        terminal.type("two\n", until="got two")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("ending", "status"), [("exit 3", 3), ("kill -USR1 $$", -signal.SIGUSR1)])
def test_the_explanation_can_be_interrupted_and_the_status_is_still_the_jobs(start, ending, status, number):
    """The job fills the pipe that is stderr, so the verdict that it has left to `run` cannot be written."""
    fill = "import fcntl, os; os.write(2, bytes(fcntl.fcntl(2, fcntl.F_GETPIPE_SZ) - int(input())))"
    script = f"echo $$; CUGUARD_LOG=off '{DEMO}' >/dev/null 2>&1; '{sys.executable}' -c '{fill}'; {ending}"
    job = start([CUGUARD, "run", "--sim", "6gb", "--", "sh", "-c", script], stderr=subprocess.PIPE)
    shell = int(job.stdout.readline())
    waiting = int.from_bytes(fcntl.ioctl(job.stderr, termios.FIONREAD, bytes(4)), sys.byteorder)
    print(waiting, file=job.stdin, flush=True)
    wait_until(lambda: state_of(shell) == "Z" and list(start.survivors()) == [job.pid])
    wait_until(lambda: job.send_signal(number) or job.poll() is not None)
    assert job.returncode == status

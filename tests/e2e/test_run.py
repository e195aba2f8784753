"""`cuguard run` as a parent: statuses, signals and job control."""

import os
import shlex
import shutil
import signal
import subprocess
import time

import pytest
from support import BUILD, CUGUARD, DEMO, SHIM, cuguard, execute, words
from terminals import Terminal

WATCHED = [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGTSTP, signal.SIGHUP, signal.SIGRTMIN]


def count_signals():
    """Prints each signal that arrives, stops for SIGTSTP, and ends after SIGUSR2 and a quiet moment."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [*WATCHED, signal.SIGUSR2])
    print("ready", flush=True)
    patience = 60
    while info := signal.sigtimedwait([*WATCHED, signal.SIGUSR2], patience):
        if info.si_signo == signal.SIGUSR2:
            patience = 0.3
            continue
        print(f"got-{info.si_signo}.", flush=True)
        if info.si_signo == signal.SIGTSTP:
            os.kill(os.getpid(), signal.SIGSTOP)
    print("finished", flush=True)


@pytest.fixture(params=["session", "group", "member"])
def running(request):
    """As the leader of a session, as the leader of a group, or in a group that another process leads."""
    command = [CUGUARD, "run", "--", *words(count_signals)]
    with subprocess.Popen(["env", "--block-signal", "cat"], stdin=subprocess.PIPE, process_group=0) as other:
        group = {"session": None, "group": 0, "member": other.pid}[request.param]
        place = {"process_group": group, "start_new_session": group is None}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **place) as process:
            assert process.stdout.readline() == "ready\n"
            yield process
            process.kill()


def children_of(pid):
    with open(f"/proc/{pid}/task/{pid}/children") as listing:
        return [int(child) for child in listing.read().split()]


def to_its_group(pid, number):
    os.killpg(os.getpgid(pid), number)


def to_each_process(pid, number):
    for each in [pid, *children_of(pid)]:
        os.kill(each, number)


@pytest.mark.parametrize("send", [os.kill, to_its_group, to_each_process])
def test_each_signal_arrives_once_however_it_is_sent(running, send):
    for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGRTMIN, signal.SIGUSR1):
        send(running.pid, number)
        assert running.stdout.readline() == f"got-{number}.\n"
    os.kill(running.pid, signal.SIGUSR2)
    assert (running.stdout.read(), running.wait()) == ("finished\n", 0)


def test_killing_cuguard_kills_the_job(running):
    running.kill()
    assert running.stdout.read() == ""


def test_a_job_that_is_stopped_and_continued_behind_its_back_still_ends(running):
    child = children_of(running.pid)[0]
    os.kill(child, signal.SIGSTOP)
    time.sleep(0.1)
    os.kill(child, signal.SIGCONT)
    os.kill(child, signal.SIGUSR2)
    assert running.wait() == 0


def test_ctrl_c_and_ctrl_z_each_arrive_once_and_the_shell_sees_the_stop():
    with Terminal() as terminal:
        terminal.type(shlex.join(words([CUGUARD, "run", "--", *words(count_signals)])) + "\n", until="ready\r")
        terminal.type("\x03", until="got-2.")
        terminal.type("\x1a", until="Stopped")
        time.sleep(0.7)
        terminal.type("kill -USR2 %1; fg; echo status=$?\n", until="status=0")
    assert (terminal.screen.count("got-"), terminal.screen.count(f"got-{signal.SIGTSTP}.")) == (2, 1)
    assert "finished" in terminal.screen


@pytest.mark.parametrize("mode", [[], ["--exec"]])
def test_the_status_is_the_commands(mode, tmp_path):
    assert cuguard("run", *mode, "--", "sh", "-c", "exit 42").returncode == 42
    assert cuguard("run", *mode, "sh", "-c", "kill -SEGV $$", cwd=tmp_path).returncode == -signal.SIGSEGV
    assert cuguard("run", *mode, "--", "no-such-command").returncode == 127
    assert cuguard("run", *mode, "--", "/etc/passwd").returncode == 126


def test_arguments_arrive_whole():
    arguments = ["--fix", "", "a b", "--", "[x,y]", "-o", "'\"$"]
    for separator in (["--"], []):
        assert cuguard("run", *separator, "printf", "<%s>", *arguments).stdout == "".join(f"<{a}>" for a in arguments)


def test_the_command_inherits_ignored_and_blocked_signals():
    show = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    prefix = ["env", "--ignore-signal=HUP,CHLD", "--block-signal=USR1"]
    alone = execute([*prefix, *show]).stdout
    assert alone not in ("", execute(show).stdout)
    assert execute([*prefix, CUGUARD, "run", "--", *show]).stdout == alone


@pytest.mark.parametrize("existing", ["libm.so.6:libz.so.1", "libm.so.6 libz.so.1", f"libm.so.6:{SHIM}:libz.so.1"])
def test_an_existing_preload_is_kept(existing):
    result = cuguard("run", "--", "printenv", "LD_PRELOAD", LD_PRELOAD=existing)
    assert result.stdout == f"{SHIM}:libm.so.6:libz.so.1\n"


def test_cuguard_inside_cuguard_records_each_call_once(guard):
    job = guard.run([CUGUARD, "run", "--fix", "--", DEMO]).ok()
    assert len(job.own_calls("cudnnCreate")) == 1


def test_a_prefix_at_an_odd_path_works(tmp_path):
    prefix = tmp_path / "my tools, café"
    for part in ("bin", "lib"):
        shutil.copytree(BUILD / part, prefix / part, symlinks=True)
    run = [prefix / "bin/cuguard", "run", "--sim", "6gb"]
    failed = execute([*run, prefix / "lib/cuguard/demo"], TMPDIR=tmp_path)
    assert failed.returncode == 1
    assert "cause: pool-preallocation" in failed.stderr
    assert "no native stacks" not in failed.stderr
    assert execute([*run, "--fix", prefix / "lib/cuguard/demo"], TMPDIR=tmp_path).returncode == 0

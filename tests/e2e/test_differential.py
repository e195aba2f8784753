"""Real programs do the same alone, under `cuguard run` and under the bare preload: the same output, status, files and
surviving processes. Each is started as a terminal or a service manager would, and as a script would."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field

import pytest
from compiling import FAIL_A_CREATE, compile_c, require
from support import BUILD, CUGUARD, DEMO, ROOT, SHIM, clean_environment, words
from terminals import processes_with, wait_until

NO_RUN = ["--exec", "--", "env", "-u", "CUGUARD_RUN"]
WAYS = {"alone": [*NO_RUN, "-u", "LD_PRELOAD"], "run": ["--"], "preload": [*NO_RUN, f"LD_PRELOAD={SHIM}"]}
TRAIN = f"TF_FORCE_GPU_ALLOW_GROWTH=true '{DEMO}'"


@dataclass
class Program:
    """A command, and enough of what it does alone to show that it did its work."""

    command: list
    prints: str
    status: int = 0
    survivors: list = field(default_factory=list)
    calls_cuda: bool = True
    has_verdict: bool = False


def script(directory, name, text):
    (directory / name).write_text(textwrap.dedent(text))
    return directory / name


def job_control(directory):
    steps = f"""
        set -m
        sleep 1000 | sleep 1000 &
        {TRAIN} >trained &
        wait %2
        kill -STOP %1; until jobs -s | grep -q sleep; do sleep 0.01; done
        bg %1 >/dev/null; kill %1; wait -f %1
        echo "ended with $?"
        """
    # The shell's own notices hold pids.
    return Program(["bash", script(directory, "jobs.sh", f"exec 2>/dev/null\n{steps}")], "ended with 143")


def launch_script(directory):
    steps = f"""
        trap 'trap "" TERM; kill -- -$$ 2>/dev/null && echo by group || {{ kill $!; echo by pid; }}; wait' EXIT
        mkfifo started; sh -c 'echo >started; exec sleep 1000' &
        read _ <started
        {TRAIN}
        exit 4
        """
    return Program(["sh", script(directory, "launch.sh", steps)], "by ", status=4)


def timed_out(_):
    command = f"{TRAIN}; sleep 1000 & kill -ALRM $PPID; wait"
    return Program(["timeout", 1000, "sh", "-c", command], "The model trains", status=124)


def parallel_make(directory):
    rules = f"""
        all: a b c d; cat $^
        a b c: ; {TRAIN} | tail -1 >$@
        d: ; $(MAKE) -f $(MAKEFILE_LIST) e >$@
        e: ; echo inner
        """
    return Program([require("make"), "-sj4", "-f", script(directory, "rules.mk", rules)], "trains.\ninner")


def multiprocessing(directory):
    source = f"""
        import multiprocessing, subprocess, sys
        sys.path.insert(0, {str(ROOT / "tests")!r})
        from hosts.sim_api import open_driver

        def work(size):
            cuda = open_driver()
            return size + cuda.cuMemFree_v2(cuda.get("cuMemAlloc_v2", size))

        if __name__ == "__main__":
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(2) as pool, open(method, "w") as file:
                    print(pool.map(work, range(1, 9)), file=file)
            subprocess.run(["sh", "-c", "echo to stderr >&2"], stderr=sys.stdout)
        """
    return Program([sys.executable, "-B", script(directory, "pools.py", source)], "to stderr")


def node(directory):
    source = f"""
        const {{ Worker, isMainThread, parentPort }} = require("worker_threads");
        let sum = 0;
        for (let i = 0; i < 3e7; i++) sum = (sum * 31 + i) % 1000003;
        if (!isMainThread) parentPort.postMessage(sum);
        else new Worker(__filename).on("message", (theirs) => {{
            require("fs").writeFileSync("trained", require("child_process").execSync("{TRAIN}"));
            process.on("SIGUSR2", () => {{ console.log("agreed", sum === theirs); process.exit(6); }});
            process.kill(process.pid, "SIGUSR2");
            setInterval(() => {{}}, 1000);
        }});
        """
    return Program([require("node"), script(directory, "hot.js", source)], "agreed true", status=6)


def sanitized(directory):
    source = """
        #include <stdio.h>
        const char* __asan_default_options(void) { return "protect_shadow_gap=0"; }
        int main(void) { return printf("status %d\\n", fail_a_create()) > 0; }"""
    program = compile_c(directory / "sanitized", FAIL_A_CREATE + source, "-fsanitize=address,undefined")
    # A sanitizer does not get on with the simulated card's loader module, and the libraries can be found without it.
    unaudited = ["env", "-u", "LD_AUDIT", f"LD_LIBRARY_PATH={BUILD}/lib/cuguard/sim"]
    return Program([*unaudited, program], "status 4000", status=1, has_verdict=True)


def musl(directory):
    source = "#include <stdlib.h>\nint main(int argc, char** argv) { return system(argv[1]) + 5; }"
    program = compile_c(directory / "musl", source, compiler="musl-gcc")
    return Program(["env", program, TRAIN], "The model trains", status=5)


def crash(_):
    command = f"ulimit -c 0; '{DEMO}'; kill -SEGV $$"
    return Program(["sh", "-c", command], "The pool holds", status=-signal.SIGSEGV, has_verdict=True)


def daemons(_):
    command = "setsid sleep 1000 & nohup tail -f /dev/null 2>/dev/null & echo started"
    return Program(["sh", "-c", command], "started", survivors=["sleep", "tail"], calls_cuda=False)


def observe(program, way, leads, directory):
    """What the program did. Its survivors, its traces and cuguard's own lines are checked here."""
    work, temporary = directory / "work", directory / "tmp"
    work.mkdir(parents=True)
    temporary.mkdir()
    mark = f"TEST_JOB={directory}"
    try:
        with open(directory / "out", "w") as out, open(directory / "err", "w") as err:
            status = subprocess.run(
                words([CUGUARD, "run", "--sim", "6gb", *WAYS[way], *program.command]),
                env=clean_environment(TEST_JOB=directory, TMPDIR=temporary, MAKEFLAGS=None, MAKELEVEL=None),
                cwd=work,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=leads,
            ).returncode
        # `run` leaves its witnesses with what survives in the job's group.
        witnesses = ["signal-witness"] * 2 if way == "run" and leads and program.survivors else []
        wait_until(lambda: sorted(processes_with(mark).values()) == sorted(program.survivors + witnesses))
    finally:
        for pid in processes_with(mark):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    assert any(temporary.rglob("*.trace")) == (program.calls_cuda and way != "alone")
    _, *errors = (directory / "err").read_text().splitlines()  # after the notice that the card is simulated
    ours = [line for line in errors if line.startswith("cuguard:")]
    assert bool(ours) == (program.has_verdict and way != "alone"), ours
    return {
        "status": status,
        "stdout": (directory / "out").read_text(),
        "stderr": [line for line in errors if line not in ours],
        "files": {path.name: (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in work.iterdir()},
    }


@pytest.mark.parametrize("leads", [True, False], ids=["leader", "member"])
@pytest.mark.parametrize(
    "make",
    [job_control, launch_script, timed_out, parallel_make, multiprocessing, node, sanitized, musl, crash, daemons],
)
def test_a_program_does_what_it_does_alone(tmp_path, make, leads):
    program = make(tmp_path)
    alone = observe(program, "alone", leads, tmp_path / "alone")
    assert (alone["status"], program.prints in alone["stdout"]) == (program.status, True), alone
    for way in ("run", "preload"):
        assert observe(program, way, leads, tmp_path / way) == alone, way

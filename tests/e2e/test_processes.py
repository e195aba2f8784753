"""Threads, forks, exits and kills."""

import os
import random
import signal
import struct
import subprocess
import time
from collections import Counter

from hosts.echo_api import address, call, open_echo
from support import HOSTS, SHIM, Job, clean_environment, execute, output_of

NATIVE = HOSTS / "native"
KILLS = int(os.environ.get("TEST_KILLS", "25"))


def test_many_threads_and_thousands_of_short_ones(guard):
    job = guard.run([NATIVE, "many-threads"]).ok()
    expected = 64 * 500 + 2000
    assert (len(job.own_calls("cudaMalloc")), len(job.own_calls("cudaFree"))) == (expected, expected)
    assert job.process["live_bytes"] == 0
    assert len({call["thread"] for call in job.calls}) > 2000
    assert job.files[0].stat().st_size < 8 << 20


def test_threads_that_start_cuda_together(guard):
    # One of them is still loading the driver when the others' calls are recorded.
    for _ in range(40):
        guard.run([NATIVE, "start-together"], "--stacks none --exec").ok()


def test_forks_in_the_middle_of_calls_each_get_their_own_trace(guard):
    job = guard.run([NATIVE, "forks"], "--log off").ok()
    children = [call for call in job.own_calls("cudaMalloc") if call["code"] != 0]
    assert sorted(call["args"]["bytes"] for call in children) == list(range(1000, 1040))
    assert len({call["pid"] for call in children}) == 40
    assert Counter(process["ending"] for process in job.report["processes"]) == {"exited with status 0": 41}


def test_spawn_vfork_and_exec(guard):
    job = guard.run([NATIVE, "spawns"]).ok()
    # One process has a trace from before its exec and one from after.
    (execed, two), (spawned, one) = Counter(process["pid"] for process in job.report["processes"]).most_common()
    assert (two, one) == (2, 1)
    assert Counter(call["pid"] for call in job.own_calls("cudaMalloc")) == {execed: 5, spawned: 2}


def test_frees_from_destructors_and_exit_handlers_are_recorded(guard):
    job = guard.preloaded([NATIVE, "exit-order"], CUGUARD_MAX_TRACE="1G")
    assert (job.returncode, job.said) == (7, "")
    assert job.process["ending"] == "exited with status 7"
    sizes = {call["args"].get("pointer"): call["args"]["bytes"] for call in job.own_calls("cudaMalloc")}
    assert sorted(sizes[call["args"]["pointer"]] for call in job.own_calls("cudaFree")) == [1024, 2048, 4096]


def test_kill_9_loses_no_call_that_returned(guard, tmp_path):
    chance = random.Random(1)
    for _ in range(KILLS):
        counters = tmp_path / "returned"
        counters.write_bytes(bytes(4096))
        traces = guard.new_traces()
        limit = chance.choice(["64K", "256K", "256M"])
        command = guard.command([NATIVE, "until-killed", counters], f"--exec --max-trace {limit}", "6gb", traces)
        with subprocess.Popen(command, env=clean_environment(), stderr=subprocess.DEVNULL) as process:
            while not any(counters.read_bytes()[:16]):
                time.sleep(0.001)
            time.sleep(chance.uniform(0, 0.03))
            process.kill()
        returned = sum(struct.unpack_from("QQ", counters.read_bytes()))
        job = Job(subprocess.CompletedProcess(command, process.returncode, "", ""), traces)
        if job.process["dropped_calls"] == 0:
            assert returned <= output_of("dump", traces).count("cudaMalloc(") <= returned + 2
        # Each round is cudaMalloc and cudaFree, each with the driver's call inside. Four more calls start CUDA.
        assert 4 * returned - 4 <= job.process["calls"] <= 4 * returned + 12
        assert job.process["live_bytes"] <= 1024
        job.files[0].unlink()


def die_inside_a_create():
    library, echo = open_echo()
    call(address(library.cudaMalloc), 0, 77)
    echo.during = address(library.abort)
    call(address(library.cudnnCreate), 0)


def test_a_create_that_never_returned_shows_as_such(guard):
    job = guard.run(die_inside_a_create, card=None)
    assert job.returncode == -signal.SIGABRT
    assert [(call["call"], call["status"]) for call in job.calls] == [
        ("cudaMalloc", "cudaSuccess"),
        ("cudnnCreate", "never returned"),
    ]
    assert "was killed by SIGABRT inside the call" in job.verdict("unknown")


def test_a_hundred_processes_share_one_run_with_bare_preload(tmp_path, guard):
    script = f"for i in $(seq 100); do '{NATIVE}' churn 3 & done; wait"
    job = guard.preloaded(["env", "-u", "CUGUARD_RUN", "bash", "-c", script], "80gb").ok()
    assert len({path.parent for path in job.files}) == 1
    assert [process["ending"] for process in job.report["processes"]] == ["exited with status 0"] * 100


def test_separate_commands_are_separate_runs_and_the_latest_is_reported(tmp_path):
    for host in ("real-shared", "real-static"):
        execute([HOSTS / host], LD_PRELOAD=SHIM, TMPDIR=tmp_path)
    (default,) = tmp_path.iterdir()
    assert len(list(default.iterdir())) == 2
    assert "real-static" in execute([SHIM.parents[1] / "bin/cuguard", "report"], TMPDIR=tmp_path).stdout

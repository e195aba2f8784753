"""A replay does what the recording did."""

import json
import os
import pty
import random
import subprocess

import pytest
from hosts import replay_programs as programs
from replaying import Replay, assert_comes_back
from support import CUGUARD, DEMO, Job, MiB, clean_environment, cuguard, execute, words

LEDGER = ("peak_bytes", "live_bytes", "host_peak_bytes", "host_live_bytes")


def ledger(process):
    gpus = [(gpu["device"], gpu["total_bytes"], gpu["peak_bytes"], gpu["live_bytes"]) for gpu in process["gpus"]]
    return [process[key] for key in LEDGER], gpus


@pytest.mark.parametrize("seed", range(12))
def test_tracing_a_replay_gives_the_recorded_ledger(guard, seed):
    card = "24gb,gpus=2,cudnn-first=300M,cublas-later=6M" + (",inner-visible=no" if seed % 4 == 1 else "")
    job = guard.run([programs.random_program, seed, 300], card=card).ok()
    kept = guard.new_traces()
    replay = Replay(job.traces, f"-o {kept}")
    assert (replay.returncode, replay.differences, replay.json["left_out"]) == (0, [], [])
    again = Job(execute(["true"]), kept)
    assert ledger(again.process) == ledger(job.process)

    def allocations(calls):
        own = [call for call in calls if call["depth"] == 0 and "bytes" in call["args"] and "Unmap" not in call["call"]]
        return [(call["call"], call["status"], call["args"]["bytes"], call.get("device")) for call in own]

    assert allocations(again.calls) == allocations(job.calls) != []
    # A what-if that changes nothing must not differ either.
    assert Replay(job.traces, "--reserve 0").differences == []


def test_racing_threads_give_the_recorded_ledger(guard):
    job = guard.run([programs.racing_threads, 5000], "--stacks none").ok()
    replay = Replay(job.traces)
    assert (replay.differences, replay.json["left_out"]) == ([], [])
    assert ledger(replay.json["processes"][0]) == ledger(job.process)


@pytest.mark.parametrize("seed", [1, 2, 4])
def test_a_cut_trace_starts_from_what_was_live(guard, seed):
    job = guard.run([programs.random_program, seed, 3000], "--max-trace 64K --stacks none", card="80gb,gpus=2").ok()
    assert job.process["dropped_calls"] > 0
    replay = Replay(job.traces)
    assert (replay.returncode, replay.differences, replay.json["left_out"]) == (0, [], [])
    assert replay.json["processes"][0]["host_live_bytes"] == job.process["host_live_bytes"]
    # What a library kept of a handle that was destroyed before the cut is not the program's own.
    assert 0 <= job.process["live_bytes"] - replay.json["processes"][0]["live_bytes"] < 1300 * MiB


def test_a_failure_comes_back_from_a_cut_trace(guard):
    job = guard.run([programs.churn_then_fail, 10000], "--max-trace 64K")
    assert job.process["dropped_calls"] > 0
    replay = assert_comes_back(job, "card-filled")
    assert replay.json["processes"][0]["live_bytes"] == job.process["live_bytes"]
    assert "--max-trace" in replay.unknowns


@pytest.mark.parametrize(
    ("program", "flags", "card", "cause"),
    [
        ([DEMO], "", "6gb,size=7000M,others=333M,context=150M,cudnn-first=700M", "pool-preallocation"),
        ([DEMO], "--stacks none", "6gb,inner-visible=no,nvml=absent", "pool-preallocation"),
        ([programs.hold, 10, True, 3], "", "6gb,others=5500M", "other-process"),
        ([programs.hold, 10], "", "6gb,others=5850M", "other-process"),
        ([programs.hold, 9000], "", "6gb", "request-too-large"),
        ([programs.hold, 2000], "--limit 1G", "6gb", "limit-reached"),
        ([programs.growing_pool], "", "6gb", "card-filled"),
        ([programs.beside_a_worker, "holds"], "", "6gb", "other-process"),
        ([programs.beside_a_worker, "holds", False], "", "6gb", "other-process"),
    ],
)
def test_a_shortage_comes_back(guard, program, flags, card, cause):
    growth = "true" if program[0] is programs.growing_pool else None
    assert_comes_back(guard.run(program, flags, card, TF_FORCE_GPU_ALLOW_GROWTH=growth), cause)


def test_the_card_is_rebuilt_from_measurements(guard):
    job = guard.run([DEMO], "--fix", "24gb,size=9000M,cudnn-first=333M,cudnn-later=5M").ok()
    replay = Replay(job.traces)
    assert (replay.returncode, replay.differences) == (0, [])
    assert {"size=9000M", "cudnn-first=333M", "cudnn-later=5M"} <= set(replay.json["card"].split(","))
    assert replay.json["simulated"]


def test_a_process_that_had_ended_gives_its_memory_back(guard):
    job = guard.run([programs.beside_a_worker, "exited"]).ok()
    for flags in ("", "--reserve 0", "--sim others=211M,context=100M"):
        replay = Replay(job.traces, flags)
        assert (replay.returncode, replay.differences, len(replay.json["processes"])) == (0, [], 2)


def test_a_pool_that_backed_off_does_so_alike(guard):
    job = guard.run([programs.greedy_pool, 400]).ok()
    replay = Replay(job.traces)
    assert [call["status"] for call in job.own_calls("cuMemAlloc_v2")].count("CUDA_ERROR_OUT_OF_MEMORY") == 1
    assert replay.differences == []
    assert ledger(replay.json["processes"][0]) == ledger(job.process)


@pytest.mark.parametrize(
    ("card", "cause"),
    [("init-status=100", "no-device"), ("hide=libcudnn", "library-not-found"), ("cudnn-status=4003", "host-memory")],
)
def test_other_failures_are_not_replayable_and_never_cured(guard, card, cause):
    job = guard.run([DEMO], "--growth", card)
    for flags in ("", "--fix", "--find-reserve"):
        replay = Replay(job.traces, flags)
        assert [(f["cause"], f["replayable"]) for f in replay.failures] == [(cause, False)]
        assert replay.json.get("reserve_bytes") is None
    assert "Not replayable" in cuguard("replay", job.traces).stdout


def test_a_replay_leaves_no_file_and_is_not_the_latest_run(guard, tmp_path):
    job = guard.run([DEMO])
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    before = job.files
    assert Replay(None, CUGUARD_OUTPUT=job.traces, TMPDIR=temporary).returncode == 1
    assert (job.files, list(temporary.iterdir())) == (before, [])


def test_a_trace_chooses_no_library_and_no_file(guard, tmp_path):
    board, log = tmp_path / "board", tmp_path / "log"
    job = guard.run([DEMO], f"--log-file {log}", f"6gb,share={board}")
    board.unlink()
    log.unlink()
    (trace,) = job.files
    trace.write_bytes(trace.read_bytes().replace(b"libcudnn.so.9", b"libother.so.9"))
    result = cuguard("replay", trace, LD_DEBUG="files")
    assert "cause: pool-preallocation" in result.stdout
    assert "libcudnn.so.9" in result.stderr
    assert "libother" not in result.stderr
    assert not board.exists()
    assert not log.exists()


def test_a_damaged_trace_gets_an_answer(guard, tmp_path):
    (trace,) = guard.run([programs.random_program, 3, 200], "--stacks none", "24gb,gpus=2").ok().files
    whole = trace.read_bytes()
    records = [at for at in range(whole.index(b"chnk") + 200, len(whole)) if whole[at]]
    chance, statuses = random.Random(1), set()
    for _ in range(40):
        damaged = bytearray(whole)
        damaged[chance.choice(records)] ^= 1 << chance.randrange(7)
        trace.write_bytes(damaged)
        result = cuguard("replay", trace, timeout=30)
        statuses.add(result.returncode)
        assert "ended early" not in result.stderr
    assert {0} < statuses <= {0, 1, 2}


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--reserve 12", "--reserve"),
        ("--sim colour=red", "no key 'colour'"),
        ("--sim gpus=1", "needs 2"),
        ("--sim 6gb --gpu", "excludes"),
        ("--find-reserve --reserve 1G", "cannot both"),
    ],
)
def test_bad_options_are_refused(guard, flags, complaint):
    result = cuguard("replay", *flags.split(), guard.run([programs.second_gpu], card="gpus=2").ok().traces)
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr


def test_progress_is_shown_on_a_terminal_only(guard):
    # Waiting for the worker makes the replay last long enough.
    command = [CUGUARD, "replay", "--retry", "20s", guard.run([programs.beside_a_worker, "later"]).traces]
    ours, theirs = pty.openpty()
    subprocess.run(words(command), env=clean_environment(), stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    os.close(theirs)
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    assert b"Replaying: " in shown
    assert shown.endswith(b"\r\x1b[K")
    assert execute(command).stderr == ""


def replay_as_if_on_gpu(guard, traces, card, *before):
    """--gpu, where this machine's driver is a simulated one."""
    kept = guard.new_traces()
    return Job(guard.bare([*before, CUGUARD, "replay", "--gpu", "--json", "-o", kept, traces], card), kept)


def test_gpu_uses_the_driver_that_is_there(guard):
    traces = guard.run([DEMO]).traces
    assert replay_as_if_on_gpu(guard, traces, "6gb,size=8G").returncode == 1
    assert replay_as_if_on_gpu(guard, traces, "6gb,cudnn-first=100M,driver=11.8").returncode == 0


def test_gpu_takes_the_first_card_and_plain_memory_and_makes_no_communicator(guard):
    job = replay_as_if_on_gpu(guard, guard.run([programs.second_gpu], card="gpus=2").ok().traces, "24gb").ok()
    assert [call["args"]["bytes"] for call in job.own_calls("cuMemAlloc_v2")] == [100 * MiB, 50 * MiB]
    assert job.own_calls("cuMemAllocManaged") == []
    assert [each["call"] for each in json.loads(job.stdout)["left_out"]] == ["ncclCommInitAll"]


@pytest.mark.parametrize(
    ("nvml", "why"), [("ok", "holds 2100 MiB"), ("empty", "cannot be seen"), ("absent", "cannot be told")]
)
def test_gpu_refuses_a_card_in_use_and_leaves_an_idle_one_empty(guard, tmp_path, nvml, why):
    traces = guard.run([DEMO]).traces
    card = f"6gb,share={tmp_path}/card,nvml={nvml}"
    command = guard.command([programs.worker, 2000], card=card, traces=guard.new_traces())
    with subprocess.Popen(command, env=clean_environment(), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        refused = replay_as_if_on_gpu(guard, traces, card)
    assert (refused.returncode, refused.files) == (2, [])
    assert why in refused.stderr
    if nvml == "ok":
        assert replay_as_if_on_gpu(guard, traces, card).returncode == 1
        guard.bare([programs.hold, 5600, False], card).ok()


def test_a_cut_inside_a_stream_capture(guard):
    job = guard.run([programs.long_capture, 10000], "--max-trace 64K").ok()
    assert not any(call["call"].startswith("cuStreamBeginCapture") for call in job.calls)
    replay = Replay(job.traces)
    assert (replay.returncode, replay.differences, replay.json["left_out"]) == (0, [], [])
    assert replay.json["processes"][0]["live_bytes"] == job.process["live_bytes"] == 5 * MiB


def test_a_cut_while_a_retained_handle_has_no_mapping(guard):
    job = guard.run([programs.retained_without_a_mapping, 10000], "--max-trace 64K").ok()
    assert job.process["dropped_calls"] > 0
    replay = Replay(job.traces)
    assert (replay.returncode, replay.differences, replay.json["left_out"]) == (0, [], [])

"""Settings and cards, tried on a recording."""

import pytest
from hosts import replay_programs as programs
from replaying import Replay, assert_comes_back
from support import DEMO, MiB, cuguard


@pytest.mark.parametrize("program", [DEMO, programs.greedy_pool])
def test_a_reserve_cures_a_greedy_pool_and_a_larger_card_does_not(guard, program):
    job = guard.run([program])
    assert_comes_back(job, "pool-preallocation")
    cured = Replay(job.traces, "--reserve 600M")
    assert (cured.returncode, cured.size_of("cuMemAlloc_v2")) == (0, "4500 MiB")
    assert "really needs" in cured.unknowns
    assert "after the recording ended" in cured.unknowns
    assert Replay(job.traces, CUGUARD_FIX=1).returncode == 0
    assert Replay(job.traces, "--limit 4G").returncode == 0
    larger = Replay(job.traces, "--sim 'Size = 16 GB'")
    assert (larger.returncode, larger.size_of("cuMemAlloc_v2")) == (1, "15573 MiB")


def test_a_larger_card_cures_a_fixed_allocation_and_a_reserve_does_not(guard):
    job = guard.run([programs.hold, 5120, True, 3])
    assert Replay(job.traces, "--reserve 1G").returncode == 1
    assert Replay(job.traces, "--find-reserve").json["reserve_bytes"] is None
    for card in ("size=7G", "24gb", "others=0", "cudnn-first=400M", "context=20M"):
        cured = Replay(job.traces, f"--sim {card}")
        assert cured.returncode == 0, card
        # The program would not have tried again.
        assert [each["count"] for each in cured.differences if each["call"] == "cudnnCreate"] == [1]


def test_a_reserve_shrinks_the_last_region_of_a_growing_pool(guard):
    job = guard.run([programs.growing_pool], TF_FORCE_GPU_ALLOW_GROWTH="true")
    cured = Replay(job.traces, "--reserve 100M")
    assert (job.returncode, cured.returncode, cured.size_of("cuMemAlloc_v2")) == (1, 0, "906 MiB")


def test_a_share_of_the_total_follows_the_card_and_ignores_a_reserve(guard):
    job = guard.run([programs.share_of_total, 90])
    assert_comes_back(job, "pool-preallocation")
    assert Replay(job.traces, "--reserve 1G").returncode == 1
    larger = Replay(job.traces, "--sim size=20000M")
    assert (larger.returncode, larger.size_of("cuMemCreate")) == (0, "18000 MiB")


def test_a_pool_backs_off_where_the_framework_would(guard):
    job = guard.run([programs.greedy_pool, 10], card="6gb,cudnn-first=100M").ok()
    real = guard.run([programs.greedy_pool, 10], card="6gb,cudnn-first=1500M").ok()
    replay = Replay(job.traces, "--sim cudnn-first=1500M")
    assert replay.returncode == 0
    assert replay.json["processes"][0]["peak_bytes"] == real.process["peak_bytes"] != job.process["peak_bytes"]


def test_growth_cannot_be_replayed(guard):
    replay = Replay(guard.run([DEMO]).traces, "--growth")
    assert replay.returncode == 1
    assert "--growth cannot be replayed" in replay.unknowns


def test_a_new_failure_stops_the_replay(guard):
    job = guard.run([programs.hold, 2000]).ok()
    for flags, cause in [("--limit 1G", "limit-reached"), ("--sim others=4500M", "other-process")]:
        replay = Replay(job.traces, flags)
        assert [(f["call"], f["cause"]) for f in replay.failures] == [("cuMemAlloc_v2", cause)]
        assert "stops there" in replay.unknowns


def test_the_recorded_settings_stand_until_they_are_overridden(guard):
    job = guard.run([DEMO], "--reserve 10%").ok()
    assert Replay(job.traces).differences == []
    assert Replay(job.traces, "--reserve 0").returncode == 1
    assert Replay(guard.run([programs.hold, 2000], "--limit 1G").traces, "--limit none").returncode == 0


def test_retry_waits_for_a_recorded_process_to_free_its_memory(guard):
    job = guard.run([programs.beside_a_worker, "later"])
    assert_comes_back(job, "other-process")
    assert Replay(job.traces, "--retry 30s").returncode == 0


@pytest.mark.parametrize("card", ["6gb,cudnn-first=900M", "6gb,cudnn-first=900M,inner-visible=no"])
def test_the_reserve_that_is_found_cures_the_program(guard, card):
    job = guard.run([DEMO], card=card)
    assert "full cost of the cuDNN handle" in Replay(job.traces).unknowns
    found = Replay(job.traces, "--find-reserve --sim cudnn-first=900M")
    assert (found.returncode, found.json["least_reserve_bytes"]) == (0, 400 * MiB)
    assert guard.run([DEMO], "--reserve 399M", card).returncode == 1
    guard.run([DEMO], f"--reserve {found.json['reserve_bytes']}B", card).ok()
    assert "--reserve 416M" in cuguard("replay", "--find-reserve", "--sim", "cudnn-first=900M", job.traces).stdout


@pytest.mark.parametrize(
    ("package", "flags", "why"),
    [("cupy", "", "CuPy's pool"), (None, "", "one of a series"), ("cupy", "--stacks none", "one of a series")],
)
def test_granting_one_request_of_many_is_not_taken_for_a_cure(guard, package, flags, why):
    job = guard.run([programs.run_out, package], flags)
    assert guard.run([programs.run_out, package], card="6gb,size=8G").returncode == 1
    assert Replay(job.traces).json["answer"] == "fails"

    larger = Replay(job.traces, "--sim size=8G")
    assert (larger.returncode, larger.json["answer"]) == (1, "unknown")
    assert [(why in failure["why"], failure["replayable"]) for failure in larger.failures] == [(True, False)]
    text = cuguard("replay", "--sim", "size=8G", job.traces).stdout
    assert ("cannot know" in text, "is gone" in text) == (True, False)


def test_no_reserve_is_advised_for_a_job_that_had_more_to_ask_for(guard):
    job = guard.run([programs.run_out, "cupy", True])
    found = Replay(job.traces, "--find-reserve")
    assert (found.returncode, found.json["reserve_bytes"], found.json["least_reserve_bytes"]) == (1, None, 200 * MiB)
    text = cuguard("replay", "--find-reserve", job.traces).stdout
    assert ("need a reserve of 200 MiB" in text, "Use:" in text) == (True, False)

"""Which run a process belongs to, and which traces stay."""

import json
import os
import shutil
import struct
import subprocess
import sys
import time

import pytest
from hosts.sim_api import open_driver
from support import CUGUARD, DEMO, SHIM, Job, MiB, clean_environment, cuguard, execute, words

DAY = 24 * 3600
STEP = {"SLURM_JOB_ID": 77, "SLURM_STEP_ID": 2}
WAYS = {
    "parent": ["--"],
    "exec": ["--exec", "--"],
    "preload": ["--exec", "--", "env", "-u", "CUGUARD_RUN", "-u", "CUGUARD_RUN_PART", f"LD_PRELOAD={SHIM}"],
}


class Node:
    """A machine with a temporary directory of its own, so that the default output directory is the test's."""

    def __init__(self, directory):
        self.temporary = directory / "tmp"
        self.submitted = directory / "my project"
        self.output = self.temporary / f"cuguard-{os.geteuid()}"
        self.temporary.mkdir()
        self.submitted.mkdir()

    def run(self, *arguments, **variables):
        variables = {"TMPDIR": self.temporary, "SLURM_SUBMIT_DIR": self.submitted, **variables}
        return Job(cuguard("run", "--sim", "6gb", *arguments, **variables), self.output)

    def runs(self):
        return sorted(path.name for path in self.output.iterdir())

    def old_run(self, name, *, days, healthy=True, size=0):
        """A real run, renamed and made older and larger."""
        job = self.run("-o", self.temporary / "source", *(["--fix"] if healthy else []), "--", DEMO, CUGUARD_RUN=name)
        assert (job.returncode == 0) == healthy
        self.output.mkdir(mode=0o700, exist_ok=True)
        return age((self.temporary / "source" / name).rename(self.output / name), days, size)


def age(run, days, size=0):
    for trace in run.glob("*.trace"):
        os.truncate(trace, max(size, trace.stat().st_size))
    for path in [*run.iterdir(), run]:
        os.utime(path, (time.time() - days * DAY,) * 2)
    return run


def hold_the_card():
    open_driver()
    print("ready", flush=True)
    sys.stdin.read()


def abort_on_the_card():
    open_driver()
    os.abort()


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


@pytest.mark.parametrize("way", WAYS)
def test_a_slurm_step_is_one_run_and_what_failed_outlives_the_temporary_directory(node, way):
    for rank in (0, 1):
        assert node.run("--fix", *WAYS[way], DEMO, SLURM_PROCID=rank, **STEP).ok().said == ""
    assert list(node.submitted.iterdir()) == []
    job = node.run(*WAYS[way], DEMO, SLURM_PROCID=2, **STEP)
    assert node.runs() == ["slurm-77.2"]
    assert sorted(process["rank"] for process in job.report["processes"]) == [0, 1, 2]

    shutil.rmtree(node.temporary)
    kept = node.submitted / "cuguard-slurm-77.2"
    assert f"details: cuguard report '{kept}'" in job.said
    report = json.loads(cuguard("report", "--json", kept).stdout)
    assert [process["rank"] for process in report["processes"]] == [2]
    assert [failure["cause"] for failure in report["failures"]] == ["pool-preallocation"]
    assert "exited with status 1" in cuguard("report", kept).stdout
    assert all(path.stat().st_mode & 0o077 == 0 for path in [kept, *kept.iterdir()])


def test_a_crash_under_slurm_is_kept_too_and_at_home_if_the_submit_directory_is_elsewhere(node):
    job = node.run("--", *words(abort_on_the_card), SLURM_SUBMIT_DIR="/no/such", HOME=node.submitted, **STEP)
    kept = node.submitted / "cuguard-slurm-77.2"
    assert job.said == f"cuguard: the traces of what failed in this job are kept in '{kept}'"
    assert "SIGABRT" in cuguard("report", kept).stdout


def test_nothing_is_copied_outside_slurm_or_from_a_chosen_directory(node):
    assert node.run("--", DEMO).returncode == 1
    assert node.run("-o", node.temporary / "mine", "--", DEMO, **STEP).returncode == 1
    assert list(node.submitted.iterdir()) == []


def test_a_rank_does_not_tell_another_ranks_failure(node):
    node.run("--log", "off", "--", DEMO, CUGUARD_RUN="job", RANK=0)
    job = node.run("--fix", "--", "sh", "-c", f"'{DEMO}'; exit 3", CUGUARD_RUN="job", RANK=1)
    assert (job.returncode, job.said, node.runs()) == (3, "", ["job"])


@pytest.mark.parametrize(
    ("first", "second", "runs"),
    [
        (STEP, {**STEP, "SLURM_STEP_ID": 3}, 2),
        (STEP, {**STEP, "SLURM_RESTART_COUNT": 1}, 2),
        ({"SLURM_JOB_ID": 77}, {"SLURM_JOB_ID": 77}, 2),
        ({**STEP, "SLURM_PTY_PORT": 4000}, {**STEP, "SLURM_PTY_PORT": 4000}, 2),
        ({**STEP, "SLURM_STEP_ID": 4294967290}, {**STEP, "SLURM_STEP_ID": 4294967290}, 2),
        ({**STEP, "TORCHELASTIC_ERROR_FILE": "/a/attempt_0/0/error.json"}, STEP, 1),
        ({"CUGUARD_RUN": "../my run"}, {**STEP, "CUGUARD_RUN": "../my run"}, 1),
    ],
)
def test_what_makes_a_new_run(node, first, second, runs):
    for variables in (first, second):
        node.run("--fix", "--", DEMO, **variables).ok()
    assert len(node.runs()) == runs


def test_the_innermost_launcher_gives_the_rank(node):
    job = node.run("--fix", "--", DEMO, SLURM_PROCID=1, OMPI_COMM_WORLD_RANK=2, RANK=3, **STEP)
    assert job.process["rank"] == 3


def test_healthy_runs_go_first_and_of_those_the_oldest(node):
    node.old_run("failed", days=4, healthy=False, size=300 * MiB)
    node.old_run("older", days=3, size=300 * MiB)
    node.old_run("newer", days=2, size=300 * MiB)
    node.run("--fix", "--", DEMO, CUGUARD_RUN="a")
    assert node.runs() == ["a", "failed", "newer", "older"]
    node.old_run("failed-later", days=1, healthy=False, size=300 * MiB)
    node.run("--fix", "--", DEMO, CUGUARD_RUN="b")
    assert node.runs() == ["a", "b", "failed", "failed-later", "newer"]
    node.old_run("large", days=0.5, healthy=False, size=700 * MiB)
    node.run("--fix", "--", DEMO, CUGUARD_RUN="c")
    assert node.runs() == ["a", "b", "c", "failed-later", "large"]


def test_many_small_runs_are_pruned_too(node):
    model = node.old_run("model", days=1)
    for number in range(510):
        age(shutil.copytree(model, node.output / f"copy{number}"), 2 + number)
    node.run("--fix", "--", DEMO, CUGUARD_RUN="new")
    assert set(node.runs()) == {"model", "new", *(f"copy{number}" for number in range(499))}


def worker_traces(node, name, count, *, days, healthy=True, size=0):
    """Finished workers of the run "service", the first being the newest."""
    (model,) = node.old_run(name, days=days, healthy=healthy).iterdir()
    service = node.output / "service"
    service.mkdir(exist_ok=True)
    for number in range(count):
        copy = shutil.copy(model, service / f"{name}{number}-{model.name}")
        os.truncate(copy, max(size, model.stat().st_size))
        os.utime(copy, (time.time() - days * DAY - number,) * 2)
    shutil.rmtree(model.parent)
    os.utime(service, (time.time() - 2,) * 2)


def names_in(run):
    return sorted(path.name.split("-")[0] for path in run.glob("*.trace"))


@pytest.mark.parametrize("way", ["parent", "exec"])
def test_a_service_stays_within_the_bound_and_keeps_its_failed_workers(node, way):
    worker_traces(node, "failed", 1, days=9, healthy=False, size=200 * MiB)
    worker_traces(node, "worker", 20, days=1, size=200 * MiB)
    node.run("--fix", *WAYS[way], DEMO, CUGUARD_RUN="service").ok()
    assert names_in(node.output / "service") == ["demo", "failed0", "worker0", "worker1", "worker2", "worker3"]


def test_a_service_with_small_workers_is_bounded_too(node):
    worker_traces(node, "worker", 2100, days=1)
    node.run("--fix", "--", DEMO, CUGUARD_RUN="service").ok()
    assert set(names_in(node.output / "service")) == {"demo", *(f"worker{number}" for number in range(2000))}


def test_a_service_prunes_as_it_goes(node):
    grow = f"truncate -s 600M '{node.output}'/*/*.trace"
    job = node.run("--fix", "--", "sh", "-c", f"for worker in 1 2 3 4; do '{DEMO}'; {grow}; sleep 1; done").ok()
    assert len(job.files) == 2


def test_a_run_in_a_chosen_directory_can_be_asked_to_prune_itself(node):
    node.old_run("neighbour", days=5, size=2048 * MiB)
    worker_traces(node, "worker", 3, days=1, size=600 * MiB)
    node.run("--fix", "-o", node.output, "--", DEMO, CUGUARD_RUN="service", CUGUARD_RUN_PRUNED=1).ok()
    assert (node.runs(), names_in(node.output / "service")) == (["neighbour", "service"], ["demo", "worker0"])


def test_a_healthy_run_that_has_just_ended_does_not_push_out_a_failed_one(node):
    node.old_run("failed", days=9, healthy=False, size=300 * MiB)
    node.old_run("healthy", days=0, size=900 * MiB)
    node.run("--fix", "--", DEMO, CUGUARD_RUN="a")
    assert "failed" in node.runs()


def test_a_run_is_failed_if_its_command_failed_after_the_gpu_work(node):
    assert node.run("--fix", "--", "sh", "-c", f"'{DEMO}'; exit 3", CUGUARD_RUN="failed").returncode == 3
    age(node.output / "failed", 9, 600 * MiB)
    node.old_run("healthy", days=1, size=600 * MiB)
    node.run("--fix", "--", DEMO, CUGUARD_RUN="a")
    assert node.runs() == ["a", "failed"]


@pytest.mark.parametrize("way", ["parent", "exec"])
def test_a_run_that_succeeded_is_not_failed_by_a_worker_that_was_killed(node, way):
    node.old_run("failed", days=9, healthy=False, size=600 * MiB)
    node.run(*WAYS[way], "sh", "-c", '"$@"; true', "sh", *words(abort_on_the_card), CUGUARD_RUN="healthy").ok()
    age(node.output / "healthy", 1, 600 * MiB)
    node.run("--fix", "--", DEMO, CUGUARD_RUN="a")
    assert node.runs() == ["a", "failed"]


@pytest.mark.parametrize("word", ["none", "off", "OFF", "0", "No", " false "])
def test_an_output_that_says_no_makes_no_directory(node, word):
    jobs = [
        node.run("-o", word, "--", DEMO, cwd=node.submitted),
        node.run("--", DEMO, CUGUARD_OUTPUT=word, cwd=node.submitted),
        node.run(*WAYS["preload"], f"CUGUARD_OUTPUT={word}", DEMO, cwd=node.submitted),
    ]
    assert all("cause: pool-preallocation" in job.said for job in jobs)
    assert [*node.submitted.iterdir(), *node.temporary.iterdir()] == []


def test_a_run_that_is_being_written_stays(node):
    command = words([CUGUARD, "run", "--sim", "6gb", "--", *words(hold_the_card)])
    env = clean_environment(TMPDIR=node.temporary, CUGUARD_RUN="live")
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"ready\n"
        node.old_run("failed", days=200, healthy=False)
        age(node.output / "live", 100, 2048 * MiB)
        node.run("--fix", "--", DEMO, CUGUARD_RUN="a")
        assert node.runs() == ["a", "failed", "live"]
    age(node.output / "live", 100)
    node.run("--fix", "--", DEMO, CUGUARD_RUN="b")
    assert node.runs() == ["a", "b", "failed"]


def test_a_run_stays_between_its_processes(node):
    name = f"20270101-000000-{os.getpid()}-0000"
    node.old_run(name, days=1, size=2048 * MiB)
    node.run("--fix", "--", DEMO, CUGUARD_RUN="a")
    assert node.runs() == [name, "a"]


def test_an_unfinished_trace_from_another_host_or_container_stays_for_a_month(node):
    run = node.old_run("elsewhere", days=1, size=2048 * MiB)
    trace = next(run.iterdir()).rename(run / "demo-1-h00000000-abcdef.trace")
    with trace.open("r+b") as file:
        file.seek(64)
        file.write(struct.pack("<I", 0))  # no ending
    for days, stays in [(29, True), (31, False)]:
        age(run, days)
        node.run("--fix", "--", DEMO)
        assert trace.exists() == stays


def test_pruning_follows_no_link_and_deletes_only_traces(node):
    outside = node.old_run("outside", days=9, size=2048 * MiB).rename(node.submitted / "outside")
    (target,) = outside.iterdir()
    (node.output / "link").symlink_to(outside)
    run = node.old_run("old", days=5, size=2048 * MiB)
    (run / "notes.txt").write_text("mine")
    (run / "linked.trace").symlink_to(target)
    os.utime(run, (0, 0))
    node.run("--fix", "--", DEMO)
    assert sorted(path.name for path in run.iterdir()) == ["linked.trace", "notes.txt"]
    assert target.exists()


def test_a_chosen_directory_is_never_pruned(node):
    node.old_run("old", days=5, size=2048 * MiB)
    node.run("--fix", "-o", node.output, "--", DEMO, CUGUARD_RUN="a").ok()
    execute([CUGUARD, "run", "--", "true"], TMPDIR=node.temporary)
    assert node.runs() == ["a", "old"]

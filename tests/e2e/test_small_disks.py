"""The trace gives way to the job on a file system that is small, or full, or both for a while."""

import json
import shlex

import pytest
from compiling import PlainDriver, require
from support import CUGUARD, SHIM, execute

# Each word is a step: a number of allocations and frees, or a shell command.
STEPS = r"""
int main(int count, char** words) {
    unsetenv("LD_PRELOAD");
    for (int step = 1; step < count; ++step) {
        long block, pairs = atol(words[step]);
        if (pairs == 0 && system(words[step]) != 0) return 3;
        while (pairs-- > 0) cuMemAlloc_v2(&block, 512), cuMemFree_v2(block);
    }
}
"""

FILL = "cat /dev/zero >disk/f; sync -f disk; for n in $(seq 99); do head -c 4K /dev/zero >disk/f$n; done; sync -f disk"
EMPTY = "rm disk/f*; sync -f disk"


class Disk:
    """A file system of its own, mounted only for the length of one job."""

    def __init__(self, directory, kind):
        self.directory, self.plain = directory, PlainDriver(directory)
        (directory / "disk").mkdir()
        if kind == "tmpfs":
            self.mount = "mount -t tmpfs -o size=32m none disk"
        else:
            with open(directory / "image", "wb") as image:
                image.truncate(320 << 20)
            assert execute([require(f"mkfs.{kind}"), "-q", directory / "image"]).returncode == 0
            self.mount = "mount -o loop image disk"
        if self.shell("true").returncode != 0:
            pytest.skip(f"this user may not mount {kind}, or the kernel lacks it")

    def shell(self, script):
        return execute(["unshare", "--mount", "sh", "-c", f"{self.mount} && {{ {script}; }}"], cwd=self.directory)

    def run(self, *steps):
        """Returns the job's status, and its report."""
        job = shlex.join(map(str, [f"LD_PRELOAD={SHIM}", "CUGUARD_OUTPUT=disk/t", self.plain.program(STEPS), *steps]))
        result = self.shell(f"env {job}; echo $?; {shlex.quote(str(CUGUARD))} report --json disk/t")
        status, report = result.stdout.split("\n", 1)
        return int(status), json.loads(report)["processes"][0] if report else None


def test_the_job_keeps_most_of_a_small_file_system(tmp_path):
    status, process = Disk(tmp_path, "tmpfs").run(4_000_000, "head -c 22M /dev/zero >disk/checkpoint")
    assert (status, process["calls"]) == (0, 8_000_000)


@pytest.mark.parametrize("where", ["TMPDIR=$PWD/disk", "CUGUARD_OUTPUT=disk/t"])
def test_a_hundred_workers_leave_it_most_of_one_too(tmp_path, where):
    disk = Disk(tmp_path, "tmpfs")
    worker = shlex.join(["env", f"LD_PRELOAD={SHIM}", str(disk.plain.program(STEPS)), "50000"])
    result = disk.shell(f"for n in $(seq 100); do {where} {worker}; done; head -c 20M /dev/zero >disk/checkpoint")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("kind", ["tmpfs", "btrfs", "xfs"])
def test_a_full_disk_costs_only_the_trace(tmp_path, kind):
    """On XFS the copy shares the trace's blocks, so that changing them takes new ones."""
    status, process = Disk(tmp_path, kind).run(1000, "cp -r disk/t disk/copy", FILL + "; true", 300_000)
    assert status == 0
    assert 2000 <= process["calls"] < 602_000


@pytest.mark.parametrize("kind", ["tmpfs", "btrfs", "xfs"])
@pytest.mark.parametrize("pairs_while_full", [20_000, 900_000])
def test_recording_resumes_when_there_is_room_again(tmp_path, kind, pairs_while_full):
    steps = (1000, "cp -r disk/t disk/copy", FILL + "; true", pairs_while_full, EMPTY, 50_000)
    status, process = Disk(tmp_path, kind).run(*steps)
    assert (status, process["ending"]) == (0, "exited with status 0")
    assert process["calls"] == 2 * (51_000 + pairs_while_full)
    assert "For a while the file could not grow: No space left on device" in " ".join(process["caveats"])


def test_on_a_copy_on_write_file_system_a_kill_loses_no_call(tmp_path):
    status, process = Disk(tmp_path, "btrfs").run(123_456, "kill -9 $PPID")
    assert (status, process["calls"]) == (137, 2 * 123_456)


SHORT_OF_DESCRIPTORS = r"""
#include <sys/resource.h>
static void pairs(int count) { for (long block; count--;) cuMemAlloc_v2(&block, 512), cuMemFree_v2(block); }
int main(int count, char** words) {
    struct rlimit usual, none;
    getrlimit(RLIMIT_NOFILE, &usual);
    none = (struct rlimit){0, usual.rlim_max};
    pairs(atoi(words[1]));
    setrlimit(RLIMIT_NOFILE, &none);
    pairs(5000);
    setrlimit(RLIMIT_NOFILE, &usual);
    pairs(5000);
}
"""


@pytest.mark.parametrize("pairs_before", [0, 1])
def test_recording_resumes_when_there_are_descriptors_again(tmp_path, pairs_before):
    plain = PlainDriver(tmp_path)
    job = plain.preloaded([plain.program(SHORT_OF_DESCRIPTORS), pairs_before]).ok()
    assert job.said == ""
    assert len(job.calls) == 2 * (10_000 + pairs_before)
    assert "Too many open files. No call was lost." in " ".join(job.process["caveats"])

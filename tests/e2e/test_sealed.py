"""The library needs only glibc 2.17, and a process that does not use CUDA cannot tell that it is there."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hosts.programs import greedy
from hosts.sim_api import open_driver
from support import BUILD, CUGUARD, DEMO, HOSTS, ROOT, SHIM, execute

TOOLCHAIN = os.environ["TEST_TOOLCHAIN"]
portable = pytest.mark.skipif(not TOOLCHAIN, reason="built with the system's compiler, so for the system's glibc")


def elf(*arguments):
    return subprocess.check_output(["readelf", "--wide", *arguments], text=True)


def test_it_needs_only_glibc():
    needed = set(re.findall(r"NEEDED.*\[(.*)\]", elf("--dynamic", SHIM)))
    assert needed <= {"libc.so.6", "libdl.so.2", "libpthread.so.0", "ld-linux-x86-64.so.2"}
    assert not re.search("RPATH|RUNPATH", elf("--dynamic", SHIM))
    assert "GLIBC_PRIVATE" not in elf("--dyn-syms", SHIM)


@portable
def test_no_shipped_file_needs_more_than_glibc_2_17():
    files = [CUGUARD, *(path for path in (BUILD / "lib").rglob("*") if path.is_file())]
    binaries = [path for path in files if path.read_bytes()[:4] == b"\x7fELF"]
    assert {CUGUARD, SHIM} < set(binaries)
    for path in binaries:
        versions = re.findall(r"GLIBC_2\.(\d+)", elf("--version-info", path))
        assert versions or path not in (CUGUARD, SHIM)
        assert max(map(int, versions), default=0) <= 17, path


@portable
@pytest.mark.parametrize("program", [[DEMO], ["sysroot/usr/bin/getconf", "GNU_LIBC_VERSION"]])
def test_it_works_under_the_loader_of_glibc_2_17(guard, program):
    root = Path(TOOLCHAIN, "x86_64-conda-linux-gnu")
    libraries = f"{root}/sysroot/lib64:{BUILD}/lib/cuguard/sim"
    loader = ["env", "-u", "LD_AUDIT", root / "sysroot/lib64/ld-linux-x86-64.so.2", "--library-path", libraries]
    job = guard.run([*loader, root / program[0], *program[1:]])
    if program == [DEMO]:
        job.verdict("pool-preallocation")
        # That loader has a gap between its segments, and by chance a library may be put there.
        assert [guard.run([*loader, DEMO]).returncode for _ in range(12)] == [1] * 12
    else:
        assert (job.returncode, job.stdout, job.said) == (0, "glibc 2.17\n", "")


def beside_its_own_unwinder(loads_it_first):
    if not loads_it_first:
        open_driver().get("cuMemAlloc_v2", 1)
        assert "/unwind.so" in Path("/proc/self/maps").read_text()
    own = ctypes.CDLL("libunwind.so.8", ctypes.RTLD_GLOBAL)
    calls = ctypes.c_int.in_dll(own, "calls_received")
    try:
        greedy()
    finally:
        print(calls.value, ctypes.CDLL(None).unw_backtrace(None, 0), calls.value)


@pytest.mark.parametrize("host_is_first", [True, False])
def test_its_unwinder_and_the_hosts_do_not_stand_in_for_each_other(guard, host_is_first):
    job = guard.run([beside_its_own_unwinder, host_is_first], "--stacks native", LD_LIBRARY_PATH=HOSTS / "unwinder")
    # Only the host's own call reached the host's library.
    assert job.stdout == "0 -1 1\n", job
    assert len(job.unrecovered[0]["stack"]["native"]) > 3


@pytest.mark.parametrize(
    "command",
    [
        ["bash", "-c", "env | grep -v ^LD_PRELOAD | sort; ls /proc/self/task /proc/self/fd | wc -l; exit 3"],
        ["git", "-C", ROOT, "log", "-3"],
        [sys.executable, "-c", "import ctypes, os, sqlite3, ssl; print(len(os.listdir('/proc/self/task')))"],
        ["true"],
    ],
)
def test_other_programs_are_unchanged_and_no_file_is_written(tmp_path, command):
    without = execute(command, cwd=tmp_path, TMPDIR=tmp_path)
    preloaded = execute(command, cwd=tmp_path, TMPDIR=tmp_path, LD_PRELOAD=SHIM)
    assert (preloaded.returncode, preloaded.stdout, preloaded.stderr) == (
        without.returncode,
        without.stdout,
        without.stderr,
    )
    assert list(tmp_path.iterdir()) == []

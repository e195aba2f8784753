"""The library needs only glibc 2.17, and a process that does not use CUDA cannot tell that it is there."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import BUILD, CUGUARD, DEMO, ROOT, SHIM, execute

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
    for path in (path for path in files if path.read_bytes()[:4] == b"\x7fELF"):
        versions = re.findall(r"GLIBC_2\.(\d+)", elf("--version-info", path))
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
    else:
        assert (job.returncode, job.stdout, job.said) == (0, "glibc 2.17\n", "")


def test_its_unwinder_is_private():
    unwinder = BUILD / "lib/cuguard/unwind.so"
    assert "libunwind.so" not in elf("--dynamic", unwinder)
    assert not re.search("libcuda|libcudnn", str(SHIM.relative_to(BUILD)))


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

"""The tarball, the wheel and `make install`, each used with the checkout and the build environment out of sight."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from support import BUILD, ROOT, environment, execute

TOOLCHAIN = os.environ["TEST_TOOLCHAIN"]
portable = pytest.mark.skipif(not TOOLCHAIN, reason="a build with the system's compiler needs the system's glibc")


def succeed(command, **variables):
    result = execute(command, **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout


def check_demo(prefix, tmp_path):
    hidden = shlex.join([str(BUILD), str(ROOT), str(environment("build").parent)])
    script = f'for d in {hidden}; do mount -t tmpfs none "$d"; done; exec "$@"'

    def cuguard(*arguments):
        alone = ["unshare", "--mount", "sh", "-ec", script, "-", "env", "-i", f"PATH={prefix}/bin"]
        return execute([*alone, f"TMPDIR={tmp_path}", "cuguard", *arguments], cwd=tmp_path)

    failed = cuguard("run", "--sim", "6gb", "--", prefix / "lib/cuguard/demo")
    assert failed.returncode == 1
    assert "cause: pool-preallocation" in failed.stderr
    assert "demo.cpp:" in cuguard("report").stdout  # which took the bundled libunwind and libdw
    cured = cuguard("run", "--sim", "6gb", "--fix", "--", prefix / "lib/cuguard/demo")
    assert (cured.returncode, cured.stdout.splitlines()[-1]) == (0, "The model trains.")
    assert cuguard("report", "--html", "page.html").returncode == 0


def binaries(prefix):
    return [path for path in prefix.rglob("*") if path.is_file() and path.read_bytes().startswith(b"\x7fELF")]


def test_the_tarball(prefix, tmp_path):
    check_demo(prefix, tmp_path)


def test_the_wheel_installs_and_uninstalls(tmp_path):
    (wheel,) = (BUILD / "dist").glob("*.whl")
    assert wheel.name.endswith("manylinux_2_17_x86_64.whl" if TOOLCHAIN else "-linux_x86_64.whl")
    venv = tmp_path / "my venv"
    succeed([sys.executable, "-m", "venv", "--without-pip", venv])
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    succeed([*pip, "install", "--no-index", wheel])
    check_demo(venv, tmp_path)
    succeed([*pip, "uninstall", "--yes", "cuguard"])
    assert [path for path in venv.rglob("*") if "cuguard" in str(path.relative_to(venv)) and path.is_file()] == []


def test_a_staged_installation_that_is_then_moved(tmp_path):
    succeed(["make", "-C", ROOT, "install", f"DESTDIR={tmp_path}/it's staged", "PREFIX=/opt/my tools"], timeout=900)
    check_demo((tmp_path / "it's staged/opt/my tools").rename(tmp_path / "moved"), tmp_path)


def test_what_is_shipped_is_stripped_and_licensed(prefix):
    unstripped = [path.name for path in binaries(prefix) if ".symtab" in succeed(["readelf", "-SW", path])]
    assert unstripped == ["demo"]
    licences = prefix / "share/doc/cuguard/licenses"
    notice = (licences / "README.md").read_text()
    assert set(re.findall(r"`([\w.-]+\.txt)`", notice)) == {path.name for path in licences.glob("*.txt")}
    for library in (prefix / "lib/cuguard/deps").iterdir():
        assert library.name.split(".")[0].removeprefix("lib").replace("bz2", "bzip2") in notice
    assert (prefix / "share/doc/cuguard/LICENSE").exists()


@portable
def test_no_file_needs_more_than_glibc_2_17(prefix):
    shipped = {path.name for path in binaries(prefix)}
    glibc = {"libc.so.6", "libm.so.6", "libdl.so.2", "librt.so.1", "libpthread.so.0", "ld-linux-x86-64.so.2"}
    for path in binaries(prefix):
        listing = succeed(["readelf", "--dynamic", "--version-info", "-W", path])
        assert all(int(minor) <= 17 for minor in re.findall(r"GLIBC_2\.(\d+)", listing)), path
        assert set(re.findall(r"Shared library: \[(.*)\]", listing)) <= glibc | shipped, path


@portable
def test_the_demo_in_a_root_with_only_glibc_2_17(prefix, tmp_path):
    libraries = Path(TOOLCHAIN, "x86_64-conda-linux-gnu/sysroot/lib64")
    assert (libraries / "libc-2.17.so").exists()
    script = 'mkdir lib64 opt proc dev tmp; mount --bind -r "$1" lib64; mount --bind -r "$2" opt; shift 2; '
    script += 'mount -t proc proc proc; mount --rbind /dev dev; exec chroot . "$@"'

    def cuguard(name, *arguments):
        (tmp_path / name).mkdir()
        command = ["unshare", "--mount", "sh", "-ec", script, "-", libraries, prefix, "/opt/bin/cuguard", *arguments]
        return execute(command, cwd=tmp_path / name, TMPDIR=None)

    failed = cuguard("first", "run", "--sim", "6gb", "--", "/opt/lib/cuguard/demo")
    assert (failed.returncode, "cause: pool-preallocation" in failed.stderr) == (1, True), failed.stderr
    assert "The model trains" in cuguard("second", "run", "--sim", "6gb", "--fix", "--", "/opt/lib/cuguard/demo").stdout


def test_man_renders_the_page_and_the_shells_complete(prefix):
    page = execute(["man", "--warnings", "cuguard"], MANPATH=prefix / "share/man", MANWIDTH=200)
    assert page.stderr == ""
    assert re.search(r"--reserve SIZE\n +Report this much", page.stdout)

    script = f"source {prefix}/share/fish/vendor_completions.d/cuguard.fish; complete -C 'cuguard run --res'"
    assert succeed(["fish", "--no-config", "-c", script]).startswith("--reserve\t")

    typing = (
        f"zmodload zsh/zpty; zpty z zsh -f; zpty -w z 'fpath+={prefix}/share/zsh/site-functions'; "
        "zpty -w z 'autoload compinit; compinit -uD; cuguard() { echo got:$2. }'; "
        "zpty -w z $'cuguard ru\\t--max\\t'; zpty -r z line '*got:-*.*'; echo $line"
    )
    assert "got:--max-trace." in succeed(["zsh", "-fc", typing], TERM="xterm")

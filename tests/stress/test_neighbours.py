"""Other allocators, debuggers and sanitizers in the same process, and a test suite that nobody here wrote."""

import re
import shutil
import subprocess

import pytest
from support import BUILD, DEMO, HOSTS, ROOT, SHIM, environment, execute

NATIVE = HOSTS / "native"
# The simulated card's libraries can be found without its loader module, which these tools do not get on with.
UNAUDITED = ["env", "-u", "LD_AUDIT", f"LD_LIBRARY_PATH={BUILD}/lib/cuguard/sim"]


def needs(program):
    return pytest.mark.skipif(shutil.which(program) is None, reason=f"{program} is not installed")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("allocator", ["libjemalloc.so", "libtcmalloc.so"])
def test_another_allocator_in_either_order(guard, allocator, order):
    preload = ":".join([str(SHIM), str(environment("allocators") / "lib" / allocator)][::order])
    start = [*UNAUDITED, f"LD_PRELOAD={preload}", NATIVE]
    guard.run([*start, "greedy"]).verdict("pool-preallocation")
    assert guard.run([*start, "many-threads"]).ok().process["live_bytes"] == 0
    guard.run([*start, "forks"], "--log off").ok()


@needs("gdb")
def test_gdb(guard):
    steps = ["set breakpoint pending on", "break cuMemAlloc_v2", "run", "backtrace", "delete", "continue"]
    job = guard.run([*UNAUDITED, "gdb", "-nx", "-batch", *(f"--eval-command={step}" for step in steps), DEMO])
    assert re.search(r"#\d+ .*\bmain \(", job.stdout), job
    assert "exited with code 01" in job.stdout
    assert "cause: pool-preallocation" in job.said


@needs("valgrind")
def test_valgrind_finds_no_error(guard):
    valgrind = ["valgrind", "-q", "--error-exitcode=99", f"--suppressions={ROOT}/tests/stress/valgrind.supp"]
    job = guard.run([*UNAUDITED, *valgrind, DEMO], "--stacks none")
    assert job.returncode == 1, job
    job.verdict("pool-preallocation")


@needs("g++")
@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_a_program_built_with_a_sanitizer(guard, tmp_path, sanitizer):
    source = """
        #include <dlfcn.h>
        int main() {
            void* pointer;
            void* allocate = dlsym(dlopen("libcudart.so.12", RTLD_NOW), "cudaMalloc");
            return ((int (*)(void**, long))allocate)(&pointer, 1L << 40);
        }"""
    command = ["g++", f"-fsanitize={sanitizer}", "-x", "c++", "-", "-ldl", "-o", tmp_path / "program"]
    subprocess.run(command, input=source, text=True, check=True)
    job = guard.run([*UNAUDITED, tmp_path / "program"])
    assert (job.returncode, "Sanitizer" in job.stderr) == (2, False), job
    job.verdict("request-too-large")


@pytest.mark.timeout(1200)
@pytest.mark.skipif(execute(["/usr/bin/python3", "-c", "import test.test_threading"]).returncode != 0,
                    reason="the system's Python lacks its test suite")  # fmt: skip
def test_cpythons_own_tests_give_the_same_results(tmp_path):
    def results(**variables):
        suites = ["test_ctypes", "test_threading", "test_subprocess", "test_fork1", "test_multiprocessing_fork"]
        # Of multiprocessing, the parts that start and end processes. The rest takes minutes, and opens sockets.
        chosen = ["*ctypes*", "*test_threading*", "*test_subprocess.POSIX*", "*fork1*", "*WithProcessesTestProcess*"]
        command = ["/usr/bin/python3", "-m", "test", "-v", *(f"--match={pattern}" for pattern in chosen), *suites]
        output = execute(command, cwd=tmp_path, timeout=None, TMPDIR=tmp_path, **variables).stdout
        return re.findall(
            r"^(test\w* \(.*?\)).*?\.\.\. .*?(ok|FAIL|ERROR|skipped|expected failure)", output, re.M | re.S
        )

    without = results()
    assert len(without) > 500
    assert results(LD_PRELOAD=SHIM, CUGUARD_FIX="1") == without
    print(len(without), "of CPython's tests")

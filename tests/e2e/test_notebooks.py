"""In a notebook a site is a cell and a line."""

import contextlib
import json
import subprocess

import pytest
from support import CUGUARD, ROOT, SHIM, Job, clean_environment, cuguard, environment, execute, output_of, words

START = """from ctypes import CDLL, byref, c_size_t, c_void_p
cuda, cudnn, word = CDLL("libcuda.so.1"), CDLL("libcudnn.so.9"), c_void_p()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(byref(word), 0), cuda.cuCtxSetCurrent(word)
"""
FUNCTIONS = """def take(mib):
    assert cuda.cuMemAlloc_v2(byref(word), c_size_t(mib << 20)) == 0  # a secret
def convolve():
    assert cudnn.cudnnCreate(byref(word)) == 0
"""
ALLOCATE = "cuda.cuMemAlloc_v2(byref(word), c_size_t(1 << 20))"


class Notebook:
    def __init__(self, directory, how):
        self.python = environment("jupyter") / "bin/python"
        self.traces = directory / "traces"
        # Under pytest, ipykernel would not capture its stderr.
        self.home = {"HOME": directory, "XDG_DATA_HOME": None, "TMPDIR": directory, "PYTEST_CURRENT_TEST": None}
        client = [self.python, ROOT / "tests/hosts/kernel_client.py"]
        if how == "preloaded":
            card = [CUGUARD, "run", "--exec", "--sim", "6gb", "-o", self.traces, "--"]
            self.command = [*card, "env", f"LD_PRELOAD={SHIM}", *client, "python3"]
        else:
            added = cuguard("jupyter", "--sim", "6gb", "-o", self.traces, "--python", self.python, **self.home)
            assert added.returncode == 0, added.stderr
            self.command = [*client, "cuguard"]

    @contextlib.contextmanager
    def running(self, *cells):
        """Yields what the cells showed. The kernel is killed afterwards."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(words([*self.command, *cells]), env=clean_environment(**self.home), **pipes) as client:
            yield json.loads(client.stdout.readline())

    def job(self):
        return Job(execute(["true"]), self.traces)

    def origins(self):
        return [call["origin"] for call in self.job().own_calls("cuMemAlloc_v2")]


@pytest.mark.parametrize("how", ["preloaded", "cuguard jupyter"])
def test_a_verdict_names_the_cells_that_defined_the_functions(tmp_path, how):
    notebook = Notebook(tmp_path, how)
    later = FUNCTIONS.replace("take", "unused")
    with notebook.running(START, FUNCTIONS, "take(5200)", later, "convolve()", "pass") as cells:
        reports = [output_of("report", notebook.traces)]
    reports.append(output_of("report", notebook.traces))

    assert [cell["status"] for cell in cells] == ["ok"] * 4 + ["error", "ok"]
    # The kernel relays its stderr from another thread, which may be a cell late.
    for text in [cells[4]["stderr"] + cells[5]["stderr"], *reports]:
        assert "in one allocation, at cell 2, line 2." in text
        assert "The call was made at cell 4, line 4." in text
    assert "at cell 4, line 4." in cuguard("replay", notebook.traces).stdout
    assert all(b"secret" not in trace.read_bytes() for trace in notebook.job().files)


def test_the_cell_that_starts_cuda_has_its_number(tmp_path):
    notebook = Notebook(tmp_path, "preloaded")
    with notebook.running("pass", "1 +", START + ALLOCATE):
        pass
    assert notebook.origins() == ["cell 3, line 4"]


def test_a_cell_that_is_run_again_goes_by_its_latest_number(tmp_path):
    notebook = Notebook(tmp_path, "preloaded")
    with notebook.running(START, ALLOCATE, "pass", ALLOCATE):
        report = output_of("report", notebook.traces)
    assert ("cell 4, line 1" in report, "cell 2" in report) == (True, False)


def test_cells_that_are_timed_or_run_on_a_thread(tmp_path):
    notebook = Notebook(tmp_path, "preloaded")
    timed = f"%%time\npass\n{ALLOCATE}"
    threaded = "import threading\nthread = threading.Thread(target=take, args=[1])\nthread.start(), thread.join()"
    with notebook.running(START, FUNCTIONS, timed, f"pass\n%time {ALLOCATE}", threaded):
        pass
    places = [(3, 3), (4, 2), (2, 2)]
    assert notebook.origins() == [f"cell {cell}, line {line}" for cell, line in places]


def test_ipython_at_a_terminal(guard, tmp_path):
    command = [environment("jupyter") / "bin/python", "-m", "IPython", "-c", START + ALLOCATE]
    job = guard.run(command, HOME=tmp_path).ok()
    assert [call["origin"] for call in job.own_calls("cuMemAlloc_v2")] == ["cell 1, line 4"]


# As much of IPython as cuguard looks at, for interpreters that have none installed.
KERNEL = f"""
import sys, threading, types
numbers = {{}}
compiler = types.SimpleNamespace(**{{sys.argv[1]: numbers}})
shell = types.SimpleNamespace(_instance=types.SimpleNamespace(compile=compiler))
sys.modules["IPython.core.interactiveshell"] = types.SimpleNamespace(InteractiveShell=shell)

def run(number, source):
    name = f"/tmp/größe/ipykernel_7/{{number * 7919}}.py"
    numbers[name] = number
    exec(compile(source, name, "exec"), globals())

run(1, {START!r})
"""


def run_kernel(guard, version, source, flags="", name_of_numbers="_filename_map"):
    python = environment(f"python-{version}") / "bin/python"
    return guard.run([python, "-X", "utf8", "-X", "dev", "-c", KERNEL + source, name_of_numbers], flags).ok()


@pytest.mark.parametrize("version", ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14"])
def test_the_numbers_are_read_in_every_python_as_they_grow(guard, version):
    job = run_kernel(guard, version, f"for number in range(2, 400): run(number, {ALLOCATE!r})")
    assert [call["origin"] for call in job.own_calls("cuMemAlloc_v2")] == [f"cell {n}, line 1" for n in range(2, 400)]


def test_an_ipython_that_keeps_no_numbers_is_left_alone(guard):
    job = run_kernel(guard, "3.12", f"run(2, {ALLOCATE!r})", name_of_numbers="something_else")
    assert (job.said, job.own_calls("cuMemAlloc_v2")[0]["origin"]) == ("", "a cell, line 1")


def test_a_number_outlives_the_calls_that_are_dropped(guard):
    churn = f"for _ in range(20000): {ALLOCATE}, cuda.cuMemFree_v2(word)"
    job = run_kernel(guard, "3.12", f"run(2, {ALLOCATE!r}), run(3, {churn!r})", "--max-trace 64K")
    assert job.process["dropped_calls"] > 0
    assert "cell 2, line 1" in output_of("report", job.traces)


def test_the_numbers_may_change_while_a_hook_reads_them(guard):
    job = run_kernel(guard, "3.12", f"""
def shuffle():
    while not done:
        numbers.update((str(n), n) for n in range(1000, 1300))
        [numbers.pop(name) for name in list(numbers) if name.isdigit()]
done = False
sys.setswitchinterval(1e-5)
thread = threading.Thread(target=shuffle)
thread.start()
for number in range(2, 300): run(number, {ALLOCATE!r})
done = True
""")  # fmt: skip
    for number, call in enumerate(job.own_calls("cuMemAlloc_v2"), 2):
        assert call["origin"] in (f"cell {number}, line 1", "a cell, line 1")

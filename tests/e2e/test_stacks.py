"""Verdicts name the user's own line."""

import shutil
import textwrap

import pytest
from compiling import PlainDriver
from support import HOSTS, ROOT, Job, environment, execute

NATIVE = HOSTS / "native"
VERSIONS = ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14"]

PACKAGE = """
import ctypes
cuda, cudnn = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libcudnn.so.9")
def start():
    context = ctypes.c_void_p()
    cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), cuda.cuCtxSetCurrent(context)
def allocate(mib):
    return cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(mib << 20))
def convolve():
    return cudnn.cudnnCreate(ctypes.byref(ctypes.c_void_p()))
"""


def run_script(guard, tmp_path, version, source, name="train.py", flags=""):
    # A site passes over an installed package only if it is a framework.
    package = tmp_path / "site-packages/keras"
    package.mkdir(parents=True, exist_ok=True)
    (package / "framework.py").write_text(PACKAGE)
    (tmp_path / name).write_text(textwrap.dedent(source).lstrip())
    python = environment(f"python-{version}") / "bin/python"
    return guard.run([python, "-B", "-X", "utf8", tmp_path / name, "--secret"], flags, PYTHONPATH=package)


TRAIN = """
    import framework
    def größen():
        for mib in (1, 2):
            yield framework.allocate(mib)
        yield framework.allocate(5500)
    framework.start()
    list(größen())
    raise SystemExit(framework.convolve() != 0)
"""


@pytest.mark.parametrize("version", VERSIONS)
def test_the_python_line(guard, tmp_path, version):
    job = run_script(guard, tmp_path, version, TRAIN, "训练 🚀.py")
    job.verdict("pool-preallocation")
    assert "in one allocation, at 训练 🚀.py:5." in job.said
    assert "The call was made at 训练 🚀.py:8." in job.said
    assert [(frame["function"], frame["line"]) for frame in job.unrecovered[0]["stack"]["python"]] == [
        ("convolve", 10),
        ("<module>", 8),
    ]
    assert [call["origin"][-2:] for call in job.own_calls("cuMemAlloc_v2")] == [":4", ":4", ":5"]
    assert (job.process["program"], job.process["script"]) == ("python", "训练 🚀.py")


@pytest.mark.parametrize("version", ["3.7", "3.14t"])
def test_an_interpreter_with_another_layout_gets_no_python_stack(guard, tmp_path, version):
    job = run_script(guard, tmp_path, version, TRAIN)
    job.verdict("pool-preallocation")
    assert job.unrecovered[0]["stack"]["python"] == []


@pytest.mark.parametrize(("which", "native", "python"), [("none", 0, 0), ("native", 1, 0), ("python", 0, 1)])
def test_the_stacks_setting(guard, tmp_path, which, native, python):
    stack = run_script(guard, tmp_path, "3.12", TRAIN, flags=f"--stacks {which}").unrecovered[0]["stack"]
    assert (bool(stack["native"]), bool(stack["python"])) == (native, python)


@pytest.mark.parametrize("version", VERSIONS)
def test_code_that_is_compiled_and_freed_again_keeps_its_own_name(guard, tmp_path, version):
    job = run_script(guard, tmp_path, version, """
        import framework
        framework.start()
        for cell in range(50):
            exec(compile("\\n" * (cell % 3) + "framework.allocate(1)", f"cell{cell // 5:02}.py", "exec"))
    """).ok()  # fmt: skip
    assert [call["origin"] for call in job.own_calls("cuMemAlloc_v2")] == [
        f"cell{i // 5:02}.py:{i % 3 + 1}" for i in range(50)
    ]


@pytest.mark.parametrize("version", ["3.8", "3.12", "3.14"])
def test_a_hook_never_waits_for_the_gil(guard, tmp_path, version):
    """The main thread holds the GIL while it waits for a worker that allocates, as does a thread Python never saw."""
    job = run_script(guard, tmp_path, version, f"""
        import ctypes, threading, time, framework
        echo = ctypes.CDLL("{HOSTS}/libecho.so")
        holding_the_gil = ctypes.PyDLL("{HOSTS}/libplugin.so")
        released = ctypes.CDLL("{HOSTS}/libplugin.so")
        worker = threading.Thread(target=lambda: released.allocate_when_asked())
        worker.start()
        time.sleep(0.2)
        holding_the_gil.ask_and_wait()
        worker.join()
        def forever():
            while True:
                echo.cudaMalloc(None, 0)
        threading.Thread(target=forever, daemon=True).start()
        time.sleep(0.05)
    """).ok()  # fmt: skip
    origins = {call["args"]["bytes"]: call["origin"] for call in job.own_calls("cudaMalloc")}
    assert origins[2] == "train.py:5"
    assert "plugin.cpp" in origins[3]


def test_native_frames_are_named_afterwards_and_never_wrongly(guard, tmp_path):
    program = shutil.copy(NATIVE, tmp_path)
    source = (ROOT / "tests/hosts/native.cpp").read_text().splitlines()
    line = next(number for number, text in enumerate(source, 1) if text.endswith("// the greedy line"))
    job = guard.run([program, "greedy"])
    assert "at native+0x" in job.said
    assert f"take_the_card() (native.cpp:{line})" in job.verdict("pool-preallocation")
    for replace in (lambda: shutil.copy(HOSTS / "real-static", program), (tmp_path / "native").unlink):
        replace()
        assert "at native+0x" in Job(execute(["true"]), job.traces).unrecovered[0]["evidence"][0]


EMBEDDING_SERVER = r"""
int main(int count, char** words) {
    long block;
    cuMemAlloc_v2(&block, 512);
    void* python = dlopen(words[1], RTLD_NOW | RTLD_GLOBAL);
    cuMemAlloc_v2(&block, 512);
    ((void (*)(void))dlsym(python, "Py_Initialize"))();
    return ((int (*)(const char*))dlsym(python, "PyRun_SimpleString"))(words[2]);
}
"""


def test_a_python_that_is_loaded_after_the_first_call_gets_its_frames(tmp_path):
    prefix, plain = environment("python-3.12"), PlainDriver(tmp_path)
    (tmp_path / "handler.py").write_text(
        "from ctypes import *\nCDLL(None).cuMemAlloc_v2(byref(c_long()), c_long(512))\n"
    )
    command = [plain.program(EMBEDDING_SERVER), prefix / "lib/libpython3.12.so.1.0", "import handler"]
    job = plain.preloaded(command, PYTHONHOME=prefix, PYTHONPATH=tmp_path).ok()
    assert job.own_calls("cuMemAlloc_v2")[-1]["origin"] == "handler.py:2"

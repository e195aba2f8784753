"""`cuguard report` as text and as JSON. tests/viewers has the page."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest
from hosts.sim_api import Library, open_driver, out
from reporting import ALLOCATING_LINE, ODD_NAMES, line_with, many_ranks, on_terminal, parts_of, script
from support import DEMO, HOSTS, ROOT, MiB, clean_environment, cuguard, output_of


def text_of(job, *flags):
    return output_of("report", job.traces, *flags)


def allocate(cuda, mib):
    return cuda.get("cuMemAlloc_v2", mib * MiB)


def use_two_libraries_then_fail():
    cuda = open_driver()
    Library("libcublas.so.12").get("cublasCreate_v2")
    Library("libcusparse.so.12").get("cusparseCreate")
    allocate(cuda, 5000)
    sys.exit(Library("libcudnn.so.9").cudnnCreate(out()) != 0)


OWN = {"Allocations": 5000, "cuBLAS handles": 100, "cuSPARSE handles": 10}


@pytest.mark.parametrize("inner", ["yes", "no"])
def test_the_parts_are_the_cards_own_figures(guard, inner):
    job = guard.run(use_two_libraries_then_fail, card=f"6gb,others=300M,context=150M,inner-visible={inner}")
    (failure,) = job.unrecovered
    assert parts_of(failure["memory"]) == {**OWN, "Context and code": 150, "Other processes": 300}
    assert parts_of(job.process["gpus"][0]["at_peak"]) == {**OWN, "Context and other processes": 450}


@pytest.mark.parametrize("nvml", ["absent", "foreign-pids", "empty"])
def test_without_nvml_the_context_is_not_told_from_other_processes(guard, nvml):
    job = guard.run(use_two_libraries_then_fail, card=f"6gb,others=300M,context=150M,nvml={nvml}")
    assert parts_of(job.unrecovered[0]["memory"]) == {**OWN, "Context and other processes": 450}


def destroy_a_handle_then_peak():
    cuda = open_driver()
    cudnn = Library("libcudnn.so.9")
    assert cudnn.cudnnDestroy(cudnn.get("cudnnCreate")) == 0
    allocate(cuda, 1000)
    cuda.get("cuMemGetInfo_v2", None)


def test_what_a_library_keeps_after_its_handle_is_still_its_own(guard):
    job = guard.run(destroy_a_handle_then_peak).ok()
    peak = parts_of(job.process["gpus"][0]["at_peak"])
    assert peak == {"Allocations": 1000, "cuDNN handles": 512, "Context and other processes": 311}


def peak_then_destroy_a_handle():
    cuda = open_driver()
    cudnn = Library("libcudnn.so.9")
    allocate(cuda, 1000)
    assert cudnn.cudnnDestroy(cudnn.get("cudnnCreate")) == 0
    cuda.get("cuMemGetInfo_v2", None)


def test_what_a_handle_of_the_peak_leaves_behind_is_not_counted_twice(guard):
    job = guard.run(peak_then_destroy_a_handle, card="6gb,inner-visible=no").ok()
    peak = parts_of(job.process["gpus"][0]["at_peak"])
    assert peak == {"Allocations": 1000, "cuDNN handles": 520, "Context and other processes": 311}


def fail_with_managed_memory():
    cuda = open_driver()
    cuda.get("cuMemAllocManaged", 8000 * MiB, 1)
    allocate(cuda, 5200)
    sys.exit(Library("libcudnn.so.9").cudnnCreate(out()) != 0)


def test_memory_that_is_not_on_the_card_is_taken_off(guard):
    memory = guard.run(fail_with_managed_memory).unrecovered[0]["memory"]
    assert memory["used_bytes"] == 5511 * MiB
    assert parts_of(memory)["Asked for, but not on the card"] < 0


def test_one_screen_has_the_verdict_the_parts_and_the_sites(guard, tmp_path):
    text = text_of(guard.run(script(tmp_path)))
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert lines[0].startswith("python train.py (pid") and lines[0].endswith("on a simulated card")
    assert lines[2].startswith("cudnnCreate failed with") and lines[3].startswith("cause: ")
    for line in ["peak failure never freed", "5500 MiB 5200 MiB Allocations", "- 211 MiB Other processes"]:
        assert line in lines, text
    assert f"5500 MiB 5200 MiB 5200 MiB train.py:{ALLOCATING_LINE} 1 allocation" in lines
    assert len(lines) <= 24


@pytest.mark.parametrize(("build", "mark"), [("c", "// plain C"), ("c++", "// C++"), ("c++-O2", "// C++")])
def test_a_program_with_debug_information_has_its_function_file_and_line_named(guard, build, mark):
    line = line_with(mark, ROOT / "tests/hosts/fill.c")
    text = text_of(guard.run([HOSTS / f"fill-{build}"]))
    assert re.search(rf"5250 MiB  fill_card \(fill\.c:{line}\)  21 allocations", text), text


def give_up_by_itself(status):
    allocate(open_driver(), 3000)
    sys.exit(status)


def test_a_job_that_failed_by_itself_is_told_what_cuguard_cannot_see(guard):
    failed, healthy = (text_of(guard.run([give_up_by_itself, status])) for status in (1, 0))
    assert "No GPU call failed." in failed and "own pool (3000 MiB here)" in failed and "batch" in failed
    assert "No GPU call failed." in healthy and "batch" not in healthy
    assert "Free memory was never read" in healthy


def test_a_trace_of_the_first_release_is_said_to_lack_its_tensors():
    text = output_of("report", ROOT / "tests/fixtures/example.trace")
    assert "TensorFlow's pool was not seen, because the trace has format 1" in text


def try_too_much_first():
    cuda = open_driver()
    for _ in range(3):
        assert cuda.cuMemAlloc_v2(out(), 9000 * MiB) != 0
    for _ in range(100_000):
        cuda.cuMemFree_v2(allocate(cuda, 1))


def test_recovered_failures_interventions_and_caveats_are_listed(guard):
    text = text_of(guard.run(try_too_much_first, "--growth --max-trace 1M").ok())
    assert "No GPU call failed for good." in text
    assert re.search(r"Recovered: cuMemAlloc_v2 failed .*, 3 times; cause: request-too-large", text)
    assert "cuguard set TF_FORCE_GPU_ALLOW_GROWTH=true" in text
    assert "dropped to stay within --max-trace" in text


def test_a_create_that_has_not_returned_shows_as_such(guard, tmp_path):
    traces = guard.new_traces()
    command = guard.command(script(tmp_path, mib=100), "--exec --retry 2min", "6gb,others=5400M", traces)
    with subprocess.Popen(command, env=clean_environment(), stderr=subprocess.DEVNULL) as process:
        try:
            while "waiting" not in (text := cuguard("report", traces).stdout):
                assert process.poll() is None
                time.sleep(0.05)
            assert "is still running" in text and re.search(r"cudnnCreate at train.py:\d+ has not returned", text)
            (running,) = json.loads(output_of("report", "--json", traces))["processes"]
            assert running["creates_under_way"] == ["cudnnCreate"]
        finally:
            process.send_signal(signal.SIGKILL)
    assert "cudnnCreate never returned" in output_of("report", traces)


def allocate_from_ten_files_on_three_gpus():
    files = [compile("cuda.cuMemAlloc_v2(out(), size)", f"site{size}.py", "eval") for size in range(1, 11)]
    for device in range(3):
        cuda = open_driver(device)
        for size, code in enumerate(files, 1):
            library = {"cuda": cuda.dll, "out": out, "size": size * (device + 1) * MiB}
            assert eval(code, library) == 0


def test_the_rest_is_summed_unless_all_is_asked_for(guard):
    job = guard.run(allocate_from_ten_files_on_three_gpus, card="6gb,gpus=3").ok()
    short, long = text_of(job), text_of(job, "--all")
    assert re.search(r"63 MiB +63 MiB +6 more call sites", short) and "site1.py" not in short
    assert re.search(r"GPU 0 .* at its peak: Allocations 55 MiB", short)
    assert long.count("site1.py") == 3 and "more call sites" not in long


def test_colour_is_for_terminals_that_want_it(guard):
    job = guard.run([DEMO])
    plain = text_of(job)
    assert "\x1b" not in plain
    assert "\x1b[31m" in on_terminal("report", job.traces)[1]
    for variables in [{"NO_COLOR": "1"}, {"TERM": "dumb"}]:
        assert on_terminal("report", job.traces, **variables) == (0, plain.replace("\n", "\r\n"))


@pytest.mark.parametrize("name", ODD_NAMES)
def test_an_odd_script_name_stays_text(guard, tmp_path, name):
    raw, shown = ODD_NAMES[name]
    job = guard.run(script(tmp_path, raw))
    assert job.process["script"] == shown
    where = job.unrecovered[0]["memory"]["sites"][0]["where"]
    assert where == f"{shown}:{ALLOCATING_LINE}"
    for text in [on_terminal("report", job.traces, NO_COLOR=1)[1], output_of("dump", job.traces)]:
        assert shown in text and where in text
        assert all(line.isprintable() for line in text.splitlines())


def test_a_thousand_ranks_give_one_screen_that_starts_with_the_first_failure(guard):
    run = many_ranks(guard, 1024, first=1517)
    text = output_of("report", run)
    assert text.startswith("First to fail: rank 1517, cause: pool-preallocation."), text
    assert text.count("cudnnCreate failed") == 1
    assert "The same in 1023 more processes: ranks 1000-1516, 1518-2023." in text
    assert len(text.splitlines()) < 50
    rows = re.findall(r"^ +(\d+) +\d+ .* pool-preallocation$", output_of("report", run, "--all"), re.MULTILINE)
    assert rows[0] == "1517" and len(set(rows)) == 1024
    assert json.loads(output_of("report", "--json", run))["failures"][0]["rank"] == 1517


def launch_ranks(commands):
    for rank, command in enumerate(commands):
        subprocess.run(command, env={**os.environ, "RANK": str(rank)})


def test_healthy_ranks_follow_the_failed_ones(guard, tmp_path):
    commands = [[str(word) for word in script(tmp_path, mib=mib)] for mib in (100, 100, 5200, 100, 5200)]
    text = text_of(guard.run([launch_ranks, commands], "--growth"))
    assert "GPU calls failed in 2 of 5 processes" in text and "The same in 1 more process: rank 4." in text
    assert re.findall(r"^ +(\d) +\d+ .* exited", text, re.MULTILINE) == ["2", "4", "0", "1", "3"]
    assert text.count("cuguard set TF_FORCE_GPU_ALLOW_GROWTH=true [ranks 0-4]") == 1


def test_a_page_is_not_written_over_a_trace_or_into_nothing(guard, tmp_path):
    job = guard.run([DEMO])
    (trace,) = job.files
    before = trace.read_bytes()
    for target, why in [(trace, "is a trace"), (tmp_path / "no/page.html", "No such file"), ("/dev/full", "No space")]:
        result = cuguard("report", job.traces, "--html", target)
        assert result.returncode == 2 and why in result.stderr
    assert trace.read_bytes() == before


def test_perfettos_format_is_not_written_to_a_terminal(guard):
    status, text = on_terminal("dump", "--format", "Perfetto", guard.run([DEMO]).traces)
    assert status == 2 and "binary" in text

"""Settings, as flags and as variables."""

import re
import stat

import pytest
from support import DEMO, HOSTS, ROOT, SHIM, cuguard, execute

GROWTH = ["TF_FORCE_GPU_ALLOW_GROWTH", "XLA_PYTHON_CLIENT_PREALLOCATE", "FLAGS_allocator_strategy"]


def seen(*flags, names=GROWTH, **variables):
    script = "; ".join(f'echo "${{{name}-unset}}"' for name in names)
    return cuguard("run", *flags, "--", "sh", "-c", script, **variables).stdout.split()


def test_the_demo_fails_with_the_diagnosis_and_passes_with_fix(guard):
    assert guard.bare([DEMO]).returncode == 1
    for failed in (guard.run([DEMO]), guard.preloaded([DEMO])):
        assert failed.returncode == 1
        assert "5100 MiB of this 5911 MiB card" in failed.verdict("pool-preallocation")
        assert failed.report["simulated"] is True
    for cured in (
        guard.run([DEMO], "--fix"),
        guard.run([DEMO], "--growth"),
        guard.preloaded([DEMO], CUGUARD_FIX="Yes"),
    ):
        assert (cured.ok().said, cured.report["failures"]) == ("", [])
        assert "TF_FORCE_GPU_ALLOW_GROWTH" in [done["kind"] for done in cured.process["interventions"]]


def test_growth_sets_each_switch_and_a_setting_beside_fix_wins():
    assert seen("--growth") == seen("--fix") == ["true", "false", "auto_growth"]
    assert seen() == seen("--fix", "--no-growth") == seen("--fix", CUGUARD_GROWTH="off") == ["unset"] * 3
    assert seen("--fix", CUGUARD_DISABLE="1") == ["unset"] * 3


def test_a_valid_choice_stands_and_an_ignored_spelling_is_repaired():
    valid = ["false", "true", "naive_best_fit"]
    assert seen("--fix", **dict(zip(GROWTH, valid))) == valid
    assert seen("--fix", **dict(zip(GROWTH, ["True", "FALSE", ""]))) == ["true", "false", "auto_growth"]


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--reserve=512", "--reserve: '512' has no unit"),
        ("--retry=soon", "--retry: 'soon' does not start with a number"),
        ("--limit=150%", "more than the whole card"),
        ("--max-trace=1K", "less than 64 KiB"),
        ("--stacks=some", "not one of: none native python all"),
        ("--sim=size=6", "no unit"),
        ("--fxi", "--fxi"),
    ],
)
def test_run_refuses_a_bad_value_before_it_starts_anything(flag, words):
    result = cuguard("run", flag, "--", "echo", "started")
    assert (result.returncode, result.stdout) == (125, "")
    assert words in result.stderr


def test_the_library_names_a_bad_value_once_and_runs_on():
    result = execute(
        ["sh", "-c", "/bin/true; /bin/echo on"], LD_PRELOAD=SHIM, CUGUARD_FIX="ture", CUGUARD_GROTH="\x1b[2J"
    )
    assert (result.returncode, result.stdout) == (0, "on\n")
    assert sorted(line.split()[1] for line in result.stderr.splitlines()) == ["CUGUARD_FIX:", "CUGUARD_GROTH"]


def test_log_levels_and_the_log_file(guard, tmp_path):
    assert guard.run([DEMO], "--log off").said == ""
    info = guard.run([DEMO], "--fix --log INFO").said
    assert "set TF_FORCE_GPU_ALLOW_GROWTH=true" in info
    assert "cudnnCreate(" in info
    assert "cuMemAlloc" not in info
    job = guard.run([DEMO], "--log trace --log-file demo-%p.log", cwd=tmp_path)
    logged = (tmp_path / f"demo-{job.process['pid']}.log").read_text()
    assert job.said == ""
    assert f"bytes={5100 << 20}) = CUDA_SUCCESS" in logged
    assert "cause: pool-preallocation" in logged


def test_with_no_output_there_is_a_verdict_and_no_file(tmp_path):
    result = cuguard("run", "--sim", "6gb", "-o", "None", DEMO, TMPDIR=tmp_path, cwd=tmp_path)
    assert "cause: pool-preallocation" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_disabled_it_only_forwards(guard):
    job = guard.preloaded([HOSTS / "native", "greedy"], CUGUARD_DISABLE="1", CUGUARD_FIX="1")
    assert (job.returncode, job.said, job.files) == (1, "", [])


def test_traces_are_private_and_hold_no_arguments_or_other_variables(guard):
    job = guard.run([HOSTS / "native", "greedy", "--token=hunter2"], API_KEY="swordfish", CUDA_VISIBLE_DEVICES="0")
    (trace,) = job.files
    assert (stat.S_IMODE(trace.stat().st_mode), stat.S_IMODE(trace.parent.stat().st_mode)) == (0o600, 0o700)
    assert not re.search(b"hunter2|swordfish|API_KEY", trace.read_bytes())
    assert b"CUDA_VISIBLE_DEVICES" in trace.read_bytes()


def test_the_manual_has_every_setting():
    manual = (ROOT / "docs/settings.md").read_text()
    name = re.compile(r"CUGUARD_[A-Z_]+|--[a-z-]+")
    names = set(name.findall(cuguard("run", "--help").stdout)) - {"--help"}
    assert len(names) > 20
    # Whole names, since --log is a part of --log-file.
    assert names - set(name.findall(manual)) == set()

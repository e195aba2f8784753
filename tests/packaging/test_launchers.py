"""Real launchers on loopback, and a real Jupyter kernel, over the simulated card."""

import json
import os
import re
import shutil

import pytest
from support import CUGUARD, DEMO, Job, cuguard, environment, execute

# Each rank has a GPU of its own. Rank 2 lets its pool take all of that, and waits until the others are through.
RANK = f"""
rank=${{RANK:-$OMPI_COMM_WORLD_RANK}}
export CUDA_VISIBLE_DEVICES=$rank
if [ $rank != 2 ]; then TF_FORCE_GPU_ALLOW_GROWTH=true '{DEMO}' && exec touch done-$rank; fi
until [ -e done-0 -a -e done-1 -a -e done-3 ]; do sleep 0.1; done
exec '{DEMO}'
"""


def launcher(name):
    if name == "mpirun":
        loopback = "--mca oob_tcp_if_include lo --mca btl self --host localhost:4"
        return ["mpirun", "--allow-run-as-root", "--bind-to", "none", *loopback.split(), "-n", 4]
    loopback = "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    return [environment("pypi-torch") / "bin/torchrun", *loopback.split(), "--nproc-per-node", 4, "--no-python"]


@pytest.mark.parametrize("outside", [True, False], ids=["around-the-launcher", "around-each-rank"])
@pytest.mark.parametrize("name", ["mpirun", "torchrun"])
def test_the_report_of_four_ranks_starts_with_the_one_that_failed(tmp_path, name, outside):
    traces = tmp_path / "traces"
    guard = [CUGUARD, "run", "-o", traces, "--sim", "6gb,gpus=4", "--"]
    start = [*guard, *launcher(name)] if outside else [*launcher(name), *guard]
    # A network of its own has nothing but loopback.
    offline = ["unshare", "--net", "sh", "-ec", 'busybox ip link set lo up; exec "$@"', "-"]
    job = Job(execute([*offline, *start, "sh", "-c", RANK], cwd=tmp_path), traces)
    assert job.returncode != 0
    assert len(list(traces.iterdir())) == 1, job
    ranks = [process["rank"] for process in job.report["processes"] if process["program"] == "demo"]
    assert sorted(ranks) == [0, 1, 2, 3]
    job.verdict("pool-preallocation")
    text = cuguard("report", traces).stdout
    assert re.search(r"rank (\d+)", text)[1] == "2"
    assert "pool-preallocation" in "".join(text.splitlines()[:6])


def test_equal_pids_on_one_volume_do_not_collide(guard):
    traces = guard.new_traces()
    for rank in range(3):
        alone = ["unshare", "--pid", "--fork", "--mount-proc", *guard.command([DEMO], "--fix --exec", traces=traces)]
        job = Job(execute(alone, CUGUARD_RUN="job", RANK=rank), traces).ok()
    assert sorted((process["pid"], process["rank"]) for process in job.report["processes"]) == [(1, 0), (1, 1), (1, 2)]


def test_a_setuid_program_runs_with_one_line(guard):
    program = shutil.copy("/usr/bin/id", guard.directory / "id")
    os.chown(program, 65534, 0)
    os.chmod(program, 0o4755)
    job = guard.run([program, "-u"], card=None).ok()
    assert job.stdout == "65534\n"
    assert job.stderr == f"cuguard: {program} is setuid, setgid or has file capabilities, so it runs without cuguard\n"


@pytest.mark.parametrize("fix", [False, True])
def test_a_jupyter_cell_shows_the_verdict_or_is_cured(tmp_path, fix):
    python = environment("jupyter") / "bin/python"
    # Under pytest, ipykernel would not capture its stderr.
    home = {"HOME": tmp_path, "XDG_DATA_HOME": None, "TMPDIR": tmp_path, "PYTEST_CURRENT_TEST": None}
    added = cuguard("jupyter", "--sim", "6gb", "--python", python, *(["--fix"] if fix else []), **home)
    assert added.returncode == 0, added.stderr
    result = execute([python, os.path.dirname(__file__) + "/notebook.py", "cuguard"], **home)
    assert result.returncode == 0, result.stderr
    cell = json.loads(result.stdout)
    assert cell["status"] == ("ok" if fix else "error")
    assert ("cuguard: cause: pool-preallocation" in cell["stderr"]) != fix


def test_a_python_without_ipykernel_is_refused(tmp_path):
    result = cuguard("jupyter", "--python", environment("dist") / "bin/python", JUPYTER_DATA_DIR=tmp_path)
    assert (result.returncode, "pip install ipykernel" in result.stderr, list(tmp_path.iterdir())) == (2, True, [])

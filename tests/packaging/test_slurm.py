"""A real Slurm of one node, in namespaces of its own, whose temporary directory is lost when the job has ended."""

import json
import os

from support import CUGUARD, DEMO, cuguard, execute

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost
AuthInfo=socket={0}/munge
StateSaveLocation={0}
SlurmdSpoolDir={0}/spool
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd.pid
ProctrackType=proctrack/pgid
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 State=UNKNOWN
PartitionName=all Nodes=localhost Default=YES
"""
# When this shell ends, so does everything in its pid namespace.
CLUSTER = """
busybox ip link set lo up
busybox ip address add 127.0.0.2/8 dev lo  # Slurm resolves no name on a host that has only 127.0.0.1
hostname localhost
mount -t tmpfs none "$TMPDIR"
mungekey --keyfile "$PWD/key"
munged --force --key-file "$PWD/key" --socket "$PWD/munge" --pid-file "$PWD/munged.pid" --log-file "$PWD/munged.log" \\
    --seed-file "$PWD/seed"
slurmctld -L "$PWD/slurmctld.log"
slurmd -N localhost -L "$PWD/slurmd.log"
until [ "$(sinfo --noheader --format %t)" = idle ]; do sleep 0.2; done
cd project
sbatch --wait --ntasks 4 job.sh || ls "$TMPDIR"/cuguard-*
"""
JOB = f"""#!/bin/sh
srun '{CUGUARD}' run --fix --sim 6gb -- '{DEMO}'
srun '{CUGUARD}' run --sim 6gb -- sh -c '[ $SLURM_PROCID = 2 ] || export CUGUARD_FIX=1; exec "$0"' '{DEMO}'
"""


def test_each_step_is_a_run_and_the_failed_rank_is_kept(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (tmp_path / "tmp").mkdir()
    (tmp_path / "slurm.conf").write_text(CONFIGURATION.format(tmp_path))
    (project / "job.sh").write_text(JOB)
    alone = ["unshare", "--net", "--uts", "--pid", "--kill-child", "--mount-proc", "sh", "-ec", CLUSTER]
    variables = {"SLURM_CONF": tmp_path / "slurm.conf", "TMPDIR": tmp_path / "tmp"}
    result = execute(alone, cwd=tmp_path, PATH=f"{os.environ['PATH']}:/usr/sbin", **variables)
    assert result.stdout.splitlines()[1:] == ["slurm-1.0", "slurm-1.1"], result.stderr

    (kept,) = project.glob("cuguard-*")
    assert f"details: cuguard report {kept}" in (project / "slurm-1.out").read_text()
    report = json.loads(cuguard("report", "--json", kept).stdout)
    assert [process["rank"] for process in report["processes"]] == [2]
    assert [failure["cause"] for failure in report["failures"]] == ["pool-preallocation"]

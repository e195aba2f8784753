"""What `cuguard run` says when its library cannot get into the program."""

import shlex
import shutil

import pytest
from support import BUILD, DEMO


@pytest.fixture
def stand_ins(tmp_path):
    """A path on which docker and its like start their last word with an empty environment."""
    for name in ["docker", "podman", "sudo", "ssh"]:
        (tmp_path / name).write_text('#!/bin/bash\nexec -c "${@: -1}"\n')
        (tmp_path / name).chmod(0o755)
    (tmp_path / "job.sh").write_text("#!/bin/sh\n# sudo is not needed\nset -e\nA=1 docker run --rm \\\n image false\n")
    (tmp_path / "job.sh").chmod(0o755)
    return {"PATH": f"{tmp_path}:/usr/bin:/bin", "cwd": tmp_path}


@pytest.mark.parametrize(
    ("flags", "command", "way"),
    [
        ("", "docker run image false", "cuguard container --fix -- docker run"),
        ("--fix", "podman container run image true", "cuguard container --fix -- podman run"),
        ("--fix --exec", "docker run image true", "cuguard container"),
        ("", "docker compose up false", "docs/containers.md"),
        ("--fix", "timeout 60 env A=b sudo true", "sudo /path/to/cuguard run"),
        ("", "sudo docker run image false", "cuguard container"),
        ("", "ssh host false", "ssh HOST cuguard run"),
        ("", "env -i false", "env -i /path/to/cuguard run"),
        ("", "bash -ec 'cd . && sudo false'", "sudo /path/to/cuguard run"),
        ("", "./job.sh", "cuguard container"),
        ("", "sh job.sh", "cuguard container"),
    ],
)
def test_one_line_names_the_way_that_works(guard, stand_ins, flags, command, way):
    job = guard.run(shlex.split(command), flags, **stand_ins)
    assert job.returncode == (0 if command.endswith("true") else 1)
    (line,) = job.said.splitlines()
    assert way in line


@pytest.mark.parametrize(
    ("flags", "command"),
    [
        ("", "docker run image true"),
        ("--fix", "true"),
        ("--fix", "docker ps true"),
        ("--fix", "echo sudo docker run"),
        ("--fix", "sudo /opt/bin/cuguard run -- true"),
        ("--fix --log off", "sudo true"),
        ("--fix", f"sh -c 'sudo true; {DEMO}'"),
        ("", "false"),
    ],
)
def test_nothing_is_said_without_evidence(guard, stand_ins, flags, command):
    job = guard.run(shlex.split(command), flags, **stand_ins)
    assert (job.returncode, job.said) == (int(command == "false"), "")


def test_a_static_program_is_named_and_its_children_are_covered(guard, tmp_path):
    # Away from the rest of cuguard, the entrypoint is just a static program that starts its arguments.
    static = shutil.copy(BUILD / "lib/cuguard/entrypoint", tmp_path / "static")
    job = guard.run([static, DEMO], "--fix").ok()
    assert job.said.startswith(f"cuguard: {static} is statically linked, so it runs without cuguard")
    assert job.process["program"] == "demo"


def test_the_entrypoint_takes_flags_or_just_a_command(guard):
    entrypoint = BUILD / "lib/cuguard/entrypoint"
    assert "cause: pool-preallocation" in guard.bare([entrypoint, DEMO]).said
    assert "The model trains" in guard.bare([entrypoint, "--fix", "--", DEMO]).ok().stdout

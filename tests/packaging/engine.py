"""A podman with a store of its own and no network, and images that are built from this machine's files."""

import re
import shutil
import subprocess
from pathlib import Path

from support import DEMO, execute

CONFIGURATION = """
[containers]
netns = "none"
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
pull_policy = "never"
tmp_dir = "{0}/state"
[network]
network_config_dir = "{0}/networks"
"""
STORAGE = """
[storage]
driver = "vfs"
graphroot = "{0}/store"
runroot = "{0}/run"
"""


class Engine:
    def __init__(self, directory):
        self.directory = directory
        (directory / "containers.conf").write_text(CONFIGURATION.format(directory))
        (directory / "storage.conf").write_text(STORAGE.format(directory))
        (directory / "config.json").write_text("{}")
        self.variables = {
            "CONTAINERS_CONF": directory / "containers.conf",
            "CONTAINERS_STORAGE_CONF": directory / "storage.conf",
            "DOCKER_HOST": f"unix://{directory}/socket",
            "DOCKER_CONFIG": directory,
            "DOCKER_CONTEXT": None,
        }

    def execute(self, *command, **options):
        return execute(command, **self.variables, **options)

    def podman(self, *arguments):
        result = self.execute("podman", *arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def build(self, name, lines, files=()):
        """`files` are pairs of a path here and one in the image."""
        context = self.directory / "contexts" / name
        (context / "root").mkdir(parents=True)
        for source, target in files:
            path = context / "root" / str(target).lstrip("/")
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, path)
        (context / "Dockerfile").write_text("\n".join([lines[0], "COPY root /", *lines[1:]]))
        self.podman("build", "--pull-never", "--tag", name, context)


def glibc_files():
    """The demo and a few of this system's programs, with their libraries."""
    programs = ["/bin/dash", "/usr/bin/printf", "/bin/sleep", "/usr/bin/env", "/usr/bin/truncate"]
    needed = set(re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", DEMO, *programs], text=True)))
    directory = next(Path(path).parent for path in needed if path.endswith("libc.so.6"))
    needed |= {f"{directory}/lib{name}" for name in ["m.so.6", "dl.so.2", "rt.so.1", "pthread.so.0"]}
    needed.add(f"{directory}/ld-linux-x86-64.so.2")  # for the simulated card, which loads it again by name
    return [(DEMO, "/app/demo"), *((path, path) for path in [*programs, *needed])]

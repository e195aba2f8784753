"""Fills the wheel with an installed prefix, which pip unpacks over the environment's own: no Python code is shipped."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface  # type: ignore[import-not-found]


def platform_of(prefix: Path) -> str:
    """A build with the system's compiler needs the system's libraries, and so makes no manylinux promise."""
    binaries = [prefix / "bin/cuguard", *(path for path in prefix.glob("lib/**/*") if path.is_file())]
    needed = [int(minor) for path in binaries for minor in re.findall(rb"\0GLIBC_2\.(\d+)", path.read_bytes())]
    return "manylinux_2_17_x86_64" if max(needed) <= 17 else "linux_x86_64"


class PrefixHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        prefix = Path(self.root, os.environ.get("STAGED_PREFIX", "build/wheel"))
        if "STAGED_PREFIX" not in os.environ:
            shutil.rmtree(prefix, ignore_errors=True)
            subprocess.run(["make", "install", "DESTDIR=", f"PREFIX={prefix}"], cwd=self.root, check=True)
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_of(prefix)}"
        build_data["shared_scripts"] = {str(path): path.name for path in prefix.glob("bin/*")}
        files = [path for part in ("lib", "share") for path in (prefix / part).rglob("*") if path.is_file()]
        build_data["shared_data"] = {str(path): str(path.relative_to(prefix)) for path in files}

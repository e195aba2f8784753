"""Unpacks what `make gpu-kit` made, away from the checkout, and runs it."""

import json
import sys

from support import BUILD, execute

ARCHIVE = BUILD / "cuguard-gpu-kit.tar.gz"


class Kit:
    def __init__(self, directory):
        self.directory = directory
        assert execute(["tar", "-xzf", ARCHIVE], cwd=directory).returncode == 0
        self.root = directory / "cuguard-gpu-kit"
        self.command = [sys.executable, self.root / "gpu-check"]

    def run(self, *arguments, **variables):
        return execute([*self.command, *arguments], cwd=self.directory, timeout=280, **variables)

    @property
    def results(self):
        return json.loads((self.directory / "gpu-check.json").read_text())

    @property
    def checks(self):
        return {check["name"]: check for check in self.results["checks"]}

    def named(self, *results):
        return {name for name, check in self.checks.items() if check["result"] in results}

"""Runs `cuguard replay` and reads its answer."""

import json
import shlex

from support import cuguard


class Replay:
    def __init__(self, path, flags="", **variables):
        result = cuguard("replay", "--json", *shlex.split(flags), *([path] if path else []), **variables)
        assert result.returncode in (0, 1), result.stderr
        self.returncode, self.json = result.returncode, json.loads(result.stdout)
        self.differences = self.json["differences"]
        self.unknowns = "\n".join(self.json["unknowns"])
        self.failures = [failure for failure in self.json["failures"] if not failure["recovered"]]
        assert self.returncode == bool(self.failures) == (self.json["answer"] != "passes")

    def __repr__(self):
        return json.dumps(self.json, indent=1)

    def size_of(self, call):
        """What the replay asked for, where that is not what the recording did."""
        (only,) = [each for each in self.differences if (each["call"], each["kind"]) == (call, "size")]
        return only["replayed"].partition(" for ")[2]


def assert_comes_back(job, cause):
    """The job failed of `cause`, and so does its replay, at the same call and with no difference."""
    replay = Replay(job.traces)
    recorded = [(f["pid"], f["call"], f["status"], f["cause"], f["count"]) for f in job.unrecovered]
    assert [entry[3] for entry in recorded] == [cause], job
    assert [(f["pid"], f["call"], f["status"], f["cause"], f["count"]) for f in replay.failures] == recorded, replay
    assert replay.failures[0]["replayable"]
    assert replay.differences == []
    return replay

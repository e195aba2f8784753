#!/usr/bin/env python3
"""Checks cuguard, and what it assumes of CUDA, on this machine's first visible GPU. The checks fill the card.

Exits 0 if no check failed, 1 if one did, and 2 if none could be run.
"""

import argparse
import collections
import contextlib
import datetime
import fnmatch
import glob
import json
import os
import platform
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

sys.dont_write_bytecode = True

import checks  # noqa: E402
import framework_checks  # noqa: E402
from jobs import HERE, Ended, Machine  # noqa: E402

CHECKS = checks.CHECKS + framework_checks.CHECKS + checks.LAST_CHECKS
# More than the largest context. NVML does not list the processes of other containers.
MOST_UNEXPLAINED = 1536 << 20


def refuse(reason):
    print(f"gpu-check: {reason}", file=sys.stderr)
    sys.exit(2)


def interpreter(name):
    if not (path := shutil.which(os.path.expanduser(name))):
        raise argparse.ArgumentTypeError(f"{name!r} is not a program")
    return os.path.abspath(path)


def parse_options():
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("names", nargs="*", metavar="CHECK", help="run only these; patterns such as 'torch*' work")
    add("--list", action="store_true", help="name the checks")
    add("-o", "--output", type=Path, default=Path("gpu-check.json"), metavar="FILE", help="default: %(default)s")
    add("--python", type=interpreter, action="append", metavar="EXE", help="where frameworks are; may be repeated")
    add("--sim", metavar="CARD", help="use a simulated card, which tests only the checks themselves")
    add("--prefix", type=Path, default=HERE.parents[1], metavar="DIR", help="where bin/cuguard is")
    add("--process-limit", type=float, default=60, metavar="SECONDS", help="for each process; default: %(default)s")
    add("--time-limit", type=float, default=420, metavar="SECONDS", help="for the whole run; default: %(default)s")
    options = parser.parse_intermixed_args()
    options.prefix = options.prefix.resolve()
    return options


def chosen_checks(patterns):
    def matches(check, pattern):
        return fnmatch.fnmatchcase(check.name.lower(), pattern.strip().lower())

    for pattern in patterns:
        if not any(matches(check, pattern) for check in CHECKS):
            refuse(f"there is no check {pattern!r}; --list names them")
    return [check for check in CHECKS if any(matches(check, pattern) for pattern in patterns or ["*"])]


def compute_jobs(machine):
    """The pids of compute processes that are not part of a desktop, once our own last one has had time to go."""
    for _ in range(3):
        nvml = machine.probe("occupants", machine.card["uuid"], record=False).facts
        if not (pids := set(nvml.get("compute", {})) - set(nvml.get("graphics", {}))):
            break
        time.sleep(0.5)
    return ", ".join(sorted(pids)), nvml


def keep_driver_awake():
    """With no device node open, the driver takes seconds to set the GPU up again for each process."""
    for node in glob.glob("/dev/nvidia[0-9]*"):
        with contextlib.suppress(OSError):
            os.open(node, os.O_RDWR)


def find_idle_card(machine):
    survey = machine.probe("survey")
    if "no_gpu" in survey.facts or survey.status != 0:
        refuse(f"no GPU: {survey.facts.get('no_gpu') or 'the search for one ' + survey.ending}")
    card = machine.card = survey.facts
    if card["integrated"] or os.path.exists("/dev/dxg"):
        refuse(f"{card['name']} draws on the host's memory, which the checks would fill")
    if not machine.simulated:
        keep_driver_awake()
    pids, nvml = compute_jobs(machine)
    if pids:
        refuse(f"the checks fill the card, and another job is using it (pid {pids})")
    card["driver"] = nvml.get("driver", "unknown")
    context = machine.probe("context", card["uuid"])
    if "used_bytes" not in context.facts:
        refuse(f"no context can be made on {card['name']}: it {context.ending}")
    unexplained = context.facts["used_bytes"] - sum(nvml.get("graphics", {}).values())
    if unexplained > MOST_UNEXPLAINED:
        refuse(f"the checks fill the card, and another job is using it ({checks.mib(unexplained)} is taken)")


def run_check(check, machine):
    machine.history = []
    began = time.monotonic()
    try:
        if began > machine.deadline:
            raise Ended("FAIL", "not run: the time limit was reached")
        if pids := compute_jobs(machine)[0]:
            raise Ended("FAIL", f"not run: another job has begun to use the card (pid {pids})")
        result, summary = "pass", check.run(machine)
    except Ended as ended:
        result, summary = ended.result, str(ended)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        result, summary = "FAIL", f"the check itself failed, at {Path(place.filename).name}:{place.lineno}: {error!r}"
    return {
        "name": check.name,
        "result": result,
        "summary": summary,
        "meaningless": check.needs_hardware if machine.simulated else "",
        "seconds": round(time.monotonic() - began, 1),
        "processes": [job.details(result in ("FAIL", "unclear")) for job in machine.history],
    }


def save(path, results):
    try:
        path.write_text(json.dumps(results, indent=1) + "\n")
    except OSError as error:
        refuse(f"cannot write {path}: {error.strerror}")


def run_all(chosen, machine, output):
    find_idle_card(machine)
    card = machine.card
    results = {
        "schema": 1,
        "simulated": machine.simulated,
        "date": datetime.date.today().isoformat(),
        "cuguard": machine.start([machine.cuguard, "--version"]).stdout.strip(),
        "system": platform.platform(),
        "card": {key: value for key, value in card.items() if key != "uuid"},
        "complete": False,
        "checks": [],
    }
    save(output, results)
    label = "SIMULATED card, so nothing below is evidence about hardware: " if machine.simulated else ""
    print(f"{label}{card['name']}, {checks.mib(card['total_bytes'])}, driver {card['driver']}, CUDA {card['cuda']}\n")
    width = max(len(check.name) for check in chosen)
    for check in chosen:
        row = run_check(check, machine)
        results["checks"].append(row)
        results["complete"] = check is chosen[-1]
        save(output, results)
        text = "".join(c if c.isprintable() else "?" for c in row["summary"])
        print(f"{row['name']:{width}}  {row['result']:8}  {text}", flush=True)

    counts = collections.Counter(row["result"] for row in results["checks"])
    print(f"\n{', '.join(f'{count} {result}' for result, count in counts.items())}. Details: {output}")
    if meaningless := [row["name"] for row in results["checks"] if row["meaningless"]]:
        print(f"These mean nothing on a simulated card: {' '.join(meaningless)}")
    return 1 if counts["FAIL"] else 0


def main():
    options = parse_options()
    chosen = chosen_checks(options.names)
    if options.list:
        return print("\n".join(check.name for check in chosen))
    cuguard = options.prefix / "bin/cuguard"
    if not os.access(cuguard, os.X_OK):
        refuse(f"{cuguard} cannot be run; build it, or give --prefix")
    if options.sim and "CUGUARD_SIM" not in os.environ:
        plain = ["env", "-u", "LD_PRELOAD", sys.executable, *sys.argv]
        os.execv(cuguard, [cuguard, "run", "--exec", "--sim", options.sim, "--", *plain])

    # A check's processes have a session of their own, and must not be left holding the card.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as directory:
        deadline = time.monotonic() + options.time_limit
        pythons = options.python or [sys.executable]
        machine = Machine(options.prefix, pythons, Path(directory), options.process_limit, deadline)
        return run_all(chosen, machine, options.output)


if __name__ == "__main__":
    sys.exit(main())

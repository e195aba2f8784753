"""The checks. Each takes the Machine, returns a line for the table, and raises Ended unless it passes."""

import json
from functools import partial
from typing import Callable, NamedTuple

from jobs import Ended, expect

MiB = 1 << 20


class Check(NamedTuple):
    name: str
    run: Callable
    # What on the simulated card only repeats that card's own assumptions.
    needs_hardware: str = ""


def mib(size):
    return f"{size / MiB:.0f} MiB"


# What the libraries and the driver do


def handle(name, machine):
    full = machine.probe("recovery", name)
    job = machine.probe("handle_costs", name, flags="").ok()
    costs = job.facts["costs"]
    own = [call for call in job.calls if call["depth"] == 0]
    creates = [(before, call) for before, call in zip(own, own[1:]) if "free_before" in call]
    expect(len(creates) == len(costs), f"cuguard recorded {len(creates)} of {len(costs)} creates")
    before, first = creates[0]
    measured = first["free_before"] - first["free_after"]
    expect(abs(measured - costs[0]) <= 4 * MiB, f"cuguard measured {mib(measured)}, the program {mib(costs[0])}")
    visible = first["live_bytes"] - before["live_bytes"]
    summary = f"first {mib(costs[0])}, of which {mib(visible)} visible; later {mib(costs[-1])}; full card: "

    if "second_status" in full.facts:
        again = full.facts["second_status"]
        summary += f"status {full.facts['status']} at handle {full.facts['made'] + 1}, "
        summary += f"then {again} with room again" if again else "recovers"
    else:
        summary += "no create fails" if full.status == 0 else full.ending
    raise Ended("measured", summary)


def context(machine):
    facts = machine.probe("context", machine.card["uuid"]).ok().facts
    listed = "lists" if facts["own_pid_is_listed"] else "does not list"
    raise Ended("measured", f"{mib(facts['used_bytes'])} in use with one context; NVML {listed} this namespace's pids")


def jit_cache(machine):
    not_a_directory = machine.directory / "not-a-directory"
    not_a_directory.touch()
    job = machine.probe("compile_and_create", CUDA_CACHE_PATH=str(not_a_directory))
    raise Ended("measured", f"with an unusable cache: {job.facts.get('statuses', job.ending)}")


def questions_in_capture(machine):
    facts = machine.probe("questions_in_capture").ok().facts
    expect(not facts["spoilers"], f"a capture is spoilt by {'; '.join(facts['spoilers'])}")
    expect(facts["memory_info_status"] == 0, f"cuMemGetInfo returned {facts['memory_info_status']}")
    if not facts["allocation_spoils"]:
        raise Ended("unclear", "not even an allocation spoils a capture here")
    needed = "needed" if facts["unrelaxed_memory_info_spoils"] else "not needed"
    return f"all {len(facts['asked'])} are harmless; relaxed mode is {needed} for cuMemGetInfo"


# What cuguard records and says


def ledger(machine):
    size = 512 * MiB if machine.card["total_bytes"] > 2048 * MiB else 128 * MiB
    job = machine.probe("each_kind_of_memory", size, flags="").ok()
    kinds = job.facts["kinds"]
    readings = [call for call in job.calls if call["call"] == "cuMemGetInfo_v2" and call["depth"] == 0]
    readings = readings[-3 * len(kinds) :]
    expect(len(readings) == 3 * len(kinds), f"cuguard recorded {len(readings)} of {3 * len(kinds)} readings")
    gaps = {}
    for kind, before, held, after in zip(kinds, readings[0::3], readings[1::3], readings[2::3]):
        counted = [held["live_bytes"] - other["live_bytes"] for other in (before, after)]
        expect(counted == [size, size], f"{kind}: the ledger rose and fell by {counted} bytes, not {size}")
        gaps[kind] = max(abs(other["args"]["free"] - held["args"]["free"] - size) for other in (before, after))
    # Page tables, a pool's steps and a desktop all move the driver's figure a little.
    worst = max(gaps, key=gaps.get)
    expect(gaps[worst] <= size // 8, f"{worst}: the driver's figure is {mib(gaps[worst])} from the ledger's")
    expect(any(call["call"] == "cuMemAlloc_v2" and call["depth"] for call in job.calls), "cudaMalloc is opaque")
    return f"{len(kinds)} kinds of {mib(size)}; the driver's figure differs by at most {mib(gaps[worst])}"


def failures_in_capture(machine):
    bare = machine.probe("failures_in_capture").ok()
    if bare.facts["end_status"] != 0:
        raise Ended("unclear", "the failures spoil the capture without cuguard too")
    for flags in ("", "--fix"):
        job = machine.probe("failures_in_capture", flags=flags).ok()
        expect(job.facts == bare.facts, f"{job.facts} with cuguard, {bare.facts} without")
        expect(job.report["failures"] and "# probe.driver" in job.read("dump"), "cuguard made no probe")
    return "cuguard gathered its evidence, and the capture held"


def failed_call(job):
    """The call that a probe saw fail."""
    expect("status" in job.facts and job.status in (0, 1), job.ending)
    if job.facts["status"] == 0:
        raise Ended("unclear", "the failure cannot be provoked: the call succeeds")
    return job.facts["call"]


def named(job, cause):
    call = failed_call(job)
    verdicts = [failure for failure in job.unrecovered if failure["call"] == call]
    causes = [verdict["cause"] for verdict in verdicts]
    expect(causes == [cause], f"{call} returned {job.facts['status']}; cuguard named {causes}, not {cause}")
    expect(f"cause: {cause}" in job.said, f"the report names {cause}, but the run did not")
    return f"{call} gave {verdicts[0]['status']}: {cause}"


def diagnosis(cause, probe, machine, *, card=None, **variables):
    """`card` is what the simulated card needs in order to fail."""
    flags = f"--sim {card}" if card and machine.simulated else ""
    job = machine.probe(*probe, flags=flags, **variables)
    summary = named(job, cause)
    if not flags:
        bare = machine.probe(*probe, **variables).facts.get("status")
        expect(bare == job.facts["status"], f"status {job.facts['status']} with cuguard, {bare} without")
    return summary


def too_large(machine):
    return diagnosis("request-too-large", ["allocate", [2 * machine.card["total_bytes"]]], machine)


# The cures. Each first shows the failure.


def cure(flags, intervention, cause, probe, machine, *, module=None):
    python = machine.python_with(module) if module else None
    failing = machine.probe(*probe, flags="", python=python)
    failed_call(failing)
    # The same number of handles, beside the same amount of memory.
    same = [failing.facts["made"] + 1] + ([failing.facts["taken"]] if "taken" in failing.facts else [])
    cured = machine.probe(*probe, *same, flags=flags, python=python)
    summary = named(failing, cause)
    expect(cured.status == 0, f"with {flags}: {cured.ending}, status {cured.facts.get('status')}")
    expect(intervention in cured.interventions, f"the trace shows {sorted(cured.interventions)}, no {intervention}")
    return f"{summary}; cured by {flags}"


def limit(machine):
    blocks = [64 * MiB] * 12
    machine.probe("allocate", blocks, flags="").ok()
    job = machine.probe("allocate", blocks, flags="--limit 512M")
    expect(job.facts.get("made") == 8, f"--limit 512M did not refuse the ninth block of 64 MiB: {job.facts}")
    expect(job.facts["total_bytes"] == 512 * MiB, f"the card's size was given as {mib(job.facts['total_bytes'])}")
    return named(job, "limit-reached")


def allocation_time(machine):
    bare, guarded = (machine.probe("allocation_time", flags=flags).ok().facts["step_us"] for flags in (None, ""))
    raise Ended("measured", f"cuMemAlloc and cuMemFree: {bare:.1f} us, {guarded:.1f} us with cuguard")


def doctor(machine):
    job = machine.start([machine.cuguard, "doctor", "--json"], LD_LIBRARY_PATH=machine.library_path)
    expect(job.status in (0, 1), job.ending)
    findings = job.facts = json.loads(job.stdout)
    causes = [failure["cause"] for failure in findings["failures"] if not failure["recovered"]]
    if causes == ["library-not-found"]:
        raise Ended("skipped", "cuDNN or cuBLAS was not found")
    expect(findings["ready"], f"doctor got no handles: {causes}")
    return ", ".join(f"{made['what']} {mib(made['bytes'] or 0)}" for made in findings["trials"][0]["made"])


COSTS = "costs and statuses"
CHECKS = [
    Check("ledger", ledger),
    Check("context", context, "cost and pids"),
    *(Check(f"handle-{name}", partial(handle, name), COSTS) for name in ("cudnn", "cublas")),
    Check("capture-questions", questions_in_capture, "capture rules"),
    Check("capture-failures", failures_in_capture),
]
for library in ("cudnn", "cublas"):
    CHECKS += [
        Check(
            f"reserve-{library}",
            partial(cure, "--reserve auto", "reserve", "pool-preallocation", ["starve", library, 1]),
        ),
        Check(
            f"wait-{library}", partial(cure, "--retry 20s", "wait", "other-process", ["starve_by_neighbour", library])
        ),
        Check(f"filled-{library}", partial(diagnosis, "card-filled", ["starve", library, 64])),
    ]
CHECKS += [
    Check("reclaim-pool", partial(cure, "--retry 5s", "reclaim", "card-filled", ["starve_by_idle_pool", "cublas"])),
    Check("limit", limit),
    Check("doctor", doctor),
    Check("too-large", too_large),
    Check("no-device", partial(diagnosis, "no-device", ["initialise"], CUDA_VISIBLE_DEVICES="")),
    Check("fork", partial(diagnosis, "fork-after-init", ["after_fork"])),
    Check("capture-create", partial(diagnosis, "during-capture", ["create_in_capture", "cublas"])),
]
# These come after the frameworks: they matter least if time runs out, and the last one faults a kernel.
LAST_CHECKS = [
    *(
        Check(f"handle-{name}", partial(handle, name), COSTS)
        for name in ("cublasLt", "cusolver", "cusparse", "cufft", "curand")
    ),
    Check("jit-cache", jit_cache, "statuses"),
    Check("allocation-time", allocation_time, "times"),
    Check("sticky-error", partial(diagnosis, "sticky-error", ["after_fault", "cublas"], card="kernel-fault=710")),
]

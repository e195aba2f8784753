"""The measures. Each is a function of a Bench that yields rows of the table, and its name selects it."""

import functools
import json
import shutil
import statistics
import struct
import sys
from dataclasses import dataclass

from support import CUGUARD, ROOT, SHIM, MiB, environment, execute, output_of
from tracers import BENCH, WORKLOAD, measure


@dataclass
class Row:
    measure: str
    ours: str
    others: str = ""
    ratio: str = ""
    goal: str = ""
    met: bool | None = None


def against(name, ours, unit, peer, theirs, most, more=""):
    """A row whose goal is a ratio to another figure."""
    ratio = ours / theirs if theirs > 0 else float("inf")
    others = f"{peer} {theirs:,.1f} {unit}{more}"
    return Row(name, f"{ours:,.1f} {unit}", others, f"{ratio:.2f}", f"at most {most}", ratio <= most)


def within(name, ours, unit, most, others=""):
    return Row(name, f"{ours:,.1f} {unit}", others, "", f"at most {most:,} {unit}", ours <= most)


class Bench:
    def __init__(self, tracers, scale, repeats):
        self.tracers, self.scale, self.repeats = tracers, scale, repeats
        self.no_stacks = functools.partial(tracers.cuguard, CUGUARD_STACKS="none")

    def scaled(self, count):
        return max(int(count * self.scale), 16)

    def medians(self, trials, repeats=None):
        """Runs the trials in turn, again and again, so that drift in the machine's speed falls on all alike."""
        rounds = [{name: trial() for name, trial in trials.items()} for _ in range(min(repeats or 99, self.repeats))]
        return {name: statistics.median(each[name] for each in rounds) for name in trials}

    def per_call(self, tracer, calls, *options, program=(WORKLOAD,)):
        """A trial that gives the CPU time that `tracer` adds to a call, in ns. A run with no calls is subtracted."""
        calls = self.scaled(calls)

        def cpu(run):
            return run([*program, f"calls={calls}", *options]).cpu - run([*program, "calls=0", *options]).cpu

        return lambda: (cpu(tracer) - cpu(self.tracers.bare)) / calls * 1e9

    def record(self, calls, tracer=None, *options):
        """The directory of a new trace."""
        directory = self.tracers.directory / f"kept-{len(list(self.tracers.directory.iterdir()))}"
        live = min(10_000, calls // 10)
        (tracer or self.tracers.cuguard)([WORKLOAD, f"calls={calls}", f"live={live}", *options], keep=directory)
        return directory


def calls(bench):
    """A recorded call with no stack, by every route."""
    cases = {
        "linked": [],
        "found with dlsym": ["via=dlsym"],
        "found with cuGetProcAddress": ["via=proc-address"],
        "through the runtime (two records)": ["via=runtime"],
        "1 live": ["live=1"],
        "100,000 live": ["live=100000"],
        "2 threads": ["threads=2"],
        "16 threads": ["threads=16"],
    }
    trials = {name: bench.per_call(bench.no_stacks, 6e6, *options) for name, options in cases.items()}
    trials["--fix"] = bench.per_call(functools.partial(bench.no_stacks, CUGUARD_FIX=1), 6e6)
    trials["--limit"] = bench.per_call(functools.partial(bench.no_stacks, CUGUARD_LIMIT="70G"), 2e6)
    trials["lttng"] = bench.per_call(bench.tracers.lttng, 6e6)
    trials["uftrace"] = bench.per_call(bench.tracers.uftrace, 3e6)
    ns = bench.medians(trials)
    for name in ["linked", "found with dlsym", "found with cuGetProcAddress", "--fix"]:
        more = f"; uftrace {ns['uftrace']:,.1f} ns" if name == "linked" else ""
        yield against(f"Call, no stack: {name}", ns[name], "ns", "LTTng-UST", ns["lttng"], 0.5, more)
    runtime = "through the runtime (two records)"
    yield against(f"Call, no stack: {runtime}", ns[runtime], "ns", "LTTng-UST, twice,", 2 * ns["lttng"], 0.5)
    yield against("Call, no stack: 100,000 live", ns["100,000 live"], "ns", "1 live", ns["1 live"], 1.5)
    yield against("Call, no stack: 2 threads", ns["2 threads"], "ns", "1 thread", ns["linked"], 1.5)
    for name in ["16 threads", "--limit"]:
        yield Row(f"Call, no stack: {name}", f"{ns[name]:,.1f} ns", ratio=f"{ns[name] / ns['linked']:.2f} of linked")


def stacks(bench):
    """A call with native stacks, which are taken at allocations."""
    trials = {}
    for count in (1, 4096):
        trials["cuguard", count] = bench.per_call(bench.tracers.cuguard, 2e6, f"stacks={count}")
        trials["heaptrack", count] = bench.per_call(bench.tracers.heaptrack, 2e6, f"stacks={count}", "via=malloc")
    ns = bench.medians(trials)
    for count in (1, 4096):
        name = f"Call, native stacks: {count:,} distinct"
        yield against(name, ns["cuguard", count], "ns", "heaptrack", ns["heaptrack", count], 0.5)


def python(bench):
    """A Python stack of 30 frames."""
    program = (sys.executable, "-I", ROOT / "tests/bench/python_workload.py", BENCH / "libcuda.so.1")
    tracer = {
        which: functools.partial(bench.tracers.cuguard, CUGUARD_STACKS=which) for which in ("none", "python", "all")
    }
    ns = bench.medians({which: bench.per_call(tracer[which], 6e5, program=program) for which in tracer})
    # Every second call takes a stack.
    yield within("Python stack of 30 frames", 2 * (ns["python"] - ns["none"]), "ns", 1000)
    yield Row("Python and native stack together", f"{2 * (ns['all'] - ns['none']):,.1f} ns")


def lookups(bench):
    """What is not hooked: a kernel launch, and dlsym of another name."""
    names = {"dlsym of another name": "via=lookup:cuCtxGetDevice", "dlsym of a name outside CUDA": "via=lookup:environ"}
    trials = {name: bench.per_call(bench.tracers.cuguard, 5e6, option) for name, option in names.items()}
    ns = bench.medians({**trials, "launch": bench.per_call(bench.tracers.cuguard, 5e7, "via=launch")})
    for name in names:
        yield within(name, ns[name], "ns", 10)
    real = bench.tracers.cuguard([WORKLOAD, "via=launch"]).said["real_launch"] == 1
    yield Row("Kernel launch", f"{ns['launch']:.1f} ns", goal="the caller holds the real pointer", met=real)


def start(bench):
    """The start and end of a process."""
    tracers, spawn = bench.tracers, BENCH / "spawn"

    def trial(run, preload, program, count):
        count = bench.scaled(count)
        return lambda: (
            (run([spawn, count, preload, *program], preload="").cpu - run([spawn, count, "", *program], preload="").cpu)
            / count
            * 1e6
        )

    uses_cuda = [WORKLOAD, "live=1"]
    us = bench.medians(
        {
            "cuguard": trial(tracers.cuguard, SHIM, [spawn], 2000),
            "empty": trial(tracers.cuguard, BENCH / "empty.so", [spawn], 2000),
            "lttng": trial(tracers.lttng, BENCH / "lttng_wrapper.so", [spawn], 100),
            "with CUDA": trial(tracers.cuguard, SHIM, uses_cuda, 300),
        }
    )
    more = f"; LTTng-UST {us['lttng']:,.0f} µs"
    yield against("Start of a process without CUDA", us["cuguard"], "µs", "an empty library", us["empty"], 3, more)
    yield Row("Start of a process with CUDA, and its first allocation", f"{us['with CUDA']:,.0f} µs")


def footprint(bench):
    """Trace size, resident memory and the slowest single call."""
    tracers, count = bench.tracers, bench.scaled(5e6)
    work = [WORKLOAD, f"calls={count}", "live=1"]
    size = {name: getattr(tracers, name)(work).trace_bytes / count for name in ("cuguard", "lttng", "uftrace")}
    others = f"LTTng-UST {size['lttng']:.1f}; uftrace {size['uftrace']:.1f}"
    yield within("Trace size, per call", size["cuguard"], "bytes", 15, others)

    alone, traced = tracers.bare(work).said, tracers.cuguard(work).said
    heap = f"{(traced['heap_kib'] - alone['heap_kib']) / 1024:.1f} MiB of it is not backed by a file"
    yield within("Added resident memory, at its peak", (traced["peak_kib"] - alone["peak_kib"]) / 1024, "MiB", 8, heap)

    runs = {
        "cuguard": tracers.cuguard,
        "cut": functools.partial(tracers.cuguard, CUGUARD_MAX_TRACE=f"{max(count * 4 // MiB, 1)}M"),
        "LTTng-UST": tracers.lttng,
        "uftrace": tracers.uftrace,
        "no tracer": tracers.bare,
    }
    timed = [WORKLOAD, f"calls={count}", "slowest=1"]
    us = bench.medians({name: lambda run=run: run(timed).said["slowest_ns"] / 1000 for name, run in runs.items()}, 3)
    others = "; ".join(f"{name} {us[name]:,.0f} µs" for name in ("LTTng-UST", "uftrace", "no tracer"))
    yield Row("Slowest single call", f"{us['cuguard']:,.0f} µs", others)
    yield within("Slowest single call, past --max-trace", us["cut"], "µs", 2000)

    live = bench.scaled(1e6)
    crowded = [*timed, f"live={live}"]
    settings = {"": {}, ", under --limit": {"CUGUARD_LIMIT": "3G"}}
    cut = functools.partial(tracers.cuguard, CUGUARD_MAX_TRACE="8M")
    us = bench.medians(
        {name: lambda more=more: cut(crowded, **more).said["slowest_ns"] / 1000 for name, more in settings.items()}, 3
    )
    for name in settings:
        yield within(f"Slowest single call, past --max-trace with {live:,} live{name}", us[name], "µs", 20_000)


def report(bench):
    """`report` beside heaptrack_print, and on many ranks."""
    count = bench.scaled(5e6)
    ours = bench.record(count)
    (theirs,) = bench.record(count, bench.tracers.heaptrack, "via=malloc").iterdir()
    commands = {"cuguard": [CUGUARD, "report", ours], "heaptrack": ["heaptrack_print", "--file", theirs]}
    ms = bench.medians({name: lambda c=command: measure(c).cpu * 1000 for name, command in commands.items()})
    mib = {name: measure(command).peak_mib for name, command in commands.items()}
    yield against(f"`report` on {count:,} calls", ms["cuguard"], "ms", "heaptrack_print", ms["heaptrack"], 0.5)
    yield Row("Its memory", f"{mib['cuguard']:.1f} MiB", f"heaptrack_print {mib['heaptrack']:.1f} MiB")

    ranks, run = bench.scaled(1024), bench.tracers.directory / "ranks"
    job = [BENCH / "spawn", ranks, SHIM, WORKLOAD, "calls=1000", "live=100", "stacks=16"]
    bench.tracers.cuguard(job, keep=run, preload="", CUGUARD_RUN="job")
    assert len(json.loads(output_of("report", "--json", run))["processes"]) == ranks
    command = [CUGUARD, "report", run]
    ms = bench.medians({"ranks": lambda: measure(command).cpu * 1000})
    yield Row(f"`report` on {ranks:,} ranks", f"{ms['ranks']:,.0f} ms, {measure(command).peak_mib:.1f} MiB")


def replay(bench):
    """A million calls, by the clock on the wall."""
    count = bench.scaled(1e6)
    trace = bench.record(count)
    cases = {"": [], " with a what-if": ["--reserve", "1G"]}
    seconds = bench.medians(
        {name: lambda f=flags: measure([CUGUARD, "replay", *f, trace]).wall for name, flags in cases.items()}
    )
    for name in cases:
        yield within(f"`replay` of {count:,} calls{name}", seconds[name], "s", 5)


def growth(bench):
    """How each command's time and memory follow the number of calls."""
    counts = [bench.scaled(count) for count in (1e4, 1e6, 1e7)]
    traces = [bench.record(count) for count in counts]
    page = bench.tracers.directory / "report.html"
    commands = {
        "report": ["report"],
        "report --html": ["report", "--html", page],
        "dump": ["dump"],
        "replay": ["replay"],
    }
    for name, command in commands.items():
        costs = []
        for trace in traces:
            page.unlink(missing_ok=True)
            costs.append(measure([CUGUARD, *command, trace]))
        time, memory = costs[2].cpu / costs[1].cpu, costs[2].peak_mib / costs[1].peak_mib
        yield Row(
            f"`{name}` on {'; '.join(f'{count:,}' for count in counts)} calls",
            "; ".join(f"{cost.cpu * 1000:,.0f} ms in {cost.peak_mib:.0f} MiB" for cost in costs),
            ratio=f"time {time:.1f}, memory {memory:.2f}",
            goal="at most 12 and 1.2, for the last tenfold",
            met=time <= 12 and memory <= 1.2,
        )
    for trace in traces:
        shutil.rmtree(trace)


def torch(bench):
    """`import torch` and a first convolution, on the simulated card."""
    script = [
        environment("pytorch") / "bin/python",
        ROOT / "tests/frameworks/scenarios/torch_first_use.py",
        "convolution",
    ]
    on_card = [CUGUARD, "run", "--exec", "--sim", "24gb", "-o", bench.tracers.directory / "torch", "--", "env"]
    commands = {"with": [*on_card, *script], "without": [*on_card, "-u", "LD_PRELOAD", *script]}
    measure(commands["with"])  # Fills the page cache.
    seconds = bench.medians({name: lambda c=command: measure(c).cpu for name, command in commands.items()})
    added = (seconds["with"] / seconds["without"] - 1) * 100
    yield within("`import torch` and a first convolution", added, "%", 2, f"{seconds['without']:.2f} s without cuguard")


def tensors(bench):
    """Seeing the tensors in PyTorch's pool, on the simulated card."""
    script = [environment("pypi-torch") / "bin/python", ROOT / "tests/bench/torch_workload.py"]
    seconds = max(3 * bench.scale, 0.1)

    def run(work, *, traced, flags=(), time=seconds, output="none"):
        on_card = [CUGUARD, "run", "--exec", "--sim", "24gb", "-o", output, *flags, "--", "env"]
        result = execute([*on_card, *([] if traced else ["-u", "LD_PRELOAD"]), *script, work, time])
        assert result.returncode == 0, result
        return float(result.stdout)

    def least(trials):
        """Each run gives its quickest round. What is added is far less than the machine's speed drifts by."""
        rounds = [{name: trial() for name, trial in trials.items()} for _ in range(bench.repeats)]
        return {name: min(each[name] for each in rounds) for name in trials}

    traces = bench.tracers.directory / "tensors"
    alone, traced = functools.partial(run, traced=False), functools.partial(run, traced=True, output=traces)
    ns = least(
        {
            "alone": lambda: alone("tensors"),
            "summary": lambda: traced("tensors"),
            "all": lambda: traced("tensors", flags=["--tensors", "all"]),
            "recorder": lambda: alone("recorded"),
        }
    )
    added = {name: each - ns["alone"] for name, each in ns.items()}
    name = "A tensor's allocation and free, with its Python line"
    yield against(name, added["summary"], "ns", "PyTorch's recorder", added["recorder"], 0.15)
    yield Row("The same with --tensors all", f"{added['all']:,.1f} ns", ratio=f"{added['all'] / added['recorder']:.2f}")

    for work, model in {"resnet": "ResNet-50", "small": "a model of many small operations"}.items():
        ns = least({"alone": lambda work=work: alone(work), "traced": lambda work=work: traced(work)})
        more = (ns["traced"] / ns["alone"] - 1) * 100
        yield within(f"Host CPU of a step of {model}", more, "%", 2, f"{ns['alone'] / 1e6:.1f} ms without cuguard")

    # The file grows a chunk at a time, so what counts is the bytes that are in use.
    used = {}
    for time in (seconds, 11 * seconds):
        run("resnet", traced=True, time=time, output=traces / str(time))
        (trace,) = (traces / str(time)).rglob("*.trace")
        used[time] = bytes_in_use(trace.read_bytes())
    hourly = (used[11 * seconds] - used[seconds]) / (10 * seconds) * 3600 / 1e6
    yield within("Growth of the trace in the first half minute of training", hourly, "MB an hour", 5)


def bytes_in_use(trace):
    """See docs/trace-format.md."""
    (offset,), used = struct.unpack_from("<I", trace, 12), 0
    while offset < len(trace):
        _, size, _, records = struct.unpack_from("<4I", trace, offset)
        offset, used = offset + size, used + records
    return used


MEASURES = {
    each.__name__: each
    for each in (calls, stacks, python, lookups, start, footprint, report, replay, growth, torch, tensors)
}

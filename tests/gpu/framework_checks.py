"""The checks that run the scenarios of tests/frameworks under whichever frameworks are installed."""

from functools import partial

from checks import Check, cure, expect, mib
from jobs import Ended


def same_results(module, script, machine, *, settings=("--fix",), simulable=True, **variables):
    """--fix goes through all the code that the default does, so most scenarios are run with that alone."""
    if machine.simulated and not simulable:
        raise Ended("skipped", "the simulated card cannot run it")
    run = partial(machine.scenario, module, script, **variables)
    bare = run()
    if bare.status != 0:
        raise Ended("unclear", f"without cuguard it {bare.ending}")
    times = [f"step {bare.facts['step_us']:.0f} us"]
    for flags in settings:
        job = run(flags).ok()
        expect(max(process["peak_bytes"] for process in job.report["processes"]) > 0, "cuguard saw no allocation")
        expect(not job.unrecovered and not job.said, f"cuguard spoke of a healthy run: {job.said[:160]}")
        # On the simulated card the result is whatever the memory held.
        if job.facts["digest"] != bare.facts["digest"] and not machine.simulated:
            expect(run().facts.get("digest") != bare.facts["digest"], f"the result differs under cuguard {flags}")
            raise Ended("unclear", "the result differs from run to run without cuguard too")
        times.append(f"{job.facts['step_us']:.0f} us with {flags or 'cuguard'}")
    return f"{'ran' if machine.simulated else 'identical'} ({bare.facts['version']}); {', '.join(times)}"


def pytorch_cache(step, machine, **variables):
    run = partial(machine.scenario, "torch", f"torch_first_use.py {step} --fill", **variables)
    failing = run("")
    expect(failing.status is not None, failing.ending)
    cured = run("--retry 5s")
    if failing.status == 0:
        cured.ok()
        raise Ended("unclear", "the failure cannot be provoked: PyTorch copes with a full cache")
    expect(cured.status == 0, f"with --retry it {cured.ending}")
    expect("reclaim" in cured.interventions, "the trace shows no reclaim")
    # On a real card it may be the loading of a kernel that fails, which is no call of cuguard's.
    causes = {failure["cause"] for failure in failing.unrecovered}
    expect(causes <= {"idle-cache"}, f"cuguard named {sorted(causes)}, not idle-cache")
    return f"{'idle-cache' if causes else 'no create failed, but it ' + failing.ending}; cured by --retry"


def pytorch_limit(machine):
    job = machine.scenario("torch", "torch_first_use.py matmul --fill --empty-cache", "--limit 25%").ok()
    cap, peak = machine.card["total_bytes"] // 4, job.report["processes"][0]["peak_bytes"]
    expect(cap * 0.9 <= peak <= cap, f"PyTorch's cache reached {mib(peak)} under a limit of {mib(cap)}")
    return f"PyTorch's cache stopped at {mib(peak)}, and it trained"


def pool_totals(module, script, machine, **variables):
    job = machine.scenario(module, script, "", **variables).ok()
    pools = [pool for process in job.report["processes"] for pool in process["pools"]]
    expect(pools, "cuguard did not see the pool")
    pool = max(pools, key=lambda each: each["peak_allocated_bytes"])
    for name, counted in job.facts.items():
        if name.endswith("_bytes"):
            expect(pool[name] == counted, f"{name} is {pool[name]}, where {pool['framework']} counts {counted}")
    expect(not pool["growth"] and not job.said, "cuguard found fault with a healthy run")
    return f"equal to {pool['framework']}'s own, with a peak of {mib(pool['peak_allocated_bytes'])}"


def tensorflow(machine):
    job = machine.scenario("tensorflow", "keras_fit.py", "--fix").ok()
    expect("TF_FORCE_GPU_ALLOW_GROWTH" in job.interventions, "the trace shows no growth switch")
    peak = max(process["peak_bytes"] for process in job.report["processes"])
    expect(peak < machine.card["total_bytes"] / 2, f"TensorFlow took {mib(peak)} in spite of --fix")
    return f"trained with --fix in {mib(peak)}"


def results(name, module, script, **options):
    return Check(name, partial(same_results, module, script, **options), "results and times")


BOTH = ("", "--fix")
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
GROWTH = ["--growth", "XLA_PYTHON_CLIENT_PREALLOCATE", "pool-preallocation", ["starve_by_jax", "cublas"]]

CHECKS = [
    results("torch", "torch", "torch_train.py", settings=BOTH),
    results("jax", "jax", "jax_steps.py", settings=BOTH),
    results("cupy", "cupy", "cupy_steps.py", settings=BOTH),
    Check("pool-torch", partial(pool_totals, "torch", "torch_models.py own mixed checkpointed private")),
    Check("pool-torch-expandable", partial(pool_totals, "torch", "torch_models.py own", **EXPANDABLE)),
    Check("pool-jax", partial(pool_totals, "jax", "xla_models.py jax")),
    Check("growth-jax", partial(cure, *GROWTH, module="jax")),
    Check("growth-tensorflow", tensorflow),
    Check("reclaim-torch-matmul", partial(pytorch_cache, "matmul")),
    Check("reclaim-torch-convolution", partial(pytorch_cache, "convolution", **EXPANDABLE)),
    Check("limit-torch", pytorch_limit),
    results("torch-expandable", "torch", "torch_train.py", **EXPANDABLE),
    results("torch-async", "torch", "torch_train.py", PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync"),
    results("torch-graph", "torch", "torch_train.py graph"),
    results("torch-loader", "torch", "torch_train.py loader"),
    results("torch-shared", "torch", "torch_train.py shared", simulable=False),
    results("torch-profiled", "torch", "torch_train.py profiled", simulable=False),
    results("triton", "triton", "triton_steps.py", simulable=False),
]

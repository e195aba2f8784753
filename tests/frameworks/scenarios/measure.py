"""How a scenario reports its result, so that runs with and without cuguard can be compared."""

import hashlib
import json
import statistics
import time


def median_time(step, count=200):
    """In microseconds. `step` must wait for the GPU."""
    times = []
    for _ in range(count):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def report(framework, arrays, step_us, **more):
    digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
    print(json.dumps({"version": framework.__version__, "digest": digest, "step_us": step_us, **more}))

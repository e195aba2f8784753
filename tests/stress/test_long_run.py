"""Memory and disk stay flat. TEST_CALLS sets the length."""

import ctypes
import os

from hosts.echo_api import open_plugin

CALLS = int(os.environ.get("TEST_CALLS", "20000000"))


def resident_kib():
    with open("/proc/self/status") as status:
        return int(next(line for line in status if line.startswith("VmRSS")).split()[1])


def many_calls():
    plugin = open_plugin()
    print(resident_kib())
    for _ in range(10):
        plugin.churn(ctypes.c_long(CALLS // 20))
        print(resident_kib())


def test_memory_is_flat(guard):
    job = guard.run(many_calls, "--max-trace 8M", card=None, timeout=None).ok()
    before, *during = map(int, job.stdout.split())
    assert max(during) - before < 8 << 10
    assert during[-1] - during[2] < 1 << 10
    assert job.files[0].stat().st_size <= 8 << 20
    assert (job.process["calls"], job.process["peak_bytes"], job.process["live_bytes"]) == (CALLS, 1000 * 512, 0)
    print("resident KiB:", before, *during)

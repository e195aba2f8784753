"""Threads, forks and loads under a shim that was itself built with a sanitizer: make test-sanitized."""

import os

import pytest
from support import BUILD, HOSTS

SANITIZER = os.environ["TEST_SANITIZER"]


@pytest.mark.parametrize("flags", ["--max-trace 256K", "--fix --limit 90%"])
@pytest.mark.parametrize(
    ("scenario", "status"),
    [("many-threads", 0), ("forks", 0), ("spawns", 0), ("loads-and-allocates", 0), ("exit-order", 7), ("greedy", None)],
)
def test_the_sanitizer_reports_nothing(guard, scenario, status, flags):
    built = BUILD / SANITIZER
    start = [
        "env",
        "-u",
        "LD_AUDIT",
        f"LD_LIBRARY_PATH={BUILD}/lib/cuguard/sim",
        f"LD_PRELOAD={built}/lib/libcuguard.so",
    ]
    job = guard.run(
        [*start, built / "native", scenario, HOSTS / "libplugin.so"],
        flags,
        timeout=None,
        PLUGIN_ALLOCATES="1",
        # The shim's state is never freed, on purpose.
        ASAN_OPTIONS="detect_leaks=0",
        TSAN_OPTIONS="die_after_fork=0 ignore_noninstrumented_modules=1",
    )
    assert [line for line in job.stderr.splitlines() if "Sanitizer" in line and "WARNING" not in line] == [], job
    assert job.returncode == (status if status is not None else "--fix" not in flags), job
    assert job.report["processes"][0]["calls"] > 0

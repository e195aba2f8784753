"""Measures cuguard beside LTTng-UST, uftrace and heaptrack, and prints a Markdown table.

Times are medians of added CPU time, with that of helper processes. A call is one allocation or one free, made 30 frames
deep over a null driver, with 10,000 allocations live unless the row says otherwise.
"""

import argparse
import contextlib
import os
import re
import signal
import sys
from pathlib import Path

from measures import MEASURES, Bench
from tracers import Tracers


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    listing = "\n".join(f"  {name:<10} {measure.__doc__}" for name, measure in MEASURES.items())
    parser = argparse.ArgumentParser(
        prog="make bench ARGS=",
        description=__doc__,
        epilog=f"measures:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help="default: all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every number of calls and processes")
    parser.add_argument("--repeats", type=int, default=5, help="how many trials each median is of (default: 5)")
    options = parser.parse_args()
    if unknown := set(options.measures) - set(MEASURES):
        parser.error(f"{', '.join(unknown)}: not one of {', '.join(MEASURES)}")
    if options.scale <= 0 or options.repeats < 1:
        parser.error("--scale and --repeats must be above 0")

    # So that the daemon is ended and the traces are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    print(f"{processor}, {os.cpu_count()} cores; scale {options.scale:g}, medians of {options.repeats}\n")
    print_row("Measure", "cuguard", "Compared with", "Ratio", "Goal", "Met")
    print_row(*["---"] * 6)
    with contextlib.ExitStack() as stack:
        bench = Bench(Tracers(stack), options.scale, options.repeats)
        for name in options.measures or MEASURES:
            for row in MEASURES[name](bench):
                met = {None: "", True: "yes", False: "**no**"}[row.met]
                print_row(row.measure, row.ours, row.others, row.ratio, row.goal, met)


if __name__ == "__main__":
    main()

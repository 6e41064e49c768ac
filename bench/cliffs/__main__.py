"""Walk the series on one thread, print and record each cliff, and fail if there is any."""

import argparse
import importlib.util
import os
import subprocess
import sys
import time

from bench import measure, record, spec
from bench.cliffs.rules import Reading, flags
from bench.cliffs.series import SERIES
from bench.cliffs.walk import walk
from bench.tables import quantity

_PEERS = ("ot", "lap")


def _line(reading: Reading) -> str:
    peers = (
        f"{name} {quantity(time, 's')}" + ("" if name in reading.errors else " (no answer)")
        for name, time in reading.peers.items()
    )
    return f"{quantity(reading.step):>12} {quantity(reading.seconds, 's'):>9}   {', '.join(peers)}"


def _report(name: str, *, verbose: bool) -> int:
    """Walk one series, and return its number of flags."""
    start = time.perf_counter()
    readings = walk(SERIES[name])
    found = flags(readings)
    checked = sum(bool(reading.errors) for reading in readings)
    seconds = time.perf_counter() - start
    print(f"{name}: {len(readings)} steps, {checked} beside a peer, in {seconds:.0f} s")
    for line in [*map(_line, readings if verbose else ()), *(f"  ! {flag.text}" for flag in found)]:
        print(line)
    sys.stdout.flush()
    record.save_cliffs(name, [flag.text for flag in sorted(found, key=lambda flag: -flag.factor)])
    return len(found)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.cliffs", description=__doc__)
    parser.add_argument("names", nargs="*", help="series, or patterns; by default all")
    parser.add_argument("--list", action="store_true", help="only print the names")
    parser.add_argument("--verbose", action="store_true", help="print the times of every step")
    args = parser.parse_args()
    try:
        names = spec.select(SERIES, args.names)
    except LookupError as error:
        parser.error(str(error))
    if args.list:
        print("\n".join(names))
        return
    if absent := [module for module in _PEERS if not importlib.util.find_spec(module)]:
        parser.error(f"cannot import {', '.join(absent)}; install bench/requirements.txt")

    limits = measure.thread_limits(1)
    if not limits.items() <= os.environ.items():  # Libraries read them at import.
        command = [sys.executable, "-m", "bench.cliffs", *sys.argv[1:]]
        sys.exit(subprocess.run(command, env=os.environ | limits).returncode)
    flagged = [name for name in names if _report(name, verbose=args.verbose)]
    sys.exit(f"flagged: {', '.join(flagged)}" if flagged else 0)


if __name__ == "__main__":
    main()

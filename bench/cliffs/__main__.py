"""Walk the series and search for regret, on one thread. Record each flag, and fail at any."""

import argparse
import importlib.util
import os
import subprocess
import sys
import time

import fastot
from bench import measure, record, spec
from bench.cliffs import kinds
from bench.cliffs.regret import regret
from bench.cliffs.rules import Flag, Reading, flags
from bench.cliffs.series import SERIES
from bench.cliffs.walk import walk
from bench.tables import quantity

_PEERS = ("ot", "lap")
_REGRET = "regret-"
_NAMES = [*SERIES, *(_REGRET + kind for kind in kinds.KINDS)]


def _line(reading: Reading) -> str:
    peers = (
        f"{name} {quantity(time, 's')}" + ("" if name in reading.errors else " (no answer)")
        for name, time in reading.peers.items()
    )
    return f"{quantity(reading.step):>12} {quantity(reading.seconds, 's'):>9}   {', '.join(peers)}"


def _walk(name: str) -> tuple[str, list[str], list[Flag]]:
    """A summary, a line for each step, and the flags."""
    readings = walk(SERIES[name])
    checked = sum(bool(reading.errors) for reading in readings)
    summary = f"{len(readings)} steps, {checked} beside a peer"
    return summary, list(map(_line, readings)), flags(readings)


def _search(kind: str, seeds: range) -> tuple[str, list[str], list[Flag]]:
    """The same for the problems of one kind."""
    lines, found = [], []
    for seed in seeds:
        drawn = kinds.draw(kind, seed)
        line, own = regret(drawn._replace(words=f"seed {seed}, {drawn.words}"))
        lines, found = [*lines, f"  {line}"], found + own
    return f"{len(seeds)} seeds", lines, found


def _report(name: str, seeds: range, *, verbose: bool) -> int:
    """Run one series or search, and return its number of flags."""
    start = time.perf_counter()
    summary, lines, found = (
        _walk(name) if name in SERIES else _search(name.removeprefix(_REGRET), seeds)
    )
    print(f"{name}: {summary}, in {time.perf_counter() - start:.0f} s")
    for line in [*lines * verbose, *(f"  ! {flag.text}" for flag in found)]:
        print(line)
    sys.stdout.flush()
    record.save_cliffs(name, [flag.text for flag in sorted(found, key=lambda flag: -flag.factor)])
    return len(found)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.cliffs", description=__doc__)
    parser.add_argument("names", nargs="*", help="series, or patterns; by default all")
    parser.add_argument("--list", action="store_true", help="only print the names")
    parser.add_argument("--verbose", action="store_true", help="print the times of every step")
    parser.add_argument("--first", type=int, default=0, help="the first seed of each search")
    parser.add_argument("--seeds", type=int, default=10, help="the problems in each search")
    args = parser.parse_args()
    try:
        names = spec.select(_NAMES, args.names)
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
    fastot.precompile()  # A search could not tell a compilation from a slow method.
    seeds = range(args.first, args.first + args.seeds)
    flagged = [name for name in names if _report(name, seeds, verbose=args.verbose)]
    sys.exit(f"flagged: {', '.join(flagged)}" if flagged else 0)


if __name__ == "__main__":
    main()

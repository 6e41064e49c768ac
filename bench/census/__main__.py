"""Run the census, print its table in Markdown, and fail if any problem does."""

import argparse
import collections
import functools
import itertools
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from tqdm import tqdm

from bench.census import clouds, grids
from bench.census.checks import Verdict, examine
from bench.census.problems import FAMILIES, LARGEST

_COLUMNS = ("Family", "Problems", "Median", "99th percentile", "Worst", "Past the limit", "Failed")


def _row(name: str, verdicts: list[Verdict]) -> str:
    sweeps = np.percentile([verdict.sweeps for verdict in verdicts], [50, 99, 100])
    past, failed = sum(v.past_limit for v in verdicts), sum(bool(v.failure) for v in verdicts)
    cells = (f"{number:,.0f}" for number in (len(verdicts), *sweeps, past, failed))
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.census", description=__doc__)
    parser.add_argument("--first", type=int, default=4_000_000, help="the first seed")
    parser.add_argument("--count", type=int, default=5040, help="the number of seeds")
    parser.add_argument("--largest", type=int, default=LARGEST, help="the most points on a side")
    parser.add_argument("--large", type=int, default=24, help="the number of large clouds")
    parser.add_argument("--jobs", type=int, help="the number of processes; by default all cores")
    args = parser.parse_args()

    seeds = range(args.first, args.first + args.count)
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        work = pool.map(functools.partial(examine, largest=args.largest), seeds)
        on_grids = list(itertools.product(grids.GRID_FAMILIES, seeds[:: len(FAMILIES)]))
        on_grid = functools.partial(grids.examine, largest=args.largest)
        more = pool.map(on_grid, *zip(*on_grids, strict=True))
        large = pool.map(clouds.examine, range(args.first, args.first + args.large))
        total = args.count + len(on_grids) + args.large
        verdicts = list(
            tqdm(itertools.chain(work, more, large), total=total, unit="problem", disable=None)
        )

    print("| " + " | ".join(_COLUMNS) + " |\n|---|" + "--:|" * (len(_COLUMNS) - 1))
    for family in (*FAMILIES, *grids.GRID_FAMILIES, clouds.FAMILY):
        if own := [verdict for verdict in verdicts if verdict.family == family]:
            print(_row(family.capitalize(), own))
    routes = collections.Counter(verdict.route for verdict in verdicts if verdict.route)
    print("\nSecond routes:", ", ".join(f"{name} {count}" for name, count in routes.most_common()))
    sys.exit("\n".join(verdict.failure for verdict in verdicts if verdict.failure) or 0)


if __name__ == "__main__":
    main()

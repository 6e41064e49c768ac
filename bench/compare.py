"""Run workloads beside their peers, and record each one's rows in bench/results/."""

import argparse
import json
import os
import subprocess
import sys

from bench import measure, record, render, tables
from bench.spec import Workload, discover, select


def _run_here(item: Workload, *, once: bool, save: bool) -> bool:
    """Print the rows and save them. False if any answers differ."""
    rows = []
    for row in record.rows(item, once=once):
        print(f"{item.title:22}", " | ".join(filter(None, tables.cells(row))), flush=True)
        rows.append(row)
    if save:
        record.RESULTS.mkdir(exist_ok=True)
        text = json.dumps(record.setting(item) | {"rows": rows}, indent=1)
        (record.RESULTS / f"{item.title}.json").write_text(text + "\n")
    return all(row.get("agrees", True) for row in rows)


def _run_apart(item: Workload, options: list[str]) -> bool:
    """Libraries read their thread limits at import, so each workload gets a fresh process."""
    threads = min(item.threads or record.cores(), record.cores())
    environment = os.environ | measure.thread_limits(threads)
    command = [sys.executable, "-m", "bench.compare", "--here", item.name, *options]
    return subprocess.run(command, env=environment).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.compare", description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads, or patterns; by default all")
    parser.add_argument("--list", action="store_true", help="only print the names")
    parser.add_argument("--render", action="store_true", help="only write docs/performance.md")
    parser.add_argument("--no-save", action="store_true", help="print the rows, record nothing")
    parser.add_argument("--once", action="store_true", help="check answers: one run, no record")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()

    known = {name: item for name, item in discover().items() if item.sizes}
    try:
        chosen = {name: known[name] for name in select(known, args.names)}
    except LookupError as error:
        parser.error(str(error))

    if args.list:
        print("\n".join(chosen))
    elif args.render:
        render.write_page(known.values())
    elif args.here:
        (item,) = chosen.values()
        sys.exit(not _run_here(item, once=args.once, save=not (args.once or args.no_save)))
    else:
        options = ["--once"] * args.once + ["--no-save"] * args.no_save
        if failed := [name for name, item in chosen.items() if not _run_apart(item, options)]:
            sys.exit(f"failed, by an error or by answers that differ: {', '.join(failed)}")


if __name__ == "__main__":
    main()

"""``python -m fastot precompile`` and ``python -m fastot versions``."""

import argparse

import fastot
from fastot._runtime import cache


def _main() -> None:
    parser = argparse.ArgumentParser("python -m fastot")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("precompile", help="compile every kernel into the cache, on all cores")
    commands.add_parser("versions", help="print what a bug report needs")
    if parser.parse_args().command == "versions":
        fastot.show_versions()
    elif cache.has_shipped_kernels() or cache.store_target():
        fastot.precompile(progress=True)
    else:
        raise SystemExit(cache.refusal())


if __name__ == "__main__":
    _main()

"""Build a platform wheel that carries every kernel, for a portable CPU.

Usage: python .ci/build_wheel.py FOLDER. That Python needs fastot's dependencies, build and wheel.
The kernels serve only its versions of Python, Numba and llvmlite, so the wheel requires those.
"""

import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from fastot._runtime import target

ROOT = Path(__file__).parent.parent
# It runs beside the unpacked wheel, and so imports that very copy.
COMPILE = """
import fastot
from fastot._runtime import cache

assert cache.folders() == [cache.SHIPPED]
fastot.precompile(progress=True)
"""


def python(*args: object, **options: object) -> None:
    subprocess.run([sys.executable, *map(str, args)], check=True, **options)


def add_kernels(tree: Path) -> None:
    portable = target.portable()
    if portable is None:
        raise SystemExit(f"no portable level of CPU is known that runs on {target.here().cpu}")
    variables = {name: value for name, value in os.environ.items() if "NUMBA_" not in name} | {
        "NUMBA_CPU_NAME": portable.cpu,
        "NUMBA_CPU_FEATURES": portable.features,
        "FASTOT_CACHE_DIR": str(tree / "fastot" / "_compiled"),
        "PYTHONPATH": str(tree),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    python("-c", COMPILE, cwd=tree, env=variables)


def retag(tree: Path) -> None:
    """The kernels link to no library, so the wheel installs wherever llvmlite's does."""
    tags = importlib.metadata.distribution("llvmlite").read_text("WHEEL")
    abi = "cp{}{}".format(*sys.version_info)
    systems = re.findall(r"^Tag: .*-(\S+)", tags, re.MULTILINE)
    lines = [f"Tag: {abi}-{abi}{getattr(sys, 'abiflags', '')}-{system}" for system in systems]
    (file,) = tree.glob("*.dist-info/WHEEL")
    text = file.read_text().replace("Tag: py3-none-any", "\n".join(lines))
    file.write_text(text.replace("Root-Is-Purelib: true", "Root-Is-Purelib: false"))


def pin(tree: Path) -> None:
    """Require exactly what the kernels match, so that pip installs it."""
    built = target.here()
    (file,) = tree.glob("*.dist-info/METADATA")
    pins = f"numba=={built.numba}", f"llvmlite=={built.llvmlite}", f"numpy=={built.numpy}.*"
    lines = "".join(f"Requires-Dist: {one}\n" for one in pins)
    text, count = re.subn(r"(?m)^Requires-Dist: numba\b.*\n", lines, file.read_text("utf-8"))
    assert count == 1
    file.write_text(text, "utf-8")


def main(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        python("-m", "build", "--outdir", scratch, ROOT, stdout=subprocess.DEVNULL)
        python("-m", "wheel", "unpack", "--dest", scratch / "tree", *scratch.glob("*.whl"))
        (tree,) = (scratch / "tree").iterdir()
        add_kernels(tree)
        retag(tree)
        pin(tree)
        python("-m", "wheel", "pack", "--dest-dir", out, tree)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

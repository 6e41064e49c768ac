"""The compile cache, across real processes."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import fastot
from fastot._runtime import target

# One of the quickest kernels to compile.
SMALL = """
    import numpy as np
    from fastot._kernels.model.survey import magnitudes
    print(magnitudes(np.array([[3.0, -5.0]]))[0], len(magnitudes.stats.cache_hits))
"""
TWICE = f"""
    import numpy as np
    from fastot._kernels.model.survey import compress
    compress(np.empty(2, np.uint32), np.ones(2))
    {SMALL}"""
LOGGED = """
    import logging, sys
    logging.basicConfig(level="INFO", stream=sys.stdout)
"""

# A kernel with vectors, whose callees are in other files, and theirs too.
SCRIPT = """
    import fastot
    from fastot._kernels.model.fill import fill_costs
    print(fastot.Points([[0, 0]], [[3, 4]]).matrix().item(), len(fill_costs.stats.cache_hits))
"""


def test_races_damage_and_unwritable_folders(start, run, tmp_path):
    folder = tmp_path / "cache"
    for process in [start(SMALL, FASTOT_CACHE_DIR=folder) for _ in range(3)]:
        assert process.communicate()[0].startswith("5.0")
    assert run(SMALL, FASTOT_CACHE_DIR=folder) == "5.0 1"
    (path,) = folder.glob("*magnitudes*")
    whole = path.read_bytes()
    middle = len(whole) // 2
    for damaged in (b"", whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]):
        path.write_bytes(damaged)
        assert run(SMALL, FASTOT_CACHE_DIR=folder) == "5.0 0"
    assert run(SMALL, FASTOT_CACHE_DIR=folder) == "5.0 1"
    # A folder below a file cannot be made, even by root.
    assert run(SMALL, FASTOT_CACHE_DIR=path / "folder") == "5.0 0"


@pytest.fixture
def package(tmp_path):
    """A copy of the sources."""
    copy, ignore = tmp_path / "site" / "fastot", shutil.ignore_patterns("__pycache__", "_compiled")
    return shutil.copytree(Path(fastot.__file__).parent, copy, ignore=ignore)


def test_an_upgrade_of_a_callee_is_never_stale(run, package, tmp_path):
    (package / "__pycache__").touch()  # as if installed read-only
    variables = dict(
        PYTHONPATH=package.parent,
        HOME=tmp_path,
        XDG_CACHE_HOME=None,
        LOCALAPPDATA=None,
        FASTOT_CACHE_DIR=None,
        NUMBA_CACHE_DIR=None,
    )
    assert [run(SCRIPT, **variables) for _ in range(2)] == ["5.0 0", "5.0 1"]
    callee = package / "_kernels" / "base" / "simd.py"
    callee.write_text(callee.read_text().replace('builder, "sqrt"', 'builder, "fabs"'))
    assert run(SCRIPT, **variables) == "25.0 0"


@pytest.mark.skipif(sys.platform == "win32", reason="needs the module pwd")
def test_a_user_without_a_home_needs_no_cache(run, package):
    (package / "__pycache__").touch()
    homeless = """
    import pwd, pytest
    pwd.getpwuid = {}.__getitem__
    from fastot import datasets, show_versions
    with pytest.raises(OSError, match="no home folder"):
        datasets.load_mnist()
    show_versions()
    """
    names = "HOME", "XDG_CACHE_HOME", "FASTOT_CACHE_DIR", "NUMBA_CACHE_DIR", "FASTOT_MNIST"
    said = run(homeless + SMALL, PYTHONPATH=package.parent, **dict.fromkeys(names))
    assert said.endswith("5.0 0")


def test_a_folder_that_denies_every_file_is_tried_once_for_each_kernel(run, tmp_path):
    """As on Windows, where such a folder still claims to be writable."""
    denying = f"""{LOGGED}
    def deny(event, arguments):
        if event == "open" and str(arguments[0]).endswith(".tmp"):
            print("denied")
            raise PermissionError({str(tmp_path)!r})

    sys.addaudithook(deny)
    """
    said = run(denying + TWICE, FASTOT_CACHE_DIR=tmp_path / "cache")
    assert said.count("denied") == 2
    assert said.count("cannot be written") == 1 and said.endswith("5.0 0")


def test_nothing_compiles_after_precompile(run):
    fastot.precompile()
    assert (
        run("""
        import fastot
        from tests.hosts import calls
        fastot.precompile()
        assert not calls.unloaded(), calls.unloaded()
        calls.digest()
        import pickle
        from tests.released.test_released import STORED, snapshot
        for content, _ in STORED.values():
            snapshot.answers(pickle.loads(content))
        from fastot import nopython
        loaded, even, costs = calls.signature_counts(), calls.np.ones(2), calls.np.eye(2)
        nopython.emd_plan(even, even, costs, costs.copy())
        nopython.emd_cost(even, even, costs), nopython.sinkhorn_cost(even, even, costs, 1.0)
        assert all(len(f.signatures) == count for f, count in loaded.items() if count)
        assert calls.solver_copies() == 4  # the simplex and the three Sinkhorns
        print(calls.compilations())
    """)
        == "[]"
    )


# Whether the kernel would be loaded, after `change` has disguised the host. Nothing compiles.
PROBE = """
    import importlib.machinery, llvmlite, numba, numpy
    from llvmlite import binding
    from numba.core import compiler
    {change}
    import fastot
    from fastot._runtime import cache, notice

    notice.announce_compiling = lambda: 1 / 0
    try:
        print(fastot.Points([[0, 0]], [[3, 4]]).matrix().item(), cache.has_shipped_kernels())
    except ZeroDivisionError:
        print("refused", cache.has_shipped_kernels())
"""


@pytest.mark.skipif(target.portable() is None, reason="this CPU is below a wheel's level")
def test_shipped_kernels_serve_only_where_they_are_valid(run, package, tmp_path):
    shipped, own = package / "_compiled", tmp_path / "cache"
    label = "from fastot._runtime import cache; cache.store_target()"
    build = dict(NUMBA_CPU_NAME=target.portable().cpu, NUMBA_CPU_FEATURES="")
    run(f"{SCRIPT}    {label}", PYTHONPATH=package.parent, FASTOT_CACHE_DIR=shipped, **build)

    def probe(change="", **variables):
        variables |= dict(PYTHONPATH=package.parent, FASTOT_CACHE_DIR=own)
        return run(PROBE.format(change=change), **variables)

    assert probe() == "5.0 True" and not list(own.glob("*"))
    for change in (
        "numba.__version__ += '.1'",
        "llvmlite.__version__ += '.1'",
        "numpy.__version__ = '9.0.0'",
        "importlib.machinery.EXTENSION_SUFFIXES = ['.cpython-399-other.so']",
        "import fastot; binding.get_process_triple = lambda: 'riscv64-unknown-linux-gnu'",
    ):
        assert probe(change) == "refused False", change
    assert probe(NUMBA_BOUNDSCHECK=1) == "refused False"
    if target.here().architecture == "x86_64":
        assert probe(NUMBA_CPU_NAME="generic") == probe(NUMBA_ENABLE_AVX=0) == "refused False"
    other = "import numba; numba.__version__ = '0.0'\n" + textwrap.dedent(LOGGED + SMALL)
    said = run(other, PYTHONPATH=package.parent, FASTOT_CACHE_DIR=tmp_path / "other")
    assert f"they need Numba {target.here().numba}, not 0.0" in said
    callee = package / "_kernels" / "base" / "simd.py"
    callee.write_text(callee.read_text() + "# changed")
    assert probe().startswith("refused")


@pytest.mark.skipif(target.here().architecture != "x86_64", reason="only x86 has levels")
def test_each_missing_feature_rules_the_wheel_out(monkeypatch):
    needed = [
        "avx",
        "avx2",
        "bmi",
        "bmi2",
        "cx16",
        "f16c",
        "fma",
        "lzcnt",
        "movbe",
        "popcnt",
        "sahf",
        "sse4.2",
        "xsave",
    ]
    every = ",".join(f"+{name}" for name in [*needed, "sse3", "ssse3", "sse4.1", "avx512f"])
    monkeypatch.setattr(target, "_cpu", lambda: ("any", every))
    assert target.portable().cpu == "x86-64-v3"
    for name in needed:
        lacking = every.replace(f"+{name},", f"-{name},")
        monkeypatch.setattr(target, "_cpu", lambda lacking=lacking: ("any", lacking))
        assert target.portable() is None, name


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_compiling_is_announced_once_and_only_to_a_watcher(start, tmp_path):
    out, err = start(LOGGED + TWICE, FASTOT_CACHE_DIR=tmp_path / "quiet").communicate()
    assert out.count("fastot is compiling") == 1 and not err
    (script,), variables = tmp_path.glob("*.py"), {"FASTOT_CACHE_DIR": str(tmp_path / "loud")}
    variables["PYTHONPATH"] = str(Path(fastot.__file__).parent.parent)
    for lines in 1, 0:
        terminal, end = os.openpty()
        options = dict(env=os.environ | variables, stderr=end, stdout=subprocess.DEVNULL)
        subprocess.run([sys.executable, script], check=True, **options)
        os.write(end, b".")
        said = os.read(terminal, 4096)
        os.close(terminal), os.close(end)
        assert said.count(b"\n") == said.count(b"will cache it") == lines, said


def test_without_numbas_compiler_it_imports_and_says_why_it_cannot_run(run):
    run(
        """
        import numpy as np, pytest
        import fastot
        from fastot import compat, estimators, nopython
        from tests.hosts.calls import QUICK

        direct = lambda _: nopython.emd_cost(np.ones(2), np.ones(2), np.eye(2))
        for call in *QUICK.values(), direct:
            with pytest.raises(RuntimeError, match="NUMBA_DISABLE_JIT"):
                call(None)
    """,
        NUMBA_DISABLE_JIT=1,
    )


def test_the_command_line():
    def command(*words, **variables):
        line = [sys.executable, "-m", "fastot", *words]
        return subprocess.run(line, env=os.environ | variables, capture_output=True, text=True)

    facts = dict(line.split(": ", 1) for line in command("versions").stdout.splitlines())
    assert facts["fastot"].startswith(fastot.__version__) and target.here().cpu in facts["CPU"]
    assert {"numba", "llvmlite", "threading layer", "kernels", "cache"} <= set(facts)
    refusal = command("precompile", FASTOT_CACHE_DIR=str(Path(__file__) / "folder"))
    assert refusal.returncode == 1 and "cannot be written" in refusal.stderr

"""The compile cache, across real processes."""

import shutil
from pathlib import Path

import fastot

# A kernel that is quick to compile, and has callees in other files.
SCRIPT = """
    import fastot
    from fastot._kernels.model.fill import fill_costs
    print(fastot.Points([[0, 0]], [[3, 4]]).matrix().item(), len(fill_costs.stats.cache_hits))
"""


def test_races_damage_and_unwritable_folders(start, run, tmp_path):
    folder = tmp_path / "cache"
    for process in [start(SCRIPT, FASTOT_CACHE_DIR=folder) for _ in range(3)]:
        assert process.communicate()[0].startswith("5.0")
    assert run(SCRIPT, FASTOT_CACHE_DIR=folder) == "5.0 1"
    (path,) = folder.iterdir()
    whole = path.read_bytes()
    for damaged in (b"", whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]):
        path.write_bytes(damaged)
        assert run(SCRIPT, FASTOT_CACHE_DIR=folder) == "5.0 0"
    assert run(SCRIPT, FASTOT_CACHE_DIR=folder) == "5.0 1"
    # A folder below a file cannot be made, even by root.
    assert run(SCRIPT, FASTOT_CACHE_DIR=path / "folder") == "5.0 0"


def test_an_upgrade_of_a_callee_is_never_stale(run, tmp_path):
    package = tmp_path / "site" / "fastot"
    shutil.copytree(
        Path(fastot.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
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


def test_nothing_compiles_after_precompile(run):
    fastot.precompile()
    assert (
        run("""
        import fastot
        from tests.hosts import calls
        fastot.precompile()
        assert not calls.unloaded(), calls.unloaded()
        calls.digest()
        assert calls.solver_copies() == 4  # the simplex and the three Sinkhorns
        print(calls.compilations())
    """)
        == "[]"
    )

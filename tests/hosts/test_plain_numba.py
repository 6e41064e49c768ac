"""When Numba's internals change, fastot must lose only time."""

import os

import pytest

from tests.hosts import calls

BREAKAGES = {
    "from the start": """
        sys.modules["fastot._runtime.deferred"] = None
        del compiler.CompileResult._rebuild, compiler.CompileResult._reduce
    """,
    "halfway": """
        from fastot._runtime import lowering
        turns, post_block = itertools.count(), lowering._LeanLower.post_block
        lowering._LeanLower.post_block = lambda *args: post_block(*args) or 1 / (next(turns) - 60)
        compiler.CompileResult._rebuild = compiler.CompileResult._reduce = lambda *_: 1 / 0
    """,
}


@pytest.mark.parametrize(
    "breakage", [pytest.param("from the start", marks=pytest.mark.slow), "halfway"]
)
def test_the_solvers_give_the_same_answers_without_the_shortcuts(run, breakage):
    """All of them take minutes, so that is left to `make test-plain`."""
    names = ["emd"] if breakage == "from the start" else ["sliced"]
    names = list(calls.QUICK) if os.environ.get("FASTOT_TEST_PLAIN") else names
    expected = [float(calls.QUICK[name](2).sum()) for name in names]
    run(f"""
        import itertools, sys
        import pytest
        from numba.core import compiler
        {BREAKAGES[breakage]}
        from fastot._runtime import pipelines
        from tests.hosts import calls

        values = [calls.QUICK[name](2).sum() for name in {names}]
        assert values == pytest.approx({expected}, rel=1e-9)
        assert calls.compilations() and not pipelines._shortcuts_work
    """)

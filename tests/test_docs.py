"""The manual's code runs: each page from top to bottom, in one namespace."""

import importlib
import re
import sys
import textwrap
import types
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import fastot
from bench import methods
from fastot import _stored

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """The page's code, under its own line numbers."""
    text = page.read_text(encoding="utf-8")
    for found in BLOCK.finditer(text):
        source = "\n" * text.count("\n", 0, found.start(2)) + textwrap.dedent(found[2])
        yield compile(source, str(page), "exec")


@pytest.mark.parametrize("page", [p for p in PAGES if any(blocks(p))], ids=lambda page: page.name)
def test_page_runs(page, tmp_path, monkeypatch):
    for extra in re.findall(r"^(?:import|from) (torch|dask)\b", page.read_text("utf-8"), re.M):
        pytest.importorskip(extra, reason=f"install fastot[{extra}] to run this page")
    module = types.ModuleType("manual")
    monkeypatch.setitem(sys.modules, "manual", module)
    monkeypatch.chdir(tmp_path)
    for block in blocks(page):
        exec(block, vars(module))
    plt.close("all")


def test_the_reference_has_every_public_name():
    listed = set(
        re.findall(r"^::: fastot\.(?!_)(\w+)", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    )
    modules = {path.stem for path in Path(fastot.__file__).parent.glob("[a-z]*")}
    assert listed == (set(fastot.__all__) | modules) - {"demo", "py"}


def test_the_table_of_methods_is_that_of_the_code():
    page = methods.PAGE.read_text("utf-8")
    assert "| L-BFGS |" in page and methods.with_table(page) == page, "run python -m bench.methods"


def test_the_format_versions_are_those_of_the_code():
    importlib.import_module("fastot.compat"), importlib.import_module("fastot.estimators")
    rows = re.findall(r"^\| (\d) \| (.*) \|$", (ROOT / "docs/formats.md").read_text("utf-8"), re.M)
    stated = {label: int(k) for k, labels in rows for label in re.findall("`(.+?)`", labels)}
    assert stated == {label: c._version for label, c in _stored._CLASSES.items() if c._version > 1}

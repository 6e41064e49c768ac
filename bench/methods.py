"""``python -m bench.methods`` writes the table of methods into docs/architecture.md."""

import inspect
import re
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "architecture.md"
_TABLE = re.compile(r"^\| Method \| For \| Row \|\n(\|.*\n)+", re.MULTILINE)


def with_table(page: str) -> str:
    """The page, with a line for each method, from its name and its docstring."""
    from fastot._gromov import table as gromov
    from fastot._solvers import table

    rows = {method.name: type(method) for method in (*table.METHODS, *gromov.METHODS)}
    lines = ["| Method | For | Row |", "|---|---|---|"]
    for name, row in rows.items():
        file = row.__module__.removeprefix("fastot.").replace(".", "/")
        lines.append(f"| {name} | {inspect.getdoc(row).splitlines()[0]} | `{file}.py` |")
    return _TABLE.sub(lambda _: "\n".join(lines) + "\n", page)


if __name__ == "__main__":
    PAGE.write_text(with_table(PAGE.read_text("utf-8")), "utf-8")

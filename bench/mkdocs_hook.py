"""The hook by which MkDocs fills docs/records.md from bench/results/."""

import sys
from pathlib import Path
from typing import Any


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if page.file.src_uri != "records.md":
        return markdown
    sys.path.insert(0, str(Path(__file__).parent.parent))
    from bench import record, render, spec

    return markdown + "\n" + render.records(record.load(spec.discover().values()))

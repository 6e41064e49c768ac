"""Recorded rows as text."""

from collections.abc import Iterable, Iterator

from bench.record import Row

_PREFIXES = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "B": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")],
}
RACE_COLUMNS = ("Case", "fastot", "Peer", "Peer's time", "Speed-up", "Target", "Differ by")
FIGURE_COLUMNS = ("Case", "Measured", "Target")


def quantity(value: float, unit: str = "") -> str:
    if prefixes := _PREFIXES.get(unit):
        scale, unit = next((p for p in prefixes if abs(value) >= p[0]), prefixes[-1])
        value /= scale
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return number + unit if unit in ("", "×", "%") else f"{number} {unit}"


def speed_up(row: Row) -> float | None:
    """None where there is nothing to claim: the peer is absent, or the answers differ."""
    return row["peer_seconds"] / row["seconds"] if row["peer_seconds"] and row["agrees"] else None


def _bounds(row: Row) -> Iterator[tuple[str, bool]]:
    """Each target of the row as text, and whether it is met."""
    if "peer" in row:
        if row["target"] is not None and row["peer_seconds"]:
            yield f"≥ {quantity(row['target'], '×')}", (speed_up(row) or 0) >= row["target"]
        return
    if row["at_least"] is not None:
        yield f"≥ {quantity(row['at_least'], row['unit'])}", row["value"] >= row["at_least"]
    if row["at_most"] is not None:
        yield f"≤ {quantity(row['at_most'], row['unit'])}", row["value"] <= row["at_most"]


def misses(row: Row) -> bool:
    return not all(met for _, met in _bounds(row))


def with_spread(value: float, unit: str, spread: float | None) -> str:
    return quantity(value, unit) + ("" if spread is None else f" +{spread:.0%}")


def cells(row: Row) -> list[str]:
    """The row as a table shows it."""
    target = ", ".join(f"{text} {'met' if met else '**missed**'}" for text, met in _bounds(row))
    if "peer" not in row:
        return [row["label"], with_spread(row["value"], row["unit"], row.get("spread")), target]
    error = "" if row["error"] is None else f"{row['error']:.1g}"
    if ratio := speed_up(row):
        theirs = [
            with_spread(row["peer_seconds"], "s", row.get("peer_spread")),
            quantity(ratio, "×"),
        ]
    else:
        theirs = ["not installed", ""] if row["agrees"] else ["", "**failed: answers differ**"]
    ours = with_spread(row["seconds"], "s", row.get("spread"))
    return [row["label"], ours, row["peer"], *theirs, target, error]


def table(columns: Iterable[str], lines: list[list[str]]) -> list[str]:
    """Markdown, without the columns that are empty throughout."""
    kept = [column for column in zip(columns, *lines, strict=True) if any(column[1:])]
    if not kept:
        return []
    header, *body = ("| " + " | ".join(line) + " |" for line in zip(*kept, strict=True))
    return [header, "|" + "---|" * len(kept), *body, ""]

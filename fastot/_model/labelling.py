"""The labels of DataFrames and Series.

Entries are matched by position, never by label. So two axes that stand for the same bins or the
same coordinates must have each label that they share at the same position. pandas' default index
is no label.
"""

import itertools
import sys
from collections.abc import Hashable, Sequence
from typing import SupportsIndex

AxisLabels = Sequence[Hashable] | None
Labels = tuple[AxisLabels, ...]  # for the last axes of an array


def own(value: object) -> Labels:
    """The labels of a table or a Series; none for anything else."""
    pandas = sys.modules.get("pandas")  # It lacks its classes while another thread imports it.
    if isinstance(value, (getattr(pandas, "Series", ()), getattr(pandas, "DataFrame", ()))):
        return tuple(value.axes)  # type: ignore[attr-defined]
    columns = getattr(value, "columns", None)  # Other libraries' tables name only these.
    is_named = isinstance(columns, list) and all(isinstance(name, str) for name in columns)
    return (None, columns) if is_named else ()


def of(value: object, name: str, *, same_bins: bool = False) -> Labels:
    """The labels of an array-like. The rows of a list share their axes, and must agree."""
    if not isinstance(value, list | tuple):
        return own(value)
    if not value or isinstance(value[0], float | int):
        return ()
    return shared([own(item) for item in value], name, same_bins=same_bins)


def shared(items: list[Labels], name: str, *, same_bins: bool = False) -> Labels:
    """The labels of the first labelled item of the argument `name`, if the others agree."""
    named = (k for k, labels in enumerate(items) if any(map(_names, labels)))
    first = next(named, next((k for k, labels in enumerate(items) if labels), 0))
    for k, labels in enumerate(items):
        if labels:
            require_order(
                items[first], f"{name}[{first}]", labels, f"{name}[{k}]", same_bins=same_bins
            )
    return items[first] if items else ()


def sides(rows: AxisLabels, columns: AxisLabels) -> tuple[Labels, Labels]:
    """The labels of a cost's source bins and of its target bins."""
    return () if rows is None else (rows,), () if columns is None else (columns,)


def require_same_rows(first: object, first_name: str, second: object, second_name: str) -> None:
    """Raise if two tables or Series whose rows stand for the same items disagree in those."""
    require_order(own(first)[:1], first_name, own(second)[:1], second_name)


def _is_default(axis: AxisLabels) -> bool:
    """Whether it only counts the rows. The same numbers from `value_counts` are labels."""
    is_range = getattr(axis, "start", None) == 0 and getattr(axis, "step", None) == 1
    return is_range and getattr(axis, "name", None) is None


def _names(axis: AxisLabels) -> list[Hashable] | None:
    """The labels of an axis, if it has any. All missing values are one label."""
    if axis is None or _is_default(axis):
        return None
    return [None if isinstance(label, float) and label != label else label for label in axis]


def columns(value: object) -> tuple[Hashable, ...] | None:
    """The labels of a table's columns, if it has any."""
    names = _names(getattr(value, "columns", None))
    return None if names is None else tuple(names)


def require_same_columns(ours: object, x_name: str, theirs: object, y_name: str) -> None:
    """Raise if two tables both have `columns`, and these differ."""
    if ours is not None and theirs is not None and ours != theirs:
        raise ValueError(
            f"the columns of {x_name} and {y_name} have different labels, or another order; align "
            f"them, as with {y_name}[{x_name}.columns], or pass .to_numpy() if you mean this"
        )


def kept(labels: Labels) -> Labels:
    """Labels as plain tuples and ranges, which unpickle without pandas."""
    return tuple(
        None if axis is None else range(len(axis)) if _is_default(axis) else tuple(axis)
        for axis in labels
    )


def _clash(first: AxisLabels, second: AxisLabels, same_bins: bool) -> str:
    """What shows that two axes do not correspond, or else ""."""
    if first is None or second is None or (hasattr(first, "equals") and first.equals(second)):
        return ""
    one, other = _names(first), _names(second)
    if one is None or other is None:
        # A table that was sorted or shuffled has the default index of its origin, in another order.
        counted: list[Hashable] = list(range(len(first) if one is None else len(second)))
        if (named := one or other) is None or set(named) != set(counted):
            return ""
        one, other = one or counted, other or counted
    codes: dict[Hashable, int] = {}
    ones, others = ([codes.setdefault(x, len(codes)) for x in axis] for axis in (one, other))
    common, labels = set(ones) & set(others), list(codes)
    for pair in itertools.zip_longest(ones, others):
        if pair[0] != pair[1] and (moved := [code for code in pair if code in common]):
            return f"the same labels in another order or position, such as {labels[moved[0]]!r}"
    if same_bins and ones != others:
        return f"different labels, such as {labels[min(set(ones) ^ set(others))]!r}"
    return ""


def require_order(
    first: Labels, first_name: str, second: Labels, second_name: str, *, same_bins: bool = False
) -> None:
    """Raise if two arrays whose last axes mean the same have a label at different positions.

    Two histograms on the `same_bins` must not differ in any label.
    """
    for axes in zip(first[::-1], second[::-1], strict=False):
        if clash := _clash(*axes, same_bins):
            raise ValueError(
                f"{first_name} and {second_name} have {clash}, but entries are matched by "
                "position; give both all labels in one order, with .reindex(labels, fill_value=0) "
                "or .align(other, fill_value=0), or pass .to_numpy() if you mean this"
            )


def require_square_order(matrix: object, name: str) -> None:
    """Raise if the rows and the columns of a matrix between the same items disagree."""
    labels = own(matrix)
    require_order(labels[:-1], f"the rows of {name}", labels[-1:], "its columns")


def of_square(matrix: object) -> Labels:
    """The labels of such a matrix's items, from whichever axis has some."""
    axes = [axis for axis in own(matrix) if axis is not None]
    return tuple(sorted(axes, key=_is_default)[:1])


def differ(first: Labels, second: Labels) -> bool:
    """Whether two sets of bins have other labels."""
    return any(_clash(*axes, True) for axes in zip(first[::-1], second[::-1], strict=False))


def place(value: object, position: tuple[SupportsIndex, ...]) -> str:
    """The labels of a table's entry, as in " (row 'a', column 'age')"; or else ""."""
    named = [
        f"{kind} {names[k]!r}"
        for kind, axis, k in zip(("row", "column"), own(value), position, strict=False)
        if (names := _names(axis))
    ]
    return f" ({', '.join(named)})" if named else ""

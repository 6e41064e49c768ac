"""The labels of DataFrames and Series.

Entries are matched by position, never by label. So two axes that stand for the same bins or the
same coordinates must not have the same labels in another order.
"""

import sys
from collections import Counter
from typing import Any

Labels = tuple[Any, ...]  # for the last axes of an array: a sequence of labels each, or None


def own(value: Any) -> Labels:
    """The labels of a table or a Series; none for anything else."""
    pandas = sys.modules.get("pandas")  # It lacks its classes while another thread imports it.
    tables: Any = getattr(pandas, "Series", ()), getattr(pandas, "DataFrame", ())
    if isinstance(value, tables):
        return tuple(value.axes)
    columns = getattr(value, "columns", None)  # Other libraries' tables name only these.
    is_named = isinstance(columns, list) and all(isinstance(name, str) for name in columns)
    return (None, columns) if is_named else ()


def of(value: Any, name: str) -> Labels:
    """The labels of an array-like. The rows of a list share their axes, and must agree."""
    if not isinstance(value, list | tuple):
        return own(value)
    if not value or isinstance(value[0], float | int):
        return ()
    return shared([own(item) for item in value], name)


def shared(items: list[Labels], name: str) -> Labels:
    """The labels of the first labelled item of the argument `name`, if the others agree."""
    first = next((k for k, labels in enumerate(items) if labels), 0)
    for k, labels in enumerate(items):
        if labels:
            require_order(items[first], f"{name}[{first}]", labels, f"{name}[{k}]")
    return items[first] if items else ()


def sides(rows: Any, columns: Any) -> tuple[Labels, Labels]:
    """The labels of a cost's source bins and of its target bins, from a sequence or None each."""
    return () if rows is None else (rows,), () if columns is None else (columns,)


def require_same_rows(first: Any, first_name: str, second: Any, second_name: str) -> None:
    """Raise if two tables or Series whose rows stand for the same items `disagree` in those."""
    require_order(own(first)[:1], first_name, own(second)[:1], second_name)


def kept(labels: Labels) -> Labels:
    """Labels as plain tuples, which unpickle without pandas."""
    return tuple(None if axis is None else tuple(axis) for axis in labels)


def _is_reordered(first: Any, second: Any) -> bool:
    if first is None or second is None:
        return False
    if hasattr(first, "equals") and first.equals(second):
        return False
    common = set(first) & set(second)
    one, other = ([label for label in axis if label in common] for axis in (first, second))
    return one != other and Counter(one) == Counter(other)


def disagree(first: Labels, second: Labels) -> bool:
    """Whether the labels that two arrays have in common come in another order along some axis."""
    return any(map(_is_reordered, reversed(first), reversed(second)))


def require_order(first: Labels, first_name: str, second: Labels, second_name: str) -> None:
    """Raise if two arrays whose last axes mean the same `disagree`."""
    if first and second and disagree(first, second):
        raise ValueError(
            f"{first_name} and {second_name} have the same labels in another order, but entries "
            "are matched by position; put both in one order with .reindex() or .sort_index(), "
            "or pass .to_numpy() if you mean this"
        )


def require_square_order(matrix: Any, name: str) -> None:
    """Raise if the rows and the columns of a matrix between the same items `disagree`."""
    labels = own(matrix)
    require_order(labels[:-1], f"the rows of {name}", labels[-1:], "its columns")

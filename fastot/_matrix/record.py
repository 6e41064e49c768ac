"""The progress record of a matrix file.

THIS IS A STORED FORMAT, which docs/formats.md defines: every later release must read it.
"""

import dataclasses
import json
from typing import Self

from fastot._metrics.pairs import Shortfall

FORMAT, VERSION = "fastot-progress", 1
SIZE = 512  # One disk sector: it is overwritten whole or not at all, and needs no new space.
SUFFIX = "+1"  # ends the digest of some metrics; see `fingerprint.of_metric`


@dataclasses.dataclass(frozen=True)
class ProgressRecord:
    """Which call a matrix belongs to, and how much of it is safely stored."""

    shape: tuple[int, int]
    x: str
    y: str
    metric: str
    gamma: float | None
    done: int = 0  # leading entries, in C order
    crc32: int = 0  # of the file up to there
    shortfall: tuple[int, float, str] = (0, 0.0, "")  # among those entries

    def differences(self, other: "ProgressRecord") -> list[str]:
        """The arguments in which two calls differ."""
        names = {"x": "X", "y": "Y", "metric": "metric", "gamma": "gamma", "shape": "shape"}
        return [name for key, name in names.items() if getattr(self, key) != getattr(other, key)]

    def grown(self, done: int, crc32: int, shortfall: Shortfall) -> Self:
        total = Shortfall(*self.shortfall)
        total.add(shortfall)
        tally = total.count, total.error, total.worst
        return dataclasses.replace(self, done=done, crc32=crc32, shortfall=tally)

    def encode(self) -> bytes:
        fields = {"format": FORMAT, "version": VERSION} | dataclasses.asdict(self)
        return json.dumps(fields).encode().ljust(SIZE - 1) + b"\n"

    @classmethod
    def decode(cls, content: bytes) -> Self:
        """Raise `ValueError`, saying what the content is, unless it is a record."""
        try:
            fields = json.loads(content)
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict) or fields.pop("format", None) != FORMAT:
            raise ValueError("is not a progress record")
        if (version := fields.pop("version", None)) != VERSION:
            raise ValueError(f"has format version {version}, which needs a later fastot")
        kinds = {"shape": [int, int], "shortfall": [int, float, str], "done": int, "crc32": int}
        if fields.keys() != {field.name for field in dataclasses.fields(cls)} or any(
            _kind(fields[name]) != kind for name, kind in kinds.items()
        ):
            raise ValueError("is damaged")
        fields.update(shape=tuple(fields["shape"]), shortfall=tuple(fields["shortfall"]))
        return cls(**fields)


def _kind(value: object) -> type | list[type]:
    return [type(part) for part in value] if isinstance(value, list) else type(value)

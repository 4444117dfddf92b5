"""What a file holds, once it is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

Array = np.ndarray

MAX_COORDINATES = 20
JITTER = 0.05  # how far, in steps, rounded times may stray and still count as evenly spaced
REVERSED = "Reversed the rows, since the latest came first."


@dataclass(frozen=True, eq=False)
class Recording:
    """What `read` found in one file or several.

    `samples` is (n, columns) with NaN for gaps, and `times` is (n,) numbers, dates or None. Both
    are lists where there are several records. `notes` say what was used and what was dropped.
    `angles` gives the period of each column that the file declares periodic. `skip` is the start
    that the user chose to leave out, if any, in place of a search for a transient.
    """

    samples: Array | list[Array]
    times: Array | list[Array | None] | None
    columns: tuple[str, ...]
    notes: tuple[str, ...]
    angles: Mapping[str, float] = field(default_factory=dict)
    skip: int | None = None


def counted(count: int, noun: str) -> str:
    """For example "1 row" or "2,500 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def stack_note(what: str, shape: tuple[int, ...]) -> str:
    """The note on an array of three axes."""
    records, rows = counted(shape[0], "record"), counted(shape[1], "row")
    return f"Took {what} of shape {tuple(shape)} for {records} of {rows}."

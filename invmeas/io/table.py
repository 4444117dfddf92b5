"""What the reader of each format is told, and what it returns."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from invmeas.io.columns import RecordLabel, bare_name

_STEP = r"(wf )?increment|dt|t?interval|time ?step|sampl(e|ing) ?(interval|period)"
_RATE = r"fs|fsample|srate|sampl(e|ing) ?(rate|freq(uency)?)"


@dataclass(frozen=True)
class Hints:
    """The user's options that bear on parsing, and the `notes` that a reader adds to."""

    wanted: set[str] = field(default_factory=set)  # all columns that were named, in lower case
    where: Mapping[str, list[Any]] = field(default_factory=dict)
    group: tuple[str | int, ...] = ()
    decimal: str | None = None
    sheet: str | None = None
    trials_last: bool = False  # MATLAB's habit for arrays of three axes
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Table:
    """A file's cells, and whatever the file declares about them."""

    frame: pd.DataFrame
    step: float | None = None
    decimal: str = "."  # of any numbers that are still text
    label: RecordLabel | None = None
    angles: Mapping[str, float] = field(default_factory=dict)


def stated_step(settings: Mapping[str, Any]) -> float | None:
    """The time step, from a setting such as `dt` or `fs`."""
    values = pd.Series(dict(settings), dtype=object)
    numbers = pd.to_numeric(values[values.map(pd.api.types.is_scalar)], errors="coerce")
    for pattern, power in ((_STEP, 1), (_RATE, -1)):
        for name, value in numbers[numbers > 0].items():
            if re.fullmatch(pattern, bare_name(str(name))):
                return float(value) ** power
    return None

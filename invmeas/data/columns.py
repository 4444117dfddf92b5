"""Which columns of a table are signals, and which only label its rows."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from invmeas.data.cells import stray_text
from invmeas.errors import InputError

_INDEX = r"index|idx|i|n|no|nr|#|row|(sample|frame|step|point|seq(uence)?)( ?(no|nr|number|index))?|id|unnamed.*|level 0"
_RUN = r"(run|record|trial|repeat|replicate|shot|sweep|trajectory|traj|track|segment)( ?(id|no|number))?"
_STATION = (
    r"(stations?|stn|site|sensor|device|subject|location|channel)( ?(id|no|number|name|code))?|id"
)


def named(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame under distinct text names. Unnamed columns are x0, x1, ... by their position."""
    names = [f"x{name}" if isinstance(name, int) else str(name).strip() for name in frame.columns]
    total, seen = Counter(names), Counter[str]()
    for position, name in enumerate(list(names)):
        seen[name] += 1
        if total[name] > 1:
            names[position] = f"{name}_{seen[name]}"
    return frame.set_axis(names, axis=1)


def plain(name: str) -> str:
    """A name in lower-case words, without its unit: "Time_stamp (s)" gives "time stamp"."""
    return re.sub(r"[\s_.]+", " ", re.sub(r"(?<=.)[(\[/].*", "", name)).strip().lower()


def find(frame: pd.DataFrame, wanted: str | int) -> str:
    """The column with that name, in any case and with or without its unit, or at that position."""
    names = list(frame.columns)
    for spelling in (str, str.lower, plain):
        matches = [name for name in names if spelling(name) == spelling(str(wanted).strip())]
        if len(matches) == 1:
            return matches[0]
    if isinstance(wanted, int) and -len(names) <= wanted < len(names):
        return names[wanted]
    raise InputError(f"there is no single column {wanted!r}; the columns are {names}.")


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def is_monotone(column: pd.Series) -> bool:
    """Whether it only counts up or down, but for a few restarts, which no stationary signal does."""
    if not is_numeric(column) or column.count() < 3:
        return False
    steps = np.diff(column.dropna().to_numpy(float))
    return bool((steps > 0).all() or (steps < 0).all())


def is_index(column: pd.Series) -> bool:
    """Whether it numbers the rows."""
    if not is_monotone(column) or (column.dropna() % 1).any():
        return False
    return bool(re.fullmatch(_INDEX, plain(column.name))) or (column.diff().dropna() == 1).all()


def record_label(frame: pd.DataFrame) -> tuple[str, bool] | None:
    """The column that tells records apart, and whether they are plainly runs of one system."""
    for pattern in (_STATION, _RUN):
        for name in frame.columns:
            if re.fullmatch(pattern, plain(name)) and _is_label(frame[name]):
                if frame[name].nunique() > 1:
                    return name, pattern == _RUN
    return None


def _is_label(column: pd.Series) -> bool:
    """Text, or a few whole numbers that each come in one block or in strict turns."""
    known = column.dropna()
    if not is_numeric(known):
        return known.nunique() <= len(known) / 2
    labels, values = known.nunique(), known.to_numpy(float)
    in_blocks = np.count_nonzero(np.diff(values)) < labels
    in_turns = np.mean(values[labels:] == values[:-labels]) > 0.5 if labels < len(values) else False
    return labels <= len(known) / 2 and not (values % 1).any() and (in_blocks or in_turns)


def signal_columns(frame: pd.DataFrame, taken: Sequence[str]) -> list[str]:
    """The columns that may be states: numbers that are not `taken`, an index or a label."""
    names = [name for name in frame.columns if name not in taken and _mostly_numbers(frame[name])]

    def labels_rows(name: str) -> bool:
        labelled = re.fullmatch(f"{_STATION}|{_RUN}", plain(name)) and _is_label(frame[name])
        return (
            bool(labelled)
            or (len(frame) >= 20 and is_monotone(frame[name]))
            or (is_index(frame[name]) and bool(re.fullmatch(_INDEX, plain(name))))
        )

    return [name for name in names if not labels_rows(name)] or names[-1:]


def _mostly_numbers(column: pd.Series) -> bool:
    sample = column.dropna().head(200)
    if is_numeric(column) or column.dtype.kind == "c":
        return not sample.empty
    return column.dtype.kind == "O" and len(stray_text(sample)) < len(sample) / 2


def require_numbers(column: pd.Series) -> Any:
    """The column, unless text is left in it."""
    if column.dtype.kind in "iufb":
        return column
    if column.dtype.kind != "O":
        raise InputError(f"column {column.name!r} holds {column.dtype}, not real numbers.")
    stray = stray_text(column)
    if stray.empty:
        raise InputError(f"column {column.name!r} mixes ways to write numbers; set decimal=.")
    raise InputError(
        f"column {column.name!r} holds {stray.iloc[0]!r} in data row {stray.index[0] + 1}, which "
        f"is not a number. If it marks a missing value, set missing=[{stray.iloc[0]!r}]."
    )

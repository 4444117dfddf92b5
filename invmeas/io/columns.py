"""Which columns of a table are signals, and which only label its rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from invmeas.errors import InputError
from invmeas.io.cells import NUMBER, stray_text
from invmeas.io.recording import Array

FEW_ROWS = 20  # in fewer, a signal may look like a counter by chance
EVEN = 0.95  # the share of equal steps that shows a clock where no name does
FLAG_VALUES = 4  # a column with no more distinct values may be a flag or a setting

_INDEX = (
    r"index|idx|id|i|n|no|nr|#|row|unnamed.*|level 0"
    r"|(sample|frame|step|point|seq(uence)?)( ?(no|nr|number|index))?"
)
_NUMBERED = r"( ?(id|no|number|name|code))?"
TRACK = rf"(traj(ectory)?|track|particle){_NUMBERED}"
RUN = rf"((run|record|trial|repeat|replicate|shot|sweep|segment){_NUMBERED}|{TRACK})"
STATION = rf"(stations?|stn|site|sensor|device|subject|location|channel){_NUMBERED}|id"
IDENTIFIER = r"(.* )?id"
_QUANTITY = rf"\W{{0,2}}{NUMBER.pattern}\D{{0,6}}"  # such as "3.2 V", "<0.5" or "(12)"


def with_distinct_names(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame under distinct text names: x2 for an unnamed column 2, and T@2 for a repeated T."""
    names = [f"x{name}" if isinstance(name, int) else str(name).strip() for name in frame.columns]
    total = Counter(names)
    distinct = [name if total[name] == 1 else f"{name}@{at}" for at, name in enumerate(names)]
    return frame.set_axis(distinct, axis=1)


def bare_name(name: str) -> str:
    """A name in lower-case words, without its unit: "Time_stamp (s)" gives "time stamp"."""
    return re.sub(r"[\s_.]+", " ", re.sub(r"(?<=.)[(\[/].*", "", name)).strip().lower()


def find_column(frame: pd.DataFrame, wanted: str | int) -> str:
    """The column with that name, in any case and with or without its unit, or at that position."""
    names = list(frame.columns)
    for spelling in (str, str.lower, bare_name):
        matches = [name for name in names if spelling(name) == spelling(str(wanted).strip())]
        if len(matches) == 1:
            return matches[0]
    if type(wanted) is int and -len(names) <= wanted < len(names):  # False is no position
        return names[wanted]
    raise InputError(f"there is no single column {wanted!r}; the columns are {names}.")


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def matching(column: pd.Series, wanted: list[Any]) -> Array:
    """Which rows hold one of the wanted values. Some row must."""
    numbers = pd.to_numeric(pd.Series(wanted, dtype=object), errors="coerce").dropna()
    numbers = numbers.astype(column.dtype) if column.dtype.kind == "f" else numbers  # or float32
    words = list(map(str, wanted))
    chosen = column.isin(numbers) if is_numeric(column) else column.astype(str).isin(words)
    if not chosen.any():
        present = column.dropna().unique()[:20].tolist()
        raise InputError(f"no row has {column.name} in {wanted}; its values include {present}.")
    return chosen.to_numpy(bool)


def is_counter(column: pd.Series) -> bool:
    """Whether it mostly rises, falls or repeats one step, which no stationary signal does."""
    if not is_numeric(column):
        return False
    values = column.head(100_000).to_numpy(float, na_value=np.nan)
    steps = np.diff(values[np.isfinite(values)])
    moves = steps[steps != 0]
    if len(moves) < max(2, min(10, len(steps))):
        return False
    # By their signs too, or one wild value at either end would make a counter of any signal.
    one_way = all(abs(each.sum()) > 0.8 * np.abs(each).sum() for each in (moves, np.sign(moves)))
    return bool(one_way) or mostly_equal(moves)


def mostly_equal(steps: Array, share: float = 0.8) -> bool:
    """Whether it is one step, other than zero, with a few gaps or restarts."""
    step = np.median(steps) if len(steps) else 0
    return bool(step and np.isclose(steps, step, rtol=0.01, atol=0).mean() > share)


def is_index(column: pd.Series) -> bool:
    """Whether it numbers the rows."""
    if not is_counter(column) or (column.dropna() % 1).any():
        return False
    steps = column.diff()
    counts = steps.median() == 1 and mostly_equal(steps[steps > 0], EVEN)
    return bool(re.fullmatch(_INDEX, bare_name(column.name)) or counts)


@dataclass(frozen=True)
class RecordLabel:
    """The `columns` that tell records apart. Runs are of `one_system`; stations may not be."""

    columns: tuple[str, ...]
    one_system: bool


def record_label(frame: pd.DataFrame) -> RecordLabel | None:
    """All columns that are named like a station or a run and have several values."""
    stations, runs = (
        [name for name in frame if _is_label(frame[name], pattern) and frame[name].nunique() > 1]
        for pattern in (STATION, RUN)
    )
    return RecordLabel((*stations, *runs), one_system=not stations) if stations + runs else None


def _is_label(column: pd.Series, pattern: str) -> bool:
    """Whether its name matches, and it holds a few words or a few recurring whole numbers."""
    if not re.fullmatch(pattern, bare_name(column.name)):
        return False
    known = column.dropna()
    if not is_numeric(known):
        return known.nunique() <= len(known) / 2
    labels, values = known.nunique(), known.to_numpy(float)
    in_blocks = np.count_nonzero(np.diff(values)) < labels
    in_turns = np.mean(values[labels:] == values[:-labels]) > 0.5 if labels < len(values) else False
    any_order = bool(re.fullmatch(f"{TRACK}|.* id", bare_name(column.name)))  # as trackers write
    recurs = labels <= len(known) / 2 and not (values % 1).any()
    return recurs and (in_blocks or in_turns or any_order)


def signal_columns(frame: pd.DataFrame, taken: Sequence[str]) -> list[str]:
    """The columns that may be states: numbers that are not `taken`, an index or a label."""
    names = [name for name in frame.columns if name not in taken and _mostly_numbers(frame[name])]

    def labels_rows(column: pd.Series) -> bool:
        name = bare_name(column.name)
        whole = is_numeric(column) and not (column.dropna() % 1).any()
        if whole and re.fullmatch(f"{IDENTIFIER}|frame", name):
            return True
        may_count = len(column) >= FEW_ROWS or bool(re.fullmatch(_INDEX, name))
        return (may_count and is_counter(column)) or _is_label(column, f"{STATION}|{RUN}")

    return [name for name in names if not labels_rows(frame[name])] or names[-1:]


def _mostly_numbers(column: pd.Series) -> bool:
    """Numbers with a unit or a sign count, so that their column is refused and not overlooked."""
    sample = column.dropna().head(200)
    if is_numeric(column) or column.dtype.kind == "c":
        return not sample.empty
    spelling = _QUANTITY if sample.nunique() > FLAG_VALUES else NUMBER.pattern
    return column.dtype.kind == "O" and sample.astype(str).str.fullmatch(spelling).mean() > 0.5


def require_numbers(column: pd.Series) -> pd.Series:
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
        f"is not a number. If it marks a missing value, set missing=[{stray.iloc[0]!r}]. Else "
        "leave only numbers in the column, or choose others with columns=."
    )

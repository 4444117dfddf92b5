"""Numbers and missing values as they are spelled in the cells of a table."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from invmeas.data.series import Array
from invmeas.errors import InputError

MISSING = re.compile(
    "|[-\u2013\u2014.?*]+|"
    r"-?nan?|n/a|n\.a\.|nat|<na>|null|none|nil|missing|\\n|[-+]?inf(inity)?"
    r"|#(n/a|nv|value!|div/0!|num!|ref!)",
    re.IGNORECASE,
)
NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,'\u2019\xa0\u202f]*([eEdD][-+]?\d+)?")
_COMMA_THOUSANDS = r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?"
_POINT_THOUSANDS = r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?"
_FILL_VALUES = (-99999, -9999.9, -9999, -999.99, -999.9, -999, -99.99, -99.9, 999.9, 9999, 9999.9)


def decimal_mark(cells: Iterable[str], comma_is_likely: bool) -> str:
    """The decimal mark of a file, from a sample of its cells."""
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    with_comma = [cell for cell in numbers if "," in cell]
    if not all(re.fullmatch(_COMMA_THOUSANDS, cell) for cell in with_comma):
        return ","
    if not with_comma or any(cell.count(".") == 1 or cell.count(",") > 1 for cell in numbers):
        return "."
    if comma_is_likely:
        return ","
    raise InputError(
        f"the comma in {with_comma[0]!r} may mark decimals or thousands; set decimal=',' or "
        "decimal='.'."
    )


def typed(column: pd.Series, decimal: str, missing: Sequence[str]) -> pd.Series:
    """The column as numbers if all its cells are numbers or missing, else as trimmed text."""
    if column.dtype.kind in "iuf":
        codes = pd.to_numeric(pd.Series(missing, dtype=object), errors="coerce").dropna()
        return column.mask(column.isin(codes)) if len(codes) else column
    if column.dtype.kind != "O":
        return column
    text = column.astype("string").str.strip()
    text = text.mask(text.str.lower().str.fullmatch(MISSING.pattern) | text.isin(missing))
    if _numbers(text.dropna().head(100), decimal).isna().any():
        return text
    numbers = _numbers(text, decimal)
    return typed(numbers, decimal, missing) if numbers.count() == text.count() else text


def _numbers(text: pd.Series, decimal: str) -> pd.Series:
    """NaN wherever the text is no number."""
    text = text.str.replace("\u2212", "-").str.replace("['\u2019\xa0\u202f]", "", regex=True)
    text = text.str.replace(r"(\d) (\d{3})\b", r"\1\2", regex=True)
    text = text.str.replace(r"(\d)[dD]([-+]?\d)", r"\1e\2", regex=True)  # Fortran
    mark, grouped = (".", _POINT_THOUSANDS) if decimal == "," else (",", _COMMA_THOUSANDS)
    if text[text.str.contains(mark, regex=False, na=False)].str.fullmatch(grouped).all():
        text = text.str.replace(mark, "")
    return pd.to_numeric(text.str.replace(decimal, "."), errors="coerce").astype(float)


def stray_text(column: pd.Series) -> pd.Series:
    """The cells of a text column that are not spelled like numbers."""
    cells = column.dropna().astype(str)
    return cells[[not NUMBER.fullmatch(cell) for cell in cells]]


def without_fill_values(column: pd.Series) -> Array:
    """The numbers with codes such as -999 as NaN, but only where they lie apart from the rest."""
    values = column.to_numpy(float, na_value=np.nan)
    # A float32 file holds -999.9 only to seven digits.
    coded = np.isin(values.clip(-1e6, 1e6).astype(np.float32), np.array(_FILL_VALUES, np.float32))
    if not coded.any():
        return values
    rest = values[~coded & np.isfinite(values)]
    if len(rest):
        coded &= np.abs(values - values.clip(rest.min(), rest.max())) > 0.05 * np.ptp(rest)
    return np.where(coded, np.nan, values)

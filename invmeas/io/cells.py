"""Numbers and missing values as they are spelled in the cells of a table."""

import re
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import pandas as pd

from invmeas.errors import InputError
from invmeas.io.recording import Array

MISSING = re.compile(
    "|[-\u2013\u2014.?*]+|[-+]?\u221e|"
    r"-?nan?|n/a|n\.a\.|nat|<na>|null|none|nil|missing|\\n|[-+]?inf(inity)?"
    r"|#(n/a|nv|value!|div/0!|num!|ref!)",
    re.IGNORECASE,
)
NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,'\u2019\xa0\u202f]*([eEdD][-+]?\d+)?")
_COMMA_THOUSANDS = r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?"
_POINT_THOUSANDS = r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?"
_DECIMALS_OR_THOUSANDS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"

# Codes for a missing value. Each counts only beyond the column's other values, by this share of
# their range. The second kind needs more room, since a true value may well be 99.9.
_FILL_VALUES = {
    0.05: (-99999, -9999.9, -9999, -999.99, -999.9, -999, -99.99, -99.9, 999.9, 9999, 9999.9),
    0.5: (-99, 99.9, 99.99, 999, 99999),
}


def decimal_mark(rows: Sequence[Sequence[str]], comma_is_likely: bool) -> str:
    """The decimal mark of a file, from its first rows."""
    numbers = [cell for row in rows for cell in row if NUMBER.fullmatch(cell)]
    with_comma = [cell for cell in numbers if "," in cell]
    with_point = [cell for cell in numbers if cell.count(".") == 1]
    marked = with_comma + with_point
    if not all(re.fullmatch(_COMMA_THOUSANDS, cell) for cell in with_comma):
        return ","
    if not all(re.fullmatch(_DECIMALS_OR_THOUSANDS, cell) for cell in marked) or not marked:
        return "."
    if not any(map(_crosses_a_thousand, zip_longest(*rows, fillvalue=""))):
        if with_point:
            return "."
        if comma_is_likely:
            return ","
    raise InputError(
        f"the mark in {marked[0]!r} may stand for decimals or thousands; set decimal= to the "
        "file's decimal mark, ',' or '.'."
    )


def _crosses_a_thousand(cells: Sequence[str]) -> bool:
    """Whether a column holds both 850 and 1.250, which suggests that the mark groups digits."""
    spellings = (r"[-+]?\d{3}", _DECIMALS_OR_THOUSANDS)
    return all(any(re.fullmatch(spelling, cell) for cell in cells) for spelling in spellings)


def as_numbers_or_text(column: pd.Series, decimal: str, missing: Sequence[str]) -> pd.Series:
    """The column as numbers if all its cells are numbers or missing, else as trimmed text."""
    if column.dtype.kind in "iuf":
        codes = pd.to_numeric(pd.Series(missing, dtype=object), errors="coerce").dropna()
        return column.mask(column.isin(codes)) if len(codes) else column
    if column.dtype.kind != "O":
        return column
    text = column.astype("string").str.strip()
    text = text.mask(text.str.lower().str.fullmatch(MISSING.pattern) | text.isin(missing))
    if _numbers(text.dropna().head(100), decimal).isna().any():  # spares a long column of words
        return text
    numbers = _numbers(text, decimal)
    if numbers.count() < text.count():
        return text
    return as_numbers_or_text(numbers, decimal, missing)  # for the `missing` that are numbers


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


def without_fill_values(values: Array) -> Array:
    """The numbers with codes such as -999 as NaN, but only where they lie apart from the rest."""
    # A float32 file holds -999.9 only to seven digits.
    rounded = values.clip(-1e6, 1e6).astype(np.float32)
    for margin, codes in _FILL_VALUES.items():
        coded = np.isin(rounded, np.array(codes, np.float32))
        if not coded.any():
            continue
        rest = values[~coded & np.isfinite(values)]
        if len(rest):
            coded &= np.abs(values - values.clip(rest.min(), rest.max())) > margin * np.ptp(rest)
        values = np.where(coded, np.nan, values)
    return values

"""Delimited text: find the table in the file, and leave the parsing to pandas."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from itertools import islice
from typing import TextIO

import pandas as pd

from invmeas.data.cells import MISSING, NUMBER, decimal_mark
from invmeas.data.dates import DATE, TIME_OF_DAY
from invmeas.data.series import counted
from invmeas.errors import InputError

Row = list[str]

_HEAD = 1000  # lines searched for the start of the table
_UNIT = re.compile(
    r"[(\[].*[)\]]|[nuµmkMG]?(s|V|A|m|g|Hz|Pa|W|N|K|bar)(/\w+)?|.?[CF]|%|-+|hPa|h|min|a\.u\.|TS|RN"
    r"|(?i:sec(ond)?s?|volts?|amp(ere)?s?|deg.*|days?|counts?|sequence|units?|utc|yyyy.*)"
)


def read_text(
    file: TextIO, decimal: str | None, wanted: Collection[str], notes: list[str]
) -> tuple[pd.DataFrame, str]:
    """The table in `file` and its decimal mark. `wanted` names help to tell the header."""
    lines = [line.rstrip("\n") for line in islice(file, _HEAD)]
    if any("\0" in line for line in lines):
        raise InputError("this is not UTF-8 text. Save it as UTF-8, or name it by its format.")
    separator = _separator(lines, decimal)
    rows = [_split(line, separator) for line in lines]
    start, value_columns = _first_data_row(rows)
    cells = (cell for row in rows[start:] for cell in row)
    decimal = decimal or decimal_mark(cells, comma_is_likely=separator == ";")
    header = _header(rows[:start], len(rows[start]), value_columns, wanted, separator)
    names = rows[header] if header is not None else []
    if preamble := sum(map(any, rows[:start])) - bool(names):
        notes.append(f"Skipped {counted(preamble, 'line')} of titles, comments or units.")

    file.seek(0)
    for _ in range(start):  # pandas would take a stray quote in a title for an open field
        file.readline()
    frame = pd.read_csv(
        file,
        sep=r"\s+" if separator == " " else separator,
        header=None,
        names=range(max(map(len, rows[start:])) + 1),
        skipinitialspace=True,
        decimal=decimal,
        low_memory=False,
    )
    frame = _without_remarks(frame, value_columns[0], notes)
    frame = frame.rename(columns={index: name for index, name in enumerate(names) if name})
    if header is not None:
        # Oscilloscopes put settings, such as the time step, under names that head no data.
        under = zip(names, rows[header + 1], strict=False) if header + 1 < start else ()
        frame.attrs = {
            name: float(cell)
            for name, cell in under
            if re.fullmatch(r"\d+\.?\d*(e-?\+?\d+)?", cell, re.I)
        }
    return frame, decimal


def _kind(cell: str) -> str | None:
    """Whether a cell holds a number or a date, if either."""
    if NUMBER.fullmatch(cell) or re.fullmatch(r"-?\d{1,3}( \d{3})+([.,]\d+)?", cell):
        return "number"
    return "date" if DATE.fullmatch(cell) or TIME_OF_DAY.fullmatch(cell) else None


def _is_text(cell: str) -> bool:
    return not _kind(cell) and not MISSING.fullmatch(cell)


def _split(line: str, separator: str) -> Row:
    line = re.sub(r"^\s*(#+|%|//)(?![Nn]/?[AV]|[,;\t])\s*", "#", line)
    if separator == " ":  # a unit in brackets belongs to the name before it
        cells = re.findall(r'"[^"]*"|\S+(?: [(\[][^)\]]*[)\]])?', line)
        return [cell.strip('"') for cell in cells]
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _separator(lines: list[str], decimal: str | None) -> str:
    """The delimiter that most lines hold. A space stands for any run of blanks."""
    filled = [line for line in lines if re.search(r"\d", line) and not line.startswith("#")]
    sample = [re.sub(r'"[^"]*"', "_", line) for line in filled[len(filled) // 2 :]]

    def mostly(pattern: str) -> bool:
        return sum(bool(re.search(pattern, line)) for line in sample) > len(sample) / 2

    for separator in ";|\t":
        if mostly(rf"\S[ \t]*{re.escape(separator)}"):
            return separator
    if not mostly(","):
        return " "
    with_comma = [word for line in sample for word in line.split() if "," in word]
    if not all(re.fullmatch(r"[-+]?[\d.]+,\d+([eE][-+]?\d+)?", word) for word in with_comma):
        return ","
    # Every comma may be a decimal mark.
    if decimal:
        return " " if decimal == "," else ","
    if any(re.fullmatch(r"[-+]?\d*\.(\d{1,2}|\d{4,}),.*|-?0\..*", word) for word in with_comma):
        return ","
    titles = [line for line in lines[: len(lines) // 2 + 1] if re.search(r"[A-DF-Za-df-z]", line)]
    if mostly(r"\S\s+\S") or titles:
        return "," if titles and "," in titles[-1] and not mostly(r"\S\s+\S") else " "
    if any(re.search(r",0\d", word) for word in with_comma):
        return " "
    raise InputError(
        f"{sample[0].strip()!r} may be one number or two; set decimal=',' for one, or "
        "decimal='.' for two."
    )


def _first_data_row(rows: list[Row]) -> tuple[int, list[int]]:
    """Where the table starts, and the columns that mostly hold numbers or dates."""
    filled = [row for row in rows if any(map(_kind, row)) and not row[0].startswith("#")]
    sample = filled[len(filled) // 2 :]
    tally = Counter((index, _kind(cell)) for row in sample for index, cell in enumerate(row))
    kinds = {index: kind for (index, kind), n in tally.items() if kind and n >= len(sample) / 2}
    if not kinds:
        raise InputError("found no table of numbers.")
    columns = sorted(kinds)
    first, width = columns[0], min(len(row) for row in sample[: len(sample) // 2 + 1])

    def is_data(row: Row) -> bool:
        if len(row) < max(width, first + 1) or row[0].startswith("#"):
            return False
        if row == ["", *map(str, range(len(row) - 1))]:  # the header of an unnamed DataFrame
            return False
        cells = [row[index] for index in columns if index < len(row)]
        opens = _kind(row[first]) == kinds[first] or MISSING.fullmatch(row[first])
        return bool(opens) and sum(bool(_kind(c)) for c in cells) >= max(
            1, sum(map(_is_text, cells))
        )

    start = next((index for index, row in enumerate(rows) if is_data(row)), None)
    if start is None:
        raise InputError("found no table of numbers.")
    return start, columns


def _header(
    above: list[Row], width: int, columns: list[int], wanted: Collection[str], separator: str
) -> int | None:
    """Which of the rows above the data names its columns: the last that is not of units."""
    for row in above:
        row[:1] = [cell.removeprefix("#") for cell in row[:1]]
    worded = [index for index, row in enumerate(above) if any(map(_is_text, row))]

    def covers(row: Row) -> bool:
        if separator == " ":  # any title has cells enough, so only the count tells a header
            return len(row) == width
        return len(row) > columns[-1] and all(row[index] for index in columns[1:])

    candidates = [index for index in worded[-4:] if covers(above[index])]
    for index in reversed(candidates):
        if {cell.lower() for cell in above[index]} & {name.lower() for name in wanted}:
            return index
    for index in reversed(candidates):
        cells = [above[index][column] for column in columns]
        if sum(bool(_UNIT.fullmatch(cell)) for cell in cells) < len(cells) / 2:
            return index
    if not candidates and worded and separator != " " and len(above[worded[-1]]) > 1:
        names = [cell for cell in above[worded[-1]] if cell]
        if len(names) > 1:
            raise InputError(
                f"the header names {len(names)} columns, {names}, but the rows hold "
                f"{columns[-1] + 1}. Numbers with a comma in them need quotes."
            )
    return candidates[0] if candidates else None


def _without_remarks(frame: pd.DataFrame, first: int, notes: list[str]) -> pd.DataFrame:
    """Drop comment lines among the rows, and a footer under them."""
    keep = pd.Series(True, frame.index)
    if frame[0].dtype.kind == "O":
        keep = ~frame[0].astype("string").str.match(r"(#|%|//)[^!]*$", na=False)
    for label, cell in frame[first].tail(20)[::-1].dropna().items():
        if not _is_text(str(cell).strip()):
            break
        keep.loc[label:] = False
    if keep.all():
        return frame
    notes.append(f"Skipped {counted(int((~keep).sum()), 'line')} of comments or totals.")
    return frame[keep]

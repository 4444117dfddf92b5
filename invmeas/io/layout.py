"""Find the table in the first lines of a text file: its separator, header and first row."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

from invmeas.errors import InputError
from invmeas.io.cells import MISSING, NUMBER
from invmeas.io.dates import DATE, TIME_OF_DAY
from invmeas.io.time_columns import is_time

Row = list[str]

COMMENT = re.compile(r"^\s*(?:#+|%|//)(?![,;\t]|N/?[AV]|[A-Z/0]+!) *")  # but not #N/A or #DIV/0!
_DECIMAL_COMMA = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+([eE][-+]?\d+)?")
_FAULT = re.compile(r"err(or)?|over(flow|load|range)?|ovl|fail(ed)?|bad|invalid|timeout", re.I)
_UNIT = re.compile(
    r"[(\[].*[)\]]|[nuµmkMG]?(s|V|A|m|g|Hz|Pa|W|N|K|bar)(/\w+)?|.?[CF]|%|-+|hPa|h|min|a\.u\.|TS|RN"
    r"|(?i:sec(ond)?s?|volts?|amp(ere)?s?|deg.*|days?|counts?|sequence|units?|utc|yyyy.*)"
)


@dataclass(frozen=True)
class Layout:
    """Lines cut into `rows` at the `separator`, where a space stands for any run of blanks."""

    separator: str
    rows: list[Row]
    header: int | None
    start: int
    value_columns: list[int]  # those that mostly hold numbers or dates


def find_layout(lines: list[str], separator: str, wanted: Collection[str]) -> Layout:
    """The layout of a file that begins with `lines`. `wanted` names help to tell the header."""
    rows = [_split(line, separator) for line in lines]
    kinds, width = _column_kinds(rows)
    start = next((index for index, row in enumerate(rows) if _is_data(row, kinds, width)), None)
    if start is None:
        raise InputError("found no table of numbers.")
    columns = sorted(kinds)
    rows[:start] = [_split_title(line, separator, width) for line in lines[:start]]
    worded = [index for index in range(start) if any(map(is_text, rows[index]))]
    if separator == " ":  # a title has words to spare, so a header must have exactly enough
        candidates = [index for index in worded if len(rows[index]) == width]
    else:
        candidates = [index for index in worded if _covers(rows[index], columns)]
        if worded and not candidates and sum(map(bool, rows[worded[-1]])) > 1:
            raise InputError(
                f"the header {rows[worded[-1]]} does not match the {width} cells of the rows "
                "under it. Numbers with a comma in them need quotes."
            )
    while candidates and _is_spoilt(rows[candidates[-1]], kinds, len(candidates) > 1, wanted):
        if COMMENT.match(lines[candidates[-1]]):
            break
        start = candidates.pop()
    header = _header(rows, candidates[-4:], columns, wanted)
    if header is not None:  # a first row that is cut short, or badly spelled, is still a row
        first = columns[0]
        under = (i for i in range(header + 1, start) if first < len(rows[i]))
        start = next((i for i in under if kind_of(rows[i][first]) == kinds[first]), start)
    return Layout(separator, rows, header, start, columns)


def kind_of(cell: str) -> str | None:
    """Whether a cell holds a number or a date, if either."""
    if NUMBER.fullmatch(cell) or re.fullmatch(r"-?\d{1,3}( \d{3})+([.,]\d+)?", cell):
        return "number"
    return "date" if DATE.fullmatch(cell) or TIME_OF_DAY.fullmatch(cell) else None


def is_text(cell: str) -> bool:
    """Whether it holds words, rather than a number, a date or a sign of a missing value."""
    return not kind_of(cell) and not MISSING.fullmatch(cell)


def _split(line: str, separator: str) -> Row:
    if separator == " ":  # a unit in brackets belongs to the name before it
        cells = re.findall(r'"[^"]*"|\S+(?: [(\[][^)\]]*[)\]])?', line)
        return [cell.strip('"') for cell in cells]
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _split_title(line: str, separator: str, width: int) -> Row:
    """A line above the data, without its comment sign. Aligned names may hold single spaces."""
    line = COMMENT.sub("", line)
    aligned = re.split(r"\s{2,}", line.strip().strip('"'))
    return aligned if separator == " " and len(aligned) == width else _split(line, separator)


def find_separator(lines: list[str], decimal: str | None) -> str:
    """What most of the later lines have between their cells; a space stands for any blanks."""
    filled = [line for line in lines if re.search(r"\d", line) and not COMMENT.match(line)]
    sample = [re.sub(r'"[^"]*"', "_", line) for line in filled[len(filled) // 2 :]]

    def mostly(pattern: str) -> bool:
        return sum(bool(re.search(pattern, line)) for line in sample) > len(sample) / 2

    for separator in ";|\t":
        if mostly(rf"\S[ \t]*{re.escape(separator)}"):
            return separator
    if not mostly(","):
        return " "
    words = [word for line in sample for word in line.split() if "," in word]
    if decimal == "." or not all(map(_DECIMAL_COMMA.fullmatch, words)):
        return ","
    # Each comma may be a decimal mark, or may part two whole numbers.
    if decimal or mostly(r"\S\s+\S") or any(re.search(r",0\d", word) for word in words):
        return " "
    wholes = [word.split(",")[0] for word in words]
    if all(b.isdigit() and a == str(int(b) - 1) for a, b in pairwise(wholes)) and len(words) > 5:
        return ","  # an index and a count
    if titles := [line for line in lines[: len(lines) // 2 + 1] if is_text(line.strip())]:
        return "," if "," in titles[-1] else " "
    raise InputError(
        f"{sample[0].strip()!r} may be one number or two; set decimal=',' for one, or "
        "decimal='.' for two."
    )


def _column_kinds(rows: list[Row]) -> tuple[dict[int, str], int]:
    """The kind of each column of numbers or dates, and the rows' width, from the later rows."""
    filled = [row for row in rows if any(map(kind_of, row)) and not COMMENT.match(row[0])]
    sample = filled[len(filled) // 2 :]
    tally = Counter((index, kind_of(cell)) for row in sample for index, cell in enumerate(row))
    kinds = {index: kind for (index, kind), n in tally.items() if kind and n >= len(sample) / 2}
    return kinds, min(map(len, sample[: len(sample) // 2 + 1]), default=0)


def _is_data(row: Row, kinds: dict[int, str], width: int) -> bool:
    """Whether the row is as wide as the table, starts like it, and is at least half values."""
    if not kinds or len(row) < max(width, min(kinds) + 1) or COMMENT.match(row[0]):
        return False
    if row == ["", *map(str, range(len(row) - 1))]:  # the header of an unnamed DataFrame
        return False
    cells = [row[index] for index in sorted(kinds) if index < len(row)]
    opens = kind_of(cells[0]) == kinds[min(kinds)] or bool(MISSING.fullmatch(cells[0]))
    values, words = sum(bool(kind_of(cell)) for cell in cells), sum(map(is_text, cells))
    return opens and values >= max(1, words)


def _is_spoilt(row: Row, kinds: dict[int, str], headed: bool, wanted: Collection[str]) -> bool:
    """Whether a row with words is data all the same. Without a header above, 400 may be a name."""
    values = [row[index] for index, kind in kinds.items() if kind_of(row[index]) == kind]
    named = any(cell.lower() in wanted or is_time(cell) for cell in row)
    failed = headed and all(_FAULT.fullmatch(row[i]) or row[i][:1].isdigit() for i in kinds)
    return not named and (failed or any(headed or not cell.isdigit() for cell in values))


def _covers(row: Row, columns: list[int]) -> bool:
    """Whether the row has a name for each of the columns; a leading index may do without."""
    return len(row) > columns[-1] and all(row[index] for index in columns[1:])


def _header(
    rows: list[Row], candidates: list[int], columns: list[int], wanted: Collection[str]
) -> int | None:
    """The last candidate that is no row of units, preferring those with most wanted names."""

    def is_units(row: Row) -> bool:
        units = [bool(_UNIT.fullmatch(cell)) for cell in row[columns[0] : columns[-1] + 1] if cell]
        alike = len(units) > 1 and len(set(filter(None, row))) == 1
        return not units or alike or units[0] or sum(units) > len(units) / 2

    titled = [index for index in candidates if not is_units(rows[index])] or candidates[:1]
    asked = {index: sum(cell.lower() in wanted for cell in rows[index]) for index in titled}
    return max(titled, key=lambda index: (asked[index], index), default=None)

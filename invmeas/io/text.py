"""Delimited text as a DataFrame. pandas does the parsing, once the layout is known."""

import io
import re
from itertools import islice

import pandas as pd

from invmeas.errors import InputError
from invmeas.io.cells import decimal_mark
from invmeas.io.layout import COMMENT, Layout, find_layout, find_separator, is_text
from invmeas.io.recording import MAX_COORDINATES, counted
from invmeas.io.table import Hints, Table, stated_step

_HEAD = 1000  # lines searched for the start of the table
_FOOT = 20  # rows searched for a footer


def read_text(text: str, hints: Hints, separator: str | None = None) -> Table:
    """The table among the titles, units and remarks of a text."""
    file, decimal, notes = io.BytesIO(text.encode()), hints.decimal, hints.notes
    lines = [line.decode().rstrip("\n") for line in islice(file, _HEAD)]
    layout = find_layout(lines, separator or find_separator(lines, decimal), hints.wanted)
    above, body = layout.rows[: layout.start], layout.rows[layout.start :]
    decimal = decimal or decimal_mark(body, comma_is_likely=layout.separator == ";")
    names = [] if layout.header is None else above[layout.header]

    file.seek(0)
    for _ in above:  # pandas would take a stray quote in a title for an open field
        file.readline()
    aligned = layout.separator == " "
    frame = pd.read_csv(
        file,
        sep=r"\s+" if aligned else layout.separator,
        header=None,
        names=range(max(len(names), *map(len, body)) + 1),  # one more, for a trailing separator
        skipinitialspace=True,
        decimal=decimal,
        keep_default_na=not aligned,  # so that NaN means a cell that is absent
        na_values=[""],
        low_memory=False,
    )
    _check_quotes(frame, layout.separator)
    table = _without_remarks(frame, layout.value_columns[0])
    if aligned:
        _check_alignment(table, layout.value_columns)
    if skipped := sum(map(any, above)) - bool(names) + len(frame) - len(table):
        notes.append(f"Skipped {counted(skipped, 'line')} of titles, units, comments or totals.")
    if not names and len(table) <= MAX_COORDINATES < len(layout.value_columns):
        notes.append("The table looks transposed, so its rows were taken for columns.")
        return Table(table[layout.value_columns].T.reset_index(drop=True), decimal=decimal)
    table.columns = [names[index] or index if index < len(names) else index for index in table]
    return Table(table, _step_under_header(layout), decimal)


def _check_quotes(frame: pd.DataFrame, separator: str) -> None:
    """A quote that is left open swallows all the rows up to the next one."""
    swallowed_row = rf"\n.*(?:\d{re.escape(separator)}|{re.escape(separator)}-?\d)"
    for _, column in frame.select_dtypes(["object", "string"]).items():
        swallows = column.astype("string").str.contains(swallowed_row, na=False)
        if swallows.any():
            raise InputError(
                f"a quote that opens in data row {swallows.idxmax() + 1} runs on over the rows "
                "under it. Remove it, or close it."
            )


def _check_alignment(table: pd.DataFrame, value_columns: list[int]) -> None:
    """Between blanks an empty cell leaves no trace, and moves the later cells into its column."""
    short = table[value_columns[-1]].isna() & table[0].notna()
    if len(value_columns) > 1 and short.iloc[:-1].any():
        raise InputError(
            f"data row {short.idxmax() + 1} has too few cells, and blanks do not show which is "
            "missing. Write NA in its place, or start the line with # if it is a remark."
        )


def _step_under_header(layout: Layout) -> float | None:
    """Oscilloscopes put numbers such as the time step in the row of units, each under its name."""
    if layout.header is None or layout.header + 1 == layout.start:
        return None
    names, under = layout.rows[layout.header : layout.header + 2]
    return stated_step(dict(zip(names, under, strict=False)))


def _without_remarks(frame: pd.DataFrame, first_value_column: int) -> pd.DataFrame:
    """Drop comment lines among the rows, and a footer under them."""
    if frame[0].dtype.kind == "O":
        first = frame[0].astype("string")
        suspects = first[first.str.match("[ \t]*[#%/]", na=False)]  # far faster than `COMMENT`
        if len(suspects):
            frame = frame.drop(suspects.index[suspects.str.match(COMMENT)])
    for label, cell in frame[first_value_column].tail(_FOOT)[::-1].dropna().items():
        if not is_text(str(cell).strip()):
            break
        frame = frame.loc[: label - 1]
    return frame

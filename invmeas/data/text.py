"""Delimited text as a DataFrame. pandas does the parsing, once the layout is known."""

import re
from collections.abc import Collection
from itertools import islice
from typing import TextIO

import pandas as pd

from invmeas.data.cells import decimal_mark
from invmeas.data.inputs import MAX_COORDINATES
from invmeas.data.layout import COMMENT, Layout, find_layout, find_separator, is_text
from invmeas.data.series import counted
from invmeas.errors import InputError

_HEAD = 1000  # lines searched for the start of the table
_FOOT = 20  # rows searched for a footer


def read_text(
    file: TextIO,
    decimal: str | None,
    wanted: Collection[str],
    notes: list[str],
    separator: str | None = None,
) -> tuple[pd.DataFrame, str]:
    """The table in `file` and its decimal mark. `wanted` names help to tell the header."""
    lines = [line.rstrip("\n") for line in islice(file, _HEAD)]
    if any("\0" in line for line in lines):
        raise InputError(
            "this is not UTF-8 text: it holds zero bytes, as UTF-16, .xls, compressed and damaged "
            "files do. Save it as UTF-8 CSV or as .xlsx."
        )
    layout = find_layout(lines, separator or find_separator(lines, decimal), wanted)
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
        return table[layout.value_columns].T.reset_index(drop=True), decimal
    table.columns = [names[index] or index if index < len(names) else index for index in table]
    table.attrs = _numbers_under_header(layout)
    return table, decimal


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
            "missing. Write NA in its place."
        )


def _numbers_under_header(layout: Layout) -> dict[str, float]:
    """Oscilloscopes put numbers such as the time step in the row of units, each under its name."""
    if layout.header is None or layout.header + 1 == layout.start:
        return {}
    names, under = layout.rows[layout.header : layout.header + 2]
    cells = pd.Series(dict(zip(names, under, strict=False)), dtype=object)
    return pd.to_numeric(cells, errors="coerce").dropna().to_dict()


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

"""An xarray object as a table. One dimension is time, and the others are records or columns."""

import re
from typing import Any

import pandas as pd

from invmeas.errors import InputError
from invmeas.io.columns import RUN, STATION, RecordLabel, bare_name, matching
from invmeas.io.recording import MAX_COORDINATES
from invmeas.io.table import Hints, Table, stated_step
from invmeas.io.time_columns import is_time

_RECORDS = rf"({RUN})s?|(ensemble ?)?members?|ensemble|reali[sz]ation|number|seed|batch|chain|path"


def from_xarray(data: Any, hints: Hints) -> Table:
    """The variables of a `Dataset` or `DataArray` that change with time."""
    unnamed = not hasattr(data, "data_vars") and data.name is None
    dataset = data if hasattr(data, "data_vars") else data.to_dataset(name=data.name or "x")
    variables = [v for v in dataset.data_vars.values() if v.ndim and v.dtype.kind in "iufbmM"]
    if named := [v for v in variables if str(v.name).lower() in hints.wanted]:
        variables = named + [v for v in variables if v.dtype.kind in "Mm" or is_time(str(v.name))]
    if not variables:
        raise InputError("found no arrays of samples.")
    sizes = {dim: size for variable in variables for dim, size in variable.sizes.items()}
    time = max(sizes, key=lambda d: (dataset[d].dtype.kind in "Mm", is_time(str(d)), sizes[d]))
    dataset = dataset[list({v.name: v for v in variables if time in v.dims})]
    for name in hints.where.keys() & dataset.indexes.keys():  # before a large grid is loaded
        dataset = dataset.isel({name: matching(dataset[name].to_series(), hints.where[name])})

    others = [dim for dim in dataset.dims if dim != time]
    runs = [d for d in others if d in hints.group or re.fullmatch(_RECORDS, bare_name(str(d)))]
    single = [dim for dim in others if dim in hints.where or dataset.sizes[dim] == 1]
    sources = [d for d in others if re.fullmatch(STATION, bare_name(str(d))) and d != "channel"]
    across = [dim for dim in others if dim not in runs + single + sources]
    for variable in dataset.data_vars.values():
        spread = {dim: size for dim, size in variable.sizes.items() if dim in across}
        if len(spread) > 1 or max(spread.values(), default=0) > MAX_COORDINATES:
            first = ", ".join(f"{dim}: {dataset[dim].values[0]!s}" for dim in spread)
            raise InputError(
                f"{variable.name!r} also varies over {spread}. Choose a point, with .sel in "
                f"Python and where={{{first}}} for a file. A dimension named 'run' gives records."
            )
    if across:
        hints.notes.append(f"Took the entries along {', '.join(map(str, across))} for columns.")
    rows = [*(dim for dim in others if dim not in across), time]
    columns = {
        name: column.reset_coords(drop=True)
        for variable in dataset.data_vars.values()
        for name, column in _columns(variable, across, unnamed).items()
    }
    clocks = {name: c.variable for name, c in dataset.coords.items() if c.dims == (time,)}
    frame = type(dataset)(columns).assign_coords(clocks).to_dataframe(rows).reset_index()
    if time not in dataset.coords and not (is_time(str(time)) and not stated_step(data.attrs)):
        frame = frame.drop(columns=time)  # it only numbers the rows
    frame = frame.drop(columns=[d for d in single if d not in [*hints.where, *hints.group, *runs]])
    apart = tuple(str(d) for d in others if d in runs + sources and d in frame)
    label = RecordLabel(apart, one_system=not set(sources) & set(apart)) if apart else None
    return Table(pd.DataFrame(frame), stated_step(data.attrs), label=label)


def _columns(variable: Any, across: list[Any], unnamed: bool) -> dict[str, Any]:
    """The variable under its name, or each of its entries along a dimension `across`."""
    dim = next((dim for dim in variable.dims if dim in across), None)
    if dim is None:
        return {str(variable.name): variable}
    labels = variable[dim].values
    prefix = (
        "" if unnamed and labels.dtype.kind in "OU" else f"{variable.name}{'_' * (not unnamed)}"
    )
    return {f"{prefix}{label}": variable.isel({dim: k}) for k, label in enumerate(labels)}

"""Users' observations, brought into the columns and the time of a fitted model."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from invmeas.arrays import as_tensor
from invmeas.data import Recording, Series, as_records
from invmeas.data.drivers import column_names
from invmeas.data.series import Array, join
from invmeas.dynamics import Drive
from invmeas.errors import InputError
from invmeas.model.member import Member
from invmeas.model.times import as_clock

LEEWAY = (
    0.25  # of its fitted range, by which an input that varies smoothly may exceed it unremarked
)


def as_histories(member: Member, samples: Any, times: Any, inputs: Any = None) -> list[Series]:
    """Each record in the model's columns, with its inputs. A table may hold those as columns."""
    about, wanted = member.provenance, member.sde.layout.inputs
    listed = isinstance(samples, list | tuple) and len(samples) > 0
    first, width = samples[0] if listed else samples, len(about.channels)
    if listed and width > 1 and np.shape(first) == (width,):
        samples = as_tensor(samples)  # rows, however few, and not records of one column
    if inputs is None and wanted and _holds(first, wanted):
        inputs = wanted
    _require_inputs(member, inputs)
    if _holds(inputs, wanted) and _holds(first, wanted):
        inputs = {f"input {name}": inputs[name] for name in wanted}
    elif _holds(inputs, wanted):
        inputs = {name: inputs[name] for name in wanted}
    elif wanted and not column_names(inputs) and _is_one_row(inputs, len(wanted)):
        inputs = as_tensor(inputs).reshape(1, -1)
    records = as_records(samples, times, inputs=inputs)
    if len(records.inputs) != len(wanted):
        raise InputError(
            f"inputs needs the columns {', '.join(wanted)}, and has {len(records.inputs)}"
        )
    untimed = any(record.times is None for record in records.series)
    if member.sde.layout.season and about.stamped and untimed:
        raise InputError("the model follows a season, so the history needs its times or dates")
    if records.dated and about.spacing and not about.dated:
        raise InputError("the history has dates, but the model was fitted to plain numbers")
    # An array's columns are called x, y, z too, but that says nothing of their order.
    named = isinstance(first, Recording) or hasattr(first, "iloc") or hasattr(first, "coords")
    columns = _columns(about.channels, records.channels, named)
    if not any(np.isfinite(record.values).any() for record in records.series):
        raise InputError("the history holds no observation")
    _remark_on_range(member, join([record.inputs for record in records.series]))
    return [replace(r, values=r.values[:, columns]) for r in records.series]


def timed_histories(member: Member, samples: Any, times: Any, inputs: Any = None) -> list[Series]:
    """`as_histories`, where a record without times is at the fitted data's spacing."""
    records, about = as_histories(member, samples, times, inputs), member.provenance
    if about.spacing is None and any(r.times is None and len(r) > 1 for r in records):
        raise InputError("the model was fitted without timestamps, so the history needs times")
    return [
        replace(r, times=(about.spacing or 1.0) * np.arange(len(r))) if r.times is None else r
        for r in records
    ]


def as_inputs(member: Member, inputs: Any, rows: int) -> Tensor | None:
    """The inputs (rows, k) that a model needs, from one row for each or one for all."""
    names = member.sde.layout.inputs
    _require_inputs(member, inputs)
    if not names:
        return None
    if _holds(inputs, names):
        columns = [_by_row(as_tensor(inputs[name]), name, rows) for name in names]
        inputs = torch.stack(columns, 1)
    elif isinstance(inputs, Mapping):
        raise InputError(f"inputs needs {', '.join(names)}, and has {', '.join(map(str, inputs))}")
    values = as_tensor(inputs, member.pool.device)
    if values.numel() not in (len(names), rows * len(names)) or (
        len(names) > 1 and values.shape[-1] != len(names)
    ):
        raise InputError(
            f"inputs needs the shape {rows, len(names)} for {', '.join(names)}, and has "
            f"{tuple(values.shape)}"
        )
    if not values.isfinite().all():
        raise InputError(f"the inputs {', '.join(names)} must be finite here, without gaps")
    values = values.reshape(-1, len(names))
    _remark_on_range(member, values.detach().cpu().numpy())
    return values.expand(rows, -1)


def as_drivers(member: Member, inputs: Any, rows: int) -> Tensor:
    """The inputs and the season's harmonics (rows, k), from a mapping with a time as "season"."""
    layout, pool = member.sde.layout, member.pool
    waves = pool.new_empty(rows, 0)
    if layout.season:
        if not _holds(inputs, ("season",)):
            example = ", ".join(f'"{name}": ...' for name in (*layout.inputs, "season"))
            raise InputError(
                f'the model follows a season: give inputs={{{example}}}, where "season" is a time'
            )
        times = as_tensor(as_clock(inputs["season"], member.provenance.dated), pool.device)
        waves = Drive.harmonics(layout, _by_row(times, "season", rows))
        inputs = inputs if layout.inputs else None
    values = as_inputs(member, inputs, rows)
    return waves if values is None else torch.cat([values, waves], 1)


def inputs_ahead(member: Member, history: Any, inputs: Any, leads: int) -> tuple[Any, Array]:
    """A forecast's inputs: those of the history, unless it holds them, and those of the leads."""
    names = member.sde.layout.inputs
    _require_inputs(member, inputs)
    if not names:
        return None, np.empty((leads, 0))
    first = inputs[names[0]] if _holds(inputs, names) else inputs
    given = np.size(first) // (1 if first is not inputs else len(names))
    apart = not _holds(history, names) or given > leads
    rows = len(history.samples if isinstance(history, Recording) else history) if apart else 0
    values = as_inputs(member, inputs, rows + leads).cpu().numpy()  # type: ignore[union-attr]
    return None if _holds(history, names) else values[:rows], values[rows:]


def _require_inputs(member: Member, inputs: Any) -> None:
    names = member.sde.layout.inputs
    if inputs is None and names:
        raise InputError(f"the model is driven by {', '.join(names)}: give inputs=")
    if inputs is not None and not names:
        raise InputError("inputs were given, but the model was fitted without any")


def _holds(table: Any, names: tuple[str, ...]) -> bool:
    """Whether it is a table or a mapping with columns of these names."""
    found = table if isinstance(table, Mapping) else getattr(table, "columns", ())
    return bool(names) and set(names) <= set(found)


def _is_one_row(inputs: Any, width: int) -> bool:
    flat = not isinstance(inputs, list | tuple) or not any(map(np.ndim, inputs))
    return flat and not isinstance(inputs, Mapping) and np.shape(inputs) == (width,)


def _by_row(values: Tensor, name: str, rows: int) -> Tensor:
    if values.numel() not in (1, rows):
        raise InputError(
            f"the input {name} needs {rows:,} values or one, and has {values.numel():,}"
        )
    return values.flatten().expand(rows)


def _remark_on_range(member: Member, values: Array) -> None:
    layout = member.sde.layout
    for index, (low, high) in enumerate(member.provenance.ranges if len(values) else ()):
        slack = (high - low) * (1e-9 if index in layout.held else LEEWAY)
        column = values[:, index]
        if len(outside := column[(column < low - slack) | (column > high + slack)]):
            warnings.warn(
                f"The input {layout.inputs[index]} is {outside[0]:.6g}, outside the fitted range "
                f"from {low:.6g} to {high:.6g}, so the model is extrapolating.",
                stacklevel=5,
            )


def _columns(wanted: tuple[str, ...], found: tuple[str, ...], named: bool) -> list[int]:
    """Where the `wanted` columns are: by name, or else in order if no name says otherwise."""
    if named and set(wanted) <= set(found):
        return [found.index(name) for name in wanted]
    if len(found) != len(wanted) or (
        named and any(name in wanted and name != wanted[k] for k, name in enumerate(found))
    ):
        raise InputError(
            f"the history needs the columns {', '.join(wanted)}, and has {len(found)}: "
            f"{', '.join(found)}"
        )
    return list(range(len(wanted)))

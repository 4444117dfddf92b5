"""Users' observations, brought into the columns and the time of a fitted model."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from invmeas.arrays import as_tensor
from invmeas.data import Recording, Series, as_records
from invmeas.errors import InputError
from invmeas.model.member import Member
from invmeas.model.provenance import Provenance


def as_histories(about: Provenance, samples: Any, times: Any) -> tuple[list[Series], bool]:
    """Each record in the model's columns, and whether the times are dates."""
    listed = isinstance(samples, list | tuple) and len(samples) > 0
    first, width = samples[0] if listed else samples, len(about.channels)
    if listed and width > 1 and np.shape(first) == (width,):
        samples = as_tensor(samples)  # rows, however few, and not records of one column
    records = as_records(samples, times)
    if records.dated and about.spacing and not about.dated:
        raise InputError("the history has dates, but the model was fitted to plain numbers")
    # An array's columns are called x, y, z too, but that says nothing of their order.
    named = isinstance(first, Recording) or hasattr(first, "iloc") or hasattr(first, "coords")
    columns = _columns(about.channels, records.channels, named)
    if not any(np.isfinite(record.values).any() for record in records.series):
        raise InputError("the history holds no observation")
    return [replace(r, values=r.values[:, columns]) for r in records.series], records.dated


def timed_histories(about: Provenance, samples: Any, times: Any) -> list[Series]:
    """`as_histories`, where a record without times is at the fitted data's spacing."""
    records, _ = as_histories(about, samples, times)
    if about.spacing is None and any(r.times is None and len(r) > 1 for r in records):
        raise InputError("the model was fitted without timestamps, so the history needs times")
    return [
        replace(r, times=(about.spacing or 1.0) * np.arange(len(r))) if r.times is None else r
        for r in records
    ]


def as_inputs(member: Member, inputs: Any, rows: int) -> Tensor | None:
    """The inputs (rows, k) that a model needs, from one row for each or one for all."""
    names = member.sde.layout.inputs
    if not names:
        if inputs is not None:
            raise InputError("inputs were given, but the model was fitted without any")
        return None
    if inputs is None:
        raise InputError(f"the model is driven by {', '.join(names)}: give inputs=")
    if set(names) <= set(getattr(inputs, "columns", ())):
        inputs = inputs[list(names)]
    values = as_tensor(inputs, member.pool.device)
    if values.numel() not in (len(names), rows * len(names)) or (
        len(names) > 1 and values.shape[-1] != len(names)
    ):
        raise InputError(
            f"inputs needs the shape {rows, len(names)} for {', '.join(names)}, and has "
            f"{tuple(values.shape)}"
        )
    return values.reshape(-1, len(names)).expand(rows, -1)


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

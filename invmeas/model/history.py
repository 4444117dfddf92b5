"""Users' observations, brought into the columns and the time of a fitted model."""

from dataclasses import replace
from typing import Any

import numpy as np

from invmeas.arrays import as_tensor
from invmeas.data import Recording, Series, as_records
from invmeas.errors import InputError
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
    named = isinstance(first, Recording) or hasattr(first, "iloc")
    columns = _columns(about.channels, records.channels, named)
    if not any(np.isfinite(record.values).any() for record in records.series):
        raise InputError("the history holds no observation")
    return [replace(r, values=r.values[:, columns]) for r in records.series], records.dated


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

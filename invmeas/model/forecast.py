"""Forecasts, from a history and leads as users give them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from invmeas.arrays import as_tensor, in_kind
from invmeas.data import Series
from invmeas.data.clock import dates_after
from invmeas.errors import InputError
from invmeas.model.history import as_inputs, timed_histories
from invmeas.model.member import Member
from invmeas.model.times import as_leads

LONGEST_HISTORY = 200_000  # rows; older ones are beyond the reach of the filter
PATHS, FEWEST_PATHS = 1000, 200  # shared among an ensemble's members, and for each at least


@dataclass(frozen=True, eq=False)
class Forecast:
    """Simulated observations `paths` (leads, paths, columns), sensor noise included."""

    leads: np.ndarray
    times: np.ndarray  # the end of the history plus the leads, as dates if it was dated
    columns: tuple[str, ...]
    paths: Any

    @property
    def mean(self) -> Any:
        """(leads, columns)."""
        return self.paths.mean(1)

    def quantile(self, levels: Any) -> Any:
        """(leads, columns, levels), or (leads, columns) for a single level."""
        wanted = as_tensor(levels).cpu()
        if wanted.ndim > 1 or not ((wanted >= 0) & (wanted <= 1)).all():
            raise InputError(f"levels is a number or a list between 0 and 1, not {wanted.tolist()}")
        quantiles = as_tensor(self.paths).cpu().quantile(wanted, dim=1)
        return in_kind(quantiles.movedim(0, -1) if wanted.ndim else quantiles, self.paths)


def forecast(
    members: Sequence[Member],
    history: Any,
    leads: Any,
    times: Any,
    inputs: Any,
    generator: torch.Generator,
) -> Forecast:
    """See `Fitted.forecast`. The members share the paths equally."""
    about = members[0].provenance
    record, *others = timed_histories(about, history, times)
    if others:
        raise InputError(f"a history is one record, and this has {1 + len(others)}")
    ahead, stamps = as_leads(leads, about.dated), np.asarray(record.times)
    driving = as_inputs(members[0], inputs, len(record) + len(ahead))
    rising, first, order = np.unique(ahead, return_index=True, return_inverse=True)
    # The leads join the record as empty rows, which carry their inputs.
    past, later = np.arange(len(record))[-LONGEST_HISTORY:], rising > 0
    empty = np.full((later.sum(), record.values.shape[1]), np.nan)
    whole = Series(
        np.r_[record.values[past], empty], np.r_[stamps[past], stamps[-1] + rising[later]]
    )
    driving = None if driving is None else driving[np.r_[past, len(record) + first[later]]]
    count, paths = max(FEWEST_PATHS, PATHS // len(members)), []
    for member in members:
        sensor, track = member.sde.sensor, member.track([whole], driving)
        origin, spans = (
            track.record.new_tensor([len(past) - 1]),
            as_tensor(rising[None], track.times.device),
        )
        seen = member.follower.forecast(track, origin, spans, count, generator)[:, 0]
        paths.append(sensor.restore(seen)[..., : sensor.channels])
    dates = record.last_dates
    stamps = stamps[-1] + ahead if dates is None else dates_after(dates, ahead)
    return Forecast(ahead, stamps, about.channels, in_kind(torch.cat(paths, 1)[order], history))

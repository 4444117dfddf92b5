"""Forecasts, from a history and leads as users give them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from invmeas.arrays import as_tensor, in_kind
from invmeas.data import Series
from invmeas.data.clock import dates_after
from invmeas.errors import InputError
from invmeas.model.history import inputs_ahead, timed_histories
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
    turns: dict[int, tuple[float, float]] = field(default_factory=dict, kw_only=True)  # of angles
    history: Series | None = field(default=None, kw_only=True, repr=False)

    @property
    def mean(self) -> Any:
        """(leads, columns). That of an angle is its mean direction."""
        return in_kind(self._centres(), self.paths) if self.turns else self.paths.mean(1)

    def quantile(self, levels: Any) -> Any:
        """(leads, columns, levels), or (leads, columns) for a single level.

        An angle's lie within half a turn of its mean, so that they rise even across the seam.
        """
        wanted = as_tensor(levels).cpu()
        if wanted.ndim > 1 or not ((wanted >= 0) & (wanted <= 1)).all():
            raise InputError(f"levels is a number or a list between 0 and 1, not {wanted.tolist()}")
        paths, centres = as_tensor(self.paths).cpu().clone(), self._centres().cpu()[:, None]
        for column, (low, high) in self.turns.items():
            laps = ((paths - centres)[..., column] / (high - low)).round()
            paths[..., column] -= (high - low) * laps
        quantiles = paths.quantile(wanted, dim=1)
        return in_kind(quantiles.movedim(0, -1) if wanted.ndim else quantiles, self.paths)

    def _centres(self) -> Tensor:
        paths = as_tensor(self.paths)
        centres = paths.mean(1)
        for column, (low, high) in self.turns.items():
            phases = math.tau * (paths[..., column] - low) / (high - low)
            direction = phases.sin().mean(1).atan2(phases.cos().mean(1))
            centres[:, column] = low + (high - low) * (direction / math.tau % 1)
        return centres


def forecast(
    members: Sequence[Member],
    history: Any,
    leads: Any,
    times: Any,
    inputs: Any,
    generator: torch.Generator,
) -> Forecast:
    """See `Fitted.forecast`. The members share the paths equally."""
    about, ahead = members[0].provenance, as_leads(leads, members[0].provenance.dated)
    earlier, coming = inputs_ahead(members[0], history, inputs, len(ahead))
    record, *others = timed_histories(members[0], history, times, earlier)
    if others:
        raise InputError(f"a history is one record, and this has {1 + len(others)}")
    stamps = np.asarray(record.times)
    rising, first, order = np.unique(ahead, return_index=True, return_inverse=True)
    # The leads join the record as empty rows, which carry their inputs.
    past, later = np.arange(len(record))[-LONGEST_HISTORY:], rising > 0
    empty = np.full((later.sum(), record.values.shape[1]), np.nan)
    whole = Series(
        np.r_[record.values[past], empty],
        np.r_[stamps[past], stamps[-1] + rising[later]],
        driving=np.r_[record.inputs[past], coming[first[later]]],
    )
    count, paths = max(FEWEST_PATHS, PATHS // len(members)), []
    for member in members:
        track = member.track([whole])
        origin, spans = (
            track.record.new_tensor([len(past) - 1]),
            as_tensor(rising[None], track.times.device),
        )
        seen = member.follower.forecast(track, origin, spans, count, generator)[:, 0]
        paths.append(member.own_columns(seen))
    dates = record.last_dates
    stamps = stamps[-1] + ahead if dates is None else dates_after(dates, ahead)
    outcomes = in_kind(torch.cat(paths, 1)[order], history)
    return Forecast(ahead, stamps, about.channels, outcomes, turns=members[0].turns, history=record)

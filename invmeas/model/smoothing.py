"""The state at each row of a record, without the sensor's noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from invmeas.arrays import in_kind
from invmeas.model.history import as_inputs, timed_histories
from invmeas.model.member import Member


@dataclass(frozen=True, eq=False)
class Smoothed:
    """The `mean` and the standard deviation `std` (n, d) of the state, given the whole record.

    Several records follow one another.
    """

    names: tuple[str, ...]
    mean: Any
    std: Any


def smooth(members: Sequence[Member], samples: Any, times: Any, inputs: Any) -> Smoothed:
    """See `Fitted.smooth`. An ensemble's members add their disagreement."""
    records = timed_histories(members[0].provenance, samples, times)
    driving = as_inputs(members[0], inputs, sum(map(len, records)))
    means, variances = [], []
    for member in members:
        mean, variance = member.follower.smooth(member.track(records, driving))
        means.append(member.sde.space.restore(mean))
        variances.append(variance * member.sde.space.scale.square())
    pooled = torch.stack(variances).mean(0) + torch.stack(means).var(0, correction=0)
    mean, spread = (in_kind(part, samples) for part in (torch.stack(means).mean(0), pooled.sqrt()))
    return Smoothed(members[0].sde.layout.names, mean, spread)

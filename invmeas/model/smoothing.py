"""The state at each row of a record, without the sensor's noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from invmeas.arrays import in_kind
from invmeas.model.history import timed_histories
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
    records, space = timed_histories(members[0], samples, times, inputs), members[0].sde.space
    means, variances = [], []
    for member in members:
        mean, variance = member.follower.smooth(member.track(records))
        means.append(member.sde.space.restore(mean))
        variances.append(variance * member.sde.space.scale.square())
    standard = space.standardise(torch.stack(means))
    offsets = space.difference(standard, standard[0])
    mean = members[0].own_states(standard[0] + offsets.mean(0))
    pooled = torch.stack(variances).mean(0) + offsets.var(0, correction=0) * space.scale.square()
    return Smoothed(space.layout.names, in_kind(mean, samples), in_kind(pooled.sqrt(), samples))

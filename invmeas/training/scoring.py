"""How well a model's forecasts, or failing that its samples, foretell some records."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from invmeas.arrays import as_tensor
from invmeas.data import Series
from invmeas.data.series import thin
from invmeas.model import Member

LEADS = (1, 2, 4, 8)  # in units of the record's memory, besides the next row
ORIGINS, PATHS = 256, 16  # of the forecasts, and from each origin
MOST_ROWS = 40_000  # of the records that are looked at
LOST = 2.0  # the score of a forecast that is not finite, in standard deviations


@dataclass(frozen=True, eq=False)
class Trial:
    """Forecasts to be made from the rows `origins` of the joined `records`, `leads` rows ahead."""

    records: tuple[Series, ...]
    origins: np.ndarray
    leads: np.ndarray

    @staticmethod
    def of(series: Sequence[Series], memory: int, since: Sequence[float] | None = None) -> "Trial":
        """Of the timed records' ends. In each, no forecast starts before its time in `since`.

        `memory` is the rows over which the motion plays out, or zero to forecast only the next row.
        """
        records, allowed, left, room = [], [], [], MOST_ROWS
        for record, first in reversed(
            [*zip(series, since or [-np.inf] * len(series), strict=True)]
        ):
            if record.times is not None and room > 0:
                records.append(record[-room:])
                allowed.append((record.times >= first)[-room:])
                left.append(np.arange(len(records[-1]))[::-1])
                room -= len(record)
        seen = np.concatenate([np.isfinite(record.values).any(1) for record in records])
        ahead = np.concatenate(left) * (np.concatenate(allowed) & seen)
        leads = np.unique(np.r_[1, memory * np.array(LEADS)].clip(1, max(1, ahead.max() // 3)))
        rows = np.flatnonzero(ahead >= leads[-1])
        origins = np.unique(rows[np.linspace(0, len(rows) - 1, ORIGINS).astype(int)])
        return Trial(tuple(records), origins, leads)

    @torch.no_grad()
    def errors(self, member: Member) -> Tensor:
        """The CRPS, E|X - y| - E|X - X'| / 2, in standard deviations: (leads, origins).

        An outcome that is missing gives NaN, and so does one beyond a long hole in the record.
        """
        track, sde = member.track(self.records), member.sde
        origins = torch.from_numpy(self.origins).to(track.record)
        later = origins[:, None] + torch.from_numpy(self.leads).to(origins)
        spans = track.times[later] - track.times[origins, None]
        longest = 2 * spans.median(0).values
        generator = torch.Generator().manual_seed(0)
        paths = member.follower.forecast(track, origins, spans.minimum(longest), PATHS, generator)
        outcomes = track.observed[later].masked_fill((spans > longest)[..., None], torch.nan)
        misses = sde.space.difference(paths, outcomes.transpose(0, 1)[:, :, None].nan_to_num())
        ranks = torch.arange(1 - PATHS, PATHS, 2).to(misses)[:, None] / (PATHS * (PATHS - 1))
        crps = misses.abs().mean(2) - (ranks * misses.sort(2).values).sum(2)
        crps = crps.nan_to_num(LOST, LOST, LOST) + 0 * outcomes.transpose(0, 1)
        return crps[..., : sde.sensor.channels].nanmean(2).cpu()


@torch.no_grad()
def energy_score(member: Member, series: Sequence[Series]) -> float:
    """E|X - y| - E|X - X'| / 2 between the model's samples and the rows, in standard deviations."""
    rows = np.concatenate([record.values for record in series])
    sensor, generator = member.sde.sensor, torch.Generator().manual_seed(0)
    seen = as_tensor(thin(rows[np.isfinite(rows).all(1)], 2000), member.pool.device)
    drawn = member.own_readings(member.own_samples(1000, generator), generator)
    seen, drawn = (values / sensor.scale[: sensor.channels] for values in (seen, drawn))
    return float(torch.cdist(seen, drawn).mean() - torch.pdist(drawn).mean() / 2)

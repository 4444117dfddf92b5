"""Forecasts, from a history and leads as users give them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from invmeas.arrays import as_tensor, in_kind
from invmeas.data import Series, as_records
from invmeas.errors import InputError
from invmeas.model.filtering import predict
from invmeas.model.times import as_dates, as_leads

if TYPE_CHECKING:
    from invmeas.model.model import Model

LONGEST = 200_000  # rows of history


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
        if not ((wanted >= 0) & (wanted <= 1)).all():
            raise InputError(f"quantile levels lie between 0 and 1; found {wanted.tolist()}")
        quantiles = as_tensor(self.paths).cpu().quantile(wanted, dim=1)
        return in_kind(quantiles.movedim(0, -1) if wanted.ndim else quantiles, self.paths)


def forecast(
    members: Sequence["Model"], history: Any, leads: Any, times: Any, generator: torch.Generator
) -> Forecast:
    about = members[0].provenance
    values, times, dated = _record(members[0], history, times)
    ahead, end = as_leads(leads, about.dated), times[-1]
    if about.embedding and about.spacing:
        # The older coordinates of the coming states are samples that the history already holds.
        coming = np.arange(1, min(about.embedding.window, ahead.max()) / about.spacing + 0.5)
        times = np.r_[times, end + about.spacing * coming]
        values = np.r_[values, np.full((len(coming), values.shape[1]), np.nan)]
        values = about.embedding.apply(values, times)
    rising, order = np.unique(ahead, return_inverse=True)
    paths = [predict(m, values, times - end, rising, len(members), generator) for m in members]
    stamps = as_dates(end + ahead) if dated else end + ahead
    return Forecast(ahead, stamps, about.channels, in_kind(torch.cat(paths, 1)[order], history))


def _record(model: "Model", history: Any, times: Any) -> tuple[np.ndarray, np.ndarray, bool]:
    """The history's values and times, and whether those are dates."""
    about, records = model.provenance, as_records(history, times)
    if len(records.series) != 1:
        raise InputError(f"a history is one record, and this has {len(records.series)}")
    series: Series = records.series[0]
    values, channels = series.values, about.channels
    if set(channels) <= set(records.channels):
        values = values[:, [records.channels.index(name) for name in channels]]
    if values.shape[1] != len(channels):
        raise InputError(
            f"the history needs the columns {', '.join(channels)}, and has {values.shape[1]}: "
            f"{', '.join(records.channels)}"
        )
    if not np.isfinite(values).any():
        raise InputError("the history holds no observation")
    if records.dated and about.spacing and not about.dated:
        raise InputError("the history has dates, but the model was fitted to plain numbers")
    if series.times is None and about.spacing is None and len(values) > 1:
        raise InputError("the model was fitted without timestamps, so the history needs times")
    stamps = (about.spacing or 1) * np.arange(len(values)) if series.times is None else series.times
    return values[-LONGEST:], stamps[-LONGEST:], records.dated

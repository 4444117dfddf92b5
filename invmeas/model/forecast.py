"""Forecasts, from a history and leads as users give them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from invmeas.arrays import as_tensor, in_kind
from invmeas.data.clock import dates_after
from invmeas.errors import InputError
from invmeas.model.filtering import predict
from invmeas.model.history import as_histories
from invmeas.model.provenance import Provenance
from invmeas.model.times import as_leads

if TYPE_CHECKING:
    from invmeas.model.model import Model

LONGEST_HISTORY = 200_000  # rows; older ones are beyond the reach of the filter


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
    members: Sequence["Model"], history: Any, leads: Any, times: Any, generator: torch.Generator
) -> Forecast:
    """See `Fitted.forecast`. The members share the paths equally."""
    about = members[0].provenance
    values, times, last_dates = _record(about, history, times)
    ahead, end = as_leads(leads, about.dated), times[-1]
    if about.embedding and about.spacing:
        # The older coordinates of the coming states are samples that the history already holds.
        coming = np.arange(1, min(about.embedding.window, ahead.max()) / about.spacing + 0.5)
        times = np.r_[times, end + about.spacing * coming]
        values = np.r_[values, np.full((len(coming), values.shape[1]), np.nan)]
        values = about.embedding.apply(values, times)
    rising, order = np.unique(ahead, return_inverse=True)
    paths = [predict(m, values, times - end, rising, len(members), generator) for m in members]
    stamps = end + ahead if last_dates is None else dates_after(last_dates, ahead)
    return Forecast(ahead, stamps, about.channels, in_kind(torch.cat(paths, 1)[order], history))


def _record(about: Provenance, history: Any, times: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    """The history's values and times, and its last dates if it has any."""
    records, _ = as_histories(about, history, times)
    if len(records) != 1:
        raise InputError(f"a history is one record, and this has {len(records)}")
    values, stamps = records[0].values, records[0].times
    if stamps is None:
        if about.spacing is None and len(values) > 1:
            raise InputError("the model was fitted without timestamps, so the history needs times")
        stamps = (about.spacing or 1) * np.arange(len(values))
    return values[-LONGEST_HISTORY:], stamps[-LONGEST_HISTORY:], records[0].last_dates

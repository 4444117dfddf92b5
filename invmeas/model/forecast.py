"""Forecasts: an ensemble Kalman filter finds the present state, and the model carries it on."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from invmeas.arrays import as_tensor, in_kind
from invmeas.data import Series, as_records
from invmeas.errors import InputError
from invmeas.sde import advance, normal_like

if TYPE_CHECKING:
    from invmeas.model.model import Model

PARTICLES = 200
PATHS = 2000
FILTER_STEPS = 400  # of the integrator, shared among the members: how far back the filter starts
DAY = np.timedelta64(1, "D")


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
    record, dated = _record(members[0], history, times)
    ahead = np.atleast_1d(np.asarray(leads))
    if ahead.dtype.kind == "m" or (ahead.size and isinstance(ahead.flat[0], timedelta)):
        if not about.dated:
            raise InputError("leads are durations, but the model was fitted to plain numbers")
        ahead = ahead.astype("timedelta64[us]") / DAY
    ahead = ahead.astype(float)
    if ahead.ndim != 1 or not ahead.size or not (np.isfinite(ahead) & (ahead >= 0)).all():
        raise InputError(f"leads must be a list of finite times from zero on, not {leads!r}")
    states = about.embedding.apply(*record) if about.embedding else record[0]
    rising, order = np.unique(np.r_[0, ahead], return_inverse=True)
    paths = []
    for member in members:
        dynamics, copies = member.dynamics, -(-PATHS // (PARTICLES * len(members)))
        observed = dynamics.standardise(as_tensor(states, member.pool.device))
        reach = max(100, FILTER_STEPS // len(members))
        present = _present(member, observed, record[1], reach, generator).repeat(copies, 1)
        future = member.paths(dynamics.restore(present), as_tensor(rising), generator)
        future += dynamics.scale * dynamics.sensor().sqrt() * normal_like(future, generator)
        paths.append(future[order[1:], :, : dynamics.channels])
    stamps = record[1][-1] + ahead
    if dated:
        stamps = np.datetime64(0, "us") + np.round(stamps * 86_400e6).astype("timedelta64[us]")
    return Forecast(ahead, stamps, about.channels, in_kind(torch.cat(paths, 1), history))


def _record(model: "Model", history: Any, times: Any) -> tuple[tuple[np.ndarray, np.ndarray], bool]:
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
    return (values[-200_000:], stamps[-200_000:]), records.dated


def _present(
    model: "Model", observed: Tensor, times: np.ndarray, reach: int, generator: torch.Generator
) -> Tensor:
    """Particles for the state at `times[-1]`, given standardised observations (n, d) with gaps."""
    dynamics, step = model.dynamics, model.step
    noise = dynamics.noise(generator)
    # A sample comes back once in every delay coordinate, and must count only once in all.
    variance = (dynamics.sensor() + 1e-6) * INFLATE * (observed.shape[1] / dynamics.channels)
    known = observed.isfinite()
    rows, spent = [], 0.0
    for row in np.flatnonzero(known.any(1).cpu().numpy())[::-1]:
        gap = times[rows[-1]] - times[row] if rows else step
        if gap < step / 8:  # too close to the next to be worth a step
            continue
        if (spent := spent + np.ceil(gap / step)) > reach:
            break
        rows.append(row)
    particles, now = model.pool[:PARTICLES], times[rows[-1]]
    for row in reversed(rows):
        particles = advance(dynamics.drift, particles, float(times[row] - now), step, noise)
        axes, now = known[row], times[row]
        particles = _assimilate(particles, observed[row, axes], axes, variance[axes], generator)
    if times[-1] - now > 100 * reach * step:  # the last observation is long forgotten
        return model.pool[:PARTICLES]
    return advance(dynamics.drift, particles, float(times[-1] - now), step, noise)


INFLATE = 1.0


def _assimilate(
    particles: Tensor, observed: Tensor, axes: Tensor, variance: Tensor, generator: torch.Generator
) -> Tensor:
    """The Kalman update with perturbed observations of the coordinates `axes`."""
    spread = particles - particles.mean(0)
    covariance = spread[:, axes].T @ spread / (len(particles) - 1)
    gain = torch.linalg.solve(covariance[:, axes] + variance.diag(), covariance)
    perturbation = variance.sqrt() * normal_like(spread[:, axes], generator)
    innovation = observed + perturbation - perturbation.mean(0) - particles[:, axes]
    return particles + innovation @ gain

"""Judging a fit by simulating the continuous model, as a low loss can hide paths that stall."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from invmeas.data import Observations
from invmeas.data.dataset import Dataset
from invmeas.data.rhythm import correlation_time
from invmeas.dynamics import normal_like, steps_for
from invmeas.fitted import Model
from invmeas.model.verdict import Check, Verdict
from invmeas.training.candidate import Candidate
from invmeas.training.time_scale import first_return

PATHS = 256
DURATION = 60.0  # in the model's own unit of time: about ten turns
MOST_STEPS = 4000
POOL = 4096


@torch.no_grad()
def verified(model: Model, candidate: Candidate, observations: Observations) -> Model:
    """The model with its verdict, its period, and a pool from its long-run distribution.

    Paths start from the data, so basins that never exchange mass keep the data's weights.
    """
    sde, dataset, clocked = model.sde, candidate.dataset, candidate.clocked
    persistence = max(1, correlation_time(observations.series) / (observations.spacing or 1) / 6)
    states, generator = dataset.draw(20_000), dataset.generator()
    step = sde.time_step(states[:1000])
    pairs = _pairs(dataset, persistence) if clocked else None
    duration = max(DURATION / float(sde.rate), 3 * float(pairs[1].max()) if pairs else 0)
    steps = min(steps_for(duration, step), MOST_STEPS)
    start = _stratified(states)
    paths = torch.stack([*sde.integrator(generator).march(start, steps * step, steps)])
    paths = paths[steps // 4 :].nan_to_num(0, 0, 0)
    pool = paths.flatten(0, 1)
    pool = pool[torch.randperm(len(pool), generator=generator)[: 5 * POOL].to(pool.device)]
    seen = sde.observe(pool)
    seen = seen + sde.sensor().sqrt() * normal_like(seen, generator)
    states = dataset.observed[dataset.draw_rows(20_000)]
    states = states[states.isfinite().all(1)] if states.isfinite().all(1).any() else seen
    paths = sde.observe(paths.flatten(0, 1)).unflatten(0, paths.shape[:2])

    # The limits allow for the data's sampling noise, by how many independent rows they are worth.
    timed = int(dataset.times.isfinite().sum()) / (2 * persistence - 1)
    independent = timed + len(dataset.states) - int(dataset.times.isfinite().sum())
    covariance = _autocovariance(paths)
    correlation = _correlation_gap(covariance, step, sde.sensor(), *pairs) if pairs else None
    gap, limit = _distribution_gap(seen, states, generator), 0.1 + 1.5 / independent**0.5
    checks = [Check("distribution", gap, limit, limit, limit)]
    if correlation is not None:
        limit = 0.15 + 1.5 / max(timed, 1) ** 0.5
        checks.append(Check("correlation", correlation, limit, limit, limit))
    verdict = Verdict(tuple(checks))
    period = step * first_return(
        covariance[: len(covariance) * 2 // 3].sum(1) / covariance[0].sum()
    )
    about = replace(model.provenance, verdict=verdict, period=period if period < math.inf else None)
    return Model(sde, pool[:POOL].clone(), about, model.covariance)


def _stratified(states: Tensor) -> Tensor:
    """`PATHS` of the states, evenly through their order along the main axis."""
    axis = torch.linalg.eigh(states.T @ states).eigenvectors[:, -1]
    ranks = (torch.arange(PATHS, device=states.device) * 2 + 1) * len(states) // (2 * PATHS)
    return states[(states @ axis).argsort()[ranks]]


def _distribution_gap(simulated: Tensor, observed: Tensor, generator: torch.Generator) -> float:
    """The mean gap between quantiles, along the worst of the axes and 16 random directions."""
    directions = torch.randn(observed.shape[1], 16, generator=generator).to(observed)
    directions = torch.cat(
        [torch.ones_like(observed[0]).diag(), directions / directions.norm(dim=0)], 1
    )
    levels = torch.arange(1, 40).to(observed) / 40
    ours, theirs = ((x[:8000] @ directions).quantile(levels, dim=0) for x in (simulated, observed))
    return float((ours - theirs).abs().mean(0).max())


def _pairs(dataset: Dataset, persistence: float) -> tuple[Tensor, Tensor]:
    """Half the squared change (n, d) over up to a period and a half, and the time it took."""
    longest = 9 * persistence if persistence > 1 else 3
    strides = torch.linspace(1, longest, 12).round().long().unique().tolist()
    earlier, later, gaps = map(
        torch.cat, zip(*(dataset.sampling.pairs(s, 3000) for s in strides), strict=True)
    )
    return (dataset.sampling.signals[later] - dataset.sampling.signals[earlier]).square() / 2, gaps


def _autocovariance(paths: Tensor) -> Tensor:
    """Of each coordinate of paths (steps, n, d) at each lag, (steps, d)."""
    length = len(paths)
    spectrum = torch.fft.rfft(paths - paths.mean((0, 1)), 2 * length, dim=0)
    products = torch.fft.irfft(spectrum.abs().square().mean(1), dim=0)[:length]
    return products / torch.arange(length, 0, -1).to(paths)[:, None]


def _correlation_gap(
    covariance: Tensor, step: float, sensor: Tensor, observed: Tensor, gaps: Tensor
) -> float:
    """The mean gap between the autocorrelations, in 24 bins of lag, for the worst coordinate."""
    position = (gaps / step).clamp(max=len(covariance) - 2)
    below = position.long()
    expected = covariance[below].lerp(covariance[below + 1], (position - below)[:, None])
    misfit = (covariance[0] + sensor - expected - observed)[gaps.argsort(stable=True)]
    return float(torch.stack([part.mean(0) for part in misfit.chunk(24)]).abs().mean(0).max())

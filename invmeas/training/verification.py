"""Judging a fit by simulating the continuous model, as a low loss can hide paths that stall."""

import math

import torch
from torch import Tensor

from invmeas.dynamics import SDE, march, normal_like, steps_for
from invmeas.model.verdict import Verdict
from invmeas.objectives import Dataset
from invmeas.training.clock import first_return

PATHS = 256
DURATION = 60.0  # in the model's own unit of time: about ten turns
MOST_STEPS = 4000
POOL = 4096


@torch.no_grad()
def verify(sde: SDE, dataset: Dataset, clocked: bool) -> tuple[Verdict, Tensor, float | None]:
    """The verdict, a pool of states from the model's stationary measure, and its period.

    Paths start from the data, so basins that never exchange mass keep the data's weights.
    """
    states, generator = dataset.draw(20_000), dataset.generator()
    step = sde.time_step(states[:1000])
    pairs = _pairs(dataset) if clocked else None
    duration = max(DURATION / float(sde.rate), 3 * float(pairs[1].max()) if pairs else 0)
    steps = min(steps_for(duration, step), MOST_STEPS)
    start = _stratified(states)
    paths = torch.stack([*march(sde.bind(), start, steps * step, steps, sde.noise(generator))])
    paths = paths[steps // 4 :].nan_to_num(0, 0, 0)
    pool = paths.flatten(0, 1)
    pool = pool[torch.randperm(len(pool), generator=generator)[: 5 * POOL].to(pool.device)]
    seen = pool + sde.sensor().sqrt() * normal_like(pool, generator)

    # The limits allow for the data's sampling noise, by how many independent rows they are worth.
    timed = len(dataset.timed_rows) / (2 * dataset.persistence - 1)
    independent = timed + len(dataset.states) - len(dataset.timed_rows)
    covariance = _autocovariance(paths)
    correlation = _correlation_gap(covariance, step, sde.sensor(), *pairs) if pairs else None
    verdict = Verdict(
        _distribution_gap(seen, states, generator),
        0.1 + 1.5 / independent**0.5,
        correlation,
        0.15 + 1.5 / max(timed, 1) ** 0.5,
    )
    period = step * first_return(
        covariance[: len(covariance) * 2 // 3].sum(1) / covariance[0].sum()
    )
    return verdict, pool[:POOL].clone(), period if period < math.inf else None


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


def _pairs(dataset: Dataset) -> tuple[Tensor, Tensor]:
    """Half the squared change (n, d) over up to a period and a half, and the time it took."""
    longest = 9 * dataset.persistence if dataset.persistence > 1 else 3
    strides = torch.linspace(1, longest, 12).round().long().unique().tolist()
    earlier, later, gaps = map(
        torch.cat, zip(*(dataset.pairs(s, 3000) for s in strides), strict=True)
    )
    return (later - earlier).square() / 2, gaps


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

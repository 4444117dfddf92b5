"""Whether the data accept a model's form: a score test against smooth waves added to its field."""

import copy
import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from invmeas.dynamics import SDE, Field, Layout, Velocity
from invmeas.objectives import Dataset
from invmeas.training.information import informative
from invmeas.training.recipe import Stage
from invmeas.training.runner import Runner

WAVES = 48
LONGEST, SHORTEST = 0.7, 4.0  # their wavenumbers, in standardised coordinates
DECISIVE = 8.0  # a logarithm of a Bayes factor
NEGLIGIBLE = 0.02  # a change of the field, as a share of it, that a network would not improve on


def misfit(sde: SDE, stage: Stage, runner: Runner, clocked: bool) -> float | None:
    """How far the waves would move the field, as a share of it, or None if that does not matter.

    Debiasing can mislead where simulated records stray beyond the data, and the filter's bias can
    mislead without it. A true misfit shows either way.
    """
    share = _wave_share(sde, stage, runner, clocked)
    options = stage.objectives.get("transitions", {})
    if share and options.get("debias"):
        plain = {**stage.objectives, "transitions": {**options, "debias": False}}
        return _wave_share(sde, replace(stage, objectives=plain), runner, clocked) and share
    return share


def _wave_share(sde: SDE, stage: Stage, runner: Runner, clocked: bool) -> float | None:
    """By one Gauss-Newton step, under the Gaussian prior that makes the data most likely."""
    wavy = copy.deepcopy(sde)
    wavy.velocity = _Wavy(wavy.velocity, wavy.layout, runner.dataset)
    objectives = informative(runner.objectives(stage, wavy, clocked)).values()
    for objective in objectives:
        objective.refresh()
    gradient = wavy.gradient(torch.stack([objective.loss() for objective in objectives]).sum())
    with torch.no_grad():
        matrix = torch.stack([objective.curvature() for objective in objectives]).sum(0)
    if not (matrix.sum() + gradient.sum()).isfinite():  # a lost fit is for the verdict to judge
        return None
    matrix.diagonal().mul_(1 + 1e-6).add_(1e-6)

    # The model's own parameters follow the waves, so only what they cannot imitate counts.
    new = torch.zeros_like(gradient, dtype=torch.bool)
    new[1 : 1 + wavy.velocity.amplitudes.numel()] = True
    old = ~new
    following = -torch.linalg.solve(matrix[old][:, old], matrix[old][:, new])
    information, axes = torch.linalg.eigh(matrix[new][:, new] + matrix[new][:, old] @ following)
    score = (gradient[new] + gradient[old] @ following) @ axes

    priors = torch.logspace(-8, 0, 33).to(score)[:, None]  # variances of an amplitude
    gains = 1 + priors * information.clamp(min=0)
    evidence, best = ((priors * score.square() / gains - gains.log()).sum(1) / 2).max(0)
    step = torch.zeros_like(gradient)
    step[new] = -axes @ (priors * score / gains)[best]
    step[old] = following @ step[new]
    with torch.no_grad():
        points = runner.dataset.draw(2000)
        change = wavy.slopes(points) @ step[: wavy.drift_size]
        share = float(change.norm() / wavy.drift(points)[:, wavy.learned].norm())
    return share if evidence > DECISIVE and share > NEGLIGIBLE else None


class _Wavy(Velocity):
    """`base` plus plane waves whose amplitudes are zero, and come first among the parameters."""

    def __init__(self, base: Velocity, layout: Layout, dataset: Dataset) -> None:
        super().__init__()
        generator, like = dataset.generator(), dataset.states
        directions = torch.randn(layout.dimension, WAVES, generator=generator)
        sizes = torch.logspace(math.log10(LONGEST), math.log10(SHORTEST), WAVES)
        self.frequencies = (sizes * directions / directions.norm(dim=0)).to(like)
        self.phases = 2 * math.pi * torch.rand(WAVES, generator=generator).to(like)
        self.amplitudes = nn.Parameter(like.new_zeros(WAVES, len(layout.learned)))
        self.base, self.work = base, base.work + WAVES

    def forward(self, points: Tensor) -> Tensor:
        return self.bind(points.dtype)(points)

    def bind(self, dtype: torch.dtype) -> Field:
        base, amplitudes = self.base.bind(dtype), self.amplitudes.to(dtype)
        if not torch.is_grad_enabled():  # the waves add nothing but their gradient
            return base
        return lambda points: base(points) + self._waves(points) @ amplitudes

    def jacobian(self, points: Tensor) -> Tensor:
        return self.base.jacobian(points)

    def pullback(self, points: Tensor, cotangents: Tensor) -> Tensor:
        by_wave = (self._waves(points).mT[:, None] @ cotangents).flatten(2)
        return torch.cat([by_wave, self.base.pullback(points, cotangents)], -1)

    def precision(self) -> Tensor:
        return nn.functional.pad(self.base.precision(), (self.amplitudes.numel(), 0))

    def _waves(self, points: Tensor) -> Tensor:
        return (points @ self.frequencies.to(points) + self.phases.to(points)).sin()

"""The last stages of a fit, which also drop what the data do not call for."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from invmeas.losses import Transitions
from invmeas.training.identifiability import field_error
from invmeas.training.pruning import prune, sensor_is_faint, sensor_is_needed
from invmeas.training.recipe import Stage
from invmeas.training.runner import Entry, Runner
from invmeas.velocity import Dynamics

RUNAWAY = 1.0  # a change of the field that no refinement makes


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model on its way."""

    dynamics: Dynamics
    entry: Entry  # of its last stage
    clocked: bool  # its time is the timestamps'
    aliased: bool = False
    rivalled: bool = False  # another start ended in a different flow that fits as well

    @property
    def loss(self) -> float:
        return sum(self.entry["terms"].values()) or math.inf

    @property
    def covariance(self) -> Tensor | None:
        return self.entry["covariance"]


def finish(candidate: Candidate, stages: Sequence[Stage], runner: Runner) -> Candidate:
    # Distant samples say little of fast relaxation, and the filter can run away along that.
    distant = candidate.clocked and not runner.evidence.dense
    for stage in stages:
        if not runner.can_run(stage, candidate.dynamics, candidate.clocked):
            continue
        before = replace(candidate, dynamics=copy.deepcopy(candidate.dynamics))
        if stage.prune:
            candidate = _pruned(candidate, stage, runner)
        elif stage.doubt_sensor and sensor_is_faint(candidate.dynamics, runner.evidence):
            candidate = _doubting_sensor(candidate, stage, runner)
        else:
            candidate = _advanced(candidate, stage, runner)
        if distant and not _change(before.dynamics, candidate.dynamics, runner) < RUNAWAY:
            return before
    return candidate


@torch.no_grad()
def _change(before: Dynamics, after: Dynamics, runner: Runner) -> float:
    """Of the field over the data, as a share of what it was."""
    points = runner.evidence.draw(500)
    return float((after.drift(points) - before.drift(points)).norm() / before.drift(points).norm())


def _advanced(candidate: Candidate, stage: Stage, runner: Runner) -> Candidate:
    entry = runner.run(stage, candidate.dynamics, candidate.clocked)
    return replace(candidate, entry=entry)


def _pruned(candidate: Candidate, stage: Stage, runner: Runner) -> Candidate:
    """Refit without the insignificant terms, unless that moves the field beyond its errors."""
    whole, lean = candidate.dynamics, copy.deepcopy(candidate.dynamics)
    if candidate.covariance is None or not prune(lean, candidate.covariance):
        return candidate
    refitted = _advanced(replace(candidate, dynamics=lean), stage, runner)
    allowed = 0.01 + 4 * field_error(whole, runner.evidence, candidate.covariance)
    return refitted if _change(whole, lean, runner) < allowed else candidate


def _doubting_sensor(candidate: Candidate, stage: Stage, runner: Runner) -> Candidate:
    """Run the stage without the sensor's noise, and again with it only if the data insist."""
    dynamics = candidate.dynamics
    sensor = dynamics.sensor
    fixed, level = sensor.fixed.clone(), sensor.log_level.detach().clone()
    sensor.fixed.zero_()
    candidate = _advanced(candidate, replace(stage, hold=(*stage.hold, "sensor")), runner)
    sensor.fixed.copy_(fixed)
    sensor.log_level.data.fill_(-4)  # near zero, where it still has a gradient
    needed = sensor_is_needed(
        dynamics, Transitions(dynamics, runner.evidence, **stage.objectives["transitions"])
    )
    sensor.log_level.data.copy_(level)
    sensor.fixed.mul_(needed)
    return _advanced(candidate, stage, runner) if needed else candidate

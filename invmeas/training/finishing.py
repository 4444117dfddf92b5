"""The last stages of a fit, which also drop what the data do not call for."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from invmeas.dynamics import SDE, Polynomial
from invmeas.training import sensor
from invmeas.training.foresight import forecast_error
from invmeas.training.form import misfit
from invmeas.training.identifiability import field_error
from invmeas.training.journal import Entry
from invmeas.training.pruning import prune
from invmeas.training.recipe import Stage
from invmeas.training.runner import Runner

RUNAWAY = 1.0  # a change of the field that no refinement makes
WORSE = 1.05  # a ratio of forecast errors that is more than chance
INSISTENT = 2.5  # a need for sensor noise that no unfinished fit of the rest explains


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model on its way."""

    sde: SDE
    entry: Entry  # of its last stage
    clocked: bool  # its time is the timestamps'
    aliased: bool = False
    rivalled: bool = False  # another start ended in a different flow that fits as well
    misfit: float | None = None  # the field's estimated error, where the data reject its form

    @property
    def loss(self) -> float:
        return sum(self.entry["terms"].values()) or math.inf

    @property
    def covariance(self) -> Tensor | None:
        return self.entry["covariance"]


def finish(
    candidate: Candidate, stages: Sequence[Stage], runner: Runner, on_trial: bool = False
) -> Candidate:
    """Run the stages that suit `candidate`. One `on_trial` stops if the data reject its form."""
    # Distant samples say little of fast relaxation, and the filter can run away along that.
    distant = candidate.clocked and not runner.dataset.dense
    for stage in stages:
        if not runner.can_run(stage, candidate.sde, candidate.clocked):
            continue
        polynomial = isinstance(candidate.sde.velocity, Polynomial)
        if stage.test_form and polynomial and candidate.covariance is not None:
            found = misfit(candidate.sde, stage, runner, candidate.clocked)
            candidate = replace(candidate, misfit=found)
            if found and on_trial:
                break
        before = replace(candidate, sde=copy.deepcopy(candidate.sde))
        if stage.doubt_sensor or (runner.dataset.delayed and not stage.prune):
            sensor.revive(candidate.sde, runner.dataset)
        if stage.prune:
            candidate = _pruned(candidate, stage, runner)
        elif stage.doubt_sensor and sensor.is_faint(candidate.sde, runner.dataset):
            candidate = _doubting_sensor(candidate, stage, runner)
        else:
            candidate = _advanced(candidate, stage, runner)
        if distant and not _change(before.sde, candidate.sde, runner) < RUNAWAY:
            on_distribution = finish(replace(before, clocked=False), stages, runner, on_trial)
            return replace(on_distribution, clocked=True)
        if runner.dataset.delayed and _foresees_less(before.sde, candidate.sde, runner):
            candidate = before
    return candidate


def _foresees_less(before: SDE, after: SDE, runner: Runner) -> bool:
    """Delay coordinates are only roughly a state, so a likelier model can forecast worse."""
    errors = [forecast_error(sde, runner.dataset) for sde in (before, after)]
    return not errors[1] <= WORSE * errors[0]


@torch.no_grad()
def _change(before: SDE, after: SDE, runner: Runner) -> float:
    """Of the field over the data, as a share of what it was."""
    points = runner.dataset.draw(500)
    return float((after.drift(points) - before.drift(points)).norm() / before.drift(points).norm())


def _advanced(candidate: Candidate, stage: Stage, runner: Runner) -> Candidate:
    entry = runner.run(stage, candidate.sde, candidate.clocked)
    return replace(candidate, entry=entry)


def _pruned(candidate: Candidate, stage: Stage, runner: Runner) -> Candidate:
    """Refit without the insignificant terms, unless that moves the field beyond its errors."""
    whole, lean = candidate.sde, copy.deepcopy(candidate.sde)
    if candidate.covariance is None or not prune(lean, candidate.covariance):
        return candidate
    refitted = _advanced(replace(candidate, sde=lean), stage, runner)
    allowed = 0.01 + 4 * field_error(whole, runner.dataset, candidate.covariance)
    return refitted if _change(whole, lean, runner) < allowed else candidate


def _doubting_sensor(candidate: Candidate, stage: Stage, runner: Runner) -> Candidate:
    """Run the stage without the sensor's noise unless the data insist on it.

    Close samples can often say so at once. Otherwise the data are asked once the rest has been
    fitted without it, as the filter's bias passes for sensor noise until then.
    """
    sde = candidate.sde
    need = sensor.need(sde, runner.dataset, stage) if runner.dataset.dense else 1.0
    if need < INSISTENT:
        level = sde.sensor.log_level.detach().clone()
        sde.sensor.silence()
        candidate = _advanced(candidate, replace(stage, hold=(*stage.hold, "sensor")), runner)
        if need < 1 or sensor.need(sde, runner.dataset, stage) < 1:
            return candidate
        sde.sensor.reset(level)
    return _advanced(candidate, stage, runner)

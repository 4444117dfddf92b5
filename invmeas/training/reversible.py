"""The flow without a current, which is the simplest wherever the data leave one open."""

from dataclasses import replace

import torch
from torch import Tensor

from invmeas.data.dataset import Dataset
from invmeas.dynamics import SDE, by_columns
from invmeas.dynamics.integrate import held
from invmeas.objectives import Prior, Stationarity
from invmeas.training.candidate import Candidate
from invmeas.training.descent import Steps
from invmeas.training.finishing import finish
from invmeas.training.identifiability import LOOSE, field_error
from invmeas.training.information import covariance
from invmeas.training.multistart import Multistart
from invmeas.training.runner import can_run
from invmeas.training.selection import Selection
from invmeas.training.starts import contraction

TEST = Stationarity(budget=10_000, features=[20, 40, 80], slack=0.003)
CHANCE = 4.0  # standard deviations of its statistic
REPLICAS = 4
MIXING_STEPS = 30  # of the integrator, from one replica to the next


def reversible_flow(search: Multistart, selection: Selection) -> Steps[Candidate | None]:
    """The form's best gradient flow, if the data accept it and could not tell a current from it.

    A current is evidence of nothing in a cloud that a gradient flow explains, but it lowers every
    loss a little by chance. A ring that only motion around it can keep open is rejected here.
    """
    blank, (first, *later) = search.blank, search.recipe.reversible
    dataset = blank.dataset
    if dataset.dimension == 1 or not (can_run(first, blank) and TEST.suits(blank.sde, dataset)):
        return None
    [candidate] = yield from search.scout([contraction(dataset)], [first], 0)
    with torch.no_grad():
        some = dataset.subset(dataset.choose(len(dataset), TEST.budget))
        test, by_chance = (
            TEST.attached(candidate.sde, some),
            _statistics_by_chance(candidate.sde, some),
        )
        if not test.loss() < by_chance.mean() + CHANCE * by_chance.std().maximum(
            by_chance.mean().sqrt()
        ):
            return None
        errors = covariance(candidate.sde, [Prior().attached(candidate.sde, dataset), test], {})
    if (
        candidate.sde.velocity.guessed
        and errors is not None
        and field_error(candidate.sde, dataset, errors) < LOOSE
    ):
        return None  # the form rules a current out, and the usual stages are more exact
    return (yield from finish(replace(candidate, reversible=True), later, search.runner, selection))


def _statistics_by_chance(sde: SDE, dataset: Dataset) -> Tensor:
    """The test's statistic on samples of the model itself, as many as the dataset has."""
    step, integrator = (
        sde.time_step(dataset.draw(1000)),
        sde.integrator(dataset.generator(), torch.float32),
    )
    states, statistics = by_columns(dataset.states.float()), []
    inputs = held(dataset.points[:, dataset.dimension :])
    for _ in range(REPLICAS):
        states = integrator.advance(states, MIXING_STEPS * step / 2, step / 2, inputs)
        statistics.append(TEST.attached(sde, replace(dataset, states=states.double())).loss())
    return torch.stack(statistics)

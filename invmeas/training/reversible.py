"""The flow without a current, which is the simplest wherever the data leave one open."""

from dataclasses import replace

import torch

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

TEST = Stationarity(budget=10_000, features=[40, 240, 300], slack=0.003)
CHANCE = 3.0  # standard deviations of a chi-squared statistic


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
        test = TEST.attached(candidate.sde, dataset)
        moments = len(test.gram)
        if not 2 * test.loss() < moments + CHANCE * (2 * moments) ** 0.5:
            return None
        errors = covariance(candidate.sde, [Prior().attached(candidate.sde, dataset), test], {})
    if errors is not None and field_error(candidate.sde, dataset, errors) < LOOSE:
        return None  # the form rules a current out, and the usual stages are more exact
    return (yield from finish(replace(candidate, reversible=True), later, search.runner, selection))

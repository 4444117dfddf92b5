"""Which velocities a fit tries, and in what order."""

import copy

from torch import nn

from invmeas.data import Observations
from invmeas.dynamics import MLP, VELOCITIES, Polynomial
from invmeas.training.settings import Settings

#: The degrees to try before a network, each with the numbers of coordinates that it is tried in.
DEGREES = {2: range(3, 13), 3: range(1, 6)}


def velocities(settings: Settings, observations: Observations) -> list[nn.Module]:
    """The one asked for, or the kind that `init` has, or else polynomials and then a network.

    Polynomials are tried only if the recipe can tell whether the data accept them. It cannot in
    delay coordinates, where successive errors are far from independent.
    """
    if settings.velocity is not None:
        return [settings.velocity]
    if settings.init is not None:
        sde = settings.init.members[0].sde
        kind, options = (sde.blueprint()[key] for key in ("velocity", "options"))
        if kind is None:
            return [copy.deepcopy(sde.velocity).requires_grad_(True)]
        return [VELOCITIES[kind](**options)]
    tested = any(stage.test_form for stage in settings.stages().finishing)
    if not tested or observations.embedding is not None:
        return [MLP()]
    dimension = len(observations.names)
    return [*(Polynomial(degree) for degree in DEGREES if dimension in DEGREES[degree]), MLP()]

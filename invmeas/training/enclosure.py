"""The limits of hidden coordinates, which move as a fit finds them anew."""

from dataclasses import replace

import torch

from invmeas.training.candidate import Candidate

#: Standard deviations beyond a hidden coordinate's estimates, within which the field holds. A
#: network knows nothing beyond them, whereas a formula's true states spread wider than they do.
FLEXIBLE_MARGIN, MARGIN = 0.7, 3.0


@torch.no_grad()
def enclosed(candidate: Candidate) -> Candidate:
    """Set the SDE's limits and its meshes' box around the dataset's states, in place."""
    sde, states = candidate.sde, candidate.dataset.states
    space, first = sde.space, 0 if sde.velocity.observing else len(sde.layout.columns)
    margin = FLEXIBLE_MARGIN if sde.velocity.flexible else MARGIN
    outward = states.std(0).clamp(min=1e-3) * states.new_tensor([[-1], [1]])
    extremes = torch.stack(states.aminmax(dim=0))
    space.limits[:, first:] = (extremes + margin * outward)[:, first:]
    box = (extremes + FLEXIBLE_MARGIN * outward).T.tolist()
    space.layout = replace(sde.layout, box=(*sde.layout.box[:first], *map(tuple, box[first:])))
    return candidate

"""What is asked of a chain, and the error that a fit gives its answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from invmeas.analysis.chain import Chain
from invmeas.analysis.system import NUDGE, Region

DIRECTIONS = 12  # of the parameters, for an error without an adjoint; it is then good to a fifth


@dataclass(frozen=True, eq=False)
class Question:
    """What to `read` from a chain, as real numbers, or NaN where its cells are too wide.

    size: from the values to the sizes against which their errors are judged.
    states, sets: what the mesh must cover.
    align: brings one reading into the order of another, or given None, into the order wanted.
    adjoint: whether `read` is differentiable in the chain's rates.
    """

    name: str
    read: Callable[[Chain], Tensor]
    size: Callable[[Tensor], Tensor | float] = lambda values: 1.0
    states: Tensor | None = None
    sets: Sequence[Region] = ()
    align: Callable[[Tensor, Tensor | None], Tensor] = lambda values, like: values
    adjoint: bool = True

    def excess(self, errors: Tensor, values: Tensor) -> float:
        """The largest error over its size."""
        return float((errors / self.size(values)).max()) if errors.numel() else 0.0


def statistical_error(chains: Sequence[Chain], question: Question, like: Tensor) -> Tensor:
    """The error that the parameters' covariance gives a reading, to first order.

    One adjoint solve gives the slopes of one number by all the parameters. Where there are many
    numbers, or no adjoint, each direction of error is tried instead, on the coarsest mesh.
    """
    system = chains[0].system
    if system.root is None or not system.uncertain or not like.numel():
        return system.no_error(like)
    if question.adjoint and like.numel() <= 3 * DIRECTIONS:
        live = system.detached()
        parameters = [*live.sde.requires_grad_().parameters()]
        with torch.enable_grad():
            values = question.align(question.read(replace(chains[1], system=live)), like).flatten()
            slopes = [
                torch.autograd.grad(value, parameters, retain_graph=True, materialize_grads=True)
                for value in (values if values.requires_grad else ())
            ]
        if slopes:
            rows = torch.stack([parameters_to_vector(row) for row in slopes])
            return (rows @ system.root).norm(dim=1).view_as(like)
    centre = question.align(question.read(chains[0]), like)
    moved = [question.read(replace(chains[0], system=each)) for each in system.nudged(DIRECTIONS)]
    return (
        torch.stack([question.align(each, centre) - centre for each in moved]).norm(dim=0) / NUDGE
    )

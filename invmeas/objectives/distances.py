"""Distances between a model's cell masses and the data's."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from invmeas.errors import InputError
from invmeas.fokker_planck import Mesh
from invmeas.objectives.wasserstein import Sinkhorn

BACKGROUND = 1e-8  # the share of uniform mass that keeps a logarithm finite in empty cells


class Distance(ABC):
    """A measure of misfit between two sets of masses (N,) on a mesh, zero where they agree."""

    has_curvature: ClassVar[bool] = True

    @abstractmethod
    def __call__(self, mass: Tensor, target: Tensor, mesh: Mesh) -> Tensor:
        """A scalar, differentiable in `mass`."""

    def curvature(self, mass: Tensor, target: Tensor, mesh: Mesh) -> Tensor:
        """A positive diagonal (N,) that equals the Hessian in `mass` where the two agree."""
        raise NotImplementedError(f"{type(self).__name__} has no diagonal curvature.")


class L2(Distance):
    """Half the mean square gap between the densities, in units of the uniform density."""

    def __call__(self, mass: Tensor, target: Tensor, mesh: Mesh) -> Tensor:
        return ((mass - target).square() / _uniform(mesh)).sum() / 2

    def curvature(self, mass: Tensor, target: Tensor, mesh: Mesh) -> Tensor:
        return 1 / _uniform(mesh)


class KL(Distance):
    """The Kullback-Leibler divergence, `sum target log(target / mass)`."""

    def __call__(self, mass: Tensor, target: Tensor, mesh: Mesh) -> Tensor:
        return _relative_entropy(_filled(target, mesh), _filled(mass, mesh))

    def curvature(self, mass: Tensor, target: Tensor, mesh: Mesh) -> Tensor:
        return 1 / _filled(mass, mesh)


class JensenShannon(Distance):
    """The mean of the two measures' divergences from their midpoint. At most log 2."""

    def __call__(self, mass: Tensor, target: Tensor, mesh: Mesh) -> Tensor:
        mass, target = _filled(mass, mesh), _filled(target, mesh)
        middle = (mass + target) / 2
        return (_relative_entropy(mass, middle) + _relative_entropy(target, middle)) / 2

    def curvature(self, mass: Tensor, target: Tensor, mesh: Mesh) -> Tensor:
        return 1 / (4 * _filled(mass, mesh))


class Wasserstein(Distance):
    """The squared Wasserstein-2 distance in the mesh's coordinates, as a Sinkhorn divergence.

    Each call starts from the last one's potentials, and moves all but `tolerance` of the mass.
    """

    has_curvature = False

    def __init__(self, tolerance: float = 1e-5) -> None:
        self.tolerance = tolerance
        self._sinkhorn: Sinkhorn | None = None

    def __call__(self, mass: Tensor, target: Tensor, mesh: Mesh) -> Tensor:
        if self._sinkhorn is None or self._sinkhorn.mesh is not mesh:
            self._sinkhorn = Sinkhorn(mesh, self.tolerance)
        return self._sinkhorn.divergence(mass, target)


class Given(Distance):
    """A user's `function(model_mass, data_mass)`.

    Its curvature is its Hessian's diagonal where the two agree, which is all of the Hessian for a
    sum over cells. Any other function gets slower steps, but the same optimum.
    """

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.function = function

    def __call__(self, mass: Tensor, target: Tensor, mesh: Mesh) -> Tensor:
        value = self.function(_filled(mass, mesh), _filled(target, mesh))
        if not (isinstance(value, Tensor) and value.numel() == 1):
            raise InputError("a loss gives one number as a tensor, from two tensors of masses")
        return value.reshape(()).to(mass)

    @torch.enable_grad()
    def curvature(self, mass: Tensor, target: Tensor, mesh: Mesh) -> Tensor:
        moved = mass.detach().requires_grad_()
        [slope] = torch.autograd.grad(self(moved, mass.detach(), mesh), moved, create_graph=True)
        [bend] = torch.autograd.grad(slope.sum(), moved) if slope.requires_grad else [0 * mass]
        usable = bool((bend > 0).all() and bend.isfinite().all())
        return bend if usable else KL().curvature(mass, target, mesh)


DISTANCES: dict[str, type[Distance]] = {"l2": L2, "kl": KL, "js": JensenShannon, "w2": Wasserstein}


def as_distance(loss: Any) -> Distance:
    """A fresh distance from its name, an instance, or a function of two sets of masses."""
    if isinstance(loss, Distance):
        return copy.copy(loss)
    if callable(loss):
        return Given(loss)
    if loss not in DISTANCES:
        raise InputError(f"unknown loss {loss!r}; the losses are {', '.join(DISTANCES)}")
    return DISTANCES[loss]()


def _uniform(mesh: Mesh) -> Tensor:
    return mesh.volumes / mesh.volumes.sum()


def _filled(mass: Tensor, mesh: Mesh) -> Tensor:
    return mass.lerp(_uniform(mesh), BACKGROUND)


def _relative_entropy(first: Tensor, second: Tensor) -> Tensor:
    return (first * (first / second).log()).sum()

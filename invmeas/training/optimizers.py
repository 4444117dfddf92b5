"""The optimizers. One `step` of each is a round: one Gauss-Newton step, or many of another."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.optim import Optimizer

from invmeas.dynamics import DRIFT, SDE, flatten
from invmeas.errors import InputError

ITERATIONS = 20
STRIDE = 3.0  # the most that one step changes the logarithm of the rate or of a noise
NEGLIGIBLE = 0.02  # a gain in log-likelihood
NOISE_SCALE = 30.0  # a curvature, by which the damping restrains a noise that has next to none
RELAXED = 1e-2  # a damping
MOST_PARAMETERS = 3000  # Gauss-Newton holds a dense square matrix of them


class Problem(Protocol):
    """What an optimizer may ask beyond the closure's loss and gradient."""

    sde: SDE
    uses_times: bool  # it compares states across time

    @property
    def has_curvature(self) -> bool: ...

    def value(self) -> float:
        """The loss alone, infinite where it cannot be had."""

    def curvature(self) -> Tensor:
        """Its Gauss-Newton matrix."""


class RoundOptimizer(Optimizer):
    """Its `step` is a whole round on a `problem`. It treats the parameters as one vector, in which
    those that are held have a zero gradient.
    """

    name: str
    problem: Problem
    remaining: float | None = None  # what is left to gain, if it can tell

    def __init__(self, params: Iterable[Tensor]) -> None:
        self.parameters = list(params)
        super().__init__(self.parameters, {"lr": 1.0})

    def relax(self) -> None:
        """Forget a caution that a failed step has taught, as the loss is about to change."""

    def variances(self) -> Tensor | None:
        """Of the parameters, if it can tell."""
        return None

    def _differentiate(self, closure: Callable[[], Tensor]) -> float:
        with torch.enable_grad():
            return float(closure().detach())

    def _gradient(self) -> Tensor:
        parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        return torch.cat([part.flatten() for part in parts])

    def _value_at(self, vector: Tensor) -> float:
        _move(self.problem.sde, vector)
        return self.problem.value()


@torch.no_grad()
def _move(sde: SDE, vector: Tensor) -> None:
    parameters = list(sde.parameters())
    parts = vector.split([parameter.numel() for parameter in parameters])
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.copy_(part.view_as(parameter))


def _descent(root: Tensor, gradient: Tensor) -> Tensor:
    return -torch.cholesky_solve(gradient[:, None], root)[:, 0]


class GaussNewton(RoundOptimizer):
    """Levenberg-Marquardt, with the damping raised until a step lowers the loss."""

    name = "gauss_newton"
    damping = 1e-4  # over the mean curvature
    remaining = math.inf  # what an undamped step promised to gain, before the last step
    previous: Tensor | None = None  # the last step
    ratio = 1.0  # its gain, over what it promised
    share = 1.0  # of each step that is taken

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        sde, loss = self.problem.sde, self._differentiate(closure)
        start, gradient = flatten(sde), self._gradient()
        matrix, scale = self._model(gradient)
        logarithms = sde.blocks.indices("log_rate", "diffusion", "sensor")
        for attempt in range(8):
            root, failed = torch.linalg.cholesky_ex(matrix + (self.damping * scale).diag())
            move = self._steadied(_descent(root, gradient), matrix)
            move[logarithms] = move[logarithms].clamp(-STRIDE, STRIDE)
            slope = gradient + matrix @ move  # what the quadratic model expects after the move
            promised = -float(move @ (gradient + slope)) / 2
            gained = -math.inf if failed else loss - self._value_at(start + move)
            if -math.inf < gained < promised / 2 and promised > NEGLIGIBLE:
                # A narrow valley bends away from a straight step. The gradient's surprise at the
                # step's end leads back to the floor, on the same factors.
                self._differentiate(closure)
                bend = _descent(root, self._gradient() - slope)
                slight = bend.norm() < move.norm() / 2
                if slight and (more := loss - self._value_at(start + move + bend)) > gained:
                    move, gained = move + bend, more
            if gained > 0 and promised > 0:
                _move(sde, start + move)
                self.ratio, self.previous = min(gained / promised, 1), move
                self.damping = max(self.damping * max(0.05, 1 - (2 * self.ratio - 1) ** 3), 1e-12)
                return loss
            if 0 <= promised < NEGLIGIBLE and not failed:
                break
            self.damping, self.previous = self.damping * 4 * 2**attempt, None
        _move(sde, start)
        return loss

    def _model(self, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """The curvature in the free parameters, and the diagonal that the damping multiplies."""
        sde, matrix = self.problem.sde, self.problem.curvature()
        blocks, free, diagonal = sde.blocks, sde.free(), matrix.diagonal()
        drift, noises = blocks.indices(*DRIFT), blocks.indices("diffusion", "sensor")
        scale = diagonal + NOISE_SCALE
        scale[drift] = diagonal[drift].mean() + 1e-3
        # A vanishing noise loses its curvature faster than its gradient. This bounds its steps.
        # Without transitions, slower is better still: a lingering noise smooths the way.
        curved, bound = diagonal[noises], gradient[noises].abs() / 1.5
        diagonal[noises] = curved.maximum(bound) if self.problem.uses_times else curved + bound
        matrix *= free.outer(free)
        for floor in (1e-11, 1e-8, 1e-5):  # rounding can leave the matrix short of definite
            self.root, failed = torch.linalg.cholesky_ex(matrix + (floor * scale).diag())
            if not failed:
                break
        self.remaining = (
            math.inf if failed else -float(gradient @ _descent(self.root, gradient)) / 2
        )
        return matrix, scale

    def _steadied(self, move: Tensor, matrix: Tensor) -> Tensor:
        """Objectives change between steps, which can make steps swing. Go to the swing's centre."""
        if self.previous is None:
            return move
        along = matrix @ self.previous
        echo = min(float(move @ along / (self.previous @ along)), 0)
        if echo < -0.25 and self.ratio > 0.9:  # the step was sound, so other swings will follow
            self.share = 0.6
        return self.share * (move + echo**2 / (1 - echo) * self.previous)

    def relax(self) -> None:
        self.damping = min(self.damping, RELAXED)

    def variances(self) -> Tensor:
        """Of the parameters, by the last step's curvature."""
        return torch.cholesky_inverse(self.root).diagonal().nan_to_num(0)


class ConjugateGradients(RoundOptimizer):
    """Polak-Ribiere directions, with a parabolic line search. Each round starts downhill."""

    name = "cg"
    length = 0.1  # of the last step

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        direction = previous = None
        for _ in range(ITERATIONS):
            loss, gradient = self._differentiate(closure), self._gradient()
            if direction is not None and previous is not None:
                share = gradient @ (gradient - previous) / (previous @ previous)
                direction = share.clamp(min=0) * direction - gradient
            if direction is None or direction @ gradient >= 0:
                direction = -gradient
            previous = gradient
            if not self._search(loss, gradient, direction / direction.norm()):
                break
        return loss

    def _search(self, loss: float, gradient: Tensor, unit: Tensor) -> bool:
        start, slope = flatten(self.problem.sde), float(gradient @ unit)
        for _ in range(10):
            tried = {self.length: self._value_at(start + self.length * unit)}
            bend = (tried[self.length] - loss - slope * self.length) / self.length**2
            vertex = -slope / (2 * bend) if bend > 0 else math.inf
            vertex = min(max(vertex, self.length / 10), 4 * self.length)
            tried[vertex] = self._value_at(start + vertex * unit)
            self.length = min(tried, key=tried.__getitem__)
            if tried[self.length] < loss:
                _move(self.problem.sde, start + self.length * unit)
                return True
            self.length = vertex / 4
        _move(self.problem.sde, start)
        return False


class Repeated(RoundOptimizer):
    """Any PyTorch optimizer, for 60 of its steps a round.

    A round ends at its best point. The learning rate falls where progress stops before that.
    """

    def __init__(self, inner: Optimizer) -> None:
        super().__init__(parameter for group in inner.param_groups for parameter in group["params"])
        self.inner, self.name = inner, type(inner).__name__.lower()

    def step(self, closure: Any = None) -> Any:
        sde, visited = self.problem.sde, []

        def recorded() -> Tensor:
            loss = closure()
            visited.append((float(loss.detach().nan_to_num(math.inf)), flatten(sde).detach()))
            return loss

        for _ in range(3):
            visited.clear()
            while len(visited) < 3 * ITERATIONS:
                self.inner.step(recorded)  # type: ignore[arg-type]
            best = min(range(len(visited)), key=lambda index: visited[index][0])
            _move(sde, visited[best][1])
            for group in self.inner.param_groups:
                group["lr"] /= 1 if best > len(visited) / 2 else 2 if best else 5
            if best:
                break
        return visited[best][0]


class LBFGS(RoundOptimizer):
    """With a line search, and a history that lasts from round to round."""

    name = "lbfgs"

    def __init__(self, params: Iterable[Tensor]) -> None:
        super().__init__(params)
        self.inner = torch.optim.LBFGS(
            self.parameters, max_iter=ITERATIONS, history_size=30, line_search_fn="strong_wolfe"
        )

    def step(self, closure: Any = None) -> Any:
        return self.inner.step(closure)


#: Those that have a name. Any other is handed in as a function from parameters to an optimizer.
OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {
    "gauss_newton": GaussNewton,
    "lbfgs": LBFGS,
    "cg": ConjugateGradients,
    "adam": partial(torch.optim.Adam, lr=0.03),
}


def make_optimizer(asked: Any, problem: Problem) -> RoundOptimizer:
    """The optimizer asked for, or else Gauss-Newton where it suits and L-BFGS where not."""
    if not (asked is None or callable(asked) or asked in OPTIMIZERS):
        raise InputError(
            f"unknown optimizer {asked!r}; give {', '.join(OPTIMIZERS)}, or a class such as "
            "torch.optim.RMSprop"
        )
    obstacle = _obstacle(problem)
    make = (
        asked if callable(asked) else OPTIMIZERS[asked or ("lbfgs" if obstacle else "gauss_newton")]
    )
    made = make(list(problem.sde.parameters()))
    optimizer = made if isinstance(made, RoundOptimizer) else Repeated(made)
    if obstacle and isinstance(optimizer, GaussNewton):
        raise InputError(f"Gauss-Newton {obstacle}: choose lbfgs, cg or adam, or leave it unset")
    optimizer.problem = problem
    return optimizer


def _obstacle(problem: Problem) -> str | None:
    """What keeps Gauss-Newton from this problem, if anything."""
    if not problem.has_curvature:
        return (
            "needs the curvature of every objective, and the Wasserstein distance for one has none"
        )
    if not problem.sde.velocity.dense:
        return "holds a dense matrix of the parameters, and a velocity on faces has too many"
    if (count := len(problem.sde.blocks)) > MOST_PARAMETERS:
        return f"takes at most {MOST_PARAMETERS} parameters, and this model has {count}"
    return None

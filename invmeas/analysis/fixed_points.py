"""The states at which the drift vanishes, and their stability."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from invmeas.analysis.system import NUDGE, System, spread_over_region
from invmeas.errors import InputError

STARTS = 128  # of Newton's method in the pool, and as many again for each coordinate in the box
ITERATIONS = 60  # enough for the slow convergence to a triple root
SAME, RESTING = 1e-4, 1e-12  # standardised: between two roots, and of Newton's last step
FLAT = 1e-7  # of the system's rate: a slope that cannot be told from zero
DIRECTIONS = 64  # of the parameters


@dataclass(frozen=True, eq=False)
class FixedPoint:
    """A `state` (d,) with its standard `error`. It is `stable` if all nearby paths approach it."""

    state: np.ndarray
    error: np.ndarray
    stable: bool
    _rates: tuple[np.ndarray, np.ndarray] | str = field(repr=False)  # or why they are withheld

    @property
    def eigenvalues(self) -> np.ndarray:
        """Those of the drift's Jacobian, complex, with the largest real part first."""
        return self._known()[0]

    @property
    def eigenvalue_errors(self) -> np.ndarray:
        """Complex, for the real and the imaginary parts."""
        return self._known()[1]

    def _known(self) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(self._rates, str):
            raise InputError(self._rates)
        return self._rates


@dataclass(frozen=True, eq=False)
class Diagram:
    """Fixed points along one input, a row for each: `inputs`, `stable` (m,) and `states` (m, d)."""

    inputs: np.ndarray
    states: np.ndarray
    errors: np.ndarray
    stable: np.ndarray


def fixed_points(systems: Sequence[System], refusal: str | None) -> list[FixedPoint]:
    """Those of the members' mean drift, in rising order. `refusal` withholds their rates."""
    first = systems[0]
    roots = _roots(systems)
    if not len(roots):
        return []
    slopes = _mean(first, systems, roots)[1]
    rates = _sorted(torch.linalg.eigvals(slopes.cpu()))
    if int((rates.abs().amin(1) < FLAT * first.rate).sum()) > STARTS // 8:
        raise InputError("the fixed points are not isolated: the drift vanishes along a curve")
    shifts, changes = _errors(systems, roots, slopes, rates)
    space = first.sde.space
    exact = space.restore(roots)
    states = exact.where(exact.abs() > RESTING * space.scale, 0).cpu().numpy()
    errors = (shifts * space.scale).cpu().numpy()
    stable = (rates.real < -FLAT * first.rate).all(1).tolist()
    return [
        FixedPoint(
            states[k], errors[k], stable[k], refusal or (rates[k].numpy(), changes[k].numpy())
        )
        for k in np.lexsort(roots.cpu().numpy().round(6).T[::-1])
    ]


def _roots(systems: Sequence[System]) -> Tensor:
    """By Newton's method from many starts, within the range of the data or the given region."""
    first = systems[0]
    space, box = first.sde.space, first.box
    low, high = space.limits.clamp(*space.walls()) if first.fitted else box
    even = spread_over_region(first.sde, STARTS * min(first.dimension, 4))
    states = torch.cat([first.pool[:STARTS], even[:, : first.dimension]])
    found = []
    for _ in range(ITERATIONS):
        drift, slopes = _mean(first, systems, states)
        ridge = 1e-14 * first.rate * torch.eye(first.dimension).to(states)
        step = torch.linalg.solve_ex(slopes + ridge, drift).result.nan_to_num(0, 0, 0)
        length = step.norm(dim=1, keepdim=True)
        moved = space.wrapped(states - step / length.clamp(min=1)).clamp(low, high)
        resting = space.difference(moved, states).norm(dim=1) < RESTING
        vanishing = drift.norm(dim=1) < 1e-9 * first.rate
        found.append(moved[resting & vanishing])
        states, last = moved[~resting], moved[~resting & vanishing]
        if not len(states):
            break
    states, roots = torch.cat([*found, last]), []
    while len(states):
        roots.append(states[0])
        states = states[space.difference(states, states[0]).norm(dim=1) > SAME]
    return torch.stack(roots) if roots else states


def _mean(frame: System, systems: Iterable[System], states: Tensor) -> tuple[Tensor, Tensor]:
    """The systems' mean drift and Jacobian, at states and in the coordinates of the `frame`."""
    drifts, slopes = [], []
    for system in systems:
        own, space = system.sde.space, frame.sde.space
        there, ratio = own.standardise(space.restore(states)), own.scale / space.scale
        drifts.append(system.drift(there) * ratio)
        slopes.append(system.jacobian(there) * ratio[:, None] / ratio)
    return torch.stack(drifts).mean(0), torch.stack(slopes).mean(0).nan_to_num(0, 0, 0)


def _errors(
    systems: Sequence[System], roots: Tensor, slopes: Tensor, rates: Tensor
) -> tuple[Tensor, Tensor]:
    """Of the roots and their eigenvalues. An error e in the drift moves a root by -J^-1 e."""
    first = systems[0]
    if len(systems) == 1 and not first.uncertain:
        return first.no_error(roots), first.no_error(rates.real) * (1 + 1j)
    variants = systems if len(systems) > 1 else first.nudged(DIRECTIONS)
    shifts, changes, inverse = [], [], torch.linalg.pinv(slopes)
    for variant in variants:
        shifts.append((inverse @ _mean(first, [variant], roots)[0][..., None])[..., 0])
        moved = torch.linalg.eigvals(_mean(first, [variant], roots - shifts[-1])[1].cpu())
        nearest = (moved[:, None] - rates[..., None]).abs().argmin(2)
        changes.append(torch.view_as_real(moved.gather(1, nearest) - rates))
    unit = (len(systems) - 1) ** 0.5 or NUDGE
    by_state, by_rate = (torch.stack(part).norm(dim=0) / unit for part in (shifts, changes))
    return by_state, torch.view_as_complex(by_rate)


def _sorted(rates: Tensor) -> Tensor:
    rates = rates.gather(1, rates.imag.argsort(dim=1, descending=True, stable=True))
    return rates.gather(1, rates.real.argsort(dim=1, descending=True, stable=True))

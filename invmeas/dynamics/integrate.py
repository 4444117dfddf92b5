"""The one path integrator: classical Runge-Kutta with the noise landing in mid-step."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

Field = Callable[[Tensor], Tensor]


def march(
    drift: Field, start: Tensor, duration: float | Tensor, steps: int, noise: Field | None = None
) -> Iterator[Tensor]:
    """The states (n, d) after each of `steps` equal steps of dX = drift dt + noise sqrt(dt).

    `duration` is a number, or (n, 1) for one per path. `noise(x)` draws from N(0, 2 D(x)) at the
    start of the step, as Ito's convention asks. The order is four without noise, and weak order
    two with a constant D: half of the stages' weight sees the whole kick and half sees none, which
    gives the drift both the mean and the mean square of a Brownian path.
    """
    state, step = start, torch.as_tensor(duration / steps, dtype=start.dtype, device=start.device)
    root = step.sqrt()
    for _ in range(steps):
        kicked = state if noise is None else state.addcmul(noise(state), root)
        first = drift(state)
        second = drift(state.addcmul(first, step, value=0.5))
        third = drift(kicked.addcmul(second, step, value=0.5))
        fourth = drift(kicked.addcmul(third, step))
        state = kicked.addcmul((first + fourth).add(second + third, alpha=2), step, value=1 / 6)
        yield state


def advance(
    drift: Field, start: Tensor, duration: float | Tensor, step: float, noise: Field | None = None
) -> Tensor:
    """The states after `duration`, reached in steps no longer than `step`."""
    longest = float(duration.max()) if isinstance(duration, Tensor) else duration
    state = start
    for state in march(drift, start, duration, steps_for(longest, step), noise):  # noqa: B007
        pass
    return state


def steps_for(duration: float, step: float) -> int:
    """The fewest steps, at least one, that cover `duration` without exceeding `step`."""
    return max(1, math.ceil(duration / step - 1e-9))


def integrate(
    drift: Field, start: Tensor, times: Tensor, step: float, noise: Field | None = None
) -> Tensor:
    """Paths (len(times), n, d) that are at `start` (n, d) at `times[0]`."""
    states = [start]
    for duration in times.diff().tolist():
        states.append(advance(drift, states[-1], duration, step, noise))
    return torch.stack(states)


def by_columns(states: Tensor) -> Tensor:
    """The same states (n, d), stored by columns so that arithmetic on them vectorises."""
    return states.T.contiguous().T


def normal_like(like: Tensor, generator: torch.Generator) -> Tensor:
    """Standard normal draws, the same on every device. Single precision is five times quicker."""
    return torch.randn(like.shape, generator=generator, dtype=torch.float32).to(like)

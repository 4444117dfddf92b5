"""The one path integrator: classical Runge-Kutta with the noise landing in mid-step."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

Field = Callable[[Tensor], Tensor]
#: From the times (m, n or 1) since the paths started, to the inputs (m, n or 1, k) then.
Inputs = Callable[[Tensor], Tensor]

INSIDE = 1e-6  # of a duration: inputs are read just within it, where a held one has not yet jumped


@dataclass(frozen=True)
class Integrator:
    """Paths of dX = drift dt + noise sqrt(dt).

    `drift` and `noise` take points: states (n, d), followed by the inputs if there are any.
    `noise` draws from N(0, 2 D) at the start of a step, as Ito's convention asks, and `walls`
    reflects states that have crossed a bound.

    The order is four without noise, and weak order two with a constant D: half of the stages'
    weight sees the whole kick and half sees none, which gives the drift both the mean and the mean
    square of a Brownian path.
    """

    drift: Field
    noise: Field | None = None
    walls: Field | None = None

    def march(
        self, start: Tensor, duration: float | Tensor, steps: int, inputs: Inputs | None = None
    ) -> Iterator[Tensor]:
        """The states (n, d) after each of `steps` equal steps. `duration` may be (n, 1)."""
        step = torch.as_tensor(duration / steps, dtype=start.dtype, device=start.device)
        state, root, drift, noise = start, step.sqrt(), self.drift, self.noise
        driving = None if inputs is None else inputs_within(inputs, duration, 2 * steps, start)

        def at(states: Tensor, half_steps: int) -> Tensor:
            return states if driving is None else with_inputs(states, driving[half_steps])

        for now in range(0, 2 * steps, 2):
            point = at(state, now)
            kicked = state if noise is None else state.addcmul(noise(point), root)
            first = drift(point)
            second = drift(at(state.addcmul(first, step, value=0.5), now + 1))
            third = drift(at(kicked.addcmul(second, step, value=0.5), now + 1))
            fourth = drift(at(kicked.addcmul(third, step), now + 2))
            state = kicked.addcmul((first + fourth).add(second + third, alpha=2), step, value=1 / 6)
            if self.walls is not None:
                state = self.walls(state)
            yield state

    def advance(
        self, start: Tensor, duration: float | Tensor, step: float, inputs: Inputs | None = None
    ) -> Tensor:
        """The states after `duration`, reached in steps no longer than `step`."""
        longest = float(duration.max()) if isinstance(duration, Tensor) else duration
        state = start
        for state in self.march(start, duration, steps_for(longest, step), inputs):  # noqa: B007
            pass
        return state

    def paths(
        self, start: Tensor, times: Tensor, step: float, inputs: Inputs | None = None
    ) -> Tensor:
        """Paths (len(times), n, d) that are at `start` (n, d) at `times[0]`."""
        states, elapsed = [start], (times - times[0]).tolist()
        for since, duration in zip(elapsed, times.diff().tolist(), strict=False):
            states.append(self.advance(states[-1], duration, step, delayed(inputs, since)))
        return torch.stack(states)


def delayed(inputs: Inputs | None, time: float | Tensor) -> Inputs | None:
    """The same inputs, for paths that start so much later."""
    return None if inputs is None else lambda elapsed: inputs(elapsed + time)


def held(drivers: Tensor) -> Inputs | None:
    """Inputs that keep the values `drivers` (n, k), or None if there are none."""
    return (lambda elapsed: drivers.expand(len(elapsed), -1, -1)) if drivers.shape[1] else None


def inputs_within(inputs: Inputs, duration: float | Tensor, parts: int, like: Tensor) -> Tensor:
    """The inputs (parts + 1, n or 1, k) at even times from the start to the end of `duration`."""
    shares = torch.linspace(INSIDE, 1 - INSIDE, parts + 1, dtype=torch.float64, device=like.device)
    spans = duration.T if isinstance(duration, Tensor) else duration
    return inputs(shares[:, None] * spans).to(like.dtype)


def with_inputs(states: Tensor, inputs: Tensor) -> Tensor:
    """Points (..., d + k), from states (..., d) and inputs that broadcast against them."""
    return torch.cat([states, inputs.expand(*states.shape[:-1], -1)], -1)


def steps_for(duration: float, step: float) -> int:
    """The fewest steps, at least one, that cover `duration` without exceeding `step`."""
    return max(1, math.ceil(duration / step - 1e-9))


def by_columns(states: Tensor) -> Tensor:
    """The same states (n, d), stored by columns so that arithmetic on them vectorises."""
    return states.T.contiguous().T


def normal_like(like: Tensor, generator: torch.Generator) -> Tensor:
    """Standard normal draws, the same on every device. Single precision is five times quicker."""
    return torch.randn(like.shape, generator=generator, dtype=torch.float32).to(like)

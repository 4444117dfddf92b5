"""The fields of the built-in systems, each from states (n, d) to velocities (n, d)."""

import torch
from torch import Tensor


def van_der_pol(states: Tensor) -> Tensor:
    """x' = y, y' = (1 - x^2) y - x: a cycle with a period of 6.66."""
    x, y = states.unbind(1)
    return torch.stack([y, (1 - x * x) * y - x], 1)


def lorenz63(states: Tensor) -> Tensor:
    """Lorenz's convection model, with sigma = 10, rho = 28 and beta = 8/3."""
    x, y, z = states.unbind(1)
    return torch.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], 1)


def lorenz96(states: Tensor) -> Tensor:
    """x_k' = (x_(k+1) - x_(k-2)) x_(k-1) - x_k + 8, around a ring."""
    return (states.roll(-1, 1) - states.roll(2, 1)) * states.roll(1, 1) - states + 8


def thruster(states: Tensor) -> Tensor:
    """Ions i that feed on neutrals n at about 20 kHz, for states (n, log i) and time in seconds.

        n' = a (r - n - (r - 1) n i k),   i' = b i (n k - 1),   k = 1 + 2 g (i - 1) / (i + 1)

    The factor k is invented to sustain the oscillation: this is no published thruster model.
    """
    refill, growth, supply, gain = 8e3, 6e5, 5.0, 0.075  # a, b, r and g
    neutrals, log_ions = states.unbind(1)
    ionisation = neutrals * (1 + 2 * gain * (log_ions / 2).tanh())
    spent = (supply - 1) * ionisation * log_ions.exp()
    return torch.stack([refill * (supply - neutrals - spent), growth * (ionisation - 1)], 1)

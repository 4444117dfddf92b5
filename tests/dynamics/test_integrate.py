import math

import numpy as np
import pytest
import torch
from planted import SPIRAL, normal
from scipy.integrate import solve_ivp

from invmeas.dynamics import Integrator, normal_like, steps_for
from invmeas.dynamics.systems import van_der_pol


def order(errors):
    """Of errors at steps that halve."""
    return -np.polyfit(range(len(errors)), np.log2(errors), 1)[0]


def test_without_noise_the_order_is_four():
    start = torch.tensor([[2.0, 0.0]], dtype=torch.float64)
    exact = solve_ivp(
        lambda _, s: [s[1], (1 - s[0] ** 2) * s[1] - s[0]], (0, 2), [2, 0], rtol=1e-12, atol=1e-13
    ).y[:, -1]
    ends = [
        Integrator(van_der_pol).advance(start, 2.0, 2 / steps)[0].numpy() for steps in (40, 80, 160)
    ]
    assert order([np.linalg.norm(end - exact) for end in ends]) == pytest.approx(4, abs=0.15)


def test_with_constant_diffusion_the_weak_order_is_at_least_two():
    """Every sequence of kicks of plus or minus sqrt(3), or zero, so there is no sampling error.

    Weighted 1:4:1 they have a normal's first five moments, which is all that order two needs.
    """

    def moment(steps, start=0.5, duration=0.4):
        digits = torch.cartesian_prod(*[torch.tensor([-1.0, 0.0, 1.0]).double()] * steps)
        weights, kicks = ((4 - 3 * digits.abs()) / 6).prod(1), iter(3**0.5 * digits.T[..., None])
        starts = torch.full((len(digits), 1), start, dtype=torch.float64)
        *_, ends = Integrator(torch.tanh, lambda _: next(kicks)).march(starts, duration, steps)
        return float(weights @ ends[:, 0].cos())

    # For dX = tanh(X) dt + dW, X is a mixture of Brownian motions that drift at +1 and at -1.
    parts = [(1 + way * math.tanh(0.5)) / 2 * math.cos(0.5 + way * 0.4) for way in (1, -1)]
    exact = math.exp(-0.4 / 2) * sum(parts)
    assert order([abs(moment(steps) - exact) for steps in (2, 4, 8)]) > 1.9


def test_noise_that_depends_on_the_state_is_itos():
    """dX = X dW / 2 keeps its mean. Read as Stratonovich's, the mean would grow by 13%."""
    generator = torch.Generator().manual_seed(0)
    start = torch.ones(40_000, 1, dtype=torch.float64)
    end = Integrator(torch.zeros_like, lambda x: x * normal_like(x, generator) / 2).advance(
        start, 1.0, 0.05
    )
    assert end.mean() == pytest.approx(1, abs=0.01)
    assert end.square().mean() == pytest.approx(math.exp(0.25), rel=0.02)


def test_paths_land_on_uneven_and_repeated_times():
    times, start = torch.tensor([3.0, 3.01, 3.01, 5.5]).double(), normal(3, 2)
    exact = start @ torch.matrix_exp((times - 3)[:, None, None] * SPIRAL).mT
    paths = Integrator(lambda x: x @ SPIRAL.T).paths(start, times, 0.05)
    torch.testing.assert_close(paths, exact, atol=1e-6, rtol=0)


def test_each_path_may_have_its_own_duration():
    durations = torch.tensor([[0.0], [0.3], [2.0]], dtype=torch.float64)
    ends = Integrator(torch.neg).advance(torch.ones_like(durations), durations, 0.05)
    torch.testing.assert_close(ends, (-durations).exp(), atol=1e-6, rtol=0)


def test_rounding_adds_no_step():
    assert [steps_for(duration, 0.1) for duration in (0, 0.1 + 0.2, 0.31)] == [1, 3, 4]

"""Other tools that learn a field from paths. Each gives one attempt for each of its settings."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Learned = Callable[[np.ndarray], np.ndarray]
#: From samples (records, n, 2) and their shared times (n,) to a field.
Attempt = Callable[[np.ndarray, np.ndarray], Learned]

THRESHOLDS = (0.0, 0.05, 0.2, 0.5)  # below which SINDy drops a coefficient


def plain_sindy() -> list[Attempt]:
    """Finite differences: plain, of higher order, and after smoothing over several windows."""
    rules = [(2, None), (6, None), (6, 7), (6, 11), (6, 21)]
    return [partial(_plain, *rule, threshold) for rule, threshold in product(rules, THRESHOLDS)]


def weak_sindy() -> list[Attempt]:
    """Test functions that reach over 2 to 20 samples either way."""
    return [partial(_weak, *setting) for setting in product((2, 5, 10, 20), THRESHOLDS)]


def neural_ode(iterations: int) -> list[Attempt]:
    """Shooting from each sample to the next, or to the eighth after it."""
    return [partial(_shoot, iterations, stride) for stride in (1, 8)]


def _plain(
    order: int, window: int | None, threshold: float, samples: np.ndarray, times: np.ndarray
) -> Learned:
    import pysindy

    rule = pysindy.FiniteDifference(order)
    if window:
        rule = pysindy.SmoothedFiniteDifference(smoother_kws={"window_length": window}, order=order)
    model = pysindy.SINDy(pysindy.STLSQ(threshold, alpha=0), pysindy.PolynomialLibrary(3), rule)
    return _cubic(model.fit(list(samples), [times] * len(samples)))


def _weak(reach: int, threshold: float, samples: np.ndarray, times: np.ndarray) -> Learned:
    import pysindy

    np.random.seed(0)  # noqa: NPY002, as PySINDy places its test functions by the global generator
    library = pysindy.WeakPDELibrary(
        pysindy.PolynomialLibrary(3),
        spatiotemporal_grid=times,
        K=len(times) // 2,
        H_xt=reach * np.diff(times).mean(),
    )
    model = pysindy.SINDy(pysindy.STLSQ(threshold, alpha=0), library)
    return _cubic(model.fit(list(samples), [times] * len(samples)))


def _cubic(model: Any) -> Learned:
    """The field from the coefficients, since a weak model's `predict` gives integrals of it."""
    import pysindy

    return lambda x: (
        np.asarray(pysindy.PolynomialLibrary(3).fit_transform(x)) @ model.coefficients().T
    )


def _shoot(iterations: int, stride: int, samples: np.ndarray, times: np.ndarray) -> Learned:
    from torchdiffeq import odeint

    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 2)
    )
    states, stamps = (torch.tensor(x, dtype=torch.float32) for x in (samples, times))
    starts, ends = states[:, :-stride].flatten(0, 1), states[:, stride:].flatten(0, 1)
    spans = (stamps[stride:] - stamps[:-stride]).repeat(len(states))[:, None]
    # Each pair runs on a clock of its own, from 0 to 1, so that uneven pairs share one solve.
    grid = torch.linspace(0, 1, 2 + min(int(spans.mean() / 0.3), 7))

    def field(span: Tensor, _: Tensor, x: Tensor) -> Tensor:
        return span * network(x)

    optimizer = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, iterations)
    for batch in torch.randint(len(starts), (iterations, 128)):
        path = odeint(partial(field, spans[batch]), starts[batch], grid, method="rk4")
        optimizer.zero_grad()
        (path[-1] - ends[batch]).square().mean().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    return lambda x: network(torch.tensor(x, dtype=torch.float32)).detach().numpy()

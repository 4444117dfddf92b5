"""Synthetic recordings of known fields, and how far a learned field is from them."""

from collections.abc import Callable

import numpy as np
import torch

from invmeas.dynamics import Field, Integrator, normal_like


def field_error(learned: Callable, true: Field, points: np.ndarray, rescale: bool = False) -> float:
    """The relative rms error at `points`. `rescale` forgives a constant factor of either sign."""
    ours, truth = np.ravel(learned(points)), true(torch.tensor(points)).numpy().ravel()
    factor = ours @ truth / (ours @ ours) if rescale else 1
    return float(np.linalg.norm(factor * ours - truth) / np.linalg.norm(truth))


def record(
    field: Field, records: int, times: np.ndarray, forcing: float, sensor_noise: float
) -> np.ndarray:
    """Samples (records, len(times), 2) of a planar system with D = `forcing`, once settled."""
    generator = torch.Generator().manual_seed(0)
    start = 1 + torch.rand(records, 2, generator=generator, dtype=torch.float64)
    stamps, strength = torch.tensor(np.r_[times[0] - 20, times]), (2 * forcing) ** 0.5
    paths = Integrator(field, lambda x: strength * normal_like(x, generator)).paths(
        start, stamps, 0.1
    )[1:]
    return (paths + sensor_noise * normal_like(paths, generator)).transpose(0, 1).numpy()

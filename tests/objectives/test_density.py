import pytest
import torch
from planted import shaken, spiral, spiral_dataset

from invmeas.fokker_planck import steady
from invmeas.objectives import Density

MESH = {"cells": [20, 20, 8], "trust": 1e3, "smoothing": 1, "scheme": "central", "teleport": 1e-6}


def test_value_gradient_and_curvature_at_one_point_share_their_factors(monkeypatch):
    factored, honest = [], steady.Factors
    monkeypatch.setattr(steady, "Factors", lambda *given: factored.append(1) or honest(*given))
    sde = spiral()
    density = Density(**MESH).attached(sde, spiral_dataset())
    with torch.no_grad():
        value = density.loss()
    sde.gradient(loss := density.loss())
    with torch.no_grad():
        density.curvature()
    assert len(factored) == 1
    assert loss == value


def test_an_earlier_loss_keeps_its_gradient_and_leaves_no_trace_in_a_later_one():
    sde, dataset = spiral(), spiral_dataset()
    density = Density(**MESH).attached(sde, dataset)
    earlier, expected = density.loss(), sde.gradient(density.loss())
    density.teleport = 0.1
    later = density.loss().item()
    assert later == Density(**MESH | {"teleport": 0.1}).attached(sde, dataset).loss().item()
    assert later != pytest.approx(earlier.item())
    assert torch.equal(sde.gradient(earlier), expected)
    shaken(sde, 0.1)
    assert density.loss().item() != pytest.approx(later)

import ast
import re

import numpy as np
import pytest
import torch

from invmeas import memory
from invmeas.errors import InputError
from invmeas.fokker_planck import Grid, Voronoi

BOX = Grid([(-3, 3), (0, 8)], (30, 20))
SAMPLES = np.random.default_rng(0).normal([0, 4], 0.7, (5000, 2))
MESHES = [BOX, BOX.trimmed(BOX.histogram(SAMPLES) > 0), Voronoi.from_samples(SAMPLES, 100)]


def test_a_histogram_agrees_with_numpy_and_leaves_out_what_is_outside():
    points = np.vstack([2 * SAMPLES - [0, 4], [[3, 8], [-3, 0]]])
    weights = np.linspace(1, 2, len(points))
    expected = np.histogramdd(points, BOX.shape, BOX.bounds.tolist(), weights=weights)[0]
    np.testing.assert_allclose(BOX.histogram(points, weights), expected.ravel() / expected.sum())


@pytest.mark.parametrize("mesh", MESHES)
def test_centres_lie_in_their_own_cells(mesh):
    assert mesh.locate(mesh.centres).tolist() == list(range(mesh.size))
    assert mesh.locate([[9, 4], [np.nan, 4], [0, -np.inf]]).tolist() == [-1, -1, -1]


@pytest.mark.parametrize("mesh", MESHES)
def test_blurring_keeps_mass_and_is_differentiable(mesh):
    values = torch.tensor(np.random.default_rng(0).random((mesh.size, 3)) ** 9, requires_grad=True)
    width = torch.tensor([0.3, 0.1], dtype=torch.float64, requires_grad=True)
    blurred = mesh.blur(values, width)
    assert blurred.min() >= 0
    torch.testing.assert_close(blurred.sum(0), values.sum(0))
    torch.testing.assert_close(blurred[:, 1], mesh.blur(values[:, 1], width))
    assert torch.autograd.gradcheck(mesh.blur, (values, width), fast_mode=True)


@pytest.mark.parametrize("width", [[0.01, 0.05], [0.4, 0.6]])
def test_blurring_adds_its_variance_even_below_a_cell(width):
    point = BOX.histogram([[0.1, 4.2]])
    variance = BOX.blur(point, width) @ (BOX.centres - point @ BOX.centres) ** 2
    np.testing.assert_allclose(variance.sqrt(), width, rtol=1e-4)


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_voronoi_cells_fill_their_box_and_are_closed(dimension):
    rng = np.random.default_rng(dimension)
    mesh = Voronoi(rng.uniform(1, 3, (150, dimension)), [(1, 3)] * dimension)
    assert mesh.volumes.sum() == pytest.approx(2**dimension)
    shares = mesh.histogram(rng.uniform(1, 3, (100_000, dimension)))
    assert (shares - mesh.volumes / 2**dimension).abs().sum() < 0.04
    # The divergence theorem for the field x holds in each cell that touches no wall.
    flux = mesh.areas * (mesh.faces * mesh.normals).sum(1)
    outflow = torch.bincount(mesh.edges.flatten(), torch.cat([flux, -flux]))
    middle = mesh.locate([[2.0] * dimension])
    assert outflow[middle] == pytest.approx(dimension * mesh.volumes[middle])


@pytest.mark.parametrize("shape", [(5, 4), (3, 4, 5)])
def test_voronoi_cells_of_a_lattice_are_its_boxes(shape):
    grid = Grid([(0, 1)] * len(shape), shape)
    mesh = Voronoi(grid.centres, grid.bounds)
    torch.testing.assert_close(mesh.volumes, grid.volumes)
    torch.testing.assert_close(mesh.areas.sum(), grid.areas.sum())


def test_a_mesh_too_large_is_refused_with_a_shape_that_fits(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda device=None: 1e8)
    with pytest.raises(InputError, match="GB") as refusal:
        Grid([(0, 1)] * 3, (5000, 5000, 5000))
    offer = re.search("at most (.*)[.]", str(refusal.value))[1].replace(" x", ",")
    assert Grid([(0, 1)] * 3, ast.literal_eval(offer)).size > 1000
    with pytest.raises(InputError, match="GB"):
        Voronoi.from_samples(SAMPLES, 10**7)
    with pytest.raises(InputError, match=r"at most \d+ at once"):
        BOX.plan(members=10**6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Grid([(1, 0)], (4,)), "low under its high"),
        (lambda: Grid([(0, 1)] * 4, (4,) * 4), "1 to 3 axes"),
        (lambda: Grid([(0, 1)], (4, 4)), "shape"),
        (lambda: Grid([(0, 1)], (2.5,)), "whole numbers"),
        (lambda: BOX.trimmed(torch.zeros(BOX.size, dtype=torch.bool)), "some of them true"),
        (lambda: BOX.histogram([[9, 9]]), "Widen"),
        (lambda: BOX.locate(SAMPLES.T), "shape"),
        (lambda: Voronoi([[0.2], [0.2]], [(0, 1)]), "repeated"),
        (lambda: Voronoi([[0.2], [1.2]], [(0, 1)]), "inside"),
        (lambda: Voronoi.from_samples(SAMPLES, 1), "2 or more"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(InputError, match=message):
        build()

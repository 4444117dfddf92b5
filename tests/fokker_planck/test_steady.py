import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import spsolve

from invmeas.errors import InputError, SolveError
from invmeas.fokker_planck import (
    SCHEMES,
    Grid,
    SteadyState,
    Voronoi,
    edge_rates,
    generator,
    stationary_density,
    steady_state,
)

PLANE = [(-3, 3), (-4, 4)]


def van_der_pol(x, damping=1.0):
    return torch.stack([x[:, 1], damping * (1 - x[:, 0] ** 2) * x[:, 1] - x[:, 0]], 1)


def swirl(x, pull=1.0):
    return x.roll(1, 1).sin() - pull * x


def disc(shape, **options):
    grid = Grid(PLANE, shape, **options)
    return grid.trimmed(grid.centres.norm(dim=1) < 2.8)


def scattered(cells):
    return Voronoi.from_samples(np.random.default_rng(0).normal(size=(2000, 2)), cells)


def speeds(mesh, field):
    return (field(mesh.faces) * mesh.normals).sum(1)


def test_upwind_generator_by_hand():
    matrix = generator(Grid([(0, 1.5)], (3,)), lambda x: 4 * x - 3, 0.25).to_dense()
    assert matrix.tolist() == [[-1, 3, 0], [1, -6, 1], [0, 3, -1]]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    "mesh",
    [
        Grid([(-2, 2)], (300,)),
        Grid(PLANE, (47, 60)),
        Grid(PLANE, (1, 30)),
        Grid([(-2, 2)] * 3, (11, 12, 13), diagonals=True),
        disc((40, 40)),
        scattered(300),
    ],
)
def test_every_cell_agrees_with_scipy(mesh, scheme):
    matrix = generator(mesh, swirl, 0.01, scheme)
    rows, columns = matrix.indices().numpy()
    shifted = 1e-3 * sp.eye_array(mesh.size) - sp.csc_array((matrix.values(), (rows, columns)))
    expected = spsolve(shifted, np.ones(mesh.size))
    mass = stationary_density(mesh, swirl, 0.01, scheme, teleport=1e-3)
    assert mass.shape == mesh.shape
    np.testing.assert_allclose(mass.flatten(), expected / expected.sum(), rtol=1e-8)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    ("mesh", "diffusion"),
    [
        (Grid(PLANE, (6, 7)), [0.3, 0.5]),
        (Grid(PLANE, (6, 7)), [[0.3, 0.1], [0.1, 0.5]]),
        (Grid(PLANE, (6, 7)), [[0.3, 0.0], [0.0, 0.5]]),
        (disc((8, 8)), [0.3, 0.5]),
        (scattered(20), 0.3),
    ],
)
def test_gradcheck(mesh, diffusion, scheme):
    def density(pull, diffusion):
        symmetric = (diffusion + diffusion.t()) / 2
        return stationary_density(mesh, lambda x: swirl(x, pull), symmetric, scheme)

    inputs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (0.8, diffusion)]
    assert torch.autograd.gradcheck(density, inputs, fast_mode=True)


@pytest.mark.parametrize("field", [van_der_pol, lambda x: 1.3 - x], ids=["cycle", "sink"])
@pytest.mark.parametrize("mesh", [Grid(PLANE, (40, 50)), disc((40, 50), diagonals=True)])
def test_response_and_adjoint_match_differences_at_the_default_teleport(mesh, field):
    rates = edge_rates(mesh, speeds(mesh, field), 0.005, "central").requires_grad_()
    noise = torch.tensor(np.random.default_rng(0).normal(size=(*rates.shape, 3)))
    changes = rates.detach()[..., None] * noise
    state = SteadyState(mesh, rates)
    response = state.displacement(mesh.gain(state.flux(changes).split(1000), 3))
    for column, change in zip(response.T, changes.unbind(2), strict=True):
        below, above = (steady_state(mesh, rates + step * change) for step in (-1e-4, 1e-4))
        assert (column - (above - below) / 2e-4).norm() < 1e-6 * column.norm()
    (steady_state(mesh, rates) @ mesh.centres[:, 0]).backward()
    slopes = (rates.grad[..., None] * changes).sum((0, 1))
    torch.testing.assert_close(slopes, mesh.centres[:, 0] @ response, rtol=1e-6, atol=0)


@pytest.mark.parametrize("shape", [(600,), (6400,), (100_000,), (600, 15)])
def test_metastable_weights_survive_refinement(shape):
    # The barrier is 17 D, so hops are up to 1e15 times rarer than steps between cells.
    grid = Grid([(-2, 2)] * len(shape), shape)
    mass = stationary_density(grid, lambda x: 0.01 + x - x**3, 0.015, "central")
    x = torch.linspace(-2, 2, 20_000, dtype=torch.float64)
    exact = ((0.01 * x + x**2 / 2 - x**4 / 4) / 0.015).softmax(0)[x > 0].sum()
    assert mass[shape[0] // 2 :].sum().item() == pytest.approx(exact.item(), abs=1e-3)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_time_does_not_matter(unit):
    grid = Grid(PLANE, (30, 30))
    rescaled = stationary_density(grid, lambda x: unit * van_der_pol(x), unit * 1e-3)
    np.testing.assert_allclose(rescaled, stationary_density(grid, van_der_pol, 1e-3), rtol=1e-8)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_without_noise_sinks_share_the_mass_by_their_basins(scheme):
    grid = Grid([(-1, 3), (-1, 1)], (40, 21))
    field = lambda x: torch.stack([x[:, 0] / 4 - x[:, 0] ** 3, -x[:, 1]], 1)  # noqa: E731
    mass = stationary_density(grid, field, 0.0, scheme)
    assert mass.min() >= 0
    assert mass[:10, 10].sum() == pytest.approx(0.25)


@pytest.mark.parametrize("diffusion", [[[0, 0], [0, 0]], [[1, 2], [2, 4]], [[1e-90, 0], [0, 1]]])
def test_central_rates_and_their_slopes_are_finite_in_degenerate_cases(diffusion):
    grid = Grid(PLANE, (5, 6), diagonals=True)
    inputs = speeds(grid, torch.relu), torch.tensor(diffusion, dtype=torch.float64)
    rates, pull = torch.func.vjp(lambda *given: edge_rates(grid, *given, "central"), *inputs)
    assert rates.min() >= 0
    assert all(slope.isfinite().all() for slope in pull(torch.ones_like(rates)))


def test_a_mesh_first_used_in_inference_mode_still_gives_gradients():
    grid, diffusion = Grid(PLANE, (9, 9)), torch.tensor([[1, 0.2], [0.2, 1]], requires_grad=True)
    with torch.inference_mode():
        expected = stationary_density(grid, swirl, diffusion)
    mass = stationary_density(grid, swirl, diffusion)
    mass[4, 4].backward()
    assert torch.equal(mass, expected)
    assert diffusion.grad.trace() < 0


def test_a_used_mesh_can_be_pickled():
    grid = Grid(PLANE, (30, 30))
    expected = stationary_density(grid, swirl, 0.1)
    assert torch.equal(stationary_density(pickle.loads(pickle.dumps(grid)), swirl, 0.1), expected)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    "mesh", [Grid([(-2, 2)], (1,)), Grid(PLANE, (30, 41)), disc((20, 20)), scattered(100)]
)
def test_members_in_a_batch_agree_with_separate_solves(mesh, restart):
    # Their paces differ so widely that a teleport or a check shared among them would show.
    paces = torch.tensor([1e-2, 1.0, 1e9], dtype=torch.float64, requires_grad=True)
    options = {"teleport": 0.1, "source": mesh.centres[:, 0].exp()} if restart else {}

    def solve(pace):
        return stationary_density(mesh, lambda x: pace * swirl(x), 0.05, **options)

    def slopes(masses):
        return torch.autograd.grad((masses.flatten(1) @ mesh.centres[:, 0] ** 2).sum(), paces)[0]

    batch, separate = solve(paces[:, None, None]), torch.stack([solve(pace) for pace in paces])
    assert batch.shape == (3, *mesh.shape)
    torch.testing.assert_close(batch, separate, rtol=1e-8, atol=1e-300)
    torch.testing.assert_close(slopes(batch), slopes(separate), rtol=1e-6, atol=1e-12)


def test_only_the_stationary_density_takes_a_batch():
    with pytest.raises(InputError, match="shape"):
        generator(Grid(PLANE, (8, 8)), lambda x: x.expand(3, -1, -1), 1.0)


def test_a_trimmed_edge_traps_no_mass():
    grid = Grid(PLANE, (50, 60))
    whole = stationary_density(grid, van_der_pol, 0.01)
    trimmed = grid.trimmed(whole > 1e-7)
    mass = trimmed.spread(stationary_density(trimmed, van_der_pol, 0.01))
    assert trimmed.size < 0.75 * grid.size
    assert (mass - whole).abs().sum() < 1e-3


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"scheme": "spectral"}, "upwind, central"),
        ({"teleport": 0.0}, "positive"),
        ({"diffusion": -1.0}, "negative"),
        ({"diffusion": float("nan")}, "finite"),
        ({"diffusion": [[1, 2], [2, 1]]}, "negative"),
        ({"diffusion": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"diffusion": [1, 2, 3]}, "2 x 2"),
        ({"diffusion": [[1, 2**0.5], [2**0.5, 2]]}, "correlated"),
        ({"diffusion": lambda x: x}, "must return shape"),
        ({"velocity": lambda x: x[:, 0]}, "shape"),
        ({"velocity": torch.log}, "not finite"),
        ({"velocity": lambda x: torch.stack([x, x.log()])}, "not finite"),
        ({"grid": scattered(20), "diffusion": [1, 2]}, "equal in all directions"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InputError, match=message):
        stationary_density(
            **{"grid": Grid(PLANE, (8, 8)), "velocity": swirl, "diffusion": 1} | mistake
        )


@pytest.mark.parametrize("bad", [-1.0, torch.nan, torch.inf])
def test_rates_that_make_no_chain_give_no_density(bad):
    grid = Grid(PLANE, (8, 8))
    rates = torch.ones(grid.edges.shape, dtype=torch.float64)
    rates[0, 5] = bad
    with pytest.raises(SolveError, match="rates"):
        SteadyState(grid, rates)


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("mesh", [Grid(PLANE, (40, 50)), disc((40, 50)), scattered(200)])
def test_cuda_agrees_with_the_cpu(mesh):
    def density_and_slope(device):
        pull = torch.tensor(1.0, dtype=torch.float64, device=device, requires_grad=True)
        moved = mesh.to(device)
        mass = stationary_density(moved, lambda x: swirl(x, pull), 0.1, "central")
        mass = moved.blur(mass.flatten(), [0.2, 0.3])
        return mass, *torch.autograd.grad(mass.square().sum(), pull)

    torch.testing.assert_close(
        density_and_slope("cuda"), density_and_slope("cpu"), check_device=False
    )

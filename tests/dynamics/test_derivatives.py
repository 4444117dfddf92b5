import pytest
import torch
from planted import VELOCITIES, Own, needs_cuda, normal, sde_of, shaken
from torch.autograd.functional import jacobian
from torch.func import functional_call
from torch.testing import assert_close

from invmeas import MLP, Equations, Grid, Polynomial, SparseMLP, stationary_density
from invmeas.dynamics import DRIFT, flatten
from invmeas.objectives import DISTANCES

SMOOTH = [kind for kind in VELOCITIES if kind != "piecewise"]
FIRST_COMPONENTS = {
    "polynomial": lambda: Polynomial(3),
    "mlp": lambda: MLP(width=3),
    "sparse_mlp": lambda: SparseMLP(width=3),
    "equations": lambda: Equations(["a*(y - x)"], {"a": 2.0}),
    "own": Own,
}


def shifted(velocity, **settings):
    return shaken(sde_of(velocity, (0.3, -0.2), (0.7, 1.5), **settings))


def by_points(function, points):
    return jacobian(lambda x: function(x).sum(0), points).transpose(0, 1)


def by_parameters(function, module, points, cotangents):
    """What `pullback` promises, one backward pass for each of its rows."""
    field = function(points.flatten(0, 1)).unflatten(0, points.shape[:2])
    pulled, parameters = torch.einsum("nkso,nso->nk", cotangents, field), list(module.parameters())
    rows = [
        torch.autograd.grad(entry, parameters, retain_graph=True, materialize_grads=True)
        for entry in pulled.flatten()
    ]
    return torch.stack([torch.cat([p.flatten() for p in row]) for row in rows]).view(
        *pulled.shape, -1
    )


@pytest.mark.parametrize("loss", DISTANCES)
@pytest.mark.parametrize("kind", VELOCITIES)
def test_gradcheck_through_the_steady_state(kind, loss):
    velocity, grid = shifted(VELOCITIES[kind]()).velocity, Grid([(-2, 2), (-2, 2)], (4, 5))
    names, values = zip(*velocity.named_parameters(), strict=True)
    target, distance = normal(grid.size).softmax(0), DISTANCES[loss]()

    def misfit(diffusion, *values):
        parameters = dict(zip(names, values, strict=True))
        mass = stationary_density(
            grid, lambda x: functional_call(velocity, parameters, x), diffusion
        )
        return distance(mass.flatten(), target, grid)

    inputs = torch.tensor([0.6, 0.9], dtype=torch.float64, requires_grad=True), *values
    tolerance = 1e-2 if loss == "w2" else 1e-5  # Sinkhorn's iteration stops short of its limit
    assert torch.autograd.gradcheck(
        misfit, inputs, eps=1e-5, atol=1e-7, rtol=tolerance, fast_mode=True
    )


@pytest.mark.parametrize("kind", SMOOTH)
def test_a_velocitys_jacobian_is_autograds(kind):
    velocity, points = shifted(VELOCITIES[kind]()).velocity, normal(5, 2)
    assert_close(velocity.jacobian(points), by_points(velocity, points), atol=1e-7, rtol=1e-7)


def test_a_piecewise_jacobian_is_the_slope_across_faces():
    velocity = sde_of(VELOCITIES["piecewise"]()).velocity.requires_grad_(False)
    steps = 2.5 * torch.arange(5)
    planes = 2 * steps[:, None] + 3 * steps[:4], -steps[:4, None] + 4 * steps
    for faces, values in zip(velocity.faces, planes, strict=True):
        faces.amplitudes.copy_(faces.basis0 @ values.double() @ faces.basis1.T / faces.spreads)
    slopes = velocity.jacobian(normal(1, 2) / 9)[0]
    assert_close(slopes, slopes.new_tensor([[2, 3], [-1, 4]]))


@pytest.mark.parametrize("kind", VELOCITIES)
def test_a_velocitys_pullback_is_autograds(kind):
    velocity = shifted(VELOCITIES[kind]()).velocity
    points, cotangents = normal(3, 4, 2), normal(3, 2, 4, 2, seed=3)
    expected = by_parameters(velocity, velocity, points, cotangents)
    assert_close(velocity.pullback(points, cotangents), expected)


@pytest.mark.parametrize("known", [None, {1: "x*(2 - y) - y"}, {0: "sin(y)"}], ids=str)
@pytest.mark.parametrize("kind", SMOOTH)
def test_the_drifts_derivatives_are_autograds(kind, known):
    sde = shifted((FIRST_COMPONENTS if known else VELOCITIES)[kind](), known=known)
    points, cotangents = normal(3, 4, 2), normal(3, 2, 4, 2, seed=3)
    expected = by_points(sde.drift, points[0])
    assert_close(sde.jacobian(points[0]), expected, atol=1e-7, rtol=1e-7)
    expected = by_parameters(sde.drift, sde, points, cotangents)
    assert_close(sde.pullback(points, cotangents), expected[..., : sde.blocks.size(*DRIFT)])
    assert not expected[..., sde.blocks.size(*DRIFT) :].any()


@pytest.mark.parametrize("form", ["scalar", "diagonal", "full", "state"])
def test_the_noises_slopes_are_autograds(form):
    sde, points = shifted(Polynomial(1), diffusion=form, sensor_noise=None), normal(3, 2)
    points /= 3  # away from the floor of D, where forward differences are rough

    def spread():
        return (sde.diffusion_at(points).exp().sum() + sde.sensor().sum()).reshape(1)

    exact, before = sde.gradient(spread()[0]), flatten(sde)
    expected = torch.cat([exact[:1], exact[sde.blocks.size(*DRIFT) :]])
    assert_close(sde.noise_slopes(spread)[0], expected, atol=1e-7, rtol=5e-3)
    assert torch.equal(flatten(sde), before)


@needs_cuda
@pytest.mark.parametrize("kind", VELOCITIES)
def test_cuda_gives_the_same_derivatives(kind):
    sde, inputs = shifted(VELOCITIES[kind]()), (normal(3, 4, 2), normal(3, 2, 4, 2))
    expected = sde.jacobian(inputs[0][0]), sde.pullback(*inputs)
    sde, inputs = sde.cuda(), [part.cuda() for part in inputs]
    found = sde.jacobian(inputs[0][0]), sde.pullback(*inputs)
    assert_close(found, expected, check_device=False)

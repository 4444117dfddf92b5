import numpy as np
import ot
import pytest
import torch
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy

from invmeas.errors import InputError
from invmeas.fokker_planck import Grid, Voronoi
from invmeas.objectives.distances import DISTANCES, KL, L2, JensenShannon, Wasserstein

PLANE = Grid([(-3, 3), (-2, 2)], (24, 18))
SMALL = Grid([(0, 1), (0, 1)], (12, 10))


def bump(mesh, centre, width):
    return (-((mesh.centres - torch.tensor(centre)) / width).square().sum(1) / 2).softmax(0)


def two_measures(mesh):
    return torch.tensor(np.random.default_rng(0).dirichlet(np.full(mesh.size, 5), 2))


def test_values_agree_with_scipy():
    mass, target = two_measures(SMALL)
    assert KL()(mass, target, SMALL) == pytest.approx(entropy(target, mass))
    assert JensenShannon()(mass, target, SMALL) == pytest.approx(jensenshannon(mass, target) ** 2)
    assert L2()(mass, target, SMALL) == pytest.approx(SMALL.size * (mass - target).norm() ** 2 / 2)


@pytest.mark.parametrize("name", DISTANCES)
def test_gradcheck(name):
    distance = Wasserstein(tolerance=1e-10) if name == "w2" else DISTANCES[name]()
    mass, target = two_measures(SMALL)
    inputs = mass.requires_grad_(), target.requires_grad_()
    assert torch.autograd.gradcheck(lambda *pair: distance(*pair, SMALL), inputs, fast_mode=True)


@pytest.mark.parametrize("name", DISTANCES)
def test_zero_at_agreement_and_finite_on_disjoint_supports(name):
    distance = DISTANCES[name]()
    mass, target = PLANE.histogram([[-2.9, -1.9], [-2, 0]]), PLANE.histogram([[2.9, 1.9]])
    assert distance(mass, mass, PLANE) == pytest.approx(0, abs=1e-7)
    apart = distance(mass.requires_grad_(), target, PLANE)
    apart.backward()
    assert 0.5 < apart < torch.inf
    assert mass.grad.isfinite().all()


@pytest.mark.parametrize("name", [name for name, kind in DISTANCES.items() if kind.has_curvature])
def test_curvature_is_the_hessian_at_agreement(name):
    distance, target = DISTANCES[name](), two_measures(SMALL)[0]
    hessian = torch.autograd.functional.hessian(lambda mass: distance(mass, target, SMALL), target)
    torch.testing.assert_close(hessian, distance.curvature(target, target, SMALL).diag())
    empty = distance.curvature(SMALL.histogram([[0, 0]]), target, SMALL)
    assert ((empty > 0) & empty.isfinite()).all()


@pytest.mark.parametrize(
    "mesh",
    [
        Grid([(-3, 3)], (200,)),
        PLANE,
        PLANE.trimmed(PLANE.centres.norm(dim=1) < 2.5),
        Grid([(-2, 2), (-2, 1), (-2, 2)], (12, 9, 12)),
    ],
)
def test_wasserstein_agrees_with_the_exact_plan(mesh):
    target = (bump(mesh, -1.5, 0.3) + 2 * bump(mesh, 1.0, 0.4)) / 3
    cost, distance = ot.dist(mesh.centres.numpy()), Wasserstein()
    for centre in (0.0, 0.05, -1.5):  # the later ones start warm, from near and from far
        mass = bump(mesh, centre, 0.6)
        exact = ot.emd2(mass.numpy(), target.numpy(), cost)
        assert distance(mass, target, mesh) == pytest.approx(exact, rel=0.03)


def test_wasserstein_refuses_a_voronoi_mesh():
    mesh = Voronoi([[0.2], [0.7]], [(0, 1)])
    with pytest.raises(InputError, match="kl, js or l2"):
        Wasserstein()(mesh.volumes, mesh.volumes, mesh)

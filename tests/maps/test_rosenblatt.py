import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from planted import relaxation
from scipy import stats
from torch import distributions as td

from invmeas.errors import InputError, SolveError
from invmeas.maps import Rosenblatt, histogram_error, lyapunov_spectrum, targets

LEVELS = np.r_[1e-6, np.linspace(0.001, 0.999, 199), 1 - 1e-6]
INF = np.inf
SINGULAR = stats.multivariate_normal([0, 0], np.ones((2, 2)), allow_singular=True)
SCALED_RAMP = td.TransformedDistribution(td.Beta(2.0, 1.0), td.AffineTransform(1.0, 2.0))
MIXTURE = td.MixtureSameFamily(
    td.Categorical(torch.ones(2, dtype=torch.float64)),
    td.Normal(torch.tensor([-50.0, 20.0]), torch.tensor([0.125, 2.0])),
)


def uniform_points(n, dimension):
    return np.random.default_rng(0).random((n, dimension))


@pytest.mark.parametrize(
    ("distribution", "cdf"),
    [
        (td.Normal(1.0, 3.0), stats.norm(1, 3).cdf),
        (td.LogNormal(0.0, 0.5), stats.lognorm(0.5).cdf),
        (td.Beta(2.0, 5.0), stats.beta(2, 5).cdf),
        (td.Beta(0.125, 1.5), stats.beta(0.125, 1.5).cdf),
        (td.Gamma(0.25, 2.0), stats.gamma(0.25, scale=0.5).cdf),
        (td.StudentT(1.5, 1024.0, 0.125), stats.t(1.5, 1024, 0.125).cdf),
        (td.FisherSnedecor(3.0, 5.0), stats.f(3, 5).cdf),
        (MIXTURE, lambda x: (stats.norm(-50, 0.125).cdf(x) + stats.norm(20, 2).cdf(x)) / 2),
        (td.HalfNormal(1.0), stats.halfnorm.cdf),
        (td.Weibull(1.0, 2.0), stats.weibull_min(2).cdf),
        (SCALED_RAMP, stats.beta(2, 1, 1, 2).cdf),
        (stats.cauchy(), stats.cauchy().cdf),
        (stats.expon(5, 1e-3), stats.expon(5, 1e-3).cdf),
        (stats.weibull_max(2.0), stats.weibull_max(2.0).cdf),
        (stats.triang(0.3), stats.triang(0.3).cdf),
    ],
)
def test_distributions_agree_with_scipy(distribution, cdf):
    transform = Rosenblatt.from_distribution(distribution)
    x = transform.inverse(LEVELS)
    np.testing.assert_allclose(cdf(x), LEVELS, atol=1e-10, rtol=0)
    np.testing.assert_allclose(transform(x), LEVELS, atol=1e-12, rtol=0)
    assert np.isfinite(transform.inverse([0, 1])).all()
    np.testing.assert_allclose(transform([-INF, INF]), [0, 1], atol=1e-15)


def test_transforms_that_refer_to_their_inverses_are_copied():
    x = Rosenblatt.from_distribution(td.Gumbel(0.0, 1.0)).inverse(LEVELS)
    np.testing.assert_allclose(stats.gumbel_r.cdf(x), LEVELS, atol=2e-7)  # torch cuts its tail


def test_mass_spread_over_hundreds_of_decades_is_tabulated():
    x = Rosenblatt.from_distribution(td.Gamma(2.0**-7, 1.0)).inverse(LEVELS[5:])
    np.testing.assert_allclose(stats.gamma(2.0**-7).cdf(x), LEVELS[5:], atol=1e-9, rtol=0)


def test_tabulating_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    Rosenblatt.from_distribution(td.StudentT(3.0))
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(("family", "truth"), [(td.Beta, stats.beta), (td.Normal, stats.norm)])
def test_a_batch_is_a_vector_of_independent_coordinates(family, truth):
    first, second, z = [2.0, 0.5], [1.0, 3.0], uniform_points(50, 2)
    batch = td.Independent(family(torch.tensor(first), torch.tensor(second)), 1)
    x = Rosenblatt.from_distribution(batch).inverse(z)
    np.testing.assert_allclose(truth(first, second).cdf(x), z, atol=1e-10)


@pytest.mark.parametrize(
    ("density", "bounds", "cdf", "tolerance"),
    [
        (lambda x: 7 * x, (0, 1), np.square, 1e-12),
        (lambda x: x.exp() / (1 + x.exp()) ** 2, (-INF, INF), stats.logistic.cdf, 1e-11),
        (lambda x: (-((x - 1000) ** 2) / 2).exp(), (-INF, INF), stats.norm(1000).cdf, 1e-11),
        (lambda x: x**-2, (1, INF), stats.pareto(1).cdf, 1e-11),
        (lambda x: (x > 1 / 3) * 1.0, (0, 1), stats.uniform(1 / 3, 2 / 3).cdf, 1e-11),
        (lambda x: (x * (1 - x)) ** -0.5, (0, 1), stats.arcsine.cdf, 1e-7),
    ],
)
def test_density_functions_are_integrated(density, bounds, cdf, tolerance):
    x = Rosenblatt.from_density(density, bounds).inverse(LEVELS)
    np.testing.assert_allclose(cdf(x), LEVELS, atol=tolerance, rtol=0)


def test_a_density_of_two_coordinates_converges_to_its_conditionals():
    x, y = (points := uniform_points(2000, 2)).T
    exact = np.stack([(x**2 + x) / 2, (x * y + y**2 / 2) / (x + 0.5)], 1)
    coarse, fine = (
        Rosenblatt.from_density(lambda p: p.sum(1), [(0, 1)] * 2, shape=n)(points) - exact
        for n in (64, 256)
    )
    assert np.abs(coarse).mean(0) / np.abs(fine).mean(0) == pytest.approx([16, 4], rel=0.2)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.data())
def test_cells_invert_and_never_land_in_an_empty_one(data):
    values = st.sampled_from([0.0, 0.0, 1e-6, 1.0, 3.0])
    masses = data.draw(arrays(float, array_shapes(max_dims=4), elements=values).filter(np.any))
    order = data.draw(st.permutations(range(masses.ndim)))
    transform = Rosenblatt.from_cells(masses, [(-3.0, 0.7)] * masses.ndim, order=order)
    z = uniform_points(300, masses.ndim)
    z[:100] = np.round(z[:100] * 4) / 4  # the levels of faces, 0 and 1 among them
    x = transform.inverse(z)
    cells = tuple(((x + 3) / 3.7 * masses.shape).astype(int).T)
    assert (masses[cells] > 0).all()
    np.testing.assert_allclose(transform(x), z, atol=1e-12)
    density = masses[cells] / masses.mean() / 3.7**masses.ndim
    np.testing.assert_allclose(transform.density(x), density, rtol=1e-7)


def test_very_uneven_cells_agree_with_interpolation():
    masses, z = np.random.default_rng(0).random(5000) ** 20 + 1e-7, uniform_points(70_000, 1)
    exact = np.interp(z, np.r_[0, masses.cumsum()] / masses.sum(), np.linspace(0, 1, 5001))
    np.testing.assert_allclose(Rosenblatt.from_cells(masses).inverse(z), exact, atol=1e-8)


def test_the_first_coordinate_of_the_order_is_the_marginal():
    masses = [[1, 3], [2, 2]]
    assert Rosenblatt.from_cells(masses)([0.5, 0.5]) == pytest.approx([1 / 2, 1 / 2])
    assert Rosenblatt.from_cells(masses, order=[1, 0])([0.5, 0.5]) == pytest.approx([3 / 5, 3 / 8])


def test_samples_give_their_law_and_skip_gaps():
    samples = np.random.default_rng(0).normal(size=(50_000, 2)) * [1, 5]
    samples[::7, 0] = np.nan
    x = Rosenblatt.from_samples(samples).inverse(uniform_points(50_000, 2))
    assert stats.kstest(x[:, 1], stats.norm(0, 5).cdf).statistic < 0.015


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P", "1", "I;16"])
def test_an_image_stands_upright(tmp_path, mode):
    pixels = np.zeros((2, 4), np.uint8)
    pixels[0, 3] = 255  # top right
    Image.fromarray(pixels).convert(mode).save(path := tmp_path / "corner.png")
    assert Rosenblatt.from_image(path).inverse([0.5, 0.5]) == pytest.approx([7 / 8, 3 / 4])
    assert Rosenblatt.from_image(path, invert=True).density([7 / 8, 3 / 4]) == 0


def test_transparent_pixels_have_no_mass(tmp_path):
    Image.fromarray(np.uint8([[[255, 0], [255, 255]]])).save(path := tmp_path / "half.png")
    assert Rosenblatt.from_image(path).inverse([0.5, 0.5]) == pytest.approx([3 / 4, 1 / 2])


def test_a_model_gives_its_stationary_cells():
    level = Rosenblatt.from_model(relaxation())
    assert level([8.0, 13.0]) == pytest.approx(stats.norm(10, 2).cdf([8, 13]), abs=1e-3)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_a_normal_is_whitened_by_its_cholesky_factor(order):
    mean, covariance = np.array([1.0, -2, 0]), np.array([[2, 1, 0.5], [1, 3, -1], [0.5, -1, 1]])
    z = uniform_points(100, 3)
    exact = (
        mean[order]
        + stats.norm.ppf(z[:, order]) @ np.linalg.cholesky(covariance[order][:, order]).T
    )
    in_torch = td.MultivariateNormal(torch.tensor(mean), torch.tensor(covariance))
    for normal in (in_torch, stats.multivariate_normal(mean, covariance)):
        x = Rosenblatt.from_distribution(normal, order=order).inverse(z)
        np.testing.assert_allclose(x[:, order], exact, atol=1e-11)


def hierarchy():
    """Its last link has no icdf."""
    return Rosenblatt.from_conditionals(
        [
            td.Beta(2.0, 3.0),
            lambda earlier: td.Normal(earlier[:, 0] ** 2, 0.5),
            lambda earlier: td.Gamma(2.0, earlier.sum(1).exp()),
        ]
    )


def test_a_chain_of_conditionals_agrees_with_scipy():
    z = uniform_points(100, 3)
    a = stats.beta(2, 3).ppf(z[:, 0])
    b = stats.norm(a**2, 0.5).ppf(z[:, 1])
    exact = np.stack([a, b, stats.gamma(2, scale=np.exp(-a - b)).ppf(z[:, 2])], 1)
    np.testing.assert_allclose(hierarchy().inverse(z), exact, atol=1e-9)
    np.testing.assert_allclose(hierarchy()(exact), z, atol=1e-9)


KINDS = [
    lambda: Rosenblatt.from_cells(targets.checkerboard(3, 0.2), order=[1, 0]),
    lambda: Rosenblatt.from_distribution(td.Beta(2.0, 3.0)),
    lambda: Rosenblatt.from_distribution(td.Laplace(0.0, 2.0)),
    lambda: Rosenblatt.from_distribution(targets.correlated_normal(3, 0.8)),
    hierarchy,
]


@pytest.mark.parametrize("build", KINDS)
def test_both_directions_are_differentiable(build):
    transform = build()
    z = torch.tensor(uniform_points(2, transform.dimension), requires_grad=True)
    assert torch.autograd.gradcheck(transform.inverse, z)
    assert torch.autograd.gradcheck(transform, transform.inverse(z).detach().requires_grad_())


def test_gradients_reach_masses_and_closed_form_parameters():
    z, masses = torch.tensor(uniform_points(4, 2)), torch.tensor(1 + uniform_points(3, 4))
    masses.requires_grad_()
    assert torch.autograd.gradcheck(lambda m: Rosenblatt.from_cells(m).inverse(z), masses)
    assert torch.autograd.gradcheck(
        lambda m: Rosenblatt.from_distribution(td.Normal(m[0, 0], m[1, 1])).inverse(z), masses
    )


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("build", KINDS)
def test_cuda_agrees_with_the_cpu(build):
    transform = build()
    z = torch.tensor(uniform_points(100, transform.dimension))
    x = transform.inverse(z.cuda())
    torch.testing.assert_close(x, transform.inverse(z).cuda())
    torch.testing.assert_close(transform(x), z.cuda())


@pytest.mark.parametrize("shape", [(), (0,), (1,), (5,), (5, 1), (2, 3)])
def test_answers_come_in_the_shape_and_kind_given(shape):
    transform = Rosenblatt.from_cells([1, 3])
    for direction in (transform, transform.inverse):
        array, tensor = direction(np.full(shape, 0.5).tolist()), direction(torch.full(shape, 0.5))
        assert (type(array), array.shape) == (np.ndarray, shape)
        assert (tensor.dtype, tensor.shape) == (torch.float64, shape)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Rosenblatt.from_cells([1, -2]), "negative.*-2"),
        (lambda: Rosenblatt.from_cells([1, np.nan]), "NaN"),
        (lambda: Rosenblatt.from_cells([1, INF]), "infinite"),
        (lambda: Rosenblatt.from_cells([[0, 0]]), "all zero"),
        (lambda: Rosenblatt.from_cells([]), "non-empty"),
        (lambda: Rosenblatt.from_cells([1, 2], [(1, 0)]), "low < high"),
        (lambda: Rosenblatt.from_cells([1, 2], [(0, INF)]), "finite bounds"),
        (lambda: Rosenblatt.from_cells([[1, 2]], order=[1, 1]), "order"),
        (lambda: Rosenblatt.from_cells([[1, 2]])([0.1, 0.2, 0.3]), "2 coordinates"),
        (lambda: Rosenblatt.from_cells([1, 2])([np.nan]), "NaN"),
        (lambda: Rosenblatt.from_cells([1, 2]).inverse([1.5]), "unit cube"),
        (lambda: Rosenblatt.from_distribution(td.Poisson(2.0)), "continuous"),
        (lambda: Rosenblatt.from_distribution(stats.poisson(2.0)), "continuous"),
        (lambda: Rosenblatt.from_distribution(stats.norm(0, -1)), "valid value"),
        (lambda: Rosenblatt.from_distribution(SINGULAR), "singular"),
        (lambda: Rosenblatt.from_cells("coin.png"), "real numbers"),
        (lambda: histogram_error(Rosenblatt.from_cells([1, 2]), []), "no points"),
        (lambda: lyapunov_spectrum(torch.Tensor.detach, [[0.5]]), "differentiable"),
        (lambda: Rosenblatt.from_density(torch.sin, (0, 6)), "negative"),
        (lambda: Rosenblatt.from_density(torch.sqrt, (-1, 1)), "NaN"),
        (lambda: Rosenblatt.from_density(torch.zeros_like, (0, 1)), "all zero"),
        (lambda: Rosenblatt.from_density(torch.ones_like, (0, INF)), "does not decay"),
        (lambda: Rosenblatt.from_density(torch.exp, (0, INF)), "does not decay"),
        (lambda: Rosenblatt.from_density(torch.exp, [(0, 1)] * 2, shape=4), "one value for each"),
        (lambda: Rosenblatt.from_density(torch.exp, [(0, 1)] * 4, shape=1000), "limit"),
        (lambda: Rosenblatt.from_samples([1.0, 2.0], (5, 6)), "within the bounds"),
        (lambda: Rosenblatt.from_image("absent.png"), "absent.png"),
        (lambda: Rosenblatt.from_conditionals([lambda x: td.StudentT(2.0)])(0.0), "has a cdf"),
    ],
)
def test_mistakes_are_refused_by_name(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


@pytest.mark.parametrize("density", [lambda x: (1 - x) ** -0.9, lambda x: 1e-30 / x])
def test_a_pole_that_floats_cannot_resolve_is_refused(density):
    with pytest.raises(SolveError, match="pole"):
        Rosenblatt.from_density(density, (0, 1))


@pytest.mark.parametrize(
    "law", [stats.norm(), stats.norm(5, 2), stats.t(3), stats.expon(), stats.beta(0.5, 3)]
)
def test_a_tabulated_law_keeps_its_slopes_at_the_median_and_in_the_tails(law):
    transform = Rosenblatt.from_distribution(law)
    offsets = np.r_[0, 10.0 ** np.arange(-16, -2), -(10.0 ** np.arange(-16, -2))]
    points = np.r_[law.median() + offsets, law.ppf([1e-6, 0.25, 0.75, 1 - 1e-6])]
    assert transform.density(points) == pytest.approx(law.pdf(points), rel=1e-4)
    levels = torch.tensor(0.5 + offsets, requires_grad=True)
    [slopes] = torch.autograd.grad(transform.inverse(levels).sum(), levels)
    assert slopes.numpy() == pytest.approx(1 / law.pdf(law.ppf(0.5 + offsets)), rel=1e-6)


@pytest.mark.parametrize(("centre", "width"), [(1000, 1), (-777, 0.1), (3e9, 1e6), (50, 0.01)])
@pytest.mark.parametrize("bulk", [td.Normal(0.0, 1.0), td.Cauchy(0.0, 1.0)])
def test_a_distant_second_peak_keeps_its_mass(bulk, centre, width):
    def density(x):
        peak = torch.exp(-(((x - centre) / width) ** 2) / 2) / (width * np.sqrt(2 * np.pi))
        return 0.7 * bulk.log_prob(x).exp() + 0.3 * peak

    points = torch.tensor([0, centre, centre + width], dtype=torch.float64)
    expected = 0.7 * bulk.cdf(points).numpy() + 0.3 * stats.norm(centre, width).cdf(points)
    transform = Rosenblatt.from_density(density, (-np.inf, np.inf))
    assert transform(points.numpy()) == pytest.approx(expected, abs=1e-7)

import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions as td

from invmeas import maps
from invmeas.errors import InputError, SolveError
from invmeas.maps import InvariantMap, Rosenblatt, targets

X = np.linspace(0.003, 0.996, 200)
LOG2, GOLDEN = math.log(2), math.log((3 + math.sqrt(5)) / 2)
RAMP = Rosenblatt.from_distribution(td.Beta(2.0, 1.0))
ARCSINE = Rosenblatt.from_distribution(td.Beta(0.5, 0.5))
NORMAL = Rosenblatt.from_distribution(td.Normal(0.0, 1.0))
BOARD = targets.checkerboard(4, 0.25)


def logistic(x):
    return 4 * x * (1 - x)


@pytest.mark.parametrize("periods", [1, 2, 3])
def test_the_arcsine_law_gives_the_logistic_map_and_its_relatives(periods):
    exact = logistic(X) if periods == 1 else np.sin(2 * periods * np.arcsin(X**0.5)) ** 2
    np.testing.assert_allclose(InvariantMap(ARCSINE, maps.Triangle(periods))(X), exact, atol=1e-10)


def test_the_triangular_and_ramp_maps_have_their_closed_forms():
    folded = np.minimum(X, 1 - X)
    exact = np.where(folded < 8**-0.5, 2**0.5 * folded, 1 - np.sqrt(0.5 - 2 * folded**2))
    triangular = Rosenblatt.from_distribution(stats.triang(0.5))
    np.testing.assert_allclose(InvariantMap(triangular, maps.Triangle(1))(X), exact, atol=1e-9)
    exact = 2**0.5 * np.minimum(X, np.sqrt(1 - X**2))
    np.testing.assert_allclose(InvariantMap(RAMP, maps.Triangle(1))(X), exact, atol=1e-9)


@pytest.mark.parametrize(("target", "law"), [(RAMP, stats.beta(2, 1)), (NORMAL, stats.norm())])
def test_an_orbit_keeps_the_target_and_follows_the_map(target, law):
    tent = InvariantMap(target, maps.Triangle(1))
    orbit = tent.orbit(0.0, 100_000)
    assert orbit[0, 0] == 0
    assert stats.kstest(orbit[:, 0], law.cdf).statistic < 0.01
    np.testing.assert_allclose(tent(orbit[100:-1]), orbit[101:], atol=1e-9)
    assert tent.lyapunov(0.0, 100_000) == pytest.approx(LOG2, abs=1e-3)


def test_orbits_avoid_empty_cells_and_follow_the_map():
    cat = InvariantMap(Rosenblatt.from_cells(masses := targets.coin(32)), maps.Cat())
    orbits = cat.orbit(torch.full((20, 2), 0.5), 5000)
    torch.testing.assert_close(cat(orbits[100:-1]), orbits[101:], atol=1e-12, rtol=0)
    counts, _ = np.histogramdd(orbits.reshape(-1, 2).numpy(), 32, [(0, 1)] * 2)
    assert not counts[masses == 0].any()
    assert np.abs(counts / counts.sum() - masses / masses.sum()).sum() < 0.1


def test_a_correlated_target_in_32_dimensions():
    later = [lambda earlier: td.Normal(0.9 * earlier[:, -1], math.sqrt(1 - 0.9**2))] * 31
    chain = Rosenblatt.from_conditionals([td.Normal(0.0, 1.0), *later])
    chaotic = InvariantMap(chain, maps.Sawtooth(3))
    orbit = chaotic.orbit(np.full(32, 0.1), 20_000)[100:]
    covariance = 0.9 ** np.abs(np.subtract.outer(range(32), range(32)))
    np.testing.assert_allclose(np.cov(orbit.T), covariance, atol=0.06)
    np.testing.assert_allclose(chaotic(orbit[:99]), orbit[1:100], atol=1e-8)


@pytest.mark.parametrize(
    ("uniform", "exponents"),
    [
        (maps.Translation(0.3), [0]),
        (maps.Sawtooth(3), [math.log(3)]),
        (maps.Triangle(2**39), [40 * LOG2]),
        (maps.AsymmetricTriangle(0.3), [stats.entropy([0.3, 0.7])]),
        (
            maps.Composition(maps.Permutation([1, 0]), maps.Triangle(3), maps.Sawtooth(2)),
            [math.log(12)],
        ),
        (maps.Baker(), [LOG2, -LOG2]),
        (maps.Cat(), [GOLDEN, -GOLDEN]),
        (maps.Composition(maps.Translation(0.1), maps.Cat()), [GOLDEN, -GOLDEN]),
        (maps.Product(maps.Sawtooth(2), maps.Triangle(4)), [3 * LOG2, LOG2]),
    ],
    ids=repr,
)
def test_exponents_match_their_formulas(uniform, exponents):
    target = RAMP if uniform.dimension == 1 else Rosenblatt.from_cells(BOARD)
    conjugate, start = InvariantMap(target, uniform), [0.5] * uniform.dimension
    assert conjugate.exponents == pytest.approx(exponents)
    assert conjugate.lyapunov_spectrum(start, 20_000) == pytest.approx(exponents, abs=0.01)


def test_the_estimate_equals_differentiating_the_map_at_every_step():
    target = Rosenblatt.from_distribution(targets.correlated_normal(2, 0.8))
    conjugate = InvariantMap(target, maps.Composition(maps.Cat(), maps.Baker()))
    assert conjugate.exponents is None
    direct = maps.lyapunov_spectrum(conjugate, conjugate.orbit([0.3, 0.1], 500))
    assert conjugate.lyapunov_spectrum([0.3, 0.1], 500) == pytest.approx(direct, abs=1e-8)
    assert conjugate.lyapunov([[0.3, 0.1]] * 3, 500) == pytest.approx([direct[0]] * 3, abs=0.02)


def test_the_henon_map_has_its_known_spectrum():
    orbit = [(0.63, 0.19)]
    for _ in range(20_000):
        x, y = orbit[-1]
        orbit.append((1 - 1.4 * x * x + y, 0.3 * x))
    spectrum = maps.lyapunov_spectrum(
        lambda p: torch.stack([1 - 1.4 * p[:, 0] ** 2 + p[:, 1], 0.3 * p[:, 0]], 1), orbit
    )
    assert spectrum[0] == pytest.approx(0.419, abs=0.01)
    assert spectrum.sum() == pytest.approx(math.log(0.3))


def test_lattice_rules_beat_chaotic_averages():
    square = Rosenblatt.from_cells([[1.0]])
    wave, exact = lambda x: np.exp(np.sin(2 * np.pi * x).sum(1)), np.i0(1.0) ** 2
    lattice, golden, cat = (
        abs(InvariantMap(square, uniform).average(wave, [0.1, 0.2], 987) - exact)
        for uniform in (
            maps.Translation.lattice(987, [1, 610]),
            maps.Translation.golden(2),
            maps.Cat(),
        )
    )
    assert lattice < 1e-12 < golden < 0.01
    assert golden < cat < 0.2


def test_transport_takes_one_law_to_the_other():
    assert maps.Transport(RAMP, NORMAL)(X) == pytest.approx(stats.norm.ppf(X**2), abs=1e-8)
    folded = maps.Transport(RAMP, NORMAL, maps.Triangle(2))
    draws = folded(np.random.default_rng(0).beta(2, 1, 20_000))
    assert stats.kstest(draws, stats.norm.cdf).statistic < 0.012
    recovered = maps.uniform_factor(folded, RAMP, NORMAL)
    assert recovered(X) == pytest.approx(maps.Triangle(2)(X), abs=1e-12)


def test_the_logistic_map_factors_through_the_tent_map():
    assert maps.uniform_factor(logistic, ARCSINE)(X) == pytest.approx(1 - abs(2 * X - 1), abs=1e-9)


def test_ulams_matrix_of_the_bernoulli_map_is_exact():
    matrix = maps.ulam_matrix(maps.Sawtooth(2), (0, 1), 4)
    assert matrix.is_sparse
    assert matrix.to_dense().tolist() == [[0.5, 0, 0.5, 0]] * 2 + [[0, 0.5, 0, 0.5]] * 2


def test_ulams_method_finds_the_logistic_density():
    masses = maps.invariant_masses(maps.ulam_matrix(logistic, (0, 1), 1024)).numpy()
    assert np.abs(masses.cumsum() - stats.arcsine.cdf(np.arange(1, 1025) / 1024)).max() < 0.02


def test_ulams_method_verifies_a_constructed_map():
    baker = InvariantMap(Rosenblatt.from_cells(BOARD, bounds := [(-1, 1), (2, 5)]), maps.Baker())
    masses = maps.invariant_masses(maps.ulam_matrix(baker, bounds, 4, points_per_cell=4096))
    np.testing.assert_allclose(masses.reshape(4, 4), BOARD / BOARD.sum(), rtol=0.01)


def test_an_unconverged_density_is_withheld():
    with pytest.raises(SolveError, match="most_steps"):
        maps.invariant_masses(maps.ulam_matrix(logistic, (0, 1), 16), most_steps=2)


def test_the_histogram_error_sees_what_marginals_miss():
    cube = Rosenblatt.from_cells(np.ones((1, 1, 1)))
    points = np.random.default_rng(0).random((102_400, 3))
    assert maps.histogram_error(cube, points) == pytest.approx(
        math.sqrt(2 / math.pi / 100), rel=0.1
    )
    assert maps.histogram_error(cube, points[:, [0, 1, 1]]) == pytest.approx(2 - 2 / 32)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: InvariantMap(RAMP, maps.Cat()), "2 coordinates, but 1"),
        (lambda: InvariantMap(RAMP, maps.Cat), "uniform map such as"),
        (lambda: InvariantMap(td.Beta(2.0, 1.0), maps.Cat()), "Rosenblatt.from_"),
        (lambda: maps.Transport(RAMP, Rosenblatt.from_cells(BOARD)), "1 coordinates and the"),
    ],
)
def test_mismatched_parts_are_refused(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


@pytest.mark.parametrize("method", ["orbit", "lyapunov"])
def test_an_orbit_too_long_for_the_memory_is_refused(method):
    invariant_map = InvariantMap(RAMP, maps.Triangle(1))
    with pytest.raises(InputError, match=r"steps need about .* Ask for at most"):
        getattr(invariant_map, method)(0.3, 1e12)

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from invmeas.errors import InputError
from invmeas.maps import (
    AsymmetricTriangle,
    Baker,
    Cat,
    Composition,
    Identity,
    Permutation,
    Product,
    Sawtooth,
    Translation,
    Triangle,
)

CHAOTIC = [
    Sawtooth(2),
    Sawtooth(4),
    Sawtooth(3),
    Triangle(1),
    Triangle(2**39),
    AsymmetricTriangle(0.5),
    AsymmetricTriangle(0.75),
    Baker(),
    Cat(),
    Product(Triangle(1), Triangle(1)),
    Product(AsymmetricTriangle(0.3), Sawtooth(2)),
    Composition(Permutation([2, 0, 3, 1]), Sawtooth(2)),
    Composition(Triangle(1), Sawtooth(2), Permutation([1, 0], widths=[1, 2])),
    Composition(Cat(), Baker(), Triangle(1)),
]
INTERVAL_MAPS = st.one_of(
    st.builds(Sawtooth, st.sampled_from([2, 3, 4, 2**10])),
    st.builds(Triangle, st.sampled_from([1, 2, 3])),
    st.builds(AsymmetricTriangle, st.sampled_from([0.25, 0.3, 0.5, 0.875])),
)


def unevenness(points):
    """The mean squared deviation of 256 cells' counts, in units of that of independent draws."""
    dimension = points.shape[1]
    counts, _ = np.histogramdd(points, round(256 ** (1 / dimension)), [(0, 1)] * dimension)
    assert counts.sum() == len(points)
    return counts.var() / counts.mean()


@pytest.mark.parametrize(
    ("uniform", "z", "image"),
    [
        (Identity(), [0.3, 1], [0.3, 1]),
        (Translation(0.3), [0.1, 0.9], [0.4, 0.2]),
        (Translation([0.6, -0.2]), [0.5, 0.1], [0.1, 0.9]),
        (Sawtooth(3), [0.1, 0.5], [0.3, 0.5]),
        (Triangle(1), [0, 0.2, 0.5, 0.9, 1], [0, 0.4, 1, 0.2, 0]),
        (Triangle(3), [0.1, 0.3], [0.6, 0.2]),
        (AsymmetricTriangle(0.3), [0.15, 0.3, 0.93], [0.5, 1, 0.1]),
        (Baker(), [[0.2, 0.4], [0.7, 0.4]], [[0.4, 0.2], [0.4, 0.7]]),
        (Cat(), [0.4, 0.3], [0.1, 0.7]),
        (Permutation([2, 0, 1], widths=[5, 3, 2]), [0.1, 0.6, 0.9], [0.3, 0.8, 0.1]),
        (Product(Sawtooth(2), Cat()), [0.7, 0.4, 0.3], [0.4, 0.1, 0.7]),
        (Composition(Triangle(1), Sawtooth(3)), [0.1, 0.3], [0.6, 0.2]),
    ],
    ids=repr,
)
def test_maps_follow_their_formulas(uniform, z, image):
    np.testing.assert_allclose(uniform(z), image, atol=1e-15)


@pytest.mark.parametrize("uniform", CHAOTIC, ids=repr)
def test_orbits_keep_the_law_from_a_start_that_floats_would_trap(uniform):
    orbit = uniform.orbit([0.5] * uniform.dimension, 100_000)
    assert unevenness(orbit[200:]) < 2.5
    slope = 2.0**40 if uniform == Triangle(2**39) else 16
    miss = np.abs(uniform(orbit[:-1]) - orbit[1:])
    assert np.minimum(miss, 1 - miss).max() < 1e-15 * slope  # rounding can cross a jump


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.lists(INTERVAL_MAPS, min_size=2, max_size=3))
def test_many_orbits_of_any_composition_keep_the_law(stages):
    orbits = Composition(*stages).orbit(np.full((500, 1), 0.25), 400)
    assert orbits.shape == (400, 500, 1)
    assert unevenness(orbits[200:].reshape(-1, 1)) < 2


def test_lanes_of_a_permuted_map_agree_with_single_steps():
    uniform = Composition(Permutation([2, 0, 1]), Cat())
    orbits = uniform.orbit(torch.tensor(np.random.default_rng(0).random((20, 2))), 50)
    torch.testing.assert_close(uniform(orbits[:-1]), orbits[1:], atol=1e-14, rtol=0)


def test_an_orbit_depends_on_its_start_alone():
    bernoulli = Sawtooth(2)
    orbit = bernoulli.orbit(0.3, 40_000)
    np.testing.assert_array_equal(bernoulli.orbit(0.3, 20_000), orbit[:20_000])
    assert abs(np.corrcoef(orbit[:, 0], bernoulli.orbit(0.4, 40_000)[:, 0])[0, 1]) < 0.05


@pytest.mark.parametrize(
    ("uniform", "period"),
    [
        (Translation([0.6, 0.2]), 5),
        (Translation(-1 / 7), 7),
        (Translation(Fraction(12345, 100_003)), 100_003),
        (Product(Translation(0.3), Translation(0.25)), 20),
    ],
    ids=repr,
)
def test_a_rational_shift_keeps_its_exact_period(uniform, period):
    orbit = uniform.orbit([0.123] * uniform.dimension, 250_000)
    np.testing.assert_array_equal(orbit[period:], orbit[:-period])
    assert len(np.unique(orbit[:period], axis=0)) == period
    np.testing.assert_allclose(uniform(orbit[:-1]), orbit[1:], atol=1e-15)


@pytest.mark.parametrize("shift", [math.sqrt(2) - 1, 1e-12])
def test_other_shifts_advance_by_themselves(shift):
    orbit = Translation(shift).orbit(0.1, 1000)[:, 0]
    np.testing.assert_allclose(np.diff(orbit) % 1, shift, atol=1e-15, rtol=0)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Sawtooth(2.5), "whole number"),
        (lambda: Triangle(0), "at least 1"),
        (lambda: Triangle(2**60), "limit"),
        (lambda: AsymmetricTriangle(1), "between 0 and 1"),
        (lambda: Translation(math.nan), "finite"),
        (lambda: Permutation([0, 2]), "each of 0 to 1"),
        (lambda: Permutation([1, 0], widths=[1, 0]), "positive"),
        (lambda: Product([Cat()]), "separate arguments"),
        (lambda: Composition(Cat(), Translation([0.1] * 3)), "2 coordinates, but 3"),
        (lambda: Cat().orbit([0.1, 0.2], 0), "number of steps"),
        (lambda: Cat()([0.1, 1.2]), "unit cube"),
    ],
)
def test_mistakes_are_refused_by_name(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()

"""Laws whose answers are known exactly. Each must be right, and within three of its errors."""

import math
from functools import cache

import numpy as np
import pytest
import torch
from scipy.integrate import cumulative_trapezoid, quad

from invmeas import Model

ROTATION = {"x": "-0.5*x - 2*y", "y": "2*x - 0.5*y"}
FREQUENCIES = np.array([0, 0.1, 1 / np.pi, 0.6, 2])
LORENTZIANS = sum(1 / (0.25 + (2 * np.pi * FREQUENCIES + shift) ** 2) for shift in (-2, 2))


def right(x):
    return x[:, 0] >= 1


def left(x):
    return x[:, 0] <= -1


def close(answer, exact, relative, pick=...):
    value, error = np.asarray(answer.value)[pick], np.asarray(answer.error)[pick]
    np.testing.assert_allclose(value, exact, rtol=relative)
    assert (abs(value - exact) <= 3 * abs(error) + 1e-6 * abs(value)).all()
    assert (abs(error) <= 2 * relative * abs(value)).all()


@cache
def wells(diffusion):
    return Model.from_equations({"x": "x - x^3"}, diffusion=diffusion, region=[(-2, 2)])


@cache
def rotation(dimension=2):
    formulas = ROTATION | {f"z{k}": f"-z{k}" for k in range(dimension - 2)}
    return Model.from_equations(formulas, diffusion=0.5, region=[(-5, 5)] * dimension)


def crossing_time(diffusion):
    line = np.linspace(-2, 1, 300_001)
    weight = np.exp((line**2 / 2 - line**4 / 4) / diffusion)
    inner = cumulative_trapezoid(weight, line, initial=0) / weight / diffusion
    return np.trapezoid(inner[100_000:], line[100_000:])


@pytest.mark.parametrize("diffusion", [0.3, 0.04, 0.004])
def test_a_passage_time_is_the_double_integral_for_a_barrier_of_any_height(diffusion):
    answer = wells(diffusion).passage_time([-1, 1.5], right)
    close(answer, crossing_time(diffusion), 1e-3, 0)
    assert answer.value[1] == answer.error[1] == 0


def test_the_slowest_eigenvalue_is_twice_kramers_rate():
    kramers = math.sqrt(2) / (2 * math.pi) * math.exp(-0.25 / 0.006)
    [slowest] = wells(0.006).eigenvalues(1).value
    assert slowest == pytest.approx(-2 * kramers, rel=0.01, abs=0)


def test_the_committor_and_the_potential_of_two_wells():
    def uphill(end):
        return quad(lambda x: math.exp((x**4 / 4 - x**2 / 2) / 0.04), -1, end)[0]

    starts = [-0.999, -0.5, 0.1]
    close(wells(0.04).committor(starts, left, right), [uphill(x) / uphill(1) for x in starts], 3e-3)
    close(wells(0.04).potential([0, 1.5], reference=[-1]), [6.25, 1.25**2 / 0.16], 1e-4)
    assert wells(0.04).committor([-2, 2], left, right).value.tolist() == [0, 1]


def test_noise_that_grows_with_the_state_gives_a_gamma_density():
    model = Model.from_equations(
        {"n": "1 - n"}, diffusion="0.25*n", region=[(0, 4)], bounds={"n": (0, None)}
    )
    x = np.array([0.3, 1, 2.5])
    close(model.potential(x), -np.log(4**4 / 6 * x**3 * np.exp(-4 * x)), 1e-3)
    close(model.eigenvalues(3), [-1, -2, -3], 0.01)


def test_a_bound_can_be_the_target_and_a_region_is_no_wall():
    box = Model.from_equations({"x": "0"}, diffusion=0.5, region=[(0, 1)], bounds={"x": (0, 1)})
    close(box.passage_time([1.0], lambda x: x <= 0), [1], 1e-3)
    drift = Model.from_equations({"x": "2"}, diffusion=0.3, region=[(-0.1, 0.1)])
    close(drift.passage_time([0.0], lambda x: x > 0.25), [0.125], 5e-3)


def test_a_linear_rotation():
    model = rotation()
    close(model.eigenvalues(5), [-0.5 + 2j, -0.5 - 2j], 5e-3, slice(2))
    close(model.entropy_production(), 16, 2e-3)
    close(model.spectrum(FREQUENCIES), LORENTZIANS, 0.01, (..., 0))
    close(model.autocorrelation([0, 1]), [1, math.exp(-0.5) * math.cos(2)], 0.01, (..., 1))
    close(model.current([[1.0, 0]]), math.exp(-0.5) / math.pi, 5e-3, (0, 1))
    close(model.lyapunov(), [-0.5, -0.5], 2e-3)


def test_coinciding_eigenvalues_are_all_found():
    model = Model.from_equations({"x": "-x", "y": "-y"}, diffusion=1, region=[(-5, 5)] * 2)
    np.testing.assert_allclose(model.eigenvalues(3).value, [-1, -1, -2], atol=0.01)


@pytest.mark.parametrize(
    ("formulas", "diffusion"),
    [
        ({"x": "x - x^3 + y/2", "y": "x/2 - y"}, 0.2),
        ({"x": "-x - y/2", "y": "-x/2 - y"}, [[0.4, 0.2], [0.2, 0.4]]),
        ({"x": "-x*(1 + y^2)", "y": "-y"}, {"x": "0.2*(1 + y^2)", "y": "0.3"}),
    ],
    ids=["gradient", "correlated", "varying"],
)
def test_detailed_balance_produces_no_entropy(formulas, diffusion):
    model = Model.from_equations(formulas, diffusion=diffusion, region=[(-3, 3)] * 2)
    assert 0 <= model.entropy_production().value < 1e-3


def test_a_cycle_with_weak_noise_loses_its_phase_at_the_rate_of_that_noise():
    """A mesh's own diffusion would be several times as large."""
    formulas = {"x": "x*(1 - x^2 - y^2) - 3*y", "y": "y*(1 - x^2 - y^2) + 3*x"}
    model = Model.from_equations(formulas, diffusion=0.01, region=[(-1.6, 1.6)] * 2)
    [slowest] = model.eigenvalues(1).value
    assert (slowest.real, slowest.imag) == pytest.approx((-0.0102, 3), rel=0.03)
    close(model.entropy_production(), 900, 2e-3)


def test_a_bead_driven_round_a_ring_has_stratonovichs_current():
    force, diffusion, turn = 0.7, 0.3, 2 * math.pi
    model = Model.from_equations(
        {"a": f"{force} - sin(a)"}, diffusion=diffusion, region=[(0, turn)], angles={"a": turn}
    )
    start, ahead = np.linspace(0, turn, 400, endpoint=False)[:, None], np.linspace(0, turn, 4001)
    rise = np.cos(start) - np.cos(start + ahead) - force * ahead
    density = np.trapezoid(np.exp(rise / diffusion), ahead)
    flux = diffusion * -math.expm1(-force * turn / diffusion) / (turn * density.mean())
    close(model.current([0.001, 9]), [[flux]] * 2, 1e-3)
    close(model.entropy_production(), force * turn * flux / diffusion, 1e-3)
    close(model.potential([turn]), [-math.log(density[0] / density.mean() / turn)], 1e-3)
    states = [point.state[0] for point in model.fixed_points()]
    assert states == pytest.approx([math.asin(force), math.pi - math.asin(force)])
    free = Model.from_equations({"a": "2"}, diffusion=0.1, region=[(0, 1)], angles={"a": 1})
    close(free.autocorrelation([0.1]), [[math.exp(-0.01 * turn**2) * math.cos(0.2 * turn)]], 1e-3)


def test_an_inertial_particle_has_boltzmanns_barrier():
    formulas = {"x": "v", "v": "x - x^3 - v"}
    model = Model.from_equations(formulas, diffusion=[0, 0.05], region=[(-2, 2), (-1.2, 1.2)])
    close(model.potential([[0, 0], [1, 0.4]], reference=[1, 0]), [5, 1.6], 5e-3)


def test_four_coordinates_are_answered_by_simulation():
    model = rotation(4)
    close(model.entropy_production(), 16, 0.04)
    close(model.spectrum(FREQUENCIES[:4]), LORENTZIANS[:4], 0.12, (..., 0))
    close(model.autocorrelation([0.33]), math.exp(-0.33), 0.02, (0, 3))

    def beyond(x):
        return x[:, 0] ** 2 + x[:, 1] ** 2 >= 4

    radial = quad(lambda r: 2 * math.expm1(r**2 / 2) / r, 0, 2)[0]
    close(model.passage_time([[0, 0, 0, 0]], beyond, effort=0.3), [radial], 0.12)
    close(rotation().passage_time([[0, 0]], beyond), [radial], 2e-3)


def test_lorenz_has_its_known_exponents_and_fixed_points():
    formulas = {"x": "10*(y - x)", "y": "x*(28 - z) - y", "z": "x*y - 8/3*z"}
    model = Model.from_equations(formulas, region=[(-25, 25), (-30, 30), (-1, 55)])
    np.testing.assert_allclose(model.lyapunov().value, [0.906, 0, -14.572], atol=0.02)
    states, arm = [point.state for point in model.fixed_points()], math.sqrt(72)
    np.testing.assert_allclose(states, [[-arm, -arm, 27], [0, 0, 0], [arm, arm, 27]], atol=1e-9)
    assert model.fixed_points()[1].eigenvalues[1] == pytest.approx(-8 / 3)


def test_noise_enters_the_exponent_on_request():
    """It is the mean slope of the drift, 1 - 3 x^2."""
    line = np.linspace(-3, 3, 601)
    slope = np.average(1 - 3 * line**2, weights=np.exp((line**2 / 2 - line**4 / 4) / 0.3))
    close(wells(0.3).lyapunov(noise=True), [slope], 0.03)
    close(wells(0.3).lyapunov(), [-2], 1e-3)


def test_a_plane_agrees_with_brute_force():
    """Two wells with a current and correlated noise, against Euler's method in NumPy."""
    matrix, step, rng = np.array([[0.3, 0.1], [0.1, 0.2]]), 0.002, np.random.default_rng(0)
    formulas = {"x": "x - x^3 - y", "y": "x/2 - y"}
    model = Model.from_equations(formulas, diffusion=matrix, region=[(-2.5, 2.5)] * 2)

    def source(z):
        return z[:, 0] + z[:, 1] / 2 < -0.8

    def target(z):
        return (z[:, 0] - 1) ** 2 + z[:, 1] ** 2 < 0.3

    # A path seen at steps stops as if the set were wider by 0.5826 of a step's noise.
    root, states = np.linalg.cholesky(2 * step * matrix), np.zeros((4000, 2))
    wins, waited, reach = 0, 0, np.array([0.5826, 0])
    while len(states):
        x, y = states.T
        waited += step * len(states)
        states = states + step * np.c_[x - x**3 - y, x / 2 - y]
        states += rng.normal(size=states.shape) @ root.T
        won, lost = target(states + reach * root[0, 0]), source(states - reach * 0.042)
        wins, states = wins + won.sum(), states[~(won | lost)]
    assert model.committor([[0, 0]], source, target).value == pytest.approx(wins / 4000, abs=0.025)
    either = model.passage_time([[0, 0]], lambda z: source(z) | target(z))
    assert either.value == pytest.approx(waited / 4000, rel=0.04)


def test_fixed_points_follow_an_input_through_a_pitchfork():
    model = Model.from_equations(
        {"x": "r*x - x^3"}, inputs={"r": 0.5}, diffusion=0.1, region=[(-2, 2)]
    )
    diagram = model.bifurcation_diagram("r", [-1, 0, 2.25])
    assert diagram.inputs.tolist() == [-1, 0, 2.25, 2.25, 2.25]
    np.testing.assert_allclose(diagram.states[:, 0], [0, 0, -1.5, 0, 1.5], atol=1e-4)
    assert diagram.stable.tolist() == [True, False, True, False, True]
    close(model.passage_time([-1], right, inputs={"r": 1}), [crossing_time(0.1)], 1e-3)


def test_tensors_give_tensors_and_sets_see_them():
    answer = wells(0.3).passage_time(torch.tensor([[-1.0]]), lambda x: x.ge(1).all(dim=1))
    assert answer.value.item() == pytest.approx(crossing_time(0.3), rel=1e-3)

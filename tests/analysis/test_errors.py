"""Error bars from a planted covariance, and the questions that are refused."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from planted import model_of, normal, relaxation, sde_of, spiral

from invmeas import Ensemble, Equations, InputError, Model, PiecewiseConstant
from invmeas.analysis.extrapolation import extrapolate
from invmeas.report.physics import Physics


def uncertain(formulas, parameters, diffusion, pool=None):
    """Each parameter has an independent error of 5%."""
    sde = sde_of(
        Equations(formulas, parameters), (0,) * len(formulas), (1,) * len(formulas),
        diffusion=diffusion,
    )  # fmt: skip
    variances = torch.zeros(len(sde.blocks), dtype=torch.float64)
    variances[sde.blocks["velocity"]] = 0.05**2
    return model_of(sde, pool, variances.diag())


def test_errors_on_a_line_are_the_slopes_of_the_closed_forms():
    model = uncertain(["k*(m - x)"], {"k": 0.5, "m": 0.4}, 0.5)
    [point] = model.fixed_points()
    assert (*point.error, *point.eigenvalue_errors) == pytest.approx((0.02, 0.025), rel=0.01)
    np.testing.assert_allclose(model.eigenvalues(2).error, [0.025, 0.05], rtol=0.01)
    np.testing.assert_allclose(model.lyapunov().error, [0.025], rtol=0.05)
    assert model.spectrum([0]).error == pytest.approx(0.1 * 4 * 0.5 / 0.25, rel=0.02)
    assert model.autocorrelation([2]).error == pytest.approx(0.05 * math.exp(-1), rel=0.02)
    few, many = (model.potential(np.linspace(2.4, 1, n), reference=[0.4]) for n in (2, 50))
    assert few.error[0] == pytest.approx(math.hypot(0.05 * 2, 2 * 0.02), rel=0.01)
    assert many.error[0] == pytest.approx(few.error[0], rel=0.01)


def test_vague_weights_that_cancel_leave_no_error():
    """Only the product a b is known, as in a network, and the drift is far from linear in each."""
    model = uncertain(["a*b - x"], {"a": 1.0, "b": 1.0}, 1.0)
    block = model.sde.blocks["velocity"]
    model.covariance[block, block] += 25 * torch.tensor([[1.0, -1.0], [-1.0, 1.0]])
    assert model.fixed_points()[0].error == pytest.approx(0.05 * 2**0.5, rel=0.01)


@pytest.mark.parametrize("height", [4, 60])
def test_a_passage_time_errs_by_its_barrier(height):
    pool = 0.05 * normal(4096, 1) + normal(4096, 1, seed=1).sign()
    model = uncertain(["a*(x - x^3)"], {"a": 1.0}, 0.25 / height, pool)
    answer = model.passage_time([-1], lambda x: x >= 1)
    assert answer.error / answer.value == pytest.approx(0.05 * (height - 1), rel=0.08)


@pytest.mark.parametrize(("extra", "tolerance"), [([], 0.02), (["-x2", "-x3"], 0.3)])
def test_errors_of_a_rotation_by_mesh_and_by_simulation(extra, tolerance):
    model = uncertain(["-k*x - w*y", "w*x - k*y", *extra], {"k": 0.5, "w": 2.0}, 0.5)
    answer = model.entropy_production()
    assert answer.error == pytest.approx(16 * 0.05 * math.sqrt(5), rel=tolerance)
    np.testing.assert_allclose(model.lyapunov(effort=0.1).error[:2], 0.025, rtol=0.2)
    if not extra:
        assert model.eigenvalues(1).error == pytest.approx(0.025 + 0.1j, rel=tolerance)


def test_a_current_within_its_error_is_no_sign_of_irreversibility():
    model = uncertain(["-x - (w - 1)*y", "(w - 1)*x - y"], {"w": 1.0}, 1.0)
    answer = model.entropy_production()
    assert (answer.value, answer.error) == pytest.approx((0, 2 * 0.05**2), abs=3e-4)


def test_an_ensemble_errs_by_its_spread_and_a_fit_without_a_covariance_by_nan():
    answer = Ensemble([relaxation(k) for k in (0.4, 0.5, 0.6)]).eigenvalues(1)
    assert (*answer.value, *answer.error) == pytest.approx((-0.5, 0.1), rel=1e-3)
    [point] = Ensemble([relaxation(0.4), relaxation(0.6)]).fixed_points()
    assert (*point.state, *point.eigenvalues) == pytest.approx((10, -0.5))
    assert point.eigenvalue_errors == pytest.approx(0.1 * 2**0.5)
    alone = relaxation().eigenvalues(1)
    assert np.isnan(alone.error).all()
    assert abs(alone.numerical_error) < 1e-3


def test_a_well_far_from_the_data_does_not_count():
    """Beyond x = 4 this drift turns outward, into a trap far deeper than the data's well."""
    trapped, plain = (
        model_of(
            sde_of(Equations([f"-x + {size}*(1 + tanh(20*(x - 4)))"]), (0,), (1,), diffusion=1)
        )
        for size in (30, 0)
    )
    times = [m.passage_time([0], lambda x: x < -1).value for m in (trapped, plain)]
    assert times[0] == pytest.approx(times[1], rel=0.01)
    assert Physics(trapped).metrics()["relaxation_time"] == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("order", [1, 1.5, 2])
def test_extrapolation_measures_the_order(order):
    readings = [torch.tensor([1 + 0.1 / 1.5 ** (order * level)]) for level in range(3)]
    value, error = extrapolate(readings, 1.0)
    assert abs(value - 1) < 1e-5 < error < 0.02


def test_readings_that_do_not_converge_have_no_finite_error():
    assert extrapolate([*torch.tensor([[1.0], [1.5], [2.25]])], 1.0)[1].isinf()


def test_what_the_data_leave_open_is_refused_with_the_reason():
    model = relaxation(undetermined=("time_scale",))
    for question in (
        model.eigenvalues,
        model.lyapunov,
        lambda: model.fixed_points()[0].eigenvalues,
    ):
        with pytest.raises(InputError, match="time scale is undetermined"):
            question()
    assert model.committor([10], lambda x: x < 8, lambda x: x > 12).value == pytest.approx(0.5)
    with pytest.raises(InputError, match="Flows along the density's contours"):
        model_of(spiral(), undetermined=("current",)).entropy_production()
    with pytest.raises(InputError, match="direction is undetermined"):
        model_of(spiral(), undetermined=("direction",)).current([0, 0])
    model.provenance = replace(model.provenance, stationary=False)
    with pytest.raises(InputError, match="does not settle"):
        model.potential([10])


STILL = {"formulas": {"x": "-x"}, "region": [(-2, 2)]}
NOISY = STILL | {"diffusion": 0.3}


@pytest.mark.parametrize(
    ("law", "question", "message"),
    [
        (NOISY, lambda m: m.passage_time([0], lambda x: x == 0.123), "empty set"),
        (NOISY, lambda m: m.passage_time([0], lambda x: x - 1), "n booleans"),
        (NOISY, lambda m: m.committor([2], lambda x: x < 1, lambda x: x < 0), "overlap"),
        (NOISY, lambda m: m.potential([math.nan]), "says nothing of the state"),
        (NOISY, lambda m: m.spectrum([-1]), "start at zero"),
        (NOISY, lambda m: m.eigenvalues(0), "whole number"),
        (STILL, lambda m: m.passage_time([1], lambda x: x < -1), "cannot reach the target"),
        (STILL, lambda m: m.committor([0.5], lambda x: x < -1, lambda x: x > 1), "neither"),
        (STILL, lambda m: m.potential([0]), "without noise"),
        (STILL, lambda m: m.spectrum([1]), "comes to rest"),
        (STILL, lambda m: m.entropy_production(), "noise along every"),
        (
            NOISY | {"formulas": {"x": "0"}},
            lambda m: m.passage_time([0], lambda x: x > 1),
            "wander",
        ),
        (NOISY | {"formulas": {"x": "0"}}, lambda m: m.fixed_points(), "not isolated"),
        (NOISY | {"formulas": {"x": "1"}}, lambda m: m.eigenvalues(), "does not settle"),
        (NOISY | {"inputs": {"u": 1}}, lambda m: m.fixed_points(), 'inputs={"u"'),
        (NOISY | {"formulas": {"x": "sqrt(x)"}}, None, "not finite"),
        (NOISY | {"region": [(2, -2)]}, None, "region is"),
        (NOISY | {"bounds": {"x": (3, None)}}, None, "leave nothing"),
        (NOISY | {"angles": {"x": 0}}, None, "positive number"),
        (NOISY | {"bounds": {"y": (0, 1)}}, None, "none of the coordinates"),
    ],
)
def test_refusals(law, question, message):
    with pytest.raises(InputError, match=message):
        question(Model.from_equations(**law))


def test_a_mesh_ends_at_three_coordinates_and_slopes_at_a_jump():
    with pytest.raises(InputError, match="ends at 3"):
        uncertain(["-a*x0", "-x1", "-x2", "-x3"], {"a": 1.0}, 1.0).potential([0, 0, 0, 0])
    with pytest.raises(InputError, match="jumps"):
        model_of(sde_of(PiecewiseConstant())).fixed_points()

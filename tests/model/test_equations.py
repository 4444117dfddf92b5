import math

import pytest
import torch
from planted import dynamics_of, model_of, normal, relaxation, shaken

from invmeas import MLP, Ensemble, InputError, Polynomial
from invmeas.model.equations import polynomial_terms
from invmeas.model.terms import eliminate


def line(weights, centre, variances=None, **about):
    """dz/dt = 3 (weights . (1, z)) for z = (T - centre) / 2. Variances start with the rate's."""
    dynamics = dynamics_of(Polynomial(1), (centre,), (2,), names=("T",)).requires_grad_(False)
    dynamics.log_rate.fill_(math.log(3))
    dynamics.velocity.weights[:, 0] = torch.tensor(weights)
    covariance = variances and torch.tensor(variances, dtype=torch.float64).diag()
    return model_of(dynamics, covariance=covariance, **about)


def test_the_printed_polynomial_is_the_velocity():
    dynamics = shaken(dynamics_of(Polynomial(3), (1.5, -40), (0.5, 20), names=("u", "v")), 1.0)
    model = model_of(dynamics)
    u, v = (points := dynamics.restore(normal(5, 2))).T
    for terms, expected in zip(
        polynomial_terms(model, torch.zeros(2)), model.velocity(points).T, strict=True
    ):
        powers = {"u": u, "u^2": u**2, "u^3": u**3, "v": v, "v^2": v**2, "v^3": v**3}
        total = sum(
            value * math.prod(powers[factor] for factor in label.split())
            for label, (value, _) in terms.items()
        )
        torch.testing.assert_close(total, expected)


def test_errors_are_carried_into_the_users_units():
    """For weights a and b, the constant is 6 (a - 2 b) and the slope is 3 b."""
    model = line([1, -1], centre=4, variances=[0, 0.02**2, 0.01**2])
    assert model.equations() == "d T/dt = (18.00 ± 0.17) - (3.000 ± 0.03) T"


def test_the_rates_error_counts_too():
    assert line([0, -1], 0, [0.1**2, 0, 0]).equations() == "d T/dt = - (3.00 ± 0.3) T"


def test_insignificant_terms_are_dropped():
    assert line([0.01, -1], 0, [0, 0.02**2, 0.01**2]).equations() == "d T/dt = - (3.000 ± 0.03) T"


def test_powers_are_taken_about_data_far_from_zero():
    assert line([0, -1], centre=-1e6).equations() == "d T/dt = - (3) (T + 1000000)"


def test_an_unfixed_clock_is_not_called_time():
    first, note = line([0, -1], 0, undetermined=("time_scale",)).equations().splitlines()
    assert first.startswith("d T/ds = ")
    assert "own clock" in note


def test_known_components_keep_their_place():
    model = model_of(dynamics_of(Polynomial(1), names=("u", "v"), known={0: "sin(v)"}))
    assert model.equations() == "d u/dt = sin(v)\nd v/dt = 0"


def test_named_parameters_have_errors_in_their_own_units():
    model = relaxation(k=20.0, covariance=torch.tensor([0, 0.06**2]).double().diag())
    assert model.equations() == "d level/dt = -k*(level - 10)\nk = 20.0 ± 1.2"


def test_an_ensembles_errors_are_its_spread():
    assert Ensemble([relaxation(k) for k in (1, 2.5, 4)]).equations().endswith("k = 2.5 ± 1.5")
    lines = [line([0, -slope], 0) for slope in (0.5, 1, 1.5)]
    assert Ensemble(lines).equations() == "d T/dt = - (3.0 ± 1.5) T"


def test_velocities_without_common_formulas_are_refused():
    network, polynomial = (model_of(dynamics_of(velocity)) for velocity in (MLP(), Polynomial()))
    with pytest.raises(InputError, match="no readable formulas"):
        network.equations()
    with pytest.raises(InputError, match="differ in form"):
        Ensemble([polynomial, network]).equations()


def test_elimination_refits_as_least_squares_would():
    design = normal(200, 4) + normal(200, 1, seed=1)
    observed = design[:, 0] - 2 * design[:, 2] + normal(200, seed=2)

    def least_squares(columns):
        covariance = (columns.T @ columns).inverse()
        return covariance @ columns.T @ observed, covariance

    values, covariance, kept = eliminate(*least_squares(design), torch.ones(4, dtype=torch.bool))
    assert kept.tolist() == [True, False, True, False]
    torch.testing.assert_close(
        (values[kept], covariance[kept][:, kept]), least_squares(design[:, kept])
    )

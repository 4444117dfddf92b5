import math

import pytest
import torch
from planted import VELOCITIES, model_of, normal, relaxation, sde_of, shaken

from invmeas import MLP, Ensemble, InputError, Polynomial
from invmeas.model.estimates import polynomial_terms
from invmeas.model.terms import eliminate


def line(weights, centre, variances=None, **about):
    """dz/dt = 3 (weights . (1, z)) for z = (T - centre) / 2. Variances start with the rate's."""
    sde = sde_of(Polynomial(1), (centre,), (2,), names=("T",)).requires_grad_(False)
    sde.log_rate.fill_(math.log(3))
    sde.velocity.weights[:, 0] = torch.tensor(weights)
    covariance = variances and torch.tensor(variances, dtype=torch.float64).diag()
    return model_of(sde, covariance=covariance, **about)


def test_the_printed_polynomial_is_the_velocity():
    sde = shaken(sde_of(Polynomial(3), (1.5, -40), (0.5, 20), names=("u", "v")), 1.0)
    model = model_of(sde)
    points = sde.space.restore(normal(5, 2))
    components = polynomial_terms(model, torch.zeros(2))
    for terms, expected in zip(components, model.velocity(points).T, strict=True):
        parts = [c.value * (points ** torch.tensor(powers)).prod(1) for powers, c in terms.items()]
        torch.testing.assert_close(sum(parts), expected)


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
    model = model_of(sde_of(Polynomial(1), names=("u", "v"), known={0: "sin(v)"}))
    assert model.equations() == "d u/dt = sin(v)\nd v/dt = 0"


def test_named_parameters_have_errors_in_their_own_units():
    model = relaxation(k=20.0, covariance=torch.tensor([0, 0.06**2]).double().diag())
    assert model.equations() == "d level/dt = -k*(level - 10)\nk = 20.0 ± 1.2"


def test_an_ensembles_errors_are_its_spread():
    assert Ensemble([relaxation(k) for k in (1, 2.5, 4)]).equations().endswith("k = 2.5 ± 1.5")
    lines = [line([0, -slope], 0) for slope in (0.5, 1, 1.5)]
    assert Ensemble(lines).equations() == "d T/dt = - (3.0 ± 1.5) T"


def test_members_of_different_degrees_pool_their_terms_in_order():
    cubic = sde_of(Polynomial(3), (0,), (2,), names=("T",)).requires_grad_(False)
    cubic.velocity.weights[:, 0] = torch.tensor([1, -1, 0, -4])
    expected = "d T/dt = (1.0 ± 1.4) - (2.0 ± 1.4) T - (0.50 ± 0.71) T^3"
    assert Ensemble([line([0, -1], 0), model_of(cubic)]).equations() == expected


def test_an_ensemble_gives_the_formulas_of_the_members_that_have_any():
    network = model_of(sde_of(MLP(), (0,), (2,), names=("T",)))
    formula, note = Ensemble([network, line([0, -1], 0)]).equations().splitlines()
    assert formula == "d T/dt = - (3) T"
    assert note.startswith("From 1 of 2 members")


def test_velocities_without_common_formulas_are_refused():
    network, polynomial, named = (
        model_of(sde_of(VELOCITIES[kind]())) for kind in ("mlp", "polynomial", "equations")
    )
    with pytest.raises(InputError, match="no readable formulas"):
        network.equations()
    with pytest.raises(InputError, match="differ in form"):
        Ensemble([polynomial, named]).equations()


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

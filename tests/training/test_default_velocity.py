"""With no velocity named, a polynomial serves where the data accept it, and a network elsewhere."""

import re

import numpy as np
import pytest
from systems import double_well, field_of, record, scattered, van_der_pol

import invmeas
from invmeas import MLP, Polynomial


@pytest.fixture(scope="module")
def switch():
    """Two wells with a steep ridge between them, which no cubic follows."""
    field = field_of(lambda x: 2 * np.tanh(3 * x) - x)
    return record(field, scattered(100, 1), 1.0, step=0.01, spacing=0.05, count=1000)


def test_a_cubic_law_gets_its_formula():
    data = record(double_well, scattered(40, 1), 0.15, step=0.01, spacing=0.1, count=500)
    model = invmeas.fit(data.states, data.times, dimension=1)
    assert "x^3" in model.equations()
    assert "reject" not in model.summary()
    assert data.error(model.velocity) < 0.1


def test_another_law_gets_a_network(switch):
    model = invmeas.fit(switch.states, switch.times, dimension=1)
    assert isinstance(model.sde.velocity, MLP)
    assert switch.error(model.velocity) < 0.2


def test_a_polynomial_that_was_asked_for_is_kept_and_told_its_error(switch):
    model = invmeas.fit(switch.states, switch.times, dimension=1, velocity=Polynomial())
    told = int(re.search(r"errs by roughly (\d+)%", model.summary())[1]) / 100
    field = model.velocity(switch.flat)
    true = np.linalg.norm(field - switch.field(switch.flat)) / np.linalg.norm(field)
    assert told == pytest.approx(true, rel=0.4)


def test_a_form_that_nobody_vouched_for_settles_no_current():
    data = record(van_der_pol(1), scattered(100, 2), 0.02, step=0.02, spacing=3, count=40)
    model = invmeas.fit(data.flat)
    assert isinstance(model.sde.velocity, Polynomial)
    assert data.error(model.velocity, rescale=True) < 0.05
    assert model.undetermined == {"time_scale", "direction", "current"}


def test_a_recipe_without_the_test_fits_a_network(switch):
    stage = {"name": "only", "rounds": 5, "tolerance": 1}
    stage["objectives"] = {"prior": {}, "transitions": {"lead": 0.3, "budget": 2000}}
    model = invmeas.fit(switch.states, switch.times, dimension=1, recipe={"scouting": [stage]})
    assert isinstance(model.sde.velocity, MLP)

"""Checkpoints of every released format go on loading, and give the values that they gave then.

The files are never regenerated: a new format adds its own folder.
"""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from planted import Own

import invmeas

RELEASED = sorted((Path(__file__).parent / "released").glob("*/*.ckpt"))


def test_the_present_format_is_among_them():
    from invmeas.model.checkpoint import VERSION

    assert any(path.parent.name == f"version{VERSION}" for path in RELEASED)


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_checkpoint_opens_whole(path):
    model = invmeas.load(path, velocity=Own() if path.stem == "own" else None)
    then = json.loads(path.with_suffix(".json").read_text())
    held = {"inputs": then.get("inputs")}
    assert_allclose(model.velocity(then["states"], **held), then["velocity"], rtol=1e-9)
    assert_allclose(model.diffusion_at(then["states"], **held), then["diffusion"], rtol=1e-9)
    assert_allclose(model.sensor_noise, then["sensor_noise"], rtol=1e-9)
    assert list(model.names) == then["names"]
    assert sorted(model.undetermined) == then["undetermined"]
    assert (model.verified, len(model.members)) == (then["verified"], then["members"])
    assert model.period == then.get("period", model.period)
    assert then.get("parameters", {}).items() <= model.parameters.items()
    assert all(note in model.summary() for note in then.get("notes", []))
    paths = model.simulate(model.typical_states(3), [0, 1], **held)
    assert paths.shape == (2, 3, len(model.names))

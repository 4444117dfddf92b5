import json
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import pytest
from hydra import compose, initialize_config_module
from PIL import Image

import invmeas
from invmeas.cli.map import build, run
from invmeas.errors import InputError
from invmeas.maps import histogram_error

NOT_ERGODIC = {"translation", "picture_periodic"}


def configure(*overrides):
    with initialize_config_module("invmeas.conf", version_base="1.3"):
        return compose("map", ["steps=20000", "lyapunov_steps=5000", *overrides])


def options(group):
    return sorted(
        path.name.removesuffix(".yaml") for path in (files("invmeas.conf") / group).iterdir()
    )


@pytest.mark.parametrize("example", options("example"))
def test_every_example_fills_its_target_unless_it_is_periodic(example):
    invariant_map = build(configure(f"example={example}"))
    orbit = invariant_map.orbit([0.31] * invariant_map.dimension, 20_000)
    assert (histogram_error(invariant_map.target, orbit) > 0.5) == (example in NOT_ERGODIC)


@pytest.mark.parametrize("uniform", options("uniform"))
def test_every_uniform_map_preserves_the_default_target(uniform):
    invariant_map = build(configure(f"uniform={uniform}"))
    draws = invariant_map.target.inverse(np.random.default_rng(0).random((20_000, 2)))
    assert histogram_error(invariant_map.target, invariant_map(draws)) < 0.2


@pytest.mark.parametrize(
    "overrides",
    [
        ["example=logistic"],
        ["target=image", "target.path={image}", "uniform=cat"],
        ["example=gaussian32", "target.distribution.dimension=3"],
    ],
)
def test_a_run_writes_its_orbit_metrics_and_figure(overrides, tmp_path, capsys):
    Image.linear_gradient("L").save(image := tmp_path / "fade.png")
    error = run(configure(*(item.format(image=image) for item in overrides)), tmp_path / "run")
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert (
        error == metrics["histogram_error"] < 1.3 * metrics["histogram_error_of_independent_draws"]
    )
    assert metrics["exponents"] == pytest.approx(metrics["theoretical_exponents"], abs=0.01)
    assert np.load(tmp_path / "run/orbit.npy").shape == (20_000, len(metrics["start"]))
    assert Image.open(tmp_path / "run/map.png").width > 500
    assert f"{error:.4f}" in capsys.readouterr().out


def test_a_saved_fit_is_a_target(monkeypatch):
    density = SimpleNamespace(mass=np.array([0.0, 1.0]), grid=SimpleNamespace(bounds=[(0, 8)]))
    saved = {"RUN": SimpleNamespace(density=lambda: density)}
    monkeypatch.setitem(vars(invmeas), "load", saved.get)
    assert build(configure("target=model", "target.path=RUN")).target.inverse(0.5) == 6


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["target=image"], "target.path must be given"),
        (["target=image", "target.path=absent.png"], "absent.png"),
        (["uniform.periods=0"], "periods must be"),
        (["target=ramp", "uniform=cat"], "2 coordinates"),
        (["start=0.5"], "start is 0.5"),
        (["steps=5"], "at least 100"),
        (["steps=1e12"], "Ask for at most"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(overrides, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(configure(*overrides), tmp_path)
    assert not any(tmp_path.iterdir())

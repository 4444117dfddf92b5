import errno
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from planted import FAILED, VELOCITIES, Own, model_of, normal, relaxation, sde_of, shaken
from torch import nn

from invmeas import Ensemble, InputError, Model, Polynomial, load
from invmeas.data import Embedding
from invmeas.model import Check, Verdict, checkpoint


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.ckpt"


def assert_same(loaded, model):
    start = normal(3, 2).numpy()
    assert loaded.summary() == model.summary()
    assert np.array_equal(*(m.simulate(start, [0, 0.2], seed=0) for m in (loaded, model)))
    assert torch.equal(loaded.pool, model.pool)
    assert loaded.provenance == model.provenance


@pytest.mark.parametrize("kind", VELOCITIES)
def test_every_velocity_comes_back(kind, path):
    model = model_of(shaken(sde_of(VELOCITIES[kind](), (1, -2), (3, 0.5))))
    model.save(path)
    assert_same(load(path, velocity=Own() if kind == "own" else None), model)
    assert_same(pickle.loads(pickle.dumps(model)), model)


@pytest.mark.parametrize("sensor_noise", [None, np.array([0.1, 0.2])], ids=["learned", "given"])
@pytest.mark.parametrize(
    "diffusion",
    ["scalar", "diagonal", "full", "state", np.float32(0.5), [0, 1], torch.ones(2, 2)],
    ids=["scalar", "diagonal", "full", "state", "number", "vector", "matrix"],
)
def test_every_noise_comes_back(diffusion, sensor_noise, path):
    sde = sde_of(Polynomial(1), known={0: "y"}, diffusion=diffusion, sensor_noise=sensor_noise)
    model = model_of(shaken(sde), covariance=torch.eye(len(sde.blocks)).double() / 1e6)
    model.save(path)
    assert_same(load(path), model)
    assert load(path).equations() == model.equations()


def test_numpy_scalars_are_stored_as_plain_values(path):
    sde = sde_of(
        Polynomial(np.int64(1)),
        names=tuple(np.array(["u", "v"])),
        known={np.int64(0): "v"},
        channels=np.int64(1),
    )
    model = model_of(
        sde,
        embedding=Embedding(np.int64(2), np.float32(0.5), 1),
        samples=np.int32(9),
        spacing=np.float64(0.5),
        dated=np.True_,
        verdict=Verdict((Check("distribution", *np.array([0.01, 0.3, 0.2, 0.5])),)),
        period=np.float64(2),
    )
    model.save(path)
    assert torch.load(path, weights_only=True)["version"] == checkpoint.VERSION
    assert_same(load(path), model)


def test_an_own_module_must_be_handed_back_and_is_left_alone(path):
    model_of(shaken(sde_of(Own()))).save(path)
    with pytest.raises(InputError, match="velocity=module"):
        load(path)
    with pytest.raises(InputError, match="does not match"):
        load(path, velocity=nn.Linear(2, 2))
    load(path, velocity=(module := Own()))
    assert torch.equal(module.matrix, Own().matrix)
    assert module.matrix.requires_grad


def test_a_full_disk_is_an_error_and_leaves_the_old_file_whole(path, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    relaxation(k=1).save(path)
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(OSError, match=r"No space.*model\.ckpt'"):
        relaxation(k=2).save(path)
    assert load(path).parameters == {"k": 1}
    assert list(path.parent.iterdir()) == [path]


def test_a_reader_of_the_old_file_never_sees_the_new(path):
    relaxation(k=1).save(path)
    before = path.read_bytes()
    with path.open("rb") as reader:
        relaxation(k=2).save(path)
        assert reader.read() == before
    assert load(path).parameters == {"k": 2}


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-1],
        lambda data: data[: len(data) // 2] + bytes(8) + data[len(data) // 2 + 8 :],
        lambda data: b"time,level\n0,1\n",
    ],
    ids=["empty", "half", "one byte short", "overwritten", "text"],
)
def test_damaged_files_are_refused(damage, path):
    relaxation().save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"model\.ckpt is truncated, damaged or not"):
        load(path)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (torch.ones(3), "not an invmeas checkpoint"),
        ({"state_dict": {}}, "not an invmeas checkpoint"),
        ({"format": "invmeas", "version": checkpoint.VERSION + 1}, "upgrade invmeas"),
        ({"format": "invmeas", "version": checkpoint.VERSION, "members": [{}]}, "is damaged"),
    ],
)
def test_foreign_and_newer_files_are_refused(contents, cause, path):
    torch.save(contents, path)
    with pytest.raises(InputError, match=cause):
        load(path)


def test_loading_runs_no_code(path):
    marker = path.with_name("touched")

    class Toucher:
        def __reduce__(self):
            return Path.touch, (marker,)

    torch.save({"format": "invmeas", "version": checkpoint.VERSION, "members": [Toucher()]}, path)
    with pytest.raises(InputError):
        load(path)
    assert not marker.exists()


def test_loading_and_forecasting_import_nothing_heavy(path):
    relaxation().save(path)
    script = (
        "import sys, invmeas; invmeas.load(sys.argv[1]).forecast([9], [1]); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert "invmeas.model" in modules
    assert not {"lightning", "hydra", "pandas", "scipy", "matplotlib"} & set(modules)


class TestFolders:
    def sweep(self, folder, models):
        for run, model in models.items():
            (folder / str(run)).mkdir()
            model.save(folder / str(run) / "model.ckpt")
        return load(folder)

    def test_a_run_is_a_model_and_a_sweep_an_ensemble_in_order(self, tmp_path):
        ensemble = self.sweep(tmp_path, {run: relaxation(k=run) for run in (10, 2, 1)})
        assert [member.parameters["k"] for member in ensemble.members] == [1, 2, 10]
        assert isinstance(load(tmp_path / "2"), Model)

    def test_failed_and_unfinished_runs_are_left_out(self, tmp_path):
        runs = [relaxation(verdict=FAILED), relaxation(k=3), relaxation(verdict=None)]
        ensemble = self.sweep(tmp_path, dict(enumerate(runs)))
        assert ensemble.parameters == {"k": 3}
        assert "Left out 2 unfinished or failed runs." in ensemble.summary()

    def test_a_sweep_of_failures_still_loads_and_says_so(self, tmp_path):
        ensemble = self.sweep(tmp_path, {run: relaxation(verdict=FAILED) for run in (0, 1)})
        assert ensemble.summary().startswith("FAILED: in this ensemble of 2, 2 members")

    def test_an_ensemble_saves_as_one_file(self, path):
        Ensemble([relaxation(k=1), relaxation(k=2)]).save(path)
        assert load(path).parameters == {"k": 1.5}

    def test_an_empty_folder_is_named(self, tmp_path):
        with pytest.raises(InputError, match="no checkpoint at"):
            load(tmp_path)

"""The modules under a user's own Trainer, a user's own parts, and `fit` as a guest in a process."""

import copy
import os
import signal
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.utilities import rank_zero_only
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.func import jacrev, vmap

import invmeas
from invmeas import InputError, Polynomial, SDEDataModule, SDEModule, SolveError

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:INCONCLUSIVE|FAILED")

LINE = np.linspace(-1.5, 1.5, 7)
STAGE = {
    "name": "brief",
    "rounds": 4,
    "tolerance": 0,
    "hold": ["sensor"],
    "objectives": {
        "prior": {},
        "density": {
            "cells": [24, 10, 5],
            "trust": 100,
            "smoothing": 1.0,
            "scheme": "central",
            "teleport": 1e-4,
        },
        "transitions": {"lead": 0.3, "budget": 1000},
    },
}
BRIEF = {"scouting": [STAGE]}


def relaxation(rate=1.0, seed=0):
    """Samples and times of dX = -rate X dt + sqrt(2 rate) dW, from its exact transition law."""
    values, decay = [0.0], np.exp(-0.1 * rate)
    for kick in np.random.default_rng(seed).normal(size=2999) * np.sqrt(1 - decay**2):
        values.append(decay * values[-1] + kick)
    return np.array(values), 0.1 * np.arange(3000)


def data(holdout=0.2, **options):
    return SDEDataModule(*relaxation(**options), holdout=holdout, dimension=1)


def module(**options):
    return SDEModule(**{"velocity": Polynomial(1), "recipe": BRIEF} | options)


def fit(samples=None, **options):
    samples, times = samples or relaxation()
    options = {"velocity": Polynomial(1), "recipe": BRIEF, "dimension": 1} | options
    return invmeas.fit(samples, times, **options)


def slope(model):
    return np.polyfit(LINE, model.velocity(LINE).ravel(), 1)[0]


class Spring(nn.Module):
    def __init__(self):
        super().__init__()
        self.stiffness = nn.Parameter(torch.tensor(0.5))

    def forward(self, states):
        return -self.stiffness * states


@pytest.fixture
def trainer(tmp_path):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    plain = {"accelerator": "cpu", "max_epochs": 9, "default_root_dir": tmp_path}
    return lambda **options: Trainer(**quiet | plain | options)


@pytest.fixture(scope="module")
def plain():
    return fit()


class TestOwnTrainer:
    def test_it_logs_validates_saves_and_agrees_with_fit(self, trainer, tmp_path):
        saver, logger = ModelCheckpoint(monitor="val_loss"), CSVLogger(tmp_path)
        ours = module(sensor_noise=np.float64(0), seed=np.int64(2))
        trainer(callbacks=[saver], logger=logger, log_every_n_steps=1).fit(ours, datamodule=data())
        expected = fit(sensor_noise=0, seed=2, holdout=0.2).velocity(LINE)
        loaded = SDEModule.load_from_checkpoint(saver.best_model_path)
        for model in (ours.model(), loaded.model(), invmeas.load(saver.best_model_path)):
            assert_array_equal(model.velocity(LINE), expected)
        assert (ours.finished, loaded.finished) == (True, True)
        assert loaded.hparams == ours.hparams
        assert loaded.hparams.velocity == {"kind": "polynomial", "degree": 1}
        rounds = pd.read_csv(f"{logger.log_dir}/metrics.csv").dropna(subset="train_loss")
        assert_allclose(rounds.filter(like="loss/").sum(axis=1), rounds.train_loss, rtol=1e-5)
        [scores] = trainer().validate(loaded, datamodule=data(), verbose=False)
        assert scores["val_loss"] == pytest.approx(float(saver.best_model_score))
        assert_array_equal(copy.deepcopy(ours).model().velocity(LINE), expected)

    def test_early_stopping_leaves_an_unverified_model(self, trainer):
        ours = module(recipe={"scouting": [STAGE | {"rounds": 1000}]})
        stopping = EarlyStopping("val_loss", min_delta=1, patience=1)
        (runner := trainer(callbacks=[stopping], limit_train_batches=3)).fit(
            ours, datamodule=data()
        )
        assert (runner.global_step, ours.finished, ours.model().verified) == (6, False, False)
        velocity, concluded = ours.model().velocity(LINE), ours.conclude()
        assert_array_equal(concluded.velocity(LINE), velocity)
        assert (concluded.verdict.failed, "stopped by a" in concluded.summary()) == (False, True)

    @pytest.mark.parametrize("velocity", [partial(Polynomial, 1), Spring])
    def test_a_stage_goes_on_from_a_checkpoint_or_from_memory(self, trainer, tmp_path, velocity):
        whole, first = module(velocity=velocity()), module(velocity=velocity())
        trainer().fit(whole, datamodule=data())
        stop = sum(entry["rounds"] for entry in whole.journal.entries) - 2
        (runner := trainer(max_steps=stop)).fit(first, datamodule=data())
        runner.save_checkpoint(path := tmp_path / "middle.ckpt")
        stored, seen = copy.deepcopy(first.state_dict()), []
        look = LambdaCallback(
            on_before_backward=lambda _, ours, loss: seen.append(copy.deepcopy(ours.state_dict()))
        )
        second = module(velocity=velocity())
        trainer(callbacks=[look]).fit(second, datamodule=data(), ckpt_path=path)
        torch.testing.assert_close(seen[0], stored, rtol=0, atol=0)
        assert slope(second.model()) == pytest.approx(slope(whole.model()), rel=0.01)
        trainer().fit(first, datamodule=data())
        assert_array_equal(first.model().velocity(LINE), whole.model().velocity(LINE))
        with pytest.raises(InputError, match="data have changed"):
            trainer().fit(module(velocity=velocity()), datamodule=data(seed=1), ckpt_path=path)
        with pytest.raises(InputError, match="seed has changed"):
            trainer().fit(module(velocity=velocity(), seed=1), datamodule=data(), ckpt_path=path)

    def test_a_users_module_is_handed_back_to_load(self, trainer, tmp_path):
        (runner := trainer()).fit(ours := module(velocity=Spring()), datamodule=data(None))
        runner.save_checkpoint(path := tmp_path / "spring.ckpt")
        for load in (invmeas.load, SDEModule.load_from_checkpoint):
            with pytest.raises(InputError, match="your own module"):
                load(path)
        loaded = SDEModule.load_from_checkpoint(path, velocity=Spring())
        assert slope(loaded.model()) == slope(ours.model()) == pytest.approx(-1, abs=0.2)
        assert slope(invmeas.load(path, velocity=Spring())) == slope(ours.model())

    def test_a_second_fit_keeps_its_result_or_learns_the_new_data(self, trainer, tmp_path):
        trainer().fit(ours := module(), datamodule=data())
        first = ours.model()
        trainer().fit(ours, datamodule=data())
        assert ours.model() is first
        (runner := trainer(max_steps=2)).fit(ours, datamodule=data(rate=2))
        runner.save_checkpoint(path := tmp_path / "tuning.ckpt")
        trainer().fit(ours := SDEModule.load_from_checkpoint(path), datamodule=data(rate=2))
        assert (ours.finished, slope(ours.model())) == (True, pytest.approx(-2, abs=0.3))

    @pytest.mark.parametrize(
        "option",
        [{"accumulate_grad_batches": 2}, {"gradient_clip_val": 1}, {"precision": "bf16-mixed"}],
    )
    def test_options_that_would_spoil_a_step_are_refused(self, trainer, option):
        with pytest.raises(InputError, match=next(iter(option))):
            trainer(**option).fit(module(), datamodule=data())

    def test_an_option_in_the_wrong_place_is_told_its_own(self):
        with pytest.raises(InputError, match="SDEDataModule"):
            SDEModule(holdout=0.2)
        with pytest.raises(InputError, match="SDEModule has the others"):
            SDEDataModule([1, 2], seed=0)
        with pytest.raises(InputError, match="callbacks is a list"):
            fit(callbacks=EarlyStopping("val_loss"))


class TestOwnParts:
    def test_a_function_gives_the_optimum_of_the_same_named_loss(self, plain):
        own = fit(loss=lambda model, data: (data * (data / model).log()).sum())
        assert_allclose(own.velocity(LINE), plain.velocity(LINE), rtol=1e-3)

    @pytest.mark.parametrize("optimizer", [None, partial(torch.optim.Rprop, lr=0.05)])
    def test_an_objective_without_a_curvature_pulls_the_fit(self, optimizer):
        class Rest(invmeas.Objective):
            def loss(self):
                point = self.sde.space.standardise(self.dataset.states.new_tensor([[0.5]]))
                return 1e5 * self.sde.drift(point).square().sum()

        recipe = {"scouting": [STAGE | {"rounds": 2}]}
        model = fit(objectives=[Rest()], optimizer=optimizer, recipe=recipe)
        assert model.velocity([0.5])[0] == pytest.approx(0, abs=0.03)
        assert f"by {'rprop' if optimizer else 'lbfgs'}" in model.summary()

    def test_two_objectives_of_one_kind_both_count(self):
        class Pull(invmeas.Objective):
            def __init__(self, speed):
                self.speed = speed

            def loss(self):
                space = self.sde.space
                velocity = self.sde.drift(space.standardise(space.scale[None] * 0)) * space.scale
                return 1e6 * (velocity - self.speed).square().sum()

        model = fit(objectives=[Pull(0.1), Pull(0.3)], recipe={"scouting": [STAGE | {"rounds": 1}]})
        assert model.velocity([0.0])[0] == pytest.approx(0.2, abs=0.01)

    def test_a_stage_whose_first_loss_fails_ends_and_says_so(self):
        class Singular(invmeas.Objective):
            def loss(self):
                raise SolveError("singular")

        assert "failed: singular" in fit(objectives=[Singular()]).summary()

    def test_a_network_is_fitted_and_works_under_torch_func(self):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            network = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
        before = copy.deepcopy(network.state_dict())
        model = fit(velocity=network)
        torch.testing.assert_close(network.state_dict(), before)
        assert slope(model) == pytest.approx(-1, abs=0.25)
        states = torch.linspace(-1, 1, 5, dtype=torch.float64)[:, None]
        differences = (model.velocity(states + 1e-5) - model.velocity(states - 1e-5)) / 2e-5
        assert_allclose(vmap(jacrev(model.velocity))(states)[:, 0], differences, rtol=1e-5)


class TestGuest:
    def test_a_clusters_variables_and_files_mean_nothing(self, plain, monkeypatch, tmp_path):
        for name, value in {"NTASKS": 4, "JOB_NAME": "job", "JOB_ID": 7, "PROCID": 1}.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        monkeypatch.setattr(rank_zero_only, "rank", 1)  # as if they were set before the import
        monkeypatch.chdir(tmp_path)
        (tmp_path / "hpc_ckpt_1.ckpt").write_text("another job's")
        model = fit(callbacks=[ModelCheckpoint()], logger=CSVLogger("logs"))
        assert_array_equal(model.velocity(LINE), plain.velocity(LINE))
        assert list(tmp_path.glob("logs/**/metrics.csv"))

    def test_the_default_type_changes_no_number(self):
        models = []
        for dtype in (torch.float64, torch.float32):
            torch.set_default_dtype(dtype)
            try:
                models.append(fit(velocity=None, recipe=None))
            finally:
                torch.set_default_dtype(torch.float32)
        assert_array_equal(*(model.velocity(LINE) for model in models))
        assert_array_equal(*(model.sample(5, seed=0) for model in models))
        assert models[0].verdict == models[1].verdict

    @pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
    def test_it_fits_what_was_made_without_gradients(self, mode, plain, tmp_path):
        plain.save(tmp_path / "earlier.ckpt")
        with mode():
            samples = tuple(map(torch.tensor, relaxation()))
            init = invmeas.load(tmp_path / "earlier.ckpt")
            model = fit(samples, velocity=Spring(), init=init, diffusion=torch.ones(1))
        assert slope(model) == pytest.approx(-1, abs=0.2)

    def test_on_the_cpu_it_leaves_cuda_and_the_random_state_alone(self, monkeypatch):
        def initialise(*_):
            raise AssertionError("CUDA was initialised")

        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        for home in (torch.cuda, torch.cuda.random):
            monkeypatch.setattr(home, "_lazy_init", initialise)
        state, environment = torch.get_rng_state(), dict(os.environ)
        fit(holdout=0.1, callbacks=[EarlyStopping("val_loss")])
        assert (torch.equal(state, torch.get_rng_state()), environment) == (True, os.environ)

    @pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
    def test_a_signal_reaches_the_processs_own_handler(self, number):
        stop = KeyboardInterrupt if number == signal.SIGINT else TimeoutError

        def handler(*_):
            raise stop

        earlier = signal.signal(number, handler)
        send = LambdaCallback(on_train_batch_end=lambda *_: signal.raise_signal(number))
        try:
            with pytest.raises(stop):
                fit(callbacks=[send])
            assert signal.getsignal(number) is handler
        finally:
            signal.signal(number, earlier)

    def test_only_long_work_shows_its_progress(self, capsys, monkeypatch):
        fit(members=2)
        assert capsys.readouterr() == ("", "")
        monkeypatch.setattr("invmeas.training.progress.PATIENCE", 1e-3)
        fit(members=2)
        assert "1/2 [00:0" in capsys.readouterr().err

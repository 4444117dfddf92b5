"""Parts of the user's own, as `_target_` configs in a folder of theirs."""

import re
import signal
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import invmeas
from invmeas.model import checkpoint

pytestmark = pytest.mark.usefixtures("no_pictures")

CODE = """
import pathlib, signal, lightning, torch, invmeas

def note(name):
    pathlib.Path(__file__).with_name(name).touch()

class Spring(torch.nn.Module):
    def __init__(self, stiffness):
        super().__init__()
        note("built")
        self.stiffness = torch.nn.Parameter(torch.tensor(stiffness))

    def forward(self, states):
        return -self.stiffness * states

def hellinger(model, data):
    note("measured")
    return (model.sqrt() - data.sqrt()).square().sum()

class Calm(invmeas.Objective):
    def loss(self):
        return self.sde.drift(self.dataset.draw(9)).square().mean()

class Stop(lightning.Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 3:
            signal.raise_signal(signal.SIGINT)
"""
CONFIGS = {
    "velocity": "{_target_: mine.Spring, stiffness: 0.5}",
    "loss": "{_target_: mine.hellinger, _partial_: true}",
    "optimizer": "{_target_: torch.optim.Rprop, _partial_: true, lr: 0.05}",
    "objectives": "calm: {_target_: mine.Calm}",
    "callbacks": "stop: {_target_: mine.Stop}",
    "logger": "{_target_: lightning.pytorch.loggers.CSVLogger, save_dir: logs}",
}


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """The arguments that add the user's folder."""
    for group, text in CONFIGS.items():
        (tmp_path / "mine" / group).mkdir(parents=True)
        (tmp_path / "mine" / group / "mine.yaml").write_text(text)
    (tmp_path / "mine/mine.py").write_text(CODE)
    monkeypatch.syspath_prepend(tmp_path / "mine")
    yield [f"--config-dir={tmp_path / 'mine'}"]
    sys.modules.pop("mine", None)


def test_each_group_takes_a_users_own(command, tiny, relaxation, mine):
    chosen = [f"{group}=mine" for group in CONFIGS if group != "callbacks"]
    line = [*tiny, *relaxation[:2], *chosen, "recipe.scouting.0.rounds=1", "hydra.run.dir=run"]
    assert command("fit", *line, "velocity.stiffness=0.7", *mine).status == 0
    assert Path("mine/measured").exists()
    assert "by rprop" in Path("run/report.html").read_text()
    assert "loss/calm" in pd.read_csv(next(Path("logs").rglob("metrics.csv")))
    assert "your own module" in command("forecast", "checkpoint=run").err
    assert command("forecast", "checkpoint=run", "velocity=mine", *mine).status == 0


def test_a_stage_takes_a_users_objective(fit, relaxation, mine):
    result = fit(*relaxation, "+recipe.scouting.0.objectives.mine._target_=mine.Calm")
    assert "calm" in result.out


def test_the_manuals_own_config_runs(command, tiny, relaxation, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
    for name, text in re.findall(r"^# (mine/\S+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "mine")
    [line] = re.findall(r"^PYTHONPATH=mine invmeas fit (.*)", page, re.MULTILINE)
    result = command("fit", *tiny, "data.samples=300", "hydra.run.dir=run", *line.split())
    assert '"loss": "hellinger"' in Path("run/metrics.json").read_text(), result.err


def test_the_shipped_callbacks_and_logger_watch_a_holdout(fit, relaxation):
    watched = ["holdout=0.2", "logger=csv", "callbacks=[early_stopping,model_checkpoint]"]
    impatient = ["callbacks.early_stopping.patience=0", "+callbacks.early_stopping.min_delta=1"]
    result = fit(*relaxation, *watched, *impatient, "recipe.scouting.0.rounds=1000")
    assert (result.status, result.metrics["rounds"]) == (0, 40)
    assert "stopped by a callback" in result.out
    assert invmeas.load(next(result.folder.glob("checkpoints/*.ckpt"))).names == ("level",)
    assert "val_loss" in pd.read_csv(next(result.folder.rglob("metrics.csv")))
    assert "holdout" in fit(*relaxation, "callbacks=early_stopping", to="blind").err


def test_resuming_builds_a_users_part_only_if_it_is_named_again(command, tiny, relaxation, mine):
    line = [*tiny, *relaxation[:2], "velocity=mine", "callbacks=mine", "hydra.run.dir=run", *mine]
    assert command("fit", *line).status == 128 + signal.SIGINT
    Path("mine/built").unlink()
    refused = command("fit", "resume=run", *mine)
    assert (refused.status, "velocity=mine" in refused.err) == (2, True)
    assert not Path("mine/built").exists()
    assert command("fit", "resume=run", "velocity=mine", *mine).status == 0


SPRING = {"_target_": "mine.Spring", "stiffness": 1.0}


@pytest.mark.parametrize(
    "options",
    [
        {"loss": SPRING},
        {"objectives": {"extra": SPRING}},
        {"diffusion": [SPRING]},
        {"velocity": {"_target_": "invmeas.Polynomial", "degree": SPRING}},
        {"velocity": {"_target_": "invmeas.Polynomial", "degree": f"${{oc.create:{SPRING}}}"}},
    ],
)
def test_a_target_that_only_a_checkpoint_names_is_not_built(
    command, fit, relaxation, mine, options
):
    fit(*relaxation, "trainer=quiet", "recipe.scouting.0.rounds=1")
    contents = torch.load("run/model.ckpt") | {"journal": [], "fingerprint": None}
    checkpoint.write("run/model.ckpt", contents | {"options": contents["options"] | options})
    assert "cannot ask for code" in command("fit", "resume=run").err
    assert invmeas.load("run").names == ("level",)
    assert not Path("mine/built").exists()

import json
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from invmeas.cli import main

TINY = """
scouting:
  - name: tiny
    rounds: 5
    tolerance: 0
    hold: [sensor]
    objectives:
      prior: {}
      density: {cells: [24, 10, 5], trust: 100, smoothing: 1.0, scheme: upwind, teleport: 1.0e-4}
      stationarity: {budget: 300, features: [10, 20, 20], slack: 0.03}
      transitions: {lead: 0.3, budget: 300}
"""


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Arguments that choose a recipe of the user's own, with one very short stage."""
    folder = tmp_path_factory.mktemp("conf")
    (folder / "recipe").mkdir()
    (folder / "recipe/tiny.yaml").write_text(TINY)
    return ["recipe=tiny", f"hydra.searchpath=[file://{folder}]"]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", sys.argv)
    monkeypatch.setattr(threading, "excepthook", threading.excepthook)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "0")

    def run(*arguments):
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def fit(command, tiny, tmp_path):
    """A tiny fit into the folder `to`."""

    def run(*arguments, to="run"):
        recipe = [] if any(text.startswith("recipe=") for text in arguments) else tiny
        result = command("fit", *recipe, *arguments, f"hydra.run.dir={to}")
        result.folder = tmp_path / to
        if (file := result.folder / "metrics.json").exists():
            result.metrics = json.loads(file.read_text())
        return result

    return run


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing takes longer than a tiny fit."""
    monkeypatch.setattr("invmeas.cli.fit.fit_pictures", lambda findings: {})
    monkeypatch.setattr("invmeas.training.board.Board._draw", lambda board, module: None)


@pytest.fixture
def relaxation(tmp_path):
    """Arguments that fit `level.csv`: dX = -X dt + sqrt(2) dW, sampled every 0.1."""
    rng, values, decay = np.random.default_rng(0), [0.0], np.exp(-0.1)
    for kick in rng.normal(size=1999) * np.sqrt(1 - decay**2):
        values.append(decay * values[-1] + kick)
    table = np.c_[0.1 * np.arange(len(values)), values]
    np.savetxt(tmp_path / "level.csv", table, "%.6f", ",", header="time,level", comments="")
    return ["data.path=level.csv", "dimension=1", "velocity.degree=1"]

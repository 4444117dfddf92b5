"""TensorBoard: the losses of every round, pictures now and then, and the hyperparameters."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor

from invmeas.errors import SolveError
from invmeas.fokker_planck import Mesh
from invmeas.model import Model
from invmeas.report.canvas import Picture, render
from invmeas.report.portraits import portrait
from invmeas.training.module import StageModule

SHARE = 0.03  # of the time that pictures may take
POINTS = 20_000
PIXELS = {1: 512, 2: 160, 3: 36}  # along each axis of the lattice that a mesh is read on


class Board(Callback):
    """Counts rounds across the stages, from `step` on. `snapshot` gives a stage's model."""

    def __init__(self, folder: Path, snapshot: Callable[[StageModule], Model], step: int) -> None:
        self.logger = TensorBoardLogger(folder, name="", version="", default_hp_metric=False)
        self.snapshot, self.step, self.due = snapshot, step, 0.0

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        self.step += 1
        terms = module.terms | {"total": sum(module.terms.values())}
        self.logger.log_metrics({f"loss/{name}": v for name, v in terms.items()}, self.step)
        if "regression" not in terms and (start := time.monotonic()) >= self.due:
            self._draw(module)
            self.due = start + (time.monotonic() - start) / SHARE

    def show(self, name: str, picture: Picture) -> None:
        self.logger.experiment.add_image(name, picture.pixels, self.step, dataformats="HWC")

    def rank(self, options: Mapping[str, Any], scores: Mapping[str, float]) -> None:
        """One row of the hyperparameter view. Its columns must be alike in all runs of a sweep."""
        plain = {
            key: value if isinstance(value, int | float | str) else str(value or "default")
            for key, value in options.items()
        }
        self.logger.log_hyperparams(plain, {f"result/{k}": v for k, v in scores.items()}, self.step)

    def close(self) -> None:
        self.logger.experiment.close()

    @torch.no_grad()
    def _draw(self, module: StageModule) -> None:
        model, density = self.snapshot(module), module.objectives.get("density")
        data = model.sde.restore(module.dataset.draw(POINTS).cpu()).numpy()
        try:
            if density is None:
                points = model.sample(POINTS // 4, seed=0)
            else:
                drawn = _points(density.mesh, density.mass())  # type: ignore[attr-defined]
                points = model.sde.restore(drawn).numpy()
        except SolveError:  # the fit copes with that by itself, and a picture can wait
            return
        self.show("portrait", render(portrait(model, data, points), dpi=70))


def _points(mesh: Mesh, mass: Tensor) -> Tensor:
    """Draws from cell masses, whatever the cells' shape."""
    rng, count, bounds = np.random.default_rng(0), PIXELS[mesh.dimension], mesh.bounds.cpu().numpy()
    lattice = np.indices((count,) * mesh.dimension).reshape(mesh.dimension, -1).T
    pitch = (bounds[:, 1] - bounds[:, 0]) / count
    cells = mesh.locate(bounds[:, 0] + pitch * (lattice + 0.5))
    density = ((mass / mesh.volumes)[cells] * (cells >= 0)).clamp(min=0).cpu().numpy()
    chosen = rng.choice(lattice, POINTS, p=density / density.sum())
    return torch.from_numpy(bounds[:, 0] + pitch * (chosen + rng.random(chosen.shape)))

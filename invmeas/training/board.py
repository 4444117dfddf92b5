"""TensorBoard: the losses of every round, pictures now and then, and the hyperparameters."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from invmeas.errors import SolveError
from invmeas.report.canvas import Picture, render
from invmeas.report.portraits import portrait
from invmeas.training.module import SDEModule

SHARE = 0.03  # of the time that pictures may take
POINTS = 20_000


class Board(Callback):
    """Counts rounds across the stages, from `step` on."""

    def __init__(self, folder: Path, step: int) -> None:
        self.logger = TensorBoardLogger(folder, name="", version="", default_hp_metric=False)
        self.step, self.due = step, 0.0

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        self.step += 1
        if module.descent is None:
            return
        terms = module.descent.terms | {"total": sum(module.descent.terms.values())}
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
    def _draw(self, module: SDEModule) -> None:
        model, dataset = module.model(), module.descent.candidate.dataset  # type: ignore[union-attr]
        data = (
            model.members[0]
            .sde.space.restore(dataset.states[dataset.draw_rows(POINTS)].cpu())
            .numpy()
        )
        try:
            points = model.sample(POINTS // 4, seed=0)
        except SolveError:  # the fit copes with that by itself, and a picture can wait
            return
        self.show("portrait", render(portrait(model, data, points), dpi=70))

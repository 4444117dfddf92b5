"""TensorBoard: the losses of every round, pictures now and then, and the hyperparameters."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from invmeas.errors import InvmeasError
from invmeas.report.canvas import Picture, render
from invmeas.report.portraits import portrait
from invmeas.training.module import SDEModule

SHARE = 0.03  # of the time that pictures may take
FIRST_COST = 0.25  # seconds that a picture is taken to need, until one has been timed
POINTS = 5000


class Board(Callback):
    """Counts rounds across the stages, from `step` on. A brief fit gets only its final pictures."""

    def __init__(self, folder: Path, step: int) -> None:
        self.writer = SummaryWriter(folder)
        self.step, self.due = step, time.monotonic() + FIRST_COST / SHARE

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        self.step += 1
        if module.descent is None:
            return
        terms = module.descent.terms | {"total": sum(module.descent.terms.values())}
        for name, value in terms.items():
            self.writer.add_scalar(f"loss/{name}", value, self.step)
        if (start := time.monotonic()) >= self.due:
            self._draw(module)
            self.due = start + (time.monotonic() - start) / SHARE

    def show(self, name: str, picture: Picture) -> None:
        height, width, _ = picture.pixels.shape
        image = Summary.Image(height=height, width=width, encoded_image_string=picture.png())
        self._write(Summary(value=[Summary.Value(tag=name, image=image)]))

    def rank(self, options: Mapping[str, Any], scores: Mapping[str, float]) -> None:
        """One row of the hyperparameter view. Its columns must be alike in all runs of a sweep."""
        plain = {
            key: value if isinstance(value, int | float | str) else str(value or "default")
            for key, value in options.items()
        }
        results = {f"result/{name}": value for name, value in scores.items()}
        for summary in hparams(plain, results):
            self._write(summary)
        for name, value in results.items():
            self.writer.add_scalar(name, value, self.step)

    def close(self) -> None:
        self.writer.close()

    def _write(self, summary: Summary) -> None:
        self.writer.file_writer.add_summary(summary, self.step)  # type: ignore[attr-defined]

    @torch.no_grad()
    def _draw(self, module: SDEModule) -> None:
        model, dataset = module.model(), module.descent.candidate.dataset  # type: ignore[union-attr]
        data = model.members[0].sde.space.restore(dataset.draw(POINTS).cpu())[:, : len(model.names)]
        try:
            figure = portrait(model, data.numpy(), model.typical_states(POINTS, seed=0))
        except InvmeasError:  # a candidate that has no density yet, for which a picture can wait
            return
        self.show("portrait", render(figure, dpi=70))

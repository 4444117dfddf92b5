"""The progress bars."""

import sys
from typing import Any

from lightning.pytorch import Callback, Trainer
from tqdm import tqdm

PATIENCE = 5.0  # seconds before a bar appears unasked, and between its updates in a file


class Progress(Callback):
    """On standard error, a bar for each stage, and one for the members of an ensemble.

    With `shown` None, only a terminal gets the stages, each after `delay` seconds. The members and
    the time that is left for them show anywhere, once the fit has taken a while.
    """

    def __init__(self, shown: bool | None = None, delay: float = 0.0) -> None:
        self.shown, self.delay, self.stages = shown, delay, 0
        self.descent: Any = None
        self.rounds: Any = None
        self.members: Any = None

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        count = int(module.settings.members or 1)
        self.members = tqdm(
            desc="members",
            total=count,
            initial=_member(module),
            unit="member",
            leave=False,
            disable=count == 1 or self.shown is False,
            delay=0 if self.shown else PATIENCE,
            mininterval=0.1 if sys.stderr.isatty() else PATIENCE,
            smoothing=0,
        )

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if (descent := module.descent) is None:
            return
        if descent is not self.descent:
            self._close(self.rounds)
            self.descent, self.stages = descent, self.stages + 1
            self.rounds = tqdm(
                desc=f"stage {self.stages}, {descent.stage.name}",
                total=descent.stage.rounds,
                unit="round",
                leave=False,
                disable=None if self.shown is None else not self.shown,
                delay=self.delay,
            )
        self.rounds.set_postfix(loss=sum(descent.terms.values()), refresh=False)
        self.rounds.update()
        if (finished := _member(module) - self.members.n) > 0:
            self.members.update(finished)

    def on_train_end(self, *_: Any) -> None:
        self._close(self.rounds, self.members)

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()

    @staticmethod
    def _close(*bars: Any) -> None:
        for bar in bars:
            if bar is not None:
                bar.close()


def _member(module: Any) -> int:
    """The index of the member that is being fitted. Their seeds count up from a multiple."""
    count = int(module.settings.members or 1)
    return module.descent.candidate.dataset.seed % count if module.descent else 0

"""The progress bar."""

from typing import Any

from lightning.pytorch import Callback, Trainer
from tqdm import tqdm


class Progress(Callback):
    """One bar for each stage, on standard error. With `shown` None, only a terminal gets it."""

    def __init__(self, shown: bool | None = None) -> None:
        self.hidden, self.stages = None if shown is None else not shown, 0
        self.bar: Any = None

    def on_train_batch_start(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if (descent := module.descent) is not None and descent.rounds == 0:
            self.on_train_end()
            self.stages += 1
            title, rounds = f"stage {self.stages}, {descent.stage.name}", descent.stage.rounds
            self.bar = tqdm(
                desc=title, total=rounds, unit="round", leave=False, disable=self.hidden
            )

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if module.descent is not None and self.bar is not None:
            self.bar.set_postfix(loss=sum(module.descent.terms.values()), refresh=False)
            self.bar.update()

    def on_train_end(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()

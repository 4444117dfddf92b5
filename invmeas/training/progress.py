"""The progress bar."""

from typing import Any

from lightning.pytorch import Callback, Trainer
from tqdm import tqdm


class Progress(Callback):
    """One bar for each stage, on standard error. With `shown` None, only a terminal gets it."""

    def __init__(self, shown: bool | None = None) -> None:
        self.hidden, self.stages = None if shown is None else not shown, 0

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.stages += 1
        self.bar = tqdm(
            desc=f"stage {self.stages}, {module.stage.name}",
            total=module.stage.rounds,
            unit="round",
            leave=False,
            disable=self.hidden,
        )

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        self.bar.set_postfix(loss=sum(module.terms.values()), refresh=False)
        self.bar.update()

    def on_train_end(self, *_: Any) -> None:
        self.bar.close()

    def on_exception(self, *_: Any) -> None:
        if self.stages:
            self.bar.close()

"""Saving a fit while it runs."""

import time
from collections.abc import Callable
from typing import Any

from lightning.pytorch import Callback, Trainer

PAUSE = 1.0  # seconds between saves, at least
SHARE = 0.02  # of the time that saving may take


class Checkpoints(Callback):
    """Calls `save` at the very start, so that a bad folder fails at once, and then regularly."""

    def __init__(self, save: Callable[[], None]) -> None:
        self.save, self.due = save, 0.0

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.on_train_batch_end()

    def on_train_batch_end(self, *_: Any) -> None:
        if (start := time.monotonic()) >= self.due:
            self.save()
            self.due = start + max(PAUSE, (time.monotonic() - start) / SHARE)

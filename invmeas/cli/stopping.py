"""Stopping a fit on Ctrl-C or SIGTERM, between two of its rounds."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Callback

from invmeas.cli.failures import Interrupted, interrupt

SIGNALS = (signal.SIGINT, signal.SIGTERM)
STOPPING = (
    signal.SIG_DFL,
    signal.default_int_handler,
    interrupt,
)  # handlers that would end the fit


class StopOnSignal(Callback):
    """The first signal lets the round end, so that the model is whole. A second stops at once."""

    def __init__(self) -> None:
        self.received: int | None = None

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Raises `Interrupted` if a signal came within it.

        A launcher's own handler stays: submitit ignores the SIGTERM that comes before a requeue.
        """
        ours = [number for number in SIGNALS if signal.getsignal(number) in STOPPING]
        earlier = [signal.signal(number, self._receive) for number in ours]
        try:
            yield
        except SystemExit:  # Lightning's own answer to SIGTERM, with the status 0
            self._stop_if_asked()
            raise
        finally:
            for number, handler in zip(ours, earlier, strict=True):
                signal.signal(number, handler)
        self._stop_if_asked()

    def on_train_batch_start(self, *_: Any) -> None:
        self._stop_if_asked()

    def on_train_batch_end(self, *_: Any) -> None:
        self._stop_if_asked()

    def _receive(self, number: int, _frame: object) -> None:
        self._stop_if_asked()
        self.received = number

    def _stop_if_asked(self) -> None:
        if self.received:
            raise Interrupted(self.received)

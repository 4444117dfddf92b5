"""The Lightning data module: a recording, cleaned and split."""

import hashlib
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
from lightning.pytorch import LightningDataModule

from invmeas.arrays import whole_number
from invmeas.data import Observations, prepare
from invmeas.errors import InputError
from invmeas.training.settings import Settings

ROUNDS = 20  # of an epoch
PREPARING = tuple(inspect.signature(prepare).parameters)[2:]  # the options that concern the data


class SDEDataModule(LightningDataModule):
    """A recording for an `SDEModule`. The options are those of `invmeas.fit` that concern data.

    Every round of a fit sees all the data, so a batch is only the round's number, and an epoch is
    20 rounds. The last `holdout` of each record is kept for validation, and a finished
    model's forecasts of it are scored `leads` samples ahead.

    Once a module has prepared it, `whole` holds all the observations and `fitted` the rest.
    """

    whole: Observations
    fitted: Observations

    def __init__(
        self,
        samples: Any,
        times: Any = None,
        *,
        holdout: float | None = None,
        leads: Sequence[int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if holdout and not 0 < holdout < 1:
            raise InputError(f"holdout must lie between 0 and 1, not {holdout}")
        if leads is not None and not (holdout and np.ndim(leads) == 1 and len(leads)):
            raise InputError(f"leads is a list of steps at which to score a holdout, not {leads!r}")
        for lead in () if leads is None else leads:
            whole_number(lead, "a lead")
        if unknown := options.keys() - set(PREPARING):
            raise InputError(
                f"an SDEDataModule has no option {min(unknown)!r}; it has holdout, leads, "
                f"{', '.join(PREPARING)}, and the SDEModule has the others"
            )
        self.samples, self.times, self.holdout = samples, times, holdout or None
        self.options, self.leads = options, leads
        self._settings: Settings | None = None

    def prepare_for(self, settings: Settings) -> None:
        """Clean and split the samples, in the coordinates of `init` unless others are asked for."""
        if settings is self._settings:
            return
        dimension, lag = self.options.get("dimension"), self.options.get("lag")
        delays, lag = lag is not None or settings.needs_delays, None if lag == "auto" else lag
        if settings.init is not None:
            embedding = settings.init.members[0].provenance.embedding
            dimension = dimension or len(settings.init.names)
            lag = lag or (embedding.lag if embedding else None)
            delays = lag is not None
        options: dict[str, Any] = self.options | {
            "dimension": dimension,
            "lag": lag,
            "delays": delays,
        }
        if options.get("season") is None:
            earlier = settings.init and (settings.init.members[0].sde.layout.season or False)
            options["season"] = earlier if settings.uses_times else False
        self.whole = prepare(self.samples, self.times, **options)
        self.fitted = self.whole.split(self.holdout)[0] if self.holdout else self.whole
        self._settings = settings

    def fingerprint(self) -> str:
        """Of the prepared data, by which a resumed fit knows them."""
        digest, data = hashlib.sha256(), self.fitted
        for array in (data.states, data.times, data.record, data.inputs):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def train_dataloader(self) -> range:
        return range(ROUNDS)

    def val_dataloader(self) -> range:
        return range(1 if self.holdout else 0)

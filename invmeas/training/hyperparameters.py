"""A fit's settings as the plain values that loggers show and that a safe checkpoint can hold."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from torch import Tensor

from invmeas.dynamics import VELOCITIES, Velocity
from invmeas.dynamics.catalogue import kind_of
from invmeas.errors import InputError
from invmeas.training.settings import Settings


def hyperparameters(settings: Settings) -> dict[str, Any]:
    """The options that are set, but for code: a user's own module, function or objective."""
    values = {option.name: getattr(settings, option.name) for option in fields(settings)}
    if isinstance(velocity := settings.velocity, Velocity) and (kind := kind_of(velocity)):
        values["velocity"] = {"kind": kind, **velocity.options()}
    plain = {}
    for name, value in values.items():
        try:
            plain[name] = _plain(value)
        except TypeError:
            continue
    return {name: value for name, value in plain.items() if value not in (None, [])}


def settings_of(velocity: Any, **options: Any) -> Settings:
    """The inverse. A velocity that is given as a mapping comes from the catalogue alone."""
    if unknown := options.keys() - {option.name for option in fields(Settings)}:
        raise InputError(
            f"an SDEModule has no option {min(unknown)!r}; those that concern the data belong to "
            "the SDEDataModule, and callbacks, logger and accelerator to the Trainer"
        )
    if isinstance(velocity, Mapping) and velocity.get("kind") in VELOCITIES:
        arguments = dict(velocity)
        velocity = VELOCITIES[arguments.pop("kind")](**arguments)
    return Settings(velocity=velocity, **options)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray | Tensor):
        return value.tolist()
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise TypeError

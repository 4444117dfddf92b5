"""From `_target_` configs to velocities, losses, optimizers, objectives, callbacks and loggers."""

import inspect
from functools import cache
from importlib.resources import files
from typing import Any

import yaml
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from torch import nn

from invmeas.cli.sources import without_nulls
from invmeas.dynamics import VELOCITIES
from invmeas.errors import InputError

LISTS = ("objectives", "callbacks", "logger")  # an option of these maps names to parts
GROUPS = ("velocity", "loss", "optimizer")  # and an option of these is one part


def built(key: str, value: Any) -> Any:
    """The value of a key as `invmeas.fit` takes it. A null leaves invmeas's own parts a default."""
    if key in LISTS and isinstance(value, dict):
        named = {key: value} if "_target_" in value else without_nulls(value)
        return [_instance(f"{key}.{name}", part) for name, part in named.items()]
    if key in GROUPS and isinstance(value, dict):
        own = str(value.get("_target_")).startswith("invmeas.")
        return _instance(key, without_nulls(value) if own else value) if value else None
    return _instance(key, value) if _names_code(value) else value


def is_inert(value: Any) -> bool:
    """Whether `built` runs nothing for it but a part that ships with invmeas, on plain values."""
    if isinstance(value, dict) and value.get("_target_") in _shipped_targets():
        value = {key: item for key, item in value.items() if key != "_target_"}
    return not _names_code(value)


def velocity_with(**options: Any) -> nn.Module | None:
    """The velocity that takes these options. Without any, the fit chooses."""
    if not options:
        return None
    for kind in VELOCITIES.values():
        if inspect.signature(kind).parameters.keys() >= options.keys():
            return kind(**options)
    raise InputError(f"no velocity has the keys {options}; choose from {', '.join(VELOCITIES)}")


def _instance(key: str, config: Any) -> Any:
    if not _names_code(config):
        raise InputError(f"{key} needs a _target_, which names the class or function to call")
    try:
        return instantiate(config, _convert_="all")
    except InstantiationException as error:
        raise InputError(f"{key}: {error.__cause__ or error}") from None


def _names_code(value: Any) -> bool:
    """An interpolation counts, since its resolver could make a config with a target."""
    if isinstance(value, dict):
        return "_target_" in value or _names_code([*value.values()])
    if isinstance(value, list | tuple):
        return any(map(_names_code, value))
    return isinstance(value, str) and "${" in value


@cache
def _shipped_targets() -> list[str]:
    shelves = [files("invmeas.conf") / group for group in GROUPS]
    configs = [yaml.safe_load(f.read_text("utf-8")) for shelf in shelves for f in shelf.iterdir()]
    return [config["_target_"] for config in configs if config and "_target_" in config]

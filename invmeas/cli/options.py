"""A fit's config as checked, plain values, and as the keywords of `invmeas.fit`."""

import inspect
from dataclasses import dataclass
from types import NoneType
from typing import Any, get_args

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from invmeas.cli.parts import GROUPS, LISTS, built
from invmeas.cli.sources import absolute_paths, example_keys, without_nulls
from invmeas.data.drivers import column_names
from invmeas.errors import InputError
from invmeas.training import fit

KEYWORDS = dict(list(inspect.signature(fit).parameters.items())[2:])
RUNNING = ("accelerator", "callbacks", "logger")  # the keywords that are the trainer's
KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "a word"}


@dataclass(frozen=True)
class Options:
    """The `values` of the keys of `conf/fit.yaml`, and the option that each group has chosen."""

    values: dict[str, Any]
    choices: dict[str, str | None]  # None for "auto"

    @staticmethod
    def of(config: DictConfig) -> "Options":
        """With absolute paths. A `data.path` blanks the example's keys, and what refers to them."""
        if config.data.path is not None:
            for key in example_keys(config.data):
                if f"data.{key}" in overridden_keys():
                    raise InputError(f"data.{key} is for a built-in example, not for data.path")
                config.data[key] = None
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        values["data"]["path"] = absolute_paths(values["data"]["path"])
        values |= {key: absolute_paths(values[key]) for key in ("init", "resume")}
        if (columns := values["data"].get("columns")) is not None and values["inputs"]:
            signals = columns if isinstance(columns, list) else [columns]
            values["data"]["columns"] = [
                *dict.fromkeys([*signals, *column_names(values["inputs"])])
            ]
        for key in KEYWORDS.keys() & without_nulls(values):
            _check_kind(key, values[key])
        chosen = HydraConfig.get().runtime.choices
        groups = (*GROUPS, *LISTS, "recipe", "experiment")
        return Options(
            values, {g: None if chosen.get(g) == "auto" else chosen.get(g) for g in groups}
        )

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    @property
    def experiment(self) -> str | None:
        return self.choices["experiment"]

    @property
    def recipe_name(self) -> str | None:
        return self.choices["recipe"]

    def flat(self) -> dict[str, Any]:
        """The values by their keys on the command line, with each group's option by its name."""
        nested = {
            f"{group}.{key}": value
            for group in ("data", "trainer", *GROUPS)
            for key, value in (self[group] or {}).items()
            if not key.startswith("_")
        }
        return nested | {key: self.values.get(key) for key in KEYWORDS} | self.choices

    def keywords(self) -> dict[str, Any]:
        """Those of `invmeas.fit` that say what is fitted, and how."""
        return self._built([key for key in KEYWORDS if key not in RUNNING])

    def running(self) -> dict[str, Any]:
        """The others, which the trainer takes."""
        return self._built(list(RUNNING))

    def _built(self, keys: list[str]) -> dict[str, Any]:
        return without_nulls({key: built(key, self.values.get(key)) for key in keys})


def overridden_keys() -> list[str]:
    """The keys that the command line sets."""
    return [text.split("=")[0].lstrip("+~") for text in HydraConfig.get().overrides.task]


def _check_kind(key: str, value: Any) -> None:
    """Against the annotation in `invmeas.fit`, where that is made of numbers and words."""
    annotation = KEYWORDS[key].annotation
    kinds = [kind for kind in get_args(annotation) or [annotation] if kind is not NoneType]
    fitting = type(value) in kinds or (type(value) is int and float in kinds)
    if not fitting and all(kind in KINDS for kind in kinds):
        raise InputError(f"{key} is {' or '.join(KINDS[kind] for kind in kinds)}, not {value!r}")

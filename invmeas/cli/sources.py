"""From the `data` group to a recording: a file, or else a built-in example."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.utils import to_absolute_path

from invmeas.data.examples import EXAMPLES, Source
from invmeas.errors import InputError

#: The keys of `conf/data/file.yaml` that `invmeas.read` takes after the path.
READING = (
    *("columns", "time", "where", "group", "dt", "resample"),
    *("skip", "missing", "decimal", "dayfirst", "sheet"),
)


def open_source(data: Mapping[str, Any]) -> Source:
    options = without_nulls(data)
    path, unit = options.pop("path", None), options.pop("time_unit", None)
    source = _example(options) if path is None else _file(path, options)
    return replace(source, time_unit=source.time_unit or unit)


def example_keys(data: Mapping[str, Any]) -> list[str]:
    """The keys that mean nothing for a file."""
    return [key for key in data if key not in (*READING, "path", "time_unit")]


def without_nulls(values: Mapping[str, Any]) -> dict[str, Any]:
    """Without the nulls, so that the callee's own defaults hold."""
    return {key: value for key, value in values.items() if value is not None}


def absolute_paths(path: Any) -> Any:
    """A path or a list of them, as they can be opened from any other folder."""
    if isinstance(path, list):
        return [absolute_paths(entry) for entry in path]
    if path is None or "://" in str(path):
        return path
    return to_absolute_path(str(Path(str(path)).expanduser()))


def _file(path: str | list[str], options: dict[str, Any]) -> Source:
    from invmeas.io.reading import read  # pandas is slow to import

    recording = read(path, **{key: options[key] for key in READING if key in options})
    paths = path if isinstance(path, list) else [path]
    return Source(recording, ", ".join(Path(entry).name for entry in paths))


def _example(options: dict[str, Any]) -> Source:
    name = options.pop("example", None)
    if name not in EXAMPLES:
        raise InputError(f"give data.path=FILE, or data= one of {', '.join(EXAMPLES)}")
    takes = inspect.signature(EXAMPLES[name]).parameters
    if misplaced := [key for key in READING if key in options and key not in takes]:
        raise InputError(f"data.{misplaced[0]} is for reading a file: give data.path too")
    return EXAMPLES[name](**options)

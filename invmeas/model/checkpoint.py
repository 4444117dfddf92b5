"""Checkpoint files: plain values and tensors under a format version, written atomically."""

import io
import os
import secrets
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from invmeas.errors import InputError
from invmeas.model.migration import MIGRATIONS

NAME = "model.ckpt"
FORMAT = "invmeas"
VERSION = 2


def stamped(contents: dict[str, Any]) -> dict[str, Any]:
    """`contents` in plain values, under the format's name and version."""
    return {"format": FORMAT, "version": VERSION, **_plain(contents)}


def write(path: str | os.PathLike[str], contents: dict[str, Any]) -> None:
    """Replace `path` in one step, so that a crash at any moment leaves a whole file there."""
    path, buffer = Path(path).expanduser(), io.BytesIO()
    torch.save(stamped(contents), buffer)
    sibling = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with sibling.open("xb") as file:
            file.write(buffer.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        sibling.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        sibling.unlink(missing_ok=True)


def read(path: Path) -> dict[str, Any]:
    """The contents of one checkpoint. Nothing in the file can run."""
    data = io.BytesIO(path.read_bytes())
    try:
        if zipfile.ZipFile(data).testzip():  # PyTorch writes checksums, but reads past wrong ones
            raise zipfile.BadZipFile
        data.seek(0)
        contents = torch.load(data, map_location="cpu", weights_only=True)
    except Exception:  # the unpickler raises almost anything on a damaged file
        raise InputError(f"{path} is truncated, damaged or not an invmeas checkpoint") from None
    if not isinstance(contents, dict) or contents.get("format") != FORMAT:
        raise InputError(f"{path} is not an invmeas checkpoint")
    if contents.get("version") not in (*MIGRATIONS, VERSION):
        raise InputError(
            f"{path} has format version {contents.get('version')}, and this invmeas reads up to "
            f"{VERSION}: upgrade invmeas"
        )
    try:
        for version in range(contents["version"], VERSION):
            contents = MIGRATIONS[version](contents)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    return contents


def find(path: str | os.PathLike[str]) -> list[Path]:
    """The checkpoint at `path`, or in that run's folder, or those of that sweep's runs."""
    path = Path(path).expanduser()
    for single in (path, path / NAME):
        if single.is_file():
            return [single]
    if runs := sorted(path.glob(f"*/{NAME}"), key=lambda run: (len(str(run)), run)):
        return runs  # shorter names first, so that run 2 comes before run 10
    raise InputError(
        f"there is no checkpoint at {path}: give a {NAME}, or a run's or sweep's folder"
    )


def _plain(value: Any) -> Any:
    """`value` with Python's own numbers and strings for NumPy's, which a safe load refuses."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    return value

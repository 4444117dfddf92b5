"""From checkpoints back to models."""

import os
from pathlib import Path

from torch import nn

from invmeas.data.series import counted
from invmeas.errors import InputError
from invmeas.fitted.ensemble import Ensemble
from invmeas.fitted.model import Model
from invmeas.model import checkpoint


def load(path: str | os.PathLike[str], *, velocity: nn.Module | None = None) -> Model | Ensemble:
    """The model in a checkpoint or a run's folder, or the ensemble of a sweep's folder.

    A sweep's runs that were cut short or failed their verification are left out, unless all were.
    A velocity that was the user's own module is not stored as code: hand one back as `velocity`.
    """
    runs = [_members(file, velocity) for file in checkpoint.find(path)]
    sound = [run for run in runs if all(m.verdict and not m.verdict.failed for m in run)]
    members = [member for run in sound or runs for member in run]
    if len(runs) == len(members) == 1:
        return members[0]
    left_out = len(runs) - len(sound or runs)
    notes = [f"Left out {counted(left_out, 'unfinished or failed run')}."] if left_out else []
    return Ensemble(members, notes)


def _members(file: Path, velocity: nn.Module | None) -> list[Model]:
    contents = checkpoint.read(file)
    try:
        return [Model.from_state(state, velocity) for state in contents["members"]]
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = "is damaged" if velocity is None else "does not match the velocity handed back"
        raise InputError(f"{file} {cause}: {error}") from None

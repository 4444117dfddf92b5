"""What a run's checkpoint holds beside its model, and how an interrupted run starts again."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from invmeas.cli.folders import refuse_taken
from invmeas.cli.options import Options, overridden_keys
from invmeas.errors import InputError
from invmeas.fitted import Fitted
from invmeas.model import checkpoint
from invmeas.training import Journal


@dataclass
class Run:
    """A fit in its folder."""

    options: Options
    folder: Path
    journal: Journal = field(default_factory=Journal)  # the stages that are finished
    fingerprint: str | None = None  # of the data that they were fitted to
    owns_folder: bool = False  # the checkpoint in `folder` is this fit's own

    @staticmethod
    def resumed(asked: Options, folder: Path) -> "Run":
        """The run at `asked.resume`, with its own options. Only its data may have moved."""
        file, *others = checkpoint.find(str(asked.resume))
        if others:
            raise InputError(f"{asked.resume} is a sweep: resume each of its runs by its folder")
        contents = checkpoint.read(file)
        if "journal" not in contents:
            raise InputError(f"{file} is a finished fit; init= starts a new one from it")
        if contents["journal"] is None:
            raise InputError(f"{file} was left unfinished by an earlier version: go on with init=")
        try:
            options, fingerprint = Options(**contents["options"]), contents["fingerprint"]
        except (KeyError, TypeError) as error:
            raise InputError(f"{file} is damaged: {error}") from None
        before, now = options.flat(), asked.flat()
        for key in overridden_keys():
            if key.startswith("trainer"):
                options = replace(options, trainer=asked.trainer)
            elif key == "data.path":
                options = replace(options, data=options.data | {"path": asked.data["path"]})
            elif _differs(key, options, asked):
                raise InputError(
                    f"{key} differs from the interrupted fit's ({before.get(key)} against "
                    f"{now.get(key)}): leave it out, or start a new fit with init="
                )
        in_place = file.parent.resolve() == folder.resolve() and file.name == checkpoint.NAME
        return Run(options, folder, Journal(contents["journal"]), fingerprint, in_place)

    def save(self, model: Fitted, finished: bool = False) -> None:
        if not self.owns_folder:  # another run may have come since this one started
            refuse_taken(self.folder, "hydra.run.dir")
        contents: dict[str, Any] = {
            "members": [member.state() for member in model.members],
            "options": asdict(self.options),
        }
        if not finished:
            contents |= {"journal": self.journal.entries, "fingerprint": self.fingerprint}
        checkpoint.write(self.folder / checkpoint.NAME, contents)
        self.owns_folder = True


def _differs(key: str, before: Options, now: Options) -> bool:
    """Whether the value at a dotted `key` has changed."""
    if key == "resume":
        return False
    values: list[Any] = [asdict(before), asdict(now)]
    for part in key.split("."):
        values = [value.get(part) if isinstance(value, dict) else value for value in values]
    return bool(values[0] != values[1])

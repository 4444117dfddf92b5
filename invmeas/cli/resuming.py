"""What a run's checkpoint holds beside its model, and how an interrupted run starts again."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from invmeas.cli.folders import refuse_taken
from invmeas.cli.options import Options, overridden_keys
from invmeas.cli.parts import is_inert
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
        """The run at the key `resume`, with its own options. Only its data may have moved."""
        file, *others = checkpoint.find(asked["resume"])
        if others:
            raise InputError(f"{asked['resume']} is a sweep: resume each of its runs by its folder")
        contents = checkpoint.read(file)
        if "journal" not in contents:
            raise InputError(f"{file} is a finished fit; init= starts a new one from it")
        if contents["journal"] is None:
            raise InputError(f"{file} was left unfinished by an earlier version: go on with init=")
        if "options" not in contents:
            raise InputError(f"{file} is a Trainer's own: resume it with ckpt_path=, or use init=")
        try:
            stored = Options(contents["options"], contents["choices"])
            options, fingerprint = _carried_on(stored, asked), contents["fingerprint"]
        except (KeyError, TypeError) as error:
            raise InputError(f"{file} is damaged: {error}") from None
        in_place = file.parent.resolve() == folder.resolve() and file.name == checkpoint.NAME
        return Run(options, folder, Journal(contents["journal"]), fingerprint, in_place)

    @staticmethod
    def requeued(options: Options, folder: Path) -> "Run":
        """A sweep's job that is started again, with the same options, after it lost its node."""
        contents = checkpoint.read(folder / checkpoint.NAME)
        if contents.get("options") != options.values or "journal" not in contents:
            return Run(options, folder)  # which refuses to overwrite another run
        return Run(options, folder, Journal(contents["journal"]), contents["fingerprint"], True)

    def save(self, model: Fitted, finished: bool = False) -> None:
        if not self.owns_folder:  # another run may have come since this one started
            refuse_taken(self.folder, "hydra.run.dir")
        contents: dict[str, Any] = {
            "members": [member.state() for member in model.members],
            "options": self.options.values,
            "choices": self.options.choices,
        }
        if not finished:
            contents |= {"journal": self.journal.entries, "fingerprint": self.fingerprint}
        checkpoint.write(self.folder / checkpoint.NAME, contents)
        self.owns_folder = True


def _carried_on(stored: Options, asked: Options) -> Options:
    """The `stored` options, with what a resumed fit takes from its own command line.

    A checkpoint is data. A part of the user's own is built only if the command names it again.
    """
    values = asked.values | stored.values | {key: asked[key] for key in ("callbacks", "logger")}
    for key in overridden_keys():
        if key.startswith(("trainer", "accelerator")):
            values |= {key: asked[key] for key in ("trainer", "accelerator")}
        elif key == "data.path":
            values["data"] = values["data"] | {"path": asked["data"]["path"]}
        elif key != "resume" and (before := _at(values, key)) != (now := _at(asked.values, key)):
            raise InputError(
                f"{key} differs from the interrupted fit's ({before} against {now}): leave it "
                "out, or start a new fit with init="
            )
    for key, value in values.items():
        if not is_inert(value) and value != asked.values.get(key):
            raise InputError(
                f"the interrupted fit's {key} is your own, and a checkpoint cannot ask for code to "
                f"be run: repeat the options that chose it, such as --config-dir and "
                f"{key}={stored.choices.get(key) or '...'}"
            )
    return replace(stored, values=values)


def _at(values: Any, key: str) -> Any:
    for part in key.split("."):
        values = values.get(part) if isinstance(values, dict) else values
    return values

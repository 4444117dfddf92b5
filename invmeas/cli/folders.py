"""What happens to a run's folder before Hydra writes to it, and to a sweep's at its end."""

import sys
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from invmeas.cli.failures import ERROR_FILE, FAILED, MISTAKE
from invmeas.errors import InputError

RESULTS = (
    *("model.ckpt", "metrics.json", "report.html"),
    *("forecast.csv", "forecast.png"),
    *("orbit.npy", "map.png"),
)


class Folders(Callback):
    """Hydra turns a callback's exceptions into warnings, so these hooks exit by themselves."""

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        hydra = config.hydra
        if config.get("resume"):
            earlier = Path(str(config.resume)).expanduser()
            earlier = earlier if earlier.is_dir() else earlier.parent
            chosen = any("hydra.run.dir=" in text for text in hydra.overrides.hydra)
            if not chosen or Path(hydra.run.dir).resolve() == earlier.resolve():
                # The fit is finished where it stands, and its first config stays on record.
                hydra.run.dir, hydra.output_subdir = str(earlier) if earlier.exists() else ".", None
                return
        _exit_if_taken(Path(hydra.run.dir), "hydra.run.dir", RESULTS)

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        patterns = ("summary.csv", *(f"*/{name}" for name in RESULTS))
        _exit_if_taken(Path(config.hydra.sweep.dir), "hydra.sweep.dir", patterns)

    def on_multirun_end(self, config: DictConfig, **details: Any) -> None:
        sweep = Path(config.hydra.sweep.dir)
        if details["config_name"] == "fit":
            from invmeas.cli.compare import summarise  # it needs PyTorch, which is slow to import

            try:
                print(summarise(sweep))
            except (InputError, OSError) as error:
                sys.exit(f"invmeas: no summary of the sweep: {error}")
        if failed := sorted(file.parent.name for file in sweep.glob(f"*/{ERROR_FILE}")):
            print(f"invmeas: these jobs of {sweep} failed: {', '.join(failed)}", file=sys.stderr)
            searched = config.hydra.runtime.choices["hydra/sweeper"] != "basic"
            if not (searched and len(failed) < len([*sweep.glob("*/.hydra")])):
                sys.exit(FAILED)  # a search expects to lose some of its trials


def refuse_taken(folder: Path, key: str, patterns: tuple[str, ...] = RESULTS) -> None:
    """Raise if `folder` holds results. `key` is the option that chooses another."""
    if found := [file for pattern in patterns for file in folder.glob(pattern)]:
        raise InputError(
            f"{found[0]} is an earlier run's result, and would be overwritten: choose another "
            f"{key}, or remove that run"
        )


def _exit_if_taken(folder: Path, key: str, patterns: tuple[str, ...]) -> None:
    try:
        refuse_taken(folder, key, patterns)
    except InputError as error:
        print(f"invmeas: {error}", file=sys.stderr)
        sys.exit(MISTAKE)

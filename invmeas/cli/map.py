"""`invmeas map`: build a map with a prescribed invariant density, and run its orbit."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

import invmeas
from invmeas.arrays import whole_number
from invmeas.errors import InputError
from invmeas.maps import InvariantMap, Rosenblatt, histogram_error
from invmeas.memory import require
from invmeas.report.maps import map_figure

_FEWEST_STEPS = 100  # below this, neither a histogram nor an exponent says anything
_BYTES_A_COORDINATE = 64  # of a step: the orbit, the independent draws and their histograms
_UNFILLED = 3  # an orbit misses its target if it errs this many times more than independent draws


def run(config: DictConfig, folder: Path) -> float:
    """Write `orbit.npy`, `metrics.json` and `map.png`, and return the orbit's histogram error."""
    invariant_map = build(config)
    target, steps = invariant_map.target, whole_number(config.steps, "steps")
    if steps < _FEWEST_STEPS:
        raise InputError(f"steps is {steps}, but at least {_FEWEST_STEPS} are needed")
    require(_BYTES_A_COORDINATE * target.dimension, steps, "steps")
    draws = target.inverse(np.random.default_rng(config.seed).random((steps, target.dimension)))
    start = draws[0] if config.start is None else np.ravel(config.start)
    if len(start) != target.dimension:
        raise InputError(f"start is {config.start}, but needs {target.dimension} coordinates")

    orbit = invariant_map.orbit(start, steps)
    exponents = invariant_map.lyapunov_spectrum(start, config.lyapunov_steps)
    metrics: dict[str, Any] = {
        "steps": steps,
        "start": start.tolist(),
        "histogram_error": histogram_error(target, orbit),
        "histogram_error_of_independent_draws": histogram_error(target, draws),
        "exponents": exponents.tolist(),
        "theoretical_exponents": invariant_map.exponents,
    }
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "orbit.npy", orbit)
    (folder / "metrics.json").write_text(json.dumps(metrics, indent=2), encoding="utf-8")
    map_figure(invariant_map, orbit, draws).savefig(folder / "map.png")
    print(_summary(metrics, folder))
    return metrics["histogram_error"]


def build(config: DictConfig) -> InvariantMap:
    """The map that the config's `target` and `uniform` describe."""
    return InvariantMap(_instantiate(config, "target"), _instantiate(config, "uniform"))


def fitted_target(path: str, order: list[int] | None) -> Rosenblatt:
    """The target of `target=model`: the stationary density of a saved fit."""
    return Rosenblatt.from_model(invmeas.load(path), order=order)


def _instantiate(config: DictConfig, group: str) -> Any:
    if missing := OmegaConf.missing_keys(config[group]):
        raise InputError(f"{', '.join(sorted(missing))} must be given")
    try:
        return instantiate(config[group], _convert_="all")
    except InstantiationException as error:  # Hydra wraps whatever a constructor raises
        raise InputError(f"{group}: {error.__cause__ or error}") from error


def _summary(metrics: dict[str, Any], folder: Path) -> str:
    error, chance = metrics["histogram_error"], metrics["histogram_error_of_independent_draws"]
    theory = metrics["theoretical_exponents"]
    lines = [
        f"Histogram error after {metrics['steps']:,} steps: {error:.4f} "
        f"(independent draws: {chance:.4f})",
        f"Largest Lyapunov exponent: {metrics['exponents'][0]:.6f}"
        + (f" (theory: {theory[0]:.6f})" if theory else ""),
        f"Wrote orbit.npy, metrics.json and map.png to {folder}",
    ]
    if error > _UNFILLED * chance:
        lines.insert(1, "The orbit does not fill the target: it is periodic, or mixes slowly.")
    return "\n".join(lines)

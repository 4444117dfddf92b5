"""`invmeas.fit`."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from invmeas.data import Observations, prepare
from invmeas.model import Ensemble, Fitted, Model, load
from invmeas.training.fitting import Fitting
from invmeas.training.recipe import Recipe
from invmeas.training.settings import Settings


def fit(
    samples: Any,
    times: Any = None,
    *,
    velocity: nn.Module | None = None,
    loss: str | None = None,
    diffusion: Any = None,
    sensor_noise: Any = None,
    known: Mapping[Any, str] | None = None,
    dimension: int | None = None,
    lag: float | None = None,
    period: float | None = None,
    members: int | None = None,
    bootstrap: bool = Settings.bootstrap,
    init: Fitted | str | os.PathLike[str] | None = None,
    seed: int = Settings.seed,
    names: Sequence[str] | None = None,
    recipe: str | Mapping[str, Any] | Recipe | None = None,
    optimizer: str | None = None,
    mesh: str | None = None,
    accelerator: str = Settings.accelerator,
) -> Model | Ensemble:
    """Learn dX = v(X) dt + sqrt(2 D) dW from a recording, in the recording's units and time.

    samples: (n,), (n, d), (records, n, d), a list of records, a DataFrame or a `Recording`. NaN
        is a gap.
    times: numbers or dates, shared or for each record. Without them, rows of several columns are
        unordered draws, and a single column is evenly spaced with step 1.
    velocity: `MLP()`, `Polynomial()`, `PiecewiseConstant()`, `Equations(...)`, or any module from
        states (n, d) to velocities (n, d). Left out, it is a polynomial if the data accept one,
        and otherwise a network.
    loss: the distance between densities: "kl" (the default), "js", "l2" or "w2".
    diffusion: a known number, vector or matrix, or the form to learn: "scalar", "diagonal",
        "full" (the default) or "state".
    sensor_noise: its known standard deviation, for all columns or for each. Left out, it is
        learned from timed samples.
    known: components that are not learned, as formulas: `{1: "x*(28 - z) - y"}`.
    dimension, lag: of the delay embedding, chosen from the data when left out.
    period: a rough period, which picks among the aliases of slow, even sampling.
    members: the size of an ensemble, whose members differ by seed and by a block bootstrap.
    bootstrap: fit one such resampling of the data, as a member of a sweep does.
    init: an earlier model or its checkpoint, to start from.
    names: of the columns, for formulas and reports.
    recipe: "default", "paper", or a mapping in the form of their YAML.
    optimizer: "gauss_newton", "lbfgs", "cg" or "adam". Left out, the first of them that suits.
    mesh: "box" (the default) or "voronoi".
    accelerator: "cpu" or "gpu".

    A model whose simulation disagrees with the data is returned with a warning, and with
    `verified` false.
    """
    if isinstance(init, str | os.PathLike):
        init = load(init, velocity=velocity)
    settings = Settings(
        velocity=velocity,
        loss=loss,
        diffusion=diffusion,
        sensor_noise=sensor_noise,
        known=known,
        period=period,
        members=members,
        bootstrap=bootstrap,
        init=init,
        seed=seed,
        recipe=recipe or Settings.recipe,
        optimizer=optimizer,
        mesh=mesh,
        accelerator=accelerator,
    )
    observations = observe(samples, times, dimension=dimension, lag=lag, names=names, init=init)
    model = Fitting(observations, settings).run()
    if not model.verified:
        warnings.warn(model.summary().splitlines()[0], stacklevel=2)
    return model


def observe(
    samples: Any,
    times: Any = None,
    *,
    dimension: int | None,
    lag: float | None,
    names: Sequence[str] | None = None,
    init: Fitted | None,
) -> Observations:
    """`prepare`, in the coordinates of `init` unless others are asked for."""
    if init is not None:
        embedding = init.members[0].provenance.embedding
        dimension = dimension or len(init.names)
        lag = lag or (embedding.lag if embedding else None)
    return prepare(samples, times, dimension=dimension, lag=lag, names=names)

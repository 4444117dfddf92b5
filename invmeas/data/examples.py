"""The built-in recordings. All are synthetic but the temperatures."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from invmeas.data.inputs import default_names
from invmeas.dynamics import Field, Integrator, normal_like, systems
from invmeas.errors import InputError
from invmeas.io.recording import Recording

RECORD_LENGTH = 25  # samples in each record; short paths are integrated all at once, which is fast
THRUSTER_PERIOD = 5e-5  # seconds, roughly
THRUSTER_RECORD = 15  # periods
DIGITISER_LEVELS, DIGITISER_STEP = 256, 1 / 64  # of the thruster's current


@dataclass(frozen=True, eq=False)
class Source:
    """A recording, and what is known about it. A synthetic one may know its true `field` and D."""

    recording: Recording
    title: str
    synthetic: bool = False
    time_unit: str | None = None
    field: Field | None = None
    diffusion: float | None = None


@dataclass(frozen=True)
class Sampling:
    """How a system is run and observed.

    Steps between samples are uniform within `spacing` (1 ± `jitter`). `forcing` is the true D, and
    `sensor_noise` the standard deviation added to each value.
    """

    samples: int
    spacing: float
    forcing: float
    jitter: float = 0.0
    sensor_noise: float = 0.0
    timed: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("samples", "spacing", "forcing", "jitter", "sensor_noise", "seed"):
            value, kind = getattr(self, name), int if name in ("samples", "seed") else int | float
            if not (isinstance(value, kind) and 0 <= value < math.inf):
                whole = "whole " if kind is int else ""
                raise InputError(f"data.{name} is a {whole}number from 0, not {value!r}")
        if not (self.samples and self.spacing and self.jitter < 1):
            raise InputError(
                "data.samples and data.spacing must exceed 0, and data.jitter be under 1"
            )


def van_der_pol(**sampling: Any) -> Source:
    """About three samples a turn, at uneven times. The keywords are those of `Sampling`."""
    usual = Sampling(samples=4000, spacing=2.0, forcing=0.02, jitter=0.75, sensor_noise=0.03)
    chosen = replace(usual, **sampling)
    # Strong forcing carries paths far out, where the damping is stiff.
    step = 0.1 / float(np.clip(30 * chosen.forcing, 1, 20))
    system = _System(systems.van_der_pol, start=(2.0, 0.0), settling=10.0, step=step)
    return _synthetic("Van der Pol oscillator", system, chosen)


def lorenz63(**sampling: Any) -> Source:
    """The chaotic attractor at its usual parameters. The keywords are those of `Sampling`."""
    usual = Sampling(samples=50_000, spacing=0.1, forcing=2.0)
    system = _System(systems.lorenz63, start=(0.0, 0.0, 20.0), settling=4.0, step=0.02)
    return _synthetic("Lorenz-63 system", system, replace(usual, **sampling))


def lorenz96(coordinates: int = 5, **sampling: Any) -> Source:
    """A chaotic ring of `coordinates` values. The other keywords are those of `Sampling`."""
    if not isinstance(coordinates, int) or coordinates < 4:
        raise InputError(f"data.coordinates is a whole number from 4, not {coordinates!r}")
    usual = Sampling(samples=10_000, spacing=0.1, forcing=0.5)
    system = _System(systems.lorenz96, start=(2.0,) * coordinates, settling=6.0, step=0.025)
    return _synthetic("Lorenz-96 ring", system, replace(usual, **sampling))


def thruster(
    periods: float = 120,
    spacing: float = 1.25e-6,
    forcing: float = 10.0,
    sensor_noise: float = 0.02,
    seed: int = 0,
) -> Source:
    """The ion current over its equilibrium value, through an 8-bit digitiser.

    `forcing` is the D of the current's logarithm, per second.
    """
    sampling = Sampling(1, spacing, forcing, sensor_noise=sensor_noise, seed=seed)  # checks them
    if not (isinstance(periods, int | float) and 0 < periods < math.inf):
        raise InputError(f"data.periods is a positive number, not {periods!r}")
    records = math.ceil(periods / THRUSTER_RECORD)
    length = math.ceil(periods / records * THRUSTER_PERIOD / spacing)
    system = _System(
        systems.thruster, start=(0.93, 1.13), settling=THRUSTER_PERIOD, step=1.25e-6, forced=(0, 1)
    )
    generator = torch.Generator().manual_seed(seed)
    states, times = system.run(records, length, sampling, generator)
    current = states[..., 1:].exp()
    current += sensor_noise * normal_like(current, generator)
    current = DIGITISER_STEP * (current / DIGITISER_STEP).round().clamp(0, DIGITISER_LEVELS - 1)
    title = "Synthetic thruster current"
    recording = Recording(list(current.numpy()), list(times.numpy()), ("current",), (_note(title),))
    return Source(recording, title, synthetic=True, time_unit="s")


def temperature(resample: str | None = None) -> Source:
    """Monthly means of the Pacific's surface off Peru, 1950 to 2010, in degrees Celsius."""
    from invmeas.io.reading import read  # pandas is slow to import

    recording = read(Path(__file__).with_name("nino12.csv"), resample=resample)
    credit = "Measured by NOAA (ERSST.V3B, public domain), as the statsmodels package carries it."
    return Source(
        replace(recording, notes=(credit, *recording.notes)), "Nino 1+2 sea-surface temperature"
    )


EXAMPLES: dict[str, Callable[..., Source]] = {
    example.__name__: example
    for example in (van_der_pol, lorenz63, lorenz96, thruster, temperature)
}


@dataclass(frozen=True)
class _System:
    """A field, and how to integrate it."""

    field: Field
    start: tuple[float, ...]
    settling: float  # the time in which a path forgets `start`
    step: float
    forced: tuple[int, ...] = (1,)  # 1 where noise drives a coordinate, else 0; one entry for all

    def run(
        self, records: int, length: int, sampling: Sampling, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """States (records, length, d) and their times (records, length)."""
        state = torch.tensor(self.start, dtype=torch.float64).expand(records, -1)
        strength = (2 * sampling.forcing) ** 0.5 * state.new_tensor(self.forced)
        chance = torch.rand(records, length, generator=generator, dtype=torch.float64)
        gaps = sampling.spacing * (1 + sampling.jitter * (2 * chance - 1))
        gaps[:, 0] = self.settling * (1 + 2 * chance[:, 0])  # which spreads the paths' phases
        integrator = Integrator(self.field, lambda x: strength * normal_like(x, generator))
        states = []
        for gap in gaps.T:
            state = integrator.advance(state, gap[:, None], self.step)
            states.append(state)
        if not state.isfinite().all():
            raise InputError(f"the system blows up under data.forcing={sampling.forcing}: lower it")
        gaps[:, 0] = 0
        return torch.stack(states, 1), gaps.cumsum(1)


def _synthetic(name: str, system: _System, sampling: Sampling) -> Source:
    generator, title = torch.Generator().manual_seed(sampling.seed), f"Synthetic {name}"
    records = math.ceil(sampling.samples / RECORD_LENGTH)
    states, times = system.run(records, RECORD_LENGTH, sampling, generator)
    states += sampling.sensor_noise * normal_like(states, generator)
    rows, stamps = (x.flatten(0, 1)[: sampling.samples].numpy() for x in (states, times))
    recording = Recording(rows, None, default_names(rows.shape[1]), (_note(title),))
    if sampling.timed:
        joins = np.arange(RECORD_LENGTH, len(rows), RECORD_LENGTH)
        recording = replace(
            recording, samples=np.split(rows, joins), times=[*np.split(stamps, joins)]
        )
    return Source(recording, title, synthetic=True, field=system.field, diffusion=sampling.forcing)


def _note(title: str) -> str:
    return f"{title}: a built-in example. data.path=FILE fits your own recording."

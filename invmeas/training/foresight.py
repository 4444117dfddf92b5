"""How well a model's simulations foretell its own data, some way ahead."""

import torch

from invmeas.dynamics import SDE, advance, by_columns, normal_like
from invmeas.objectives import Dataset

LEADS = (1, 2, 4, 8, 16)  # in units of the record's memory
ORIGINS, PATHS = 400, 4  # for each lead, and from each origin
MOST_STEPS = 400


@torch.no_grad()
def forecast_error(sde: SDE, dataset: Dataset) -> float:
    """The measured channels' CRPS, E|X - y| - E|X - X'| / 2, as a geometric mean over leads."""
    generator, drift = dataset.generator(), sde.bind(torch.float32)
    noise, sensor_noise = sde.noise(generator), sde.sensor().sqrt()
    step, scores = sde.time_step(dataset.draw(1000)), []
    for lead in LEADS:
        earlier, later, gaps = dataset.pairs(lead * dataset.memory, ORIGINS)
        if not len(gaps):
            break
        start, spans = by_columns(earlier.float().repeat(PATHS, 1)), gaps.repeat(PATHS)[:, None]
        ends = advance(drift, start, spans, max(step, float(gaps.max()) / MOST_STEPS), noise)
        seen = (ends + sensor_noise * normal_like(ends, generator)).unflatten(0, (PATHS, -1))
        score = (seen - later).abs() - (seen - seen.roll(1, 0)).abs() / 2
        scores.append(score[..., : sde.channels].mean())
    return float(torch.stack(scores).log().mean().exp()) if scores else 1.0

"""`metrics.json`: flat, with the same keys for every fit, and null where one does not apply."""

import math
from typing import Any

import numpy as np
import torch

from invmeas.cli.options import Options
from invmeas.data import dominant_period
from invmeas.data.series import thin
from invmeas.report.fit import Findings
from invmeas.training import Settings

#: What runs are ranked by, where they have it. Lower is better.
SCORES = (
    *("excess", "distribution_gap", "correlation_gap"),
    *("field_error", "field_error_rescaled", "holdout_crps", "fit_seconds"),
)


def fit_metrics(findings: Findings, options: Options, settings: Settings) -> dict[str, Any]:
    model, data, source = findings.model, findings.observations, findings.source
    verdict, last = model.verdict, findings.stages[-1]
    kinds = {member.sde.blueprint()["velocity"] or "own" for member in model.members}
    metrics = {
        "verified": model.verified,
        "verdict": verdict and verdict.outcome,
        "excess": verdict and verdict.excess,
        "distribution_gap": verdict and verdict.gap("distribution"),
        "correlation_gap": verdict and verdict.gap("correlation"),
        "undetermined": ",".join(sorted(model.undetermined)),
        "experiment": options.experiment,
        "data": source.title,
        "synthetic": source.synthetic,
        "samples": len(data.states),
        "dimension": len(model.names),
        "lag": data.embedding.lag if data.embedding else None,
        "spacing": data.spacing,
        "time_unit": findings.time_unit,
        "velocity": ",".join(sorted(kinds)),
        "loss": options.choices["loss"],
        "optimizer": last["optimizer"],
        "recipe": options.recipe_name,
        "seed": settings.seed,
        "members": len(model.members),
        "stages": len(findings.stages),
        "rounds": sum(stage["rounds"] for stage in findings.stages),
        "final_loss": sum(last["terms"].values()),
        "period": model.period,
        "frequency_hz": findings.hertz,
        "data_period": dominant_period(data.series)
        if model.period and len(data.channels) == 1
        else None,
        "diffusion": float(model.diffusion.diagonal().mean()) if model.clocked else None,
        "sensor_noise": float(model.sensor_noise.mean()),
        **findings.physics.metrics(),
        **_errors_against_truth(findings),
        **_holdout(findings),
    }
    return {
        k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in metrics.items()
    }


def _errors_against_truth(findings: Findings) -> dict[str, float | None]:
    """Relative errors against a built-in system's truth: rms over the data, of learned components.

    The rescaled error is that of the best positive multiple, which forgives a wrong time scale.
    """
    model, source, data = findings.model, findings.source, findings.observations
    errors = dict.fromkeys(("field_error", "field_error_rescaled", "diffusion_error"))
    if source.field is None or data.embedding:
        return errors
    points, learned = torch.tensor(thin(data.states, 5000)), model.members[0].sde.learned
    fitted, true = (f(points)[:, learned].flatten() for f in (model.velocity, source.field))
    factor = (fitted @ true / (fitted @ fitted)).clamp(min=0)
    errors["field_error"] = float((fitted - true).norm() / true.norm())
    errors["field_error_rescaled"] = float((factor * fitted - true).norm() / true.norm())
    if source.diffusion:
        matrix = source.diffusion * np.eye(len(data.names))
        gap = np.linalg.norm(model.diffusion - matrix) / np.linalg.norm(matrix)
        errors["diffusion_error"] = float(gap)
    return errors


def _holdout(findings: Findings) -> dict[str, float | None]:
    scores, metrics = findings.skill.scores if findings.skill else {}, {}
    for name in ("model", "histogram", "autoregression"):
        suffix, score = "" if name == "model" else f"_{name}", scores.get(name)
        metrics[f"holdout_crps{suffix}"] = score.crps if score else None
        metrics[f"holdout_coverage{suffix}"] = score.coverage if score else None
    return metrics

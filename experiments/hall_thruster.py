"""A synthetic thruster's current in delay and in hidden coordinates, from two records."""

import pandas as pd

from experiments.lab import Lab, print_jobs

EXPERIMENT = "experiment=hall_thruster"


def run(lab: Lab) -> None:
    jobs = pd.concat(_fits(lab, periods) for periods in ((6,) if lab.quick else (120, 6)))
    jobs["fitted_Hz"] = jobs["frequency_hz"]
    jobs["frequency_error"] = jobs["fitted_Hz"] / jobs["signal_Hz"] - 1
    formats = {"fitted_Hz": ",.0f", "signal_Hz": ",.0f", "frequency_error": "+.2%"}
    print_jobs(jobs, ["periods", "coordinates", "velocity", *formats], **formats)


def _fits(lab: Lab, periods: int) -> pd.DataFrame:
    fixed = [EXPERIMENT, f"data.periods={periods}"]
    delay = lab.sweep(f"delay_{periods}", fixed, {"velocity": ["polynomial", "mlp", "piecewise"]})
    hidden = lab.sweep(f"hidden_{periods}", [*fixed, "lag=null"], {})
    jobs = pd.concat([delay.assign(coordinates="delay"), hidden.assign(coordinates="hidden")])
    return jobs.assign(periods=periods, signal_Hz=1 / delay["data_period"].median())

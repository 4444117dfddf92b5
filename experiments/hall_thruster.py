"""A synthetic thruster's current in two delay coordinates, from a long and a very short record."""

import pandas as pd

from experiments.lab import Lab, print_jobs


def run(lab: Lab) -> None:
    velocities = {"velocity": ["polynomial", "mlp", "piecewise"]}
    jobs = pd.concat(
        lab.sweep(f"periods_{n}", ["experiment=hall_thruster"], {"data.periods": [n], **velocities})
        for n in ((6,) if lab.quick else (120, 6))
    )
    jobs["fitted_Hz"], jobs["signal_Hz"] = jobs["frequency_hz"], 1 / jobs["data_period"]
    jobs["frequency_error"] = jobs["fitted_Hz"] / jobs["signal_Hz"] - 1
    formats = {"fitted_Hz": ",.0f", "signal_Hz": ",.0f", "frequency_error": "+.2%"}
    print_jobs(jobs, ["data.periods", "velocity", *formats, "excess"], **formats)

"""The first component of Lorenz-63 from untimed samples, with the other two known."""

import pandas as pd

import invmeas
from experiments.lab import Lab, print_jobs

SIGMA = (
    "velocity=equations",
    "velocity.formulas=['sigma*(y - x)']",
    "velocity.parameters={sigma:5}",
)


def run(lab: Lab) -> None:
    fixed = ["experiment=lorenz63", *(["data.samples=1000"] if lab.quick else [])]
    cubic = lab.sweep("polynomial", [*fixed, "velocity=polynomial"], {})
    named = lab.sweep("sigma", [*fixed, *SIGMA], {})
    paper = lab.sweep("paper", [*fixed, "velocity=polynomial", "recipe=paper"], {})
    network = lab.sweep("mlp", [*fixed, "velocity=mlp"], {})
    everything = pd.concat([cubic, named, network, paper])
    print_jobs(everything, ["recipe", "velocity", "field_error"])
    for jobs in (cubic, named):
        print(f"```\n{invmeas.load(jobs['folder'][0]).equations()}\n```\n")

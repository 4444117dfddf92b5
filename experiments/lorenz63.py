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
    free = lab.sweep("free", fixed, {"velocity": ["polynomial", "mlp"]})
    named = lab.sweep("sigma", [*fixed, *SIGMA], {})
    paper = lab.sweep("paper", [*fixed, "recipe=paper"], {"velocity": ["polynomial"]})
    print_jobs(pd.concat([free, named, paper]), ["recipe", "velocity", "field_error", "excess"])
    for jobs in (free, named):
        print(f"```\n{invmeas.load(jobs['folder'][0]).equations()}\n```\n")

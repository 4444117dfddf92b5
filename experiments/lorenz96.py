"""Every component of a chaotic ring, in more coordinates than a mesh can hold."""

from experiments.lab import Lab, print_jobs


def run(lab: Lab) -> None:
    varied = {"data.coordinates": [5, 10]}
    jobs = lab.sweep("coordinates", ["experiment=lorenz96"], varied)
    print_jobs(jobs, [*varied, "field_error", "diffusion_error"])

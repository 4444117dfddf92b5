"""The README's picture: slow and noisy samples, the model learned from them, and its forecast."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm

import invmeas
from experiments.lab import Lab, print_jobs
from experiments.output import save
from experiments.truth import record
from invmeas.data import examples
from invmeas.dynamics.systems import van_der_pol
from invmeas.fitted import Fitted
from invmeas.report.canvas import DATA, FAINT, MODEL, label, panels

SAMPLES, FORCING, SENSOR_NOISE = 2000, 0.02, 0.1
VIEW = [(-3.0, 3.0), (-3.6, 3.6)]
INK = "#30363d"


def run(lab: Lab) -> None:
    data = {"samples": SAMPLES, "forcing": FORCING, "sensor_noise": SENSOR_NOISE}
    jobs = lab.sweep("fit", [f"data.{key}={value}" for key, value in data.items()], {})
    print_jobs(jobs, ["velocity", "field_error", "diffusion_error", "sensor_noise"])
    model = invmeas.load(jobs["folder"][0])
    figure, [[samples, flow, fan]] = panels(1, 3, 3.5)
    for axes, left, width in ((samples, 0.045, 0.245), (flow, 0.325, 0.245), (fan, 0.625, 0.365)):
        axes.set_position((left, 0.13, width, 0.77))
    _draw_samples(samples, list(examples.van_der_pol(**data).recording.samples))
    _draw_flow(flow, model)
    _draw_forecast(fan, model)
    for axes in (samples, flow):
        axes.set(xlim=VIEW[0], ylim=VIEW[1])
    save(figure, lab.figures / "headline.png", dpi=140, colours=255)


def _draw_samples(axes: Axes, records: list[np.ndarray]) -> None:
    axes.plot(*np.concatenate(records).T, ".", color=DATA, markersize=3, alpha=0.4, mew=0)
    axes.plot(*records[0][:8].T, "o-", color=INK, linewidth=0.7, markersize=4.5, mfc="white")
    label(axes, "x", "y", "Slow, noisy samples (synthetic)")


def _draw_flow(axes: Axes, model: Fitted) -> None:
    mass = model.density(invmeas.Grid(VIEW, (240, 240))).mass
    shades = LinearSegmentedColormap.from_list("density", ["white", "#f6b98a", MODEL])
    extent = (*VIEW[0], *VIEW[1])
    axes.imshow(mass.T, shades, PowerNorm(0.6), aspect="auto", origin="lower", extent=extent)
    x, y = np.meshgrid(*(np.linspace(low, high, 60) for low, high in VIEW))
    u, v = model.velocity(np.stack([x, y], axis=-1)).transpose(2, 0, 1)
    axes.streamplot(x, y, u, v, density=0.9, linewidth=0.5, color=INK, arrowsize=0.6)
    label(axes, "x", title="The learned flow and its density")


def _draw_forecast(axes: Axes, model: Fitted) -> None:
    """From a path that the fit has not seen."""
    times = np.arange(-100, 251) / 10
    [path] = record(van_der_pol, 1, times, FORCING, sensor_noise=0)
    seen, ahead = [0, 22, 33, 62, 79, 100], times > 0
    history = path[seen] + SENSOR_NOISE * np.random.default_rng(0).normal(size=(len(seen), 2))
    forecast = model.forecast(history, times[ahead], times[seen])
    for share, alpha in ((0.9, 0.25), (0.5, 0.55)):
        low, high = forecast.quantile([0.5 - share / 2, 0.5 + share / 2])[:, 0].T
        axes.fill_between(
            times[ahead], low, high, color=MODEL, alpha=alpha, lw=0, label=f"{share:.0%} band"
        )
    axes.axvline(0, ymax=0.88, color=FAINT, linewidth=0.7, linestyle=":")
    axes.plot(times, path[:, 0], color=INK, linewidth=0.7, label="truth")
    axes.plot(times[seen], history[:, 0], "o", color=DATA, markersize=5, label="samples")
    axes.set(xlim=(times[0] - 0.5, times[-1]), ylim=(-2.7, 3.4))
    axes.legend(frameon=False, fontsize=8, ncols=4, loc="upper center", handlelength=1.2)
    label(axes, "time", "x", "Its forecast of a new recording")

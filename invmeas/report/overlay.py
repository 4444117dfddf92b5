"""Several models in one figure: their densities, their flows and their spectra."""

from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from invmeas.analysis.physical import Physical
from invmeas.errors import InvmeasError
from invmeas.report.canvas import FAINT, label, panels

SAMPLES, BINS = 8000, 40  # for a density
STARTS, STEPS = 8, 40  # of the paths without noise
FREQUENCIES = 120


def overlays(models: Mapping[str, Physical]) -> Iterator[Figure]:
    """One figure for each set of coordinates that two or more of the labelled `models` share.

    Only models that have a long-run distribution and need no inputs can be drawn without data.
    """
    groups: dict[tuple[str, ...], dict[str, Physical]] = {}
    for name, model in models.items():
        if model.stationary and not model.members[0].sde.layout.drivers:
            groups.setdefault(model.names, {})[name] = model
    return (_overlay(group) for group in groups.values() if len(group) > 1)


def _overlay(models: Mapping[str, Physical]) -> Figure:
    figure, [[density, flow, spectrum]] = panels(1, 3, 4.2)
    figure.subplots_adjust(bottom=0.26)
    samples = [model.typical_states(SAMPLES, seed=0) for model in models.values()]
    low, high = np.quantile(np.concatenate(samples)[:, 0], [0.001, 0.999])
    edges = np.linspace(low, high, BINS + 1)
    best, colours = next(iter(models.values())), [f"C{index}" for index in range(len(models))]
    for model, states, colour in zip(models.values(), samples, colours, strict=True):
        heights = np.histogram(states[:, 0], edges)[0] / len(states) / np.diff(edges)
        density.plot((edges[:-1] + edges[1:]) / 2, heights, color=colour, linewidth=1.2)
        _draw_flow(flow, model, edges, samples[0][:STARTS], colour)
    _draw_spectra(spectrum, list(models.values()), colours)
    first, *others = best.names
    label(density, first, "density", "Stationary density")
    label(flow, first, others[0] if others else "velocity", "Flow without noise")
    label(spectrum, "frequency", f"power of {first}", "Spectrum, where the time scale is known")
    handles = [Line2D([], [], color=colour) for colour in colours]
    legend = figure.legend(handles, list(models), loc="lower center", ncols=3, frameon=False)
    for text in legend.get_texts():
        text.set(parse_math=False, fontsize=8)
    return figure


def _draw_flow(
    axes: Axes, model: Physical, line: np.ndarray, starts: np.ndarray, colour: str
) -> None:
    """The velocity along a `line`, or in more coordinates the paths from the same `starts`."""
    if len(model.names) == 1:
        axes.axhline(0, color=FAINT, linewidth=0.7)
        axes.plot(line, model.velocity(line), color=colour, linewidth=1.2)
        return
    times = np.linspace(0, 2 / float(model.members[0].sde.rate), STEPS)  # a third of a period
    paths = model.simulate(starts, times, noise=False)
    axes.plot(paths[..., 0], paths[..., 1], color=colour, linewidth=0.9)
    axes.plot(starts[:, 0], starts[:, 1], ".", color=FAINT)


def _draw_spectra(axes: Axes, models: list[Physical], colours: list[str]) -> None:
    """Over three decades about the first model's own rate. One that has no spectrum is left out."""
    timed = [pair for pair in zip(models, colours, strict=True) if pair[0].clocked]
    for model, colour in timed:
        centre = float(timed[0][0].members[0].sde.rate) / (2 * np.pi)
        frequencies = centre * np.logspace(-1.7, 1.3, FREQUENCIES)
        try:
            power = np.asarray(model.spectrum(frequencies).value)[:, 0]
        except InvmeasError:
            continue
        axes.loglog(frequencies, power, color=colour, linewidth=1.2)

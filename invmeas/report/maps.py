"""Figures of an invariant map: the map itself, and its orbit against the target."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from invmeas.maps import InvariantMap, Rosenblatt

_TAIL = 1e-4  # mass left outside the axes at each end
_PIXELS = 192


def map_figure(invariant_map: InvariantMap, orbit: np.ndarray, draws: np.ndarray) -> Figure:
    """The figure for an `(n, d)` orbit. `draws` are independent samples of the same target."""
    figure = Figure(layout="constrained")
    limits = np.quantile(draws, [_TAIL, 1 - _TAIL], axis=0).T
    if invariant_map.dimension == 1:
        figure.set_size_inches(8, 3.6)
        graph, histogram = figure.subplots(1, 2)
        draw_graph(graph, invariant_map, limits[0])
        draw_histogram(histogram, invariant_map.target, orbit, limits[0])
    elif invariant_map.dimension == 2:
        _draw_plane(figure, invariant_map, orbit, limits)
    else:
        _draw_space(figure, orbit, draws, limits)
    return figure


def draw_graph(axes: Axes, invariant_map: InvariantMap, limits: np.ndarray) -> None:
    """A map of the line, in dots so that its jumps stay open."""
    x = np.linspace(limits[0], limits[1], 4001)
    axes.plot(x, invariant_map(x), ".", markersize=1)
    axes.set(xlabel="$x$", ylabel="$M(x)$")


def draw_histogram(axes: Axes, target: Rosenblatt, orbit: np.ndarray, limits: np.ndarray) -> None:
    """An orbit on the line against the target's mass in the same bins."""
    counts, edges = np.histogram(orbit, bins=100, range=tuple(limits))
    axes.stairs(counts / len(orbit) / np.diff(edges), edges, fill=True, alpha=0.5, label="orbit")
    centres = (edges[:-1] + edges[1:]) / 2
    axes.plot(centres, np.diff(target(edges)) / np.diff(edges), "k", linewidth=1, label="target")
    axes.set(xlabel="$x$", ylabel="density")
    axes.legend(frameon=False)


def draw_visits(axes: Axes, points: np.ndarray, limits: np.ndarray, title: str) -> None:
    """A grey picture of how often the first two coordinates visit each pixel."""
    pixels = int(np.clip(np.sqrt(len(points)) / 5, 16, _PIXELS))
    counts, _ = np.histogramdd(points[:, :2], bins=pixels, range=limits[:2].tolist())
    _draw_field(axes, counts, limits[:2], title, "gray")


def _draw_field(axes: Axes, values: np.ndarray, limits: np.ndarray, title: str, cmap: str) -> None:
    extent, black = tuple(limits.flat), 0 if cmap == "gray" else None
    axes.imshow(values.T, cmap, vmin=black, origin="lower", extent=extent, aspect="auto")
    axes.set_title(title)


def _pixel_centres(limits: np.ndarray) -> np.ndarray:
    centres = (np.indices((_PIXELS, _PIXELS)).transpose(1, 2, 0) + 0.5) / _PIXELS
    return limits[:, 0] + centres * (limits[:, 1] - limits[:, 0])


def _draw_plane(
    figure: Figure, invariant_map: InvariantMap, orbit: np.ndarray, limits: np.ndarray
) -> None:
    figure.set_size_inches(12, 6)
    columns = figure.subplots(2, 4).T
    target, square = invariant_map.target, np.array([[0.0, 1.0]] * 2)
    _draw_field(columns[0, 0], target.density(_pixel_centres(limits)), limits, "target", "gray")
    draw_visits(columns[0, 1], orbit, limits, "orbit")
    maps: list[tuple[str, Callable, np.ndarray]] = [
        ("M", invariant_map, limits),
        ("R", target, limits),
        ("R^{-1}", target.inverse, square),
    ]
    for column, (name, function, domain) in zip(columns[1:], maps, strict=True):
        images = function(_pixel_centres(domain))
        for k, axes in enumerate(column):
            _draw_field(axes, images[..., k], domain, f"${name}_{k}$", "viridis")


def _draw_space(figure: Figure, orbit: np.ndarray, draws: np.ndarray, limits: np.ndarray) -> None:
    figure.set_size_inches(8, 7)
    pictures, matrices = figure.subplots(2, 2)
    for k, (name, points) in enumerate([("independent draws", draws), ("orbit", orbit)]):
        draw_visits(pictures[k], points, limits, f"{name}: $x_0$, $x_1$")
        with np.errstate(invalid="ignore"):  # a coordinate at rest has no correlation
            shown = matrices[k].imshow(np.corrcoef(points.T), vmin=-1, vmax=1, cmap="RdBu_r")
        matrices[k].set_title(f"{name}: correlations")
    figure.colorbar(shown, ax=matrices)

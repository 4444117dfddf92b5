"""The style that figures share, and their rendering to pixels."""

import io
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

DATA, MODEL, FAINT = "#1f5f99", "#d1571f", "#8a929b"
WIDTH = 11.0  # inches


@dataclass(frozen=True, eq=False)
class Picture:
    pixels: np.ndarray  # (height, width, 3)

    def png(self) -> bytes:
        buffer = io.BytesIO()
        Image.fromarray(self.pixels).save(buffer, "png", compress_level=3)
        return buffer.getvalue()


def panels(
    rows: int, columns: int, height: float, **shared: bool | str
) -> tuple[Figure, np.ndarray]:
    """A figure of the page's width, and its (rows, columns) axes."""
    figure = Figure(figsize=(WIDTH, height))
    # Margins in inches: a layout engine would draw everything twice.
    figure.subplots_adjust(left=0.8 / WIDTH, right=1 - 0.2 / WIDTH, wspace=0.26)
    figure.subplots_adjust(bottom=0.55 / height, top=1 - 0.35 / height, hspace=0.2)
    grid = figure.subplots(rows, columns, squeeze=False, **shared)  # type: ignore[call-overload]
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8, color=FAINT)
        axes.locator_params(nbins=5)
    return figure, grid


def label(axes: Axes, x: str = "", y: str = "", title: str = "") -> None:
    """Label with plain text: a column's name may hold a dollar sign, and is no formula."""
    axes.set_xlabel(x, parse_math=False, fontsize=9)
    axes.set_ylabel(y, parse_math=False, fontsize=9)
    axes.set_title(title, parse_math=False, fontsize=10, loc="left", y=1)


def render(figure: Figure, dpi: int = 110) -> Picture:
    figure.set_dpi(dpi)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Picture(np.asarray(canvas.buffer_rgba())[..., :3].copy())

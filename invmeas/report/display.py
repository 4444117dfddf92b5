"""Figures that a notebook shows without pyplot having been set up."""

from functools import partial

from matplotlib.figure import Figure

from invmeas.report.canvas import render


def png(figure: Figure) -> bytes:
    return render(figure).png()


def displayable(figure: Figure) -> Figure:
    vars(figure)["_repr_png_"] = partial(png, figure)
    return figure

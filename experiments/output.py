"""Markdown tables and small pictures, as the docs hold them."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from invmeas.report.canvas import render


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


def save(figure: Figure, path: Path, dpi: int = 80, colours: int = 32) -> None:
    """With a palette of few colours, which keeps the repository small."""
    picture = Image.fromarray(render(figure, dpi).pixels)
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.quantize(colours, Image.Quantize.MAXCOVERAGE, kmeans=1).save(path, optimize=True)

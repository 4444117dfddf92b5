"""Run studies, print their Markdown tables and draw the docs' figures."""

from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path

from experiments.command import parse

#: Each is a module with `run(lab)`.
STUDIES = (
    *("van_der_pol", "lorenz63", "lorenz96", "hall_thruster", "temperature"),
    *("uncertainty_ensemble", "error_bars", "physics", "headline", "ablation", "maps"),
    "sample_size",
)


def main() -> None:
    parser = ArgumentParser("python -m experiments", description=__doc__)
    parser.add_argument("--folder", type=Path, default="multirun", help="where the sweeps are kept")
    options = parse(parser, STUDIES)

    from experiments.lab import HERE, Lab  # slow to import, and not needed for --help

    for name in options.names:
        folder = options.folder / ("quick" if options.quick else "studies") / name
        figures = folder if options.quick else HERE.parent / "docs" / "figures"
        print(f"## {name}\n")
        import_module(f"experiments.{name}").run(Lab(folder, figures, options.quick))


if __name__ == "__main__":
    main()

"""The command line that the studies and the benchmarks share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence


def parse(parser: ArgumentParser, names: Sequence[str]) -> Namespace:
    """Adds `--quick`, and a choice among `names`, which are all taken if none is given."""
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(names)}")
    parser.add_argument("--quick", action="store_true", help="a tiny version, to see that it runs")
    options = parser.parse_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"unknown name {min(unknown)!r}; choose from {', '.join(names)}")
    options.names = options.names or names
    return options

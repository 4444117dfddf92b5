"""The `invmeas` command. Each subcommand is a Hydra application around a `run(config, folder)`."""

from invmeas.cli.entry import main

__all__ = ["main"]

"""From the command line to a subcommand. Help needs none of the slow imports."""

import math
import os
import signal
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from invmeas.cli import failures
from invmeas.cli.failures import Interrupted, Unverified
from invmeas.cli.startup import module_of

COMMANDS = {
    "fit": "learn a stochastic model from a recording",
    "forecast": "carry a recording on, with uncertainty bands",
    "compare": "tabulate the runs of a sweep",
    "map": "build a map with a prescribed invariant density",
}
USAGE = """\
usage: invmeas COMMAND [key=value ...]

{commands}

examples:
  invmeas fit                                  a built-in, synthetic oscillator
  invmeas fit data.path=scope.csv              your own recording
  invmeas fit -m velocity=polynomial,mlp       a sweep
  invmeas forecast checkpoint=RUN horizon=52
  invmeas map target=image target.path=coin.png uniform=cat

invmeas COMMAND --help lists a command's keys."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        lines = (f"  {name:<10}{purpose}" for name, purpose in COMMANDS.items())
        print(USAGE.format(commands="\n".join(lines)))
        return 0
    if command not in COMMANDS:
        print(f"invmeas: unknown command {command!r}; use {', '.join(COMMANDS)}", file=sys.stderr)
        return failures.MISTAKE
    earlier_handler = signal.signal(signal.SIGTERM, failures.interrupt)
    try:
        _launch(command, rest)
    except (Exception, KeyboardInterrupt, Interrupted) as error:
        return failures.report(error, command)
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)
    return 0


def _launch(command: str, arguments: list[str]) -> None:
    import hydra

    main_process = os.getpid()

    def task(config: Any) -> float | None:
        return _job(command, config, in_worker=os.getpid() != main_process)

    sys.argv = [f"invmeas {command}", *arguments]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or else Hydra prints tracebacks itself
    threading.excepthook = failures.quiet_thread_hook
    hydra.main("pkg://invmeas.conf", command, version_base="1.3")(task)()


def _job(command: str, config: Any, in_worker: bool) -> float | None:
    """One run, which returns the objective for sweepers that search."""
    from hydra.core.hydra_config import HydraConfig
    from hydra.types import RunMode

    hydra = HydraConfig.get()
    folder = Path(hydra.runtime.output_dir)
    run = module_of(command).run
    try:
        return run(config, folder)
    except (Exception, Interrupted) as error:
        if hydra.mode != RunMode.MULTIRUN:  # Hydra would put a message of its own before ours
            sys.exit(failures.report(error, command, folder))
        failures.record_job_failure(error, folder)
        if isinstance(error, Interrupted) and not in_worker:
            raise  # the signal was meant for the whole sweep
        # A search needs a number, and learns more from a poor model's own than from infinity.
        return error.excess if isinstance(error, Unverified) else math.inf

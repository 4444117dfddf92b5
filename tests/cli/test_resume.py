import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import invmeas
from invmeas.training.progress import Progress

pytestmark = pytest.mark.usefixtures("no_pictures")


def same_model(first, second):
    ours, theirs = ([m.state() for m in invmeas.load(run).members] for run in (first, second))
    return all(
        torch.equal(a["pool"], b["pool"])
        and all(torch.equal(value, b["weights"][name]) for name, value in a["weights"].items())
        for a, b in zip(ours, theirs, strict=True)
    )


@pytest.fixture
def stopped(fit, relaxation, monkeypatch):
    """Fits into `run` until a signal comes in the given stage."""

    def run(number, stage, *arguments):
        def end_of_round(progress, trainer, module, *_):
            if len(module.journal.entries) + 1 == stage:
                signal.raise_signal(number)

        with monkeypatch.context() as patch:
            patch.setattr(Progress, "on_train_batch_end", end_of_round)
            return fit(*relaxation, *arguments)

    return run


@pytest.mark.parametrize(("number", "members"), [(signal.SIGINT, 1), (signal.SIGTERM, 2)])
def test_a_resumed_fit_ends_where_an_unbroken_one_does(
    command, fit, relaxation, stopped, number, members
):
    result = stopped(number, 2 * members, f"members={members}", "seed=3")
    assert result.status == 128 + number
    assert f"resume={result.folder}" in result.err
    assert invmeas.load("run").summary().startswith("UNFINISHED")
    config = Path("run/.hydra/config.yaml").read_text()
    assert command("fit", "resume=run").status == 0
    assert Path("run/.hydra/config.yaml").read_text() == config
    fit(*relaxation, f"members={members}", "seed=3", to="unbroken")
    assert same_model("run", "unbroken")
    assert "finished fit" in command("fit", "resume=run").err


def test_resuming_refuses_other_options_and_data_but_follows_a_moved_file(command, stopped):
    stopped(signal.SIGINT, 2)
    assert "seed differs" in command("fit", "resume=run", "seed=5").err
    text = Path("level.csv").read_text()
    Path("moved.csv").write_text(text)
    Path("level.csv").write_text(text[: text.rindex("\n", 0, -1)])
    assert "data have changed" in command("fit", "resume=run").err
    arguments = ["data.path=moved.csv", "dimension=1", "hydra.run.dir=copy"]
    assert command("fit", "resume=run", *arguments).status == 0
    assert invmeas.load("copy").verified
    assert not invmeas.load("run").verified


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signalled_process_leaves_a_whole_checkpoint(tiny, relaxation, tmp_path, number):
    endless = ["recipe.scouting.0.rounds=1000000", "trainer=quiet", "hydra.run.dir=run"]
    line = [Path(sys.executable).with_name("invmeas"), "fit", *tiny, *relaxation, *endless]
    with subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            while process.poll() is None and not (tmp_path / "run/model.ckpt").exists():
                time.sleep(0.05)
            process.send_signal(number)
            message = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == (143 if number == signal.SIGTERM else -number)
    assert "Traceback" not in message
    assert invmeas.load(tmp_path / "run").sample(3).shape == (3, 1)

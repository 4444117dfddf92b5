import csv
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import invmeas


def summary(sweep):
    with (sweep / "summary.csv").open() as file:
        return {row["job"]: row for row in csv.DictReader(file)}


@pytest.mark.usefixtures("no_pictures")
def test_one_failed_job_loses_no_other(command, tiny, relaxation, tmp_path):
    line = ["fit", "-m", *tiny, *relaxation[:2], "velocity.degree=1,0,2", "hydra.sweep.dir=sweep"]
    result, rows = command(*line), summary(tmp_path / "sweep")
    assert result.status == 1
    assert (rows["0"]["status"], rows["1"]["status"]) == ("passed", "failed")
    assert rows["2"]["status"] != "failed"  # it ran, whatever its verdict
    assert (rows["1"]["velocity.degree"], "degree" in rows["1"]["error"]) == ("0", True)
    first, second, _ = rows.values()
    assert float(first["excess"]) <= float(second["excess"])
    assert 'href="./2/report.html"' in Path("sweep/comparison.html").read_text()
    assert "overlaid" in Path("sweep/comparison.html").read_text()
    assert "earlier run" in command(*line).err


@pytest.mark.usefixtures("no_pictures")
def test_a_sweep_over_seeds_is_an_ensemble(command, tiny, relaxation):
    members = ["experiment=uncertainty_ensemble", "seed=range(2)", "hydra.sweep.dir=sweep"]
    assert command("fit", "-m", *tiny, *relaxation, *members).status == 0
    assert invmeas.load("sweep").velocity_spread([1.0])[0] > 0
    assert command("forecast", "checkpoint=sweep", "horizon=2").status == 0
    Path("sweep/comparison.html").unlink()
    assert command("compare", "sweep=sweep").status == 0
    assert "as an ensemble" in Path("sweep/comparison.html").read_text()
    assert "not a sweep" in command("compare", "sweep=sweep/0").err


@pytest.mark.parametrize(
    "launcher",
    [["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"], ["hydra/launcher=submitit_local"]],
    ids=["joblib", "submitit"],
)
def test_launchers_run_jobs_in_other_processes(tiny, relaxation, tmp_path, launcher):
    jobs = [*tiny, *relaxation[:2], "velocity.degree=0,1", "trainer=quiet", "hydra.sweep.dir=sweep"]
    line = [Path(sys.executable).with_name("invmeas"), "fit", "-m", *jobs, *launcher]
    result = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    rows = summary(tmp_path / "sweep")
    assert (rows["0"]["status"], rows["1"]["status"]) == ("failed", "passed")


@pytest.mark.usefixtures("no_pictures")
def test_a_search_survives_trials_that_fail_or_are_unverified(command, tiny, relaxation, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    search = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "hydra.sweeper.n_trials=3"]
    laws = "velocity.formulas=['-k*level'],['-k*(level - 3)'],['-k*nonsense']"
    velocity = ["velocity=equations", laws, "velocity.parameters={k:1}", "trainer=quiet"]
    line = [*tiny, *relaxation[:2], *search, "hydra.sweeper.n_jobs=1", *velocity]
    assert command("fit", "-m", *line, "hydra.sweep.dir=sweep").status == 0
    best, *others = summary(tmp_path / "sweep").values()
    assert [row["status"] for row in others] == ["unverified", "failed"]
    found = yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())
    assert found["best_value"] == float(best["excess"])


PREEMPTION = """
import os, pathlib, signal, lightning

class Preempt(lightning.Callback):
    def on_train_batch_end(self, trainer, module, *_):
        with open("stages.txt", "a") as file:
            print(module.descent.stage.name, file=file)
        if module.descent.rounds == 3 and module.journal.entries and not os.path.exists("once"):
            pathlib.Path("once").touch()
            os.kill(os.getpid(), signal.SIGTERM)
            trainer.callbacks[0].save()
            os.kill(os.getpid(), signal.SIGUSR2)
"""


def test_a_requeued_job_resumes_from_its_own_folder(tiny, relaxation, tmp_path):
    (tmp_path / "cluster.py").write_text(PREEMPTION)
    jobs = [*tiny, *relaxation, "trainer=quiet", "+callbacks.preempt._target_=cluster.Preempt"]
    launcher = ["hydra/launcher=submitit_local", "hydra.sweep.dir=sweep"]
    line = [Path(sys.executable).with_name("invmeas"), "fit", "-m", *jobs, *launcher]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    subprocess.run(line, cwd=tmp_path, env=environment, check=True, timeout=300)
    assert summary(tmp_path / "sweep")["0"]["status"] == "passed"
    stages = (tmp_path / "stages.txt").read_text().split()
    assert stages[stages.index("tiny") :] == ["tiny"] * (3 + 5)  # the start was not fitted again

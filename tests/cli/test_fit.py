import errno
import inspect
from importlib.resources import files

import numpy as np
import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import invmeas
from invmeas.cli.sources import READING
from invmeas.model import DOUBTS, Verdict

SMALL = {
    "van_der_pol": ["data.samples=300", "data.spacing=0.3"],
    "lorenz63": ["data.samples=300"],
    "lorenz96": ["data.samples=300", "data.coordinates=4"],
    "hall_thruster": ["data.periods=8"],
    "temperature": ["holdout=0.02"],
    "uncertainty_ensemble": ["data.samples=300", "data.spacing=0.3"],
}
SHORT_PAPER = [
    "recipe=paper",
    "recipe.scouting.0.rounds=1",
    "recipe.scouting.0.objectives.density.cells=[20,10,5]",
]
FINISHED = (0, 3)  # a tiny fit need not pass its verification


def options(group):
    return sorted(f.name.removesuffix(".yaml") for f in (files("invmeas.conf") / group).iterdir())


def test_a_fit_writes_its_results_and_tells_where(fit, relaxation, monkeypatch):
    monkeypatch.setattr("invmeas.training.board.FIRST_COST", 0)
    result = fit(*relaxation, "trainer.progress=true")
    assert result.status == 0
    assert result.out.startswith("The model simulates like the data")
    assert "d level/dt" in result.out
    assert str(result.folder) in result.out
    assert "stage 2, tiny" in result.err
    assert invmeas.load(result.folder).velocity([1.0])[0] == pytest.approx(-1, abs=0.35)
    assert result.metrics["diffusion"] == pytest.approx(1, abs=0.2)
    assert not any(isinstance(value, list | dict) for value in result.metrics.values())
    assert "data:image/png" in (result.folder / "report.html").read_text()
    events = EventAccumulator(str(result.folder), {"images": 0}).Reload()
    steps = [event.step for event in events.Scalars("loss/total")]
    assert steps == list(range(1, result.metrics["rounds"] + 1))
    assert len(events.Images("portrait")) >= 2
    assert events.Scalars("result/excess")[0].value == pytest.approx(result.metrics["excess"])
    assert "_hparams_/session_start_info" in events.PluginTagToContent("hparams")


@pytest.mark.usefixtures("no_pictures")
class TestConfigs:
    def test_the_command_and_python_have_the_same_defaults(self, command, relaxation):
        command("fit", *relaxation, "hydra.run.dir=run")
        model = invmeas.fit(invmeas.read("level.csv"), dimension=1, velocity=invmeas.Polynomial(1))
        line = np.linspace(-2, 2, 5)
        assert np.array_equal(invmeas.load("run").velocity(line), model.velocity(line))

    @pytest.mark.parametrize("name", options("experiment"))
    def test_every_experiment_runs(self, fit, name):
        result = fit(f"experiment={name}", *SMALL[name])
        assert result.status in FINISHED
        assert result.metrics["experiment"] == name
        assert result.metrics["synthetic"] == ("Synthetic" in result.out) == (name != "temperature")
        assert (result.metrics["frequency_hz"] is not None) == (name == "hall_thruster")
        assert (result.metrics["holdout_crps"] is not None) == (name == "temperature")

    @pytest.mark.parametrize("name", [name for name in options("experiment") if name != "lorenz96"])
    def test_every_experiment_with_a_mesh_runs_the_published_recipe(self, fit, name):
        result = fit(f"experiment={name}", *SMALL[name], *SHORT_PAPER)
        assert result.status in FINISHED
        assert (result.metrics["recipe"], result.metrics["optimizer"]) == ("paper", "adam")

    @pytest.mark.parametrize(
        ("velocity", "loss", "optimizer"),
        [
            ("mlp", "kl", "gauss_newton"),
            ("polynomial", "js", "cg"),
            ("piecewise", "l2", "adam"),
            ("equations", "w2", "lbfgs"),
        ],
    )
    def test_the_groups_reach_the_fit(self, fit, relaxation, velocity, loss, optimizer):
        chosen = {"velocity": velocity, "loss": loss, "optimizer": optimizer}
        formulas = ["velocity.formulas=[-k*level]", "velocity.parameters={k:2}"]
        result = fit(
            *relaxation[:2],
            *(f"{group}={name}" for group, name in chosen.items()),
            *formulas * (velocity == "equations"),
            "trainer=quiet",
            "recipe.scouting.0.rounds=1",
        )
        assert chosen.items() <= result.metrics.items()
        assert not list(result.folder.glob("events*"))

    def test_every_keyword_of_fit_is_a_key(self, command):
        keys = yaml.safe_load(command("fit", "--cfg", "job").out)
        assert set(list(inspect.signature(invmeas.fit).parameters)[2:]) <= set(keys)

    def test_every_option_of_read_is_a_key(self):
        keys = yaml.safe_load((files("invmeas.conf") / "data/file.yaml").read_text())
        assert ["path", *READING] == list(inspect.signature(invmeas.read).parameters)
        assert set(READING) <= set(keys)

    def test_a_file_replaces_all_that_is_built_in(self, fit):
        np.save("cloud.npy", np.random.default_rng(0).normal(size=(200, 3)))
        result = fit("experiment=lorenz63", "data.path=cloud.npy")
        assert "ynthetic" not in result.out + (result.folder / "report.html").read_text()
        assert (result.metrics["synthetic"], result.metrics["field_error"]) == (False, None)
        assert invmeas.load(result.folder).diffusion.diagonal() != pytest.approx([10] * 3)

    def test_init_keeps_the_earlier_velocity(self, fit, relaxation):
        fit(*relaxation, to="first")
        assert fit("data.path=level.csv", "init=first").metrics["velocity"] == "polynomial"

    def test_no_rate_is_given_that_the_data_did_not_fix(self, fit):
        result = fit("data.samples=300", "data.timed=false", "data.time_unit=s")
        assert DOUBTS["time_scale"] in result.out
        assert "The time scale is undetermined" in (result.folder / "report.html").read_text()
        assert "Hz" not in result.out
        assert all(result.metrics[key] is None for key in ("period", "frequency_hz", "diffusion"))


@pytest.mark.usefixtures("no_pictures")
class TestFailures:
    def test_a_failed_verification_comes_first_and_keeps_the_model(
        self, fit, relaxation, monkeypatch
    ):
        monkeypatch.setattr(Verdict, "passed", False)
        monkeypatch.setattr(Verdict, "failed", True)
        result = fit(*relaxation)
        assert (result.status, result.metrics["verified"]) == (3, False)
        assert result.out.startswith("FAILED")
        assert not invmeas.load(result.folder).verified

    def test_an_inconclusive_verdict_is_no_failure(self, fit, relaxation, monkeypatch):
        monkeypatch.setattr(Verdict, "passed", False)
        result = fit(*relaxation)
        assert (result.status, result.out.startswith("INCONCLUSIVE")) == (0, True)

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            (["data.path=absent.csv"], "absent.csv: there is no such file"),
            (["data.path=level.csv", "data.columns=[depth]"], "level"),
            (["data.path=level.csv", "data.samples=5"], "data.samples is for a built-in"),
            (["data.path=my (1).csv"], "quotes"),
            (["data.columns=[x]"], "give data.path"),
            (["data.samples=many"], "data.samples"),
            (["data=file"], "data.path=FILE"),
            (["velocity=spline"], "piecewise"),
            (["velocity=equations"], "velocity.formulas"),
            (["velocity.degree=2", "velocity.width=3"], "no velocity has"),
            (["data.samples=300", "velocity.degree=50"], "the limit is"),
            (["data.samples=300", "velocity.width=10000000"], "Ask for at most"),
            (["velocity._target_=absent.Law"], "absent"),
            (["sede=1"], "sede"),
            (["seed=one"], "seed"),
            (["seed=1,2"], "multirun"),
            (["holdout=0.2", "data.timed=false", "data.samples=50"], "need times"),
            (["init=level.csv"], "not an invmeas checkpoint"),
            (["resume=nowhere"], "no checkpoint"),
        ],
    )
    def test_a_mistake_is_one_message(self, fit, relaxation, arguments, message):
        result = fit(*arguments)
        assert result.status == 2
        assert message in result.err
        assert result.err.startswith("invmeas fit: ")
        assert not (result.folder / "model.ckpt").exists()

    def test_a_folder_that_cannot_be_made_is_an_error(self, fit, relaxation):
        result = fit(*relaxation, to="level.csv/run")
        assert (result.status, "level.csv" in result.err) == (1, True)

    def test_a_full_disk_is_an_error(self, fit, relaxation, monkeypatch):
        def full(descriptor):
            raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr("os.fsync", full)
        result = fit(*relaxation)
        assert result.status == 1
        assert "model.ckpt: No space left" in result.err

    def test_earlier_results_are_never_overwritten(self, fit, relaxation):
        assert fit("data.path=absent.csv").status == 2  # which leaves no result in the way
        folder = fit(*relaxation).folder
        before = {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
        again = fit(*relaxation, "seed=1")
        assert (again.status, "earlier run" in again.err) == (2, True)
        assert before == {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    def test_runs_of_the_same_second_get_their_own_folders(self, command, tmp_path):
        for _ in range(3):
            command("fit", "data=file")
        assert len(list(tmp_path.glob("outputs/*/*"))) == 3


@pytest.mark.parametrize("name", ["fit", "forecast", "compare", "map"])
def test_each_command_has_help(command, name):
    assert name in command("--help").out
    result = command(name, "--help")
    assert (result.status, f"invmeas {name}" in result.out) == (0, True)


def test_an_example_of_map_can_be_a_sweep(command, tmp_path):
    result = command("map", "example=table1", "uniform.periods=2", "steps=200")
    assert result.status == 0
    assert list(tmp_path.glob("multirun/*/*/0/orbit.npy"))

"""Given laws as models, their pictures and reports, notebooks, and torchsde."""

import math
from dataclasses import replace

import nbformat
import numpy as np
import pytest
import torch
import torchsde
from nbclient import NotebookClient
from planted import PASSED, model_of, needs_cuda, relaxation, sde_of, shaken, spiral

import invmeas
from invmeas import Model
from invmeas.model.verdict import Check, Curve
from invmeas.report.physics import Physics


@pytest.fixture(scope="module")
def tilted():
    formulas, constants = {"x": "x - x^3 + tilt"}, {"tilt": 0.02}
    return Model.from_equations(formulas, parameters=constants, diffusion=0.02, region=[(-2, 2)])


def test_a_given_law_claims_no_verdict_and_survives_a_checkpoint(tilted, tmp_path):
    tilted.save(tmp_path / "law.ckpt")
    loaded = invmeas.load(tmp_path / "law.ckpt")
    assert (loaded.verdict, loaded.verified) == (None, False)
    assert "was given" in loaded.summary()
    assert "were given" in invmeas.Ensemble([loaded, tilted]).summary()
    assert loaded.potential([0.3]).value == pytest.approx(tilted.potential([0.3]).value)


def test_its_samples_weigh_wells_that_no_path_crosses(tilted):
    line = np.linspace(-2, 2, 4001)
    share = np.average(line < 0, weights=np.exp((line**2 / 2 - line**4 / 4 + 0.02 * line) / 0.02))
    assert (tilted.sample(4096, seed=0) < 0).mean() == pytest.approx(share, abs=0.005)


def test_it_simulates_beyond_its_region_forecasts_and_can_be_verified():
    model = Model.from_equations({"x": "-x"}, diffusion=1, region=[(-4, 4)])
    assert model.simulate([20], [0, 1], noise=False)[1] == pytest.approx(20 / math.e, rel=1e-4)
    assert model.forecast([2.0], [1]).mean == pytest.approx(2 / math.e, abs=0.1)
    times = 0.25 * np.arange(2000)
    paths = model.simulate(model.sample(4, seed=0), times, seed=0).swapaxes(0, 1)
    assert model.verify(paths, times).passed
    assert model.verify(2 * paths, times).failed


def test_the_main_figures_of_two_wells(tilted):
    metrics = Physics(tilted).metrics()
    waits = [well.wait.value[0] for well in Physics(tilted).wells]
    assert (metrics["wells"], metrics["barrier"]) == pytest.approx((2, 13.5), abs=0.03)
    assert metrics["waiting_time"] == max(waits)
    assert 1 / metrics["relaxation_time"] == pytest.approx(sum(1 / t for t in waits), rel=1e-3)
    assert Physics(model_of(spiral())).metrics().keys() == metrics.keys()


@pytest.mark.parametrize(("wait", "words"), [(1100, "two agree"), (2400, "does NOT keep")])
def test_the_report_says_whether_the_record_waits_as_long(tmp_path, wait, words):
    curve = Curve("level", "", ("mean wait",), (math.log(1000),), (math.log(wait),), (0.15,))
    check = Check("waiting", 0.1, 0.5, 0.3, 0.7, curve=curve)
    relaxation(verdict=replace(PASSED, checks=(*PASSED.checks, check))).report(tmp_path / "a.html")
    assert words in (text := (tmp_path / "a.html").read_text(encoding="utf-8"))
    assert "single well" in text


def test_plots_leave_out_what_is_undetermined():
    titles = [axes.get_title("left") for axes in model_of(spiral()).plot().axes]
    assert [title.split()[0] for title in titles] == ["Paths", "Spectrum", "Lyapunov"]
    assert len(model_of(spiral(), undetermined=("time_scale",)).plot().axes) == 1
    drift = invmeas.Ensemble([relaxation(0.4), relaxation(0.6)]).plot().axes[0]
    x, velocity = drift.lines[1].get_data()
    np.testing.assert_allclose(velocity, 0.5 * (10 - x), atol=1e-9)


def test_names_stay_text_in_a_notebook():
    name = r"<b>$\frac$ *cost*"
    model = model_of(shaken(sde_of(invmeas.Polynomial(1), (0,), (1,), names=(name,))))
    prose = [line for line in model._repr_markdown_().splitlines() if not line.startswith("    ")]
    assert not any(mark in line for line in prose for mark in ("<b>", "*cost", r"$\frac$"))
    assert r"\text{b frac cost}" in model._repr_latex_()


def test_a_notebook_shows_equations_and_pictures(tmp_path):
    cells = [
        "import invmeas\n"
        "model = invmeas.Model.from_equations({'x': 'x - x^3'}, diffusion=0.1, region=[(-2, 2)])\n"
        "model",
        "model.plot()",
        "model.forecast([1.0], [1, 2, 3])",
        "model.passage_time([-1], lambda x: x >= 1)",
    ]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    model, plot, forecast, answer = ([out.data for out in c.outputs] for c in notebook.cells)
    assert r"\frac{d{x}}{dt} &= - x^{3} + x" in model[0]["text/latex"]
    assert model[0]["text/latex"] in model[0]["text/markdown"]
    assert [["image/png" in data for data in shown] for shown in (plot, forecast)] == [[True]] * 2
    assert answer[0]["text/plain"].startswith("[66.269] ± ")


@pytest.mark.parametrize(
    "diffusion", [[[0.3, 0.1], [0.1, 0.2]], {"x": "0.1*(1 + x^2)", "y": "0.2"}]
)
def test_torchsde_makes_the_paths_that_simulate_does(diffusion):
    formulas = {"x": "1 - x - y", "y": "x - y^3"}
    model = Model.from_equations(formulas, diffusion=diffusion, region=[(-2, 6), (-3, 3)])
    start, times = torch.tensor([[2.0, -1.0]]).repeat(8000, 1), torch.tensor([0.0, 0.5])
    noise = torchsde.BrownianInterval(0.0, 0.5, start.shape, entropy=0, dt=0.01)
    theirs = torchsde.sdeint(model.to_torchsde(), start, times, noise, "euler", dt=0.01)[1]
    ours = model.simulate(start, times, seed=0)[1]
    torch.testing.assert_close(theirs.mean(0), ours.mean(0), atol=0.03, rtol=0)
    torch.testing.assert_close(theirs.T.cov(), ours.T.cov(), atol=0.02, rtol=0)


@needs_cuda
def test_answers_come_from_the_models_device():
    model = model_of(spiral(), covariance=1e-4 * torch.eye(len(spiral().blocks)).double())
    model.to("cuda")
    assert model.eigenvalues(1, effort=0.1).value == pytest.approx(-0.5 + 1j, rel=0.01)
    assert model.lyapunov(effort=0.02).value == pytest.approx(-0.5, rel=0.02)
    assert model.passage_time([0, 0], lambda x: x[:, 0] > 1, effort=0.1).value > 0
    assert model.fixed_points()[0].stable

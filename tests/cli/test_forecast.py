from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import invmeas

pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.fixture
def forecast(command, tmp_path):
    def run(*arguments, to="ahead"):
        result = command("forecast", "checkpoint=run", *arguments, f"hydra.run.dir={to}")
        if result.status == 0:
            result.table = pd.read_csv(tmp_path / to / "forecast.csv")
        return result

    return run


def test_the_table_is_the_models_forecast_in_sampling_steps(fit, forecast, relaxation):
    fit(*relaxation)
    table = forecast("horizon=5", "levels=[0.1,0.9]").table
    expected = invmeas.load("run").forecast(invmeas.read("level.csv"), 0.1 * np.arange(1, 6))
    assert table.time.to_numpy() == pytest.approx(199.9 + 0.1 * np.arange(1, 6))
    assert table[["q0.1", "q0.9"]].to_numpy() == pytest.approx(expected.quantile([0.1, 0.9])[:, 0])
    assert Image.open("ahead/forecast.png").width > 500

    values = np.loadtxt("level.csv", delimiter=",", skiprows=1)[-50:, 1]
    np.savetxt("bare.csv", values)
    assert len(forecast("data.path=bare.csv", "horizon=3", to="bare").table) == 3
    np.savetxt("other.csv", values, header="pressure", comments="")
    assert "pressure" in forecast("data.path=other.csv", to="other").err
    assert "horizon" in forecast("horizon=0", to="none").err
    assert "earlier run" in forecast(to="run").err


def test_the_fitted_columns_and_resampling_carry_over_and_names_stay_text(fit, forecast):
    name, days = r"=$\bad$<b>", pd.date_range("2000-01-01", "2011-12-31")
    rng = np.random.default_rng(0)
    season = np.sin(2 * np.pi * np.arange(len(days)) / 365.25) + 0.3 * rng.normal(size=len(days))
    frame = pd.DataFrame({"date": days, name: season, "rain": rng.random(len(days))})
    frame.to_csv("station.csv", index=False)
    frame[-731:].to_csv("recent.csv", index=False)
    fit("data.path=station.csv", "data.columns=[1]", "data.resample=MS", "dimension=2")
    table = forecast("data.path=recent.csv", "horizon=3").table
    assert list(table.time) == ["2012-01-01", "2012-02-01", "2012-03-01"]
    assert set(table.column) == {f"'{name}"}
    assert "<b>" not in Path("run/report.html").read_text()

"""A driven system through the command."""

import numpy as np
import pandas as pd
import pytest


def test_a_file_s_last_rows_plan_the_inputs_of_a_forecast(fit, command, tmp_path):
    rng, heat, level = np.random.default_rng(0), np.arange(420) // 10 % 2, [0.0]
    for value in heat[:-1]:
        level.append(0.6 * level[-1] + 0.4 * value + 0.03 * rng.normal())
    table = pd.DataFrame({"t": 0.5 * np.arange(420), "level": level, "heat": heat})
    table.loc[400:, "level"] = np.nan
    table.to_csv("tank.csv", index=False)
    table[:400].to_csv("past.csv", index=False)
    options = "velocity=polynomial", "velocity.degree=1", "dimension=1", "recipe=default"
    assert fit("data.path=tank.csv", "data.columns=[level]", "inputs=[heat]", *options).status == 0

    assert command("forecast", "checkpoint=run", "hydra.run.dir=planned").status == 0
    planned = pd.read_csv("planned/forecast.csv")
    assert planned["mean"].to_numpy() == pytest.approx(level[400:], abs=0.12)

    past = "forecast", "checkpoint=run", "data.path=past.csv"
    assert "driven by heat" in command(*past, "hydra.run.dir=refused").err
    assert command(*past, "inputs={heat: 1}", "hydra.run.dir=held").status == 0
    assert pd.read_csv("held/forecast.csv")["mean"].iloc[-1] == pytest.approx(1, abs=0.05)

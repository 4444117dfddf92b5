import csv
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from planted import model_of, normal, sde_of, spiral_dataset

import invmeas
from invmeas.data import Recording, prepare
from invmeas.data.examples import Source
from invmeas.report.fit import Findings, fit_page, fit_pictures
from invmeas.report.simulation import Simulation
from invmeas.report.tables import write_csv
from invmeas.training import SDEDataModule, SDEModule
from invmeas.training.trainer import train

NAME = r"<script>$\frac$ & 'more'"
RECIPE = {
    "scouting": [
        {
            "name": "tiny",
            "rounds": 2,
            "tolerance": 0,
            "objectives": {
                "prior": {},
                "stationarity": {"budget": 300, "features": [10, 20, 20], "slack": 0.03},
            },
        }
    ]
}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("dimension", "members", "expected"),
    [
        (1, 2, ["portrait", "traces", "paths", "checks", "physics", "spread"]),
        (2, 2, ["portrait", "traces", "paths", "checks", "physics", "spread"]),
        (4, 1, ["portrait", "pairs", "traces", "paths", "checks", "physics"]),
    ],
)
def test_the_report_is_self_contained_and_names_stay_text(dimension, members, expected):
    samples = np.random.default_rng(0).normal(size=(300, dimension))
    recording = Recording(samples, None, tuple(f"{NAME}{k}" for k in range(dimension)), ())
    module = SDEModule(invmeas.Polynomial(1), recipe=RECIPE, members=members)
    train(module, data := SDEDataModule(recording, dimension=dimension))
    findings = Findings(
        module.model(), Source(recording, NAME), data.fitted, module.journal.entries
    )
    pictures = fit_pictures(findings)
    assert list(pictures) == expected
    assert all(picture.pixels.std() > 5 for picture in pictures.values())
    page = Page(fit_page(findings, pictures))
    assert "script" not in page.tags
    assert f"d {NAME}0/d" in page.text
    assert [source[:14] for source in page.sources] == ["data:image/png"] * len(expected)


@pytest.mark.parametrize("season", [None, 20.0])
def test_a_hidden_state_is_shown_beside_the_signal_and_its_delay(season):
    layout = {"season": season, "harmonics": 1} if season else {}
    velocity = invmeas.Equations(["-k*x0 - x1", "x0 - k*x1"], {"k": 0.5})
    sde = sde_of(velocity, observed=1, diffusion=0.5, sensor_noise=0.1, layout=layout)
    model, times = model_of(sde, normal(4096, 2 + len(sde.layout.drivers))), np.arange(2000) / 2
    signal = spiral_dataset(1, 2000, 0.5, 0.1).observed[:, :1].numpy()
    model.provenance = replace(model.provenance, verdict=model.verify(signal, times))
    assert model.verified
    recording = Recording(signal, times, ("x0",), ())
    data = prepare(recording, dimension=1)
    names, seen, simulated = Simulation.of(model, data).planes(data)
    assert names[1].startswith("x0(t-")
    assert np.cov(simulated.T) == pytest.approx(np.cov(seen.T), abs=0.3)
    pictures = fit_pictures(Findings(model, Source(recording, NAME), data, []))
    assert list(pictures) == ["portrait", "traces", "paths", "checks", "physics", "states"]


def test_a_spreadsheet_finds_no_formula_but_keeps_negative_numbers(tmp_path):
    write_csv(tmp_path / "table.csv", ["=A1", "b"], [["@sum(1)", -1.5], [" +x,y", None]])
    with (tmp_path / "table.csv").open() as file:
        assert list(csv.reader(file)) == [["'=A1", "b"], ["'@sum(1)", "-1.5"], ["' +x,y", ""]]

import numpy as np
from numpy.testing import assert_allclose
from planted import model_of, relaxation, spiral

from invmeas.report.canvas import render
from invmeas.report.overlay import overlays


def test_models_of_the_same_coordinates_are_overlaid_as_their_closed_forms():
    rates = {r"0: $\slow$": 0.5, "1: fast": 2.0}
    models = {name: relaxation(rate) for name, rate in rates.items()}
    [figure] = overlays(models | {"2: alone": model_of(spiral())})
    density, flow, spectrum = figure.axes
    curves = zip(rates.values(), density.lines, flow.lines[1::2], spectrum.lines, strict=True)
    for rate, *lines in curves:
        (x, height), (level, velocity), (frequency, power) = (line.get_data() for line in lines)
        assert_allclose(height, np.exp(-((x - 10) ** 2) / 8) / np.sqrt(8 * np.pi), atol=0.03)
        assert_allclose(velocity, -rate * (level - 10), atol=1e-6)
        assert_allclose(power, 16 * rate / (rate**2 + (2 * np.pi * frequency) ** 2), rtol=0.1)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == list(rates)
    assert render(figure).png()

from dataclasses import astuple

import numpy as np
import pytest
from scipy.signal import find_peaks

from invmeas.data.peaks import peaks_of


@pytest.mark.parametrize("length", [1, 3, 300])
def test_peaks_with_their_prominences_and_widths_are_scipys(length):
    values = np.random.default_rng(0).normal(size=length).cumsum()
    places, about = find_peaks(values, prominence=1.5, width=0)
    expected = np.c_[places, about["prominences"], about["left_ips"], about["right_ips"]]
    found = np.reshape([astuple(peak) for peak in peaks_of(values, 1.5)], (-1, 4))
    assert found == pytest.approx(expected)

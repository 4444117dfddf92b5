"""A linear autoregression: the classical forecast that a model's are scored beside."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from invmeas.data.series import Array

MOST_INPUTS = 100  # past values in one regression, over all the columns
ROWS_PER_ORDER = 20  # of training, at least
MOST_ROWS = 20_000  # of training, over all the records


def autoregress(
    past: Sequence[Array], histories: Sequence[Array], leads: Array, levels: Array, memory: float
) -> Array:
    """Quantiles (histories, leads, columns, levels) from one regression for each lead.

    It is fitted to the evenly spaced `past` records, and looks back over twice their `memory`, with
    the mean in place of gaps. Its own errors give the spread. `leads` and `memory` count rows.
    """
    rows, columns = sum(map(len, past)), past[0].shape[1]
    order = int(np.clip(min(2 * memory, rows / ROWS_PER_ORDER), 1, MOST_INPUTS // columns))
    past = [values[-max(order + leads[-1], MOST_ROWS // len(past)) :] for values in past]
    seen = np.concatenate(past)
    mean, spread = np.nanmean(seen, axis=0), np.nanstd(seen, axis=0)

    def inputs(values: Array) -> Array:
        padded = np.pad(np.nan_to_num((values - mean) / spread), ((order - 1, 0), (0, 0)))
        windows = sliding_window_view(padded, order, axis=0).reshape(len(values), -1)
        return np.c_[np.ones(len(values)), windows]

    def examples(values: Array, lead: int) -> tuple[Array, Array]:
        # The first rows of a record look back on padding, so they count only where it is short.
        first = order - 1 if len(values) > 2 * order + lead else 0
        return inputs(values)[first:-lead], values[first + lead :]

    present = np.stack([inputs(history[-order:])[-1] for history in histories])
    quantiles = []
    for lead in leads:
        causes, effects = map(np.concatenate, zip(*(examples(v, lead) for v in past), strict=True))
        known = np.isfinite(effects).all(axis=1)
        weights = np.linalg.lstsq(causes[known], effects[known])[0]
        errors = np.quantile(effects[known] - causes[known] @ weights, levels, axis=0).T
        quantiles.append((present @ weights)[..., None] + errors)
    return np.stack(quantiles, axis=1)

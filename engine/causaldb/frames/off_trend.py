"""Codes for unknown that could be true values, as 8 and 9 could after 1 to 7, or an age of zero.

Their own column cannot tell, but the others can. Rows with a true extreme resemble the rows at that end of the scale.
Rows whose value is unknown come from all along it, and resemble its middle.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import takewhile

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from causaldb.frames.frame import LARGEST, Floats, numbers
from causaldb.frames.profile import YES_NO_REST, Profile, is_conventional
from causaldb.frames.screening import standard_columns, standardised
from causaldb.model.schema import Attribute

_SURE = 3.5
"""A z-score that a true value passes once in 4,000 columns, were it no more extreme than its neighbours."""
_BINS, _FEWEST_BINS, _FEWEST_ROWS = 20, 4, 10
_END = 0.1
"""The share of a column's rows that make its end."""
_MOST_PREDICTORS = 20
_LONGEST_SCALE = 10


def with_off_trend_codes(
    columns: Mapping[Attribute, pa.Array],
    profiles: Mapping[Attribute, Profile],
    most_zeros: Callable[[Attribute], float],
) -> Iterator[tuple[Attribute, Profile]]:
    """The new profiles of those columns of one table in which the others show more codes.

    `most_zeros` gives the share of a column's rows past which its zeros are true.
    """
    amounts = {
        each: _known(values, profiles[each])
        for each, values in columns.items()
        if each.kind in ("integer", "real") and not each.category
    }

    @cache
    def predictors() -> tuple[Floats, NDArray[np.intp]]:
        parts = [
            standard_columns(amounts[each][:, None]) if each in amounts else standardised(values)
            for each, values in columns.items()
        ]
        return np.hstack(parts), np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])

    for at, each in enumerate(columns):
        known, codes = profiles[each], list[int]()
        if each not in amounts or each.amount or known.distinct <= _FEWEST_BINS:
            continue
        high, low = list(_high_suspects(amounts[each])), list(_low_suspects(amounts[each], most_zeros(each)))
        for sign, runs, opposite in ((1, high, low), (-1, low, high)):
            # Codes at the other end would bend the trend.
            values = np.where(np.isin(amounts[each], opposite[-1:]), np.nan, sign * amounts[each])
            scores = {
                run: _retreat(values, sign * run[-1], predictors()[0], predictors()[1] != at) for run in runs
            }
            if max(scores.values(), default=0.0) > _SURE:
                codes += max(scores, key=scores.__getitem__)
        if codes:
            unknown = tuple(sorted([*known.unknown, *codes], key=float))
            held = known.unknown_rows + int(np.isin(amounts[each], codes).sum())
            yield each, replace(known, unknown=unknown, unknown_rows=held, is_sure=False)


def _known(column: pa.Array, known: Profile) -> Floats:
    values = numbers(column)
    return np.where((np.abs(values) < LARGEST) & ~np.isin(values, known.unknown), values, np.nan)


def _high_suspects(values: Floats) -> Iterator[tuple[int, ...]]:
    """Runs of the usual codes that few rows hold, from the end inwards."""
    if is_conventional(np.nanmax(values, initial=0)):
        levels, counts = np.unique(values[values >= 0], return_counts=True)
        yield from _runs(levels[::-1], counts[::-1])


def _low_suspects(values: Floats, most_zeros: float) -> Iterator[tuple[int, ...]]:
    """The only negative values; or a zero that begins a short scale, or that lies well below all else."""
    lowest = np.nanmin(values, initial=1)
    if lowest > 0 or not (lowest == 0 or is_conventional(lowest)):
        return
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if lowest < 0:
        yield from (run for run in _runs(levels, counts) if len(run) == (levels < 0).sum())
    elif len(levels) <= _LONGEST_SCALE + 1:
        yield from [(0,)] * bool(counts[0] < min(most_zeros, YES_NO_REST) * counts.sum())
    elif levels[1] > max(values[values > 0].std() / 2, 3 * np.median(np.diff(levels))):
        yield from [(0,)] * bool(counts[0] < most_zeros * counts.sum())


def _runs(levels: Floats, counts: NDArray[np.intp]) -> Iterator[tuple[int, ...]]:
    is_rare = (counts < YES_NO_REST * counts.sum()) & (levels == np.floor(levels))
    usual = takewhile(is_conventional, levels[np.minimum.accumulate(is_rare)])
    codes = tuple(map(int, usual))
    return (codes[:length] for length in range(1, len(codes) + 1))


def _retreat(values: Floats, first: float, predictors: Floats, is_usable: NDArray[np.bool_]) -> float:
    """The z-score by which rows from `first` up are predicted lower than the end before them.

    It is zero unless they fall over half way back to the mean. The prediction is fitted to neither set of rows.
    """
    is_suspect, is_body = values >= first, values < first
    if min(is_suspect.sum(), is_body.sum() * _END) < _FEWEST_ROWS:
        return 0.0
    body = values[is_body]
    cuts = np.unique(np.quantile(body, np.linspace(0, 1, _BINS, endpoint=False), method="lower"))
    is_end = is_body & (values >= np.quantile(body, 1 - _END, method="higher"))
    is_fitted = is_body & ~is_end
    if len(cuts) < _FEWEST_BINS or not is_fitted.any():
        return 0.0
    target = np.where(is_fitted, values - values[is_fitted].mean(), 0.0)
    best = np.argsort(-np.abs(target @ predictors) * is_usable, kind="stable")[:_MOST_PREDICTORS]
    chosen = predictors[:, best[is_usable[best]]]
    centred = chosen[is_fitted] - chosen[is_fitted].mean(axis=0)
    predicted = chosen @ np.linalg.lstsq(centred.T @ centred, target[is_fitted] @ centred, rcond=1e-10)[0]
    suspect, end, middle = (predicted[rows].mean() for rows in (is_suspect, is_end, is_body))
    if not suspect < (end + middle) / 2 < end:
        return 0.0
    # Labels, and values that whole clusters share, scatter about any trend by more than their rows' errors.
    bins = np.searchsorted(cuts, body, side="right") - 1
    sizes = np.bincount(bins)
    means, places = (np.bincount(bins, each) / sizes for each in (predicted[is_body], body))
    residuals = means - np.polyval(np.polyfit(places - places[0], means, 1), places - places[0])
    scatter = residuals @ residuals / (len(means) - 2)
    noise = predicted[is_body].var() * (1 / is_suspect.sum() + 1 / is_end.sum())
    return float((end - suspect) / np.sqrt(max(noise, scatter) + 1e-300))

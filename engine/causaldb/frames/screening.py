"""Which codes and thresholds of a set of rows predict the treatment or the response, beyond the other covariates.

Forward selection for both at once, after Schneeweiss and others' (2009) high-dimensional propensity score and
Belloni, Chernozhukov and Hansen's (2014) double selection.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaldb.frames import linear
from causaldb.frames.frame import LARGEST, Floats, Integers, numbers
from causaldb.plan.plan import Statistic

MOST_CODES, _MOST_STRONG, _MOST_THRESHOLDS = 600, 200, 4
_FEWEST_HOLDERS = 10
"""A code that fewer units have cannot be told from chance."""
_UNITS_PER_TERM, _UNITS_PER_WEAK_TERM = 20, 10
_SUSPECT, _SURE = 2.5, 3.5
"""Z-scores, of which the best of three is taken."""
_NEGLIGIBLE = 0.3
"""A bias of this many standard errors costs one point of coverage."""
_SHORTLIST, _ROUNDS = 150, 6
_CUTS = np.array([0.01, 0.025, *np.linspace(0.05, 0.95, 10), 0.975, 0.99])
_FINER = 9
_LABELS_HELD = 10


@dataclass(frozen=True)
class Listed:
    """The rows of each unit's set. Units may share one, as a patient's stays share a history."""

    owner: Integers
    """The set that each row is in."""
    values: pa.Array
    of_unit: Integers
    """The set that each unit has."""

    def sums(self, weights: Floats | None = None) -> Floats:
        return np.bincount(self.owner, weights, self.of_unit.max() + 1)[self.of_unit].astype(np.float64)


class Residuals:
    """Targets, less what a growing list of columns explains of them."""

    def __init__(self, basis: Floats, targets: Floats) -> None:
        """`basis` has orthonormal columns."""
        self._basis, self.values = basis, linear.residual(basis, targets)
        self._floor = 1e-12 * (targets * targets).mean(axis=0) + 1e-300

    def evidence(self, columns: Floats) -> Floats:
        """For each column, the squared robust z-scores of the targets, summed."""
        rest = self._rest(columns)
        squares = rest * rest
        # A few rows with small residuals would look precise, so the variance is no less than the pooled one.
        pooled = np.outer(squares.sum(axis=0), (self.values**2).mean(axis=0) + self._floor)
        variances = np.maximum(squares.T @ self.values**2, pooled) + 1e-300
        is_new = squares.sum(axis=0) > 1e-9 * (columns * columns).sum(axis=0)
        return np.asarray((((rest.T @ self.values) ** 2 / variances).sum(axis=1) * is_new).round(6))

    def add(self, columns: Floats) -> None:
        added = orthonormal(self._rest(columns), np.linalg.norm(columns, axis=0))
        self._basis = np.hstack([self._basis, added])
        self.values = linear.residual(added, self.values)

    def _rest(self, columns: Floats) -> Floats:
        return linear.residual(self._basis, columns)


def orthonormal(columns: Floats, norms: Floats | None = None) -> Floats:
    """A basis of the columns' span, without what is mere rounding beside their `norms`."""
    scaled = columns / ((np.linalg.norm(columns, axis=0) if norms is None else norms) + 1e-300)
    return linear.span(scaled, 1e-10 / max(len(scaled), 1))


def standardised(column: pa.Array) -> Floats:
    """A number, standardised, with zero where it is missing; or the commonest labels but one, as indicators."""
    if pa.types.is_floating(column.type):
        values = numbers(column)
        return standard_columns(np.where(np.abs(values) < LARGEST, values, np.nan)[:, None])
    indices: Integers = pc.dictionary_encode(column, null_encoding="encode").indices.to_numpy()
    commonest = np.argsort(-np.bincount(indices), kind="stable")[1:_LABELS_HELD]
    return standard_columns((indices[:, None] == commonest).astype(np.float64))


def standard_columns(columns: Floats) -> Floats:
    known = ~np.isnan(columns)
    centred = np.nan_to_num(columns - np.nansum(columns, axis=0) / np.maximum(known.sum(axis=0), 1))
    spreads = centred.std(axis=0)
    varies = spreads > 1e-12 * np.abs(np.nan_to_num(columns)).max(axis=0)
    return np.asarray(centred[:, varies] / spreads[varies])


def chosen_thresholds(rows: Listed, residuals: Residuals) -> list[Statistic]:
    """Each cut is found on a coarse grid of quantiles, which is then narrowed around the best."""
    values = rows.values.to_numpy()
    ordered, sizes, found = np.sort(values), np.maximum(rows.sums(), 1)[:, None], []
    if not len(values) or len(np.unique(ordered[:: 1 + len(ordered) // 10_000])) < 3:
        return []

    def tried(ranks: Integers) -> tuple[float, int, int, Floats]:
        """The best evidence, its place among the ranks, its kind of statistic and its column."""
        cuts, width = ordered[ranks], len(ranks) + 1
        cell, cells = rows.owner * width + np.searchsorted(cuts, values), (rows.of_unit.max() + 1) * width
        counts, sums = (
            np.bincount(cell, weights, cells).reshape(-1, width)[rows.of_unit, :0:-1].cumsum(axis=1)[:, ::-1]
            for weights in (None, values)
        )
        columns = np.hstack([counts / sizes, counts, (sums - cuts * counts) / sizes])
        evidence = residuals.evidence(columns)
        kind, at = divmod(int(np.argmax(evidence)), len(ranks))
        return float(evidence.max()), at, kind, columns[:, [int(np.argmax(evidence))]]

    for _ in range(_MOST_THRESHOLDS):
        ranks = (_CUTS * (len(values) - 1)).astype(np.int64)
        evidence, at, kind, column = tried(ranks)
        if evidence < _needed(3 * len(_CUTS), residuals):
            break
        low, high = 0, len(values) - 1
        while high - low > max(_FINER, len(values) // 5000):
            low, high = (ranks[at - 1] if at else low), (ranks[at + 1] if at + 1 < len(ranks) else high)
            ranks = np.unique([ranks[at], *np.linspace(low, high, _FINER).astype(np.int64)])
            _, at, kind, column = tried(ranks)
        residuals.add(column)
        cut = ordered[ranks[at]]
        above = ordered[min(np.searchsorted(ordered, cut, "right"), len(ordered) - 1)]
        found.append(Statistic(("share", "count", "excess")[kind], ">", _roundest(cut, above)))
    return found


class Codes:
    """The codes in each unit's set, as sparse columns: whether it has each, how often, and as what share."""

    def __init__(self, rows: Listed, residuals: Residuals) -> None:
        from scipy.sparse import csr_array

        coded = pc.dictionary_encode(rows.values)
        order = pc.sort_indices(coded.dictionary).to_numpy()
        shape = (rows.of_unit.max() + 1, len(order))
        counts = csr_array((np.ones(len(rows.owner)), (rows.owner, coded.indices.to_numpy())), shape)[
            :, order
        ]
        sizes = np.maximum(counts.sum(axis=1), 1)[:, None]
        self._by_set = [form.tocsc() for form in ((counts > 0).astype(np.float64), counts, counts / sizes)]
        self._forms = [form.tocsr()[rows.of_unit].tocsc() for form in self._by_set]
        self._labels = coded.dictionary.take(order).to_pylist()
        self._holders = self._by_set[0].sum(axis=0)
        self._of_unit, self._residuals = rows.of_unit, residuals
        self._taken: list[tuple[int, int]] = []

    @property
    def statistics(self) -> list[Statistic]:
        return [
            Statistic(("any", "count", "share")[kind], "=", self._labels[code]) for kind, code in self._taken
        ]

    def take_strong(self) -> None:
        """Every code is scored alone by sparse sums. Only a shortlist is made dense, and tested given the others."""
        is_common = self._holders >= _FEWEST_HOLDERS
        most = min(_MOST_STRONG, len(self._of_unit) // _UNITS_PER_TERM)
        needed = _needed(int(is_common.sum()), self._residuals)
        for _ in range(_ROUNDS):
            alone = np.concatenate([self._alone(kind) * is_common for kind in range(3)])
            shortlist = np.argsort(-alone, kind="stable")[:_SHORTLIST]
            places = [divmod(int(at), len(self._labels)) for at in shortlist if alone[at] > needed / 2]
            taken = places and _forward(self._dense(places), self._residuals, needed, most - len(self._taken))
            if not taken:
                break
            self._taken += [places[at] for at in taken]

    def take_weak(self) -> bool:
        """Where the other codes still confound together, adds the commonest. False if even that is not enough."""
        most = min(MOST_CODES, len(self._of_unit) // _UNITS_PER_WEAK_TERM)
        while True:
            evidence, errors, kind = max((*self._remainder(kind), kind) for kind in range(3))
            if evidence < _SUSPECT or errors < _NEGLIGIBLE:
                return True
            taken = {code for _, code in self._taken}
            room = min(most - len(self._taken), max(_SHORTLIST, len(self._taken)))
            commonest = [int(code) for code in np.argsort(-self._holders, kind="stable") if code not in taken]
            if room <= 0 or not commonest:
                return evidence < _SURE or errors < 1
            places = [(kind, code) for code in commonest[:room]]
            self._residuals.add(self._dense(places))
            self._taken += places

    def _remainder(self, kind: int) -> tuple[float, float]:
        """How much the codes not yet taken tie treatment to response: as a z-score, and in errors of the effect.

        Products of residuals over the pairs of sets that share a code, as in Robins and others' (2008) second-order
        influence functions. Without the response at hand, it is how much they tie treatments to each other.
        """
        first, second = self._residuals.values[:, 0], self._residuals.values[:, -1]
        if self._residuals.values.shape[1] > 1:
            second = second - first * (first @ second) / (first @ first + 1e-300)
        a, b = (np.bincount(self._of_unit, each) for each in (first, second))
        is_left = self._holders > 1
        is_left[[code for _, code in self._taken]] = False
        columns = self._by_set[kind][:, np.flatnonzero(is_left)]
        squares = columns * columns
        pairs = ((columns.T @ a) * (columns.T @ b) - squares.T @ (a * b)) / squares.sum(axis=0)
        total = abs(float(pairs.sum())) / (float(a.std() * b.std()) + 1e-300)
        spread = np.sqrt((1 + (self._residuals.values.shape[1] == 1)) * max(len(pairs), 1))
        return total / float(spread), total / len(a) ** 0.5

    def _alone(self, kind: int) -> Floats:
        columns, scaled = (
            self._forms[kind],
            self._residuals.values / (self._residuals.values.std(axis=0) + 1e-300),
        )
        spreads = (columns * columns).sum(axis=0) - columns.sum(axis=0) ** 2 / len(scaled)
        return np.asarray((((columns.T @ scaled) ** 2).sum(axis=1) / np.maximum(spreads, 1e-9)).round(6))

    def _dense(self, places: Sequence[tuple[int, int]]) -> Floats:
        return np.column_stack([self._forms[kind][:, [code]].toarray() for kind, code in places])


def _forward(columns: Floats, residuals: Residuals, needed: float, most: int) -> list[int]:
    """Takes the columns that pass, best first. Of those that are nearly one column, only the best."""
    evidence = residuals.evidence(columns)
    taken: list[int] = []
    hopeful = [int(at) for at in np.argsort(-evidence, kind="stable") if evidence[at] > needed]
    for at in hopeful:
        if len(taken) < most and residuals.evidence(columns[:, [at]])[0] > needed:
            residuals.add(columns[:, [at]])
            taken.append(at)
    return taken


def _needed(candidates: int, residuals: Residuals) -> float:
    """The evidence that about one of so many candidates in two searches reaches by chance, and never a low bar."""
    return max(2 * float(np.log(2 * max(candidates, 1))), 12.0) + int(residuals.values.shape[1]) - 2


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits that is no less than `low`, and less than `high`."""
    spellings: Sequence[float] = [
        float(f"{value:.{digits}g}") for digits in range(1, 16) for value in (low, high)
    ]
    return next((value for value in spellings if low <= value < high), float(low))

"""The scalable test: the covariance of two variables' features once the conditions are regressed out of both.

It is RCoT (Strobl, Zhang and Visweswaran 2019) with three changes. Curves of a variable's residual are tested, as
the conditions need not be fitted to those again; the variance is robust, as in Shah and Peters (2020); and it
counts what units share.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from causaldb.errors import DataError
from causaldb.frames.frame import Floats
from causaldb.frames.levels import Levels, clustering, explained
from causaldb.frames.linear import inverse_root, residual
from causaldb.independence.embedding import TESTED_LABELS
from causaldb.independence.features import Cells, Embedded
from causaldb.independence.interface import Indices, Mask
from causaldb.independence.regression import LINEAR, OTHER, RESIDUAL, Regression
from causaldb.independence.sharing import Sharing, added_variance

MIN_UNITS = 20


@dataclass(frozen=True)
class Outcome:
    statistic: float
    p_value: float
    effect_size: float
    units: int
    effective_units: float
    gain: float
    """Twice the log-likelihood that y gains, over the units, when x joins its conditions."""
    shared: tuple[Sharing, ...]
    linear_p_value: float = 1.0
    """Of the residuals' plain covariance alone, which has more power against a steady trend."""


class Comparison:
    """Two variables, with the conditions taken out of both."""

    def __init__(self, regression: Regression, x: Embedded, y: Embedded) -> None:
        self._regression, self._x, self._y = regression, regression.side(x), regression.side(y)
        index = np.hstack([self._x.index, self._y.index])
        left = regression.residual(index)
        # The ridge is relative to the powers themselves, so those that the conditions span come out as nothing.
        self._more = left @ inverse_root(left.T @ left + 1e-6 * len(left) * np.eye(left.shape[1]))
        self._leverage = np.minimum(
            regression.leverage
            + (self._more**2).sum(axis=1)
            + np.maximum(self._x.leverage, self._y.leverage),
            0.95,
        )
        freedom = len(left) - self._leverage.sum()
        if freedom < MIN_UNITS / 2:
            raise DataError(
                f"{len(left):,} units are too few for so many conditions and labels. Use fewer of them.",
                count=len(left),
            )
        raw = [self._x.features, self._y.features]
        rests = [self._residual(features) for features in raw]
        # A feature that the conditions all but determine is mostly the error of their fit, and is kept small.
        self._scales = [
            np.sqrt(r.var(axis=0) + 0.01 * f.var(axis=0) + 1e-300) for r, f in zip(rests, raw, strict=True)
        ]
        self.x, self.y, self._freedom = rests[0] / self._scales[0], rests[1] / self._scales[1], freedom
        self.space = regression.space
        kx, ky = self._x.kinds[:, None], self._y.kinds
        self._a, self._b = np.nonzero((kx == LINEAR) | (ky == LINEAR) | ((kx == RESIDUAL) & (ky == RESIDUAL)))

    def _residual(self, vectors: Floats) -> Floats:
        return residual(self._more, self._regression.residual(vectors))

    def summariser(self) -> Callable[[list[Cells]], Floats]:
        """The inner products of the features, for a batch with the cells of x, y and each condition."""
        regression, sides = self._regression, (self._x, self._y)

        def summarise(cells: list[Cells]) -> Floats:
            rows = complete(cells[:2], cells[2:])
            frame, axes = regression.frame_of(cells[2:], rows), regression.axes(cells[2:], rows)
            made = [side.apply(own, rows, frame, axes) for side, own in zip(sides, cells, strict=False)]
            columns = np.hstack(
                [np.ones((len(rows), 1)), frame, made[0][1], made[1][1], made[0][0], made[1][0]]
            )
            return np.asarray(columns.T @ columns)

        return summarise

    def material(
        self, ways: Sequence[Sharing], mirrored: bool, trusting: bool, share: float
    ) -> list[Sharing]:
        """The ways of sharing that move the variance. With `trusting`, only where y's own errors show them."""
        material = []
        x, y = self.x[:, self._x.kinds != OTHER][:, :2], self.y[:, self._y.kinds != OTHER][:, :2]
        if trusting:
            y = y - self.x @ np.linalg.lstsq(self.x.T @ self.x, self.x.T @ y, rcond=1e-8)[0]
        for way in ways:
            ours = self.space.evidence(way, y)
            if trusting and ours.max() < 2:
                continue
            moved = 2 * np.abs(ours).max() * np.abs(self.space.evidence(way, x)).max()
            if moved > 0.02 * len(x) * share or (not trusting and (way.mutual or mirrored)):
                material.append(way)
        return material

    def outcome(self, ways: Sequence[Sharing], mirrored: bool, products: Floats | None = None) -> Outcome:
        """`products` are the summariser's over all the units, where those in memory are a sample."""
        fields, a, b = np.hstack([self.x, self.y]), self._a, self._b
        width = self.x.shape[1]
        scatter, units = fields.T @ fields, len(fields)
        own = np.diag(scatter)
        if products is not None:
            count, scales = len(scatter), np.concatenate(self._scales)
            fit = products[-count:, :-count] @ inverse_root(products[:-count, :-count])
            scatter = (products[-count:, -count:] - fit @ fit.T) / np.outer(scales, scales)
            units = round(products[0, 0])
        share = len(fields) / units
        terms = self.x[:, a] * self.y[:, b] / np.sqrt(1 - self._leverage)[:, None]
        alone = terms.T @ terms
        variance = alone / share
        if ways:
            added = added_variance(self.space, ways, mirrored, fields, a, width + b, self._freedom)
            # Where large errors of x go with large errors of y, they do so in what units share as well.
            uneven = np.sqrt(np.diag(alone) * self._freedom / (own[a] * own[width + b] + 1e-300))
            variance = variance + added * np.outer(uneven, uneven) / share**2
        weights = self._x.weights[a] * self._y.weights[b]
        statistic = float(np.sum((weights * scatter[a, width + b]) ** 2))
        spectrum = np.maximum(np.linalg.eigvalsh(variance * np.outer(weights, weights)), 0)
        independent = float(weights**2 @ np.diag(alone)) / share
        if spectrum.sum() < 0.05 * independent:
            spectrum = np.maximum(np.linalg.eigvalsh(alone * np.outer(weights, weights)), 0) / share
        effective = float(np.clip(units * alone[0, 0] / share / max(variance[0, 0], 1e-300), 1, units))
        size, gain = self._sizes(scatter, effective * self._freedom / len(fields))
        total = float(spectrum.sum()) + 1e-300
        p_value = chi_square_tail(statistic / total, spectrum / total)
        plain = np.flatnonzero((self._x.kinds[a] == LINEAR) & (self._y.kinds[b] == LINEAR))
        spread = np.maximum(np.linalg.eigvalsh(variance[np.ix_(plain, plain)]), 0)
        linear = 1.0
        if spread.sum() > 0.05 * np.diag(alone)[plain].sum() / share:
            linear = chi_square_tail(float(np.sum(scatter[a, width + b][plain] ** 2)), spread)
        # Bartlett's correction: among a few parents, a good fit comes cheaply.
        gain *= max(units - (len(fields) - self._freedom) - width / 2, 1)
        for labelled, other in (self._x, self.y), (self._y, self.x):
            labels = labelled.variable.labels
            if labels is not None and len(labels) > TESTED_LABELS and not ways:
                ranks = labelled.variable.cells.values[self._regression.rows, 0]
                between, p_between = _between_labels(Levels.of(pa.array(ranks)), other[:, 0])
                p_value = min(1.0, 2 * p_value, 2 * p_between)
                size, gain = max(size, between**0.5), max(gain, -units * float(np.log1p(-between)))
        return Outcome(statistic / total, p_value, size, units, effective, gain, tuple(ways), linear)

    def _sizes(self, scatter: Floats, units: float) -> tuple[float, float]:
        """The largest canonical correlation, less what chance gives, and the log-likelihood that a unit gains."""
        kx, ky, width = self._x.kinds, self._y.kinds, len(self._x.kinds)
        floor = 1e-6 * np.diag(scatter).max()

        def compare(of_x: Mask, of_y: Mask) -> tuple[float, float]:
            left, right = np.flatnonzero(of_x), width + np.flatnonzero(of_y)
            if not len(left) or not len(right):
                return 0.0, 0.0
            p, q = (inverse_root(scatter[np.ix_(s, s)] + floor * np.eye(len(s))) for s in (left, right))
            squares = np.linalg.svd(p.T @ scatter[np.ix_(left, right)] @ q, compute_uv=False) ** 2
            by_chance = min((len(left) + len(right) - 1) / max(units, 1), 0.9)
            gain = -np.log1p(-np.minimum(squares, 1 - 1e-9)).sum() - len(left) * len(right) / units
            return (squares[0] - by_chance) / (1 - by_chance), gain

        size, curved = compare(kx >= 0, ky == LINEAR)
        size = max(size, compare(kx == LINEAR, ky >= 0)[0], compare(kx == RESIDUAL, ky == RESIDUAL)[0])
        # Curves pay twice more for their freedom, or their luck would decide between rules that are straight.
        curved -= 2 * np.sum(kx != LINEAR) * np.sum(ky == LINEAR) / units
        return float(np.sqrt(np.clip(size, 0, 1))), float(max(curved, compare(kx == LINEAR, ky == LINEAR)[1]))


def _between_labels(levels: Levels, errors: Floats) -> tuple[float, float]:
    """The share of a residual's variance that lies between many labels, which a few mixtures of them would miss, and
    its p-value: the larger of the analysis of variance's and one that allows for uneven errors."""
    from scipy.special import fdtrc, ndtr

    within = len(errors) - len(levels)
    if len(levels) < 2 or within < MIN_UNITS:
        return 0.0, 1.0
    share = float(np.clip(explained(levels, errors), 0, 1 - 1e-9))
    ratio = 1 + share / (1 - share) * len(errors) / (len(levels) - 1)
    return share, float(max(fdtrc(len(levels) - 1, within, ratio), ndtr(-clustering(levels, errors))))


def complete(tested: Sequence[Cells], given: Sequence[Cells]) -> Indices:
    return np.flatnonzero(np.all([*(c.present & c.known for c in tested), *(c.known for c in given)], axis=0))


def testable(x: Embedded, y: Embedded, given: Sequence[Embedded]) -> Indices:
    """The units in memory that have all the values."""
    rows = complete([x.cells, y.cells], [z.cells for z in given])
    if len(rows) < MIN_UNITS:
        worst = min([x, y, *given], key=lambda each: int(each.cells.present.sum()))
        missing = int((~worst.cells.present).sum())
        raise DataError(
            f"The test needs {MIN_UNITS} units with all the values, and {y.variable.perspective} has {len(rows)}."
            + (f" {worst.variable} is missing or empty for {missing:,}." if missing else ""),
            count=len(rows),
        )
    return rows


def chi_square_tail(statistic: float, weights: Floats) -> float:
    """The tail of a weighted sum of chi-squares, by Kuonen's (1999) saddlepoint, which holds far out."""
    from scipy.optimize import brentq
    from scipy.special import ndtr

    top = weights.max()
    if top <= 0 or statistic <= 1e-12 * top:
        return 1.0
    weights, statistic = weights / top, statistic / top
    if abs(statistic / weights.sum() - 1) < 1e-3:
        statistic = weights.sum() * 1.001  # The formula is 0/0 at the mean.
    low, high = -len(weights) / statistic, 0.5 - 0.25 / max(statistic, 1)
    point = brentq(lambda t: (weights / (1 - 2 * t * weights)).sum() - statistic, low, high)
    spans = 1 - 2 * point * weights
    w = np.sign(point) * np.sqrt(2 * point * statistic + np.log(spans).sum())
    v = point * np.sqrt(2 * ((weights / spans) ** 2).sum())
    return float(ndtr(-w - np.log(v / w) / w))

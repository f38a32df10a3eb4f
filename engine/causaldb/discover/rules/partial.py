"""The learner's own test: partial correlations between flattened columns, quick enough to run by the thousand.

Most of its level goes to a straight line, and the rest to curves either way round. Its variance allows for uneven
errors (Shah and Peters 2020), and for errors that units share with their groups (Moulton 1986).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from causaldb.discover.rules.flattening import Column, Flattened
from causaldb.frames.frame import Floats
from causaldb.frames.linear import residual, span
from causaldb.independence.interface import Indices
from causaldb.independence.residuals import MIN_UNITS
from causaldb.independence.sharing import Sharing

_SHARES = (0.85, 0.12, 0.03)
"""Of the level: for a line, for a curve in the cause, and for a spread that depends on the cause."""
_PLAIN = 1e-12
_SHARED_Z = 3.0
_SHARING_VECTORS = 4
"""Of a variable with many labels, the leading few show what groups share."""
_KEPT_CELLS = 4_000_000


@dataclass(frozen=True)
class Finding:
    p_value: float
    effect_size: float = 0.0


@dataclass(frozen=True)
class Shared:
    """The correlation between the errors of two units that share something, and its z-score."""

    way: Sharing
    correlation: float
    z: float


class PartialTest:
    """Tests within one perspective, on its first `most` units. A correlation below `least` counts as none.

    Every test is also given the columns of `structure`. Without `grouped`, units are taken as independent.
    """

    def __init__(
        self, flat: Flattened, structure: Floats, least: float, most: int | None = None, grouped: bool = True
    ) -> None:
        self._flat, self._structure, self._least, self._most = flat, structure, least, most
        # A column that is learned about may be an effect, however much it looks like a time.
        learned = {variable.attribute for variable in flat.columns} - flat.times
        self._ways = [way for way in flat.ways if grouped and way.applies(learned)]
        kept = max(4, _KEPT_CELLS // (20 * (len(flat.rows[:most]) + 1)))
        self._fitted = lru_cache(kept)(self._fit)

    def finding(self, y: Column, x: Column, given: Sequence[Column]) -> Finding:
        """Whether `y` depends on `x`. The p-value is NaN if too few units have the values."""
        # Units that lack x stay in, so that all of an effect's candidates share one regression.
        rows, frame, effect = self._fitted(y, tuple(given))
        freedom, width = len(rows) - frame.shape[1], x.linear.shape[1]
        if (
            not width
            or x.present[rows].sum() < MIN_UNITS
            or freedom < MIN_UNITS / 2 + width + effect.shape[1]
        ):
            return Finding(float("nan"))
        rest = residual(frame, np.hstack([x.linear[rows], x.curves[rows], x.presence[rows]]))
        presence = span(rest[:, width + x.curves.shape[1] :])
        rest = residual(presence, rest[:, : width + x.curves.shape[1]])
        cause = span(rest[:, :width])
        if not (effect.shape[1] or x.lagged):
            return Finding(float("nan"))  # The conditions fix y, so they would also hide its effect on x.
        if not (effect.shape[1] and cause.shape[1]):
            return Finding(1.0)
        findings = [self._compared(effect, cause, rows, freedom, y, x)]
        if x.curves.shape[1] and freedom > 2 * MIN_UNITS and findings[0].p_value > _PLAIN:
            pairs = [(effect, span(residual(cause, rest[:, width:]), 1e-5))]
            if y.has_curves:
                spread = np.sqrt(1 + len(rows) * residual(cause, effect) ** 2)
                pairs.append((span(residual(presence, residual(frame, spread))), cause))
            findings += [self._compared(*pair, rows, freedom, y, x) for pair in pairs]
        p_value, at = min((each.p_value / _SHARES[at], at) for at, each in enumerate(findings))
        return Finding(min(p_value, 1.0), abs(findings[at].effect_size) if at else findings[0].effect_size)

    def shared(self, y: Column, given: Sequence[Column]) -> list[Shared]:
        """The groups within which `y` is alike, beyond what `given` explains."""
        rows, _, errors = self._fitted(y, tuple(given))
        alike = self._alike(errors, rows) if errors.shape[1] else []
        return [each for each in alike if y.variable.attribute not in each.way.attributes]

    def _fit(self, y: Column, given: tuple[Column, ...]) -> tuple[Indices, Floats, Floats]:
        """The units that have the values, a basis of the conditions over them, and one of y's errors."""
        # A condition that is mostly missing would cost too many units. Whether it is missing stands in for it.
        masks = [y.present, *(z.known for z in given if z.known.mean() > 0.5)]
        rows = np.flatnonzero(np.logical_and.reduce(masks))[: self._most]
        if len(rows) < MIN_UNITS or not y.linear.shape[1]:
            return rows[:0], np.empty((0, 0)), np.empty((0, 0))
        blocks = [self._structure, *(block for z in given for block in (z.linear, z.presence))]
        curved = [z.curves for z in given]
        roomy = sum(block.shape[1] for block in blocks + curved) + len(given) <= len(rows) / 4
        design = [np.ones((len(rows), 1)), *(block[rows] for block in blocks + curved * roomy)]
        design += [z.linear[rows] ** 2 for z in given if z.has_curves and roomy]
        # The screen goes without the rarer labels. What it keeps for want of them is tested again.
        for rarer in (z.rarer(rows) for z in given if self._most is None):
            design += [rarer] * (sum(block.shape[1] for block in design) + rarer.shape[1] <= len(rows) / 4)
        frame = span(np.hstack(design))
        return rows, frame, span(residual(frame, y.linear[rows]))

    def _compared(
        self, effect: Floats, cause: Floats, rows: Indices, freedom: int, y: Column, x: Column
    ) -> Finding:
        from scipy.special import chdtrc, fdtrc

        products = cause.T @ effect
        squares, terms = float((products**2).sum()), products.size
        strength = float(products[0, 0] if terms == 1 else np.linalg.norm(products, 2) if terms else 0)
        if not terms or squares - (terms - 1) / freedom < self._least**2:
            return Finding(1.0, strength)
        uneven = len(rows) * float((cause**2).sum(axis=1) @ (effect**2).sum(axis=1)) / terms
        statistic = freedom * squares / max(uneven, 1.0)
        # Where x is other units' y, each product comes twice.
        mirrored = x.variable.attribute == y.variable.attribute and not x.lagged
        statistic /= 1 + mirrored
        p_value = float(chdtrc(terms, statistic))
        if p_value < 0.1 and self._ways and (errors := span(residual(cause, effect))).shape[1]:
            for each in self._alike(errors, rows):
                inflation = 1 + each.correlation * self._inner(each.way, cause, rows)
                if inflation > 1:
                    # Satterthwaite's degrees of freedom: few groups say little of their own variance.
                    groups = max(each.way.members.shape[1] - 1 - cause.shape[1], 1) / (1 - 1 / inflation) ** 2
                    p_value = max(p_value, float(fdtrc(terms, groups, statistic / inflation / terms)))
        return Finding(p_value, strength)

    def _alike(self, errors: Floats, rows: Indices) -> list[Shared]:
        correlated = []
        for way in self._ways:
            squares = way.squares * (len(rows) / self._flat.fetched) ** 2
            inner = len(rows) * self._inner(way, errors, rows)
            correlated.append(Shared(way, min(inner / squares, 1.0), inner / (2 * squares) ** 0.5))
        return [each for each in correlated if each.z > _SHARED_Z]

    def _inner(self, way: Sharing, vectors: Floats, rows: Indices) -> float:
        """Over the pairs of units that share, the sum of their products. The mean of that over the vectors."""
        vectors = vectors[:, -_SHARING_VECTORS:]
        whole = np.zeros((self._flat.fetched, vectors.shape[1]))
        whole[self._flat.rows[rows]] = vectors
        return float(np.vdot(whole, way.times(whole)) / vectors.shape[1])

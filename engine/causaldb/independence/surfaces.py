"""Fine curves along one condition and surfaces over two, fitted only where a variable's residual calls for them."""

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations

import numpy as np

from causaldb.frames.frame import Floats
from causaldb.independence.features import MANY_ITEMS

MOST_SURFACES = 3
_ITEMS_FOR_PAIRS = 1_000
_MOST_AXES = 8
_SCREENED_ROWS = 4_000
_CURVE_WIDTH = 43
_SCREENING_WIDTH = 7
_SURE = 5.0


@dataclass(frozen=True)
class Surface:
    """Gaussian bumps, with a constant and a line, along one axis, or their tensor product along two."""

    along: tuple[int, ...]
    width: int

    def columns(self, axes: Floats) -> Floats:
        return reduce(_tensor, map(self.bumps, axes.T[list(self.along)]))

    def bumps(self, axis: Floats) -> Floats:
        span = 5 if len(self.along) == 1 else 2.8
        centres, step = np.linspace(-span, span, self.width - 2, retstep=True)
        # Far tails would underflow to subnormal numbers, on which arithmetic is very slow.
        bumps = np.exp(np.minimum(((axis[:, None] - centres) / step) ** 2, 100) / -2)
        return np.column_stack([np.ones(len(axis)), axis, bumps])


class Screen:
    """The surfaces on offer over some axes. Their inner products are shared by all the variables screened."""

    def __init__(self, axes: Floats) -> None:
        self._axes = axes[:_SCREENED_ROWS, :_MOST_AXES]
        self._columns: dict[Surface, Floats] = {}
        self._grams: dict[Surface, Floats] = {}

    def needed(self, residuals: Floats, items: int) -> Surface | None:
        """The surface that explains most of the residuals, if that is surely more than chance would."""
        residuals, every = (
            residuals[:_SCREENED_ROWS],
            range(self._axes.shape[1] if items >= MANY_ITEMS else 0),
        )
        curves = [Surface((at,), _CURVE_WIDTH) for at in every if self._is_graded[at]]
        pairs = [
            Surface(pair, _SCREENING_WIDTH) for pair in combinations(every, 2) if items >= _ITEMS_FOR_PAIRS
        ]
        best, chosen, variances = _SURE, None, np.mean(residuals**2, axis=0) + 1e-300
        for surface in curves + pairs:
            sums, gram = self._products(surface, residuals)
            # The ridge keeps a lone outlier in a corner from passing for a pattern.
            slopes = np.linalg.solve(gram + 0.01 * np.eye(len(gram)), sums)
            explained = np.max((slopes * sums).sum(axis=0) / variances)
            freedom = len(gram) if len(surface.along) > 1 else np.count_nonzero(np.diag(gram) > 0.5)
            if (evidence := (explained - freedom) / np.sqrt(2 * freedom)) > best:
                best, chosen = evidence, surface
        if chosen and len(chosen.along) > 1:
            return Surface(chosen.along, int(np.clip(np.sqrt(items / 30), 6, 14)))
        return chosen

    @cached_property
    def _is_graded(self) -> list[bool]:
        return [len(np.unique(axis)) > 2 for axis in self._axes.T]

    def _products(self, surface: Surface, residuals: Floats) -> tuple[Floats, Floats]:
        """The surface's columns times the residuals, and times themselves. A pair's are too many to keep."""
        first, *rest = (self._bumps(surface, at) for at in surface.along)
        if surface not in self._grams:
            columns = _tensor(first, rest[0]) if rest else first
            self._grams[surface] = columns.T @ columns
        sums = first.T @ (_tensor(rest[0], residuals) if rest else residuals)
        return sums.reshape(-1, residuals.shape[1]), self._grams[surface]

    def _bumps(self, surface: Surface, at: int) -> Floats:
        if (key := Surface((at,), surface.width)) not in self._columns:
            self._columns[key] = surface.bumps(self._axes[:, at])
        return self._columns[key]


def _tensor(first: Floats, second: Floats) -> Floats:
    return (first[:, :, None] * second[:, None, :]).reshape(len(first), first.shape[1] * second.shape[1])

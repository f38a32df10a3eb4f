"""A quick screen of all products of coarse features, for the few that are worth tuning and testing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from causaldb.frames.frame import Floats
from causaldb.learn.basis import Factor, Term, matrix
from causaldb.learn.glm import Data

_MOST_FEATURES = 200
_MOST_TRIPLE_WORK = 1e8
"""Rows times triples."""
_KEPT = 6


class Screen:
    """Each input as a line and, if it has many values, as the side of its median and its distance from it."""

    def __init__(self, data: Data, inputs: Sequence[int], varied: Sequence[int]) -> None:
        self._data = data
        middles = {at: _middle(data.inputs[at]) for at in varied}
        signs = [Factor(at, "step", middles[at], offset=0.5) for at in varied]
        factors = [*(Factor(at) for at in inputs), *signs, *(Factor(at, "square") for at in varied)]
        self._factors = factors[:_MOST_FEATURES]
        values = np.empty((len(self._factors), len(data)), np.float32)
        for row, factor in zip(values, self._factors, strict=True):
            row[:] = data.inputs[factor.input] if factor.shape == "square" else factor.of(data.inputs)
            if factor.shape == "square":
                np.minimum(np.abs(row - middles[factor.input]), 1.5, out=row)
        np.clip(values, -3, 3, out=values)
        means = values.mean(axis=1)
        most = int(np.cbrt(6 * _MOST_TRIPLE_WORK / len(data)))
        self._signs = [
            at for at, f in enumerate(self._factors) if f.shape == "step" and abs(means[at]) < 0.3
        ][:most]
        self._sides = np.sign(values[self._signs])
        self._values = values - means[:, None]
        self._squares = self._values**2
        self._factors = [
            f._replace(offset=f.offset + float(mean)) if f.shape != "square" else f._replace(offset=1.0)
            for f, mean in zip(self._factors, means, strict=True)
        ]

    def products(self, score: Floats, parents: Sequence[Term]) -> dict[Term, float]:
        """The products of two features, or of a parent term and a feature, with the most lack of fit along them.

        Each comes with the number of products that it was picked from.
        """
        single = (score / np.sqrt(np.mean(score * score))).astype(np.float32)
        own = matrix(self._data.inputs, parents, len(score)).T.astype(np.float32) * single
        pulls, inputs = self._values * single, np.array([factor.input for factor in self._factors])
        paired = self._evidence(pulls) * (inputs[:, None] < inputs)
        found: dict[Term, float] = {
            (self._factors[a], self._factors[b]): n for (a, b), n in self._passing(paired, paired.size / 2)
        }
        grown = self._evidence(own)
        found |= {(*parents[a], self._factors[b]): n for (a, b), n in self._passing(grown, grown.size)}
        count = len(self._signs)
        triples = np.zeros((count,) * 3)
        for first in range(count - 2):
            later = self._sides[first + 1 :]
            sums = (later * (self._sides[first] * single)) @ later.T
            triples[first, first + 1 :, first + 1 :] = np.triu(sums, 1) ** 2 / (single @ single)
        for places, n in self._passing(triples, triples.size / 6):
            found[tuple(self._factors[self._signs[at]] for at in places)] = n
        return found

    def _evidence(self, pulls: Any) -> Any:
        return (pulls @ self._values.T) ** 2 / (pulls**2 @ self._squares.T + 1e-20)

    def _passing(self, evidence: Any, tests: float) -> list[tuple[tuple[int, ...], float]]:
        flat = evidence.ravel().round(2)
        passed = np.flatnonzero(flat > 2 * np.log(max(tests, 10) * len(self._data) / 2000))
        best = passed[np.argsort(-flat[passed], kind="stable")[:_KEPT]]
        return [(tuple(map(int, np.unravel_index(each, evidence.shape))), max(tests, 10)) for each in best]


def _middle(values: Floats) -> float:
    """A median that has values above it."""
    some = np.sort(values[:: 1 + len(values) // 2000]).round(7)
    return float(min(some[len(some) // 2], some[-1] - 1e-3)) + 1e-6

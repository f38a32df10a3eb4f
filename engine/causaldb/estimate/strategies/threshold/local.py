"""Polynomials fitted on one side of a threshold with a triangular kernel, and their bias correction.

It follows Calonico, Cattaneo and Titiunik (2014), with covariates as in Calonico and others (2019).
"""

from dataclasses import dataclass

import numpy as np

from causaldb.frames.frame import Floats, Sums


@dataclass(frozen=True)
class Window:
    """Distances from the threshold are in units of the width."""

    width: float
    order: int

    def kernel(self, x: Floats) -> Floats:
        return np.maximum(1 - np.abs(x) / self.width, 0)

    def powers(self, x: Floats, extra: int = 0) -> Floats:
        """A line for each power, from the zeroth."""
        powers = np.ones((self.order + 1 + extra, len(x)))
        for at in range(1, len(powers)):
            powers[at] = powers[at - 1] * (x / self.width)
        return powers

    def sums(self, x: Floats, outcomes: Floats, weight: Floats | float = 1.0) -> Sums:
        """The `gram` has a column more, for the first power that the fit leaves out."""
        powers, kernel = self.powers(x, 1), self.kernel(x) * weight
        weighted = powers[:-1] * kernel
        return {"gram": weighted @ powers.T, "cross": weighted @ outcomes.T}


@dataclass(frozen=True)
class Fit:
    window: Window
    inverse: Floats
    coefficients: Floats
    """Powers by outcomes."""
    leak: Floats
    """What each coefficient takes up of the first power that is left out."""

    @classmethod
    def of(cls, window: Window, sums: Sums) -> "Fit":
        inverse = np.linalg.pinv(sums["gram"][:, :-1], rcond=1e-14, hermitian=True)
        return cls(window, inverse, inverse @ sums["cross"], inverse @ sums["gram"][:, -1])

    def weights(self, x: Floats, power: int) -> Floats:
        """Of each row's outcome in one coefficient."""
        return np.asarray(self.inverse[power] @ self.window.powers(x) * self.window.kernel(x))

    def predicted(self, x: Floats) -> Floats:
        return self.coefficients.T @ self.window.powers(x)

    def leverage(self, x: Floats) -> Floats:
        powers = self.window.powers(x)
        return np.asarray(((self.inverse @ powers) * powers).sum(axis=0) * self.window.kernel(x))


@dataclass(frozen=True)
class Side:
    """The outcomes' limits at the threshold, less the bias that a `pilot` of one order more shows."""

    main: Fit
    pilot: Fit

    @property
    def _bias(self) -> float:
        main, pilot = self.main.window, self.pilot.window
        return float(self.main.leak[0] * (main.width / pilot.width) ** pilot.order)

    @property
    def limits(self) -> Floats:
        return np.asarray(self.main.coefficients[0] - self._bias * self.pilot.coefficients[-1])

    def weights(self, x: Floats) -> Floats:
        return self.main.weights(x, 0) - self._bias * self.pilot.weights(x, -1)

"""The effects that an instrument cannot rule out, after Anderson and Rubin (1949) and Fieller (1954).

An effect stays in the set if the instrument has no clear effect on the response less that effect times the
treatment. The test holds its level however weak the instrument is, so the set may have no bounds.
"""

import math
from dataclasses import dataclass

WEAK = 10.0
"""Staiger and Stock's rule of thumb for F."""


@dataclass(frozen=True)
class FirstStage:
    """The instrument's effect on the treatment, as far as the interval depends on it."""

    f: float
    """The square of that effect over its standard error."""
    correlation: float
    """Between its relative error and the error of the estimate."""

    def error(self, std_error: float, gap: float) -> float:
        """The standard error with which to test an effect that is `gap` below the estimate."""
        added = gap / math.sqrt(self.f)
        return math.sqrt(max(std_error**2 + 2 * self.correlation * std_error * added + added**2, 0.0))

    def accepted(self, estimate: float, std_error: float, quantile: float) -> list[tuple[float, float]]:
        """An interval, two rays, or the whole line."""
        square = 1 - quantile**2 / self.f
        half = quantile**2 * self.correlation * std_error / math.sqrt(self.f)
        discriminant = half**2 + square * (quantile * std_error) ** 2
        if square <= 0 and (discriminant <= 0 or square == 0):
            return [(-math.inf, math.inf)]
        low, high = sorted(estimate - (half + sign * math.sqrt(discriminant)) / square for sign in (-1, 1))
        return [(low, high)] if square > 0 else [(-math.inf, low), (high, math.inf)]

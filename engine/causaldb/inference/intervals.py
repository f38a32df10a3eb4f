"""One estimate with its interval, which inverts a test whose error may depend on the value that is tested.

That gives Wald's interval, a score-type one for rare events and skew (Wilson 1927; Fay and Feuer 1997), and
Fieller's (1954) for a ratio, which is Anderson and Rubin's (1949) for an instrument.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from causaldb.errors import Error

WEAK = 10.0
"""Staiger and Stock's rule of thumb for F."""
UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class FirstStage:
    """The instruments' effect on the treatment, as far as the interval depends on it."""

    f: float
    """The square of that effect over its standard error, divided by the number of instruments."""
    correlation: float
    """Between its relative error and the error of the estimate."""
    instruments: int = 1

    def error(self, std_error: float, gap: float) -> float:
        """The standard error with which to test an effect that is `gap` below the estimate."""
        added = gap / math.sqrt(self.f * self.instruments)
        return math.sqrt(max(std_error**2 + 2 * self.correlation * std_error * added + added**2, 0.0))

    def critical(self, quantile: float) -> float:
        """Several instruments are weighted by their own first stages, which biases the test by a share of 1 / F.

        However weak they are, a chi-square with a degree for each bounds it.
        """
        from scipy.special import chdtri, ndtr

        if self.instruments == 1 or quantile > 30:
            return quantile
        inflated = quantile**2 * (1 + (self.instruments - 1) / max(self.f - 1, 1e-9))
        return math.sqrt(min(inflated, chdtri(self.instruments, 2 * ndtr(-quantile))))

    def accepted(self, estimate: float, std_error: float, quantile: float) -> list[tuple[float, float]]:
        """An interval, two rays, or the whole line."""
        quantile, strength = self.critical(quantile), self.f * self.instruments
        square = 1 - quantile**2 / strength
        half = quantile**2 * self.correlation * std_error / math.sqrt(strength)
        discriminant = half**2 + square * (quantile * std_error) ** 2
        if square <= 0 and (discriminant <= 0 or square == 0):
            return [UNBOUNDED]
        low, high = sorted(estimate - (half + sign * math.sqrt(discriminant)) / square for sign in (-1, 1))
        return [(low, high)] if square > 0 else [(-math.inf, low), (high, math.inf)]


@dataclass(frozen=True)
class Tails:
    """How an estimate departs from the normal. All three are in its own units, and vanish as 1 / n."""

    skew: float = 0.0
    """The scores' third moment over their second: the rate at which the variance grows with the estimate."""
    up: float = 0.0
    down: float = 0.0
    """What one unseen event would add, and take away. An arm with no events has no residuals to show that."""

    def margin(self, std_error: float, quantile: float, side: int) -> float:
        """The distance from the estimate to its upper (1) or lower (-1) limit."""
        ahead, behind = (self.up, self.down)[::side]
        skew, plain, unseen = side * self.skew, quantile * std_error, quantile**2 * ahead
        if skew > 0:
            shift = quantile**2 * skew / 2
            return max(shift + math.hypot(shift, plain), math.hypot(plain, unseen))
        # The short side is a gamma's, but only for skew that the response has throughout, and not one outlier's.
        if (scale := min(-skew, behind)) > 1e-9 * std_error > 0:
            shape = (std_error / scale) ** 2
            fall = min(1 / (9 * shape) + quantile / (3 * math.sqrt(shape)), 1.0)
            plain = min(plain, scale * shape * fall * (3 - 3 * fall + fall**2))
        return math.hypot(plain, unseen)


@dataclass(frozen=True, repr=False)
class Estimate:
    """A number with its uncertainty.

    Attributes
    ----------
    estimate, std_error, degrees_of_freedom
        The value, its standard error, and the degrees of freedom of that.
    ci, p_value
        The 95% interval, which need not be symmetric, and the p-value that agrees with it.

    Examples
    --------
    >>> from causaldb.estimate import Estimate
    >>> Estimate(2.0, 0.5, 1000)
    <Estimate 2, standard error 0.5, 95% interval 1.019 to 2.981>
    """

    estimate: float
    std_error: float
    degrees_of_freedom: float
    rival: "Estimate | None" = None
    """Another reading of the data that cannot be ruled out. The interval spans both."""
    first_stage: FirstStage | None = None
    """Of an instrument. The interval and the p-value are then Anderson and Rubin's."""
    tails: Tails = Tails()
    limits: tuple[float, float] = UNBOUNDED
    """What the quantity can be, such as 0 to 1 for a risk."""
    null: float = 0.0
    """The value that `p_value` tests."""
    is_log: bool = False
    """Whether the interval is made on the log scale."""

    @property
    def is_weak(self) -> bool:
        """Whether the estimate rests on an instrument too weak for its standard error to mean much."""
        return self.first_stage is not None and self.first_stage.f < WEAK

    @property
    def ci(self) -> tuple[float, float]:
        return self.confint()

    @property
    def p_value(self) -> float:
        """One less the level at which the interval just reaches the null value."""
        from scipy.special import stdtr

        gap = self.estimate - self.null
        if not gap or (self.rival and (self.rival.estimate - self.null) * gap <= 0):
            return 1.0
        low, high = -30.0, 30.0
        for _ in range(60):
            middle = (low + high) / 2
            holds = any(start <= self.null <= end for start, end in self._accepted(math.exp(middle)))
            low, high = (low, middle) if holds else (middle, high)
        own = 2 * float(stdtr(self.degrees_of_freedom, -math.exp(high))) if high < 30 else 0.0
        return max(own, self.rival.p_value) if self.rival else own

    def confint(self, level: float = 0.95) -> tuple[float, float]:
        """Give the confidence interval.

        Parameters
        ----------
        level
            The coverage, between 0 and 1.

        Returns
        -------
        tuple
            Its ends, which are infinite where an instrument is too weak to bound the effect.

        Examples
        --------
        >>> from causaldb.estimate import Estimate
        >>> [round(end, 2) for end in Estimate(2.0, 0.5, 1000).confint(0.9)]
        [1.18, 2.82]
        """
        pieces = self.confidence_set(level)
        return pieces[0][0], pieces[-1][1]

    def confidence_set(self, level: float = 0.95) -> list[tuple[float, float]]:
        """Give the values that cannot be ruled out.

        Parameters
        ----------
        level
            The coverage, between 0 and 1.

        Returns
        -------
        list
            One interval or, with a weak instrument, perhaps two rays.

        Examples
        --------
        >>> from causaldb.estimate import Estimate
        >>> [(round(low, 2), round(high, 2)) for low, high in Estimate(2.0, 0.5, 1000).confidence_set()]
        [(1.02, 2.98)]
        """
        from scipy.special import stdtrit

        if not 0 < level < 1:
            raise Error(f"A confidence level lies between 0 and 1, such as 0.9, not {level}.")
        pieces = self._accepted(float(stdtrit(self.degrees_of_freedom, (1 + level) / 2)))
        if self.rival is None:
            return pieces
        ends = [pieces[0][0], pieces[-1][1], *self.rival.confint(level)]
        return [(min(ends), max(ends))]

    def to_dict(self) -> dict[str, Any]:
        """Give the estimate, its interval and its p-value as values that JSON can hold.

        Returns
        -------
        dict
        """
        return {
            "estimate": self.estimate,
            "std_error": self.std_error,
            "ci": bounds(self.ci),
            "p_value": self.p_value,
        } | (
            {"first_stage_f": self.first_stage.f, "confidence_set": list(map(bounds, self.confidence_set()))}
            if self.first_stage
            else {}
        )

    def __repr__(self) -> str:
        interval = "{:.4g} to {:.4g}".format(*self.ci)
        return f"<Estimate {self.estimate:.4g}, standard error {self.std_error:.4g}, 95% interval {interval}>"

    def _accepted(self, quantile: float) -> list[tuple[float, float]]:
        value, error = self.estimate, self.std_error
        if self.first_stage:
            return self.first_stage.accepted(value, error, quantile)
        if self.is_log:
            down, up = (
                math.exp(
                    min(math.hypot(quantile * error / value, math.log1p(quantile**2 * jump / value)), 700)
                )
                for jump in (self.tails.down, self.tails.up)
            )
            return [(value / down, value * up)]
        low, high = (value + side * self.tails.margin(error, quantile, side) for side in (-1, 1))
        return [(min(max(low, self.limits[0]), value), max(min(high, self.limits[1]), value))]


def bounds(interval: Iterable[float | None]) -> list[float | None]:
    """JSON has no infinity, so an end that does not exist is null."""
    return [end if end is not None and math.isfinite(end) else None for end in interval]

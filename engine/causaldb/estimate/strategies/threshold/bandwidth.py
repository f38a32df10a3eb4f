"""The widths that minimise a jump's mean squared error (Calonico, Cattaneo and Titiunik 2014), from fine bins."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from causaldb.estimate.strategies.threshold.local import Fit, Window
from causaldb.frames.frame import Floats, Integers, Sums

_FINENESS, _BINS = 200, 6000
"""A bin's width is a two hundredth of its distance from the threshold, out to 10^12 times the nearest ones'."""
_TRIANGULAR = 2.576
"""The kernel's constant in the rule of thumb for the pilot."""
FEW_VALUES = 10
"""On a side. The pilot windows hold at least so many."""


def bin_sums(x: Floats, outcomes: Floats, weight: Floats, unit: Integers | None, scale: float) -> Sums:
    """Of one side's rows. The rows of a `unit` in a bin count as one in the variance."""
    place = np.minimum(np.arcsinh(np.abs(x) / scale) * _FINENESS, _BINS - 1).astype(np.int64)
    lines = [np.ones(len(x)), x * weight, weight, *(outcomes * weight)]
    if unit is not None:
        cells, cell = np.unique(unit * _BINS + place, return_inverse=True)
        place, lines = cells % _BINS, [np.bincount(cell, each).astype(float) for each in lines]
    rows, x, *sized = lines
    values: dict[str, Iterable[Floats]] = {
        "rows": [rows],
        "weight": sized[:1],
        "units": [np.ones(len(rows))],
        "x": [x],
        "totals": sized[1:],
    }
    values["products"] = [sized[a] * sized[b] for a in range(3) for b in range(a + 1)]
    return {
        name: np.array([np.bincount(place, each, _BINS) for each in lines]) for name, lines in values.items()
    }


@dataclass(frozen=True)
class Bins:
    """Those of one side that hold any rows, from the threshold outwards."""

    x: Floats
    rows: Floats
    weight: Floats
    units: Floats
    means: Floats
    """A line for the adjusted response, the dose, and the response as it is."""
    products: Floats
    """Summed over units: the products of their sizes and of their totals of the first two."""

    @classmethod
    def of(cls, sums: Sums) -> "Bins":
        held = np.flatnonzero(sums["rows"][0])
        rows, weight, units, x = (sums[name][0, held] for name in ("rows", "weight", "units", "x"))
        products = np.zeros((3, 3, len(held)))
        lower = np.tril_indices(3)
        products[lower] = products[lower[::-1]] = sums["products"][:, held]
        return cls(x / weight, rows, weight, units, sums["totals"][:, held] / weight, products)

    def fit(self, window: Window) -> Fit:
        return Fit.of(window, window.sums(self.x, self.means, self.weight))

    def holding(self, values: int) -> float:
        """A width at which so many of the nearest values, or all there are, have a fair weight."""
        distances = np.abs(self.x[: values + 1])
        return float(
            distances[-1] + (len(distances) <= values) * np.ptp(distances) / max(len(distances) - 1, 1)
        )

    def coefficient(self, window: Window, power: int, mixture: Floats) -> tuple[float, float, float]:
        """Of a `mixture` of the response and the dose: a coefficient, its variance, and its leak."""
        fit = self.fit(window)
        mixed = np.vstack([-mixture @ fit.predicted(self.x)[:2], np.outer(mixture, np.ones(len(self.x)))])
        noise = np.maximum(np.einsum("an,abn,bn->n", mixed, self.products, mixed), 0)
        variance = fit.weights(self.x, power) ** 2 @ noise
        return float(fit.coefficients[power, :2] @ mixture), float(variance), float(fit.leak[power])


def pilot_width(x: Floats, values: int) -> float:
    """From a sample of the running variable, which takes so many values in all."""
    low, high = np.quantile(x, [0.25, 0.75])
    return float(_TRIANGULAR * min(x.std(ddof=1), (high - low) / 1.349 or np.inf) * values**-0.2)


def widths(sides: list[Bins], pilot: float) -> tuple[float, float]:
    """Of the local line, and of the quadratic that corrects it. Each rests on an estimate of the next derivative."""
    widest = max(side.holding(len(side.x)) for side in sides)
    if min(len(side.x) for side in sides) < 5:
        return (max(side.holding(4) for side in sides),) * 2
    least = max(side.holding(FEW_VALUES - 1) for side in sides)
    # The rates below hold only for a window that both sides fill, and a skewed running variable has one short side.
    pilot = min(max(min(pilot, *(side.holding(len(side.x)) for side in sides)), least), widest)
    below, above = (side.fit(Window(pilot, 1)).coefficients[0] for side in sides)
    jump, uptake = (above - below)[:2]
    mixture = np.array([1.0, -jump / uptake if uptake else 0.0])

    def width(order: int, power: int, outer: list[float], caution: float) -> float:
        variance, biases, regularisation = 0.0, [], 0.0
        for side, wide in zip(sides, outer, strict=True):
            _, spread, leak = side.coefficient(Window(pilot, order), power, mixture)
            derivative, noise, _ = side.coefficient(Window(wide, order + 1), order + 1, mixture)
            variance += (2 * power + 1) * pilot * spread
            scale = leak * (pilot / wide) ** (order + 1)
            biases.append(scale * derivative)
            regularisation += caution * 3 * scale**2 * noise
        squared = 2 * (order + 1 - power) * ((biases[1] - biases[0]) ** 2 + regularisation) * pilot
        return (
            float(min(pilot * (variance / squared) ** (1 / (2 * order + 3)), widest)) if squared else widest
        )

    third = max(width(3, 3, [side.holding(len(side.x)) for side in sides], 0), least)
    second = max(width(2, 2, [third] * 2, 1), *(side.holding(4) for side in sides))
    first = max(width(1, 0, [second] * 2, 1), *(side.holding(3) for side in sides))
    return first, max(first, second)

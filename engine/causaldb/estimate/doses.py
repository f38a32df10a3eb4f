"""The mean response at a dose, from the units near it (Kennedy, Ma, McHugh and Small 2017).

The outcome model's residuals are smoothed by a local line, each weighted by the inverse propensity for a dose in the
window. The model's spline carries the curvature, which corrects the line's bias. A dose that many units share is a
level of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from causaldb.estimate.diagnostics.overlap import MOST_UNMATCHED, unmatched_share
from causaldb.estimate.exposure import OBSERVED, Dosing, Exposures, Scenario
from causaldb.estimate.propensity import GRID, cells
from causaldb.estimate.treatment import FEW_VALUES
from causaldb.frames.frame import Floats
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.learn.basis import SHAPES, Factor, Term
from causaldb.learn.glm import Data
from causaldb.learn.learner import Fitted, fitted
from causaldb.learn.stepwise import Offer

_BANDWIDTH = 2.34
"""Times the doses' spread and n^(-1/5): the normal reference rule for Epanechnikov's kernel."""
_KNOTS, _MOST_KNOTS = 1.5, 14
"""Times n^(1/5), which puts them about a window apart."""
_WIDEST = 1.0
"""In standard deviations. Units further from a dose than this say nothing of it."""
_FEWEST_NEAR = 30
_HEAP, _HEAP_SHARE = 3, 0.01
"""A mass holds this many times the units of the doses next to it, and this share of all."""


@dataclass(frozen=True)
class Window:
    at: float
    width: float
    """Zero for a mass."""
    masses: tuple[float, ...]
    model: Fitted | None = None
    """The propensity for a dose in the window. None if too few units have one."""
    floor: float = 0.0
    line: tuple[float, float] = (1.0, 0.0)
    """Makes the weights average one, and centres them on the dose."""
    unmatched: float = 1.0
    """The share of units with next to no chance of such a dose."""

    @property
    def is_supported(self) -> bool:
        return self.unmatched <= MOST_UNMATCHED

    def kernel(self, dose: Floats) -> Floats:
        if not self.width:
            return SHAPES["point"](dose, self.at)
        return np.maximum(1 - ((dose - self.at) / self.width) ** 2, 0) * _is_smooth(dose, self.masses)

    def weights(self, data: Data, exposures: Exposures) -> Floats:
        if self.model is None:
            return np.zeros(len(data))
        dose, propensity = exposures.dose[0], self.model.mean(_causes(data, exposures))
        line = self.line[0] + self.line[1] * (dose - self.at)
        return np.asarray(self.kernel(dose) * line / np.maximum(propensity, self.floor))


def masses(data: Data, dosing: Dosing) -> list[float]:
    """The doses, in the first input, that are levels of their own."""
    values, counts = np.unique(_distinct(data).round(9), return_counts=True)
    if len(values) <= FEW_VALUES and dosing.start is not None:
        return list(values.tolist())
    beside = np.maximum(np.append(counts[1:], 0), np.insert(counts[:-1], 0, 0))
    heaps = np.flatnonzero(
        counts >= np.maximum(_HEAP * beside, max(2 * FEWEST_UNITS, _HEAP_SHARE * counts.sum()))
    )
    # A cubic in the dose needs four other values.
    most = min(FEW_VALUES, max(len(values) - 4, 0))
    return list(values[heaps[np.argsort(-counts[heaps], kind="stable")[:most]]].tolist())


def splines(data: Data, exposures: Exposures, heaps: Sequence[float], units: int) -> list[Term]:
    """With a cubic, a spline in each dose whose knots grow in number as the windows narrow."""
    terms: list[Term] = []
    for at, dose in enumerate(exposures.dose):
        seen = dose[(exposures.present[at] * data.weight * _is_smooth(dose, heaps)) > 0]
        count = min(int(_KNOTS * units**0.2) // len(exposures.dose), _MOST_KNOTS, len(np.unique(seen)) // 8)
        shares = (1 - np.cos(np.linspace(0, np.pi, count + 2)[1:-1])) / 2
        knots = np.unique(np.quantile(seen, shares).round(9)) if count else ()
        terms += [(Factor(at, "spline", float(knot)),) for knot in knots]
    return terms


def windows(
    data: Data,
    exposures: Exposures,
    dosing: Dosing,
    scenarios: Sequence[Scenario],
    heaps: Sequence[float],
    units: int,
    sampled: Floats | float,
) -> dict[Scenario, Window]:
    assert dosing.start is not None
    return {
        scenario: window(data, exposures, dosing.start + dosing.change * scenario.own, heaps, units, sampled)
        for scenario in scenarios
        if scenario != OBSERVED
    }


def window(
    data: Data, exposures: Exposures, at: float, heaps: Sequence[float], units: int, sampled: Floats | float
) -> Window:
    """Chosen on a sample of rows with the sampling weights `sampled`. There are `units` treated units in all."""
    dose, seen = exposures.dose[0], _distinct(data)
    found = Window(at, 0.0, tuple(heaps))
    if _is_smooth(np.array([at]), heaps):
        width = _width(seen[_is_smooth(seen, heaps) > 0], at, units)
        if width is None:
            return found
        found = replace(found, width=width)
    kernel = found.kernel(dose)
    inside = (kernel > 0).astype(np.float64)
    near = float(np.count_nonzero(found.kernel(seen)))
    if near < FEWEST_UNITS or not (inside * data.weight).any():
        return found
    weight = np.ones(len(dose)) * sampled / np.mean(sampled)
    causes = replace(_causes(data, exposures), target=inside, weight=weight)
    terms: list[Term] = [(), (Factor(0),), (Factor(0, "square"),), (Factor(1),)]
    # Those at a mass, such as none at all, often got there for reasons of their own.
    model = fitted(causes, "logistic", terms, Offer(modifiers=True, nonlinear=not found.width))
    propensity = model.mean(causes)
    near *= units / len(seen)
    floor = np.mean(weight * inside) * min(0.25, 5 / np.sqrt(near) / np.log(max(near, FEWEST_UNITS)))
    powers = np.stack([np.ones(len(dose)), (dose - at) * bool(found.width)])
    moments = powers * weight * kernel / np.maximum(propensity, floor) @ powers.T / len(dose)
    level, slope = np.linalg.pinv(moments)[0].tolist()
    tally = np.array(
        [np.bincount(cells(propensity), each, len(GRID)) for each in (None, 1 - inside, inside)], float
    )
    return replace(
        found,
        model=model,
        floor=floor,
        line=(level, slope),
        unmatched=unmatched_share(tally, 1),
    )


def _width(seen: Floats, at: float, units: int) -> float | None:
    """None if the dose lies beyond the others, or in a gap between them."""
    distances = np.sort(np.abs(seen - at))
    apart = np.unique(distances.round(9))
    if len(apart) < 3:
        return None
    low, high = np.quantile(seen, [0.25, 0.75])
    usual = _BANDWIDTH * (min(seen.std(), (high - low) / 1.35) or seen.std()) * units**-0.2
    needed = 1.1 * max(distances[min(_FEWEST_NEAR, len(seen) // 3)], apart[2])
    if needed > max(usual, _WIDEST) or not seen.min() - usual / 4 <= at <= seen.max() + usual / 4:
        return None
    return float(max(usual, needed))


def _is_smooth(dose: Floats, heaps: Sequence[float]) -> Floats:
    return 1.0 - sum((SHAPES["point"](dose, heap) for heap in heaps), np.zeros(len(dose)))


def _distinct(data: Data) -> Floats:
    """The doses of the fitted rows, with those that share a treated unit or a cluster counted once."""
    return np.unique((data.labels + 1j * data.inputs[0])[data.weight > 0]).imag


def _causes(data: Data, exposures: Exposures) -> Data:
    """The dose's expected value and log variance, and then the covariates."""
    expected = exposures.dose[0] - exposures.z[0]
    inputs = [expected, np.log(np.maximum(exposures.variance[0], 1e-6)), *data.inputs[1:]]
    return Data(inputs, data.target, np.ones(len(data)), data.labels)

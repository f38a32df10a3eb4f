"""Free knots: each factor of a product is in turn made the line, hinge or step that fits best given the others.

The terms are those of multivariate adaptive regression splines (Friedman 1991), with steps beside the hinges.
"""

from collections.abc import Sequence

import numpy as np

from causaldb.frames.frame import Floats, Integers
from causaldb.learn.basis import Factor, Term, column, is_dosed, parameters
from causaldb.learn.projection import Projection

_SWEEPS = 5
_KNOT_PRICE = 6.0
"""A chi-square: about what the best of all knots gains by chance."""
_FEWEST_BEYOND = 8
"""Rows on each side of a knot."""
_LARGEST_OFFSET = 5.0
_FREE_SHAPES = ("line", "hinge", "step")


class Levels:
    """Each input's distinct values in order, and each row's place among them, found when first needed."""

    def __init__(self, inputs: Sequence[Floats]) -> None:
        self._inputs = inputs
        self._known: dict[int, tuple[Floats, Integers]] = {}

    def __getitem__(self, at: int) -> tuple[Floats, Integers]:
        if at not in self._known:
            # Means that are equal but for rounding are one value, or each run would find other knots.
            self._known[at] = np.unique(np.round(self._inputs[at], 7), return_inverse=True)
        return self._known[at]


def tuned(model: Projection, term: Term, doses: int, levels: Levels) -> Term:
    """The term with its covariates' factors moved to where it adds most to the model, by alternating least squares."""
    if not is_dosed(term, doses):
        model = model.towards(column(model.data.inputs, term, len(model.data)))
    inputs, size, dispersion = model.data.inputs, len(model.data), model.dispersion
    free = [at for at, f in enumerate(term) if f.input >= doses and f.shape in _FREE_SHAPES]
    best, most, factors = term, -np.inf, list(term)
    for _ in range(_SWEEPS):
        values = column(inputs, tuple(factors), size)
        gain, slope, rest = model.regressed(values)
        gain -= _KNOT_PRICE * parameters(tuple(factors))
        if gain < most + 1:
            break
        best, most = tuple(factors), gain
        target = model.score + slope * model.curvature * (values - rest)
        for at in free:
            others = column(inputs, (*factors[:at], *factors[at + 1 :]), size)
            factors[at] = _best_factor(
                factors[at],
                *levels[factors[at].input],
                others * target,
                others * others * model.curvature,
                dispersion,
            )
    return best


def _best_factor(
    factor: Factor, x: Floats, place: Integers, pull: Floats, weight: Floats, dispersion: float
) -> Factor:
    """The weighted regression of pull / weight on each shape at every knot, from running sums over the values `x`."""
    if len(x) < 2:
        return factor
    pull, weight, rows = np.array(
        [np.bincount(place, each, len(x)) for each in (pull, weight, weight > 0)], float
    )
    total = weight.sum() + 1e-300
    mean = pull.sum() / total
    pull = pull - mean * weight
    below = np.cumsum([rows, weight, weight * x, weight * x * x, pull, pull * x], axis=1)
    above = below[:, -1:] - below
    allowed = np.minimum(below[0], above[0]) >= _FEWEST_BEYOND

    def hinge(sums: Floats, side: int) -> tuple[Floats, Floats, Floats]:
        _, w, wx, wxx, p, px = sums
        return side * (wx - x * w), wxx - x * (2 * wx - x * w), side * (px - x * p)

    # For each shape: the weighted sums of its values and of their squares, and their product with the target.
    shapes = {
        ("line", 1.0): (below[2, -1:], below[3, -1:], below[5, -1:]),
        ("step", 1.0): (above[1], above[1], above[4]),
        ("hinge", 1.0): hinge(above, 1),
        ("hinge", -1.0): hinge(below, -1),
    }
    most = 0.0
    for (shape, width), (first, second, cross) in shapes.items():
        spread = np.maximum(second - first * first / total, 1e-9 * total)
        gains = cross * cross / spread / dispersion
        if shape != "line":
            gains = (gains - _KNOT_PRICE) * allowed
        at = int(gains.round(5).argmax())
        if gains[at] > most + 1e-4:
            most = gains[at]
            knot = 0.0 if shape == "line" else (x[at] + x[at + 1]) / 2 if shape == "step" else x[at]
            offset = first[at] / total - mean * spread[at] / cross[at]
            offset = np.clip(offset, -_LARGEST_OFFSET, _LARGEST_OFFSET)
            factor = Factor(factor.input, shape, float(knot), width, offset=float(offset))
    return factor

"""The terms of a linear model: products of simple functions of its inputs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from causaldb.frames.frame import Floats

_TAME = 8.0
"""Powers stop growing this many standard deviations out, so that one outlier cannot steer a fit."""
_SLACK = 1e-9
"""Sums in SQL round differently from run to run, and must not fall on the other side of a step for it."""


def _power(x: Floats, knot: float, power: int) -> Floats:
    tamed = np.clip(x - knot, -_TAME, _TAME)
    return tamed * tamed if power == 2 else tamed * tamed * tamed


SHAPES: dict[str, Callable[[Floats, float], Floats]] = {
    "line": lambda x, knot: x - knot if knot else x,
    "square": lambda x, knot: _power(x, knot, 2),
    "cube": lambda x, knot: _power(x, knot, 3),
    "hinge": lambda x, knot: np.maximum(x - knot, 0.0),
    "step": lambda x, knot: (x > knot + _SLACK).astype(np.float64),
    # It grows away from the centre, or one with a low knot would be all but a cubic.
    "spline": lambda x, knot: np.maximum(_power(x, knot, 3) * np.copysign(1, knot), 0.0),
    "point": lambda x, knot: (np.abs(x - knot) < 10 * _SLACK).astype(np.float64),
    "ramp": lambda x, knot: np.clip(x - knot, 0.0, 1.0),
    "root": lambda x, knot: np.sqrt(np.maximum(x - knot - _SLACK, 0.0)),
    "log": lambda x, knot: np.log(np.maximum(x - knot, 1e-3)),
    "logistic": lambda x, knot: (1 + np.tanh((x - knot) / 2)) / 2,
}


class Index(NamedTuple):
    """A weighted sum of terms."""

    terms: tuple["Term", ...]
    coefficients: tuple[float, ...]

    def of(self, inputs: Sequence[Floats]) -> Floats:
        return matrix(inputs, self.terms, len(inputs[0])) @ np.array(self.coefficients, np.float64)


class Factor(NamedTuple):
    input: int
    shape: str = "line"
    knot: float = 0.0
    width: float = 1.0
    """The stretch of the input that the shape takes for one unit. If negative, the shape is mirrored."""
    per: tuple[int, float, float] | None = None
    """Turns a share into a count. The whole is a centre plus a scale times another input, given first."""
    offset: float = 0.0
    """Taken off the shape's value. A step less a half is a sign."""
    inner: Index | None = None
    """What the shape is taken of, in place of `input`, which is then the first of its inputs."""

    @property
    def inputs(self) -> tuple[int, ...]:
        return tuple(sorted(covariates(sum(self.inner.terms, ()), 0))) if self.inner else (self.input,)

    def of(self, inputs: Sequence[Floats], indices: Mapping[Index, Floats] | None = None) -> Floats:
        """`indices` may hold the values of `inner`."""
        values = inputs[self.input]
        if self.inner:
            values = indices[self.inner] if indices else self.inner.of(inputs)
        if self.per:
            whole, centre, scale = self.per
            values = values * (centre + scale * inputs[whole])
        values = SHAPES[self.shape](
            values if self.width == 1 else values / self.width, self.knot / self.width
        )
        return values - self.offset if self.offset else values


Term = tuple[Factor, ...]
"""With no factors, the intercept."""


def lines(inputs: Iterable[int]) -> list[Term]:
    return [(Factor(at),) for at in inputs]


def covariates(term: Term, doses: int) -> set[int]:
    """The inputs that a term reads, other than the first `doses`."""
    return {at for factor in term for at in factor.inputs if at >= doses}


def is_line(term: Term) -> bool:
    return len(term) == 1 and term[0] == Factor(term[0].input)


def parameters(term: Term) -> int:
    """How many numbers within a term were fitted to the data: its knots, and the coefficients of its indices."""
    return sum(len(f.inner.terms) if f.inner else f.shape in ("hinge", "step") for f in term)


def column(inputs: Sequence[Floats], term: Term, size: int) -> Floats:
    return matrix(inputs, [term], size)[:, 0]


def is_dosed(term: Term, doses: int) -> bool:
    """Whether a term changes with any of the first `doses` inputs."""
    return any(factor.input < doses for factor in term)


def dosed_places(terms: Sequence[Term], doses: int) -> list[int]:
    return [at for at, term in enumerate(terms) if is_dosed(term, doses)]


def matrix(inputs: Sequence[Floats], terms: Sequence[Term], size: int) -> Floats:
    result = np.empty((size, len(terms)), order="F")
    indices = {index: index.of(inputs) for index in {f.inner for term in terms for f in term if f.inner}}
    for at, term in enumerate(terms):
        values = [factor.of(inputs, indices) for factor in term]
        result[:, at] = values[0] if values else 1.0
        for value in values[1:]:
            result[:, at] *= value
    return result


def curves(at: int, values: Floats) -> list[Term]:
    """Nonlinear terms in one input, with knots at its quantiles."""
    *knots, high = np.quantile(
        values[:: 1 + len(values) // 8000],
        [0.03, 0.12, 0.25, 0.38, 0.5, 0.62, 0.75, 0.88, 0.97, 1],
        method="lower",
    )
    low = values.min()
    inner = sorted({round(float(knot), 10) for knot in knots if knot < high})
    shapes = [("square", 0.0), ("cube", 0.0), ("log", float(low - max(0.02, (knots[1] - low) / 4)))]
    shapes += [("hinge", knot) for knot in inner]
    shapes += [("step", knot) for knot in (inner[::2] if len(inner) > 4 else inner)]
    return [(Factor(at, shape, knot),) for shape, knot in shapes]

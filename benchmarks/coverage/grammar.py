"""The parts of a design drawn at random: covariates, the shapes in which they act, treatments and outcomes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr

MARGINS = {
    "normal": lambda z: z,
    "uniform": lambda z: 100 * ndtr(z),
    "skewed": lambda z: np.exp(0.6 * z),
    "whole": lambda z: np.floor(12 * ndtr(z)),
}


def pick(rng, choices):
    return list(choices)[rng.integers(len(choices))]


def standard(values):
    return (values - values.mean()) / (values.std() or 1)


def covariates(rng, size, prefix, numbers, labels=0):
    """Correlated numbers with various margins, then columns of 2 to 12 labels."""
    shared, loading = rng.normal(size=size), rng.uniform(0, 0.6)
    columns = {}
    for at in range(numbers + labels):
        z = loading * shared + np.sqrt(1 - loading**2) * rng.normal(size=size)
        if at < numbers:
            columns[f"{prefix}{at}"] = MARGINS[pick(rng, ["normal", *MARGINS])](z)
        else:
            count = rng.integers(2, 13)
            columns[f"{prefix}{at}"] = np.array(list("abcdefghijkl"))[(count * ndtr(z) ** 1.3).astype(int)]
    return columns


def _cut(rng, values):
    return values > np.quantile(values[:2000], rng.uniform(0.25, 0.75))


def _near(rng, *columns):
    return _cut(rng, sum((column - rng.normal(0, 0.3)) ** 2 for column in columns))


# A shape takes a generator and three standardised numbers, of which the last may repeat the first.
STRAIGHT = {"line": lambda rng, a, b, c: a}
SMOOTH = {
    **STRAIGHT,
    "square": lambda rng, a, b, c: (a - rng.normal(0, 0.5)) ** 2,
    "wave": lambda rng, a, b, c: np.sin(rng.uniform(1, 3) * a + rng.uniform(0, 6)),
    "kink": lambda rng, a, b, c: np.abs(a - rng.normal(0, 0.5)),
    "plateau": lambda rng, a, b, c: np.tanh(rng.uniform(1, 3) * (a - rng.normal(0, 0.5))),
    "product": lambda rng, a, b, c: a * b,
    "ridge": lambda rng, a, b, c: np.sin(rng.uniform(0.5, 1.2) * (a + b) + rng.uniform(0, 6)),
    "bump": lambda rng, a, b, c: np.exp(-((a - rng.normal(0, 0.5)) ** 2 + b * b) / rng.uniform(1, 3)),
    "ratio": lambda rng, a, b, c: a / (1 + np.exp(b)),
    "larger": lambda rng, a, b, c: np.maximum(a, b),
}
EDGES = {
    "step": lambda rng, a, b, c: _cut(rng, a),
    "band": lambda rng, a, b, c: _near(rng, a),
    "corner": lambda rng, a, b, c: _cut(rng, a) & _cut(rng, -b),
    "box": lambda rng, a, b, c: _cut(rng, a) & _cut(rng, -b) | _cut(rng, c) & _cut(rng, b),
    "slant": lambda rng, a, b, c: _cut(rng, a + rng.normal() * b),
    "disc": lambda rng, a, b, c: _near(rng, a, b),
    "ball": lambda rng, a, b, c: _near(rng, a, b, c),
    "switch": lambda rng, a, b, c: _cut(rng, a) * b,
}
FLIPS = {
    "flip_of_two": lambda rng, a, b, c: np.sign(a * b),
    "flip_of_three": lambda rng, a, b, c: np.sign(a * b * c),
    "chequers": lambda rng, a, b, c: _cut(rng, a) ^ _cut(rng, b),
    "flipped_slope": lambda rng, a, b, c: np.sign(a * b) * c,
}
ANY = {**SMOOTH, **EDGES, **FLIPS}


def index(rng, columns, shapes, parts):
    """Indices of the treatment and of the outcome, which share one to three shapes, and an effect modifier.

    Each also has a part of its own, in lines and in the labels' levels. `parts` collects the shapes' names.
    """
    numbers = [standard(values) for values in columns.values() if values.dtype.kind != "U"]
    treatment = outcome = 0.0
    for _ in range(rng.integers(1, 4)):
        parts.append(pick(rng, shapes))
        a, b, c = (numbers[at] for at in np.resize(rng.permutation(len(numbers)), 3))
        shared = standard(1.0 * shapes[parts[-1]](rng, a, b, c)) * pick(rng, [-1, 1])
        treatment, outcome = treatment + rng.uniform(0.5, 1) * shared, outcome + rng.uniform(0.5, 1) * shared
    for values in columns.values():
        if values.dtype.kind == "U":
            values = rng.normal(size=12)[values.view(np.uint32) - ord("a")]
        own = standard(values) / np.sqrt(len(columns))
        treatment, outcome = treatment + rng.normal(0, 0.4) * own, outcome + rng.normal(0, 0.6) * own
    modifier = pick(rng, [0, 0.3, 0.6]) * np.clip(pick(rng, [*numbers, shared]), -3, 3)
    return standard(treatment), standard(outcome) * rng.uniform(0.5, 2), modifier


def propensity(rng, index, lowest=-1.5):
    """No unit's chance of either arm is under 4%."""
    return expit(np.clip(rng.uniform(0.4, 1.2) * index + rng.uniform(lowest, 0.5), -3.15, 3.15))


@dataclass(frozen=True)
class Response:
    mean: Callable[[np.ndarray], np.ndarray]
    """Of a linear predictor."""
    draw: Callable[[np.ndarray], np.ndarray]
    """Given the means."""


def normal(rng):
    degrees, uneven = pick(rng, [5, 1000]), pick(rng, [0, 0.3])
    return Response(
        lambda linear: linear,
        lambda mean: mean + rng.standard_t(degrees, len(mean)) * np.exp(uneven * np.tanh(standard(mean))),
    )


def _exponential(level):
    return lambda linear: level * np.exp(0.35 * np.clip(linear, -5, 5))


def costs(rng):
    """Lognormal, and often zero."""
    spread, paying = rng.uniform(0.5, 1.3), pick(rng, [1, 0.7, 0.3])

    def draw(mean):
        pays = rng.random(len(mean)) < paying
        return mean * rng.lognormal(-(spread**2) / 2, spread, len(mean)) * pays / paying

    return Response(_exponential(1000), draw)


def counts(rng):
    """Negative binomial."""
    shape = pick(rng, [1, 3, 100])
    return Response(
        _exponential(rng.uniform(0.3, 5)),
        lambda mean: rng.poisson(mean * rng.gamma(shape, 1 / shape, len(mean))),
    )


def _events(rng, base, slope):
    return Response(
        lambda linear: expit(base + slope * linear), lambda mean: 1 * (rng.random(len(mean)) < mean)
    )


def yes_no(rng):
    return _events(rng, rng.uniform(-1.5, 0.5), 1)


def rare(rng):
    """A risk of about 0.5% to 4%."""
    return _events(rng, rng.uniform(-5.5, -3.5), 0.5)


USUAL = (normal, normal, normal, costs, counts, yes_no)

DOSE_CURVES = {
    "straight": lambda dose: dose,
    "levelling": lambda dose: -np.exp(-0.6 * np.maximum(dose, -3)),
    "s_shaped": lambda dose: 1.5 * np.tanh(dose),
    "peaked": lambda dose: dose - 0.25 * dose**2,
}
SPILLOVERS = {
    "none": lambda share: 0 * share,
    "in_proportion": lambda share: share,
    "levelling": lambda share: 1 - np.exp(-3 * share),
    "growing": lambda share: share**2,
}

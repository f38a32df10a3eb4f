"""Which curves, products and effect modifiers a model needs: forward selection by cluster-robust score tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from causaldb.frames.frame import Floats
from causaldb.learn.basis import Factor, Term, curves, lines, matrix
from causaldb.learn.glm import Data, Family, fit, gram, linearised, penalty, predict, within
from causaldb.learn.lack_of_fit import broken_line, edge, straying, surface, trend

_ROUNDS = 6
_EVIDENCE = 9.0
"""A squared z-score. A term that falls short of it in both models biases an effect by about 9 / sqrt(n) errors."""
_MOST_BENT, _MOST_SCREENED, _MOST_PRODUCTS, _MOST_ADDED = 10, 120, 12, 20
_MOST_TOGETHER, _MOST_TERMS = 10, 400


@dataclass(frozen=True)
class Offer:
    """What may be added to a model. The first `doses` inputs are exposures."""

    doses: int = 0
    shapes: Sequence[Term] = ()
    """Further shapes of the exposures' effect."""
    modifiers: bool = False
    bends: bool = False
    """Curves, and products of inputs."""
    times: Sequence[int] = ()
    """The inputs in which there may be a trend."""
    wild: Sequence[int] = ()
    """The inputs that may not modify the effect, since a few rows would decide by how much."""


def select(
    data: Data, terms: Sequence[Term], coefficients: Floats, family: Family, offer: Offer
) -> tuple[list[Term], Floats]:
    """A fitted model's terms with those that the data call for, and their coefficients."""
    terms = list(terms)
    if not (offer.shapes or offer.modifiers or offer.bends or offer.times):
        return terms, coefficients
    design = matrix(data.inputs, terms, len(data))
    for round_ in range(_ROUNDS):
        mean = predict(data, design @ coefficients, family)
        centred, curvature, score = linearised(data, design, mean, family)
        if score @ score <= 1e-14 * (data.weight @ data.target**2):
            break
        # The last two rounds are for what single terms could not mend.
        singles = _candidates(data, terms, score, offer) if round_ < _ROUNDS - 2 else []
        offered = [term for term in dict.fromkeys(singles) if term not in terms]
        added = _best(data, offered, offer, centred, curvature, score, family)
        added = added or _blocks(data, terms, score, offer)
        if not added:
            break
        terms += added
        design = np.hstack([design, matrix(data.inputs, added, len(data))])
        coefficients = fit(data, design, family, coefficients)
    return terms, coefficients


def _candidates(data: Data, terms: Sequence[Term], score: Floats, offer: Offer) -> list[Term]:
    """The terms to be tested one by one."""
    plain = range(offer.doses, len(data.inputs))
    found = list(offer.shapes)
    if offer.modifiers:
        bent = [term for term in terms if term and all(f.input in plain and f.shape != "ramp" for f in term)]
        others = dict.fromkeys([*bent, *lines(plain)])
        tame = [term for term in others if all(factor.input not in offer.wild for factor in term)]
        for dose in range(offer.doses):
            found += [(Factor(dose), *term) for term in tame[: _MOST_SCREENED // offer.doses]]
    if offer.modifiers or offer.bends:
        found += lines(plain)
    if offer.bends:
        found += _products(data, plain[:_MOST_SCREENED], score, 2) or _products(
            data, plain[:_MOST_TOGETHER], score, 3
        )
        bends = {at: _bend(data.inputs[at], score) for at in plain if _has_three_values(data.inputs[at])}
        varied = sorted((at for at in bends if bends[at] > 0), key=lambda at: -bends[at])[:_MOST_BENT]
        found += [term for at in varied for term in (*curves(at, data.inputs[at]), *edge(data, at, score))]
        steps = [
            term[0] for term in terms if len(term) == 1 and term[0].shape == "step" and term[0].input in plain
        ]
        found += [(a, b) for a, b in combinations(steps[:_MOST_TOGETHER], 2) if a.input != b.input]
    return found


def foremost(data: Data, terms: Sequence[Term], doses: int, count: int) -> list[int]:
    """The inputs likeliest to act together: those that bend, then those with many values."""
    bent = {factor.input for term in terms for factor in term if term != (Factor(factor.input),)}
    plain = range(doses, len(data.inputs))[:_MOST_SCREENED]
    ranked = sorted(plain, key=lambda at: (at not in bent, not _has_three_values(data.inputs[at])))
    return sorted(ranked[:count])


def _blocks(data: Data, terms: Sequence[Term], score: Floats, offer: Offer) -> list[Term]:
    """Broken lines where the scores stray along an input, or else surfaces where they stray over two."""
    done = {tuple(factor.input for factor in term) for term in terms if term and term[0].shape == "ramp"}
    dose = data.inputs[0] if offer.doses else data.target
    blocks = [trend(data, at, score, dose) for at in offer.times if (at,) not in done]
    # Beside peers' exposures, so many terms in anything else could soak up the variation between groups.
    freely = offer.bends and offer.doses <= 1
    if freely:
        plain = [at for at in range(offer.doses, len(data.inputs))[:_MOST_SCREENED] if at not in offer.times]
        unbroken = [at for at in plain if (at,) not in done and _has_three_values(data.inputs[at])]
        blocks += [broken_line(data, at, score) for at in unbroken]
    if freely and not any(blocks):
        pairs = straying(data, foremost(data, terms, offer.doses, _MOST_TOGETHER), score, 2)
        blocks = [surface(data, pair) for pair in pairs if pair not in done][:2]
    added: dict[Term, None] = {}
    for block in blocks:
        if len(terms) + len(added) + len(block) <= min(_MOST_TERMS, np.count_nonzero(data.weight) / 12):
            added |= dict.fromkeys(term for term in block if term not in terms)
    return list(added)


def _has_three_values(values: Floats) -> bool:
    return bool(((values > values.min() + 1e-9) & (values < values.max() - 1e-9)).any())


def _bend(values: Floats, score: Floats) -> float:
    """Above zero if the scores stray along an input, by a lenient chi-square. A skewed input always gets a hearing."""
    bins = (np.clip(values, -2.5, 2.5) * 2.5 + 6.5).astype(np.int64)
    squares = np.bincount(bins, score * score)
    degrees = max(int(np.count_nonzero(squares)) - 2, 1)
    excess = (np.sum(np.bincount(bins, score) ** 2 / (squares + 1e-300)) - degrees) / np.sqrt(2 * degrees) - 1
    return max(float(excess), 1e-9 if min(values.max(), -values.min()) < 1 else 0.0)


def _products(data: Data, inputs: Sequence[int], score: Floats, factors: int) -> list[Term]:
    """The most promising products of two or three inputs."""
    if len(inputs) < factors:
        return []
    columns = matrix(data.inputs, lines(inputs), len(data))
    columns -= columns.mean(axis=0)
    squares, evidence = columns * columns, np.zeros((len(inputs),) * factors)
    for first in combinations(range(len(inputs) - 2), factors - 2):
        later, pull = slice(first[0] + 1 if first else 0, None), score * columns[:, first].prod(axis=1)
        sums = (columns[:, later] * pull[:, None]).T @ columns[:, later]
        evidence[first][later, later] = np.triu(sums**2 / (gram(squares[:, later], pull * pull) + 1e-300), 1)
    best = np.argsort(-evidence.ravel().round(6), kind="stable")[:_MOST_PRODUCTS]
    best = best[evidence.ravel()[best] > 2 * np.log(evidence.size) + 2]
    return [tuple(Factor(inputs[at]) for at in np.unravel_index(each, evidence.shape)) for each in best]


def _best(
    data: Data,
    offered: list[Term],
    offer: Offer,
    design: Floats,
    curvature: Floats,
    score: Floats,
    family: Family,
) -> list[Term]:
    """The offered terms that pass their test, picked greedily, each given the model and those picked before it."""
    if not offered:
        return []
    columns = within(matrix(data.inputs, offered, len(data)), curvature, data.strata)
    size = curvature @ (columns * columns)
    # What the model's own terms explain is taken out of each column.
    information = gram(design, curvature)
    information += np.diag(penalty(information, family))
    columns -= (np.linalg.solve(information, (design * curvature[:, None]).T @ columns).T @ design.T).T
    squares = columns * columns
    spread = curvature @ squares
    pull = score @ columns
    noise = _noise(columns, (score * score) @ squares, score, data) / (spread + 1e-300) + 1e-300
    needed = noise * [_threshold(term, offer, len(offered), len(data.inputs)) for term in offered]
    hopeful = np.flatnonzero((spread > 1e-6 * size) & (pull**2 > 0.1 * needed * spread))
    overlap, pull, added = gram(columns[:, hopeful], curvature), pull[hopeful], []
    for _ in range(min(_MOST_ADDED, len(hopeful))):
        spread = np.diag(overlap)
        gain = np.where(spread > 1e-6 * size[hopeful], pull**2 / np.maximum(spread, 1e-300), 0.0)
        gain[gain <= needed[hopeful]] = 0
        if not gain.any():
            break
        # Among terms that are the same on these rows, rounding must not choose.
        best = int(np.argmax(gain >= gain.max() * (1 - 1e-6)))
        added.append(offered[hopeful[best]])
        ratio = overlap[best] / spread[best]
        pull, overlap = pull - ratio * pull[best], overlap - np.outer(ratio, overlap[best])
    return added


def _threshold(term: Term, offer: Offer, offered: int, inputs: int) -> float:
    """The more rivals a term was picked from, the more it must show. A dose has few shapes, but many thresholds."""
    if term in offer.shapes and not term[0].per:
        return _EVIDENCE
    screened = len(term) > 1 and term[0].input >= offer.doses
    return max(_EVIDENCE, 2 * float(np.log(inputs ** len(term) if screened else offered)) + 2)


def _noise(columns: Floats, alone: Floats, score: Floats, data: Data) -> Floats:
    """The variance of each column's score: summed by label, and no less than if the rows were independent."""
    names, label = np.unique(data.labels, return_inverse=True)
    if len(names) > 0.95 * len(data):
        return alone
    return np.maximum(alone, [np.sum(np.bincount(label, column * score) ** 2) for column in columns.T])

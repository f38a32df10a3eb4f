"""Which terms a model needs: forward selection by cluster-robust score tests, and backward elimination."""

from collections.abc import Mapping, Sequence

import numpy as np

from causaldb.frames.frame import Floats
from causaldb.learn.basis import Term, dosed_places, is_dosed, matrix, parameters
from causaldb.learn.glm import Data, Family, fit, gram, within
from causaldb.learn.lack_of_fit import is_spline
from causaldb.learn.projection import Projection, projection
from causaldb.learn.proposals import Offer, Proposals
from causaldb.learn.sparse import design_matrix

__all__ = ["Offer", "select"]

_THOROUGH_ROWS, _THOROUGH_ROUNDS, _QUICK_ROUNDS, _MOST_ADDED = 6000, 10, 5, 20
_HOPEFUL = 0.25
_LEAST_KEPT, _KEPT_A_PARAMETER = 6.0, 2.0
"""The chi-square below which an added term is dropped again, and what each of its own parameters adds to that."""
_LEAST_OWN, _OWN_A_PARAMETER = 4.0, 1.5
"""What a term must show in the outcome, however well it predicts the exposure. An instrument would only add noise."""


def select(
    data: Data, terms: Sequence[Term], coefficients: Floats, family: Family, offer: Offer
) -> tuple[list[Term], Floats]:
    """A fitted model's terms with those that the data call for, and their coefficients."""
    if not (offer.shapes or offer.modifiers or offer.nonlinear or offer.times):
        return list(terms), coefficients
    stride = len(data) // max(_THOROUGH_ROWS, 40 * len(terms))
    if stride < 2 or not offer.nonlinear:
        return _search(
            data, list(terms), coefficients, family, Proposals(data, offer, len(terms), thorough=True)
        )
    # Regions and free knots are found on a part of the rows, and all the rows place them and add what was too faint.
    some = data.every(stride)
    start = fit(some, design_matrix(some.inputs, terms, len(some)), family, coefficients)
    found, _ = _search(some, list(terms), start, family, Proposals(some, offer, len(terms), thorough=True))
    found = [*terms, *(term for term in found[len(terms) :] if not is_spline(term))]
    return _search(data, found, coefficients, family, Proposals(data, offer, len(terms), thorough=False))


def _search(
    data: Data, terms: list[Term], coefficients: Floats, family: Family, proposals: Proposals
) -> tuple[list[Term], Floats]:
    """`coefficients` are those of a fit of the terms that must be kept, which come first."""
    offer, kept = proposals.offer, len(coefficients)

    def projected(held: list[Term], start: Floats) -> Projection:
        design = design_matrix(data.inputs, held, len(data))
        solution = start if start is coefficients and len(held) == kept else fit(data, design, family, start)
        dosed = dosed_places(held, offer.doses) if offer.nonlinear and proposals.thorough else ()
        return projection(data, design, solution, family, dosed)

    def settled(held: list[Term], start: Floats) -> tuple[list[Term], Projection]:
        model = projected(held, start)
        needed, start = _pruned(model, held, kept)
        if len(needed) < len(held):
            model = projected(needed, start)
        moved = proposals.retuned(model, needed)
        return moved, model if moved == needed else projected(moved, model.coefficients[:kept])

    terms, model = settled(terms, coefficients)
    rounds = _THOROUGH_ROUNDS if proposals.thorough else _QUICK_ROUNDS
    for round_ in range(rounds):
        if model.score @ model.score <= 1e-14 * (data.weight @ data.target**2):
            break
        # The last two rounds are for what single terms could not mend.
        added = _best(model, proposals.singles(model, terms), offer.doses) if round_ < rounds - 2 else []
        added = added or proposals.blocks(model.score, terms)
        if not added:
            break
        terms, model = settled(terms + added, model.coefficients)
    return terms, model.coefficients


def _pruned(model: Projection, terms: list[Term], kept: int) -> tuple[list[Term], Floats]:
    """The terms without those that later ones have made needless, and their coefficients. A spline stays whole."""
    loose, dropped = [at for at in range(kept, len(terms)) if not is_spline(terms[at])], []
    counts = np.array([parameters(term) for term in terms])
    while loose and (losses := model.losses(loose) - _KEPT_A_PARAMETER * counts[loose]).min() < _LEAST_KEPT:
        dropped.append(loose.pop(int(losses.round(3).argmin())))
        model = model.without(dropped[-1:])
    return [term for at, term in enumerate(terms) if at not in dropped], np.delete(
        model.coefficients, dropped
    )


def _best(model: Projection, prices: Mapping[Term, float], doses: int) -> list[Term]:
    """The terms that show more than their price, picked greedily, each given the model and those picked before it."""
    if not prices:
        return []
    data, offered, price = model.data, list(prices), np.array(list(prices.values()))
    least = np.minimum(price, [_LEAST_OWN + _OWN_A_PARAMETER * parameters(term) for term in offered])
    columns = within(matrix(data.inputs, offered, len(data)), model.curvature, data.strata)
    weighted = columns.T * model.curvature
    size, cross, pull = (
        np.einsum("ij,ji->i", weighted, columns),
        weighted @ model.design,
        model.score @ columns,
    )
    spread = size - np.einsum("ij,ij->i", cross @ model.inverse, cross)
    # Most fall far short even before their noise is worked out, which is the costly part.
    bar = _HOPEFUL * (least if model.dose else price) * model.dispersion
    hopeful = np.flatnonzero((spread > 1e-6 * size) & (pull**2 > bar * spread))
    if not len(hopeful):
        return []
    offered, columns = [offered[at] for at in hopeful], columns[:, hopeful]
    size, pull, price, rest = size[hopeful], pull[hopeful], price[hopeful], model.residualised(columns)
    if model.dose:
        evidence = (model.dose.score @ columns) ** 2 / _noise(rest, model.dose.score, data)
        evidence *= [not is_dosed(term, doses) for term in offered]
        price = np.maximum(least[hopeful], price - np.maximum(evidence - 1, 0))
    overlap, added = gram(rest, model.curvature), []
    needed = price * _noise(rest, model.score, data) / np.maximum(np.diag(overlap), 1e-6 * size)
    for _ in range(min(_MOST_ADDED, len(hopeful))):
        spread = np.diag(overlap)
        gain = np.where(spread > 1e-6 * size, pull**2 / np.maximum(spread, 1e-300), 0.0)
        gain = np.maximum(gain - needed, 0)
        if not gain.any():
            break
        # Among terms that are the same on these rows, rounding must not choose.
        best = int(np.argmax(gain >= gain.max() * (1 - 1e-6)))
        added.append(offered[best])
        ratio = overlap[best] / spread[best]
        pull, overlap = pull - ratio * pull[best], overlap - np.outer(ratio, overlap[best])
    return added


def _noise(columns: Floats, score: Floats, data: Data) -> Floats:
    """The variance of each column's score: summed by label, and no less than if the rows were independent."""
    alone: Floats = (score * score) @ (columns * columns) + 1e-300
    if data.clusters is None:
        return alone
    return np.maximum(
        alone, [np.sum(np.bincount(data.clusters, column * score) ** 2) for column in columns.T]
    )

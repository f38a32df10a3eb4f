"""Learners: the search for a linear model's terms, which is the default, and scikit-learn estimators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from causaldb.frames.frame import Floats, Frame, Sums
from causaldb.learn.basis import Factor, Term, covariates, matrix
from causaldb.learn.crossfit import Learned, learn
from causaldb.learn.glm import Data, Family, fit, gram, judged, linearised, newton_step, predict
from causaldb.learn.neighbours import lacking_inputs
from causaldb.learn.sparse import Design, design_matrix
from causaldb.learn.stepwise import Offer, select

Reader = Callable[[pa.RecordBatch], Data]

_MOST_SEARCHED_CELLS = 4_000_000
_MOST_PASSES = 10


@dataclass(frozen=True)
class Fitted:
    family: Family
    terms: tuple[Term, ...]
    coefficients: Floats
    learned: Learned | None = None
    lacking: tuple[int, ...] = ()
    """Inputs in which the terms still left lack of fit."""

    def completed(self, data: Data) -> Data:
        """The data with a scikit-learn learner's predictions among its inputs."""
        if self.learned is None:
            return data
        return replace(data, inputs=[*data.inputs, *self.learned.inputs(data.inputs, data.labels)])

    def design(self, data: Data) -> Floats:
        return matrix(self.completed(data).inputs, self.terms, len(data))

    def compact_design(self, data: Data) -> Design:
        return design_matrix(self.completed(data).inputs, self.terms, len(data))

    def mean(self, data: Data) -> Floats:
        return predict(data, self.compact_design(data) @ self.coefficients, self.family)

    def residual(self, data: Data) -> Floats:
        """Zero for a row that is not fitted."""
        return (data.target - self.mean(data)) * (data.weight > 0)


class Learner(Protocol):
    def fit(self, sample: Data, family: Family, terms: Sequence[Term], offer: Offer) -> Fitted:
        """A model of a sample that holds the given terms in the exposures, and adjusts for the covariates."""


class TermSearch:
    """The given terms, with those on offer that the sample calls for."""

    def fit(self, sample: Data, family: Family, terms: Sequence[Term], offer: Offer) -> Fitted:
        cells = len(sample) * sum(values.itemsize > 1 for values in sample.inputs)
        stride = max(1, cells // _MOST_SEARCHED_CELLS) if sample.strata is None else 1
        searched = sample.every(stride)
        model = _solved(searched, Fitted(family, tuple(terms), np.zeros(0)))
        chosen, coefficients = select(searched, terms, model.coefficients, family, offer)
        model = replace(model, terms=tuple(chosen), coefficients=coefficients)
        if stride > 1:
            model = _solved(sample, model)
        if not (offer.nonlinear and offer.doses) or len(chosen) == len(terms):
            return model
        return replace(model, lacking=lacking_inputs(sample, chosen, offer.doses, model.residual(sample)))


@dataclass(frozen=True)
class CrossFitted:
    """A scikit-learn estimator, whose predictions take the covariates' place."""

    estimator: Any
    seed: int = 0
    levels: tuple[float, float] = (0.0, 1.0)
    """A low and a high dose, at which it predicts."""
    centre: float = 0.0
    """What was taken off the target, which the estimator sees as it was."""

    def fit(self, sample: Data, family: Family, terms: Sequence[Term], offer: Offer) -> Fitted:
        kept = tuple(term for term in terms if not covariates(term, offer.doses))
        uncentred = replace(sample, target=sample.target + self.centre)
        learned = learn(self.estimator, uncentred, family, offer.doses, self.levels, self.seed)
        return _stacked(sample, Fitted(family, kept, np.zeros(0)), learned)


def fitted(
    sample: Data,
    family: Family,
    terms: Sequence[Term],
    offer: Offer,
    *,
    seed: int = 0,
    learner: Any = None,
    levels: tuple[float, float] = (0.0, 1.0),
    centre: float = 0.0,
) -> Fitted:
    """A model of a sample: by the scikit-learn `learner`, if there is one and it has covariates, or the term search."""
    chosen: Learner = TermSearch()
    if learner is not None and len(sample.inputs) > offer.doses:
        chosen = CrossFitted(learner, seed, levels, centre)
    return chosen.fit(sample, family, terms, offer)


def refitted(model: Fitted, rows: Frame, read: Reader) -> Fitted:
    """A sample's model with its coefficients fitted to all the rows."""
    if rows.in_memory or (len(model.terms) == 1 and rows.stratified):
        return model
    step, least = np.zeros(0), np.inf
    for _ in range(_MOST_PASSES):
        sums = rows.total(_Newton(model, read))
        if sums["loss"] > least:  # The last step overshot: a quarter of it is tried.
            step /= 4
            model = replace(model, coefficients=model.coefficients - 3 * step)
            continue
        least = float(sums["loss"])
        step = newton_step(sums["information"], sums["score"], model.coefficients, model.family)
        model = replace(model, coefficients=model.coefficients + step)
        # Newton's method squares the error, so after a step this small the next would not matter.
        if model.family == "linear" or step @ sums["information"] @ step < 0.02 * sums["curvature"]:
            break
    return model


@dataclass(frozen=True)
class _Newton:
    model: Fitted
    read: Reader

    def __call__(self, batch: pa.RecordBatch) -> Sums:
        data, model = self.read(batch), self.model
        design = model.compact_design(data)
        mean, loss = judged(data, design @ model.coefficients, model.family)
        design, curvature, score = linearised(data, design, mean, model.family)
        return {
            "information": gram(design, curvature),
            "score": score @ design,
            "curvature": np.array(curvature.sum()),
            "loss": np.array(loss),
        }


def _solved(sample: Data, model: Fitted) -> Fitted:
    return replace(
        model, coefficients=fit(sample, model.compact_design(sample), model.family, model.coefficients)
    )


def _stacked(sample: Data, model: Fitted, learned: Learned) -> Fitted:
    first = len(sample.inputs)
    added: list[Term] = [(Factor(first),)]
    if learned.levels:
        added += [(Factor(first + 1),), *((Factor(dose), Factor(first + 1)) for dose in range(learned.doses))]
    return _solved(sample, replace(model, terms=(*model.terms, *added), learned=learned))

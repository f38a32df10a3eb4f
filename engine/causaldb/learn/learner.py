"""The default learner: a linear model, with the terms that a sample calls for, and boosting if it helps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from causaldb.frames.frame import Floats, Frame, Sums
from causaldb.learn.basis import Factor, Term, matrix
from causaldb.learn.crossfit import Learned, boost, learn
from causaldb.learn.glm import Data, Family, fit, gram, judged, linearised, newton_step, predict
from causaldb.learn.lack_of_fit import straying, strays_most
from causaldb.learn.stepwise import Offer, foremost, select

Reader = Callable[[pa.RecordBatch], Data]

_MOST_SEARCHED_CELLS = 4_000_000
_MOST_PASSES = 10
_BOOST_FROM = 1000


@dataclass(frozen=True)
class Fitted:
    family: Family
    terms: tuple[Term, ...]
    coefficients: Floats
    index: tuple[tuple[int, float], ...] = ()
    """Inputs and their weights, in a sum along which the target bends, as a chance does along its log odds."""
    learned: Learned | None = None

    def completed(self, data: Data) -> Data:
        """The data with the index and the learner's predictions among its inputs."""
        inputs = data.inputs
        if self.index:
            inputs = [*inputs, sum((weight * inputs[at] for at, weight in self.index), np.zeros(len(data)))]
        if self.learned:
            inputs = [*inputs, *self.learned.inputs(inputs, data.labels)]
        return replace(data, inputs=inputs)

    def design(self, data: Data) -> Floats:
        return matrix(self.completed(data).inputs, self.terms, len(data))

    def mean(self, data: Data) -> Floats:
        return predict(data, self.design(data) @ self.coefficients, self.family)

    def residual(self, data: Data) -> Floats:
        """Zero for a row that is not fitted."""
        return (data.target - self.mean(data)) * (data.weight > 0)


def fitted(
    sample: Data,
    family: Family,
    terms: Sequence[Term],
    offer: Offer,
    *,
    seed: int = 0,
    boosted: bool = False,
    learner: Any = None,
    levels: tuple[float, float] = (0.0, 1.0),
    centre: float = 0.0,
) -> Fitted:
    """A model of a sample. `levels` are a low and a high dose, and `learner` takes the covariates' place.

    `centre` is what was taken off the target, which a user's learner sees as it was.
    """
    model = Fitted(family, tuple(terms), np.zeros(0))
    if learner is not None and len(sample.inputs) > offer.doses:
        kept = tuple(term for term in terms if all(factor.input < offer.doses for factor in term))
        predictions = learn(
            learner, replace(sample, target=sample.target + centre), family, offer.doses, levels, seed
        )
        return _stacked(sample, replace(model, terms=kept), predictions)
    stride = max(1, len(sample) * len(sample.inputs) // _MOST_SEARCHED_CELLS) if sample.strata is None else 1
    searched = sample.every(stride)
    straight = model = _solved(searched, model)
    if boosted:
        model = replace(model, index=_index(searched, model, offer.doses))
    chosen, coefficients = select(model.completed(searched), terms, model.coefficients, family, offer)
    model = replace(model, terms=tuple(chosen), coefficients=coefficients)
    if stride > 1:
        model = _solved(sample, model)
    if not boosted or len(sample) < _BOOST_FROM:
        return model
    data, residual = model.completed(sample), model.residual(sample)
    if not _needs_trees(data, chosen, residual, offer.doses):
        return model
    plain = sample.target - straight.mean(sample)
    learned = boost(data, plain, residual, offer.doses, levels if offer.doses == 1 else None, seed)
    return model if learned is None else _stacked(sample, model, learned)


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
        design = model.design(data)
        mean, loss = judged(data, design @ model.coefficients, model.family)
        design, curvature, score = linearised(data, design, mean, model.family)
        return {
            "information": gram(design, curvature),
            "score": design.T @ score,
            "curvature": np.array(curvature.sum()),
            "loss": np.array(loss),
        }


def _solved(sample: Data, model: Fitted) -> Fitted:
    return replace(model, coefficients=fit(sample, model.design(sample), model.family, model.coefficients))


def _index(sample: Data, straight: Fitted, doses: int) -> tuple[tuple[int, float], ...]:
    """The covariates' part of a straight model, standardised, if the residuals bend along it."""
    slopes = dict(zip(straight.terms, straight.coefficients.tolist(), strict=True))
    lines = {at: (Factor(at),) for at in range(doses, len(sample.inputs))}
    parts = tuple((at, slopes[line]) for at, line in lines.items() if line in slopes)
    if len(parts) < 2:
        return ()
    values = replace(straight, index=parts).completed(sample).inputs[-1]
    residual = straight.residual(sample)
    if values.std() < 1e-9 or not strays_most(sample, values, [at for at, _ in parts], residual):
        return ()
    return tuple((at, slope / float(values.std())) for at, slope in parts)


def _needs_trees(data: Data, terms: Sequence[Term], residual: Floats, doses: int) -> bool:
    """Trees are for what curves and a few products cannot follow: edges, and three inputs acting together."""
    products = [term for term in terms if sum(factor.input >= doses for factor in term) > 1]
    return len(products) >= 3 or bool(straying(data, foremost(data, terms, doses, 6), residual, 3))


def _stacked(sample: Data, model: Fitted, learned: Learned) -> Fitted:
    first = len(sample.inputs) + bool(model.index)
    added: list[Term] = [(Factor(first),)]
    if learned.levels:
        added += [(Factor(first + 1),), *((Factor(dose), Factor(first + 1)) for dose in range(learned.doses))]
    return _solved(sample, replace(model, terms=(*model.terms, *added), learned=learned))

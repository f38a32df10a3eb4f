"""The second stage of a front door where each response has one mediator of its own: the response's curve in it.

The curve is averaged over the treatment, as the front-door formula asks, so the treatment's effect on a row's place
on the curve is its effect on the response. That holds however the treatment changes the mediator's distribution.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from causaldb.compiler import trees
from causaldb.compiler.embedding import Feature
from causaldb.compiler.trees import column
from causaldb.errors import DataError
from causaldb.estimate import scoring
from causaldb.estimate.analysis import Subset
from causaldb.estimate.strategies.stages import Stages
from causaldb.estimate.treatment import FEW_VALUES, Coding
from causaldb.estimate.units import Units, treated_units
from causaldb.frames.frame import Floats, floats, integers, stratum_numbers
from causaldb.frames.reader import Tables
from causaldb.inference.covariance import Variance
from causaldb.learn.basis import Factor, Term, curves, dosed_places, is_dosed, matrix
from causaldb.learn.encoding import Input, core_terms, encode, encoding
from causaldb.learn.glm import Data, fit, gram, penalty, within
from causaldb.learn.learner import Fitted, fitted, refitted
from causaldb.learn.stepwise import Offer

MEDIATOR, TREATMENT = "mediator", "treatment"
"""Columns that the rows must have. The treatment is coded."""
_KNOWN = Coding("shift", trees.literal(0.0), "", FEW_VALUES + 1)


@dataclass(frozen=True)
class _Reading:
    """The inputs are the mediator's, up to `doses`; then those that both stages adjust for, up to `shared`."""

    inputs: tuple[Input, ...]
    doses: int
    shared: int
    stratified: bool
    centre: float

    def __call__(self, batch: pa.RecordBatch) -> Data:
        y = floats(batch, "y") - self.centre
        strata = stratum_numbers(batch) if self.stratified else None
        used = 1.0 - np.isnan(y)
        return Data(encode(batch, self.inputs), np.nan_to_num(y), used, integers(batch, "code"), strata)


@dataclass(frozen=True)
class Curve:
    """Each of the model's terms in the mediator is a shape times a modifier."""

    read: _Reading
    model: Fitted
    means: Floats
    """For each modifier, its regression on the shared inputs."""

    @cached_property
    def dosed(self) -> list[int]:
        return dosed_places(self.model.terms, self.read.doses)

    @cached_property
    def _parts(self) -> tuple[list[Term], list[Term]]:
        terms, doses = [self.model.terms[at] for at in self.dosed], self.read.doses
        shapes = [tuple(f for f in term if f.input < doses) for term in terms]
        return shapes, [tuple(f for f in term if f.input >= doses) for term in terms]

    def shapes(self, inputs: Sequence[Floats]) -> Floats:
        return matrix(inputs, self._parts[0], len(inputs[0]))

    def modifiers(self, data: Data) -> Floats:
        return matrix(self.model.completed(data).inputs, self._parts[1], len(data))

    def plain(self, inputs: Sequence[Floats]) -> Floats:
        return np.column_stack([np.ones(len(inputs[0])), *inputs[self.read.doses : self.read.shared]])

    def averaged(self, inputs: Sequence[Floats]) -> Floats:
        """The modifiers, with the treatment and all else that the first stage does not adjust for averaged out."""
        found = self.plain(inputs) @ self.means
        for at, term in enumerate(self._parts[1]):
            if all(factor.input < self.read.shared for factor in term):
                found[:, at] = matrix(inputs, [term], len(found))[:, 0]
        return found

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The rows, with their place on the curve as their outcome."""
        inputs = encode(batch, self.read.inputs[: self.read.shared])
        place = (self.shapes(inputs) * self.averaged(inputs)) @ self.model.coefficients[self.dosed]
        unknown = batch.column(MEDIATOR).is_null().to_numpy(zero_copy_only=False)
        return batch.set_column(batch.schema.get_field_index("y"), "y", pa.array(place, mask=unknown))


def curve(
    stages: Stages, tables: Tables, mediator: Feature, shared: Mapping[str, Feature], subset: Subset
) -> tuple[Curve, Variance, Units]:
    """The curve, the variance that its error adds to the effect, and the rows that it was fitted to.

    `shared` are the columns that the first stage has too, and adjusts for.
    """
    backend, options = stages.backend, stages.options
    known = [trees.is_known(column(name)) for name in (MEDIATOR, TREATMENT, *subset.needed)]
    where = [*subset.rows, column("complete"), column("has_past"), *known]
    units = treated_units(
        backend, tables, tables.select(tables.rows), where, _KNOWN, (), options.random_state
    )
    rows = units.rows
    read = _reading(units, mediator, shared)
    data = read(rows.sample)
    found = Curve(read, refitted(_model(stages, units, read, data), rows, read), np.zeros(0))
    means = np.linalg.lstsq(found.plain(data.inputs), found.modifiers(data))[0]
    found = replace(found, means=np.asarray(means, np.float64))
    scores = rows.transform(_scorer(stages, units, found, data))
    return found, scoring.variance(backend, scores, units, 1, _KNOWN, options), units


def _reading(units: Units, mediator: Feature, shared: Mapping[str, Feature]) -> _Reading:
    sample, covariates = units.rows.sample, units.layout.covariates
    doses = encoding(sample, {MEDIATOR: mediator}, units.known)
    if not 0 < len(doses) < FEW_VALUES:
        problem = f"has more than {FEW_VALUES} labels. Group them with ATTRIBUTE" if doses else "never varies"
        raise DataError(f"The mediator {mediator.name} {problem}.", column=mediator.name)
    both = {name: feature for name, feature in shared.items() if feature in covariates.values()}
    others = {name: feature for name, feature in covariates.items() if feature not in both.values()}
    inputs = encoding(sample, both | others, units.known)
    y = floats(sample, "y")
    return _Reading(
        (*doses, *inputs),
        len(doses),
        len(doses) + sum(each.column in both for each in inputs),
        units.rows.stratified,
        float(np.nansum(y) / max(np.isfinite(y).sum(), 1)),
    )


def _model(stages: Stages, units: Units, read: _Reading, data: Data) -> Fitted:
    options, doses, treatment = stages.options, read.doses, stages.layout.plan.treatment
    arms = [
        Factor(at)
        for at, each in enumerate(read.inputs)
        if (feature := units.layout.covariates.get(each.column)) and feature.covariate.attribute == treatment
    ]
    terms: list[Term] = [(), *core_terms(read.inputs)]
    terms += [(Factor(at), arm) for at in range(doses) for arm in arms[:1]]
    shapes: list[Term] = []
    if read.inputs[0].is_continuous and len(values := np.unique(data.inputs[0])) > 2:
        steps = values[:-1] if len(values) <= FEW_VALUES else values[[0, -2]]
        shapes = [*curves(0, data.inputs[0]), *((Factor(0, "step", float(knot)),) for knot in steps)]
        shapes += [(*shape, arm) for shape in shapes for arm in arms[:1]]
        # Terms that were only picked by a test would leave a bias as large as the error. A curve for each arm
        # costs much precision where the arms overlap little, so a straight response does without.
        if len(fitted(data, "linear", terms, Offer(doses, shapes)).terms) > len(terms):
            terms += [(hinge, arm) for hinge in _hinges(data.inputs[0], (0.25, 0.75)) for arm in arms[:1]]
        terms += [
            (shape,) for shape in (Factor(0, "square"), *_hinges(data.inputs[0], (0.1, 0.25, 0.5, 0.75, 0.9)))
        ]
    if options.is_flexible:
        # A bend that matters much to the mediator and little to the response would be missed below.
        causes = replace(
            data, inputs=[np.zeros(len(data))] * doses + data.inputs[doses:], target=data.inputs[0]
        )
        plain = [term for term in terms if not is_dosed(term, doses)]
        terms += fitted(causes, "linear", plain, Offer(doses, bends=True)).terms[len(plain) :]
    offer = Offer(doses, shapes if options.is_flexible else (), modifiers=True, bends=options.is_flexible)
    seed, levels = options.random_state, (-1.0, 1.0) if read.inputs[0].is_continuous else (0.0, 1.0)
    boosted = options.estimator == "auto" and options.outcome_model is None
    found = fitted(data, "linear", terms, offer, seed=seed, boosted=boosted, levels=levels)
    if options.outcome_model is None:
        return found
    learned = fitted(
        data, "linear", found.terms, offer, seed=seed, learner=options.outcome_model, levels=levels
    )
    # The terms stay beside the learner, whose shrinkage would otherwise pass for an effect of the mediator.
    both = replace(learned, terms=tuple(dict.fromkeys((*found.terms, *learned.terms))))
    return replace(both, coefficients=fit(data, both.design(data), "linear"))


def _hinges(values: Floats, quantiles: Sequence[float]) -> list[Factor]:
    knots = np.unique(np.quantile(values, quantiles, method="lower"))
    return [Factor(0, "hinge", float(knot)) for knot in knots if values.min() < knot < values.max()]


@dataclass(frozen=True)
class _Scores:
    """A row's share of the error: through the model's coefficients, and through the averaging of modifiers."""

    curve: Curve
    inverse: Floats
    """Of the model's information."""
    weights: Floats
    spread: Floats
    carried: tuple[str, ...]

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        curve, data = self.curve, self.curve.read(batch)
        design = within(curve.model.design(data), data.weight, data.strata)
        residual = within(data.target, data.weight, data.strata) - design @ curve.model.coefficients
        leverage = np.minimum(((design @ self.inverse) * design).sum(axis=1), 0.9)
        z = design @ self.weights * data.weight
        score = z * residual / (1 - leverage)
        score += (curve.modifiers(data) - curve.averaged(data.inputs)) @ self.spread
        columns = {name: batch.column(name) for name in self.carried}
        return pa.record_batch(columns | {"dose": data.inputs[0], "z": z * len(self.inverse), "s0": score})


def _scorer(stages: Stages, units: Units, found: Curve, data: Data) -> _Scores:
    rows, shapes = units.rows, found.shapes(data.inputs)
    moving = _contrast(stages.coding, floats(rows.sample, TREATMENT), found.plain(data.inputs))
    wanted = np.zeros(len(found.model.terms))
    wanted[found.dosed] = moving @ (shapes * found.averaged(data.inputs))
    design = within(found.model.design(data), data.weight, data.strata)
    information = gram(design, data.weight) * rows.size / len(data)
    ridge = penalty(information, "linear")
    inverse = np.asarray(np.linalg.inv(information + np.diag(ridge)), np.float64)
    if np.abs(inverse @ wanted * ridge).max() > 1e-3 * np.abs(wanted).max():
        plan = units.layout.plan
        raise DataError(
            f"There is no overlap: once {stages.layout.plan.treatment} and what must be adjusted for are held "
            f"fixed, {plan.treatment} does not take the values that the treatment moves it between.",
            column=plan.treatment.name,
        )
    spread = moving @ shapes * found.model.coefficients[found.dosed] / rows.size
    return _Scores(found, inverse, inverse @ wanted, spread, (*units.layout.clusters, "code", "stratum"))


def _contrast(coding: Coding, dose: Floats, covariates: Floats) -> Floats:
    """Rows' weights for the treatment's effect on any column, by a quadratic. Only the variance rests on them."""
    centre, scale = dose.mean(), dose.std() or 1.0
    change = coding.change / scale
    start = -change / 2 if coding.kind == "shift" else (coding.start - centre) / scale
    dose = (dose - centre) / scale
    design = np.column_stack([dose, dose * dose, covariates])
    wanted = np.zeros(design.shape[1])
    wanted[:2] = change, change * (2 * start + change)
    return np.asarray(design @ np.linalg.pinv(design.T @ design, rcond=1e-10, hermitian=True) @ wanted)

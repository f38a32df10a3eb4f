"""The second stage of a front door where each response has mediators of its own: the response's surface in them.

It is averaged over the treatment, as the front-door formula asks, so the treatment's effect on a row's place on it
is its effect on the response. That holds however the treatment changes the mediators' distribution.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import pyarrow as pa

from causaldb.compiler import trees
from causaldb.compiler.embedding import Feature
from causaldb.compiler.trees import column
from causaldb.errors import DataError
from causaldb.estimate import scoring
from causaldb.estimate.exposure import REFERENCE, TREATED
from causaldb.estimate.study import Study
from causaldb.estimate.treatment import FEW_VALUES, Coding
from causaldb.estimate.units import Units, treated_units
from causaldb.frames.frame import Floats, floats, integers, stratum_numbers
from causaldb.inference.influence import Influence, Scores
from causaldb.learn.basis import Factor, Term, curves, dosed_places, is_dosed, matrix
from causaldb.learn.encoding import Input, core_terms, encode, encoding
from causaldb.learn.glm import Data, fit, gram, penalty, within
from causaldb.learn.learner import Fitted, fitted, refitted
from causaldb.learn.stepwise import Offer
from causaldb.model.schema import Attribute

TREATMENT = "treatment"
"""A column that the rows must have, coded."""
_KNOWN = Coding("shift", trees.literal(0.0), "", FEW_VALUES + 1)


@dataclass(frozen=True)
class _Reading:
    """The inputs are the mediators', up to `doses`; then those that both stages adjust for, up to `shared`."""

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
    """Each of the model's terms in the mediators is a shape times a modifier."""

    read: _Reading
    model: Fitted
    mediators: tuple[str, ...]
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
        """The rows, with their `place` on the averaged surface, and the `part` of their outcome that is theirs."""
        data = replace(self.read, stratified=False)(batch)
        unknown = np.any(
            [batch.column(name).is_null().to_numpy(zero_copy_only=False) for name in self.mediators], 0
        )
        shapes, coefficients = self.shapes(data.inputs), self.model.coefficients[self.dosed]
        for name, modifiers in ("place", self.averaged(data.inputs)), ("part", self.modifiers(data)):
            values = pa.array((shapes * modifiers) @ coefficients, mask=unknown)
            batch = batch.set_column(batch.schema.get_field_index(name), name, values)
        return batch


def mediator_curve(
    study: Study, treatment: Attribute, mediators: Mapping[str, Feature], shared: Container[Feature]
) -> tuple[Curve, Influence, Units]:
    """The surface; its error, in how far each scenario moves the mean; and the rows that it was fitted to.

    The study's rows have each covariate again, under its name with a "w" before it. The first stage adjusts for
    the `shared` ones.
    """
    layout, tables = study.layout, study.tables
    needed = [name for name, feature in layout.causes.items() if feature.value in study.subset.needed]
    known = [trees.is_known(column(name)) for name in (*mediators, TREATMENT, *needed)]
    where = [*study.subset.rows, column("complete"), column("has_past"), *known]
    seed = study.options.random_state
    units = treated_units(study.backend, tables, tables.select(tables.rows), where, _KNOWN, (), seed)
    rows = units.rows
    read = _reading(units, mediators, shared)
    data = read(rows.sample)
    found = Curve(
        read, refitted(_model(study, treatment, units, read, data), rows, read), tuple(mediators), np.zeros(0)
    )
    means = np.linalg.lstsq(found.plain(data.inputs), found.modifiers(data))[0]
    found = replace(found, means=np.asarray(means, np.float64))
    dependence = scoring.dependence(replace(study, coding=_KNOWN), units)
    scores = Scores(rows.transform(_scorer(study, treatment, units, found, data)), 2, dependence)
    return found, Influence.of({TREATED: 0.0, REFERENCE: 0.0}, scores), units


def _reading(units: Units, mediators: Mapping[str, Feature], shared: Container[Feature]) -> _Reading:
    sample, doses = units.rows.sample, list[Input]()
    for name, mediator in mediators.items():
        own = encoding(sample, {name: mediator}, units.known)
        if not 0 < len(own) < FEW_VALUES:
            problem = (
                f"has more than {FEW_VALUES} labels. Group them with ATTRIBUTE" if own else "never varies"
            )
            raise DataError(f"The mediator {mediator.name} {problem}.", column=mediator.name)
        doses += own
    covariates = {f"w{name}": feature for name, feature in units.layout.covariates.items()}
    both = {name: feature for name, feature in covariates.items() if feature in shared}
    inputs = encoding(sample, both | covariates, units.known)
    y = floats(sample, "y")
    return _Reading(
        (*doses, *inputs),
        len(doses),
        len(doses) + sum(each.column in both for each in inputs),
        units.rows.stratified,
        float(np.nansum(y) / max(np.isfinite(y).sum(), 1)),
    )


def _model(study: Study, treatment: Attribute, units: Units, read: _Reading, data: Data) -> Fitted:
    options, doses = study.options, read.doses
    arms = [
        Factor(at)
        for at, each in enumerate(read.inputs)
        if (feature := units.layout.covariates.get(each.column[1:]))
        and feature.covariate.attribute == treatment
    ]
    terms: list[Term] = [(), *core_terms(read.inputs)]
    terms += [(Factor(at), arm) for at in range(doses) for arm in arms[:1]]
    pairs = combinations(range(doses), 2)
    terms += [(Factor(a), Factor(b)) for a, b in pairs if read.inputs[a].column != read.inputs[b].column]
    shapes: list[Term] = []
    for at, dose in enumerate(data.inputs[:doses]):
        if not read.inputs[at].is_continuous or len(values := np.unique(dose)) <= 2:
            continue
        steps = values[:-1] if len(values) <= FEW_VALUES else values[[0, -2]]
        own: list[Term] = [*curves(at, dose), *((Factor(at, "step", float(knot)),) for knot in steps)]
        own += [(*shape, arm) for shape in own for arm in arms[:1]]
        # Terms that were only picked by a test would leave a bias as large as the error. A curve for each arm
        # costs much precision where the arms overlap little, so a straight response does without.
        if len(fitted(data, "linear", terms, Offer(doses, own)).terms) > len(terms):
            terms += [(hinge, arm) for hinge in _hinges(at, dose, (0.25, 0.75)) for arm in arms[:1]]
        terms += [
            (shape,) for shape in (Factor(at, "square"), *_hinges(at, dose, (0.1, 0.25, 0.5, 0.75, 0.9)))
        ]
        shapes += own
    firsts = {each.column: at for at, each in reversed(list(enumerate(read.inputs[:doses])))}
    for at in firsts.values() if options.is_flexible else ():
        # A curve that matters much to a mediator and little to the response would be missed below.
        causes = replace(
            data, inputs=[np.zeros(len(data))] * doses + data.inputs[doses:], target=data.inputs[at]
        )
        plain = [term for term in terms if not is_dosed(term, doses)]
        terms += fitted(causes, "linear", plain, Offer(doses, nonlinear=True)).terms[len(plain) :]
    offer = Offer(doses, shapes if options.is_flexible else (), modifiers=True, nonlinear=options.is_flexible)
    seed, levels = options.random_state, (-1.0, 1.0) if read.inputs[0].is_continuous else (0.0, 1.0)
    found = fitted(data, "linear", terms, offer)
    if options.outcome_model is None:
        return found
    learned = fitted(
        data,
        "linear",
        found.terms,
        offer,
        seed=seed,
        learner=options.outcome_model,
        levels=levels,
        centre=read.centre,
    )
    # The terms stay beside the learner, whose shrinkage would otherwise pass for an effect of the mediator.
    both = replace(learned, terms=tuple(dict.fromkeys((*found.terms, *learned.terms))))
    return replace(both, coefficients=fit(data, both.design(data), "linear"))


def _hinges(at: int, values: Floats, quantiles: Sequence[float]) -> list[Factor]:
    knots = np.unique(np.quantile(values, quantiles, method="lower"))
    return [Factor(at, "hinge", float(knot)) for knot in knots if values.min() < knot < values.max()]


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
        weights = self.weights @ design.T * data.weight
        scores = weights * residual / (1 - leverage)
        scores += self.spread @ (curve.modifiers(data) - curve.averaged(data.inputs)).T
        columns = {name: batch.column(name) for name in self.carried if name not in ("dose", "z")}
        z = (weights[0] - weights[1]) * len(self.inverse)
        return pa.record_batch(columns | {"dose": data.inputs[0], "z": z, "s0": scores[0], "s1": scores[1]})


def _scorer(study: Study, treatment: Attribute, units: Units, found: Curve, data: Data) -> _Scores:
    rows, shapes = units.rows, found.shapes(data.inputs)
    moving = _scenario_weights(study.coding, floats(rows.sample, TREATMENT), found.plain(data.inputs))
    wanted = np.zeros((2, len(found.model.terms)))
    wanted[:, found.dosed] = moving @ (shapes * found.averaged(data.inputs)) - (
        shapes * found.modifiers(data)
    ).mean(0)
    design = within(found.model.design(data), data.weight, data.strata)
    information = gram(design, data.weight) * rows.size / len(data)
    ridge = penalty(information, "linear")
    inverse = np.asarray(np.linalg.inv(information + np.diag(ridge)), np.float64)
    effect = wanted[0] - wanted[1]
    if np.abs(inverse @ effect * ridge).max() > 1e-3 * np.abs(effect).max():
        plan = units.layout.plan
        raise DataError(
            f"There is no overlap: once {treatment} and what must be adjusted for are held "
            f"fixed, {plan.treatment} does not take the values that the treatment moves it between.",
            column=plan.treatment.name,
        )
    spread = (moving @ shapes - shapes.mean(axis=0)) * found.model.coefficients[found.dosed] / rows.size
    return _Scores(found, inverse, wanted @ inverse, spread, scoring.carried(units.layout))


def _scenario_weights(coding: Coding, dose: Floats, covariates: Floats) -> Floats:
    """Rows' weights for any column's treated and control mean, by a quadratic. Only the variance rests on them."""
    centre, scale = dose.mean(), dose.std() or 1.0
    dose = (dose - centre) / scale
    control = dose if coding.kind == "shift" else np.array([(coding.start - centre) / scale])
    design = np.column_stack([dose, dose * dose, covariates])
    wanted = [
        [at.mean(), (at * at).mean(), *covariates.mean(axis=0)]
        for at in (control + coding.change / scale, control)
    ]
    return np.asarray(wanted @ np.linalg.pinv(design.T @ design, rcond=1e-10, hermitian=True) @ design.T)

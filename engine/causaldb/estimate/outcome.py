"""The outcome model: how its rows are read, and which terms it holds or is offered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from causaldb.errors import DataError
from causaldb.estimate import doses, exposure
from causaldb.estimate.exposure import ISOLATED, REFERENCE, TREATED, Dosing, Exposures, Scenario
from causaldb.estimate.rows import Exposed
from causaldb.estimate.sampling_weights import sampling_weights
from causaldb.estimate.study import Study
from causaldb.frames.frame import Floats, floats, integers, stratum_numbers
from causaldb.learn.basis import Factor, Term, curves, dosed_places, lines
from causaldb.learn.encoding import (
    Input,
    core_terms,
    distinguishable,
    encode,
    encoding,
    finite,
    times,
    wild,
    with_extras,
)
from causaldb.learn.glm import Data
from causaldb.learn.learner import Fitted, fitted, refitted
from causaldb.learn.stepwise import Offer
from causaldb.model.question import Among


@dataclass(frozen=True)
class Reading:
    """Reads a batch of outcome rows. The inputs are the doses, then the covariates."""

    inputs: tuple[Input, ...]
    column: str
    name: str
    is_text: bool
    has_own: bool
    kinds: int
    rolled_up: bool
    splits: bool
    stratified: bool
    centre: float = 0.0
    carriers: tuple[Input, ...] = ()

    @property
    def doses(self) -> int:
        return self.has_own + self.kinds

    def exposures(self, batch: pa.RecordBatch) -> Exposures:
        return exposure.read(batch, self.has_own, self.kinds, self.rolled_up, self.splits)

    def data(self, batch: pa.RecordBatch, exposures: Exposures) -> Data:
        if self.is_text and np.isinf(floats(batch, self.column)).any():
            raise DataError(
                f"The response {self.name} is text that is not a yes or a no. Compute a number from it with ATTRIBUTE.",
                column=self.name,
            )
        y = finite(batch, self.column, self.name)
        used = ~np.isnan(y) & (exposures.other[0] == 0 if self.has_own else True)
        strata = stratum_numbers(batch) if self.stratified else None
        inputs = [*exposures.dose, *encode(batch, self.inputs, compact=True)]
        return Data(
            inputs,
            np.where(used, y - self.centre, 0.0),
            np.where(used, sampling_weights(batch), 0.0),
            integers(batch, "label"),
            strata,
        )

    def recorded(self, batch: pa.RecordBatch) -> Data:
        """Whether each row's outcome is in the data."""
        exposures = self.exposures(batch)
        data = self.data(batch, exposures)
        weight = 1 - exposures.other[0] if self.has_own else np.ones(len(data))
        inputs = [*data.inputs, *encode(batch, self.carriers)]
        return replace(
            data,
            inputs=inputs,
            target=np.sign(data.weight),
            weight=weight * sampling_weights(batch),
            strata=None,
        )


@dataclass(frozen=True)
class Outcome:
    read: Reading
    model: Fitted
    recorded: Fitted | None
    correlation: Floats
    dosing: Dosing
    scenarios: tuple[Scenario, ...]
    """TREATED and REFERENCE come first."""
    among: Among | None
    reweights: bool
    """Whether residuals are weighted by the treatment model, which plain regression does not do."""
    has_others: bool
    is_slope: bool
    """Whether one unit more lies so far outside the data that only a slope can speak to it."""
    windows: Mapping[Scenario, doses.Window]
    """For doses that are estimated from the units near them."""

    @cached_property
    def dosed(self) -> list[int]:
        """The terms that change with the doses."""
        return dosed_places(self.model.terms, self.read.doses)


def outcome_model(study: Study, exposed: Exposed, column: str, further: Sequence[Scenario]) -> Outcome:
    """Chooses the model of one column on the sample. `further` scenarios are wanted besides the question's own."""
    rows, layout, units, dosing = exposed.rows, exposed.units.layout, exposed.units.known, exposed.dosing
    options, is_continuous = study.options, study.coding.is_continuous
    plan, sample, seed = layout.plan, rows.sample, options.random_state
    inputs = encoding(sample, layout.covariates, units)
    if options.is_flexible:
        inputs = with_extras(sample, inputs, layout.covariates)
    splits = plan.unit_own is not None or plan.takes_turns
    read = Reading(
        inputs,
        column,
        str(plan.outcome),
        plan.outcome.kind == "text",
        plan.own is not None,
        len(layout.peers),
        plan.rollup is not None,
        splits,
        rows.stratified,
    )
    exposures = read.exposures(sample)
    data = read.data(sample, exposures)
    distinguishable(floats(sample, column), read.name)
    read = replace(read, centre=float(data.target @ data.weight / max(data.weight.sum(), 1e-300)))
    data = replace(data, target=(data.target - read.centre) * (data.weight > 0))
    covariates = core_terms(inputs, read.doses)
    is_slope = dosing.start is None and _is_far(dosing, exposures.dose[0][exposures.present[0] > 0])
    masses = doses.masses(data, dosing) if is_continuous and read.has_own and not is_slope else []
    terms, shapes = _dose_terms(exposures, read.has_own, dosing, is_continuous)
    terms += [(Factor(0, "point", mass),) for mass in masses]
    if study.coding.kind == "amounts" and options.estimator != "regression":
        # A step or a hinge that was picked to follow a smooth curve would leave an error just at its own dose.
        shapes = [term for term in shapes if len(term) > 1]
        terms += doses.splines(data, exposures, masses, units)
    shapes += [] if is_continuous else _thresholds(exposures, read, data)
    adjusts = options.estimator != "ipw"
    offer = Offer(read.doses, modifiers=adjusts, wild=wild(inputs, read.doses))
    if options.is_flexible:
        offer = replace(offer, shapes=shapes, nonlinear=True, times=times(inputs, layout.times, read.doses))
    model = fitted(
        data,
        "linear",
        [(), *terms, *(covariates if adjusts else ())],
        offer,
        seed=seed,
        learner=options.outcome_model,
        centre=read.centre,
        levels=(-1.0, 1.0) if is_continuous else (0.0, 1.0),
    )
    recorded = None
    if exposed.attrition.total(f"missing {column}"):
        # A mediator that is missing along with the outcome would explain the gaps perfectly, and teach nothing.
        whole = {
            name: feature for name, feature in layout.carriers.items() if not sample.column(name).null_count
        }
        read = replace(read, carriers=encoding(sample, whole, units))
        after = range(len(data.inputs), len(data.inputs) + len(read.carriers))
        base = [(), *lines(range(read.doses)), *lines(after), *covariates]
        found = fitted(
            read.recorded(sample),
            "logistic",
            base,
            Offer(read.doses, modifiers=True, nonlinear=options.is_flexible),
        )
        recorded = refitted(found, rows, read.recorded)
    has_others = bool(exposures.other[read.has_own :].any())
    if study.among and has_others and not read.has_own:
        raise DataError(
            f"AMONG {study.among} needs {plan.treatment} to have only two values, since several bear on each "
            f"{plan.outcome.owner}. Make it a yes or a no with ATTRIBUTE.",
            column=plan.treatment.name,
        )
    shared = splits and not (exposures.own[exposures.present > 0] == 1).all()
    scenarios = (TREATED, REFERENCE, *[ISOLATED] * shared, *further)
    windows = {}
    if study.coding.kind == "amounts" and read.has_own and not read.kinds:
        windows = doses.windows(data, exposures, dosing, scenarios, masses, units, sampling_weights(sample))
    return Outcome(
        read,
        model,
        recorded,
        exposure.correlations(exposures),
        dosing,
        scenarios,
        study.among,
        options.estimator != "regression",
        has_others,
        is_slope,
        windows,
    )


def _is_far(dosing: Dosing, seen: Floats) -> bool:
    return bool(len(seen) and abs(dosing.change) > 2 * seen.std())


def _thresholds(exposures: Exposures, read: Reading, data: Data) -> list[Term]:
    """Steps and hinges at a few treated peers, as when it takes two friends to persuade."""
    found: list[Factor] = []
    for k in range(read.has_own, read.doses):
        if size := _size(exposures.count[k], k, read, data):
            found += [Factor(k, "step", peers - 0.5, per=size) for peers in (2, 3, 4)]
            found += [Factor(k, "hinge", peers, per=size) for peers in (2, 3)]
    return [(factor,) for factor in found]


def _size(count: Floats, k: int, read: Reading, data: Data) -> tuple[int, float, float] | None:
    """The number of peers, as `Factor.per` takes it: from the input that holds it, or as a constant."""
    for at, each in enumerate(read.inputs, read.doses):
        if each.form == "value" and np.allclose(data.inputs[at] * each.scale + each.centre, count):
            return at, each.centre, each.scale
    return (k, float(count[0]), 0.0) if count.min() == count.max() else None


def _dose_terms(
    exposures: Exposures, has_own: bool, dosing: Dosing, is_continuous: bool
) -> tuple[list[Term], list[Term]]:
    """The terms that are always kept: a cubic in each dose, and own times peers. Then those that may be added."""
    terms: list[Term] = []
    shapes: list[Term] = []
    middle = 0.0 if is_continuous else 0.5
    for k, dose in enumerate(exposures.dose):
        seen = dose[exposures.present[k] > 0]
        is_own = has_own and k == 0
        if not is_own and (not len(seen) or seen.std() < 1e-3):
            continue
        degree = min(3, len(np.unique(seen[:5000].round(9))) - 1)
        if dosing.start is None and _is_far(dosing, seen):
            degree = 1
        powers = [(Factor(k, shape, middle),) for shape in ("square", "cube")[: max(0, degree - 1)]]
        terms += [(Factor(k),), *powers]
        if has_own and not is_own:
            terms.append((Factor(0), Factor(k)))
            shapes += [(Factor(0), *power) for power in powers]
        if degree == 3 and is_continuous:
            shapes += [term for term in curves(k, seen) if term[0].shape not in ("square", "cube")]
        elif degree == 3:
            shapes += [(Factor(k, "step", knot),) for knot in (0.0, 0.5, 0.999999)] + [(Factor(k, "root"),)]
    return terms, shapes

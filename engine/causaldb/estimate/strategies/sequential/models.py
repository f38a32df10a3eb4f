"""The models of one stage: of its treatment or of staying, and of what comes after it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from causaldb.compiler import trees
from causaldb.compiler.embedding import Feature
from causaldb.errors import DataError
from causaldb.estimate.options import Options
from causaldb.estimate.strategies.sequential.windows import Decision, Step
from causaldb.estimate.treatment import FEW_VALUES, OTHER
from causaldb.frames.frame import Floats, Frame, floats, integers
from causaldb.learn.basis import Factor, Term, curves, lines
from causaldb.learn.encoding import MAX_LABELS, Input, core_terms, encode, encoding, finite, wild, with_extras
from causaldb.learn.glm import Data, fit
from causaldb.learn.learner import Fitted, fitted, refitted
from causaldb.learn.stepwise import Offer

_MOST_CELLS, _ROWS_PER_CELL = 128, 20
"""A history with this few values, and units enough for each, gets a mean for each: no form need be assumed."""
_MOST_MODIFIERS = 8
_FAR = 2.0
"""In standard deviations. One unit more that is larger can only be spoken to by a slope."""


@dataclass(frozen=True)
class Dose:
    """A decision's treatment as an input: 0 or 1, or an amount less `centre`, over `scale`."""

    decision: Decision
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, decision: Decision, sample: pa.RecordBatch) -> "Dose":
        if not decision.coding.is_continuous:
            return cls(decision)
        amounts = finite(sample, decision.column, str(decision.setting))
        return cls(decision, float(np.nanmean(amounts)), float(np.nanstd(amounts)) or 1.0)

    @property
    def is_continuous(self) -> bool:
        return self.decision.coding.is_continuous

    @property
    def is_slope(self) -> bool:
        return self.decision.coding.kind == "shift" and _FAR * self.scale < 1

    def observed(self, batch: pa.RecordBatch) -> Floats:
        amounts = finite(batch, self.decision.column, str(self.decision.setting))
        return np.nan_to_num((amounts - self.centre) / self.scale, copy=False)

    def target(self, batch: pa.RecordBatch, side: int | None, observed: Floats) -> Floats:
        """What one side sets it to. Without a side it stays as it is."""
        coding = self.decision.coding
        if side is None or coding.kind == "shift":
            return observed + (side or 0) * coding.change / self.scale
        chosen = self.decision.sides[side]
        if isinstance(chosen, str):
            return np.nan_to_num(floats(batch, chosen))
        return np.full(len(batch), (coding.start + chosen * coding.change - self.centre) / self.scale)


@dataclass(frozen=True)
class Reading:
    """Reads a batch at one stage. The inputs are the dose, if any, and then the history."""

    place: int
    dose: Dose | None
    inputs: tuple[Input, ...]
    ended: str | None = None
    """For an event: the column that is 1 for a row whose response is settled by now."""

    def __call__(self, batch: pa.RecordBatch) -> Data:
        """A row has weight if it shows what follows the stage."""
        inputs, seen = encode(batch, self.inputs), self.is_open(batch) & (floats(batch, "reach") > self.place)
        if self.dose:
            inputs = [self.dose.observed(batch), *inputs]
            seen &= self.dose.is_continuous | (inputs[0] != OTHER)
        return Data(inputs, np.zeros(len(batch)), seen.astype(np.float64), integers(batch, "label"))

    def is_open(self, batch: pa.RecordBatch) -> Any:
        """Whether each row comes to the stage with its response still to be settled."""
        there = floats(batch, "reach") >= self.place
        return there & (floats(batch, self.ended) != 1) if self.ended else there


@dataclass(frozen=True)
class Choices:
    """Reads what a stage's own model predicts: staying, the amount, or whether the treatment is one `arm`."""

    read: Reading
    arm: int = 1

    def __call__(self, batch: pa.RecordBatch) -> Data:
        data, dose, there = self.read(batch), self.read.dose, self.read.is_open(batch).astype(np.float64)
        if dose is None:
            return replace(data, target=data.weight, weight=there)
        target = data.inputs[0] if dose.is_continuous else (data.inputs[0] == self.arm).astype(np.float64)
        return Data(data.inputs[1:], target * there, there, data.labels)


@dataclass(frozen=True)
class Propensity:
    read: Reading
    models: tuple[Fitted, ...]
    """For the treated arm and, where there are other levels, for the control arm."""
    variance: float

    def expected(self, batch: pa.RecordBatch) -> tuple[Floats, Floats]:
        """The chance of each arm, or of leaving and of staying. For an amount, its mean is the second."""
        data = Choices(self.read)(batch)
        treated, *control = (model.mean(data) for model in self.models)
        return control[0] if control else 1 - treated, treated


def propensity(step: Step, dose: Dose | None, rows: Frame, options: Options) -> Propensity:
    read = _reading(step, dose, step.causes, rows, options)
    is_amount = dose is not None and dose.is_continuous
    needed = {
        "reach",
        "label",
        *step.causes,
        *filter(None, [dose.decision.column if dose else None, step.ended]),
    }
    narrow = replace(rows, query=trees.select(trees.columns(sorted(needed)), rows.query))
    models, variance = [], 0.0
    for arm in (1, 0) if dose and dose.decision.coding.kind == "levels" else (1,):
        data = Choices(read, arm)(rows.sample)
        model = fitted(
            data,
            "linear" if is_amount else "logistic",
            [(), *core_terms(read.inputs)],
            Offer(nonlinear=options.is_flexible),
            seed=options.random_state,
            learner=options.treatment_model if dose else None,
        )
        models.append(refitted(model, narrow, Choices(read, arm)))
        variance = float(np.average(models[-1].residual(data) ** 2, weights=data.weight))
    if dose and is_amount and variance < 1e-4:
        raise DataError(
            f"There is no overlap: {dose.decision.setting} is all but fixed by what must be adjusted for, so no two "
            "comparable units differ in it."
        )
    return Propensity(read, tuple(models), variance)


@dataclass(frozen=True)
class Regression:
    """Of what follows a stage, under one regime."""

    model: Fitted
    cells: tuple[Floats, ...] | None = None
    """For a saturated model: the values that each input of the history takes."""

    def designs(self, data: Data, *doses: Floats) -> list[Floats]:
        """As observed, and then at each dose."""
        if self.cells is not None:
            data = replace(data, inputs=[*data.inputs, _cell(data, self.cells)])
        each = [data.inputs, *([dose, *data.inputs[1:]] for dose in doses)]
        return [self.model.design(replace(data, inputs=inputs)) for inputs in each]


def state_reading(step: Step, dose: Dose | None, rows: Frame, options: Options) -> Reading:
    return _reading(step, dose, step.state, rows, options)


def regression(
    step: Step, read: Reading, data: Data, options: Options, learner: Any, centre: float
) -> Regression:
    """Chooses the terms on a sample."""
    dose, doses = read.dose, int(read.dose is not None)
    may_saturate = options.is_flexible and learner is None and not (dose and dose.is_continuous)
    if may_saturate and (saturated := _saturated(data, doses)):
        return saturated
    terms: list[Term] = [(), *lines(range(doses)), *core_terms(read.inputs, doses)]
    # How treatments and mediators act together is what the question asks, so it is never left to a test.
    acting = [at for at, each in enumerate(read.inputs, 1) if each.core and each.column in step.modifiers]
    terms += [(Factor(0), Factor(at)) for at in acting[:_MOST_MODIFIERS]]
    shapes: list[Term] = []
    if dose and dose.is_continuous and not dose.is_slope and options.is_flexible:
        seen = data.inputs[0][data.weight > 0]
        shapes = curves(0, seen) if len(np.unique(seen[:5000])) > 2 else []
        terms += shapes[:2] if dose.decision.coding.kind == "amounts" else []
    offer = Offer(
        doses, shapes, modifiers=bool(doses), nonlinear=options.is_flexible, wild=wild(read.inputs, doses)
    )
    model = fitted(
        data,
        "linear",
        terms,
        offer,
        seed=options.random_state,
        learner=learner,
        levels=(-1.0, 1.0) if dose and dose.is_continuous else (0.0, 1.0),
        centre=centre,
    )
    return Regression(model)


def _reading(
    step: Step, dose: Dose | None, features: Mapping[str, Feature], rows: Frame, options: Options
) -> Reading:
    read = Reading(step.place, dose, (), step.ended)
    sample = rows.sample.select(["reach", *features]).filter(pa.array(read.is_open(rows.sample)))
    for name, feature in features.items():
        is_label = feature.form == "label" and feature.covariate.role == "confounder"
        if is_label and (count := len(sample.column(name).unique())) > MAX_LABELS:
            raise DataError(
                f"{feature.name} must be adjusted for, and has over {MAX_LABELS} labels, which is too many for a "
                "sequential regression. Group them with ATTRIBUTE.",
                column=feature.name,
                count=count,
            )
    if dose is None:
        features = _without_marks_of_leaving(sample, step, features)
    inputs = encoding(sample, features, rows.size)
    return replace(read, inputs=with_extras(sample, inputs, features) if options.is_flexible else inputs)


def _without_marks_of_leaving(
    sample: pa.RecordBatch, step: Step, features: Mapping[str, Feature]
) -> dict[str, Feature]:
    """A value that goes missing along with the unit would explain its leaving perfectly, and teach nothing."""
    left = floats(sample, "reach") == step.place

    def is_mark(name: str) -> bool:
        missing = sample.column(name).is_null().to_numpy(zero_copy_only=False)
        return bool(missing.any() and left[missing].mean() > 0.98)

    return {name: feature for name, feature in features.items() if not is_mark(name)}


def _saturated(data: Data, doses: int) -> Regression | None:
    used = data.weight > 0
    values = []
    for each in data.inputs[doses:]:
        if len(np.unique(each[:1000])) > _MOST_CELLS:
            return None
        values.append(np.unique(each))
    if np.prod([float(len(each)) for each in values]) > 2**52:
        return None
    cell = _cell(data, tuple(values))
    cells, at = np.unique(cell[used]), len(data.inputs)
    if len(cells) > min(_MOST_CELLS, len(np.unique(data.labels[used])) / _ROWS_PER_CELL):
        return None
    # Many values that each have one arm mark the groups that were treated. A mean for each would leave no residual.
    if doses and max(map(len, values), default=0) > FEW_VALUES:
        both = np.intersect1d(*(cell[used & (data.inputs[0] == arm)] for arm in (0, 1)))
        if len(both) < len(cells) / 2:
            return None
    marks = [(Factor(at, "point", float(each)),) for each in cells] if len(cells) > 1 else []
    terms = ((), *lines(range(doses)), *marks, *((Factor(0), *mark) for mark in marks * doses))
    found = Regression(Fitted("linear", terms, np.zeros(0)), tuple(values))
    (design,) = found.designs(data)
    return replace(found, model=replace(found.model, coefficients=fit(data, design, "linear")))


def _cell(data: Data, values: tuple[Floats, ...]) -> Floats:
    cell = np.zeros(len(data))
    for each, taken in zip(data.inputs[len(data.inputs) - len(values) :], values, strict=True):
        cell = cell * len(taken) + np.searchsorted((taken[1:] + taken[:-1]) / 2, each)
    return cell

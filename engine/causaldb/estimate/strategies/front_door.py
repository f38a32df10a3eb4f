"""An effect through a front door: the treatment's effect on the mediators, times theirs on the response.

The second stage's errors come from the response given the mediators and the treatment, so they are uncorrelated
with the first's, and the variances add as in Sobel (1982).
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from causaldb.compiler import trees
from causaldb.compiler.embedding import Feature, embed
from causaldb.compiler.trees import column
from causaldb.compiler.values import calc, follow
from causaldb.errors import DataError, ModelError
from causaldb.estimate.analysis import Analysis, Subset, analyse
from causaldb.estimate.diagnostics.missing import guarded
from causaldb.estimate.result import PARTS, Effect, Estimate
from causaldb.estimate.strategies.mediator_curve import MEDIATOR, TREATMENT, curve
from causaldb.estimate.strategies.stages import (
    Estimator,
    Stages,
    added,
    coded,
    dose,
    exposures,
    left_out,
    with_outcome,
)
from causaldb.estimate.treatment import Coding, coding
from causaldb.frames.reader import Tables
from causaldb.plan.detour import FrontDoor, Passage
from causaldb.plan.plan import Covariate

_LEAST_STEP = 0.01
"""Of the treatment's effect on the mediator: a step short enough to stand for a derivative."""
_ONE = Estimate(1.0, 0.0, math.inf)


@dataclass(frozen=True)
class _Passed:
    """What goes through one mediator."""

    slopes: Sequence[tuple[Analysis, Estimate]]
    """For each exposure to it: the treatment's effect on that exposure, and the response's slope in it."""
    onward: Effect
    """For its counts, clusters and notes."""
    note: str


def through_front_door(stages: Stages, detour: FrontDoor) -> Estimator:
    own = stages.read(stages.unadjusted(), {})
    passages = [(_by_curve if passage.is_own else _by_slopes)(stages, passage) for passage in detour.passages]
    return partial(_product, stages, own, passages)


def _by_curve(stages: Stages, passage: Passage) -> Callable[[Subset], _Passed]:
    schema = stages.layout.plan.model.schema
    into, onward = stages.lay_out(passage.into), stages.lay_out(passage.onward)
    (mediator,) = embed(schema, [Covariate((), passage.onward.treatment, "confounder")], "mean", lambda _: ())
    shared = {f"w{name}": f for name, f in onward.covariates.items() if f in into.covariates.values()}
    columns = {MEDIATOR: mediator.value} | {name: feature.value for name, feature in shared.items()}
    assert passage.into.own is not None
    arm = follow(schema, passage.into.own, calc(partial(coded, stages.coding), into.treated["raw"]))
    first, second = stages.read(into, columns), stages.read(onward, columns | {TREATMENT: arm})
    analysis = partial(_on_curve, stages, first, second, mediator, shared)

    def passed(subset: Subset) -> _Passed:
        found = guarded(analysis, onward, subset)
        gaps = sum(found.effect.diagnostics.missing_outcomes.values())
        lost = {"missing treatment": {"all": gaps}} if gaps else {}
        note = f"The part of the effect that runs through {mediator.name} is {found.effect.estimate:.3g}."
        return _Passed(
            [(found, _ONE)], replace(found.effect, plan=passage.onward, left_out=lost, notes=()), note
        )

    return passed


def _on_curve(
    stages: Stages,
    into: Tables,
    onward: Tables,
    mediator: Feature,
    shared: Mapping[str, Feature],
    subset: Subset,
) -> Analysis:
    backend, options = stages.backend, stages.options
    fitted, variance, units = curve(stages, onward, mediator, shared, subset)
    rows = backend.transform(trees.select(None, into.rows), fitted)
    placed = replace(into, rows=rows, treated=rows if into.treated is into.rows else into.treated)
    found = guarded(
        partial(analyse, backend, placed, stages.coding, options), into.layout, replace(subset, needed=())
    )
    error = Estimate(0.0, float(variance.values[0] ** 0.5), float(variance.degrees[0]))
    whole, diagnostics = _summed([(found.effect.overall, _ONE), (_ONE, error)]), found.effect.diagnostics
    clustered = (*diagnostics.clustered_by, *variance.clustered_by)
    effect = replace(
        found.effect,
        std_error=whole.std_error,
        degrees_of_freedom=whole.degrees_of_freedom,
        rival=whole.rival,
        isolated=whole,
        diagnostics=replace(diagnostics, treated_units=units.known, clustered_by=clustered),
    )
    return replace(found, effect=effect, incomplete=units.incomplete)


def _by_slopes(stages: Stages, passage: Passage) -> Callable[[Subset], _Passed]:
    plan, layout = passage.onward, stages.lay_out(passage.onward)
    treated = stages.reader.tables(layout).treated
    try:
        found = coding(stages.backend, plan.question, treated)
    except ModelError:
        labels = stages.reader.labels(plan.model)(plan.treatment)
        if len(labels) > 2:
            raise DataError(
                f"The mediator {plan.treatment} has more than two labels, so it has no slope.",
                column=plan.treatment.name,
            ) from None
        question = replace(plan.question, levels=tuple(labels))  # type: ignore[arg-type]
        found = coding(stages.backend, question, treated)
    each = exposures(plan, dose(layout, found))
    columns = {"exposure": added(each), "own": each[0]}
    into = stages.read(stages.lay_out(passage.into), columns)
    return partial(_slopes, stages, into, stages.read(layout, columns), found)


def _product(
    stages: Stages, own: Tables, passages: Sequence[Callable[[Subset], _Passed]], subset: Subset
) -> Analysis:
    naive = stages.plainly(own, stages.coding, subset)
    found = [passage(subset) for passage in passages]
    slopes = [slope for each in found for slope in each.slopes]
    first, onward = slopes[0][0], [each.onward for each in found]
    parts = {name: _part(slopes, name) for name in PARTS}
    overall, stage_effects = parts["overall"], [*(moved.effect for moved, _ in slopes), *onward]
    assert overall is not None
    notes = [each.note for each in found]
    notes += [f"As to {e.plan.treatment.name}: {note}" for e in stage_effects for note in e.notes]
    lost = dict(first.effect.left_out)
    for effect in onward:
        lost = left_out(replace(first.effect, left_out=lost), effect)
    effect = replace(
        first.effect,
        estimate=overall.estimate,
        std_error=overall.std_error,
        degrees_of_freedom=overall.degrees_of_freedom,
        rival=overall.rival,
        isolated=parts["isolated"],
        relational=parts["relational"],
        naive=naive.naive,
        left_out=lost,
        diagnostics=replace(
            first.effect.diagnostics,
            clustered_by=tuple(dict.fromkeys(c for e in stage_effects for c in e.diagnostics.clustered_by)),
            treated_units=naive.diagnostics.treated_units,
            missing_outcomes=naive.diagnostics.missing_outcomes,
            robustness=min(e.diagnostics.robustness for e in stage_effects),
        ),
        notes=tuple(dict.fromkeys(notes)),
    )
    return replace(first, effect=effect)


def _slopes(stages: Stages, into: Tables, tables: Tables, mediator: Coding, subset: Subset) -> _Passed:
    """One slope, or one for a row's own mediator and one for its peers'. `tables` are the second stage's."""
    backend, options, plan = stages.backend, stages.options, tables.layout.plan

    def run(read: Tables, levels: Coding = stages.coding) -> Analysis:
        return guarded(partial(analyse, backend, read, levels, options), read.layout, subset)

    whole = run(with_outcome(into, column("exposure")))
    if mediator.is_continuous:
        mediator = replace(mediator, change=_step(whole.effect, len(plan.exposures), stages.coding))
    onward = run(tables, mediator).effect
    moved = stages.plainly(with_outcome(tables, column("exposure")), mediator, subset)
    if plan.own is None or not plan.peers:
        slopes = [(whole, _scaled(onward.overall, 1 / moved.estimate))]
    elif plan.rollup or not (onward.isolated and onward.relational and moved.isolated and moved.relational):
        raise DataError(
            f"The effect of a row's own {plan.treatment.name} cannot be told from that of its peers'."
            + " Ask about the rows under the average or sum." * bool(plan.rollup)
        )
    else:
        own, peers = column("own"), column("exposure") - column("own")
        pairs = [(onward.isolated, moved.isolated, own), (onward.relational, moved.relational, peers)]
        slopes = [
            (run(with_outcome(into, outcome)), _scaled(top, 1 / bottom.estimate))
            for top, bottom, outcome in pairs
            if bottom.estimate
        ]
    note = (
        f"{stages.layout.plan.treatment.name} moves a row's exposure to {plan.treatment.name} by "
        f"{sum(shift.effect.estimate for shift, _ in slopes):.3g}, and the response's slope in it is "
        + " for its own and ".join(f"{slope.estimate:.3g}" for _, slope in slopes)
    )
    return _Passed(slopes, onward, f"{note}{' for its peers' * (len(slopes) > 1)}.")


def _step(moved: Effect, kinds: int, treatment: Coding) -> float:
    """The step over which to take the response's slope in a mediator, so that a curve in it does no harm.

    Treating everyone moves the untreated up from where they are, and treating no one moves the treated down.
    """
    shift, overlap = moved.estimate / kinds or 1e-6, moved.diagnostics.overlap
    if overlap is None:
        return shift if treatment.kind == "shift" else _LEAST_STEP * shift
    treated = sum(overlap.treated) / (sum(overlap.treated) + sum(overlap.control))
    return shift * (1 - 2 * treated if abs(1 - 2 * treated) > _LEAST_STEP else _LEAST_STEP)


def _scaled(part: Estimate, factor: float) -> Estimate:
    rival = part.rival and _scaled(part.rival, factor)
    return Estimate(part.estimate * factor, part.std_error * abs(factor), part.degrees_of_freedom, rival)


def _part(slopes: Sequence[tuple[Analysis, Estimate]], name: str) -> Estimate | None:
    pairs = [(getattr(moved.effect, name), slope) for moved, slope in slopes]
    return None if any(moved is None for moved, _ in pairs) else _summed(pairs)


def _summed(pairs: Sequence[tuple[Estimate, Estimate]]) -> Estimate:
    found = _sum_of_products(pairs)
    if any(part.rival for pair in pairs for part in pair):
        return replace(found, rival=_summed([(a.rival or a, b.rival or b) for a, b in pairs]))
    return found


def _sum_of_products(pairs: Sequence[tuple[Estimate, Estimate]]) -> Estimate:
    """Within a stage, the errors of several exposures are added as if they went together, which errs wide."""
    variances, weights = [], 0.0
    for stage in (pairs, [pair[::-1] for pair in pairs]):
        variances.append(sum(own.std_error * abs(other.estimate) for own, other in stage) ** 2)
        weights += variances[-1] ** 2 / min(own.degrees_of_freedom for own, _ in stage)
    degrees = sum(variances) ** 2 / weights if weights else pairs[0][0].degrees_of_freedom
    return Estimate(sum(a.estimate * b.estimate for a, b in pairs), sum(variances) ** 0.5, degrees)

"""An effect through a front door: the treatment's effect on the mediators, times theirs on the response.

The second stage's errors come from the response given the mediators and the treatment, so they are uncorrelated
with the first's, and the variances add as in Sobel (1982).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from causaldb.compiler import trees
from causaldb.compiler.embedding import embed
from causaldb.compiler.values import ONE, Value, calc, follow
from causaldb.errors import DataError, ModelError
from causaldb.estimate.analysis import Account, Analysis
from causaldb.estimate.exposure import ISOLATED, OBSERVED, REFERENCE, TREATED, Scenario
from causaldb.estimate.means import contrasts, means
from causaldb.estimate.strategies.mediator_curve import TREATMENT, mediator_curve
from causaldb.estimate.strategies.stages import added, coded, combined, dose, exposures, naive
from causaldb.estimate.study import Study
from causaldb.estimate.treatment import Coding, coding
from causaldb.inference.influence import Influence, Term, Values
from causaldb.plan.detour import FrontDoor, Passage
from causaldb.plan.plan import Covariate, Plan

_LEAST_STEP = 0.01
"""Of the treatment's effect on the mediator: a step short enough to stand for a derivative."""


@dataclass(frozen=True)
class _Passed:
    """What goes through some of the mediators."""

    name: str
    shifts: Influence
    """How far each scenario moves the mean response from the observed one, which is the term OBSERVED."""
    into: Analysis
    onward: Account
    notes: Sequence[str]


def front_door(study: Study, detour: FrontDoor) -> Analysis:
    plain, passages = naive(study), detour.passages
    if all(passage.is_own for passage in passages):
        passed = [_by_curve(study, passages, keyed=False)]
    else:
        keyed = len(passages) > 1
        passed = [_by_curve(study, [p], keyed) if p.is_own else _by_slopes(study, p, keyed) for p in passages]
    scenarios = [s for s in (TREATED, REFERENCE, ISOLATED) if all(s in each.shifts for each in passed)]

    def terms(values: Values) -> dict[str, Any]:
        observed = values[passed[0].name, OBSERVED]
        return contrasts(
            {("y", s): observed + sum(values[each.name, s] for each in passed) for s in scenarios}
        )

    first = passed[0].into
    return Analysis(
        influence=Influence.stack(*(each.shifts.under(each.name) for each in passed)).map(terms),
        account=replace(
            combined(plain.account, [(each.name, each.onward) for each in passed]),
            units=first.account.units,
            missing_covariates=first.account.missing_covariates,
        ),
        naive=plain.naive,
        notes=tuple(dict.fromkeys(note for each in passed for note in each.notes)),
        overlap=first.overlap,
        balance=first.balance,
        effective_sample_size=first.effective_sample_size,
        is_isolated=all(each.into.is_isolated for each in passed),
        # Among several levels, the observed mean is not that of the rows compared.
        is_slope=first.is_slope or study.coding.kind == "levels",
        incomplete={feature: n for each in passed for feature, n in each.into.incomplete.items()},
    )


def _by_curve(study: Study, passages: Sequence[Passage], keyed: bool) -> _Passed:
    schema, treatment = study.plan.model.schema, study.plan.treatment
    between = [Covariate((), passage.onward.treatment, "confounder") for passage in passages]
    into, onward = (
        _united([getattr(each, stage) for each in passages], between) for stage in ("into", "onward")
    )
    mediators = {
        f"mediator{at}": each for at, each in enumerate(embed(schema, between, "mean", lambda _: ()))
    }
    columns = {name: feature.value for name, feature in mediators.items()}
    columns |= {f"w{name}": feature.value for name, feature in study.lay_out(onward).covariates.items()}
    assert into.own is not None
    arm = follow(schema, into.own, calc(partial(coded, study.coding), study.lay_out(into).treated["raw"]))
    first = study.stage(into, columns | {"place": ONE, "part": ONE}, keyed=keyed).where()
    second = study.stage(onward, columns | {TREATMENT: arm}, keyed=keyed)
    surface, error, units = mediator_curve(
        second, treatment.in_graph, mediators, list(first.layout.covariates.values())
    )
    tables = first.tables
    rows = study.backend.transform(trees.select(None, tables.rows), surface)
    placed = replace(tables, rows=rows, treated=rows if tables.treated is tables.rows else tables.treated)
    moved = means(replace(first, tables=placed), ["place", "part", "y"], [OBSERVED])

    def shifts(values: Values) -> dict[Term, Any]:
        shifted = {s: values["place", s] + values[s] - values["part", OBSERVED] for s in (TREATED, REFERENCE)}
        return {**shifted, OBSERVED: values["y", OBSERVED]}

    name = " and ".join(feature.name for feature in mediators.values())
    influence = moved.influence.stack(error.apart(_given_mediators(onward))).map(shifts)
    unknown = sum(moved.account.missing_outcomes.values())
    return _Passed(
        name,
        influence,
        replace(moved, incomplete={**moved.incomplete, **units.incomplete}),
        Account(
            units.known, units.known, left_out={"missing treatment": {"all": unknown}} if unknown else {}
        ),
        [
            f"The part of the effect that runs through {name} is {influence[TREATED] - influence[REFERENCE]:.3g}.",
            *(f"As to {treatment.name}: {note}" for note in moved.notes),
        ],
    )


def _united(plans: Sequence[Plan], mediators: Sequence[Covariate]) -> Plan:
    """The first, adjusting for what any of them does."""
    causes, covariates = (
        tuple(dict.fromkeys(c for plan in plans for c in getattr(plan, role) if c not in mediators))
        for role in ("causes", "covariates")
    )
    return replace(plans[0], causes=causes, covariates=covariates)


def _by_slopes(study: Study, passage: Passage, keyed: bool) -> _Passed:
    """One slope, or one for a row's own mediator and one for its peers'."""
    plan, name, treatment = passage.onward, passage.onward.treatment.name, study.plan.treatment.name
    mediator = study.once(("coding", plan), lambda: _mediator_coding(study.stage(plan)))
    each = exposures(plan, dose(study.lay_out(plan), mediator))
    has_both = plan.own is not None and bool(plan.peers)
    columns: dict[str, Value] = {"exposure": added(each)} | ({"own": each[0]} if has_both else {})
    into = means(study.stage(passage.into, columns, keyed=keyed), [*columns, "y"], [OBSERVED])
    shift = into.influence["exposure", TREATED] - into.influence["exposure", REFERENCE]
    if mediator.is_continuous:
        mediator = replace(mediator, change=_step(shift / len(plan.exposures), into, study.coding))
    onward = means(
        replace(study.stage(plan, columns, keyed=keyed).where(), coding=mediator), ["y", "exposure"]
    )
    if has_both and (plan.rollup or not (onward.is_isolated or ("y", ISOLATED) in onward.influence)):
        raise DataError(
            f"The effect of a row's own {name} cannot be told from that of its peers'."
            + " Ask about the rows under the average or sum." * bool(plan.rollup)
        )
    parts = ["isolated", "relational"] if has_both and not onward.is_isolated else ["overall"]
    slopes = onward.influence.apart(_given_mediators(plan)).map(
        lambda v: {part: contrasts(v)[part] / contrasts(v, "exposure")[part] for part in parts}
    )

    def shifts(values: Values) -> dict[Term, Any]:
        def shifted(scenario: Scenario) -> Any:
            every, own = (values[c, scenario] - values[c, OBSERVED] for c in ("exposure", [*columns][-1]))
            return values[parts[0]] * own + values[parts[-1]] * (every - own)

        scenarios = [s for s in (TREATED, REFERENCE, ISOLATED) if ("y", s) in values]
        return {**{s: shifted(s) for s in scenarios}, OBSERVED: values["y", OBSERVED]}

    note = (
        f"{treatment} moves a row's exposure to {name} by {shift:.3g}, and the response's slope in it is "
        + " for its own and ".join(f"{slope:.3g}" for slope in slopes.values)
        + f"{' for its peers' * (len(parts) > 1)}."
    )
    return _Passed(
        name,
        into.influence.stack(slopes).map(shifts),
        replace(into, incomplete={**into.incomplete, **onward.incomplete}),
        onward.account,
        [
            note,
            *(
                f"As to {n}: {text}"
                for n, stage in ((treatment, into), (name, onward))
                for text in stage.notes
            ),
        ],
    )


def _given_mediators(onward: Plan) -> str:
    return f"{onward.treatment.owner}, given the mediators"


def _mediator_coding(onward: Study) -> Coding:
    plan, treated = onward.plan, onward.tables.treated
    try:
        return coding(onward.backend, plan.question, treated)
    except ModelError:
        labels = onward.reader.labels(plan.model)(plan.treatment)
        if len(labels) > 2:
            raise DataError(
                f"The mediator {plan.treatment} has more than two labels, so it has no slope.",
                column=plan.treatment.name,
            ) from None
        return coding(onward.backend, replace(plan.question, levels=tuple(labels)), treated)  # type: ignore[arg-type]


def _step(shift: float, into: Analysis, treatment: Coding) -> float:
    """The step over which to take the response's slope in a mediator, so that a curve in it does no harm.

    Treating everyone moves the untreated up from where they are, and treating no one moves the treated down.
    """
    shift, counts = shift or 1e-6, into.account.counts
    if counts is None:
        return shift if treatment.kind == "shift" else _LEAST_STEP * shift
    treated = counts["treated"] / (counts["treated"] + counts["control"])
    return shift * (1 - 2 * treated if abs(1 - 2 * treated) > _LEAST_STEP else _LEAST_STEP)

"""Around an unrecorded confounder: the first of a plan's other routes that the data can support."""

from collections.abc import Sequence
from dataclasses import replace

from causaldb.errors import DataError
from causaldb.estimate.analysis import Analysis
from causaldb.estimate.strategies.formula import formula
from causaldb.estimate.strategies.front_door import front_door
from causaldb.estimate.strategies.instrument import instrument
from causaldb.estimate.study import Study
from causaldb.plan.detour import Counting, Detour, FrontDoor, Instrument
from causaldb.plan.detours import following


def first_supported(study: Study) -> Analysis:
    """Groups, and complete cases, keep to the route that the whole question took."""
    if "route" in study.memo:
        return _by(study, study.memo["route"])
    plan, refusals = study.plan, list[tuple[Detour, DataError]]()
    instruments = [each for each in plan.detours if isinstance(each, Instrument)]
    routes: list[Sequence[Detour]] = [[each] for each in plan.detours if each not in instruments]
    for route in filter(None, [*routes, instruments]):
        try:
            found = _by(study, route)
        except DataError as refusal:
            refusals.append((route[0], refusal))
            continue
        study.memo["route"] = route
        skipped = [
            f"Not taken: {each}. {refusal}" for each, refusal in refusals if each.route != route[0].route
        ]
        return replace(found, notes=(*found.notes, *skipped))
    first = refusals[0][1]
    raise DataError(
        f"No adjustment gives the effect of {plan.treatment} on {plan.question.response}. "
        + " ".join(dict.fromkeys(f"The data cannot support {each}: {refusal}" for each, refusal in refusals)),
        table=first.table,
        column=first.column,
        count=first.count,
        example=first.example,
    )


def _by(study: Study, route: Sequence[Detour]) -> Analysis:
    first = route[0]
    if isinstance(first, FrontDoor):
        return replace(front_door(study, first), plan=following(study.plan, first))
    if isinstance(first, Counting):
        return replace(formula(study, first), plan=following(study.plan, first))
    return instrument(study, [each for each in route if isinstance(each, Instrument)])

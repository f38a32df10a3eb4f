"""Takes the first of a plan's detours that the data can support or, among instruments, the strongest."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from causaldb.errors import DataError
from causaldb.estimate.analysis import Analysis, Subset
from causaldb.estimate.result import PARTS, Effect, Estimate
from causaldb.estimate.strategies.formula import counted
from causaldb.estimate.strategies.front_door import through_front_door
from causaldb.estimate.strategies.instrument import instrumented
from causaldb.estimate.strategies.stages import Estimator, Stages
from causaldb.plan.detour import Counting, Detour, FrontDoor, Instrument
from causaldb.plan.detours import following
from causaldb.plan.plan import Plan


def detoured(stages: Stages) -> tuple[Estimator, Analysis]:
    """An estimator for any group of the question's rows, and its analysis of them all."""
    plan = stages.layout.plan
    answers: list[tuple[Estimator, Analysis]] = []
    refusals: list[tuple[Detour, DataError]] = []
    for detour in plan.detours:
        try:
            estimator = partial(_under, following(plan, detour), _estimator(stages, detour))
            answers.append((estimator, estimator(Subset())))
        except DataError as refusal:
            refusals.append((detour, refusal))
        if answers and not isinstance(detour, Instrument):
            break
    if not answers:
        first = refusals[0][1]
        raise DataError(
            f"No adjustment gives the effect of {plan.treatment} on {plan.question.response}. "
            + " ".join(dict.fromkeys(f"The data cannot support {d}: {refusal}" for d, refusal in refusals)),
            table=first.table,
            column=first.column,
            count=first.count,
            example=first.example,
        )
    answers.sort(key=lambda pair: -stage.f if (stage := pair[1].effect.first_stage) else 0.0)
    (best, whole), *weaker = answers
    others = [analysis.effect for _, analysis in weaker]
    notes = [
        f"Not taken: {detour}. {refusal}"
        for detour, refusal in refusals
        if detour.route != whole.effect.route
    ]
    notes += [
        "Weaker, and not taken: {}, which gives {:.4g} (95% interval {:.4g} to {:.4g}).".format(
            other.plan.detours[0], other.estimate, *other.ci
        )
        for other in others
    ]
    effect = _spanning(replace(whole.effect, notes=(*whole.effect.notes, *notes)), others)
    return best, replace(whole, effect=effect)


def _spanning(effect: Effect, others: Sequence[Effect]) -> Effect:
    """Widens the strongest instrument's interval to cover the others that contradict it, or may be as strong."""
    low, high = effect.ci
    rivals = [other for other in others if other.ci[1] < low or other.ci[0] > high]
    note = (
        "The instruments disagree: either one is invalid, or their compliers differ. The interval spans them."
    )
    if effect.is_weak:
        rivals = [*rivals, *others[:1]]
        note = "All the instruments are weak, so chance chose the strongest. The interval spans the next one's too."
    if not rivals:
        return effect
    parts = {name: _rivalled([getattr(each, name) for each in (effect, *rivals)]) for name in PARTS}
    overall = parts.pop("overall")
    assert overall is not None
    return replace(effect, rival=overall.rival, notes=(*effect.notes, note), **parts)  # type: ignore[arg-type]


def _rivalled(parts: Sequence[Estimate | None]) -> Estimate | None:
    if not parts or parts[0] is None:
        return None
    first, *rest = parts
    assert first is not None
    return replace(first, rival=_rivalled([*filter(None, [first.rival, *rest])]))


def _estimator(stages: Stages, detour: Detour) -> Estimator:
    if isinstance(detour, Instrument):
        return instrumented(stages, detour)
    if isinstance(detour, FrontDoor):
        return through_front_door(stages, detour)
    assert isinstance(detour, Counting)
    return counted(stages, detour)


def _under(plan: Plan, estimator: Estimator, subset: Subset) -> Analysis:
    found = estimator(subset)
    return replace(found, effect=replace(found.effect, plan=plan, peer_curve=()))

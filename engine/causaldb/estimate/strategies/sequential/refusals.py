"""What the data cannot say of a course, a joint treatment or a mediator."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np

from causaldb.compiler import trees
from causaldb.errors import DataError, Error, ModelError
from causaldb.estimate.diagnostics.overlap import MOST_UNMATCHED, unmatched_share
from causaldb.estimate.strategies.sequential.attendance import SIDES, Attendance, attendance
from causaldb.estimate.strategies.sequential.reading import read_windows
from causaldb.estimate.strategies.sequential.regression import Chain
from causaldb.estimate.strategies.sequential.windows import Windows
from causaldb.estimate.study import Study
from causaldb.frames.frame import Frame, Sums
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.plan import make_plan
from causaldb.plan.rewording import with_new_users, with_steps

_NEAR = 0.5
"""In standard deviations: how far from an amount a unit may be, and still count as having had it."""


def refuse_ambiguous(study: Study, windows: Windows) -> None:
    question, sequence = study.plan.question, windows.sequence
    for each in (each for each in windows.decisions[1:] if each.coding.kind == "shift"):
        if each.setting in sequence.reacting:
            name = each.setting.treatment.attribute.name
            raise ModelError(
                f"Earlier treatment changes {name}, so one unit more of it has nothing fixed to start from. Name two "
                f"doses, as in {name} FROM 0 TO 1."
            )
    if not (question.course and sequence.varying and sequence.is_followed):
        return
    moved = trees.select({"n": trees.count()}, study.tables.rows, where=[trees.column("moved")])
    if study.once("moved", lambda: study.backend.fetch(moved)[0][0].as_py()):
        name = sequence.varying[0].describe(study.plan.model.schema)
        raise DataError(
            f"WHERE and BY may speak of the last step's time, and of what came before the course, but {name} changes "
            f"during it. Read it at the start, with @-{sequence.span}.",
            column=name,
        )


def refuse_few(study: Study, attended: Attendance) -> None:
    if _is_enough(attended):
        return
    question = study.plan.question
    what = (
        f"follow each course of {question.course.steps} steps"
        if question.course
        else "have each side's treatment"
    )
    reasons = [f"{sum(arms.values()):,} ({why})" for why, arms in attended.left_out.items()]
    span, items = attended.windows.sequence.span, attended.items
    if attended.size or reasons:
        problem = (
            f"Too few {question.treatment.owner} rows {what} and have {question.response.name} recorded: "
            f"{items['treated']:,} treated and {items['control']:,} control, of {attended.size:,}. An interval needs "
            f"at least {FEWEST_UNITS} of each."
        ) + (f" Left out: {', '.join(reasons)}." if reasons else "")
    else:
        ends = f" that ends a stretch of {span + 1} steps in the data" * bool(span)
        problem = f"No {question.response.owner} row is selected{ends}."
    longest = _longest(study) if question.course and study.group is None and not study.subset.needed else 0
    raise DataError(
        problem
        + f" The longest course that can be answered is: {with_steps(question, longest)}" * bool(longest),
        column=question.treatment.name,
        count=min(attended.items[side] for side in SIDES),
    )


def _is_enough(attended: Attendance) -> bool:
    return min(attended.items[side] for side in SIDES) >= FEWEST_UNITS * (1 if attended.has_arms else 2)


def _longest(study: Study) -> int:
    question = study.plan.question
    course = question.course
    assert course is not None

    def falls_short(steps: int) -> bool:
        try:
            plan = make_plan(study.plan.model, replace(question, course=replace(course, steps=steps)))
            assert plan.sequence is not None
            windows = read_windows(study.reader, study.lay_out(plan), plan.sequence, study.options)
        except Error:
            return True
        return not _is_enough(attendance(study, windows))

    return bisect_left(range(1, course.steps), True, key=falls_short)


def refuse_far_amounts(study: Study, built: Chain, rows: Frame) -> None:
    for link in built.links if not study.options.extrapolate else ():
        dose = link.read.dose
        if dose is None or dose.decision.coding.kind != "amounts":
            continue
        seen = dose.observed(rows.sample)[link.read.is_open(rows.sample)]
        for side, level in enumerate(dose.decision.setting.treatment.levels or ()):
            target = dose.target(rows.sample, side, seen)[0]
            if (near := np.count_nonzero(np.abs(seen - target) <= _NEAR)) < FEWEST_UNITS:
                low, high = np.quantile(seen, [0.05, 0.95]) * dose.scale + dose.centre
                raise DataError(
                    f"There is no overlap: {near} units have {dose.decision.setting} near {level}. Most lie within "
                    f"FROM {low:.3g} TO {high:.3g}.",
                    column=dose.decision.setting.treatment.attribute.name,
                    count=int(near),
                )


def unsupported_starts(study: Study, built: Chain, sums: Sums) -> set[int]:
    """The starts at which units could not have gone either way. Refuses if the earliest fails anywhere."""
    lacking = set()
    for (at, regime), own in sums.items() if not study.options.extrapolate else ():
        if "cells" not in own:
            continue
        earliest, latest = (unmatched_share(cells, 0) if cells[0].any() else 0.0 for cells in own["cells"])
        if earliest > MOST_UNMATCHED:
            raise _no_overlap(study, built, at, regime, earliest)
        if at in built.starts and latest > MOST_UNMATCHED:
            lacking.add(at)
    return lacking


def _no_overlap(study: Study, built: Chain, at: int, regime: int, share: float) -> DataError:
    link, question = built.links[at], study.plan.question
    causes = {
        each.covariate.attribute: None for each in link.step.causes.values() if each.covariate.attribute
    }
    acting = {each.attribute for each in (*question.treatments, *question.through)}
    names = ", ".join(each.name for each in causes if each not in acting)
    if link.step.decision is None:
        return DataError(
            f"There is no overlap: {share:.0%} of the units drop out with next to no one like them staying, so "
            f"nothing shows what their {question.response.name} would have been. "
            + f"Narrow the question with WHERE to earlier values of {names} at which some stay, or pass "
            * bool(names)
            + "Pass " * (not names)
            + "extrapolate=True to let the model speak for them.",
            column=question.response.name,
        )
    setting, side = link.step.decision.setting, link.side(built.regimes[regime])
    advice = f"Narrow the question with WHERE to values of {names} at which both arms are seen." * bool(names)
    if link.step.stage.is_mediated:
        advice = "The mediator all but tells the treatment, so their parts cannot be told apart. Leave out THROUGH."
    elif question.course and not at and question.treatment in causes:
        advice = f"If treatment seldom stops, ask about those who had not begun: {with_new_users(question)}"
    elif question.course and at:
        advice = (
            "Ask about a course with a condition that units do follow, as in TO (x < 1), or a shorter one."
        )
    return DataError(
        f"There is no overlap: at {setting}, {share:.0%} of the units that have kept to the {SIDES[side or 0]} side "
        f"have next to no chance of doing so again, given "
        f"{'the mediator' if link.step.stage.is_mediated else 'what must be adjusted for'}. {advice}",
        column=setting.treatment.attribute.name,
    )

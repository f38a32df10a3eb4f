"""A course, a joint treatment or a mediator: the means under each regime, and what the question makes of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from causaldb.compiler import trees
from causaldb.compiler.scope import frame
from causaldb.compiler.trees import column
from causaldb.compiler.values import ONE
from causaldb.errors import DataError
from causaldb.estimate import scoring
from causaldb.estimate.analysis import Account, Analysis, Point
from causaldb.estimate.diagnostics.attrition import NO_PAST, REASONS, USED, by_arm
from causaldb.estimate.means import PRECISION, WIDENED
from causaldb.estimate.strategies.sequential import refusals
from causaldb.estimate.strategies.sequential.attendance import SIDES, Attendance, attendance
from causaldb.estimate.strategies.sequential.regression import (
    Chain,
    Fit,
    Regime,
    Scorer,
    Summary,
    biases,
    chain,
    solved,
)
from causaldb.estimate.strategies.sequential.windows import Step, Windows
from causaldb.estimate.study import Study
from causaldb.frames.frame import SAMPLE_ROWS, Floats, Frame, Sums, floats, sampled
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.inference.influence import Influence, Known, Scores, Term, Values
from causaldb.learn.glm import Data, fit
from causaldb.model.question import Question

TREATED: Regime = (1, None)
CONTROL: Regime = (0, None)
CROSSED: Regime = (0, 1)
"""The mediators as they would be without treatment, and the treatment given."""
_FEW = 100
_MOST_HORIZONS = 10
"""Each point of an event's curve needs regressions of its own."""


def sequential(study: Study) -> Analysis:
    windows: Windows = study.memo[Windows]
    question, options, name = study.plan.question, study.options, str(study.plan.outcome)
    refusals.refuse_ambiguous(study, windows)
    attended = attendance(study, windows)
    refusals.refuse_few(study, attended)
    rows, steps = used_rows(study, attended), attended.steps
    account = with_table(study, attended, attended.account())
    regimes, starts = [TREATED, CONTROL, *[CROSSED] * bool(question.through)], _starts(question, steps)
    built = chain(steps, regimes, list(starts.values()), rows, options, name)
    refusals.refuse_far_amounts(study, built, rows)
    sums = rows.total(Summary(built))
    lacking = refusals.unsupported_starts(study, built, sums)
    fits = [(built, [solved(built, sums, at) for at in range(len(regimes))])]
    # Each point of the curve is a chain's means from one of its starts.
    points = {length: (0, at) for at, length in enumerate(starts) if starts[length] not in lacking}
    for length, (response, shorter) in _horizons(question, windows, steps).items():
        each = chain(shorter, regimes, [0], rows, options, name, response)
        totals, points[length] = rows.total(Summary(each)), (len(fits), 0)
        fits.append((each, [solved(each, totals, at) for at in range(len(regimes))]))

    def terms(values: Values) -> dict[Term, Any]:
        treated, control = values[0, 0, TREATED], values[0, 0, CONTROL]
        named: dict[Term, Any] = {"overall": treated - control, "treated": treated, "control": control}
        if question.through:
            named |= {"direct": values[0, 0, CROSSED] - control, "indirect": treated - values[0, 0, CROSSED]}
        for at, place in sorted(points.items()) if question.course else ():
            treated, control = values[*place, TREATED], values[*place, CONTROL]
            named |= {
                Point(at): treated - control,
                Point(at, "treated"): treated,
                Point(at, "control"): control,
            }
        return named

    means, off = _means(study, windows, fits, sums, rows), biases(*fits[0], rows.sample)
    if off.any():
        allowance = np.array([[off[regimes.index(term[2])] * (term[:2] == (0, 0))] for term in means.terms])
        means = replace(
            means, jacobians={**means.jacobians, Known(np.ones((1, 1)), rows.size - 1): allowance}
        )
    is_slope = any(link.read.dose and link.read.dose.is_slope for link in built.links)
    bounded = means.values if is_slope else np.clip(means.values, *account.limits)
    sizes = sums[len(steps) - 1, 0]["sizes"] + sums[len(steps) - 1, 1]["sizes"]
    unsupported = [length for length, at in starts.items() if at in lacking]
    return Analysis(
        influence=replace(means, values=bounded).map(terms),
        account=account,
        naive=attended.mean("treated") - attended.mean("control")
        if attended.has_arms
        else _naive(built, rows),
        notes=(
            *_notes(study, attended, unsupported),
            *[WIDENED] * bool(off.any()),
        ),
        effective_sample_size=float(sizes[0] ** 2 / sizes[1]),
        is_slope=is_slope,
        incomplete=attended.incomplete,
    )


def _starts(question: Question, steps: Sequence[Step]) -> dict[int, int]:
    """The stage at which a course of each length begins, from the longest. They all end together."""
    length = question.course.steps if question.course else 1
    if question.course is None or question.response.event or len({t.lag for t in question.treatments}) > 1:
        return {length: 0}
    first = {step.stage.lag: at for at, step in reversed(list(enumerate(steps))) if step.decision}
    return {length - back: at for back, at in enumerate(sorted(first.values()))}


def _horizons(
    question: Question, windows: Windows, steps: Sequence[Step]
) -> dict[int, tuple[str, list[Step]]]:
    """For an event, shorter courses begin together. Each has its response's column, and the stages before that."""
    horizons, length = {}, question.course.steps if question.course and question.response.event else 0
    every = -(-length // _MOST_HORIZONS) or 1
    for back in range(every, length, every):
        settled = next(step.place for step in windows.steps if step.ended == f"ended{back}")
        if shorter := [step for step in steps if step.place < settled]:
            horizons[length - back] = f"y{back}", shorter
    return horizons


def used_rows(study: Study, attended: Attendance) -> Frame:
    windows, backend = attended.windows, study.backend
    query = windows.rows(study)
    outputs = trees.columns(name for name in query.named_selects if not name.startswith("by"))
    # Folds keep an item's rows together, unless there are too few items to fill them.
    hinted = (name for name, each in windows.tables.layout.clusters.items() if each.hint == "treatment")
    together = [column(name) for name in (*windows.tied[:1], *hinted) if _has_many(study, windows, name)]
    together += [column("unit")] * ("unit" in outputs)
    outputs |= {"label": trees.bigint(trees.coalesce(*together, column("code"), 0)), "dose": column("d0")}
    used = trees.select(outputs, query, where=[column("status").eq(USED)])
    if attended.size > SAMPLE_ROWS:  # Each stage's own model will read a few of the columns.
        used = trees.select(trees.columns(outputs), backend.store(used))
    rows = sampled(backend, used, attended.size, study.options.random_state)
    if study.plan.outcome.kind == "text" and np.isinf(floats(rows.sample, "y")).any():
        raise DataError(
            f"The response {study.plan.outcome} is text that is not a yes or a no. Compute a number from it with "
            "ATTRIBUTE.",
            column=study.plan.outcome.name,
        )
    return rows


def _has_many(study: Study, windows: Windows, name: str) -> bool:
    """Without steps, an item has one treatment, and its rows say no more about that however many they are."""
    enough = _FEW if windows.sequence.span else 2 * FEWEST_UNITS
    distinct = trees.select(trees.columns([name]), windows.tables.rows, distinct=True).limit(enough)
    return len(study.backend.fetch(distinct)) == enough


def _means(study: Study, windows: Windows, fits: Sequence[Fit], sums: Sums, rows: Frame) -> Influence:
    """Terms (chain, start, regime), the first two by their places. `sums` are the first chain's."""
    found, built = scoring.dependence(study, tied=windows.tied), fits[0][0]
    key = tuple(name for name in study.layout.key("t") if name in study.layout.rows)
    arms = not windows.decisions[0].coding.is_continuous
    dependence = replace(found, key=key, networks=found.networks if key else {}, arms=arms, size=rows.size)
    carried = [name for name in dependence.columns if name != "z"]
    table = rows.transform(Scorer(fits, carried, study.options.target == "population"))
    means = {
        (at, start, regime): (mean + each.centre, size)
        for at, (each, solutions) in enumerate(fits)
        for regime, solution in zip(each.regimes, solutions, strict=True)
        for start, (mean, size) in enumerate(zip(solution.means, solution.rows, strict=True))
    }
    values, sizes = np.array(list(means.values())).T
    y, jumps = built.response(rows.sample), np.zeros((len(built.regimes), len(means)))
    for at in range(len(built.regimes)):
        total, squares = sums[len(built.links) - 1, at]["sizes"]
        # The size of a rare event is 1 - 2p for a risk p, and 0 for symmetric errors.
        jumps[at, at * len(built.starts)] = (
            squares / total * 2 * (y @ np.abs(y)) / max(np.abs(y).sum(), 1e-300)
        )
    errors: dict[Scores | Known, Floats] = {
        Scores(table, len(means), dependence, jumps): np.diag(1 / sizes),
        Known(np.eye(len(means)) * (PRECISION * y.std()) ** 2, rows.size - 1): np.eye(len(means)),
    }
    return Influence(tuple(means), values, errors)


def with_table(study: Study, attended: Attendance, account: Account) -> Account:
    """An account of windows, tied to the response's table. Some of its rows end no window, and some windows no row."""
    windows, counted, plan = attended.windows, attended.counted, study.plan
    if not windows.sequence.is_followed:
        return account
    ends = sum(cell["stayed"] for cell in counted.cells)
    account = replace(account, dropouts=counted.rows - ends)
    if study.group is not None:
        return account
    rows = frame(plan.model, plan.question.response.owner, {"found": ONE}, [windows.selection])
    selected = study.backend.fetch(trees.select({"n": trees.count()}, rows))[0][0].as_py()
    counts = dict(account.left_out.get(REASONS[NO_PAST], by_arm(counted.is_continuous)))
    counts[list(counts)[-1]] += selected - ends
    early = {REASONS[NO_PAST]: counts} if selected > ends else {}
    return replace(account, left_out={**account.left_out, **early}, selected=selected)


def _naive(built: Chain, rows: Frame) -> float:
    """From one regression on the treatments alone."""
    sample = rows.sample
    doses = [link.read.dose for link in built.links if link.read.dose and not link.step.stage.is_mediated]
    observed = [dose.observed(sample) for dose in doses]
    weight = built.links[-1].read(sample).weight
    data = Data(observed, built.response(sample), weight, np.zeros(len(sample), np.int64))
    slopes = fit(data, np.column_stack([np.ones(len(sample)), *observed]), "linear")[1:]
    changes = [
        np.mean(dose.target(sample, 1, seen) - dose.target(sample, 0, seen))
        for dose, seen in zip(doses, observed, strict=True)
    ]
    return float(slopes @ changes)


def _notes(study: Study, attended: Attendance, unsupported: Sequence[int]) -> tuple[str, ...]:
    question, counted, notes = study.plan.question, attended.counted, []
    treated, control = (attended.items[side] for side in SIDES[::-1])
    if attended.has_arms and not question.through and min(treated, control) < max(_FEW, attended.size / 100):
        notes.append(
            f"Few units followed {'the course' if question.course else 'the treatments'} and have a response: "
            f"{treated:,} on the treated side and {control:,} on the control side, of {attended.size:,}."
        )
    notes += filter(None, [leaving_note(study, attended)])
    if "entering" in counted.cells[0] and (entering := round(counted.total("entering"))):
        notes.append(
            f"{entering:,} of the courses begin at an item's first row, and nothing is taken to have come before it."
        )
    if unsupported:
        notes.append(
            f"The curve leaves out {', '.join(map(str, sorted(unsupported)))}: by the time a course that short "
            "begins, many units have next to no chance of following it."
        )
    return tuple(notes)


def leaving_note(study: Study, attended: Attendance) -> str | None:
    if not attended.windows.sequence.is_followed:
        return None
    left, owner = round(attended.counted.total("dropped")), study.plan.question.response.owner
    return (
        f"{left:,} of {attended.size:,} dropped out: they have no {owner} row at a later step. "
        "Those who stayed stand in for them, by their recorded history."
        if left
        else None
    )

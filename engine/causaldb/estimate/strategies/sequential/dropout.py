"""Dropout in a question with a lag.

Each row at the treatment's step gets a doubly robust stand-in for its later response (Rubin and van der Laan 2007),
whose mean given the history is what it would have been had none left. The question is then answered on those.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.exposures import matching
from causaldb.compiler.layout import Layout
from causaldb.compiler.trees import column
from causaldb.compiler.values import ONE, Joined, Value, calc, identity
from causaldb.compiler.windows import at_end, windows
from causaldb.errors import DataError
from causaldb.estimate.analysis import Analysis, Strategy
from causaldb.estimate.options import Options
from causaldb.estimate.paired_totals import paired_totals
from causaldb.estimate.strategies.ratio_of_totals import TOTALS
from causaldb.estimate.strategies.sequential.attendance import SIDES, attendance
from causaldb.estimate.strategies.sequential.models import Choices, propensity
from causaldb.estimate.strategies.sequential.reading import read_windows
from causaldb.estimate.strategies.sequential.refusals import unsupported_starts
from causaldb.estimate.strategies.sequential.regression import Scorer, Summary, chain, solved
from causaldb.estimate.strategies.sequential.strategy import leaving_note, used_rows, with_table
from causaldb.estimate.strategies.sequential.windows import Windows
from causaldb.estimate.study import Study, Subset, with_columns
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.model.question import Question
from causaldb.plan.detour import Instrument
from causaldb.plan.detours import following, together
from causaldb.plan.earlier import from_treatment_step
from causaldb.plan.intervention import is_followed
from causaldb.plan.plan import Plan
from causaldb.plan.planner import unrolled_plan
from causaldb.plan.sequential import LEAVING, leaving

_WEIGHTED = ("adjustment", "instrument", "front door", "formula")
_INFORMATIVE = 0.001
"""The level of the test that leaving depends on the recorded history."""


@dataclass(frozen=True)
class _Completed(Study):
    """A study at the treatment's step. Every plan that it lays out has the stand-ins as its response."""

    columns: Mapping[str, Value] = field(default_factory=dict)
    asked: Plan | None = None
    """The plan with the lag."""

    def lay_out(self, plan: Plan) -> Layout:
        assert self.asked is not None
        found = super().lay_out(replace(plan, question=replace(plan.question, by=())))
        question = replace(found.plan.question, by=self.asked.question.by)
        return replace(
            found, plan=replace(found.plan, question=question), rows={**found.rows, **self.columns}
        )


def with_dropout(strategy: Strategy, study: Study) -> Analysis:
    """A strategy's analysis, as if no item had left between its treatment and its response."""
    if not (found := _completed(study)):
        return without_weights(strategy, study)
    read, whole = found
    study = replace(study, subset=_on_rows(study.subset), groups=tuple(map(_on_rows, study.groups)))
    analysis = strategy(replace(whole, subset=study.subset, groups=study.groups, group=study.group))
    attended = attendance(replace(study, subset=replace(study.subset, needed=frozenset())), read)
    own, account, plan = attended.account(), analysis.account, _as_asked(whole, analysis.plan)
    is_plain = not plan.question.denominator
    events = {name: n for name, n in (own.counts or {}).items() if "_" in name and is_plain}
    account = replace(
        account,
        counts=account.counts and {**account.counts, **events},
        missing_outcomes=own.missing_outcomes,
        limits=own.limits if is_plain else (own.limits[0], np.inf),
    )
    means = [attended.mean(side) for side in SIDES]
    return replace(
        analysis,
        plan=replace(plan, assumptions=(*plan.assumptions, LEAVING)),
        account=with_table(study, attended, account),
        naive=means[1] - means[0] if attended.has_arms and is_plain else analysis.naive,
        notes=(*analysis.notes, *filter(None, [leaving_note(study, attended)])),
    )


def _on_rows(subset: Subset) -> Subset:
    """An average's units are now rows themselves."""
    return replace(subset, rows=(*subset.rows, *subset.units), units=())


def as_if_none_left(study: Study) -> Study:
    """The study that `with_dropout` runs its strategy on. It has no lag, unless nothing is weighted for."""
    found = _completed(study)
    return found[1] if found else study


def without_weights(strategy: Strategy, study: Study) -> Analysis:
    """The analysis of those who stayed. They speak for all only if the weights would have been equal."""
    plan, (began, left) = study.plan, _leavers(study)
    if not left:
        return strategy(study)
    owner = _followed(plan).response.owner
    dropped = f"{left:,} of {began:,} dropped out: they have no {owner} row at the response's step."
    # A design compares an item with its own past, or with its neighbours, so who leaves matters in other ways.
    is_tested = plan.route in (*_WEIGHTED, "survival", "sequential") and not study.options.extrapolate
    if is_tested and study.once(("informative", plan), partial(_is_informative, study)):
        raise DataError(
            f"{dropped} Who leaves depends on the recorded history, and causaldb cannot weight for that with "
            f"{_obstacle(plan)}. Pass extrapolate=True for the answer among those who stayed.",
            count=left,
        )
    note = (
        "Nothing recorded is seen to tell who leaves, so those who stayed speak for all."
        if is_tested
        else "The answer is for those who stayed, and holds only if the treatment has no bearing on who does."
    )
    analysis = strategy(study)
    return replace(analysis, notes=(*analysis.notes, f"{dropped} {note}"))


def _followed(plan: Plan) -> Question:
    """The question of one treatment whose response's item may leave. For rows under it, that is the treated item."""
    asked, lag = plan.question, plan.sequence.span if plan.sequence else plan.question.lag
    is_under = asked.response.owner != asked.treatment.owner and not is_followed(plan.model, asked)
    response = (
        asked.treatment if is_under and plan.unit_own is not None else replace(asked.response, event=None)
    )
    return Question(
        response=response, treatment=asked.treatment, lag=lag, levels=asked.levels, text=asked.text
    )


def _obstacle(plan: Plan) -> str:
    response, item = plan.question.response, _followed(plan).response.owner
    if item != response.owner:
        return f"a response of the rows under it. The AVG of {response} for each {item} is weighted"
    if plan.route == "survival":
        return "both EVENT and a lag. A course, with FOR, is weighted"
    if plan.detours:
        return f"{plan.detours[0]}, which reads another step than the treatment's"
    if plan.rollup:
        return f"a question about the rows under {plan.question.response.name}"
    if from_treatment_step(plan) is None:
        return f"peers by links of a later step. If the links at @-{plan.question.lag} will do, name those"
    return "unit effects or a policy"


def _leavers(study: Study) -> tuple[int, int]:
    """The rows at the treatment's step, and those of them that have none at the response's."""
    model, question, sequence = study.plan.model, _followed(study.plan), study.plan.sequence
    if (sequence and sequence.is_followed) or not is_followed(model, question):
        return 0, 0

    def count() -> tuple[int, int]:
        cls = question.response.owner
        rows = windows(model, cls, [question.lag], {"stayed": at_end(model.schema, cls, ONE)})
        counts = trees.select({"n": trees.count(), "stayed": trees.count(column("stayed"))}, rows)
        began, stayed = study.backend.fetch(counts).to_pylist()[0].values()
        return began, (began - stayed) * (stayed >= 2 * FEWEST_UNITS)

    return study.once("leavers", count)


def _is_informative(study: Study) -> bool:
    """A likelihood ratio test of each step's model of staying, which has lines alone, against a constant."""
    from scipy.special import chdtrc, xlogy

    plan, options = study.plan, Options("regression", random_state=study.options.random_state)
    question = _followed(plan)
    plan = Plan(question, plan.model, question.response, None, (), (), (), (), (), None, (), (), (), ())
    unit = study.lay_out(plan)
    # Only the row is needed, so its presence stands for the response.
    unit = replace(unit, rows={**unit.rows, "y": calc(trees.double, ONE)})
    whole = replace(study, tables=replace(study.tables, layout=unit), subset=Subset())
    attended = attendance(whole, read_windows(study.reader, unit, leaving(plan, None), options))
    rows, statistic, terms = used_rows(whole, attended), 0.0, 0
    for step in (step for step in attended.steps if not step.decision):
        fitted = propensity(step, None, rows, options)
        data, (model,) = Choices(fitted.read)(rows.sample), fitted.models
        full, null = (
            data.weight @ (xlogy(data.target, p) + xlogy(1 - data.target, 1 - p))
            for each in (model.mean(data), np.average(data.target, weights=data.weight))
            for p in [np.clip(each, 1e-12, 1 - 1e-12)]
        )
        statistic, terms = statistic + 2 * (full - null), terms + len(model.terms) - 1
    return bool(terms and chdtrc(terms, max(statistic, 0.0)) < _INFORMATIVE)


def _as_asked(whole: _Completed, taken: Plan | None) -> Plan:
    """The plan with the lag, by the detour that the strategy took."""
    plan = whole.asked
    assert plan is not None
    if not (taken and taken.detours):
        return plan
    first = taken.detours[0]
    same = [
        each for each in plan.detours if type(each) is type(first) and {*each.through} <= {*first.through}
    ]
    instruments = [each for each in same if isinstance(each, Instrument)]
    return following(plan, together(instruments) if instruments else same[0])


def _completed(study: Study) -> tuple[Windows, _Completed] | None:
    """None if no item left, or the plan cannot be moved to the treatment's step."""

    def complete() -> tuple[Windows, _Completed] | None:
        plan = unrolled_plan(study.plan) if study.plan.rollup else study.plan
        earlier = plan and from_treatment_step(plan)
        if not (plan and earlier):
            return None
        whole = replace(study, subset=Subset(), groups=(), group=None)
        if plan is not study.plan:
            whole = replace(whole, tables=replace(whole.tables, layout=whole.lay_out(plan)))
        read, columns = _stand_ins(whole, earlier)
        fresh = vars(replace(whole, shared=None, memo={}))
        return read, _Completed(**fresh, columns=columns, asked=plan).stage(earlier)

    asked = study.plan
    is_needed = asked.route in _WEIGHTED and is_followed(asked.model, asked.question) and _leavers(study)[1]
    return study.once(("completed", study.plan), complete) if is_needed else None


def _stand_ins(study: Study, earlier: Plan) -> tuple[Windows, dict[str, Value]]:
    """For a row at the treatment's step: its responses, and what WHERE and BY make of it."""
    plan, backend = study.plan, study.backend
    options = Options(random_state=study.options.random_state, embedding=study.options.embedding)
    read = read_windows(study.reader, study.layout, leaving(plan, earlier), options)
    if plan.question.denominator and (paired := paired_totals(backend, read.tables)[0]):
        read = replace(read, tables=with_columns(read.tables, paired))
    attended = attendance(study, read)
    rows, steps = used_rows(study, attended), [step for step in attended.steps if not step.decision]
    key = trees.numbered("item", len(parts := identity(plan.model.schema, plan.outcome.owner)))
    names = [name for name in TOTALS if name in read.tables.layout.rows]
    outputs = trees.columns([*names, "selected", *trees.numbered("by", len(plan.question.by))], "w")
    joins = []
    if steps:
        fits = []
        for name in names:
            built = chain(steps, [(None, None)], [0], rows, options, str(plan.outcome), name)
            sums = rows.total(Summary(built))
            unsupported_starts(study, built, sums)
            fits.append((built, [solution := solved(built, sums, 0)]))
            outputs[name] = column(f"s{len(fits) - 1}", "p") + trees.literal(
                float(solution.means[0] + built.centre)
            )
        joins = [trees.join(rows.transform(Scorer(fits, key)), "p", matching(key, "w", key, "p"), "LEFT")]
    first = [*(column(name, "w") for name in key[:-1]), column(key[-1], "w") - plan.question.lag]
    keys = dict(zip(trees.numbered("k", len(key)), first, strict=True))
    table = backend.store(trees.select(keys | outputs, read.tables.rows, "w", joins=joins))
    columns: dict[str, Value] = {name: Joined(table, parts, name) for name in outputs}
    return read, columns | {
        "selected": calc(lambda kept: trees.coalesce(kept, exp.false()), columns["selected"])
    }

"""Dropout in a question with a lag.

Each row at the treatment's step gets a doubly robust stand-in for its later response (Rubin and van der Laan 2007),
whose mean given the history is what it would have been had none left. The question is then answered on those.
"""

from dataclasses import replace
from functools import partial

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.exposures import matching
from causaldb.compiler.trees import column
from causaldb.compiler.values import ONE, identity
from causaldb.compiler.windows import at_end, windows
from causaldb.estimate.analysis import Analysis, Strategy
from causaldb.estimate.diagnostics.attrition import NO_PAST, REASONS
from causaldb.estimate.options import Options
from causaldb.estimate.strategies.sequential.attendance import SIDES, attendance
from causaldb.estimate.strategies.sequential.reading import read_windows
from causaldb.estimate.strategies.sequential.regression import Scorer, Summary, chain, solved
from causaldb.estimate.strategies.sequential.strategy import leaving_note, used_rows
from causaldb.estimate.strategies.sequential.windows import Windows
from causaldb.estimate.study import Study, Subset
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.plan.earlier import from_treatment_step
from causaldb.plan.intervention import is_followed
from causaldb.plan.plan import Plan
from causaldb.plan.sequential import LEAVING, leaving


def with_dropout(strategy: Strategy, study: Study) -> Analysis:
    """A strategy's analysis, as if no item had left between its treatment and its response."""
    plan = study.plan
    if plan.sequence or not is_followed(plan.model, plan.question):
        return strategy(study)
    began, stayed = study.once("dropout", partial(_count, study))
    if stayed == began or stayed < 2 * FEWEST_UNITS:
        return strategy(study)
    is_plain = plan.route == "adjustment" and not (plan.rollup or plan.question.denominator)
    earlier = from_treatment_step(plan) if is_plain else None
    if earlier is None:
        analysis = strategy(study)
        note = (
            f"{began - stayed:,} of {began:,} dropped out: they have no {plan.question.response.owner} row at the "
            "response's step. This kind of question cannot be weighted for that, so the answer is for those who "
            "stayed, and holds only if the treatment has no bearing on who does."
        )
        return replace(analysis, notes=(*analysis.notes, note))
    whole = replace(study, subset=Subset(), groups=(), group=None)
    read, completed = study.once("completed", partial(_completed, whole, earlier))
    analysis = strategy(replace(study, tables=completed.tables, shared=None))
    attended = attendance(replace(study, subset=replace(study.subset, needed=frozenset())), read)
    own, account = attended.account(), analysis.account
    counts = account.counts and {
        **account.counts,
        **{k: n for k, n in (own.counts or {}).items() if "_" in k},
    }
    left_out = dict(account.left_out)
    if early := _without_start(study):
        arms = dict(left_out.get(REASONS[NO_PAST], dict.fromkeys(own.missing_outcomes, 0)))
        arms[list(arms)[-1]] += early
        left_out[REASONS[NO_PAST]] = arms
    means = [attended.mean(side) for side in SIDES]
    return replace(
        analysis,
        plan=replace(plan, assumptions=(*plan.assumptions, LEAVING)),
        account=replace(
            account,
            counts=counts,
            left_out=left_out,
            missing_outcomes=own.missing_outcomes,
            limits=own.limits,
        ),
        naive=means[1] - means[0] if attended.has_arms else analysis.naive,
        notes=(*analysis.notes, *filter(None, [leaving_note(study, attended)])),
    )


def _count(study: Study) -> tuple[int, int]:
    """The rows at the treatment's step, and those of them that have one at the response's."""
    model, question = study.plan.model, study.plan.question
    cls = question.response.owner
    rows = windows(model, cls, [question.lag], {"stayed": at_end(model.schema, cls, ONE)})
    counts = trees.select({"n": trees.count(), "stayed": trees.count(column("stayed"))}, rows)
    began, stayed = study.backend.fetch(counts).to_pylist()[0].values()
    return began, stayed


def _without_start(study: Study) -> int:
    """The responses whose item has no row at the treatment's step."""
    read: Windows = study.memo["completed"][0]
    every = trees.select({"n": trees.count()}, study.tables.select(study.tables.rows, study.subset.rows))
    ends = trees.select(
        {"n": trees.count(column("stayed"))}, read.tables.select(read.tables.rows, study.subset.rows)
    )
    first, second = (study.backend.fetch(query)[0][0].as_py() for query in (every, ends))
    return int(first - second)


def _completed(study: Study, earlier: Plan) -> tuple[Windows, Study]:
    """The study of the rows at the treatment's step, with the stand-in as their response."""
    plan, backend = study.plan, study.backend
    options = Options(random_state=study.options.random_state, embedding=study.options.embedding)
    read = read_windows(study.reader, study.layout, leaving(plan, earlier), options)
    attended = attendance(study, read)
    rows, steps = used_rows(study, attended), [step for step in attended.steps if not step.decision]
    key = trees.numbered("item", len(parts := identity(plan.model.schema, plan.outcome.owner)))
    y: exp.Expr
    if steps:
        built = chain(steps, [(None, None)], [0], rows, options, str(plan.outcome))
        solution = solved(built, rows.total(Summary(built)), 0)
        scorer = Scorer([(built, [solution])], key)
        scores, y = (
            rows.transform(scorer),
            column("s0", "p") + trees.literal(float(solution.means[0] + built.centre)),
        )
    else:
        scores, y = backend.store(trees.select(trees.columns([*key, "y"]), rows.query)), column("y", "p")
    staged = study.stage(earlier, dict(zip(key, parts, strict=True)))
    tables, asked = staged.tables, trees.numbered("by", len(plan.question.by))
    is_one_table = tables.treated is tables.rows
    names = [*tables.layout.rows, *(tables.layout.treated if is_one_table else ())]
    outputs = trees.columns(names, "s") | trees.columns(asked, "w")
    outputs |= {"y": y, "selected": trees.coalesce(column("selected", "w"), exp.false())}
    joins = [
        trees.join(
            table,
            name,
            [
                *matching(key[:-1], "s", key[:-1], name),
                column(key[-1], name).eq(column(key[-1], "s") + plan.question.lag),
            ],
            "LEFT",
        )
        for table, name in ((read.tables.rows, "w"), (scores, "p"))
    ]
    table = backend.store(trees.select(outputs, tables.rows, joins=joins))
    layout = replace(
        tables.layout,
        plan=replace(tables.layout.plan, question=plan.question),
        rows={**tables.layout.rows, **dict.fromkeys(asked, ONE)},
    )
    tables = replace(tables, layout=layout, rows=table, treated=table if is_one_table else tables.treated)
    return read, replace(staged, tables=tables)

"""Question -> effect."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.compiler.layout import Layout, layout
from causaldb.compiler.unit_table import shared_labels, unit_query
from causaldb.errors import DataError, Error, ModelError, checked
from causaldb.estimate.analysis import Subset, analyse
from causaldb.estimate.diagnostics.missing import guarded
from causaldb.estimate.options import Options
from causaldb.estimate.result import Effect, group_name
from causaldb.estimate.strategies.stages import Estimator, Stages
from causaldb.estimate.strategies.unrecorded import detoured
from causaldb.estimate.summaries import groups
from causaldb.estimate.treatment import coding
from causaldb.frames.reader import Reader, Tables
from causaldb.model import Attribute, Model, parse_question
from causaldb.plan import Plan, clusters, make_plan
from causaldb.plan.route import extend, hops, moves

A = TypeVar("A")
B = TypeVar("B")


def answer(backend: Backend, model: Model, question: str, **options: Any) -> Effect:
    """The effect that a question asks for, under a model that is bound to the back end's tables."""
    return effect(Reader(backend), model, question, Options(**checked(options, Options)))


def effect(reader: Reader, model: Model, question: str, options: Options) -> Effect:
    plan = make_plan(model, parse_question(question, model))
    with reader.job():
        return _effect(reader, laid_out(reader, plan, options), options)


def effects(reader: Reader, model: Model, questions: Sequence[str], options: Options) -> list[Effect | Error]:
    """An effect or a refusal for each question. Long tables are read once for all of them."""
    with reader.job():
        layouts = [
            _or_error(lambda q: laid_out(reader, make_plan(model, parse_question(q, model)), options), q)
            for q in questions
        ]
        # One question's column may fail the shared scan. Each then reads for itself.
        with suppress(DataError):
            reader.prepare([found for found in layouts if isinstance(found, Layout)])
        return [
            found
            if isinstance(found, Error)
            else _or_error(lambda each: _effect(reader, each, options), found)
            for found in layouts
        ]


def _or_error(work: Callable[[A], B], argument: A) -> B | Error:
    try:
        return work(argument)
    except Error as error:
        return error


def laid_out(reader: Reader, plan: Plan, options: Options) -> Layout:
    """The columns to read, once the data have passed the model's checks."""
    schema, offered = plan.model.schema, plan.clusters
    if options.cluster is not None:
        names = [options.cluster] if isinstance(options.cluster, str) else options.cluster
        offered = tuple(clusters.named(schema, plan.treatment.owner, name) for name in names)
    down = hops(schema, plan.rollup.pattern) if plan.rollup else ()
    if plan.own is None:
        is_clear = len(plan.peers) == 1 and plan.rollup is None
    else:
        is_clear = moves(extend(schema, down, *plan.own)) == plan.unit_own
    if plan.question.among_treated and not is_clear:
        raise ModelError(
            f"AMONG TREATED cannot tell which {plan.outcome.owner} rows count as treated: several "
            f"{plan.treatment.owner} rows bear on each, under an aggregate or in several ways. If each has only "
            "one, mark the relationship ONCE."
        )
    reader.check(plan)
    plan = reader.screened(plan, options.embedding)
    found = layout(plan, options.embedding, reader.shares(plan), offered)
    reader.check_labels(plan)
    values = [*found.treated.values(), *found.rows.values(), *found.units.values()]
    reader.check_size(plan.model, values, [*found.peers, *filter(None, [found.rollup])])
    return found


def _effect(reader: Reader, found: Layout, options: Options) -> Effect:
    backend, plan = reader.backend, found.plan
    tables = reader.tables(found)
    coded = coding(backend, plan.question, tables.treated)
    if plan.question.among_treated and coded.is_continuous:
        raise ModelError(f"AMONG TREATED needs two arms, and {plan.treatment} is an amount.")
    estimator: Estimator
    if plan.detours:
        estimator, whole = detoured(Stages(reader, laid_out, options, found, coded))
    else:
        estimator = partial(guarded, partial(analyse, backend, tables, coded, options), found)
        whole = estimator(Subset())
    answered, unanswered = {}, {}
    for group, subset in groups.subsets(backend, tables).items() if plan.question.by else ():
        try:
            answered[group] = estimator(subset)
        except DataError as refusal:
            unanswered[group] = str(refusal)
    notes = [
        f"{count:,} {what}." for what, count in reader.integrity.dangling(plan.model, plan.patterns).items()
    ]
    shown, by = whole.effect.plan, ", ".join(each.attribute.name for each in plan.question.by)
    labels = {attribute: reader.shares(plan)(attribute) for attribute in shared_labels(shown)}
    return replace(
        whole.effect,
        notes=(*whole.effect.notes, *_unselected(backend, tables), *_unrecorded(backend, tables), *notes),
        groups={
            group: replace(analysis.effect, group=f"{by} = {group_name(group)}")
            for group, analysis in answered.items()
        },
        unanswered=unanswered,
        groups_p_value=None
        if any(analysis.effect.is_weak for analysis in answered.values())
        else groups.difference_p_value(backend, whole, list(answered.values())),
        write_sql=partial(_unit_sql, backend.sql, shown, options.embedding, labels),
    )


def _unit_sql(
    write: Callable[[exp.Query], str],
    plan: Plan,
    embedding: str,
    labels: Mapping[Attribute, Sequence[object]],
) -> str:
    return write(unit_query(plan, embedding, labels.__getitem__))


def _unselected(backend: Backend, tables: Tables) -> list[str]:
    question = tables.layout.plan.question
    if not question.selections:
        return []
    outside = trees.count(trees.when(trees.column("selected"), trees.literal(None), 1))
    count = backend.fetch(trees.select({"n": outside}, tables.units or tables.rows))[0][0].as_py()
    return [f"{count:,} {question.response.owner} rows are outside the WHERE."]


def _unrecorded(backend: Backend, tables: Tables) -> list[str]:
    if "unrecorded" not in tables.layout.rows:
        return []
    query = trees.select({"n": trees.total(trees.column("unrecorded"))}, tables.select(tables.rows))
    count, response = backend.fetch(query)[0][0].as_py(), tables.layout.plan.outcome
    return (
        [f"{count:,.0f} rows under {response} are empty, and were taken to be like their unit's others."]
        if count
        else []
    )

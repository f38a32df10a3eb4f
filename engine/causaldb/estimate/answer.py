"""Question -> effect."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.compiler.layout import Layout
from causaldb.compiler.scope import frame
from causaldb.compiler.unit_table import shared_labels, unit_query
from causaldb.errors import DataError, Error, checked
from causaldb.estimate.analysis import Strategy
from causaldb.estimate.conclusion import conclude
from causaldb.estimate.diagnostics.complete_cases import with_complete_cases
from causaldb.estimate.diagnostics.recognition import refuse_other_designs
from causaldb.estimate.experiments.strategy import Experiment, experiments
from causaldb.estimate.options import Options
from causaldb.estimate.result import Effect, group_name
from causaldb.estimate.sampling_weights import weight_notes
from causaldb.estimate.strategies.adjustment import adjustment
from causaldb.estimate.strategies.panel import panel
from causaldb.estimate.strategies.sequential.dropout import with_dropout
from causaldb.estimate.strategies.sequential.reading import sequential_study
from causaldb.estimate.strategies.sequential.strategy import sequential
from causaldb.estimate.strategies.survival import survival
from causaldb.estimate.strategies.threshold import discontinuity
from causaldb.estimate.strategies.unrecorded import first_supported
from causaldb.estimate.study import Study, laid_out
from causaldb.estimate.summaries.groups import band_notes, is_small, subsets
from causaldb.frames.reader import Reader, Tables
from causaldb.frames.readings import read_plan
from causaldb.inference.estimates import across_parts, equality_p_value
from causaldb.model import Attribute, Model
from causaldb.plan import Plan
from causaldb.plan.carry_over import carry_over_notes

A = TypeVar("A")
B = TypeVar("B")

STRATEGIES: dict[str, Strategy] = {
    "adjustment": adjustment,
    "survival": survival,
    "front door": first_supported,
    "formula": first_supported,
    "instrument": first_supported,
    "difference in differences": panel,
    "common slope": panel,
    "discontinuity": discontinuity,
    "sequential": sequential,
}
"""By the plan's route."""
_PLAIN_CLAUSES = {"STEP", "AMONG UNTREATED", "AMONG OVERLAP", "a ratio of totals"}
"""Those that leave the treated units as their layout describes them."""


def answer(backend: Backend, model: Model, question: str, **options: Any) -> Effect:
    """The effect that a question asks for, under a model that is bound to the back end's tables."""
    return effect(Reader(backend), model, question, Options(**checked(options, Options)))


def effect(reader: Reader, model: Model, question: str, options: Options) -> Effect:
    with reader.job():
        found = laid_out(reader, read_plan(reader, model, question), options)
        return _effect(reader, found, options, experiments(reader, [found], options)[0])


def effects(reader: Reader, model: Model, questions: Sequence[str], options: Options) -> list[Effect | Error]:
    """An effect or a refusal for each question. They share scans, and the model of each treatment."""
    with reader.job():
        layouts = [
            _or_error(lambda q: laid_out(reader, read_plan(reader, model, q), options), q) for q in questions
        ]
        asked = {at: found for at, found in enumerate(layouts) if isinstance(found, Layout)}
        summed = dict(zip(asked, experiments(reader, list(asked.values()), options), strict=True))
        # One question's column may fail the shared scan. Each then reads for itself.
        with suppress(DataError):
            reader.prepare([found for at, found in asked.items() if not summed[at]])
        shared: dict[Hashable, Any] = {}

        def answered(at: int) -> Effect:
            with reader.backend.workspace():
                return _effect(reader, asked[at], options, summed[at], shared)

        return [
            found if isinstance(found, Error) else _or_error(answered, at) for at, found in enumerate(layouts)
        ]


def _or_error(work: Callable[[A], B], argument: A) -> B | Error:
    try:
        return work(argument)
    except Error as error:
        return error


def _effect(
    reader: Reader,
    found: Layout,
    options: Options,
    summed: Experiment | None,
    shared: dict[Hashable, Any] | None = None,
) -> Effect:
    backend, plan = reader.backend, found.plan
    study = (
        summed.study if summed else (sequential_study if plan.sequence else Study.of)(reader, found, options)
    )
    if plan.route == "adjustment" and set(plan.question.clauses) <= _PLAIN_CLAUSES:
        study = replace(study, shared=shared)
    if not summed:
        refuse_other_designs(study)
    groups = subsets(backend, study.tables) if plan.question.by else {}
    study = replace(study, groups=tuple(groups.values()))
    strategy = summed or partial(with_dropout, STRATEGIES[plan.route])
    whole, answered, unanswered = conclude(with_complete_cases(strategy, study)), {}, {}
    for at, group in enumerate(groups):
        try:
            answered[group] = conclude(with_complete_cases(strategy, study.within(at)))
        except DataError as refusal:
            unanswered[group] = str(refusal)
    notes = [*study.notes, *_unrecorded(backend, study.tables)]
    size = reader.integrity.size(plan.model, plan.question.response.owner)
    outside = _unselected(backend, study.tables, size, whole.analysis.account.selected)
    notes += [*weight_notes(reader, plan), *carry_over_notes(plan)]
    notes += band_notes(backend, study.tables, groups, len(unanswered))
    shown, by = whole.analysis.plan or plan, ", ".join(each.attribute.name for each in plan.question.by)
    labels = {attribute: reader.shares(plan)(attribute) for attribute in shared_labels(shown)}
    is_weak = any(each.estimates["overall"].is_weak for each in answered.values())
    parts = [each.inferred for each in answered.values()]
    between = across_parts(whole.inferred, parts)
    return whole.effect(
        study,
        notes=(*notes, *plan.readings),
        table=(size, outside),
        groups={
            group: each.effect(study, group=f"{by} = {group_name(group)}") for group, each in answered.items()
        },
        unanswered=unanswered,
        small_groups=frozenset(
            group for group in unanswered if is_small(backend, study.tables, groups[group])
        ),
        rare_labels=tuple(
            label for attribute in labels for label in reader.rare_labels(plan.model, attribute)
        ),
        groups_p_value=None if is_weak else equality_p_value(whole.inferred, parts, between),
        group_covariances=between.tolist(),
        write_sql=partial(_unit_sql, backend.sql, shown, options.embedding, labels),
        write_statements=partial(_statements, backend.sql, found),
    )


def _statements(write: Callable[[exp.Query], str], found: Layout) -> dict[str, str]:
    names = {name: feature.name for name, feature in {**found.causes, **found.covariates}.items()}
    names |= {"y": str(found.plan.outcome), "raw": str(found.plan.treatment)}
    written = {}
    for what, (cls, values) in found.frames.items():
        legend = (f"-- {name}: {' '.join(names[name].split())}\n" for name in values if name in names)
        written[what] = "".join(legend) + write(frame(found.plan.model, cls, values))
    return written


def _unit_sql(
    write: Callable[[exp.Query], str],
    plan: Plan,
    embedding: str,
    labels: Mapping[Attribute, Sequence[object]],
) -> str:
    return write(unit_query(plan, embedding, labels.__getitem__))


def _unselected(backend: Backend, tables: Tables, size: int, selected: int | None) -> int:
    if not tables.layout.plan.question.selections:
        return 0
    if selected is not None:
        return size - selected
    held = trees.column("n") if "cell" in tables.layout.rows else 1
    outside = trees.total(trees.when(trees.column("selected"), 0, held))
    return int(backend.fetch(trees.select({"n": outside}, tables.units or tables.rows))[0][0].as_py())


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

"""Reads the sets of rows of some units, to choose the codes and thresholds that a plan's unit table will hold."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import codes, trees
from causaldb.compiler.embedding import Rows, is_label, single
from causaldb.compiler.joins import reach
from causaldb.compiler.missingness import missingness_columns
from causaldb.compiler.scope import Statement, Stored, frame
from causaldb.compiler.values import Value, aggregates, amount, follow, identity
from causaldb.errors import DataError
from causaldb.frames.frame import LARGEST, Floats
from causaldb.frames.profile import profile
from causaldb.frames.sampling import row_code
from causaldb.frames.screening import (
    Codes,
    Listed,
    Residuals,
    chosen_thresholds,
    orthonormal,
    standard_columns,
    standardised,
)
from causaldb.model.model import Model
from causaldb.model.pattern import Pattern
from causaldb.model.schema import Attribute
from causaldb.plan.plan import Covariate, Plan, Statistic
from causaldb.plan.route import determined, grouped

_MOST_UNITS, _FEWEST_UNITS = 30_000, 50
_FEWEST_ROWS, _LONG, _MOST_ROWS = 1_000_000, 40_000_000, 10_000_000
_SHARE_OF_LONG = 0.008
"""The units are drawn so as to hold a million rows, or this share of a long table: little should leave a server."""
_MOST_CELLS = 3_000_000
"""Units times sets."""
_MOST_ON_A_SCALE = 200

Size = Callable[[Model, str], int]
Keep = Callable[[Model, str, Sequence[Value]], Stored]
"""Computes those of some values that are costly, for the estimate to use again."""


@dataclass
class LastListed:
    """The rows of the sets that were last read, which the next question of a job is likely to need too."""

    keys: pa.Table | None = None
    sets: dict[Covariate, Listed] = field(default_factory=dict)


def with_statistics(
    backend: Backend, plan: Plan, histories: Container[Attribute], size: Size, keep: Keep, last: LastListed
) -> Plan:
    """The plan, with the statistics that the data call for beside each set.

    `histories` are the categories with too many labels for each to have its share.
    """
    treatment, outcome = single(plan.treatment), amount(plan.outcome)
    sides = [
        (plan.treatment.owner, plan.causes, [treatment]),
        (plan.outcome.owner, plan.covariates, [outcome]),
    ]
    if plan.own == ():
        sides = [(plan.outcome.owner, (*plan.causes, *plan.covariates), [treatment, outcome])]
    chosen: dict[object, dict[Statistic, None]] = {}

    def keep_with_counts(model: Model, cls: str, values: Sequence[Value]) -> Stored:
        """What is counted of the same long tables is counted in the same scan."""

        def tables(value: Value) -> set[str]:
            return {over.pattern.tail_class for over in aggregates(model, value)}

        read = set().union(*map(tables, values)) if cls == plan.outcome.owner else set()
        return keep(
            model,
            cls,
            [
                *values,
                *(each for each in missingness_columns(plan).values() if read and tables(each) <= read),
            ],
        )

    for cls, covariates, targets in sides:
        for covariate, rows, residuals in _drawn(
            backend, plan.model, cls, covariates, targets, size, keep_with_counts, last
        ):
            statistics = _statistics(covariate, rows, residuals, covariate.attribute in histories)
            chosen.setdefault(_ending(plan.model, covariate), {}).update(dict.fromkeys(statistics))

    def marked(covariates: Sequence[Covariate]) -> tuple[Covariate, ...]:
        return tuple(replace(c, statistics=tuple(chosen.get(_ending(plan.model, c), ()))) for c in covariates)

    return replace(plan, causes=marked(plan.causes), covariates=marked(plan.covariates)) if chosen else plan


def _ending(model: Model, covariate: Covariate) -> object:
    """What a treated unit's set has in common with the copies of it that its rows and its peers hold."""
    rows = Rows.of(model.schema, covariate.route)
    return rows and (rows.hop, rows.after, covariate.attribute)


def _drawn(
    backend: Backend,
    model: Model,
    cls: str,
    covariates: Sequence[Covariate],
    targets: Sequence[Value],
    size: Size,
    keep: Keep,
    last: LastListed,
) -> Iterator[tuple[Covariate, Listed, Residuals]]:
    """Each set's rows for some items of a class, with the targets less what the main covariates explain."""
    schema = model.schema
    cut = {each: Rows.of(schema, each.route) for each in covariates if each.attribute}
    sets = {each: rows for each, rows in cut.items() if rows and can_be_listed(model, each, size)}
    if not sets:
        return
    heads = {rows.before: identity(schema, rows.hop.head_class) for rows in sets.values()}
    keys = {
        before: {f"k{at}_{n}": follow(schema, before, part) for n, part in enumerate(parts)}
        for at, (before, parts) in enumerate(heads.items())
    }
    others = [
        follow(schema, each.route, single(each.attribute))
        for each, rows in cut.items()
        if rows is None and each.attribute and each.attribute.kind != "other"
    ]
    shown = {f"v{at}": value for at, value in enumerate([*targets, *others])}
    longest = max(size(model, item.cls) for rows in sets.values() for item in rows.hop.items)
    share = min(
        min(_MOST_UNITS, _MOST_CELLS // len(sets)) / size(model, cls),
        _FEWEST_ROWS / longest if longest < _LONG else min(_SHARE_OF_LONG, _MOST_ROWS / longest),
    )
    outputs = shown | {name: part for parts in keys.values() for name, part in parts.items()}
    stored = keep(model, cls, list(shown.values()))
    query = frame(model, cls, outputs | {"code": row_code(model, cls)}, stored=stored)
    drawn = [codes.drawn(trees.column("code"), share, 0)] * (share < 1)
    units = backend.fetch(trees.select(None, query, where=drawn).limit(2 * _MOST_UNITS, copy=False))
    if not _FEWEST_UNITS <= len(units) < 2 * _MOST_UNITS:
        return
    listed: dict[Covariate, Listed] = {}
    for before, parts in keys.items():
        mine = {each: rows for each, rows in sets.items() if rows.before == before}
        owners = units.select(list(parts))
        if not (last.keys is not None and owners.equals(last.keys) and list(mine) == list(last.sets)):
            last.keys, last.sets = owners, _listed(backend, model, owners, mine, stored)
        listed |= last.sets
    columns = [standardised(units.column(name).combine_chunks()) for name in shown]
    given = [np.ones((len(units), 1)), *columns[len(targets) :], *map(_main_summaries, listed.values())]
    basis = orthonormal(np.hstack(given)[:, : len(units) // 4])
    for covariate, rows in listed.items():
        yield covariate, rows, Residuals(basis, np.hstack(columns[: len(targets)]))


def _statistics(
    covariate: Covariate, rows: Listed, residuals: Residuals, is_history: bool
) -> list[Statistic]:
    attribute = covariate.attribute
    if attribute is None or not len(rows.values) or not residuals.values.shape[1]:
        return []
    if not is_label(attribute):
        if rows.sums().max() == 1:
            return []  # The mean is the value itself, along which the learner finds its own steps.
        residuals.add(_further_summaries(rows))
        is_whole = pc.all(pc.equal(rows.values, pc.floor(rows.values))).as_py()
        if (
            attribute.amount
            or attribute.kind == "time"
            or not (is_whole and profile(rows.values, "real").may_be_codes)
        ):
            return chosen_thresholds(rows, residuals)
    # Where whole numbers are few, one threshold says what several codes would.
    is_scale = not is_label(attribute) and pc.count_distinct(rows.values).as_py() <= _MOST_ON_A_SCALE
    thresholds = chosen_thresholds(rows, residuals) if is_scale else []
    held = Codes(rows, residuals)
    held.take_strong()
    if not (is_label(attribute) or is_scale):
        thresholds = chosen_thresholds(rows, residuals)
    is_history |= covariate.role == "confounder" and not is_label(attribute) and len(held.statistics) > 1
    if is_history and not held.take_weak():
        raise DataError(
            f"{attribute} is a confounder with too many labels for these units: after {len(held.statistics):,} of "
            "them are adjusted for, the rest still go with the treatment, each too weakly to be picked out. Group "
            "them with ATTRIBUTE, or name those that matter in conditions.",
            column=attribute.name,
        )
    return [*held.statistics, *thresholds]


def can_be_listed(model: Model, covariate: Covariate, size: Size) -> bool:
    """Whether some units' rows can be read without listing every pair in a group or a large network."""
    schema, rows = model.schema, Rows.of(model.schema, covariate.route)
    if rows is None or covariate.attribute is None or covariate.attribute.kind in ("boolean", "other"):
        return False
    hop = rows.hop
    if rows.is_nested or grouped(schema, hop).lead:
        return False
    return _is_direct(model, hop) or max(size(model, item.cls) for item in hop.items) <= _FEWEST_ROWS


def _is_direct(model: Model, hop: Pattern) -> bool:
    return len(determined(model.schema, hop, [0, hop.tail])) == len(hop.items) and not hop.bridge_burning


def _listed(
    backend: Backend, model: Model, keys: pa.Table, sets: Mapping[Covariate, Rows], stored: Stored
) -> dict[Covariate, Listed]:
    """The sets that start from the items with these keys. Those that differ only in conditions share a scan."""
    indices = [pc.dictionary_encode(column.combine_chunks()).indices.fill_null(-1) for column in keys.columns]
    _, first, of_unit = np.unique(np.column_stack(indices), axis=0, return_index=True, return_inverse=True)
    heads = backend.store(keys.take(first).append_column("owner", pa.array(np.arange(len(first)))))
    shapes: dict[Pattern, dict[Covariate, Rows]] = {}
    for covariate, rows in sets.items():
        shape = replace(rows.hop, conditions=()) if _is_direct(model, rows.hop) else rows.hop
        shapes.setdefault(shape, {})[covariate] = rows
    listed = {}
    for shape, members in shapes.items():
        statement = Statement(model, stored)
        found = reach(statement, shape)
        tests = {each: found.conditions(rows.hop) for each, rows in members.items()}
        common = [test for test in next(iter(tests.values())) if all(test in each for each in tests.values())]
        own = {each: trees.all_of(test for test in tests[each] if test not in common) for each in members}
        inner = {
            each: follow(model.schema, rows.after, single(each.attribute))
            for each, rows in members.items()
            if each.attribute
        }
        values = {value: f"v{at}" for at, value in enumerate(dict.fromkeys(inner.values()))}
        flags = {test: f"f{at}" for at, test in enumerate(dict.fromkeys(own.values()))}
        outputs: dict[str, exp.Expr] = {name: found.tail.value(value) for value, name in values.items()}
        outputs |= {name: test for test, name in flags.items()} | {"owner": trees.column("owner", "drawn")}
        query = found.select(outputs, [*common, exp.or_(*flags)], None)
        on = trees.equal(found.head, trees.columns(keys.column_names, "drawn").values())
        query.append("joins", trees.join(heads, "drawn", on))
        table = backend.fetch(statement.finish(query.limit(2 * _MOST_ROWS, copy=False)))
        for each in members if len(table) < 2 * _MOST_ROWS else ():
            kept = (
                table.select(["owner", values[inner[each]]])
                .filter(table.column(flags[own[each]]))
                .drop_null()
            )
            if pa.types.is_floating(kept.column(1).type):
                kept = kept.filter(pc.less(pc.abs(kept.column(1)), LARGEST))
            listed[each] = Listed(kept.column(0).to_numpy(), kept.column(1).combine_chunks(), of_unit.ravel())
    return listed


def _main_summaries(rows: Listed) -> Floats:
    sizes = rows.sums()
    columns = [np.log1p(sizes)]
    if pa.types.is_floating(rows.values.type):
        columns.append(rows.sums(rows.values.to_numpy()) / np.where(sizes > 0, sizes, np.nan))
    return standard_columns(np.column_stack(columns))


def _further_summaries(rows: Listed) -> Floats:
    """What the default embedding offers of every set of numbers, so that no threshold merely stands in for it."""
    values, sizes = rows.values.to_numpy(), rows.sums()
    values = values - values.mean()
    known = np.where(sizes > 0, sizes, np.nan)
    variances = rows.sums(values * values) / known - (rows.sums(values) / known) ** 2
    extremes = np.full((2, rows.of_unit.max() + 1), np.nan)
    np.fmin.at(extremes[0], rows.owner, values)
    np.fmax.at(extremes[1], rows.owner, values)
    spreads = np.sqrt(np.maximum(variances, 0) * sizes / np.where(sizes > 1, sizes - 1, np.nan))
    columns = [sizes, sizes == 0, sizes == 1, rows.sums(values), spreads, *extremes[:, rows.of_unit]]
    return standard_columns(np.column_stack(columns))

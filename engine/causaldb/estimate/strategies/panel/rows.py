"""A panel's rows, and passes over them that keep each item whole."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.embedding import Feature
from causaldb.compiler.exposures import matching
from causaldb.compiler.trees import column
from causaldb.estimate import scoring
from causaldb.estimate.strategies.designs import DesignAttrition, design_attrition, dosed_rows, is_sampled
from causaldb.estimate.study import Study
from causaldb.frames.frame import Floats, Frame, Integers, floats, sampled, stratum_numbers
from causaldb.inference.dependence import Dependence
from causaldb.inference.influence import Scores
from causaldb.plan.clusters import parents
from causaldb.plan.designs import Panel

_SAMPLE_ITEMS, _MOST_SAMPLE_CELLS = 5000, 6_000_000


@dataclass(frozen=True)
class PanelRows:
    query: exp.Select
    """The layout's columns, with the `dose`, whether a row is `asked` about, the `rows` that it stands for and
    their `weight`."""
    attrition: DesignAttrition
    steps: Floats
    """Those at which any response is recorded, in order."""
    units: tuple[str, ...]
    """The columns that identify a treated unit, time aside."""
    items: tuple[str, ...]
    """Likewise for what is followed. One that moves to another treated unit is a new item."""
    peers: tuple[str, ...]
    covariates: Mapping[str, Feature]

    @property
    def is_nested(self) -> bool:
        return self.items != self.units

    @property
    def unit_code(self) -> str:
        """The column of `by_item` that has the treated unit's hash."""
        return "unit" if self.is_nested else "stratum"

    @property
    def is_reached(self) -> exp.Expr:
        """Whether a row is treated, or has a treated peer."""
        return exp.or_(column("dose").eq(1), *(column(name) > 0 for name in self.peers))


def design(study: Study) -> Panel:
    (found,) = study.plan.detours
    assert isinstance(found, Panel)
    return found


def panel_rows(study: Study, borrows: bool = False) -> PanelRows:
    """A group of BY has the whole history of each item that is ever in it or, if it `borrows`, of every item."""
    layout, plan, group = study.layout, study.plan, study.subset.rows
    units, items = (tuple(n for n in layout.rows if n[0] == key and n[1:].isdigit()) for key in "ui")
    is_nested = design(study).follows_rows and plan.outcome.owner != plan.treatment.owner
    items = (*items, *units) if is_nested else units
    is_filter = study.coding.is_continuous or (not design(study).follows_rows and _splits_cells(study))
    every = dosed_rows(study, group if is_filter else ())
    added = {"asked": trees.all_of(() if is_filter else group), "rows": trees.literal(1.0)}
    added["weight"] = column("sampled", "s") if is_sampled(study) else trees.literal(1.0)
    shown, joins = trees.columns(every.named_selects, "s") | added, []
    if group and not (is_filter or borrows):
        members = trees.select(trees.columns(items), every, where=group, distinct=True)
        joins.append(trees.join(members, "g", matching(items, "s", items, "g")))
    rows = trees.select(shown, every, joins=joins)
    lacking = exp.or_(*(trees.is_null(column(name)) for name in ("step", *units)))
    counted = design_attrition(study, rows, {"dangling or empty key": lacking}, ["step"])
    return PanelRows(
        trees.select(trees.columns(shown), rows, where=[exp.not_(lacking), trees.is_known(column("dose"))]),
        counted,
        np.unique([cell["step"] for cell in counted.used]),
        units,
        items,
        tuple(trees.numbered("p", len(design(study).neighbours))),
        layout.covariates,
    )


def _splits_cells(study: Study) -> bool:
    """Whether BY may tell apart the rows under one treated unit at one step."""
    schema, owner = study.plan.model.schema, study.plan.treatment.owner
    above = {owner, *parents(schema, owner).values()}
    grouped = [by.attribute for by in study.plan.question.by]
    return any(a.owner not in above and a.name != schema.item_class(a.owner).time for a in grouped)


def by_item(study: Study, rows: PanelRows, columns: Mapping[str, exp.Expr], size: int, items: int) -> Frame:
    """With these columns, the keys, `step` and the covariates. `size` is at least the number of rows."""
    shown = trees.columns([*rows.items, "step", *rows.covariates]) | dict(columns)
    shown["stratum"] = column("item")
    query = trees.select(shown | {"code": column("item")}, rows.query)
    # Terms are chosen by how items differ, so long histories must not crowd items out of the sample.
    least = min(_SAMPLE_ITEMS * size // items, _MOST_SAMPLE_CELLS // len(shown)) if rows.covariates else 0
    frame = sampled(study.backend, query, size, study.options.random_state, items, least=least)
    return replace(frame, query=trees.select(shown, rows.query))


def whole_batch(study: Study, rows: PanelRows) -> pa.RecordBatch:
    """All the rows of a few items, in order."""
    table = study.backend.fetch(with_query(rows, {"stratum": column("item")}).query)
    ordered = table.sort_by([(name, "ascending") for name in dict.fromkeys(["stratum", *rows.items, "step"])])
    return ordered.combine_chunks().to_batches()[0]


def item_numbers(batch: pa.RecordBatch, keys: Sequence[str]) -> Integers:
    """From 0, in order of appearance. A stratum is a hash, and so may hold two items."""
    numbers = stratum_numbers(batch)
    for name in keys:
        values = batch.column(name)
        firsts = np.flatnonzero(np.diff(numbers, prepend=-1))
        if not values.equals(values.take(firsts[numbers])):
            own = values.dictionary_encode().indices.to_numpy()
            numbers = (
                pa.array(numbers * len(batch) + own).dictionary_encode().indices.to_numpy().astype(np.int64)
            )
    return numbers


def first_rows(item: Integers) -> Integers:
    """Of items that are numbered in order of appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(item), prepend=-1))


@dataclass(frozen=True)
class Grid:
    """Rows laid out with a line for each step and a column for each item."""

    batch: pa.RecordBatch
    places: Integers
    """Of each row in the flattened grid. One at a step that is not listed falls in a spare line."""
    shape: tuple[int, int]
    firsts: Integers
    """A row of each item."""

    def spread(self, values: Floats, fill: float = 0.0) -> Floats:
        steps, items = self.shape
        grid = np.full((steps + 1) * items, fill, values.dtype)
        grid[self.places] = values
        return grid.reshape(-1, items)[:-1]

    def of(self, name: str, fill: float = np.nan) -> Floats:
        return self.spread(floats(self.batch, name), fill)


def grids(batch: pa.RecordBatch, keys: Sequence[str], steps: Floats, most_items: int) -> Iterator[Grid]:
    strata = stratum_numbers(batch)
    cuts = [*np.searchsorted(strata, np.arange(0, strata[-1] + 1, most_items)), len(batch)]
    for start, end in pairwise(cuts):
        part = batch.slice(start, end - start)
        item, step = item_numbers(part, keys), floats(part, "step")
        line = np.minimum(np.searchsorted(steps, step), len(steps) - 1)
        line[steps[line] != step] = len(steps)
        firsts = first_rows(item)
        yield Grid(part, line * len(firsts) + item, (len(steps), len(firsts)), firsts)


def carried(study: Study, rows: PanelRows) -> tuple[str, ...]:
    """What an item's scores take with them from its rows."""
    return (*rows.units, rows.unit_code, *study.layout.clusters)


def unit_scores(
    study: Study,
    rows: PanelRows,
    table: exp.Table,
    width: int,
    level: str | None = None,
    cohorts: Container[str] = (),
) -> Scores:
    """From items with the `carried` columns, `z` and scores.

    `level` is a grouping that treatment is set by, and `cohorts` are those that only say when it began.
    """
    offered = scoring.dependence(study)
    ends = [f"{end}{at}" for end in "ht" for at in range(len(rows.units))]
    dependence = Dependence(
        study.backend,
        offered.units,
        {name: each for name, each in offered.offered.items() if name not in cohorts},
        rows.units,
        {
            name: trees.select(trees.columns(ends), edges, distinct=True)
            for name, edges in offered.networks.items()
        },
        [*offered.forced, *filter(None, [level])],
        arms=False,
    )
    scores = trees.numbered("s", width)
    described = {"code": column(rows.unit_code), "dose": column("z")} | trees.columns(offered.offered)
    if not rows.is_nested:
        query = trees.select(described | trees.columns([*rows.units, "z", *scores]), table)
        return Scores(exp.Subquery(this=query), width, dependence)
    merged: dict[str, exp.Expr] = {name: exp.Max(this=value) for name, value in described.items()}
    merged |= {"z": exp.Avg(this=column("z"))} | {name: trees.total(column(name)) for name in scores}
    return Scores(
        study.backend.store(trees.select(merged, table, by=trees.columns(rows.units))), width, dependence
    )


def as_one_unit(study: Study, level: str | None) -> str:
    """Why a grouping that the user did not declare or name was taken for the treated unit."""
    if level is None or study.layout.clusters[level].declared:
        return ""
    name = study.layout.clusters[level].name
    return (
        f" The items of one {name} are treated together and move together, so they count as one. To take them as "
        "independent, pass cluster=[]."
    )


def with_query(rows: PanelRows, columns: Mapping[str, exp.Expr]) -> PanelRows:
    """With more columns, or other ones, made of theirs."""
    return replace(
        rows, query=trees.select(trees.columns(rows.query.named_selects) | dict(columns), rows.query)
    )

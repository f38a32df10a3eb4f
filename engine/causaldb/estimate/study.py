"""One question's tables, read once, and the parts of them that a strategy works on."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.compiler.designs import for_design
from causaldb.compiler.layout import Layout, layout
from causaldb.compiler.values import ONE, Value, identity
from causaldb.errors import DataError, ModelError
from causaldb.estimate.diagnostics.missingness import missingness_notes
from causaldb.estimate.diagnostics.split import check_split
from causaldb.estimate.options import Options
from causaldb.estimate.paired_totals import paired_totals
from causaldb.estimate.sampling_weights import weighted
from causaldb.estimate.treatment import Coding, among_doses, coding
from causaldb.frames.reader import Reader, Tables
from causaldb.model.question import Among
from causaldb.plan import Plan, clusters
from causaldb.plan.plan import Cluster
from causaldb.plan.route import extend, hops, moves

T = TypeVar("T")


@dataclass(frozen=True)
class Subset:
    """Conditions on rows and on response units, and the confounders that a treated unit must have."""

    rows: tuple[exp.Expr, ...] = ()
    units: tuple[exp.Expr, ...] = ()
    needed: frozenset[Value] = frozenset()


@dataclass(frozen=True)
class Study:
    reader: Reader
    options: Options
    tables: Tables
    coding: Coding
    among: Among | None = None
    subset: Subset = Subset()
    groups: tuple[Subset, ...] = ()
    """Those of BY."""
    group: int | None = None
    """Which of them `subset` is. A strategy is run for the whole, and then for each."""
    notes: tuple[str, ...] = ()
    """What reading the tables showed."""
    memo: dict[Hashable, Any] = field(default_factory=dict, repr=False)
    shared: dict[Hashable, Any] | None = field(default=None, repr=False)
    """The treatment models of the questions that are asked together with the same options."""

    @classmethod
    def of(cls, reader: Reader, found: Layout, options: Options) -> "Study":
        plan, tables = found.plan, reader.tables(found)
        notes = missingness_notes(reader.backend, tables)
        if plan.question.denominator:
            paired, said = paired_totals(reader.backend, tables)
            tables, notes = with_columns(tables, paired) if paired else tables, (*notes, *said)
        coded = coding(reader.backend, plan.question, tables.treated, tables.drawn)
        if plan.question.among and coded.is_continuous:
            raise among_doses(reader.backend, plan.question, tables.treated)
        return cls(reader, options, tables, coded, plan.question.among, notes=notes)

    @property
    def backend(self) -> Backend:
        return self.reader.backend

    @property
    def layout(self) -> Layout:
        return self.tables.layout

    @property
    def plan(self) -> Plan:
        return self.tables.layout.plan

    @property
    def whole(self) -> "Study":
        """Of all the groups together."""
        return (
            self
            if self.group is None
            else replace(self, subset=Subset(needed=self.subset.needed), group=None)
        )

    def within(self, group: int) -> "Study":
        return replace(self, subset=self.groups[group], group=group)

    def where(self, *conditions: exp.Expr) -> "Study":
        """Of the rows whose columns also meet these conditions."""
        subset = replace(self.subset, rows=(*self.subset.rows, *conditions))
        return replace(self, subset=subset, groups=(), group=None)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gives or refuses, worked out once for all the studies that derive from one question."""
        if key not in self.memo:
            try:
                self.memo[key] = make()
            except DataError as refusal:
                self.memo[key] = refusal
        if isinstance(self.memo[key], DataError):
            raise self.memo[key]
        return self.memo[key]  # type: ignore[no-any-return]

    def lay_out(self, plan: Plan) -> Layout:
        return self.once(("layout", plan), lambda: laid_out(self.reader, plan, self.options))

    def stage(self, plan: Plan, columns: Mapping[str, Value] | None = None, *, keyed: bool = False) -> Self:
        """The same rows and coding under another plan, with more columns for its rows. These may replace `y`.

        `keyed` gives its scores a key in any case, so that they can be stacked with those of other stages.
        """

        def read() -> Tables:
            found = self.lay_out(plan)
            key = identity(plan.model.schema, plan.treatment.owner) if keyed and found.shared else ()
            rows = {**found.rows, **(columns or {}), **{f"key{at}": part for at, part in enumerate(key)}}
            return self.reader.tables(replace(found, rows=rows))

        return replace(self, tables=self.once(("stage", plan, tuple((columns or {}).items()), keyed), read))


def laid_out(reader: Reader, plan: Plan, options: Options) -> Layout:
    """The columns to read, once the data have passed the model's checks."""
    schema, among = plan.model.schema, plan.question.among
    down = hops(schema, plan.rollup.pattern) if plan.rollup else ()
    if plan.own is None:
        is_clear = len(plan.peers) == 1 and plan.rollup is None
    else:
        is_clear = moves(extend(schema, down, *plan.own)) == plan.unit_own
    if among and not is_clear:
        raise ModelError(
            f"AMONG {among} cannot tell which {plan.outcome.owner} rows count as treated: several "
            f"{plan.treatment.owner} rows bear on each, under an aggregate or in several ways. If each has only "
            "one, mark the relationship ONCE."
        )
    if among == "OVERLAP" and (plan.own is None or plan.rollup):
        raise ModelError(
            f"AMONG OVERLAP needs each response to have one treatment of its own. Ask about {plan.outcome} with "
            "AMONG TREATED or AMONG UNTREATED."
        )
    if plan.question.denominator and plan.route != "adjustment":
        raise ModelError(
            f"causaldb cannot answer a question with a ratio of totals by the route {plan.route}. Ask about each "
            "total by itself."
        )
    reader.check(plan)
    check_split(reader, plan.model, plan.treatment.in_graph)
    plan = reader.screened(plan, options.embedding)
    offered = tuple(dict.fromkeys((*plan.clusters, *named_clusters(plan, options))))
    found = for_design(weighted(reader, layout(plan, options.embedding, reader.shares(plan), offered)))
    reader.check_labels(plan)
    values = [*found.treated.values(), *found.rows.values(), *found.units.values()]
    reader.check_size(plan.model, values, [*found.peers, *filter(None, [found.rollup])])
    return found


def named_clusters(plan: Plan, options: Options) -> list[Cluster]:
    names = [options.cluster] if isinstance(options.cluster, str) else options.cluster or ()
    return [clusters.named(plan.model.schema, plan.treatment.owner, name) for name in names]


def with_columns(tables: Tables, columns: Mapping[str, exp.Expr]) -> Tables:
    """The same rows with more columns, or other ones, made of theirs."""
    found, is_one_table = tables.layout, tables.treated is tables.rows
    names = [*found.rows, *(found.treated if is_one_table else ())]
    rows = exp.Subquery(this=trees.select(trees.columns(names) | dict(columns), tables.rows))
    found = replace(found, rows={**dict.fromkeys(columns, ONE), **found.rows})
    return replace(tables, layout=found, rows=rows, treated=rows if is_one_table else tables.treated)

"""What detours are built from: analyses whose outcome is a row's exposure to some other attribute."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.compiler.layout import Layout, is_numbered
from causaldb.compiler.values import Calc, Value, calc, follow, reached
from causaldb.estimate.analysis import Analysis, Subset, analyse
from causaldb.estimate.options import Options
from causaldb.estimate.result import Effect
from causaldb.estimate.treatment import Coding
from causaldb.frames.reader import Reader, Tables
from causaldb.inference.covariance import Variance, clustered
from causaldb.plan.plan import Cluster, Plan
from causaldb.plan.route import follows_keys, without_self

Estimator = Callable[[Subset], Analysis]


@dataclass(frozen=True)
class Stages:
    """A question that takes a detour, and the means to read other plans for it."""

    reader: Reader
    laid_out: Callable[[Reader, Plan, Options], Layout]
    options: Options
    layout: Layout
    coding: Coding

    @property
    def backend(self) -> Backend:
        return self.reader.backend

    def lay_out(self, plan: Plan) -> Layout:
        return self.laid_out(self.reader, plan, self.options)

    def unadjusted(self) -> Layout:
        """The question's own units and exposures, which give the naive difference and the counts of rows."""
        plan = replace(self.layout.plan, causes=(), covariates=(), clusters=(), networks=())
        return self.laid_out(self.reader, plan, Options())

    def read(self, layout: Layout, extra: Mapping[str, Value]) -> Tables:
        """A layout's tables, with more columns for its rows."""
        return self.reader.tables(replace(layout, rows={**layout.rows, **extra}))

    def plainly(self, tables: Tables, coding: Coding, subset: Subset) -> Effect:
        """By a linear model alone, which is exact where the outcome is the exposure itself."""
        options = Options("regression", cluster=(), extrapolate=self.options.extrapolate)
        ungrouped = replace(tables, layout=replace(tables.layout, clusters={}))
        return analyse(self.backend, ungrouped, coding, options, subset).effect


def dose(layout: Layout, coding: Coding) -> Value:
    """A treated unit's treatment as a number: 0 or 1 for two arms, and otherwise its amount."""
    if coding.kind != "arms":
        return layout.treated["raw"]
    return calc(partial(coded, coding), layout.treated["raw"])


def coded(coding: Coding, raw: exp.Expr) -> exp.Expr:
    return coding.coded.transform(lambda node: raw.copy() if isinstance(node, exp.Column) else node)


def exposures(plan: Plan, value: Value) -> list[Value]:
    """A row's mean of a value over each kind of its treated units. Zero if it has none, and NULL if unknown."""
    schema, found = plan.model.schema, list[Value]()
    for route in plan.exposures:
        is_peers = plan.own is not None and route != plan.own
        if is_peers and plan.own == () and len(route) == 1:
            route = (without_self(schema, route[0]),)
        mean = follow(schema, route, value)
        if is_peers:
            mean = calc(lambda known: trees.coalesce(known, 0), mean)
        elif not follows_keys(schema, route):
            mean = calc(
                lambda known, any_: trees.when(trees.is_null(any_), 0, known), mean, reached(schema, route)
            )
        found.append(mean)
    return found


def added(values: Sequence[Value]) -> Value:
    return calc(lambda first, *others: trees.double(sum(others, first)), *values)


def with_outcome(tables: Tables, outcome: exp.Expr) -> Tables:
    """The same rows with another outcome, made of their columns."""
    layout = tables.layout
    is_one_table = tables.treated is tables.rows
    names = [*layout.rows, *(layout.treated if is_one_table else ())]
    rows = exp.Subquery(this=trees.select(trees.columns(names) | {"y": outcome}, tables.rows))
    return replace(tables, rows=rows, treated=rows if is_one_table else tables.treated)


def with_distinct_codes(layout: Layout) -> Layout:
    """Rows without a key are coded by their values. The reader numbers those whose codes are all equal."""
    plan = layout.plan
    if not (layout.shared and is_numbered(plan.model.schema, plan.treatment.owner)):
        return layout
    return replace(layout, treated={**layout.treated, "code": Calc(trees.bigint(exp.convert(0)))})


def spread(
    stages: Stages, layout: Layout, scores: trees.Source, count: int, arms: bool, tied: Mapping[str, Cluster]
) -> Variance:
    """The variance of each of `count` scores of a layout's treated units. `tied` groupings are always taken."""
    offered = {**tied, **layout.clusters}
    return clustered(
        stages.backend, scores, layout, stages.options.cluster is not None, count, arms, offered, list(tied)
    )


def left_out(own: Effect, stage: Effect) -> dict[str, Mapping[str, int]]:
    """The rows that the question loses, and those that a stage loses for want of its own treatment."""
    name = stage.plan.treatment.name
    lost = {
        reason.replace("the treatment", name).replace("treatment", name): {"all": sum(counts.values())}
        for reason, counts in stage.left_out.items()
    }
    return {**lost, **own.left_out}

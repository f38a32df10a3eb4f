"""What instruments and front doors are built from: means of a row's exposure to some other attribute."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.layout import Layout
from causaldb.compiler.values import Value, calc, follow, reached
from causaldb.estimate.analysis import Account, Analysis
from causaldb.estimate.means import means
from causaldb.estimate.options import Options
from causaldb.estimate.study import Study
from causaldb.estimate.treatment import Coding
from causaldb.plan.plan import Plan
from causaldb.plan.route import follows_keys, without_self


def unadjusted(study: Study, columns: Mapping[str, Value] | None = None) -> Study:
    """The question's own units and exposures under a linear model, which is exact for the exposure itself."""
    plan = replace(study.plan, causes=(), covariates=(), clusters=(), networks=())
    options = Options("regression", cluster=(), extrapolate=study.options.extrapolate)
    return replace(study, options=options, subset=replace(study.subset, needed=frozenset())).stage(
        plan, columns
    )


def naive(study: Study, columns: Mapping[str, Value] | None = None) -> Analysis:
    """Gives the naive difference and the account of the rows."""
    return means(unadjusted(study, columns), ["y", *(columns or ())])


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


def combined(own: Account, stages: Sequence[tuple[str, Account]]) -> Account:
    """The question's account, with what each stage loses for want of its own treatment, which is named.

    A stage's arms are not the question's, so its counts are not by arm.
    """
    left_out, missing = dict(own.left_out), dict[str, Mapping[str, int]]()
    for name, stage in stages:
        for reason, counts in stage.left_out.items():
            renamed = reason.replace("the treatment", name).replace("treatment", name)
            left_out.setdefault(renamed, {"all": sum(counts.values())})
        missing |= {each: {"all": sum(counts.values())} for each, counts in stage.missing_covariates.items()}
    return replace(
        own, units=min(stage.units for _, stage in stages), left_out=left_out, missing_covariates=missing
    )

"""Whether the items of a few groups share shocks, so that they are as few as their groups."""

import numpy as np
from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.compiler.trees import column

_SUSPECT = 0.05
"""A p-value. Shocks that are missed make an interval far too short, so a suspicion is enough."""


def share_shocks(backend: Backend, rows: exp.Query) -> bool:
    """Whether the groups of a cohort differ, in their changes from step to step or in their trends, by more than
    their items do. `rows` have a `cohort`, `group`, `item`, `step` and `y`."""
    y, step, items = column("y"), column("step"), trees.columns(["cohort", "group", "item"])
    cells = trees.select(
        {"y": exp.Avg(this=y.copy())}, rows, where=[trees.is_known(y)], by=items | {"step": step}
    )
    centred = {"y": y - _mean(y, "cohort", "step"), "step": step, "since": step - _mean(step, *items)}
    table, since = backend.store(trees.select(items | centred, cells)), column("since")
    earlier = exp.Window(
        this=exp.Lag(this=y.copy()),
        partition_by=[column(name) for name in items],
        order=exp.Order(expressions=[exp.Ordered(this=step.copy())]),
    )
    changes = trees.select(items | {"step": step, "y": y - earlier}, table)
    trend = trees.ratio(trees.total(since * y), exp.Sqrt(this=trees.total(since * since)))
    trends = trees.select({"y": trend}, table, by=items)
    return any(
        _p_value(backend, values, strata) < _SUSPECT
        for values, strata in ((changes, ["cohort", "step"]), (trends, ["cohort"]))
    )


def _mean(value: exp.Expr, *by: str) -> exp.Expr:
    return exp.Window(this=exp.Avg(this=value.copy()), partition_by=[column(name) for name in by])


def _p_value(backend: Backend, values: exp.Query, strata: list[str]) -> float:
    """Of the analysis of variance of `y` between the groups of each stratum."""
    from scipy.special import fdtrc

    y, n, total = column("y"), column("n"), column("total")
    sums = {"n": trees.count(), "total": trees.total(y), "squares": trees.total(y * y)}
    groups = trees.select(sums, values, where=[trees.is_known(y)], by=trees.columns([*strata, "group"]))
    fitted = trees.total(total * total / n)
    parts = {
        "between": fitted - trees.total(total) * trees.total(total) / trees.total(n),
        "within": trees.total(column("squares")) - fitted,
        "groups": trees.count() - 1,
        "spare": trees.total(n) - trees.count(),
    }
    found = backend.fetch(trees.select(parts, groups, by=trees.columns(strata)))
    between, within, degrees, spare = (float(np.sum(found[name].to_numpy())) for name in parts)
    if not (degrees and spare and between > 0):
        return 1.0
    return float(fdtrc(degrees, spare, between / degrees / max(within / spare, 1e-12 * between)))

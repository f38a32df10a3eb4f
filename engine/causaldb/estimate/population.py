"""The response units that an effect is averaged over, and how a mean of the fitted rows becomes a mean of them."""

from dataclasses import dataclass

from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.compiler.layout import Layout
from causaldb.compiler.rollup import is_average
from causaldb.compiler.trees import column
from causaldb.estimate.diagnostics.attrition import (
    REASONS,
    UNKNOWN,
    UNLINKED,
    UNMET,
    USED,
    ByArm,
    Census,
    arm_name,
    by_arm,
)
from causaldb.estimate.result import Estimate
from causaldb.frames.frame import Sums


@dataclass(frozen=True)
class Population:
    units: int
    left_out: dict[str, ByArm]
    fitted: float
    zeros: float
    """The weights of the rows that were fitted, and of those that no treated unit reaches."""
    rows_per_unit: float = 1.0
    """For a sum."""

    def estimate(self, mean: float, variance_of_total: float, degrees: float) -> Estimate:
        share = self.fitted / (self.fitted + self.zeros)
        # How many rows have an effect of zero is a matter of chance too.
        error = (variance_of_total + mean**2 * self.zeros * share) ** 0.5 / (self.fitted + self.zeros)
        return Estimate(
            float(mean * share * self.rows_per_unit), float(error * self.rows_per_unit), float(degrees)
        )


def population(
    backend: Backend,
    layout: Layout,
    counted: Census,
    responses: trees.Source | None,
    sums: Sums,
    is_continuous: bool,
) -> Population:
    plan, fitted = layout.plan, float(sums["weight"])
    among_treated = plan.question.among_treated
    zeros = 0.0 if among_treated else counted.weights.get(UNLINKED, 0.0)
    rows = f" ({plan.outcome.owner} rows)" if plan.rollup else ""
    left_out = {
        reason + rows: counted.rows[status] for status, reason in REASONS.items() if status in counted.rows
    }
    if responses is None:
        units = int(sums["counted"]) if among_treated else counted.count(USED) + counted.count(UNLINKED)
        return Population(units, left_out, fitted, zeros)
    met = trees.is_known(column("share") + column("versus"))
    asked = trees.all_of(
        [met, *[column("arm").eq(1)] * among_treated, *[column("rows") > 0] * is_average(layout)]
    )
    reasons: dict[str, exp.Expr] = {REASONS[UNMET]: exp.not_(met)}
    if plan.unit_own is not None and not plan.peers:
        reasons[REASONS[UNKNOWN]] = exp.and_(trees.is_null(column("arm")), column("rows") > 0)
        asked = exp.and_(asked, exp.not_(reasons[REASONS[UNKNOWN]]))
    if is_average(layout):
        reasons[f"no {plan.outcome.owner} rows to average"] = exp.and_(met, column("rows").eq(0))
    counts = {f"n{at}": trees.count(trees.when(test, 1)) for at, test in enumerate(reasons.values())}
    counts |= {
        "units": trees.count(trees.when(asked, 1)),
        "rows": trees.total(trees.when(asked, column("rows"))),
    }
    found = backend.fetch(
        trees.select(counts, responses, by=None if is_continuous else trees.columns(["arm"]))
    ).to_pylist()
    for at, reason in enumerate(reasons):
        for row in (row for row in found if row[f"n{at}"]):
            left_out.setdefault(reason, by_arm(is_continuous))[arm_name(row.get("arm"), is_continuous)] += (
                row[f"n{at}"]
            )
    units, under = (sum(row[name] or 0 for row in found) for name in ("units", "rows"))
    return Population(units, left_out, fitted, zeros, 1.0 if is_average(layout) else under / units)

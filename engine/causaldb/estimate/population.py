"""The response units that a mean is taken over, and how a mean of the fitted rows becomes a mean of them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.rollup import is_average
from causaldb.compiler.trees import column
from causaldb.estimate.diagnostics.attrition import (
    REASONS,
    UNKNOWN,
    UNLINKED,
    UNMET,
    USED,
    Attrition,
    ByArm,
    arm_name,
    by_arm,
)
from causaldb.estimate.exposure import REFERENCE
from causaldb.estimate.study import Study
from causaldb.frames.frame import Sums
from causaldb.inference.influence import Influence, Known, Term, Values


@dataclass(frozen=True)
class Population:
    units: int
    left_out: dict[str, ByArm]
    fitted: float
    unlinked: float
    """The weights of the rows that were fitted, and of those that no treated unit reaches."""
    rows_per_unit: tuple[float, float] = (1.0, 0.0)
    """For a sum: their mean, and its variance."""

    def means(self, fitted: Influence, counted: Attrition, is_sampled: bool) -> Influence:
        """From terms (outcome, scenario). An unlinked row has its own outcome under every scenario."""
        if not self.unlinked and self.rows_per_unit == (1.0, 0.0):
            return fitted
        weight = self.fitted + self.unlinked
        share = self.fitted / weight
        known: dict[Term, tuple[float, float]] = {
            "share": (share, share * (1 - share) / weight),
            "rows": self.rows_per_unit,
        }
        for outcome in dict.fromkeys(term[0] for term in fitted.terms):
            if self.unlinked and (count := counted.total(f"{outcome}^0", UNLINKED)):
                mean, square = (counted.total(f"{outcome}^{power}", UNLINKED) / count for power in (1, 2))
                known["unlinked", outcome] = mean, max(square - mean * mean, 0.0) / count
        errors = Known(
            np.diag([variance * is_sampled for _, variance in known.values()]), max(self.units - 1, 2)
        )

        def pooled(v: Values) -> Mapping[Term, object]:
            others = {term: v.get(("unlinked", term[0]), v[term[0], REFERENCE]) for term in fitted.terms}
            return {
                t: v["rows"] * (v["share"] * v[t] + (1 - v["share"]) * other) for t, other in others.items()
            }

        return fitted.stack(Influence.of({term: value for term, (value, _) in known.items()}, errors)).map(
            pooled
        )


def population(study: Study, counted: Attrition, responses: trees.Source | None, sums: Sums) -> Population:
    layout, plan, among, is_continuous = study.layout, study.plan, study.among, study.coding.is_continuous
    fitted, unlinked = float(sums["weight"]), 0.0 if among else counted.total("weight", UNLINKED)
    rows = f" ({plan.outcome.owner} rows)" if plan.rollup else ""
    left_out = {
        why + rows: counted.by_arm(status=status) for status, why in REASONS.items() if counted.count(status)
    }
    if responses is None:
        units = int(sums["counted"]) if among else counted.count(USED) + counted.count(UNLINKED)
        return Population(units, left_out, fitted, unlinked)
    met = trees.is_known(column("share") + column("versus"))
    in_arm = [column("arm").eq(int(among == "TREATED"))] * (among in ("TREATED", "UNTREATED"))
    asked = trees.all_of([met, *in_arm, *[column("rows") > 0] * is_average(layout)])
    reasons: dict[str, exp.Expr] = {REASONS[UNMET]: exp.not_(met)}
    if plan.unit_own is not None and not plan.peers:
        reasons[REASONS[UNKNOWN]] = exp.and_(trees.is_null(column("arm")), column("rows") > 0)
        asked = exp.and_(asked, exp.not_(reasons[REASONS[UNKNOWN]]))
    if is_average(layout):
        reasons[f"no {plan.outcome.owner} rows to average"] = exp.and_(met, column("rows").eq(0))
    size = trees.double(trees.when(asked, column("rows")))
    counts = {f"n{at}": trees.count(trees.when(test, 1)) for at, test in enumerate(reasons.values())}
    w = trees.when(asked, column("sampled"))
    sums = {
        "weight": w,
        "rows": w * size,
        "w2": w * w,
        "w2 rows": w * w * size,
        "squares": w * w * size * size,
    }
    counts |= {"units": trees.count(size)} | {name: trees.total(value) for name, value in sums.items()}
    query = trees.select(counts, responses, by=None if is_continuous else trees.columns(["arm"]))
    found = study.backend.fetch(query).to_pylist()
    for at, reason in enumerate(reasons):
        for row in (row for row in found if row[f"n{at}"]):
            arm = arm_name(row.get("arm"), is_continuous)
            left_out.setdefault(reason, by_arm(is_continuous))[arm] += row[f"n{at}"]
    units, weight, under, *squares = (sum(row[name] or 0 for row in found) for name in ("units", *sums))
    if is_average(layout):
        return Population(units, left_out, fitted, unlinked)
    mean = under / weight
    variance = max(squares[2] - 2 * mean * squares[1] + mean * mean * squares[0], 0) / weight**2
    return Population(units, left_out, fitted, unlinked, (mean, variance))

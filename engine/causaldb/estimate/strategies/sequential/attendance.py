"""Who came to each stage, and who followed each side of the question to its end."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.embedding import Feature
from causaldb.compiler.trees import column
from causaldb.estimate.analysis import Account
from causaldb.estimate.diagnostics.attrition import REASONS, USED, Attrition, ByArm
from causaldb.estimate.strategies.sequential.windows import ENDED, Step, Windows
from causaldb.estimate.study import Study

SIDES = ("control", "treated")
_REASONS = {**REASONS, ENDED: "the event came before the course"}


@dataclass(frozen=True)
class Attendance:
    windows: Windows
    counted: Attrition
    """By the arm of the first treatment."""
    items: Mapping[str, int]
    """For each side, the treated items behind the rows that followed it and have a response."""

    @property
    def size(self) -> int:
        return self.counted.count(USED)

    @property
    def steps(self) -> list[Step]:
        """Without those at which nobody left."""
        return [
            step for step in self.windows.steps if step.decision or self.counted.total(f"left {step.place}")
        ]

    @property
    def has_arms(self) -> bool:
        return not any(each.coding.is_continuous for each in self.windows.decisions)

    @property
    def incomplete(self) -> dict[Feature, int]:
        gaps = {f: self.counted.total(f"missing {name}") for name, (_, f) in self.windows.confounders.items()}
        return {feature: round(count) for feature, count in gaps.items() if count}

    @property
    def left_out(self) -> dict[str, ByArm]:
        counted = self.counted
        return {why: counted.by_arm(status=at) for at, why in _REASONS.items() if counted.count(at)}

    def mean(self, side: str) -> float:
        """Of the response, among those who followed a side."""
        return self.counted.total(f"{side} y") / max(self.counted.total(f"{side} seen"), 1)

    def account(self) -> Account:
        counted, counts = self.counted, None
        if self.has_arms:
            counts = {side: round(counted.total(side)) for side in SIDES[::-1]}
            if counted.is_yes_no:
                counts |= {f"{side}_events": round(counted.total(f"{side} y")) for side in SIDES[::-1]}
            if "all" in self.items:
                counts |= {side: self.items[side] for side in SIDES}
        return Account(
            self.size,
            self.items.get("all", self.size),
            counts,
            self.left_out,
            missing_outcomes=counted.by_arm("lost"),
            missing_covariates=counted.missing_covariates,
            limits=counted.limits,
        )


def attendance(study: Study, windows: Windows) -> Attendance:
    rows, y, reach, end = windows.rows(study), column("y"), column("reach"), len(windows.steps)
    seen, follows = reach.eq(end), {}
    for side, name in enumerate(SIDES):
        follows[name] = trees.all_of(
            exp.or_(step.decision.follows(side), *([column(step.ended).eq(1)] if step.ended else []))
            for step in windows.steps
            if step.decision and not step.decision.coding.is_continuous
        )
    tests: dict[str, exp.Expr] = {
        "between": exp.and_(y.neq(0), y.neq(1)),
        "negative": y < 0,
        "lost": reach < end,
    }
    tests |= {f"left {step.place}": reach.eq(step.place) for step in windows.steps if step.needs}
    tests |= {
        f"missing {name}": exp.and_(trees.is_null(column(name)), reach >= place, *windows.is_open(place))
        for name, (place, _) in windows.confounders.items()
    }
    tests |= follows | {f"{side} seen": exp.and_(test, seen) for side, test in follows.items()}
    if windows.sequence.is_followed:
        tests["stayed"] = trees.is_known(column("stayed"))
        tests["dropped"] = exp.and_(trees.is_null(column("stayed")), reach < end)
    if "entry" in rows.named_selects:
        tests["entering"] = column("entry").eq(column("step") - windows.sequence.span)
    sums = {"n": trees.count()} | {name: trees.count(trees.when(test, 1)) for name, test in tests.items()}
    sums |= {f"{side} y": trees.total(trees.when(tests[f"{side} seen"], y)) for side in SIDES}
    is_continuous = windows.decisions[0].coding.is_continuous
    by = trees.columns(["status"]) | ({} if is_continuous else {"arm": column("d0")})
    cells = study.backend.fetch(trees.select(sums, rows, by=by)).to_pylist()
    counted = Attrition(cells, is_continuous, {name: f.name for name, (_, f) in windows.confounders.items()})
    items: dict[str, Any] = {side: round(counted.total(f"{side} seen")) for side in SIDES}
    if "unit" in rows.named_selects:
        chosen = {side: tests[f"{side} seen"] for side in SIDES} | {"all": exp.true()}
        distinct = {
            name: trees.count(exp.Distinct(expressions=[trees.when(test, column("unit"))]))
            for name, test in chosen.items()
        }
        (items,) = study.backend.fetch(
            trees.select(distinct, rows, where=[column("status").eq(USED)])
        ).to_pylist()
    return Attendance(windows, counted, items)

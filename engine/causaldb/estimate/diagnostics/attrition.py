"""Which rows take part in an estimate, and a count, by arm, of each kind that does not."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.compiler.exposures import treated_share
from causaldb.compiler.layout import Layout
from causaldb.compiler.rollup import sampled
from causaldb.compiler.trees import column
from causaldb.plan.route import follows_keys, moves

ByArm = dict[str, int]

USED, UNLINKED, NO_PAST, DANGLING, UNKNOWN, NO_CONTRAST, UNMET = range(7)
REASONS = {
    NO_PAST: "an earlier step is missing",
    DANGLING: "dangling or empty key",
    UNKNOWN: "missing treatment",
    NO_CONTRAST: "the treatment does not vary in its stratum",
    UNMET: "cannot meet the peer condition",
}
_MOST_UNKNOWN = 0.1
"""A row without a treatment of its own is left out if more than this share of its exposure is unknown."""


@dataclass(frozen=True)
class Attrition:
    """Sums over the rows of each status, arm and group."""

    cells: Sequence[Mapping[str, Any]]
    is_continuous: bool
    covariates: Mapping[str, str]
    """The names of those that can be missing, by column."""

    @classmethod
    def read(cls, cells: pa.Table, layout: Layout, is_continuous: bool) -> "Attrition":
        return cls(cells.to_pylist(), is_continuous, _single(layout))

    @property
    def rows(self) -> int:
        return sum(cell["n"] for cell in self.cells)

    def of(self, group: int) -> "Attrition":
        return Attrition(
            [cell for cell in self.cells if cell["group"] == group], self.is_continuous, self.covariates
        )

    def total(self, name: str, status: int = USED) -> float:
        return float(sum(cell[name] or 0 for cell in self.cells if cell["status"] == status))

    def count(self, status: int) -> int:
        return round(self.total("n", status))

    def by_arm(self, name: str = "n", status: int = USED) -> ByArm:
        return sum_by_arm((cell for cell in self.cells if cell["status"] == status), name, self.is_continuous)

    @property
    def missing_covariates(self) -> dict[str, ByArm]:
        missing = {name: f"missing {each}" for each, name in self.covariates.items()}
        return {name: self.by_arm(key) for name, key in missing.items() if self.total(key)}

    @property
    def is_yes_no(self) -> bool:
        """Whether the outcome is."""
        return not any(self.total("between", status) for status in (USED, UNLINKED))

    def unseen_side(self, outcome: str) -> int:
        """For a yes/no outcome: 1 if it is never a yes, -1 if it is never a no, and otherwise 0."""
        events, recorded = self.total("events"), self.count(USED) - self.total(f"missing {outcome}")
        return (events == 0) - (events == recorded)

    @property
    def limits(self) -> tuple[float, float]:
        """What a mean of the outcome can be."""
        is_signed = any(self.total("negative", status) for status in (USED, UNLINKED))
        return -math.inf if is_signed else 0.0, 1.0 if self.is_yes_no else math.inf


def by_arm(is_continuous: bool) -> ByArm:
    return {"all": 0} if is_continuous else {"treated": 0, "control": 0, "unknown": 0}


def sum_by_arm(cells: Iterable[Mapping[str, Any]], name: str, is_continuous: bool) -> ByArm:
    counts = by_arm(is_continuous)
    for cell in cells:
        counts[arm_name(cell.get("arm"), is_continuous)] += round(cell[name] or 0)
    return counts


def arm_name(coded: float | None, is_continuous: bool) -> str:
    return "all" if is_continuous else "treated" if coded == 1 else "control" if coded == 0 else "unknown"


def with_status(layout: Layout, exposed: exp.Select) -> exp.Select:
    """Adds each row's `status`, and the shares of peers that the question treats."""
    plan, schema, kinds = layout.plan, layout.plan.model.schema, range(len(layout.peers))
    outputs = trees.columns(exposed.named_selects)

    def summed(name: str) -> exp.Expr:
        return sum((column(f"{name}_{kind}") for kind in kinds), trees.literal(0.0))

    cases: list[tuple[exp.Expr, int]] = [(exp.not_(column("complete")), NO_PAST)]
    if plan.own is not None:
        if plan.own:
            # A hole in a link table is as unknown as an empty foreign key. Only a condition can rule a link out.
            is_conditional = any(hop.conditions for hop in moves(plan.own))
            lost = UNLINKED if is_conditional and not plan.peers else DANGLING
            cases.append((trees.is_null(column("o0")), lost))
        cases += [(trees.is_null(column("dose")), UNKNOWN), (column("v").eq(0), NO_CONTRAST)]
    else:
        for kind, found in enumerate(layout.peers):
            if found.lead and all(hop.tail for hop in found.lead) and follows_keys(schema, found.lead):
                cases.append((trees.is_null(column(layout.group(kind)[0])), DANGLING))
        cases.append((summed("n").eq(0), UNLINKED))
        cases += [(column(f"known_{k}") < column(f"total_{k}") * (1 - _MOST_UNKNOWN), UNKNOWN) for k in kinds]
        cases.append((summed("v").eq(0), NO_CONTRAST))
    if plan.rollup is None and (plan.peers or plan.question.peers):
        peers = trees.when(summed("n") > 0, summed("n") - 1, 0) if plan.takes_turns else summed("n")
        outputs["peers"] = peers
        outputs["share"] = treated_share(plan.question.peers, peers, 1)
        outputs["versus"] = treated_share(plan.question.versus, peers, 0)
        cases.insert(
            len(cases) if plan.own is not None else 1,
            (trees.is_null(outputs["share"] + outputs["versus"]), UNMET),
        )
    ifs = [exp.If(this=test, true=exp.convert(status)) for test, status in cases]
    return trees.select(outputs | {"status": exp.Case(ifs=ifs, default=exp.convert(USED))}, exposed)


def attrition(
    backend: Backend, layout: Layout, rows: trees.Source, outcomes: Sequence[str], is_continuous: bool
) -> Attrition:
    return Attrition.read(backend.fetch(tally(layout, rows, outcomes, is_continuous)), layout, is_continuous)


def tally(
    layout: Layout,
    rows: trees.Source,
    outcomes: Sequence[str],
    is_continuous: bool,
    also: Mapping[str, exp.Expr] | None = None,
) -> exp.Select:
    """The cells of an `Attrition`, with any other aggregates that are to share their pass."""
    if layout.plan.own is not None:
        dose: exp.Expr = column("arm")
    else:
        dose = trees.when(column("known_0") > 0, trees.when(column("dose_0") * 2 > column("known_0"), 1, 0))
    single = _single(layout)
    y, weight = column(outcomes[0]), column("weight") if layout.rollup else sampled(layout.rows)
    tests = {"events": y.eq(1), "between": exp.and_(y.neq(0), y.neq(1)), "negative": y < 0}
    sums = {"n": trees.count(), "weight": trees.total(weight)}
    sums |= {name: trees.count(trees.when(test, 1)) for name, test in tests.items()}
    sums |= {f"missing {name}": trees.count() - trees.count(column(name)) for name in [*outcomes, *single]}
    for name in outcomes if layout.plan.own != () else ():
        value = trees.when(column("status").eq(UNLINKED), column(name))
        powers = [trees.when(trees.is_known(value), 1), value, value * value]
        sums |= {f"{name}^{power}": trees.total(weight * each) for power, each in enumerate(powers)}
    by = trees.columns(["status", *["group"] * ("group" in layout.rows)]) | (
        {} if is_continuous else {"arm": dose}
    )
    return trees.select({**sums, **(also or {})}, rows, by=by)


def _single(layout: Layout) -> dict[str, str]:
    return {name: f.name for name, f in layout.covariates.items() if f.form in ("number", "label")}

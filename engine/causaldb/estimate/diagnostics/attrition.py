"""Which rows take part in an estimate, and a count, by arm, of each kind that does not."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.compiler.exposures import treated_share
from causaldb.compiler.layout import Layout
from causaldb.compiler.trees import column
from causaldb.plan.route import follows_keys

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
class Census:
    rows: Mapping[int, ByArm]
    weights: Mapping[int, float]
    missing_outcomes: ByArm
    missing_covariates: dict[str, ByArm]

    def count(self, status: int) -> int:
        return sum(self.rows.get(status, {}).values())


def by_arm(is_continuous: bool) -> ByArm:
    return {"all": 0} if is_continuous else {"treated": 0, "control": 0, "unknown": 0}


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
            lost = DANGLING if follows_keys(schema, plan.own) or plan.peers else UNLINKED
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
        outputs["peers"] = summed("n")
        outputs["share"] = treated_share(plan.question.peers, summed("n"), 1)
        outputs["versus"] = treated_share(plan.question.versus, summed("n"), 0)
        cases.insert(
            len(cases) if plan.own is not None else 1,
            (trees.is_null(outputs["share"] + outputs["versus"]), UNMET),
        )
    ifs = [exp.If(this=test, true=exp.convert(status)) for test, status in cases]
    return trees.select(outputs | {"status": exp.Case(ifs=ifs, default=exp.convert(USED))}, exposed)


def census(backend: Backend, layout: Layout, rows: trees.Source, is_continuous: bool) -> Census:
    if layout.plan.own is not None:
        dose: exp.Expr = column("arm")
    else:
        dose = trees.when(column("known_0") > 0, trees.when(column("dose_0") * 2 > column("known_0"), 1, 0))
    single = {name: f.name for name, f in layout.covariates.items() if f.form in ("number", "label")}
    sums = {
        "n": trees.count(),
        "weight": trees.total(column("weight") if layout.rollup else trees.literal(1.0)),
    }
    sums |= {name: trees.count() - trees.count(column(name)) for name in ["y", *single]}
    by = trees.columns(["status"]) | ({} if is_continuous else {"arm": dose})
    result = Census({}, {}, by_arm(is_continuous), {})
    counts: dict[int, ByArm] = {}
    weights: dict[int, float] = {}
    for row in backend.fetch(trees.select(sums, rows, by=by)).to_pylist():
        status, arm = row["status"], arm_name(row.get("arm"), is_continuous)
        counts.setdefault(status, by_arm(is_continuous))[arm] += row["n"]
        weights[status] = weights.get(status, 0.0) + row["weight"]
        if status == USED:
            result.missing_outcomes[arm] += row["y"]
            for name in (name for name in single if row[name]):
                result.missing_covariates.setdefault(single[name], by_arm(is_continuous))[arm] += row[name]
    missing = {
        name: result.missing_covariates[name] for name in single.values() if name in result.missing_covariates
    }
    return Census(dict(sorted(counts.items())), weights, result.missing_outcomes, missing)

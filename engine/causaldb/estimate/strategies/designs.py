"""What panels and thresholds share: the rows that they read, the count of those they cannot use, and their terms."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.embedding import Feature
from causaldb.compiler.trees import column
from causaldb.errors import DataError, ModelError
from causaldb.estimate.analysis import Account
from causaldb.estimate.diagnostics.attrition import NO_PAST, REASONS, UNKNOWN, ByArm, sum_by_arm
from causaldb.estimate.study import Study
from causaldb.estimate.treatment import OTHER
from causaldb.frames.frame import LARGEST, Floats
from causaldb.inference.intervals import UNBOUNDED
from causaldb.learn.basis import Term, matrix
from causaldb.learn.encoding import Input, encode


def refuse_options(study: Study) -> None:
    options = study.options
    unbuilt = {
        f"estimator={options.estimator!r}": options.estimator not in ("auto", "aipw", "regression"),
        "outcome_model": options.outcome_model is not None,
        "treatment_model": options.treatment_model is not None,
        'target="sample"': options.target == "sample",
    }
    for name in filter(unbuilt.get, unbuilt):
        raise ModelError(
            f"This effect goes by {study.plan.detours[0]}, which cannot take {name}. Leave that out."
        )


def is_sampled(study: Study) -> bool:
    """Whether rows have a sampling weight."""
    return "sampled" in study.layout.rows


def dosed_rows(study: Study, where: Sequence[exp.Expr]) -> exp.Select:
    """The selected rows with their `dose`, which is NULL for a level that the question does not compare.

    A row that lacks an earlier step which the rules need has no `y`.
    """
    layout, coded = study.layout, study.coding.coded
    needed = [
        trees.is_known(column(n)) for n, f in layout.covariates.items() if f.value in study.subset.needed
    ]
    dose = coded if study.coding.kind != "levels" else trees.when(coded.neq(OTHER), coded)
    shown = trees.columns(name for name in layout.rows if name not in ("raw", "selected"))
    shown["y"] = trees.when(column("complete"), column("y"))
    return trees.select(
        shown | {"dose": dose}, study.tables.rows, where=[column("selected"), *where, *needed]
    )


@dataclass(frozen=True)
class DesignAttrition:
    """Sums over the rows of each arm and `status`, and of any further grouping. Status 0 is for those in use."""

    cells: Sequence[Mapping[str, Any]]
    reasons: Sequence[str]
    covariates: Mapping[str, Feature]
    is_continuous: bool

    @property
    def used(self) -> list[Mapping[str, Any]]:
        return [cell for cell in self.cells if not cell["status"]]

    def by_arm(self, name: str = "n", status: int = 0) -> ByArm:
        return sum_by_arm((cell for cell in self.cells if cell["status"] == status), name, self.is_continuous)

    def total(self, name: str = "n") -> float:
        return float(sum(cell[name] or 0 for cell in self.used))

    @property
    def is_yes_no(self) -> bool:
        return not self.total("between")

    @property
    def naive(self) -> float:
        """The difference between the arms' means, or the plain slope."""
        n, d, y, dd, dy = (self.total(name) for name in ("w", "d", "y", "dd", "dy"))
        return (dy - d * y / n) / (dd - d * d / n) if dd > d * d / n else 0.0

    def incomplete(self, units: int) -> dict[Feature, int]:
        """Units are taken to lack a confounder as often as their rows do."""
        share = {each: self.total(f"missing {name}") / self.total() for name, each in self.covariates.items()}
        single = [f for f in share if f.covariate.role == "confounder" and f.form in ("number", "label")]
        return {each: round(share[each] * units) for each in single if share[each]}

    def account(
        self, units: int, treated_units: int, counts: Mapping[str, int] | None, lost: Mapping[str, ByArm]
    ) -> Account:
        """`lost` are the rows that the strategy itself left out."""
        left_out = {why: self.by_arm(status=at) for at, why in enumerate(self.reasons, 1)} | dict(lost)
        return Account(
            units,
            treated_units,
            counts,
            {why: counted for why, counted in left_out.items() if any(counted.values())},
            missing_covariates={
                each.name: self.by_arm(f"missing {name}")
                for name, each in self.covariates.items()
                if self.total(f"missing {name}") and each.form in ("number", "label")
            },
            limits=UNBOUNDED if self.total("negative") else (0.0, 1.0 if self.is_yes_no else UNBOUNDED[1]),
        )


def design_attrition(
    study: Study, rows: exp.Select, reasons: Mapping[str, exp.Expr], by: Iterable[str] = ()
) -> DesignAttrition:
    """`reasons` are the conditions on which a row is left out, besides a missing treatment or response."""
    y, dose, plan, covariates = column("y"), column("dose"), study.plan, study.layout.covariates
    reasons = {**reasons, REASONS[NO_PAST]: exp.not_(column("complete"))}
    reasons |= {REASONS[UNKNOWN]: trees.is_null(dose), "missing response": trees.is_null(y)}
    status = exp.Case(
        ifs=[exp.If(this=test, true=exp.convert(at)) for at, test in enumerate(reasons.values(), 1)],
        default=exp.convert(0),
    )
    marked = trees.select(trees.columns(rows.named_selects) | {"status": status}, rows)
    summed = {"y": y, "d": dose, "dd": dose * dose, "dy": dose * y}
    if is_sampled(study):
        summed = {name: value * column("sampled") for name, value in summed.items()}
    tests: dict[str, exp.Expr] = {"negative": y < 0, "between": (y * (y - 1)).neq(0)}
    tests |= {f"wild {name}": exp.Abs(this=column(name)) > trees.literal(LARGEST) for name in ("y", "dose")}
    tests |= {f"missing {name}": trees.is_null(column(name)) for name in covariates}
    sums = {"n": trees.count()} | {name: trees.total(value) for name, value in summed.items()}
    sums["w"] = trees.total(column("sampled")) if is_sampled(study) else trees.count()
    sums |= {name: trees.count(trees.when(test, 1)) for name, test in tests.items()}
    groups = trees.columns(["status", *by]) | ({} if study.coding.is_continuous else {"arm": dose})
    cells = study.backend.fetch(trees.select(sums, marked, by=groups)).to_pylist()
    found = DesignAttrition(cells, tuple(reasons), covariates, study.coding.is_continuous)
    for name, attribute in ("y", plan.outcome), ("dose", plan.treatment):
        if found.total(f"wild {name}"):
            problem = (
                "text that is not a yes or a no" if attribute.kind == "text" else "infinite or huge values"
            )
            raise DataError(
                f"{attribute} has {problem}. Mend or rescale it with ATTRIBUTE.", column=attribute.name
            )
    if not found.used:
        lost = ", ".join(why for at, why in enumerate(reasons, 1) if any(found.by_arm(status=at).values()))
        raise DataError(f"No row is left to estimate from ({lost or 'none is selected'}).", count=0)
    return found


@dataclass(frozen=True)
class Terms:
    """Covariates as the columns of a linear model, without its intercept."""

    inputs: tuple[Input, ...] = ()
    terms: tuple[Term, ...] = ()

    def __len__(self) -> int:
        return len(self.terms)

    def __call__(self, batch: pa.RecordBatch) -> Floats:
        return matrix(encode(batch, self.inputs), self.terms, len(batch))

"""Attempts to break an estimate: placebo treatments, a cause that is noise, parts of the data, negative controls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import codes, trees
from causaldb.compiler.embedding import Feature
from causaldb.compiler.exposures import matching
from causaldb.compiler.trees import column
from causaldb.compiler.values import ONE
from causaldb.display import display
from causaldb.errors import DataError
from causaldb.estimate.answer import STRATEGIES
from causaldb.estimate.conclusion import Conclusion, conclude
from causaldb.estimate.diagnostics.complete_cases import with_complete_cases
from causaldb.estimate.diagnostics.placebos import fake_treatments, marked_rows
from causaldb.estimate.result import Effect
from causaldb.estimate.rows import exposed_rows
from causaldb.estimate.strategies.sequential.dropout import as_if_none_left, with_dropout
from causaldb.estimate.study import Study
from causaldb.frames.frame import folds, integers
from causaldb.frames.reader import Tables
from causaldb.inference.dependence import Grouping, unit_labels
from causaldb.inference.estimates import across_parts, equality_p_value
from causaldb.inference.intervals import Estimate
from causaldb.plan.designs import design_of
from causaldb.plan.negative_controls import control_plan
from causaldb.plan.plan import Covariate, Plan

_SHIFTS = (0.29, 0.47, 0.71)
_PARTS = 3


@dataclass(frozen=True, repr=False)
class Attempt:
    estimates: tuple[Estimate, ...]
    passed: bool | None
    """None if the data were too few to try."""
    finding: str

    def __repr__(self) -> str:
        verdict = {True: "passed", False: "failed", None: "not made"}[self.passed]
        return f"<Attempt {verdict}: {self.finding}>"


@dataclass(frozen=True, repr=False)
class Refutation:
    """Attempts to break an answer, from `Database.refute`.

    Attributes
    ----------
    passed
        Whether no attempt broke it.
    placebo, random_cause, subsets, negative_controls
        Each attempt's ``estimates``, its ``finding``, and whether it ``passed``: None if the data were too few.
    effect, robustness
        The answer, and its `Diagnostics.robustness`.
    """

    effect: Effect
    placebo: Attempt
    random_cause: Attempt
    subsets: Attempt
    negative_controls: Attempt | None = None

    @property
    def attempts(self) -> dict[str, Attempt]:
        """Each attempt, by name."""
        names = ("placebo", "random_cause", "subsets", "negative_controls")
        return {name: attempt for name in names if (attempt := getattr(self, name))}

    @property
    def passed(self) -> bool:
        """Whether no attempt broke the answer."""
        return all(attempt.passed is not False for attempt in self.attempts.values())

    @property
    def robustness(self) -> float | None:
        """See `Diagnostics.robustness`."""
        return self.effect.diagnostics.robustness

    def to_dict(self) -> dict[str, Any]:
        """Give the result as values that JSON can hold.

        Returns
        -------
        dict
        """
        attempts = {
            name: {"passed": a.passed, "finding": a.finding, "estimates": [e.to_dict() for e in a.estimates]}
            for name, a in self.attempts.items()
        }
        whole = {"question": self.effect.question, **self.effect.overall.to_dict()}
        return {**whole, "passed": self.passed, **attempts, "robustness": self.robustness}

    def summary(self) -> str:
        """Describe the attempts, as ``print`` does.

        Returns
        -------
        str
        """
        return display().summary(self)

    def __str__(self) -> str:
        return self.summary()

    __repr__ = __str__


def refute(study: Study, negative_controls: Sequence[str] = ()) -> Refutation:
    controls = {name: control_plan(study.plan, name) for name in negative_controls}
    whole = _concluded(study)
    effect, asked, study = whole.effect(study), study, as_if_none_left(study)
    backend, tables = study.backend, study.tables

    def tried(variants: list[Study]) -> list[Conclusion] | str:
        try:
            return [_concluded(each) for each in variants]
        except DataError as refusal:
            return str(refusal)

    groupings = whole.inferred.groupings.get(study.plan.treatment.owner, ())
    if design_of(study.plan):
        is_slope = effect.route == "common slope"
        study = study.stage(effect.plan) if is_slope else study
        coarsest = min(groupings, key=lambda each: each.moments.groups, default=None)
        marked = marked_rows(study, coarsest.column if coarsest else None, _PARTS)
        fakes, called = fake_treatments(study)
        placebos = "A slope has no untreated steps for a fake start." if is_slope else tried(fakes)
    else:
        marked, called = _marked(study, groupings), "treatments moved to other units"
        units = backend.fetch(trees.select({"n": trees.count()}, tables.treated))[0][0].as_py()
        placebos = tried(
            [replace(study, tables=_shifted(backend, tables, round(units * s), units)) for s in _SHIFTS]
        )
    noisy = tried([replace(study, tables=_with_noise(marked))])
    parts = tried([replace(study, tables=marked).where(column("part").eq(part)) for part in range(_PARTS)])

    def placebo(found: list[Conclusion]) -> tuple[bool, str]:
        # Of three, two must show an effect. Fewer share the level of 5% (Bonferroni).
        level, fewest = (0.05, 2) if len(found) > 2 else (0.05 / len(found), 1)
        alarms = sum(each.estimates["overall"].p_value < level for each in found)
        return alarms < fewest, f"{alarms} of {len(found)} {called} show an effect."

    def random_cause(found: list[Conclusion]) -> tuple[bool, str]:
        moved = abs(found[0].estimates["overall"].estimate - effect.estimate) / (effect.std_error + 1e-12)
        return moved < 0.5, f"Adjusting for noise moves the estimate by {moved:.2f} standard errors."

    def subsets(found: list[Conclusion]) -> tuple[bool, str]:
        parts = [each.inferred for each in found]
        p_value = equality_p_value(whole.inferred, parts, across_parts(whole.inferred, parts)) or 0.0
        return p_value > 0.01, f"Thirds of the data, in whole clusters, differ with p = {p_value:.2f}."

    attempts = [
        Attempt((), None, found)
        if isinstance(found, str)
        else Attempt(tuple(f.estimates["overall"] for f in found), *judge(found))
        for found, judge in ((placebos, placebo), (noisy, random_cause), (parts, subsets))
    ]
    return Refutation(effect, *attempts, *[_negative_controls(asked, controls)] if controls else ())


def _concluded(study: Study) -> Conclusion:
    return conclude(with_complete_cases(partial(with_dropout, STRATEGIES[study.plan.route]), study))


def _negative_controls(study: Study, plans: Mapping[str, Plan]) -> Attempt:
    """Fails if any shows an effect, at 5% over them all (Bonferroni)."""
    estimates, findings = {}, []
    for name, plan in plans.items():
        try:
            estimates[name] = _concluded(study.stage(plan)).estimates["overall"]
        except DataError as refusal:
            findings.append(f"{name} was not tried: {refusal}")
    alarms = [name for name, each in estimates.items() if each.p_value < 0.05 / len(estimates)]
    if alarms:
        findings.insert(0, f"The treatment seems to affect {', '.join(alarms)}, so some confounding is left.")
    elif estimates:
        findings.insert(0, f"The treatment shows no effect on {', '.join(estimates)}.")
    return Attempt(tuple(estimates.values()), not alarms if estimates else None, " ".join(findings))


def _shifted(backend: Backend, tables: Tables, by: int, units: int) -> Tables:
    """Each unit gets the treatment of the one `by` places on, in an order that keeps clusters and runs together."""
    layout = tables.layout
    names = list(backend.columns(trees.select(None, tables.treated)))
    ranked = sorted(layout.clusters, key=lambda name: layout.clusters[name].ordered)
    values = [*map(column, ranked), codes.scattered(column("code")), column("raw")]
    order = exp.Order(expressions=[exp.Ordered(this=value) for value in values])
    place = exp.Window(this=exp.RowNumber(), order=order)
    placed = backend.store(trees.select(trees.columns(names) | {"place": place}, tables.treated))
    other = trees.join(placed, "b", [((column("place", "a") + by) % units + 1).eq(column("place", "b"))])
    moved = backend.store(
        trees.select(trees.columns(names, "a") | {"raw": column("raw", "b")}, placed, "a", joins=[other])
    )
    return replace(tables, treated=moved, rows=moved if tables.rows is tables.treated else tables.rows)


def _marked(study: Study, groupings: Sequence[Grouping]) -> Tables:
    """With a column of `noise`, and the `part` that each row's treated unit or its cluster falls in."""
    backend, tables, layout, seed = study.backend, study.tables, study.layout, study.options.random_state

    def marked(table: trees.Source, clustered: bool) -> exp.Table:
        labels = unit_labels(groupings if clustered else [])

        def mark(batch: pa.RecordBatch) -> pa.RecordBatch:
            noise = folds(integers(batch, "code"), 2**20, seed + 1) / 2**20
            added = {"noise": noise, "part": folds(labels(batch), _PARTS, seed + 2)}
            return pa.record_batch(dict(zip(batch.schema.names, batch.columns, strict=True)) | added)

        shown = trees.columns(backend.columns(trees.select(None, table)))
        if clustered and any(grouping.column == "stratum" for grouping in groupings):
            shown["stratum"] = exposed_rows(study).units.stratum
        return backend.transform(trees.select(shown, table), mark)

    treated = marked(tables.treated, True)
    if tables.rows is tables.treated:
        return replace(tables, treated=treated, rows=treated)
    if layout.plan.own is None:
        return replace(tables, treated=treated, rows=marked(tables.rows, False))
    own = trees.join(treated, "u", matching(layout.key("o"), "r", layout.key("t"), "u"), "LEFT")
    shown = trees.columns(layout.rows, "r") | trees.columns(["noise", "part"], "u")
    return replace(
        tables, treated=treated, rows=backend.store(trees.select(shown, tables.rows, "r", joins=[own]))
    )


def _with_noise(tables: Tables) -> Tables:
    layout = tables.layout
    feature = {"noise": Feature("noise", ONE, Covariate((), None, "confounder"), "number")}
    noisy = replace(
        layout,
        treated={**layout.treated, "noise": ONE},
        rows={**layout.rows, "noise": ONE},
        causes={**layout.causes, **feature},
        covariates={**layout.covariates, **feature},
    )
    return replace(tables, layout=noisy)

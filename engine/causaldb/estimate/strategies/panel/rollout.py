"""When each item began its treatment, and the level at which that was decided."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.exposures import matching
from causaldb.compiler.trees import column
from causaldb.errors import DataError
from causaldb.estimate import scoring
from causaldb.estimate.diagnostics.attrition import REASONS, UNKNOWN
from causaldb.estimate.strategies.panel.rows import PanelRows, as_one_unit
from causaldb.estimate.strategies.panel.shocks import share_shocks
from causaldb.estimate.strategies.panel.switches import refuse_switching_off
from causaldb.estimate.study import Study
from causaldb.frames.frame import Floats, Integers
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.model.tokens import quote


@dataclass(frozen=True)
class Rollout:
    """Steps are numbered from 0, and one past the last stands for never. Units are those of the `level`."""

    rows: PanelRows
    units: trees.Source
    """A row for each, with its `start`, its `reach` (by its own treatment or a peer's) and its `first` step."""
    level: str | None
    """The column of the grouping that is treated as a whole, if the treated units are not each on their own."""
    labels: tuple[str, ...]
    """The columns of the groupings that say when an item began, and no more."""
    starts: Integers
    reaches: Integers
    sizes: Integers
    usable: Integers
    """For each start and reach: how many units have it, and how many of those are asked about and seen before."""
    bases: Integers
    """The steps that may be some item's last before treatment reached it."""
    items: int
    size: int
    """The number of rows."""
    counts: dict[str, int]
    """The items that carry the treatment, by whether they ever have it."""

    @property
    def never(self) -> int:
        return len(self.rows.steps)

    @property
    def treated(self) -> int:
        return int(self.usable[self.starts < self.never].sum())

    @property
    def is_one_cohort(self) -> bool:
        return len(set(self.reaches)) == 1 and self.treated > 0

    def called(self, study: Study) -> str:
        """What a unit is."""
        return study.layout.clusters[self.level].name if self.level else study.plan.treatment.owner

    def advice(self, study: Study) -> str:
        """What to add to a refusal for too few units."""
        unknown = self.rows.attrition.by_arm(status=self.rows.attrition.reasons.index(REASONS[UNKNOWN]) + 1)
        if count := sum(unknown.values()):
            name = quote(study.plan.treatment.name)
            return f" {name} is unknown in {count:,} rows. If that means untreated, ask about coalesce({name}, false)."
        if self.has_few_groups(study):
            return f" To take the {study.plan.outcome.owner} rows under them as independent, pass cluster=[]."
        return as_one_unit(study, self.level)

    def has_few_groups(self, study: Study) -> bool:
        """Whether the treated units are parents, too few for an interval from their spread or from placebos."""
        never = self.sizes[self.reaches == self.never].sum()
        is_parent = study.plan.outcome.owner != study.plan.treatment.owner
        return bool(is_parent and self.treated < FEWEST_UNITS and never < max(FEWEST_UNITS, self.treated + 2))

    def untouched(self) -> Floats:
        """At each step, how many units treatment has yet to reach."""
        reached = np.cumsum(np.bincount(self.reaches, self.sizes, self.never + 1))
        return np.asarray(self.sizes.sum() - reached, np.float64)


def rollout(study: Study, rows: PanelRows) -> Rollout:
    backend, step, dose, is_seen = study.backend, column("step"), column("dose"), trees.is_known(column("y"))
    clusters = scoring.dependence(study).offered
    firsts = {"start": dose.eq(1), "reach": rows.is_reached, "first": is_seen}
    lasts = {
        "off": dose.eq(0),
        "base": exp.and_(is_seen, exp.not_(trees.coalesce(rows.is_reached, exp.false()))),
    }
    lasts["asked"] = exp.and_(column("asked"), dose.eq(1), is_seen)

    def merged(values: dict[str, exp.Expr], rest: list[str]) -> dict[str, exp.Expr]:
        ends = {name: (exp.Min if name in firsts else exp.Max)(this=value) for name, value in values.items()}
        return ends | {name: exp.Max(this=column(name)) for name in rest}

    marks = {name: trees.when(test, step) for name, test in (firsts | lasts).items()}
    kept = [*clusters, *(f"{name}_name" for name in clusters), "unit"]
    items: trees.Source = backend.store(
        trees.select(merged(marks, kept) | {"n": trees.count()}, rows.query, by=trees.columns(rows.items))
    )
    sums = {"items": trees.count(), "n": trees.total(column("n"))}
    sums["late"] = trees.count(trees.when(column("base") > column("reach"), 1))
    by_base = backend.fetch(
        trees.select(sums, items, by={"base": trees.when(trees.is_known(column("reach")), column("base"))})
    )
    units = items
    if rows.is_nested:
        units = backend.store(
            trees.select(merged(trees.columns(marks), kept), items, by=trees.columns(rows.units))
        )
    cohorts = _cohorts(study, units)
    if any(cohorts["off"]):
        refuse_switching_off(study, rows)
    treated = sum(n for n, start in zip(cohorts["n"], cohorts["start"], strict=True) if start is not None)
    counts = {"treated": treated, "control": sum(cohorts["n"]) - treated}
    wholes = _treated_as_wholes(study, units, treated)
    # A column with hardly more values than there are cohorts may only name those. Shared shocks show otherwise.
    starts = len(set(cohorts["start"]))
    labels = tuple(
        name
        for name, groups in wholes.items()
        if groups < starts + FEWEST_UNITS
        and not clusters[name].declared
        and not (groups > starts and _share_shocks(study, rows, units, name))
    )
    level = min((name for name in wholes if name not in labels), key=wholes.__getitem__, default=None)
    if level:
        outputs = merged(trees.columns(marks), [f"{level}_name"])
        units = backend.store(trees.select(outputs, units, by=trees.columns([level])))
        cohorts = _cohorts(study, units)

    def numbered(steps: list[float | None]) -> Integers:
        return np.searchsorted(rows.steps, [np.inf if each is None else each for each in steps])

    bases = numbered([each for each in by_base["base"].to_pylist() if each is not None])
    found = Rollout(
        rows,
        units,
        level,
        labels,
        numbered(cohorts["start"]),
        numbered(cohorts["reach"]),
        np.array(cohorts["n"]),
        np.array(cohorts["usable"]),
        np.arange(len(rows.steps) - 1) if any(by_base["late"].to_pylist()) else np.sort(bases),
        sum(by_base["items"].to_pylist()),
        round(sum(by_base["n"].to_pylist())),
        counts,
    )
    if not found.treated:
        problem = "is untreated, or has no response while it is treated"
        if any(cohorts["asked"]):
            problem = "is treated from its first step" + ", or has a treated peer by then" * bool(rows.peers)
        raise DataError(
            f"Every {study.plan.treatment.owner} that could show the effect {problem}. A panel needs some that are "
            "seen both before and after treatment begins.",
            column=study.plan.treatment.name,
            count=0,
        )
    return found


def is_usable() -> exp.Expr:
    """Of a row of `Rollout.units`."""
    return exp.and_(column("first") < column("reach"), trees.is_known(column("asked")))


def _cohorts(study: Study, units: trees.Source) -> Any:
    tests = {"usable": is_usable(), "off": column("off") > column("start")}
    tests["asked"] = trees.is_known(column("asked"))
    counts = {"n": trees.count()} | {name: trees.count(trees.when(test, 1)) for name, test in tests.items()}
    return study.backend.fetch(trees.select(counts, units, by=trees.columns(["start", "reach"]))).to_pydict()


def _treated_as_wholes(study: Study, units: trees.Source, treated: int) -> dict[str, int]:
    """The groupings whose units all begin together, and how many groups each has."""
    found: dict[str, int] = {}
    for name in scoring.dependence(study).offered:
        start = column("start")
        # A unit that was gone before its group began says nothing against it.
        ends = {"start": exp.Min(this=start), "off": exp.Max(this=column("off"))}
        groups = trees.select(ends, units, by=trees.columns([name]))
        tests = {
            "mixed": exp.or_(column("off") >= start, trees.is_null(column(name))),
            "treated": trees.is_known(start),
        }
        counts = {"n": trees.count()} | {n: trees.count(trees.when(test, 1)) for n, test in tests.items()}
        n, mixed, treated_groups = study.backend.fetch(trees.select(counts, groups)).to_pylist()[0].values()
        if not mixed and treated_groups < treated:
            found[name] = n
    return found


def _share_shocks(study: Study, rows: PanelRows, units: trees.Source, grouping: str) -> bool:
    starts = trees.select({"cohort": exp.Min(this=column("start"))}, units, by=trees.columns([grouping]))
    shown = trees.columns(["item", "step", "y"], "s") | {"group": column(grouping, "s")}
    join = trees.join(starts, "g", matching([grouping], "s", [grouping], "g"))
    shown["cohort"] = column("cohort", "g")
    return share_shocks(study.backend, trees.select(shown, rows.query, joins=[join]))

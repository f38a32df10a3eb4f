"""Treatments that their confounders decide outright: by a threshold, or by a start that differs from item to item.

No adjustment has any overlap there, and the design that does work rests on an assumption that the user must state.
Any few rows can rule these out, so most questions need no pass over the rest.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.trees import column
from causaldb.errors import DataError
from causaldb.estimate.study import Study
from causaldb.frames.frame import Floats
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.model.schema import Attribute
from causaldb.plan.advice import as_panel, near
from causaldb.plan.time_zero import made_of

_FIRST_ROWS = 2000
_FEWEST_VALUES = 6
"""A discontinuity needs three on each side."""


def refuse_other_designs(study: Study) -> None:
    layout, plan, tables = study.layout, study.plan, study.tables
    if plan.route != "adjustment" or study.coding.kind != "arms" or plan.question.clauses:
        return
    features = {**(layout.covariates if tables.treated is tables.rows else {}), **layout.causes}
    single = {
        n: f.covariate.attribute
        for n, f in features.items()
        if f.form in ("number", "label") and f.covariate.attribute
    }
    # Of the two columns in `year >= first_year`, the second stands for the item.
    parts = made_of(plan.model, plan.treatment)
    units: dict[str, Attribute | None] = {
        n: a
        for n, a in single.items()
        if (features[n].form == "label" or a in parts) and not features[n].covariate.route
    }
    units |= {"parent": None} if plan.within else {}
    if not single:
        return
    selected = [column("selected")] * (tables.treated is tables.rows)
    shown = trees.columns([*single, *units]) | {"dose": study.coding.coded}
    rows = trees.select(shown, tables.treated, where=[trees.is_known(study.coding.coded), *selected])
    first = study.backend.fetch(rows.limit(_FIRST_ROWS))
    if not len(first):
        return
    dose = first["dose"].to_numpy()
    ranks = {name: _ranks(first[name]) for name in shown}
    everyone = np.zeros(len(dose))
    numbers = [
        n
        for n, f in layout.causes.items()
        if f.form == "number" and n in single and single[n].kind in ("integer", "real")
    ]
    suspects = [n for n in numbers if any(_only_rises(everyone, sign * ranks[n], dose) for sign in (1, -1))]
    for unit, attribute in units.items():
        times = {n: a for n, a in single.items() if n != unit and not features[n].covariate.route}
        if times := {n: a for n, a in times.items() if _only_rises(ranks[unit], ranks[n], dose)}:
            _refuse_rollout(study, rows, unit, attribute, times)
    if suspects and not study.options.extrapolate:
        _refuse_threshold(study, rows, {name: single[name] for name in suspects})


def _ranks(values: pa.ChunkedArray) -> Floats:
    ranks = pc.rank(
        values.cast(pa.string()) if pa.types.is_dictionary(values.type) else values, tiebreaker="dense"
    )
    return np.where(values.is_null(), np.nan, ranks.to_numpy().astype(np.float64))


def _only_rises(unit: Floats, time: Floats, dose: Floats) -> bool:
    """Whether, within each unit, every treated row is later than every untreated one."""
    order = np.lexsort((-dose, time, unit))
    order = order[~np.isnan(time[order])]
    return not ((np.diff(unit[order]) == 0) & (np.diff(dose[order]) < 0)).any()


def _ends(name: str, arm: int) -> tuple[exp.Expr, exp.Expr]:
    value = trees.when(column("dose").eq(arm), column(name))
    return exp.Min(this=value), exp.Max(this=value.copy())


def _distinct(name: str) -> exp.Expr:
    return trees.count(exp.Distinct(expressions=[column(name)]))


def _refuse_threshold(study: Study, rows: exp.Select, suspects: Mapping[str, Attribute]) -> None:
    ends = {
        f"{n} {arm} {at}": end for n in suspects for arm in (0, 1) for at, end in enumerate(_ends(n, arm))
    }
    (found,) = study.backend.fetch(trees.select(ends, rows)).to_pylist()
    for name, attribute in suspects.items():
        arms: list[Any] = [(found[f"{name} {arm} 0"], found[f"{name} {arm} 1"]) for arm in (0, 1)]
        if (None, None) in arms or not min(arms)[1] < max(arms)[0]:
            continue
        counts = {"values": _distinct(name), "treated": trees.total(column("dose")), "n": trees.count()}
        values, treated, size = study.backend.fetch(trees.select(counts, rows)).to_pylist()[0].values()
        if values >= _FEWEST_VALUES and min(treated, size - treated) >= FEWEST_UNITS:
            cutoff, treatment = _roundest(min(arms)[1], max(arms)[0]), study.plan.treatment
            raise DataError(
                f"There is no overlap: {treatment.name} is decided by whether {attribute.name} reaches {cutoff:.15g}, "
                f"so no treated and untreated units are alike in it. For the effect at that threshold, ask: "
                f"{near(study.plan.model, study.plan.question, attribute, cutoff)}",
                column=treatment.name,
            )


def _roundest(below: float, above: float) -> float:
    """The number with the fewest digits that is over `below`, and no more than `above`."""
    for digits in range(-math.ceil(math.log10(max(abs(below), abs(above)))) - 1, 17):
        for rounded in round(above, digits), round(below, digits):
            if below < rounded <= above:
                return rounded + 0.0
    return above


def _refuse_rollout(
    study: Study, rows: exp.Select, unit: str, key: Attribute | None, times: Mapping[str, Attribute]
) -> None:
    treated, size = trees.total(column("dose")), trees.count()
    each: dict[str, exp.Expr] = {f"rises {name}": _ends(name, 0)[1] < _ends(name, 1)[0] for name in times}
    each["pairs"] = exp.Least(this=treated, expressions=[size - treated], ignore_nulls=True)
    sums = {name: trees.count(trees.when(exp.not_(column(f"rises {name}")), 1)) for name in times}
    by_unit = trees.select(each, rows, by=trees.columns([unit]))
    (found,) = study.backend.fetch(
        trees.select(sums | {"pairs": trees.total(column("pairs"))}, by_unit)
    ).to_pylist()
    # So many treated rows would all come after their item's untreated ones less than once in a thousand.
    for name in (name for name in times if not found[name] and found["pairs"] >= 10):
        cells = trees.select(
            {"n": size, "dose": exp.Max(this=column("dose"))}, rows, by=trees.columns([unit, name])
        )
        steps = trees.select(
            {"n": size, "most": exp.Max(this=column("n")), "treated": treated},
            cells,
            by=trees.columns([name]),
        )
        is_mixed = exp.and_(column("treated") > 0, column("treated") < column("n"))
        counts = {"mixed": trees.count(trees.when(is_mixed, 1)), "most": exp.Max(this=column("most"))}
        mixed, most = study.backend.fetch(trees.select(counts, steps)).to_pylist()[0].values()
        if mixed:
            plan, time = study.plan, times[name]
            item = key.name if key else plan.within and plan.within.name
            raise DataError(
                f"There is no overlap: within each {item}, {plan.treatment.name} switches on at some {time.name} and "
                "stays on. Adjusting for both would compare late starters with early ones, and can get even the sign "
                f"wrong. If what sets one {item} apart adds the same to {plan.question.response.name} at every "
                f"{time.name} (parallel trends), say so. {as_panel(plan, key, time, is_repeated=most > 1)}",
                column=plan.treatment.name,
            )

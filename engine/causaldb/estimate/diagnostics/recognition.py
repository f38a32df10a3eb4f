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
from causaldb.compiler.values import text_as_number
from causaldb.errors import DataError
from causaldb.estimate.study import Study
from causaldb.frames.frame import Floats
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.model.schema import Attribute
from causaldb.plan.advice import as_panel
from causaldb.plan.rewording import near
from causaldb.plan.time_zero import made_of

_FIRST_ROWS = 2000
_FEWEST_VALUES = 6
"""A discontinuity needs three on each side."""
_POPULATIONS = {"AMONG UNTREATED", "AMONG OVERLAP"}
_EXCEPTIONS = 0.05
"""A roll-out stays one if so many items go back, for each that goes forward."""


def refuse_other_designs(study: Study) -> None:
    layout, plan, tables = study.layout, study.plan, study.tables
    is_two_valued = study.coding.kind == "arms" or (study.coding.kind == "shift" and study.coding.values == 2)
    if plan.route != "adjustment" or not is_two_valued or set(plan.question.clauses) - _POPULATIONS:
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
    # A yes/no may be the group of a two by two, whose slope is the right one if the user asks to extrapolate.
    groups = {} if study.options.extrapolate else {n: a for n, a in single.items() if n not in units}
    units |= {"parent": None} if plan.within else {}
    if not single:
        return
    selected = [column("selected")] * (tables.treated is tables.rows)
    dose, levels = study.coding.coded, None
    if study.coding.is_continuous:
        ends = {"low": exp.Min(this=dose.copy()), "high": exp.Max(this=dose.copy())}
        levels = tuple(study.backend.fetch(trees.select(ends, tables.treated)).to_pylist()[0].values())
        dose = trees.double(trees.when(dose > trees.literal(levels[0]), 1, 0))
    shown = trees.columns([*single, *units]) | {"dose": dose}
    shown |= {f"{n} in time": text_as_number(column(n)) for n, a in single.items() if a.kind == "text"}
    rows = trees.select(shown, tables.treated, where=[trees.is_known(study.coding.coded), *selected])
    first = study.backend.fetch(rows.limit(_FIRST_ROWS))
    if not len(first):
        return
    doses = first["dose"].to_numpy()
    ranks = {name: _ranks(first[name]) for name in shown}
    # Times that are stored as text go in the order of the numbers or dates that they spell.
    spelled = {n for n in single if f"{n} in time" in shown and not first[f"{n} in time"].null_count}
    clocks = {f"{n} in time" if n in spelled else n: (n, a) for n, a in single.items()}
    everyone = np.zeros(len(doses))
    numbers = [
        n
        for n, f in layout.causes.items()
        if f.form == "number" and n in single and single[n].kind in ("integer", "real")
    ]
    suspects = [n for n in numbers if not all(_moves(everyone, ranks[n], doses))]
    units |= {n: a for n, a in groups.items() if not features[n].covariate.route and len(set(ranks[n])) == 2}
    for unit, attribute in units.items():
        times = {
            clock: time
            for clock, (name, time) in clocks.items()
            if name != unit
            and not features[name].covariate.route
            and _is_one_way(*_moves(ranks[unit], ranks[clock], doses), 4 * _EXCEPTIONS)
        }
        if times:
            _refuse_rollout(study, rows, unit, attribute, times, levels)
    if suspects and not study.options.extrapolate:
        _refuse_threshold(study, rows, {name: single[name] for name in suspects})


def _ranks(values: pa.ChunkedArray) -> Floats:
    ranks = pc.rank(
        values.cast(pa.string()) if pa.types.is_dictionary(values.type) else values, tiebreaker="dense"
    )
    return np.where(values.is_null(), np.nan, ranks.to_numpy().astype(np.float64))


def _moves(unit: Floats, time: Floats, dose: Floats) -> tuple[int, int]:
    """How many units have a treated row no earlier than an untreated one, and how many the reverse."""
    counts = []
    for sign in 1, -1:
        order = np.lexsort((sign * dose, time, unit))
        order = order[~np.isnan(time[order])]
        is_move = (np.diff(unit[order]) == 0) & (sign * np.diff(dose[order]) > 0)
        counts.append(len(np.unique(unit[order][1:][is_move])))
    return counts[0], counts[1]


def _is_one_way(on: int, off: int, allowed: float = _EXCEPTIONS) -> bool:
    return min(on, off) <= allowed * max(on, off)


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
            cutoff, treatment = roundest(min(arms)[1], max(arms)[0]), study.plan.treatment
            raise DataError(
                f"There is no overlap: {treatment.name} is decided by whether {attribute.name} reaches {cutoff:.15g}, "
                f"so no treated and untreated units are alike in it. For the effect at that threshold, ask: "
                f"{near(study.plan.model, study.plan.question, attribute, cutoff)}",
                column=treatment.name,
            )


def roundest(below: float, above: float) -> float:
    """The number with the fewest digits that is over `below`, and no more than `above`."""
    for digits in range(-math.ceil(math.log10(max(abs(below), abs(above)))) - 1, 17):
        for rounded in round(above, digits), round(below, digits):
            if below < rounded <= above:
                return rounded + 0.0
    return above


def _refuse_rollout(
    study: Study,
    rows: exp.Select,
    unit: str,
    key: Attribute | None,
    times: Mapping[str, Attribute],
    levels: tuple[Any, ...] | None,
) -> None:
    """`levels` are the two values of a treatment that is an amount."""
    treated, size, plan = trees.total(column("dose")), trees.count(), study.plan
    each: dict[str, exp.Expr] = {
        f"{arm} {name}": _ends(name, 1 - arm)[0] <= _ends(name, arm)[1] for name in times for arm in (0, 1)
    }
    sums = {name: trees.count(trees.when(column(name), 1)) for name in each}
    each["pairs"] = exp.Least(this=treated, expressions=[size - treated], ignore_nulls=True)
    sums |= {"pairs": trees.total(column("pairs")), "units": size}
    by_unit = trees.select(each, rows, by=trees.columns([unit]))
    (found,) = study.backend.fetch(trees.select(sums, by_unit)).to_pylist()
    # So many treated rows would all come after their item's untreated ones less than once in a thousand.
    for name in (n for n in times if _is_one_way(found[f"1 {n}"], found[f"0 {n}"]) and found["pairs"] >= 10):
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
            time, is_rising = times[name], found[f"1 {name}"] > found[f"0 {name}"]
            moved = levels if is_rising else (levels or plan.question.levels or (0, 1))[::-1]
            item = key.name if key else plan.within and plan.within.name
            is_few = most > 1 and found["units"] <= FEWEST_UNITS
            few = f"So few values of {item} give an interval only if the rows are independent: pass cluster=[]. "
            raise DataError(
                f"There is no overlap: within each {item}, {plan.treatment.name} switches at some {time.name} and "
                "stays so. Adjusting for both would compare late starters with early ones, and can get even the sign "
                f"wrong. If what sets one {item} apart adds the same to {plan.question.response.name} at every "
                f"{time.name} (parallel trends), say so. {few * is_few}"
                + as_panel(plan, key, time, most > 1, moved, found["units"] == 2),
                column=plan.treatment.name,
            )

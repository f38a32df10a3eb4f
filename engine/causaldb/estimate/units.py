"""The treated units of one analysis: those that reach its rows, with their treatment coded and their strata."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

import pyarrow.compute as pc
from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import codes, trees
from causaldb.compiler.embedding import Feature
from causaldb.compiler.exposures import matching, reached_units
from causaldb.compiler.layout import Layout
from causaldb.compiler.trees import column
from causaldb.compiler.values import Value
from causaldb.errors import DataError
from causaldb.estimate.diagnostics.attrition import Attrition, tally, with_status
from causaldb.estimate.treatment import Coding
from causaldb.frames.frame import DRAWN, Frame, drawing, sampled
from causaldb.frames.reader import Tables
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.learn.encoding import MAX_LABELS
from causaldb.model.schema import Kind

_MANY_LABELS, _FEWEST_PER_LABEL = 100, 10
_MANY_PERIODS = 40


@dataclass(frozen=True)
class Units:
    rows: Frame
    layout: Layout
    """Without the covariates that strata stand in for."""
    known: int
    strata: int
    within: tuple[str, ...]
    """What the strata are made of."""
    stratum: exp.Expr
    """A unit's stratum, from its columns."""
    incomplete: dict[Feature, int]
    """Confounders with missing values, and how many units lack each."""
    unmatched: tuple[str, ...]
    """Confounders that are sets, and have no value for any unit."""
    attrition: Attrition | None
    """Where it does not depend on the treatment model, and so was counted in the same pass."""


def treated_units(
    backend: Backend,
    tables: Tables,
    rows: exp.Select,
    where: Sequence[exp.Expr],
    coding: Coding,
    needed: Container[Value],
    seed: int,
    outcomes: Sequence[str] = (),
) -> Units:
    """A unit that lacks any of the `needed` confounders counts as one whose treatment is unknown."""
    layout, plan = tables.layout, tables.layout.plan
    query = _reached(
        backend, tables, rows, where, coding, [n for n, f in layout.causes.items() if f.value in needed]
    )
    coded, causes = column("coded"), layout.causes
    labels = [name for name, feature in causes.items() if feature.form == "label"]
    single = [name for name, feature in causes.items() if feature.form in ("number", "label")]
    sets = {f.covariate: name for name, f in reversed(list(causes.items())) if f.form == "summary"}
    counts = {"n": trees.count(), "known": trees.count(coded), "recorded": trees.count(column("arm"))}
    counts |= {f"arm{arm}": trees.count(trees.when(coded.eq(arm), 1)) for arm in (0, 1)}
    counts |= {f"gaps {name}": trees.count(trees.when(trees.is_null(column(name)), coded)) for name in single}
    counts |= {f"filled {name}": trees.count(column(name)) for name in sets.values()}
    unstratified = trees.select(
        trees.columns(query.named_selects) | {"stratum": trees.bigint(exp.convert(0))}, query
    )
    counted, lists = None, None
    if layout.shared and outcomes:
        drawn = {} if where or plan.within else drawing(unstratified, tables.at_least, seed)
        every = exp.Subquery(this=with_status(layout, as_rows(unstratified)))
        cells = backend.fetch(tally(layout, every, outcomes, coding.is_continuous, {**counts, **drawn}))
        counted = Attrition.read(cells.drop_columns(list(drawn)), layout, coding.is_continuous)
        found = {name: sum(cell[name] for cell in counted.cells) for name in counts}
        lists = cells.column(DRAWN) if drawn and found["n"] >= tables.at_least else None
    else:
        (found,) = backend.fetch(trees.select(counts, query)).to_pylist()
    refuse_few(layout, found, coding)
    empty = [causes[name] for name in single if found[f"gaps {name}"] == found["known"]]
    for name in (feature.name for feature in empty if feature.covariate.role != "size"):
        raise DataError(
            f"{name} must be adjusted for, and is empty in every row here. Fill it in, or declare it LATENT to look "
            "for another route.",
            column=name,
            count=found["known"],
        )

    frame = (
        sampled(backend, unstratified, found["n"], seed, lists=lists) if labels or not plan.within else None
    )
    sizes = {name: pc.count_distinct(frame.sample.column(name)).as_py() for name in labels if frame}
    absorbed = _absorbed(backend, layout, query, sizes, found["n"])
    parts = [(column(name), kind) for name, kind in absorbed.items()]
    parts += [(column("parent"), "integer")] * bool(plan.within)
    stratum = codes.code(parts) if parts else trees.bigint(exp.convert(0))
    if plan.within:
        # A unit with no parent shares its latent cause with nobody.
        stratum = trees.when(trees.is_known(column("parent")), stratum, -1 - column("code"))
    query = trees.select(trees.columns(query.named_selects) | {"stratum": stratum}, query)
    strata = (
        backend.fetch(trees.select({"n": _distinct(column("stratum"))}, query))[0][0].as_py() if parts else 0
    )
    within = (*(causes[name].name for name in absorbed), *([plan.within.name] if plan.within else []))
    gaps = {causes[name]: found[f"gaps {name}"] for name in single if found[f"gaps {name}"]}
    return Units(
        frame if frame and not parts else sampled(backend, query, found["n"], seed, strata),
        layout.without(list(absorbed)),
        found["known"],
        strata,
        within,
        stratum,
        gaps,
        tuple(each.describe(plan.model.schema) for each, name in sets.items() if not found[f"filled {name}"]),
        None if parts else counted,
    )


def as_rows(units: exp.Query) -> exp.Select:
    """Units that are their own rows, with the columns that a row's status is told from."""
    return trees.select(
        trees.columns(units.named_selects) | {"dose": column("coded"), "v": exp.convert(1)}, units
    )


def _reached(
    backend: Backend,
    tables: Tables,
    rows: exp.Select,
    where: Sequence[exp.Expr],
    coding: Coding,
    needed: Sequence[str],
) -> exp.Select:
    """The units that bear on some of the rows, with their `arm`, and the same as `coded` where it is usable."""
    layout, plan = tables.layout, tables.layout.plan
    usable = trees.all_of([column("has_past"), *(trees.is_known(column(name)) for name in needed)])
    names = [*layout.treated, *(layout.rows if layout.shared else layout.memberships)]
    outputs = trees.columns(name for name in names if name not in ("raw", "has_past", "selected"))
    outputs |= {"arm": coding.coded, "coded": trees.when(usable, coding.coded)}
    if layout.shared:
        return trees.select(outputs, tables.treated, where=[column("selected"), *where])
    if plan.own == () and not (where or plan.question.selections or plan.rollup):
        return trees.select(outputs, tables.treated)
    key = layout.key("t")
    reached = trees.join(reached_units(layout, rows, tables.listed), "r", matching(key, "s", key, "r"))
    outputs |= trees.columns(key, "s") | {"load": column("load", "r")}
    stored = backend.store(trees.select(outputs, tables.treated, joins=[reached]))
    return trees.select(trees.columns(outputs), stored)


def _absorbed(
    backend: Backend, layout: Layout, units: exp.Select, labels: Mapping[str, int], size: int
) -> dict[str, Kind | None]:
    """The confounders to compare within, and their kinds. `labels` has how many each column of labels takes."""
    # The confounder with the most labels is absorbed if it has many. Absorbing another would cross the two.
    most = min(_MANY_LABELS, max(2 * _FEWEST_PER_LABEL, size // _FEWEST_PER_LABEL))
    absorbed: dict[str, Kind | None] = {}
    for name in sorted(labels, key=lambda name: -labels[name]):
        if labels[name] > (MAX_LABELS if absorbed or layout.plan.within else most):
            attribute = layout.causes[name].covariate.attribute
            absorbed[name] = attribute.kind if attribute else None
    if not (absorbed or layout.plan.within):
        for name in layout.times:
            if name in layout.causes and _are_periods(backend, units, name):
                return {name: "real"}
    return absorbed


def _are_periods(backend: Backend, units: exp.Select, time: str) -> bool:
    """Whether a time has too many values for a trend to give each its own level, and units to compare in each."""
    coded, n = column("coded"), column("n")
    varies = exp.Min(this=coded.copy()) < exp.Max(this=coded.copy())
    each = trees.select({"n": trees.count(coded), "varies": varies}, units, by=trees.columns([time]))
    counts = {
        "times": trees.count(),
        "all": trees.total(n),
        "compared": trees.total(trees.when(column("varies"), n, 0)),
    }
    times, every, compared = backend.fetch(trees.select(counts, each)).to_pylist()[0].values()
    return bool(_MANY_PERIODS < times <= every / _FEWEST_PER_LABEL and compared >= 0.98 * every)


def _distinct(value: exp.Expr) -> exp.Expr:
    return trees.count(exp.Distinct(expressions=[value]))


def refuse_few(layout: Layout, found: dict[str, int], coding: Coding) -> None:
    treatment = layout.plan.treatment
    if not found["n"]:
        problem = (
            f"No {layout.plan.outcome.owner} row is both selected and linked to a {treatment.owner} row."
        )
        raise DataError(f"{problem} Check the WHERE, and that the keys match.", count=0)
    if found["recorded"] and not found["known"] and layout.plan.model.schema.is_timed(treatment.owner):
        raise DataError(
            f"No {treatment.owner} row has the earlier steps that the rules need. If the items' times differ "
            "slightly, say how long a step is with EVERY.",
            count=found["recorded"],
        )
    if coding.is_continuous and found["known"] < 2 * FEWEST_UNITS:
        problem = f"is known for {found['known']} units. An interval needs at least {2 * FEWEST_UNITS}"
    elif not coding.is_continuous and min(found["arm0"], found["arm1"]) < FEWEST_UNITS:
        problem = (
            f"{'' if found['arm0'] and found['arm1'] else 'never varies here: it '}has {found['arm1']:,} treated and "
            f"{found['arm0']:,} untreated units. An interval needs at least {FEWEST_UNITS} of each"
        )
    else:
        return
    raise DataError(f"{treatment} {problem}.", column=treatment.name, count=found["known"])

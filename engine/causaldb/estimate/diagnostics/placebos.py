"""What refuting a panel or a threshold takes: fake treatments where the real one cannot act, and marked rows."""

from dataclasses import replace

from sqlglot import exp

from causaldb.compiler import codes, trees
from causaldb.compiler.trees import column
from causaldb.estimate.study import Study, with_columns
from causaldb.estimate.treatment import Coding
from causaldb.frames.reader import Tables
from causaldb.plan.designs import Discontinuity, design_of

_FAKE = Coding("arms", column("fake"), "", 2)


def fake_treatments(study: Study) -> tuple[list[Study], str]:
    """Studies that should show no effect, and what they are called."""
    design = design_of(study.plan)
    if isinstance(design, Discontinuity):
        return [_elsewhere(study, design, side) for side in (-1, 1)], "fake thresholds, one on each side,"
    return [_earlier(study)], "fake starts, halfway through the untreated steps,"


def _elsewhere(study: Study, design: Discontinuity, side: int) -> Study:
    """A threshold in the middle of one side, among that side's rows alone (Imbens and Lemieux 2008)."""
    running = column("running")
    is_there = (running - trees.literal(design.cutoff)) * side > 0
    rows = trees.select(
        {"middle": exp.Median(this=running.copy())}, study.tables.rows, where=[column("selected"), is_there]
    )
    cutoff = float(study.backend.fetch(rows)[0][0].as_py())
    fake = trees.double(trees.when(running >= trees.literal(cutoff), 1, 0))
    tables = with_columns(study.tables, {"fake": fake, "selected": exp.and_(column("selected"), is_there)})
    plan = replace(study.plan, detours=(replace(design, cutoff=cutoff, is_defined=False),))
    return replace(study, tables=replace(tables, layout=replace(tables.layout, plan=plan)), coding=_FAKE)


def _earlier(study: Study) -> Study:
    """Among the untreated rows, each item that is ever treated begins halfway to its real start."""
    step, dose = column("step"), study.coding.coded

    def first(value: exp.Expr) -> exp.Expr:
        return exp.Window(this=exp.Min(this=value.copy()), partition_by=[column("unit")])

    start = first(trees.when(exp.and_(column("selected"), dose.eq(1)), step))
    began = trees.coalesce(step * 2 >= start + first(trees.when(column("selected"), step)), exp.false())
    is_untreated = exp.and_(column("selected"), trees.coalesce(dose.eq(0), exp.false()))
    tables = with_columns(
        study.tables, {"fake": trees.double(trees.when(began, 1, 0)), "selected": is_untreated}
    )
    return replace(study, tables=tables, coding=_FAKE)


def marked_rows(study: Study, cluster: str | None, parts: int) -> Tables:
    """With a column of `noise`, and the `part` that each row's treated unit or its `cluster` falls in."""
    names, seed = study.layout.rows, study.options.random_state
    own = (
        column("code")
        if "code" in names
        else codes.code([(column("item"), "integer"), (column("step"), "real")])
    )
    unit = column("unit") if "unit" in names else own
    label = trees.coalesce(column(cluster), unit) if cluster and cluster in names else unit
    noise = trees.double(codes.scattered(own, seed + 1)) / codes.PRIME
    return with_columns(study.tables, {"noise": noise, "part": codes.scattered(label, seed + 2) % parts})

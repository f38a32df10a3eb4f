"""Effects within items and steps. The data settle the route: by how many items are treated, and with what."""

from dataclasses import replace

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.embedding import is_label
from causaldb.errors import ModelError
from causaldb.estimate.analysis import Analysis
from causaldb.estimate.strategies.designs import refuse_options
from causaldb.estimate.strategies.panel.adoption import as_roll_out
from causaldb.estimate.strategies.panel.differences import difference_in_differences
from causaldb.estimate.strategies.panel.pooled import pooled_differences
from causaldb.estimate.strategies.panel.rollout import Rollout, rollout
from causaldb.estimate.strategies.panel.rows import design, panel_rows, with_query
from causaldb.estimate.strategies.panel.slope import common_slope
from causaldb.estimate.strategies.panel.switches import switches
from causaldb.estimate.strategies.panel.synthetic import synthetic_control
from causaldb.estimate.study import Study
from causaldb.estimate.treatment import FEW_VALUES, Coding
from causaldb.plan.panel import FEWEST_TREATED, taking
from causaldb.plan.rewording import on_the_treated


def panel(study: Study) -> Analysis:
    refuse_options(study)
    study = _as_amounts(study)
    if study.coding.is_continuous:
        _refuse_roll_out(study)
        plan = taking(study.plan, "common slope")
        slope = common_slope(study.stage(plan) if design(study).history else study)
        return replace(slope, plan=plan, rivals=(*slope.rivals, *as_roll_out(study, slope)))
    found, notes = _compared(study)
    _refuse_other_questions(study)
    is_independent = study.options.cluster is not None and not study.options.cluster
    is_pooled = is_independent and found.has_few_groups(study)
    if is_pooled and found.rows.is_nested:
        rows = with_query(found.rows, {"unit": trees.column("item")})
        found, is_pooled = rollout(study, replace(rows, units=rows.items)), False
    if found.treated < FEWEST_TREATED and not is_pooled:
        analysis = replace(synthetic_control(study, found), plan=taking(study.plan, "synthetic control"))
    else:
        plan = taking(study.plan, "difference in differences")
        analysis = replace(
            (pooled_differences if is_pooled else difference_in_differences)(study, found), plan=plan
        )
    return replace(analysis, notes=(*notes, *analysis.notes))


def _as_amounts(study: Study) -> Study:
    """Two values of an AMOUNT, or of a number that takes a few, are on one slope, unless a roll-out is asked for."""
    question, treatment = study.plan.question, study.plan.treatment
    if question.among or is_label(treatment):
        return study
    if treatment.amount and study.coding.kind == "arms":
        return replace(study, coding=replace(study.coding, kind="shift"))
    if study.coding.kind != "levels" or question.levels is None:
        return study
    start, end = map(float, question.levels)
    amounts = Coding("amounts", trees.column("raw"), study.coding.contrast, FEW_VALUES, start, end - start)
    return replace(study, coding=amounts)


def _compared(study: Study) -> tuple[Rollout, tuple[str, ...]]:
    """A group's items are compared with each other, unless they are all one cohort."""
    found = rollout(study, panel_rows(study))
    if study.group is None or not found.is_one_cohort:
        return found, ()
    note = "Its items all began treatment together, so they are compared with those of every group."
    return rollout(study, panel_rows(study, borrows=True)), (note,)


def _refuse_roll_out(study: Study) -> None:
    """A slope across a switch that is thrown at different steps can have the wrong sign (Goodman-Bacon 2021)."""
    if study.coding.values != 2 or study.group is not None:
        return
    rows, dose, question = panel_rows(study), trees.column("dose"), study.plan.question
    ends = {"low": exp.Min(this=dose), "high": exp.Max(this=dose.copy())}
    low, high = study.backend.fetch(trees.select(ends, rows.query)).to_pylist()[0].values()
    found = switches(study, rows, high)
    if (found.on or found.off) and not found.goes_both_ways:
        levels = (question.levels or (low, high))[:: 1 if found.on > found.off else -1]
        raise ModelError(
            f"{question.treatment.name} takes just two values and moves one way, so it is a roll-out and has no "
            f"slope. Ask: {on_the_treated(question, levels)}"
        )


def _refuse_other_questions(study: Study) -> None:
    question = study.plan.question
    if question.among != "TREATED":
        raise ModelError(
            f"A panel shows what {question.treatment.name} did to the items that had it, and not what it would do to "
            f"the others. Ask: {on_the_treated(question)}"
        )
    if design(study).acts_at_once:
        raise ModelError(
            f"A roll-out's effect is that of having begun, so ask without @-{question.lag}. The result's curve has "
            "the effect at each later step."
        )
    if design(study).neighbours and question.levels:
        raise ModelError(
            "causaldb cannot answer a roll-out with both peers and FROM ... TO. Make the treatment a yes or a no, "
            "with ATTRIBUTE."
        )

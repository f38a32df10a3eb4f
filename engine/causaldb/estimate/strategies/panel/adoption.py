"""An amount that is zero until it begins, and then stays on.

Its common slope compares items that begin late with those that began early. If the effect grows, that can put it below
every item's effect (de Chaisemartin and D'Haultfœuille 2020). A difference in differences makes no such comparison.
"""

from dataclasses import replace
from functools import partial

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.trees import column
from causaldb.errors import DataError
from causaldb.estimate.analysis import Analysis, Rival
from causaldb.estimate.strategies.panel.differences import difference_in_differences
from causaldb.estimate.strategies.panel.rollout import rollout
from causaldb.estimate.strategies.panel.rows import design, panel_rows
from causaldb.estimate.study import Study
from causaldb.estimate.treatment import Coding
from causaldb.inference.intervals import Estimate
from causaldb.plan.panel import FEWEST_TREATED
from causaldb.plan.rewording import with_treatment_test


def as_roll_out(study: Study, slope: Analysis) -> list[Rival]:
    """The effect on the treated of any against none, over their mean amount. Empty if the amount is not of that kind.

    A model that names earlier amounts, or peers' amounts, has said how the effect spreads, and is left to its slope.
    """
    if design(study).history or design(study).neighbours or study.plan.question.lag:
        return []
    dose = column("dose")
    given = trees.when(dose.neq(0), dose)
    sums = {"zeros": trees.count(trees.when(dose.eq(0), 1)), "mean": exp.Avg(this=given)}
    sums |= {"least": exp.Min(this=dose.copy())}
    (seen,) = study.backend.fetch(trees.select(sums, panel_rows(study).query)).to_pylist()
    if not seen["zeros"] or seen["least"] < 0 or not seen["mean"]:
        return []
    raw = column("raw")
    coded = trees.double(trees.when(raw > 0, 1, trees.when(raw.eq(0), 0)))
    arms = replace(study, coding=Coding("arms", coded, "", 2), among="TREATED")
    try:
        found = rollout(arms, panel_rows(arms))
        if found.treated < FEWEST_TREATED:
            return []
        effect = difference_in_differences(arms, found).influence
    except DataError:  # It switches off, or leaves no untreated items to compare with.
        return []
    scale = study.coding.change / seen["mean"]
    scaled = effect.map(lambda values: {"overall": scale * values["overall"]})
    asked = f"{with_treatment_test(study.plan.question, '> 0')} AMONG TREATED"
    return [Rival(replace(slope, influence=scaled, rivals=()), partial(_beside_differences, asked), 0.0)]


def _beside_differences(asked: str, own: Estimate, other: Estimate, is_spanned: bool) -> str:
    said = f"The amount begins and stays on. Against untreated items alone, the effect is about {other.estimate:.4g}"
    if not is_spanned:
        return f"{said}, which agrees."
    return f"{said}, so it has no common slope, and the interval spans both. For its course, ask: {asked}"

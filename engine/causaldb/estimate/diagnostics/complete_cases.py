"""Intervals that allow for missing values in the confounders."""

from dataclasses import replace

from causaldb.errors import DataError
from causaldb.estimate.analysis import Analysis, Rival, Strategy
from causaldb.estimate.study import Study
from causaldb.inference.intervals import Estimate
from causaldb.notes import Note


def with_complete_cases(strategy: Strategy, study: Study) -> Analysis:
    """A strategy's analysis, with that of the rows whose confounders are complete as its rival.

    Filling a value in can leave confounding, and dropping the row can select. Where the two disagree, neither is
    trusted.
    """
    filled = strategy(study)
    units = filled.account.treated_units
    # So few could not move the estimate by a noticeable part of its error.
    if sum(filled.incomplete.values()) <= units**0.5 / 4:
        return filled
    names = ", ".join(dict.fromkeys(feature.name for feature in filled.incomplete))
    needed = frozenset(feature.value for feature in filled.incomplete)
    lost = min(max(filled.incomplete.values()) / units, 1.0)
    try:
        complete = strategy(replace(study, subset=replace(study.subset, needed=needed)))
    except DataError:
        note = f"Gaps in {names} were filled and flagged. Too few rows are complete to check that."
        return replace(filled, notes=(*filled.notes, Note(note, lost)))

    def describe(own: Estimate, other: Estimate, is_spanned: bool) -> str:
        return f"Imputing {names} gives {own.estimate:.4g} and using complete rows {other.estimate:.4g}" + (
            ", so the interval spans both." if is_spanned else ", which agree."
        )

    rival = Rival(complete, describe, lost)
    return replace(filled, rivals=(*filled.rivals, rival))

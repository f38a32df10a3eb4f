"""Intervals that allow for gaps in the confounders."""

from collections.abc import Callable
from dataclasses import replace

from causaldb.compiler.layout import Layout
from causaldb.errors import DataError
from causaldb.estimate.analysis import Analysis, Subset
from causaldb.estimate.result import Estimate

_BEYOND_CHANCE = 1.5
"""Standard errors by which the estimate from complete rows may differ before the interval spans both."""


def guarded(analyse: Callable[[Subset], Analysis], layout: Layout, subset: Subset) -> Analysis:
    """An analysis whose interval also allows for gaps in its confounders.

    Filling a gap can leave confounding, and dropping the row can select. Where the two disagree, neither is trusted.
    """
    filled = analyse(subset)
    units = filled.effect.diagnostics.treated_units
    # So few gaps could not move the estimate by a noticeable part of its error.
    if sum(filled.incomplete.values()) <= units**0.5 / 4:
        return filled
    result, names = filled.effect, ", ".join(layout.causes[name].name for name in filled.incomplete)
    try:
        complete = analyse(replace(subset, needed=list(filled.incomplete))).effect
    except DataError:
        note = f"Gaps in {names} were filled and flagged. Too few rows are complete to check that."
        return replace(filled, effect=replace(result, notes=(*result.notes, note)))
    share = max(filled.incomplete.values()) / units

    def spanning(own: Estimate | None, rival: Estimate | None) -> Estimate | None:
        if own is None or rival is None:
            return own
        chance = max(rival.std_error**2 - own.std_error**2, share * own.std_error**2) ** 0.5
        return (
            replace(own, rival=rival) if abs(own.estimate - rival.estimate) > _BEYOND_CHANCE * chance else own
        )

    overall = spanning(result.overall, complete.overall)
    assert overall is not None
    note = (
        f"Filling the gaps in {names} gives {result.estimate:.4g} and using complete rows {complete.estimate:.4g}"
        + (", so the interval spans both." if overall.rival else ", which agree.")
    )
    widened = replace(
        result,
        rival=overall.rival,
        isolated=spanning(result.isolated, complete.isolated),
        relational=spanning(result.relational, complete.relational),
        notes=(*result.notes, note),
    )
    return replace(filled, effect=widened)

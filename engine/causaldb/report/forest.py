"""The rows of a forest plot, whether it is drawn as a figure or as a table in a page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from causaldb.estimate.diagnostics.balance import Balance
from causaldb.estimate.result import Effect, group_name
from causaldb.inference.intervals import Estimate
from causaldb.report.text import rounded, spanned

BALANCED = 0.1
"""The customary bound on a covariate's difference between the arms, in standard deviations."""
_MOST_COVARIATES = 10


@dataclass(frozen=True)
class Row:
    name: str
    value: float
    error: float
    """Sets how many digits are shown."""
    ci: tuple[float, float] | None = None
    remark: str = ""

    @property
    def figure(self) -> str:
        return rounded(self.value, self.error)

    @property
    def interval(self) -> str:
        return spanned(self.ci, self.error).replace("inf", "∞") if self.ci else ""


def part_rows(effect: Effect) -> list[Row]:
    rows = [_row("Effect", effect)]
    if effect.is_split and effect.isolated and effect.relational:
        rows = [
            _row("Overall effect", effect),
            _row("Own treatment", effect.isolated, "isolated"),
            _row("Peers' treatment", effect.relational, "relational"),
        ]
    rows += [_row(name.replace("_", " ").capitalize(), part) for name, part in effect.further.items()]
    return [*rows, Row("Naive difference", effect.naive, effect.std_error, None, "unadjusted")]


def group_rows(effect: Effect) -> list[Row]:
    return [_row(group_name(group), part, f"{part.units:,} rows") for group, part in effect.groups.items()]


def group_notes(effect: Effect) -> list[str]:
    """What is said of one group and not of the whole."""
    notes = ((group, note) for group, part in effect.groups.items() for note in part.notes)
    return [f"{group_name(group)}: {note}" for group, note in notes if note not in effect.notes]


def span(rows: Sequence[Row]) -> tuple[float, float]:
    """An axis that holds zero and every finite number. An unbounded interval runs to its edge."""
    numbers = [0.0, *(x for row in rows for x in (row.value, *(row.ci or ())) if math.isfinite(x))]
    margin = 0.07 * (max(numbers) - min(numbers)) or 1.0
    return min(numbers) - margin, max(numbers) + margin


def least_balanced(effect: Effect) -> dict[str, Balance]:
    """The covariates with the largest differences. Those that weighting leaves apart are chosen first."""
    balance = effect.diagnostics.balance

    def need(name: str) -> tuple[float, float, str]:
        after = abs(balance[name].after)
        return -after * (after > BALANCED), -max(after, abs(balance[name].before)), name

    return {name: balance[name] for name in sorted(balance, key=need)[:_MOST_COVARIATES]}


def _row(name: str, part: Estimate, remark: str = "") -> Row:
    return Row(name, part.estimate, part.std_error, part.ci, remark)

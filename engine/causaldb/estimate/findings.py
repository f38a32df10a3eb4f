"""What a panel or a threshold finds besides its estimates."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from causaldb.errors import plural
from causaldb.notes import Note

SUSPICIOUS = 0.05


@dataclass(frozen=True, kw_only=True)
class Findings:
    donors: Mapping[Any, float] | None = None
    """Of a synthetic control: each untreated item's weight in it, by key, from the largest."""
    bandwidth: float | None = None
    """Of a discontinuity: how far to each side of the threshold the lines are fitted."""
    bins: pa.Table | None = field(default=None, compare=False)
    """Of a discontinuity: the `rows` and the `mean` response `at` each of some values near the threshold, with the
    `fitted` curve."""
    pretrend_p_value: float | None = None
    """Of the hypothesis that treated and untreated items moved in step before treatment."""
    heaping_p_value: float | None = None
    """Of the hypothesis that units are as dense just above the threshold as just below it."""


def pretrend_note(p_value: float, steps: int) -> str:
    tested = f"p = {p_value:.2g}, over {plural(steps, 'earlier step')}"
    if p_value < SUSPICIOUS:
        return Note(
            f"Treated and untreated items did not move in step before treatment ({tested}), so they may not have "
            "after it. Add rules for what drives their trends.",
            1.0,
        )
    return f"Treated and untreated items show no clear difference in trends before treatment ({tested})."

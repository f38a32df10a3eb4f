"""Holes in a model's times. Without EVERY its steps are the distinct times, so a lag would reach across one."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaldb.errors import DataError
from causaldb.model.schema import Schema
from causaldb.model.time_units import SECONDS, SECONDS_A_DAY

_MOST_HOLES = 2
"""With more, as with the weekends of a series of trading days, the distinct times are the steps that were meant."""
_EVEN = 1.12
"""Months differ in length by less, and so do days when the clocks change."""
_UNITS = {"YEAR": 365 * SECONDS_A_DAY, "MONTH": 29 * SECONDS_A_DAY}
_UNITS |= {unit: SECONDS[unit] for unit in ("WEEK", "DAY", "HOUR", "MINUTE")}
_ISO_SECONDS = 1e8
"""Times that are stored as text come as numbers, and dates among them as seconds since 1970."""


def refuse_holes(schema: Schema, times: pa.ChunkedArray) -> None:
    is_date = pa.types.is_temporal(times.type)
    if pa.types.is_time(times.type) or len(times) < 4:
        return
    times = times.take(pc.sort_indices(times))
    if is_date:
        values = pc.cast(pc.cast(times, pa.timestamp("us"), safe=False), pa.int64()).to_numpy() / 1e6
    else:
        values = pc.cast(times, pa.float64(), safe=False).to_numpy()
    gaps = np.diff(values)
    is_even = gaps <= _EVEN * gaps.min()
    step, holes = float(np.median(gaps[is_even])), np.flatnonzero(~is_even)
    steps = gaps[holes] / step
    if (
        not 0 < len(holes) <= min(_MOST_HOLES, is_even.sum() - 1)
        or (abs(steps - steps.round()) > 0.1 * steps).any()
    ):
        return
    if not is_date and _skips_into_a_year(values[holes], values[holes + 1]):
        return
    owner = next(each for each in schema.classes if each.time is not None)
    is_text = any(a.name == owner.time and a.kind == "text" for a in schema.attributes_of(owner.name))
    every = _interval(step) if is_date or (is_text and values[0] > _ISO_SECONDS) else f"{step:.10g}"
    before, after = (times[int(holes[0]) + at].as_py() for at in (0, 1))
    raise DataError(
        f"The times of {owner.name} are evenly spaced, but no row has one between {before} and {after}, so a lag "
        f"would take the first for the step before the second. After TIME {owner.time}, add: EVERY {every}",
        column=owner.time,
        count=len(holes),
        example=before,
    )


def _skips_into_a_year(before: np.ndarray, after: np.ndarray) -> bool:
    """As 202012 is followed by 202101, and 20204 by 20211."""
    return any(
        bool(((after % base == 1) & (after // base == before // base + 1)).all()) for base in (10, 100)
    ) and (before.min() > 10_000)


def _interval(seconds: float) -> str:
    for unit, length in _UNITS.items():
        count = round(seconds / length)
        if (
            count
            and abs(seconds / length - count) <= (0.08 if unit == "MONTH" else 0.005) * count
            and (unit != "MONTH" or seconds % SECONDS["WEEK"] or count == 3)
        ):
            return f"INTERVAL {count} {unit}"
    return f"INTERVAL {seconds:.10g} SECOND"

"""An effect at each dose, step or time, with a band that holds at all of them at once."""

from collections.abc import Mapping

import pyarrow as pa

from causaldb.estimate.analysis import Point
from causaldb.inference.estimates import Estimates
from causaldb.inference.influence import Influence, Term
from causaldb.inference.intervals import Estimate

CURVE = pa.schema(
    dict.fromkeys(
        ["at", "estimate", "std_error", "ci_low", "ci_high", "band_low", "band_high", "treated", "control"],
        pa.float64(),
    )
)


def curve(influence: Influence, inferred: Estimates, estimates: Mapping[Term, Estimate]) -> pa.Table | None:
    """`influence` has the means on each side, which need no intervals."""
    points = [term for term in estimates if isinstance(term, Point)]
    if not points:
        return None
    level, rows = inferred.band_level(points), []
    for point in points:
        each, sides = estimates[point], (Point(point.at, side) for side in ("treated", "control"))
        means = [influence[side] if side in influence else None for side in sides]
        numbers = (point.at, each.estimate, each.std_error, *each.ci, *each.confint(level), *means)
        rows.append(dict(zip(CURVE.names, numbers, strict=True)))
    return pa.Table.from_pylist(rows, CURVE)

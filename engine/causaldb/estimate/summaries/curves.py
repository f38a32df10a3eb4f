"""An effect at each dose, step or time, with a band that holds at all of them at once."""

from collections.abc import Mapping

import pyarrow as pa

from causaldb.estimate.analysis import Point
from causaldb.estimate.result import CURVE
from causaldb.inference.estimates import Estimates
from causaldb.inference.influence import Influence, Term
from causaldb.inference.intervals import Estimate


def curve(influence: Influence, inferred: Estimates, estimates: Mapping[Term, Estimate]) -> pa.Table | None:
    """`influence` has the means on each side, which need no intervals."""
    points = [term for term in estimates if isinstance(term, Point)]
    if not points:
        return None
    level, rows = inferred.band_level(points), []
    for point in points:
        each, sides = estimates[point], (Point(point.at, side) for side in ("treated", "control"))
        means = [influence.get(side) for side in sides]
        numbers = (point.at, each.estimate, each.std_error, *each.ci, *each.confint(level), *means)
        rows.append(dict(zip(CURVE.names, numbers, strict=True)))
    return pa.Table.from_pylist(rows, CURVE)

"""The error of a slope that a few units decide.

The fit passes through such a unit, so its own residuals hide its noise. That of the other units, weighted over the
steps as it is, stands in for what is hidden (Conley and Taber 2011).
"""

import numpy as np
from sqlglot import exp

from causaldb.compiler import codes, trees
from causaldb.compiler.trees import column
from causaldb.estimate.study import Study
from causaldb.frames.frame import Floats, numbers
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.inference.influence import Known

DOMINANT = 1 / FEWEST_UNITS
"""A unit with more leverage has more say than one of the fewest that an interval needs."""
_MOST_PLACEBOS = 200


def leverages(items: exp.Table, unit: str, doses: int) -> exp.Select:
    """Each `unit`'s in each slope (h0, ...), from its items', and the `most` of them."""
    sums = {name: trees.total(column(name)) for name in trees.numbered("h", doses)}
    first, *others = (each.copy() for each in sums.values())
    most = exp.Greatest(this=first, expressions=others, ignore_nulls=True) if others else first
    return trees.select(sums | {"most": most}, items, by={"unit": column(unit)})


def hidden_noise(study: Study, units: exp.Select, rows: exp.Table, unit: str, doses: int) -> Known | None:
    """`units` are the `leverages`. `rows` have the `unit`, `step`, a residual `y` and pulls on each slope (w0, ...)."""
    pulls, code = trees.numbered("w", doses), column("unit")
    order = [exp.not_(column("most") > DOMINANT), codes.scattered(code, study.options.random_state), code]
    chosen = trees.select(None, units).order_by(*order).limit(_MOST_PLACEBOS + FEWEST_UNITS * doses)
    sums = {name: trees.total(column(name, "s")) for name in pulls} | {"y": exp.Avg(this=column("y", "s"))}
    sums |= {name: exp.Max(this=column(name, "u")) for name in ("most", *trees.numbered("h", doses))}
    join = trees.join(chosen, "u", [column(unit, "s").eq(column("unit", "u"))])
    by: dict[str, exp.Expr] = {"unit": column(unit, "s"), "step": column("step", "s")}
    cells = study.backend.fetch(trees.select(sums, rows, joins=[join], by=by))
    line, step = (np.unique(cells[name].to_numpy(), return_inverse=True)[1] for name in by)

    def grid(name: str, fill: float = 0.0) -> Floats:
        values = np.full((line.max() + 1, step.max() + 1), fill)
        values[line, step] = numbers(cells[name].combine_chunks())
        return values

    is_dominant = grid("most").max(axis=1) > DOMINANT
    residuals = grid("y", np.nan)[~is_dominant]
    if len(residuals) < 2:
        return None
    vcov, seen = np.zeros((doses, doses)), (~np.isnan(residuals)).sum(axis=0)
    shares = np.array([grid(f"h{at}").max(axis=1) for at in range(doses)]).T
    for own, share in zip(
        np.stack([grid(n) for n in pulls], 2)[is_dominant], shares[is_dominant], strict=True
    ):
        placebos, squares = np.nan_to_num(residuals) @ own * np.sqrt(share), (own**2).sum(axis=1)
        # A unit with gaps is only part of a placebo.
        vcov += placebos.T @ placebos / max(seen @ squares / squares.sum(), 1)
    return Known(vcov, len(residuals) - 1)

"""Whether unit effects rank the items: the gain in each quantile of predictions that were made without them.

These are Chernozhukov, Demirer, Duflo and Fernández-Val's (2018) sorted group effects.
"""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import pyarrow as pa
from sqlglot import exp

from causaldb.compiler import codes, trees
from causaldb.compiler.items import EFFECT
from causaldb.compiler.trees import column
from causaldb.errors import DataError, ModelError
from causaldb.estimate.result import Effect
from causaldb.estimate.shown import Shown
from causaldb.estimate.targeting.gains import Gains
from causaldb.estimate.targeting.unit_effects import Predictor
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.inference.estimates import infer
from causaldb.inference.intervals import Estimate

MOST_QUANTILES = 20
NUMBERS = ("estimate", "std_error", "ci_low", "ci_high", "p_value")
RANKING = pa.schema(
    [
        ("term", pa.string()),
        ("units", pa.int64()),
        *((name, pa.float64()) for name in ("predicted", *NUMBERS)),
    ]
)
_GAP = "top less bottom"


@dataclass(frozen=True)
class Quantile:
    units: int
    predicted: float
    gain: Estimate


@dataclass(frozen=True, repr=False)
class Ranking(Shown):
    """Held-out gains by predicted effect, from `Database.ranking`.

    Attributes
    ----------
    quantiles
        Each one's ``units``, ``predicted`` and ``gain``, from the lowest predicted effect to the highest.
    gap
        The top one's gain less the bottom one's. If its interval holds zero, the order may be noise.
    overall
        The average `Effect`.
    """

    question: str
    overall: Effect
    quantiles: tuple[Quantile, ...]
    gap: Estimate

    def tidy(self) -> pa.Table:
        """Tabulate the gains.

        Returns
        -------
        pyarrow.Table
            A row for each quantile, and one for the gap.
        """
        rows = [
            {"term": f"quantile {at}", "units": each.units, "predicted": each.predicted, **numbers(each.gain)}
            for at, each in enumerate(self.quantiles, 1)
        ]
        predicted = self.quantiles[-1].predicted - self.quantiles[0].predicted
        return pa.Table.from_pylist(
            [*rows, {"term": _GAP, "predicted": predicted, **numbers(self.gap)}], RANKING
        )

    def to_dict(self) -> dict[str, Any]:
        """Give the result as values that JSON can hold.

        Returns
        -------
        dict
        """
        return {"question": self.question, "rows": self.tidy().to_pylist(), "notes": list(self.overall.notes)}


def numbers(each: Estimate) -> dict[str, float]:
    return dict(zip(NUMBERS, (each.estimate, each.std_error, *each.ci, each.p_value), strict=True))


def check_quantiles(count: int) -> None:
    if not isinstance(count, Integral) or not 2 <= int(count) <= MOST_QUANTILES:
        raise ModelError(f"quantiles must be a whole number from 2 to {MOST_QUANTILES}, not {count!r}.")


def ranking(found: Gains, predict: Predictor, count: int) -> Ranking:
    backend = found.study.backend
    if found.size < 4 * FEWEST_UNITS * count:
        raise DataError(
            f"{found.size:,} items are too few for {count} quantiles: each needs {4 * FEWEST_UNITS}.",
            count=found.size,
        )
    kept = (*found.dependence.columns, "gain", "sampled")
    predicted = backend.transform(trees.select(None, found.table), replace(predict, kept=kept))
    # Within folds, since one fold's model is high just where the other folds' gains are.
    order = [
        exp.Ordered(this=each)
        for each in (exp.func("round", column(EFFECT) / _scale(found), 6), codes.scattered(column("code")))
    ]
    tile = exp.Window(
        this=exp.Ntile(this=exp.convert(count)),
        partition_by=[column("fold")],
        order=exp.Order(expressions=order),
    )
    ranked = backend.store(trees.select(trees.columns([*kept, EFFECT]) | {"tile": tile}, predicted))
    tests = {str(at): column("tile").eq(at + 1) for at in range(count)}
    gains, sizes = found.means(ranked, {name: (column("gain"), test) for name, test in tests.items()})
    expected, _ = found.means(ranked, {name: (column(EFFECT), test) for name, test in tests.items()})
    inferred = infer(
        gains.map(lambda values: {_GAP: values[str(count - 1)] - values["0"], **values}), list(tests)
    )
    quantiles = (
        Quantile(size, expected[name], inferred[name]) for name, size in zip(tests, sizes, strict=True)
    )
    return Ranking(found.overall.question, found.overall, tuple(quantiles), inferred[_GAP])


def _scale(gains: Gains) -> exp.Expr:
    """Predictions that differ only by rounding must tie."""
    return trees.literal(float(f"{gains.overall.std_error or 1.0:.2g}"))

"""A covariate's values as ordered bins, and a rule on bins as a SQL condition."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.estimate.targeting.rules import Rule
from causaldb.frames.frame import Floats, Integers

_BINS = 40
_FEWEST_OF_LABEL = 30


@dataclass(frozen=True)
class Axis:
    """Bin i holds the i-th of `cuts` and, of numbers, those since the one before. The last holds the rest, and NULL."""

    cuts: Sequence[Any]
    bins: Integers
    is_label: bool
    has_nulls: bool

    def bound(self, name: str, cut: int, below: bool) -> exp.Expr:
        value, null = trees.column(name), trees.column(name).is_(exp.null())
        if cut >= len(self.cuts):
            return exp.convert(below)
        test: exp.Expr
        if self.is_label and cut:
            test = value.isin(*map(exp.convert, sorted(self.cuts[: cut + 1])))
            test = test if below else exp.not_(test)
        elif self.is_label:
            test = (value.eq if below else value.neq)(exp.convert(self.cuts[0]))
        elif self.has_nulls and cut == len(self.cuts) - 1:
            return exp.not_(null) if below else null
        else:
            test = value <= exp.convert(self.cuts[cut]) if below else value > exp.convert(self.cuts[cut])
        if not self.has_nulls:
            return test
        return exp.and_(test, exp.not_(null)) if below else exp.or_(test, null)


def axis(values: pa.Array, is_label: bool, has_nulls: bool, gain: Floats, weight: Floats) -> Axis:
    """Labels are put in the order of their gains."""
    if is_label or pa.types.is_boolean(values.type):
        counts = [each for each in pc.value_counts(values).to_pylist() if each["values"] is not None]
        counts.sort(key=lambda each: (-each["counts"], each["values"]))
        common = pa.array(
            [c["values"] for c in counts[:_BINS] if c["counts"] >= _FEWEST_OF_LABEL], values.type
        )
        places = pc.index_in(values, common).fill_null(len(common)).to_numpy()
        totals, sizes = (
            np.bincount(places, each, len(common) + 1)[:-1] for each in (gain, weight * (gain != 0))
        )
        order = np.argsort(totals / np.maximum(sizes, 1e-300), kind="stable")
        return Axis(
            common.take(order).to_pylist(), np.append(np.argsort(order), len(common))[places], True, has_nulls
        )
    known = values.drop_null().sort()
    cuts = known.take(np.arange(1, _BINS + 1) * len(known) // _BINS - 1) if len(known) > _BINS else known
    cuts = _rounded(cuts.unique())
    cuts = cuts.slice(0, max(len(cuts) - 1, 0))
    bins = np.full(len(values), len(cuts) + has_nulls)
    is_known = values.is_valid().to_numpy(zero_copy_only=False)
    bins[is_known] = np.searchsorted(
        cuts.to_numpy(zero_copy_only=False), values.drop_null().to_numpy(zero_copy_only=False)
    )
    return Axis([*cuts.to_pylist(), *[None] * has_nulls], bins, False, has_nulls)


def condition(rule: Rule, axes: Sequence[Axis], names: Sequence[str]) -> exp.Expr:
    regions = []
    for bounds in rule:
        tightest: dict[tuple[int, bool], int] = {}
        for at, cut, below in bounds:
            tightest[at, below] = (min if below else max)(cut, tightest.get((at, below), cut))
        tests = (axes[at].bound(names[at], cut, below) for (at, below), cut in tightest.items())
        regions.append(trees.all_of(test for test in tests if test != exp.true()))
    return exp.or_(*regions) if regions else exp.false()


def _rounded(cuts: pa.Array) -> pa.Array:
    """Up, to about a tenth of the narrowest gap beside each, so that a rule is short and no value changes sides."""
    if not pa.types.is_floating(cuts.type) or len(cuts) < 2:
        return cuts
    values = cuts.to_pylist()
    for at, gap in enumerate(np.diff(values).tolist()):
        digits = 1 - math.floor(math.log10(gap))
        near = round(values[at], digits)
        values[at] = near if near >= values[at] else round(near + 10.0**-digits, digits)
    return pa.array(values, pa.float64())

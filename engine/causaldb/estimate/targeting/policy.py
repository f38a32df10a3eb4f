"""Whom to treat: a rule learned on one half of the items, and valued by running its SQL on the other."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.items import Items
from causaldb.compiler.trees import column
from causaldb.errors import DataError, ModelError
from causaldb.estimate.result import Effect
from causaldb.estimate.shown import Shown
from causaldb.estimate.targeting.conditions import axis, condition
from causaldb.estimate.targeting.gains import Gains
from causaldb.estimate.targeting.ranking import NUMBERS, numbers
from causaldb.estimate.targeting.rules import Binned, best_rule
from causaldb.frames.frame import Integers, floats, folds, sampled
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.inference.estimates import infer
from causaldb.inference.intervals import Estimate

MOST_DEPTH = 4
POLICY = pa.schema(
    [
        *((name, pa.string()) for name in ("term", "rule")),
        *((name, pa.float64()) for name in ("share", *NUMBERS)),
        ("units", pa.int64()),
    ]
)
_TRIES = 4


@dataclass(frozen=True)
class Aims:
    cost: float = 0.0
    budget: float | None = None
    depth: int = 2
    minimize: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.cost, Real) or not math.isfinite(self.cost):
            raise ModelError(f"cost must be a number, in the response's units, not {self.cost!r}.")
        if self.budget is not None and not (isinstance(self.budget, Real) and 0 <= self.budget <= 1):
            raise ModelError(f"budget is the largest share to treat, such as 0.2, not {self.budget!r}.")
        if not isinstance(self.depth, Integral) or not 0 < self.depth <= MOST_DEPTH:
            raise ModelError(f"depth must be a whole number from 1 to {MOST_DEPTH}, not {self.depth!r}.")


@dataclass(frozen=True, repr=False)
class Policy(Shown):
    """Whom to treat, from `Database.policy`. Each estimate is a gain for each item, net of cost, on the held-out half.

    Attributes
    ----------
    sql
        A condition on the columns of `Database.unit_effects`. It is never NULL.
    share
        Of all the items, those that it treats.
    value, treat_all, over_all
        The gain over treating no one, that of treating everyone, and the first less the second.
    units
        The items in the held-out half.
    overall
        The average `Effect`.
    """

    question: str
    aims: Aims
    overall: Effect
    sql: str
    share: float
    value: Estimate
    treat_all: Estimate
    over_all: Estimate
    units: int

    def tidy(self) -> pa.Table:
        """Tabulate the gains.

        Returns
        -------
        pyarrow.Table
            A row for the policy, for treating all and none, and for the policy less treating all.
        """
        rows = [
            {"term": "policy", "rule": self.sql, "share": self.share, **numbers(self.value)},
            {"term": "treat all", "rule": "TRUE", "share": 1.0, **numbers(self.treat_all)},
            {"term": "treat none", "rule": "FALSE", "share": 0.0, **numbers(Estimate(0.0, 0.0, self.units))},
            {"term": "policy less treat all", **numbers(self.over_all)},
        ]
        return pa.Table.from_pylist([row | {"units": self.units} for row in rows], POLICY)

    def to_dict(self) -> dict[str, Any]:
        """Give the result as values that JSON can hold.

        Returns
        -------
        dict
        """
        return {
            "question": self.question,
            **vars(self.aims),
            "sql": self.sql,
            "share": self.share,
            **{name: getattr(self, name).to_dict() for name in ("value", "treat_all", "over_all")},
            "units": self.units,
            "notes": list(self.overall.notes),
        }


@dataclass(frozen=True)
class _Halves:
    labels: Callable[[pa.RecordBatch], Integers]
    seed: int

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.append_column("held", pa.array(folds(self.labels(batch), 2, self.seed + 2)))


def refuse_peers(items: Items) -> None:
    plan = items.layout.plan
    if plan.peers:
        raise ModelError(
            f"causaldb cannot give a policy with peers: several {plan.treatment.owner} rows bear on one "
            f"{plan.outcome.owner}, so whom to treat depends on who else is. Ask for unit effects instead."
        )


def policy(gains: Gains, aims: Aims) -> Policy:
    study, shown = gains.study, gains.items.covariates
    backend, seed = study.backend, study.options.random_state
    if study.coding.kind == "shift":
        raise ModelError(
            f"A policy chooses between two levels, and {study.plan.treatment} is continuous. Give FROM and TO."
        )
    if gains.size < 8 * FEWEST_UNITS:
        raise DataError(
            f"A policy needs at least {8 * FEWEST_UNITS} items, and there are {gains.size}.", count=gains.size
        )
    table = backend.transform(trees.select(None, gains.table), _Halves(gains.labels, seed))
    net = column("gain") * (-1 if aims.minimize else 1) - trees.literal(float(aims.cost))
    read = trees.columns(["code", "held", "sampled", *shown.values()]) | {"net": net}
    sample = sampled(backend, trees.select(read, table), gains.size, seed).sample
    weight = floats(sample, "sampled") / floats(sample, "sampled").sum()
    gain = weight * floats(sample, "net") * (1 - floats(sample, "held"))
    gaps = {own: trees.count() - trees.count(column(own)) for own in ["code", *shown.values()]}
    (empty,) = backend.fetch(trees.select(gaps, study.tables.treated)).to_pylist()
    axes = [
        axis(sample.column(own), own in gains.items.labels, empty[own] > 0, gain, weight)
        for own in shown.values()
    ]
    binned = Binned(
        np.array([each.bins for each in axes], np.int64).reshape(len(axes), len(sample)), gain, weight
    )

    budget = allowed = 1.0 if aims.budget is None else float(aims.budget)
    for tries in range(_TRIES + 1):
        # The sample may understate a rule's share of the whole table.
        rule = best_rule(binned, aims.depth, allowed + 1e-9) if tries < _TRIES else []
        treats = trees.when(condition(rule, axes, list(shown.values())), 1, 0)
        share = gains.means(table, {"share": (treats, exp.true())})[0]["share"]
        if share <= budget + 1e-9:
            break
        allowed = min(allowed, float(weight @ binned.treated(rule))) - 2 * (share - budget)
    held = column("held").eq(1)
    wanted = {"value": treats * net, "treat_all": net, "over_all": (treats - 1) * net}
    values, (units, *_) = gains.means(table, {name: (value, held) for name, value in wanted.items()})
    inferred = infer(values, ["treat_all", "over_all"])
    value, treat_all, over_all = (inferred[name] for name in wanted)
    text = backend.sql(condition(rule, axes, list(shown)), pretty=False)
    return Policy(gains.overall.question, aims, gains.overall, text, share, value, treat_all, over_all, units)

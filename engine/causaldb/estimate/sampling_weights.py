"""WEIGHT: how many items of the population each row stands for, as the column `sampled` of a layout.

An item without a weight of its own takes its nearest parent's.
"""

from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.layout import Layout
from causaldb.compiler.scope import frame
from causaldb.compiler.values import Read, Value, calc, follow, number
from causaldb.errors import DataError, ModelError
from causaldb.frames.frame import Floats, floats
from causaldb.frames.reader import Reader
from causaldb.model.schema import Attribute, Schema
from causaldb.plan.clusters import parents
from causaldb.plan.plan import Plan
from causaldb.plan.route import Route

_ROUTES = ("adjustment", "instrument", "difference in differences", "common slope", "discontinuity")
_LEAST = 1e-9
"""A treated unit with no weight may still be another's peer, and a weight of zero would mark it as unknown."""


def weighted(reader: Reader, found: Layout) -> Layout:
    plan, schema = found.plan, found.plan.model.schema
    responding = _nearest(schema, plan.question.response.owner)
    for cls in (plan.outcome.owner, plan.treatment.owner):
        own = _nearest(schema, cls)
        if own and (responding is None or (cls == plan.outcome.owner and own[1] != responding[1])):
            raise ModelError(
                f"causaldb cannot answer a question with WEIGHT on {own[1].owner} about {plan.question.response}, "
                f"which is not of one {own[1].owner}. Ask about an attribute of {own[1].owner}."
            )
    if responding is None:
        return found
    if plan.route not in _ROUTES:
        raise ModelError(f"causaldb cannot answer a question with WEIGHT by the route {plan.route}.")
    columns = dict(found.units if plan.rollup else found.rows)
    columns["sampled"] = _scaled(reader, plan, *responding)
    columns["selected"] = calc(
        lambda kept, w: exp.and_(kept, trees.coalesce(w, 0) > 0), columns["selected"], columns["sampled"]
    )
    treated = dict(found.treated)
    if carrying := _nearest(schema, plan.treatment.owner):
        treated["sampled"] = calc(lambda w: trees.when(w > 0, w, _LEAST), _scaled(reader, plan, *carrying))
    if plan.rollup:
        return replace(found, treated=treated, units=columns)
    return replace(found, treated=treated, rows=columns)


def weight_notes(reader: Reader, plan: Plan) -> list[str]:
    responding = _nearest(plan.model.schema, plan.question.response.owner)
    if responding is None:
        return []
    weight, facts = responding[1], _facts(reader, plan, responding[1])
    none = f" {facts['zero']:,} have a weight of zero, and were left out." * bool(facts["zero"])
    return [f"Each {weight.owner} counts by its sampling weight, {weight.name}.{none}"]


def sampling_weights(batch: pa.RecordBatch) -> Floats | float:
    return floats(batch, "sampled") if "sampled" in batch.schema.names else 1.0


def _nearest(schema: Schema, cls: str) -> tuple[Route, Attribute] | None:
    for route, owner in {(): cls, **parents(schema, cls)}.items() if _has_weights(schema) else ():
        if schema.is_entity(owner) and (name := schema.entity(owner).weight):
            return route, schema.attribute(owner, name)
    return None


def _has_weights(schema: Schema) -> bool:
    return any(entity.weight for entity in schema.entities)


def _scaled(reader: Reader, plan: Plan, route: Route, weight: Attribute) -> Value:
    """To a mean of one, so that no answer depends on the weights' units."""
    facts = _facts(reader, plan, weight)
    if facts["bad"] or not facts["mean"]:
        problem = f"empty, negative or infinite in {facts['bad']:,} rows" if facts["bad"] else "always zero"
        raise DataError(
            f"The WEIGHT of {weight.owner}, {weight.name}, is {problem}. Compute a usable one with ATTRIBUTE, or "
            "leave those rows out with FROM (SELECT ...). A weight of zero leaves a row out.",
            column=weight.name,
            count=int(facts["bad"]),
        )
    mean = trees.literal(float(f"{facts['mean']:.12g}"))
    return follow(plan.model.schema, route, calc(lambda w: w / mean, number(Read(weight), weight)))


def _facts(reader: Reader, plan: Plan, weight: Attribute) -> dict[str, float]:
    w = trees.column("w")
    usable = exp.and_(w >= 0, w < trees.literal(float("inf")))
    facts = {
        "bad": trees.count() - trees.count(trees.when(usable, 1)),
        "zero": trees.count(trees.when(w.eq(0), 1)),
        "mean": exp.Avg(this=trees.when(exp.and_(usable, w > 0), w)),
    }
    rows = frame(plan.model, weight.owner, {"w": number(Read(weight), weight)})
    return reader.recall(trees.select(facts, rows))[0]

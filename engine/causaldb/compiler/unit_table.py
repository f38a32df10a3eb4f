"""A plan's unit table, and the flattening of a relational variable, as one statement each."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.embedding import Labels, embed, indicator, is_label
from causaldb.compiler.joins import reach
from causaldb.compiler.scope import Scope, Statement
from causaldb.compiler.values import Field, Read, Value, follow, identity, matches, number
from causaldb.compiler.weights import Weights, listing, weights
from causaldb.model.model import Model
from causaldb.model.pattern import Pattern
from causaldb.model.schema import Attribute, Schema
from causaldb.plan.plan import Covariate, Plan
from causaldb.plan.route import describe, extend, hops, is_to_one, moves, without_self

T = TypeVar("T")
Guard = Callable[[Model, list[Value], list[Weights]], None]
"""Sees what a query is about to compute, and may refuse it."""


def unit_query(
    plan: Plan, embedding: str, labels: Labels, guard: Guard = lambda model, values, weights: None
) -> exp.Select:
    """One row for each response unit: its key, the response, the exposures and the covariates."""
    schema, question, statement = plan.model.schema, plan.question, Statement(plan.model)
    cls, treatment, own = question.response.owner, plan.treatment, plan.unit_own
    scope = statement.scope(cls)
    down = hops(schema, plan.rollup.pattern) if plan.rollup else ()
    columns = [*shown_key(schema, cls).items(), (question.response.name, Read(question.response))]
    columns += [(each.name, Read(each)) for each in (question.numerator, question.denominator) if each]
    if own is not None:
        back = f"@-{question.lag}" if question.lag else ""
        columns.append((treatment.name + back, follow(schema, own, Read(treatment))))
    outputs = [(name, scope.value(value)) for name, value in columns]
    covariates, listed, others = [], [], list(plan.covariates)
    for way in plan.exposures:
        route = extend(schema, down, *way)
        if moves(route) == own:
            continue
        if own is None or (is_label(treatment) and not (own == () and len(route) == 1)):
            covariates.append(Covariate(route, treatment, "predictor"))
            continue
        # Under an average, the way to a unit's peers also leads back to itself. CaRL keeps the two apart.
        theirs = [
            c
            for c in others
            if plan.rollup and c.route[: len(way)] == way and (c.route != way or c.attribute)
        ]
        others = [c for c in others if c not in theirs]
        theirs = [replace(c, route=c.route[len(way) :]) for c in theirs]
        covariates += [replace(c, route=extend(schema, own, *c.route)) for c in theirs]
        if own == () and len(route) == 1:
            peers = (without_self(schema, route[0]),)
            covariates.append(Covariate(peers, treatment, "predictor"))
            covariates += [replace(c, route=extend(schema, peers, *c.route)) for c in theirs]
        elif (peer_weights := weights(schema, cls, route, own)) not in listed:
            listed.append(peer_weights)
            values = {str(treatment): number(Read(treatment), treatment)} | _averaged(schema, theirs, labels)
            outputs += [
                (
                    f"mean {name} of peers ({describe(schema, route)})",
                    _among_peers(scope, plan, peer_weights, value),
                )
                for name, value in values.items()
            ]
    covariates += [replace(c, route=extend(schema, down, *c.route)) for c in others]
    covariates = [c for c in covariates if c.attribute or not is_to_one(schema, c.route[-1:])]
    features = embed(schema, covariates, embedding, labels)
    guard(plan.model, [*(value for _, value in columns), *(feature.value for feature in features)], listed)
    for feature in features:
        plain = None if feature.covariate.route else feature.covariate.attribute
        if not (plain and any(value in (Read(plain), Field(plain.name)) for _, value in columns)):
            outputs.append((plain.name if plain else feature.name, scope.value(feature.value)))
    kept = scope.values([matches(schema, selection) for selection in question.selections])
    return statement.finish(scope.select(distinctly_named(outputs), kept))


def shared_labels(plan: Plan) -> set[Attribute]:
    """The categories that the unit table holds as shares of their labels."""
    routed = [(c.route, c.attribute) for c in plan.covariates] + [
        (route, plan.treatment) for route in plan.exposures
    ]
    return {
        attribute
        for route, attribute in routed
        if attribute and is_label(attribute) and (plan.rollup or not is_to_one(plan.model.schema, route))
    }


def flat_query(model: Model, pattern: Pattern, attribute: Attribute) -> exp.Select:
    """Every head's key, and the sorted list of an attribute's values in its terminal set."""
    statement = Statement(model)
    scope, reached = statement.scope(pattern.head_class), reach(statement, pattern)
    value = reached.tail.value(Read(attribute))
    listed = exp.ArrayAgg(this=exp.Order(this=value, expressions=[exp.Ordered(this=value.copy())]))
    by = dict(zip(trees.numbered("k", len(reached.head)), reached.head, strict=True))
    lists = statement.step("values", reached.select({"list": listed}, reached.conditions(pattern), by))
    side = scope.attach(lists, identity(model.schema, pattern.head_class))
    outputs = [
        (name, scope.value(part)) for name, part in shown_key(model.schema, pattern.head_class).items()
    ]
    outputs.append((attribute.name, trees.coalesce(trees.column("list", side), exp.Array())))
    return statement.finish(scope.select(distinctly_named(outputs)))


def shown_key(schema: Schema, cls: str) -> dict[str, Value]:
    """The columns by which a user knows an item."""
    return {name: Field(name) for name in schema.item_class(cls).identifiers}


def _averaged(schema: Schema, covariates: Sequence[Covariate], labels: Labels) -> dict[str, Value]:
    """Covariates as numbers that can be averaged over peers."""
    values = {}
    for feature in embed(schema, covariates, "mean", labels):
        attribute = feature.covariate.attribute
        if feature.form == "label" and attribute:
            for text in labels(attribute):
                values[f"{feature.name} = {text}"] = follow(
                    schema, feature.covariate.route, indicator(attribute, text)
                )
        else:
            values[feature.name] = feature.value
    return values


def _among_peers(scope: Scope, plan: Plan, peer_weights: Weights, inner: Value) -> exp.Expr:
    """The mean of a treated unit's value at the end of a route that may also lead back to the unit's own."""
    statement, schema, treatment = scope.statement, plan.model.schema, plan.treatment
    assert plan.unit_own is not None
    treated, ends = statement.scope(treatment.owner), identity(schema, treatment.owner)
    value = treated.value(inner)
    heads = [trees.column(name, "w") for name in trees.numbered("h", len(peer_weights.group))]
    tails = [trees.column(name, "w") for name in trees.numbered("t", len(ends))]
    on, weight = trees.equal(treated.values(ends), tails), trees.column("w", "w")
    keys = {f"k{at}": column for at, column in enumerate([*heads, *tails])}
    joins = [trees.join(treated.table(), treated.alias, on), *treated.joins()]
    parts = {"part": weight * value, "w": weight}
    each = trees.select(
        keys | parts, listing(statement, peer_weights), "w", joins=joins, where=[trees.is_known(value)]
    )
    table = statement.step("treated peers", each)
    sums = {name: trees.total(trees.column(name)) for name in parts}
    everyone = scope.attach(
        trees.select(sums, table, by=trees.columns(list(keys)[: len(heads)])), peer_weights.group
    )
    mine = scope.attach(table, [*peer_weights.group, *(follow(schema, plan.unit_own, part) for part in ends)])
    top, bottom = (trees.column(n, everyone) - trees.coalesce(trees.column(n, mine), 0) for n in parts)
    return trees.ratio(top, bottom)


def distinctly_named(outputs: Sequence[tuple[str, T]]) -> dict[str, T]:
    named: dict[str, T] = {}
    for name, value in outputs:
        taken = {other.casefold() for other in named}
        choices = (name if copy == 1 else f"{name}_{copy}" for copy in range(1, len(outputs) + 1))
        named[next(choice for choice in choices if choice.casefold() not in taken)] = value
    return named

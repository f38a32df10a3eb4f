"""Relational variables as SQL columns. A set of numbers becomes its kernel mean embedding in random Fourier
features (Rahimi and Recht 2007; Muandet and others 2017), with the summaries that causes commonly act through."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from statistics import NormalDist

import numpy as np
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.embedding import is_label, label
from causaldb.compiler.values import ONE, Read, Value, calc, follow, number, reached
from causaldb.model import Attribute, Model, RelationalVariable, Schema, path_pattern, paths
from causaldb.plan.route import (
    Route,
    follows_keys,
    grouped,
    hops,
    is_guard,
    is_to_one,
    lag,
    moves,
    step_back,
)

TESTED_LABELS = 12
_FREQUENCIES = 3
_LARGEST = 1e100


@dataclass(frozen=True)
class Variable:
    """An attribute of the items that a route reaches or, with none, how many items `counted` reaches from them."""

    perspective: str
    route: Route
    attribute: Attribute | None
    counted: Route = ()
    key: Value | None = None
    """Set in place of the rest where the variable is a unit's group."""
    brief: bool = False
    """Whether it is only tested, and never a condition, so that fewer columns will do."""
    name: str = field(default="", compare=False)

    def __str__(self) -> str:
        return self.name


def variable_of(model: Model, variable: RelationalVariable) -> Variable:
    schema, path = model.schema, variable.path
    route = hops(schema, path_pattern(path, schema, model.semantics))
    name = variable.attribute if is_flat(schema) and not path.hops else str(variable)
    return Variable(path.perspective, route, schema.attribute(path.terminal, variable.attribute), name=name)


def tested_only(schema: Schema, variable: Variable) -> Variable:
    return replace(variable, brief=not is_to_one(schema, variable.route))


def is_flat(schema: Schema) -> bool:
    return len(schema.classes) == 1


@cache
def frequencies(seed: int) -> tuple[float, ...]:
    """One draw from each third of a Gaussian kernel's spectrum, so that no seed misses a scale."""
    draws = np.arange(_FREQUENCIES) + np.random.default_rng(seed).uniform(0.45, 0.55, _FREQUENCIES)
    return tuple(NormalDist(0, 1.8).inv_cdf(0.5 + draw / (2 * _FREQUENCIES)) for draw in draws)


def finite_number(attribute: Attribute) -> Value:
    """A number, unknown where it is infinite."""
    return calc(
        lambda x: trees.when(exp.Abs(this=x.copy()) < trees.literal(_LARGEST), x),
        number(Read(attribute), attribute),
    )


def size(schema: Schema, route: Route) -> Value:
    return calc(lambda n: trees.double(trees.coalesce(n, 0)), follow(schema, route, ONE, "SUM"))


def degrees(schema: Schema, cls: str) -> list[Route]:
    """From an entity to its rows in each relationship."""
    links = paths(schema, cls, 1)[1:] if schema.is_entity(cls) else []
    return [hops(schema, path_pattern(path, schema)) for path in links]


def structure(schema: Schema, variable: Variable) -> list[Variable]:
    """The local structure of a variable's items: how many there are, and how many links they have."""
    cls, route = variable.perspective, variable.route
    owner = route[-1].tail_class if route else cls
    return [*extent(schema, variable), *(Variable(cls, route, None, each) for each in degrees(schema, owner))]


def extent(schema: Schema, variable: Variable) -> list[Variable]:
    """The size of a variable's set, if it is one."""
    return (
        []
        if is_to_one(schema, variable.route)
        else [Variable(variable.perspective, (), None, variable.route)]
    )


def columns(
    schema: Schema, variable: Variable, labels: Sequence[object], moments: tuple[float, float], seed: int
) -> dict[str, Value]:
    """For a set, `labels` are those to give the shares of, and `moments` the centre and scale of its numbers."""
    route, attribute = variable.route, variable.attribute
    if attribute is None:
        inner = follow(schema, route, size(schema, variable.counted))
        return {"value 0": calc(lambda n: trees.coalesce(n, 0), inner)}
    parts: dict[str, Value] = {}
    if not follows_keys(schema, route) or any(map(is_guard, route)):
        parts["size"] = size(schema, route)
        if lag(route) > 0 and schema.is_timed(variable.perspective):
            # Before the first step a set is not empty, but unrecorded.
            past = reached(schema, step_back(variable.perspective, lag(route)))
            parts["size"] = calc(lambda step, n: trees.when(trees.is_known(step), n), past, parts["size"])
    if is_to_one(schema, route):
        name, value = (
            ("label", label(attribute)) if is_label(attribute) else ("value 0", finite_number(attribute))
        )
        return parts | {name: follow(schema, route, value)}
    if is_label(attribute):
        shown = labels[:TESTED_LABELS] if variable.brief else labels
        shares = [_share(attribute, each) for each in shown] or [calc(trees.double, ONE)]
        return parts | {f"value {at}": follow(schema, route, share) for at, share in enumerate(shares)}
    value = finite_number(attribute)
    parts["value 0"] = follow(schema, route, value)
    if attribute.kind == "boolean":
        return parts | {"detail 0": calc(lambda p: trees.double(trees.when(p > 0, 1, 0)), parts["value 0"])}
    centre, scale = moments
    waves = [
        _wave(shape, value, centre, pace / scale)
        for pace in frequencies(seed)
        for shape in (exp.Cos, exp.Sin)
    ]
    parts |= {f"wave {at}": follow(schema, route, wave) for at, wave in enumerate(waves)}
    if variable.brief:
        return parts
    sets = [hop for hop in moves(route) if not is_to_one(schema, (hop,))]
    # An extreme cannot be taken back out of a group's total, as "the others in my group" needs.
    ranked = ["MIN", "MAX", "MEDIAN"] if all(grouped(schema, hop).back is None for hop in sets) else []
    centred = calc(lambda x: (x - trees.literal(centre)) / trees.literal(scale), value)
    details = [follow(schema, route, calc(lambda x: x * x, centred))]
    details += [follow(schema, route, value, function) for function in ranked]
    return parts | {f"detail {at}": detail for at, detail in enumerate(details)}


def _share(attribute: Attribute, text: object) -> Value:
    return calc(
        lambda value: trees.double(trees.cast(value.eq(trees.literal(text)), exp.DataType.Type.INT)),
        label(attribute),
    )


def _wave(shape: type[exp.Expr], value: Value, centre: float, pace: float) -> Value:
    return calc(lambda x: shape(this=(x - trees.literal(centre)) * trees.literal(pace)), value)

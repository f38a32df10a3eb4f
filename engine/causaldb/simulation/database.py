"""A model -> tables whose true effects are known."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral, Real
from os import PathLike
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from sqlglot import exp

from causaldb.errors import ModelError, did_you_mean
from causaldb.model import Attribute, Model, Relationship, Rule, Schema, as_model, parse_question
from causaldb.model.expressions import is_order
from causaldb.simulation.causes import find_rule
from causaldb.simulation.domains import EPOCH, Domain, default_domains, labelled
from causaldb.simulation.layout import stored
from causaldb.simulation.skeleton import DEFAULT_SIZE, Indices, Items, skeleton
from causaldb.simulation.truth import Truth, true_effect
from causaldb.simulation.world import Equation, World, generator

MAX_ITEMS = 200_000_000
_UNITS = {"MILLISECOND": (1, "ms"), "SECOND": (1, "s"), "MINUTE": (1, "m"), "HOUR": (1, "h"), "DAY": (1, "D")}
_UNITS |= {"WEEK": (7, "D"), "MONTH": (1, "M"), "QUARTER": (3, "M"), "YEAR": (12, "M")}


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Mapping[str, pa.Table]):
    """Tables by name, ready for ``connect(simulation, model=simulation.model)``.

    Attributes
    ----------
    tables
        The Arrow tables.
    model
        The model, with a FROM and a KEY wherever the tables need one.
    """

    tables: Mapping[str, pa.Table]
    model: Model
    _world: World = field(repr=False)

    def __getitem__(self, name: str) -> pa.Table:
        return self.tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.tables)

    def __len__(self) -> int:
        return len(self.tables)

    def __repr__(self) -> str:
        return f"<Simulation of {', '.join(f'{name} ({len(rows):,} rows)' for name, rows in self.items())}>"

    def truth(self, question: str) -> Truth:
        """Compute the effect on these very items, each keeping its own noise while the treatment is set.

        Parameters
        ----------
        question
            As for `Database.effect`.

        Returns
        -------
        Truth
            The ``estimate``, its ``isolated`` and ``relational`` parts, any ``groups``, and the ``units`` averaged.

        Examples
        --------
        >>> import causaldb
        >>> model = "ENTITY Pupil\\nATTRIBUTE Mark[Pupil], Tutored[Pupil]\\nMark[P] <= Tutored[P]"
        >>> simulation = causaldb.simulate(model, binary="Tutored", coefficients={"Mark <= Tutored": 2})
        >>> round(simulation.truth("Mark[P] <= Tutored[P]?").estimate, 6)
        2.0
        """
        asked = parse_question(question, self._world.model)
        world = self._world
        for clause in (*asked.clauses, *("WEIGHT" for each in world.model.schema.entities if each.weight)):
            raise ModelError(f"A simulation has no truth for a question with {clause}.")
        for cause in filter(None, [asked.treatment.stands_for]):
            raise ModelError(f"A simulation sets {cause} itself, and not an expression of it.")
        if asked.rules or asked.attributes:
            world = copy(world)
            world.model = world.model.asked(asked)
            world.values, world.inputs = dict(world.values), dict(world.inputs)
            world.generate()
        return true_effect(world, asked)


def simulate(
    model: Model | str | PathLike[str],
    size: int | Mapping[str, int] = DEFAULT_SIZE,
    *,
    steps: int = 6,
    binary: str | Collection[str] = (),
    labels: Mapping[str, Sequence[Any]] | None = None,
    coefficients: Mapping[str, float] | None = None,
    noise: Mapping[str, float] | None = None,
    equations: Mapping[str, Equation] | None = None,
    links: Mapping[str, ArrayLike] | None = None,
    random_state: int = 0,
) -> Simulation:
    """Draw a random database that follows a model, and whose effects are known.

    Parameters
    ----------
    model
        An acyclic model, as text, a path or a `Model`.
    size
        The keys of each entity, or a size for each class by name.
    steps
        Of a model with TIME.
    binary
        Attributes that are 0 or 1.
    labels
        The values of categorical attributes, such as ``{"Blind": ["Single", "Double"]}``.
    coefficients
        By rule, such as ``{"Mark <= Income": 0.5}``.
    noise
        The scale of each attribute's noise.
    equations
        For an attribute, a function of its `Causes`, in place of the default equation.
    links
        A relationship's rows, with each entity's keys numbered from 0.
    random_state
        The seed.

    Returns
    -------
    Simulation
        Arrow tables by name.

    Examples
    --------
    >>> import causaldb
    >>> model = "ENTITY Pupil\\nATTRIBUTE Mark[Pupil], Tutored[Pupil]\\nMark[P] <= Tutored[P]"
    >>> causaldb.simulate(model, 200, binary="Tutored")
    <Simulation of Pupil (200 rows)>
    """
    model = as_model(model)
    model.require_oriented()
    trees = [each.expression for each in model.schema.attributes] + [
        c for r in model.rules for c in r.pattern.conditions
    ]
    if any(rule.order for rule in model.rules) or any(
        is_order(n) for tree in filter(None, trees) for n in tree.walk()
    ):
        raise ModelError(
            "A simulation does not put rows in order by their dates: BEFORE, AFTER, FIRST, LAST or TREND."
        )
    model = replace(model, schema=stored(model.schema))
    schema, seed = model.schema, _whole(random_state, "random_state", 0)
    default, sizes = (DEFAULT_SIZE, size) if isinstance(size, Mapping) else (_whole(size, "size"), {})
    sizes = {_class(schema, name): _whole(count, f"The size of {name}") for name, count in sizes.items()}
    steps = _whole(steps, "steps") if any(each.time for each in schema.classes) else 1
    if max([default, *sizes.values()]) * steps > MAX_ITEMS:
        raise ModelError(f"A simulation is held in memory, and has at most {MAX_ITEMS:,} items of a class.")
    rows = {_class(schema, name, schema.relationships): given for name, given in (links or {}).items()}
    items = skeleton(schema, default, sizes, steps, rows, partial(generator, seed))
    structure = {each.name: _structure(schema, each.name, items) for each in schema.classes}
    domains, values = default_domains(model), {}
    for attribute in schema.attributes:
        for name, column in structure[attribute.owner].items():
            if name.casefold() == attribute.name.casefold():
                domains[attribute] = Domain()
                values[attribute] = domains[attribute].encode(column)
    defined = {rule.effect for rule in model.rules if rule.aggregate}
    drawn = [each for each in schema.attributes if not (each in values or each in defined or each.expression)]
    named = partial(_attribute, schema, drawn)
    domains |= {named(name): labelled([0, 1]) for name in ([binary] if isinstance(binary, str) else binary)}
    domains |= {named(name): _labels(name, given) for name, given in (labels or {}).items()}
    own = {named(name): equation for name, equation in (equations or {}).items()}
    weights = {_rule(model, drawn, own, text): _real(c, text) for text, c in (coefficients or {}).items()}
    spreads = {named(name): _real(spread, name) for name, spread in (noise or {}).items()}
    world = World(model, items, domains, values, seed, weights, own, spreads)
    world.generate()
    tables = {}
    for each in schema.classes:
        if not (isinstance(each, Relationship) and each.own is not None):
            recorded = {a.name: world.column(a) for a in drawn if a.owner == each.name and not a.latent}
            assert each.source is not None
            tables[each.source.name] = pa.table(
                (structure[each.name] | recorded) or {"row": items[each.name].keys[:, 0]}
            )
    return Simulation(tables, model, world)


def _structure(schema: Schema, cls: str, items: Mapping[str, Items]) -> dict[str, pa.Array]:
    """The key, join and time columns of a class's table."""
    held, time = items[cls], schema.item_class(cls).time
    columns = {name: pa.array(keys, mask=keys == 0) for name, keys in held.columns.items()}
    if time is not None and held.steps is not None:
        columns[time] = _times(held.steps, schema.every)
    for each in schema.relationships:
        link = items[each.name]
        dated = schema.holder(each.name).name == cls and each.time != time
        if dated and each.time is not None and link.steps is not None:
            place = np.full(len(held), -1)
            place[link.keys[:, each.own]] = np.arange(len(link))
            columns[each.time] = _times(link.steps, schema.every).take(pa.array(place, mask=place < 0))
    return columns


def _times(steps: Indices, every: exp.Expr | None) -> pa.Array:
    if not isinstance(every, exp.Interval):
        length = float(every.name) if every else 1.0
        return pa.array((steps + 1) * (int(length) if length.is_integer() else length))
    count, unit = _UNITS[every.text("unit")]
    times = EPOCH.astype(f"datetime64[{unit}]") + steps * count * int(every.this.name)
    return pa.array(times.astype("datetime64[D]" if unit in "DM" else "datetime64[us]"))


def _whole(value: object, what: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ModelError(f"{what} is a whole number, at least {least}, not {value!r}.")
    return int(value)


def _real(value: object, what: str) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ModelError(f"{what} takes a number, not {value!r}.")
    return float(value)


def _labels(name: str, labels: Sequence[Any]) -> Domain:
    alike = any(all(isinstance(label, kind) for label in labels) for kind in (str, Real))
    if isinstance(labels, str) or not alike or len(set(labels)) < max(2, len(labels)):
        raise ModelError(f"The labels of {name} are a list of two or more different texts, or numbers.")
    return labelled(labels)


def _class(schema: Schema, name: str, among: Sequence[Any] | None = None) -> str:
    names = [each.name for each in (schema.classes if among is None else among)]
    for each in names:
        if each.casefold() == name.casefold():
            return str(each)
    raise ModelError(f"{name} is not one of {', '.join(names)}.{did_you_mean(name, names)}")


def _attribute(schema: Schema, drawn: Sequence[Attribute], text: str) -> Attribute:
    """An attribute by `Name`, or by `Name[Class]` where several classes have it."""
    name, _, owner = (part.strip(' "]').casefold() for part in text.partition("["))
    matches = [each for each in schema.attributes if each.name.casefold() == name]
    matches = [each for each in matches if each.owner.casefold() == owner] or matches
    if len(matches) > 1:
        raise ModelError(f"{text} could be {' or '.join(map(str, matches))}. Say which.")
    if not matches:
        hint = did_you_mean(name, (each.name for each in schema.attributes))
        raise ModelError(f"The model has no attribute {text}.{hint}")
    if matches[0] not in drawn:
        raise ModelError(
            f"{matches[0]} is a key, a time, or computed from other attributes, so it is not drawn."
        )
    return matches[0]


def _rule(model: Model, drawn: Sequence[Attribute], equations: Collection[Attribute], text: str) -> Rule:
    effect, arrow, cause = text.partition("<=")
    if not arrow:
        raise ModelError(f"A coefficient is named by its rule, as in 'Score <= Prestige', not {text!r}.")
    attribute = _attribute(model.schema, drawn, effect)
    if attribute in equations:
        raise ModelError(f"{attribute} has an equation of its own, so it takes no coefficients.")
    return find_rule([rule for rule in model.rules if rule.effect == attribute], cause.strip())

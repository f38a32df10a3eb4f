"""Background knowledge about a database's attributes, which `check` and `discover` take alike."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from causaldb.errors import Error, ModelError
from causaldb.files import Location
from causaldb.independence.functional import Ends, Facts
from causaldb.independence.knowledge import Edges, Tiers, knowledge
from causaldb.lifted.ground import short_names
from causaldb.lifted.triples import canonical
from causaldb.model import Attribute, Dependency, Model, Rule, Schema, parse_dependency
from causaldb.plan.class_graph import class_graph, node


@dataclass(frozen=True)
class Stated:
    required: tuple[Dependency, ...] = ()
    forbidden: frozenset[Dependency] = frozenset()
    barred: frozenset[Ends] = frozenset()
    """No dependency, with or without a lag, runs from the first attribute to the second."""
    later: frozenset[Ends] = frozenset()
    """The barred pairs in which the first is of a later tier."""
    context: frozenset[Attribute] = frozenset()


NOTHING = Stated()


def stated(
    schema: Schema,
    required: Edges | None = None,
    forbidden: Edges | None = None,
    tiers: Tiers | None = None,
    file: Location | None = None,
    context: str | Iterable[str] | None = None,
) -> Stated:
    """`required` and `forbidden` hold dependencies, or pairs of attributes. Nothing causes a `context`."""
    named = {name: attribute for attribute, name in short_names(schema).items()}
    (paths, needed), (excluded, pairs) = (_sorted_out(each or (), schema) for each in (required, forbidden))
    known = knowledge(list(named), needed, pairs, tiers or (), file, context or ())
    for cause, effect in ((named[a], named[b]) for a, b in sorted(known.required)):
        if cause.owner != effect.owner:
            raise ModelError(
                f"{cause} and {effect} belong to different classes, so say how they are linked, as in "
                f"'[{effect.owner}, ..., {cause.owner}].{cause.name} -> {canonical(effect)}'."
            )
        paths.append(Dependency(canonical(cause), effect.name))
    # A required dependency still leaves its reverse open at a lag.
    barred = known.forbidden - {(b, a) for a, b in known.required} | known.later
    ends = [frozenset((named[a], named[b]) for a, b in some) for some in (barred, known.later)]
    return Stated(
        tuple(paths), frozenset(excluded), ends[0], ends[1], frozenset(map(named.__getitem__, known.context))
    )


def definitions(model: Model, facts: Facts, said: Stated) -> tuple[Rule, ...]:
    """A rule into each column from those that it is a function of, unless the user has said otherwise."""
    before = len(model.rules)
    for result, parts in facts.definitions.items():
        rules = Model.of(model.schema, [Dependency(canonical(part), result.name) for part in parts]).rules
        is_free = all(rule.effect != result for rule in model.rules)
        if is_free and not any((r.cause, result) in said.barred or closes_cycle(model, r) for r in rules):
            model = replace(model, rules=model.rules + rules)
    return model.rules[before:]


def closes_cycle(model: Model, rule: Rule) -> bool:
    graph = class_graph(model, [rule.cause, rule.effect], 0, summed_over_time=True).graph
    is_lagged = rule.pattern.lag > 0
    return not is_lagged and node(model, rule.cause) in graph.descendants(node(model, rule.effect))


def _sorted_out(given: Edges, schema: Schema) -> tuple[list[Dependency], list[str | Sequence[str]]]:
    """The dependencies, and the edges between attributes."""
    if not isinstance(given, Iterable | Dependency):
        raise Error(f"Expected a dependency such as '[A].X -> [A].Y', or a list of them, not {given!r}.")
    listed = [given] if isinstance(given, str | Dependency) else list(given)
    paths = [parse_dependency(str(each), schema) for each in listed if _is_dependency(each)]
    return paths, [each for each in listed if not _is_dependency(each)]


def _is_dependency(given: object) -> bool:
    return isinstance(given, Dependency) or (isinstance(given, str) and given.lstrip().startswith("["))

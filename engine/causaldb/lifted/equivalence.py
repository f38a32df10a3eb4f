"""Markov equivalence of relational models under path semantics (Lee and Honavar 2016)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from causaldb.errors import ModelError
from causaldb.lifted.directions import Directions
from causaldb.lifted.feedback import refuse_feedback
from causaldb.lifted.influence import influences
from causaldb.lifted.triples import Adjacencies, Triple, cause_of, effect_of, lag_of
from causaldb.model import Model, turned
from causaldb.model.path import Dependency
from causaldb.model.schema import Attribute, Schema


@dataclass(frozen=True)
class EquivalenceClass:
    """Two models are Markov equivalent just if these are equal. An unoriented dependency is listed once."""

    oriented: frozenset[str]
    unoriented: frozenset[str]

    def __str__(self) -> str:
        lines = [*sorted(self.oriented), *(f"{each}   (or its reverse)" for each in sorted(self.unoriented))]
        return "\n".join(lines) or "no dependencies"


def either_way(dependencies: Iterable[Dependency], schema: Schema) -> frozenset[str]:
    """One spelling for each dependency and its reverse."""
    return frozenset(min(str(each), str(turned(each, schema))) for each in dependencies)


def unshielded_triples(model: Model) -> list[Triple]:
    """One canonical unshielded triple for each three attributes that have any.

    Parameters
    ----------
    model
        The model.

    Returns
    -------
    list of Triple

    Examples
    --------
    >>> from causaldb import Model, lifted
    >>> model = Model.parse(
    ...     "ENTITY Person; ENTITY Paper; RELATIONSHIP Wrote(Person, Paper); "
    ...     "[Paper, Wrote, Person].Skill -> [Paper].Score"
    ... )
    >>> len(lifted.unshielded_triples(model))
    2
    """
    adjacencies = Adjacencies(model.schema, _dependencies(model))
    triples = (next(adjacencies.triples(classes), None) for classes in adjacencies.class_triples())
    return [triple for triple in triples if triple]


def equivalence_class(model: Model, *, complete: bool = True) -> EquivalenceClass:
    """The directions that all Markov equivalent models share.

    Parameters
    ----------
    model : Model
        The model.
    complete : bool
        False gives the pattern: only what time and the unshielded colliders direct.

    Returns
    -------
    EquivalenceClass

    Examples
    --------
    >>> from causaldb import Model, lifted
    >>> model = Model.parse(
    ...     "ENTITY Person; ENTITY Paper; RELATIONSHIP Wrote(Person, Paper); "
    ...     "[Paper, Wrote, Person].Skill -> [Paper].Score"
    ... )
    >>> set(lifted.equivalence_class(model).oriented)
    {'[Paper, Wrote, Person].Skill -> [Paper].Score'}
    """
    dependencies = _dependencies(model)
    directions = Directions(model.schema, dependencies)
    in_colliders = record_triples(model.schema, dependencies, directions, complete)
    if complete:
        oriented, unoriented = directions.sorted_out()
    else:
        oriented = [
            d for d in dependencies if lag_of(d.cause.path) or (cause_of(d), effect_of(d)) in in_colliders
        ]
        unoriented = [each for each in dependencies if each not in oriented]
    return EquivalenceClass(frozenset(map(str, oriented)), either_way(unoriented, model.schema))


def record_triples(
    schema: Schema, dependencies: Sequence[Dependency], directions: Directions, complete: bool = True
) -> set[tuple[Attribute, Attribute]]:
    """Tells `directions` which of these dependencies' unshielded triples are colliders, and returns their arrows."""
    arrows = {(cause_of(each), effect_of(each)) for each in dependencies if not lag_of(each.cause.path)}
    adjacencies, in_colliders = Adjacencies(schema, dependencies), set()
    for classes in adjacencies.class_triples():
        x, y, z, lag = classes
        if (not complete or directions.is_in_doubt(classes)) and next(adjacencies.triples(classes), None):
            collider = (x, y) in arrows and (lag > 0 or (z, y) in arrows)
            directions.record(classes, collider)
            if collider:
                in_colliders |= {(x, y)} if lag else {(x, y), (z, y)}
    if complete:
        directions.complete()
    return in_colliders


def _dependencies(model: Model) -> tuple[Dependency, ...]:
    among = influences(model)
    if model.semantics != "path" and any(each.pattern.bridge_burning for each in among):
        raise ModelError("Markov equivalence is known only under path semantics. Parse the model with those.")
    refuse_feedback(model, among, "Markov equivalence needs a model without feedback")
    return tuple(dict.fromkeys([*model.dependencies, *(d for each in among if (d := each.dependency))]))

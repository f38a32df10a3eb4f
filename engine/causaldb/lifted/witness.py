"""Witnesses of connection: a small skeleton, and a path that is open in its ground graph."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Unpack

from causaldb.display import DrawOptions, display
from causaldb.graph import Graph, Path, open_path
from causaldb.lifted.ground import ground, node_names
from causaldb.lifted.influence import Influence, longest_lag
from causaldb.lifted.skeleton import GroundItem, Skeleton, random_skeleton
from causaldb.lifted.variable import Query
from causaldb.model.schema import Schema


@dataclass(frozen=True)
class Witness:
    """From `base`, `path` joins a value of x to one of y, and the values in `given` leave it open."""

    skeleton: Skeleton
    base: GroundItem
    given: tuple[str, ...]
    path: Path
    graph: Graph = field(repr=False)

    def draw(self, path: str | PathLike[str] | None = None, **options: Unpack[DrawOptions]) -> str:
        """Draw the ground graph, with the open path in bold.

        Parameters
        ----------
        path
            A file to write it to as well, ending in .svg, .png or .pdf.
        **options
            See `DrawOptions`.

        Returns
        -------
        str
            SVG text.

        Examples
        --------
        >>> from causaldb import Model, lifted
        >>> model = Model.parse("ENTITY Pupil; [Pupil].Hours -> [Pupil].Mark")
        >>> witness = lifted.separated(model, "[Pupil].Hours", "[Pupil].Mark").witness
        >>> "<svg" in witness.draw("witness.svg")
        True
        """
        return display().drawing(self, path, options)

    def _repr_html_(self) -> str | None:
        return display().html(self)

    def __str__(self) -> str:
        database = "\n".join(f"  {line}" for line in str(self.skeleton).splitlines())
        given = f"given {', '.join(self.given)}" if self.given else "with no value given"
        first, *rest = self.path.nodes
        steps = "".join(f" {link} {node}" for link, node in zip(self.path.links, rest, strict=True))
        finding = f"this path is open:\n  {first}{steps}" if rest else f"both variables hold {first}."
        for collider in self.path.colliders:
            below = self.graph.descendants(collider).intersection(self.given)
            if below and collider not in below:
                finding += f"\n{min(below)} opens the collider {collider}, which is among its causes."
        return f"In the database\n{database}\nseen from {self.base.cls} {self.base}, {given}, {finding}"


def witness_in(
    skeleton: Skeleton, bases: Sequence[GroundItem], query: Query, among: Sequence[Influence], kind: str
) -> Witness | None:
    """The witness that one of `bases` gives. Given values are first taken out of x and y."""
    name, graph = node_names(skeleton.schema), None
    for base in bases:
        given = {name(*value) for value in query.held(skeleton.index, base)}
        x, y = (
            {name(*value) for value in v.values(skeleton.index, base)} - given for v in (query.x, query.y)
        )
        if not x or not y:
            continue
        graph = graph or ground(among, skeleton, kind, [variable.attribute for variable in query.variables])
        path = Path((min(x & y),), ()) if x & y else open_path(graph, x, y, given)
        if path:
            return Witness(skeleton, base, tuple(sorted(given)), path, graph)
    return None


def random_witness(
    schema: Schema, query: Query, among: Sequence[Influence], kind: str, tries: int, generator: random.Random
) -> Witness | None:
    """Looks in random skeletons, small and dense ones mostly, since items must coincide to open a path."""
    lags = query.lags + longest_lag(among)
    for attempt in range(tries):
        largest = min(2 + attempt // 8, 3 + query.hops // 2)
        skeleton = random_skeleton(
            schema,
            {entity.name: generator.randint(1, largest) for entity in schema.entities},
            degree=generator.choice((1.0, 1.5, 2.5)),
            steps=generator.randint(query.lags + 1, lags + 2),
            random_state=generator,
        )
        if witness := witness_in(skeleton, skeleton.of_class(query.perspective), query, among, kind):
            return _shrunk(witness, query, among, kind)
    return None


def _shrunk(witness: Witness, query: Query, among: Sequence[Influence], kind: str) -> Witness:
    """Without each item that the connection can do without. Entities come first, and take their rows along."""
    schema = witness.skeleton.schema
    for item in sorted(witness.skeleton.items, key=lambda item: bool(item.participants)):
        if item not in witness.skeleton.items:
            continue
        left = [other for other in witness.skeleton.items if other != item]
        present = {(other.cls, other.key, step) for other in left for step in (None, other.step)}
        kept = tuple(other for other in left if _complete(schema, other, present))
        if witness.base in kept:
            witness = witness_in(Skeleton(schema, kept), [witness.base], query, among, kind) or witness
    return witness


def _complete(schema: Schema, item: GroundItem, present: set[tuple[str, str, int | None]]) -> bool:
    roles = schema.relationship(item.cls).participants if item.participants else ()
    return all(
        (role.entity, key, item.step if schema.is_timed(role.entity) else None) in present
        for role, key in zip(roles, item.participants, strict=True)
    )

"""Terminal sets and ground graphs: a model applied to one skeleton (Maier, Marazopoulou and Jensen 2013)."""

from collections import Counter
from collections.abc import Callable, Iterable

from causaldb.errors import Error
from causaldb.graph import Graph
from causaldb.lifted.influence import Influence, in_feedback, influences
from causaldb.lifted.matching import Holds, reached
from causaldb.lifted.skeleton import GroundItem, Skeleton
from causaldb.model import Model, parse_path
from causaldb.model.path import Path, Semantics
from causaldb.model.schema import Attribute, Schema
from causaldb.model.traversal import path_pattern


def terminal_set(
    skeleton: Skeleton, path: Path | str, base: GroundItem | str, semantics: Semantics = "path"
) -> frozenset[str]:
    """The names of the items that a path reaches from `base`. An item with time is named `key@step`.

    Parameters
    ----------
    skeleton
        The items and their links.
    path
        A relational path.
    base
        The item to start from, or its name.
    semantics
        "path" or "bridge-burning".

    Returns
    -------
    frozenset of str

    Examples
    --------
    >>> from causaldb import Model, lifted
    >>> model = Model.parse(
    ...     "ENTITY Person; ENTITY Paper; RELATIONSHIP Wrote(Person, Paper); "
    ...     "[Paper, Wrote, Person].Skill -> [Paper].Score"
    ... )
    >>> items, links = {"Person": ["ann"], "Paper": ["p"]}, {"Wrote": {"w": ("ann", "p")}}
    >>> skeleton = lifted.Skeleton.of(model.schema, items, links)
    >>> lifted.terminal_set(skeleton, "[Paper, Wrote, Person]", "p")
    frozenset({'ann'})
    """
    path = parse_path(path, skeleton.schema) if isinstance(path, str) else path
    start = skeleton.item(path.perspective, str(base))
    return frozenset(map(str, reached(skeleton, path_pattern(path, skeleton.schema, semantics), start)))


def short_names(schema: Schema) -> dict[Attribute, str]:
    """`Score`, or `Submission.Score` where two classes have an attribute of that name."""
    owners = Counter(attribute.name for attribute in schema.attributes)
    return {a: f"{a.owner}.{a.name}" if owners[a.name] > 1 else a.name for a in schema.attributes}


def node_names(schema: Schema) -> Callable[[Attribute, GroundItem], str]:
    """The name of an item's attribute in a ground graph, such as `Score[s1]`.

    Parameters
    ----------
    schema
        The classes and their attributes.

    Returns
    -------
    function
        Of an attribute and an item.

    Examples
    --------
    >>> from causaldb import Model, lifted
    >>> model = Model.parse(
    ...     "ENTITY Person; ENTITY Paper; RELATIONSHIP Wrote(Person, Paper); "
    ...     "[Paper, Wrote, Person].Skill -> [Paper].Score"
    ... )
    >>> items, links = {"Person": ["ann"], "Paper": ["p"]}, {"Wrote": {"w": ("ann", "p")}}
    >>> skeleton = lifted.Skeleton.of(model.schema, items, links)
    >>> name = lifted.node_names(model.schema)
    >>> name(model.rules[0].effect, skeleton.of_class("Paper")[0])
    'Score[p]'
    """
    names = short_names(schema)
    return lambda attribute, item: f"{names[attribute]}[{item}]"


def ground_graph(
    model: Model,
    skeleton: Skeleton,
    attributes: Iterable[Attribute] | None = None,
    holds: Holds | None = None,
) -> Graph:
    """The graph with a node for each attribute of each item.

    Parameters
    ----------
    model : Model
        The model.
    skeleton : Skeleton
        The items and their links.
    attributes : iterable of Attribute, optional
        Limits the nodes that no edge touches.
    holds : function, optional
        Decides the rules' conditions. Without it, every one is taken to be true.

    Returns
    -------
    Graph
        A dag, or a digraph where the model has feedback.

    Examples
    --------
    >>> from causaldb import Model, lifted
    >>> model = Model.parse(
    ...     "ENTITY Person; ENTITY Paper; RELATIONSHIP Wrote(Person, Paper); "
    ...     "[Paper, Wrote, Person].Skill -> [Paper].Score"
    ... )
    >>> items, links = {"Person": ["ann"], "Paper": ["p"]}, {"Wrote": {"w": ("ann", "p")}}
    >>> skeleton = lifted.Skeleton.of(model.schema, items, links)
    >>> lifted.ground_graph(model, skeleton).directed
    (('Skill[ann]', 'Score[p]'),)
    """
    among = influences(model)
    if not isinstance(skeleton, Skeleton):
        raise Error(f"Expected a Skeleton, such as Skeleton.of(...), but got a {type(skeleton).__name__}.")
    if not isinstance(attributes, Iterable | None) or isinstance(attributes, str):
        raise Error(f"`attributes` is a collection of the schema's attributes, not {attributes!r}.")
    kind = "digraph" if in_feedback(model.schema, among) else "dag"
    return ground(among, skeleton, kind, attributes, holds)


def ground(
    among: Iterable[Influence],
    skeleton: Skeleton,
    kind: str,
    attributes: Iterable[Attribute] | None = None,
    holds: Holds | None = None,
) -> Graph:
    name = node_names(skeleton.schema)
    attributes = skeleton.schema.attributes if attributes is None else attributes
    nodes = [name(attribute, item) for attribute in attributes for item in skeleton.of_class(attribute.owner)]
    edges = [
        (name(influence.cause, item), name(influence.effect, head))
        for influence in among
        for head in skeleton.of_class(influence.effect.owner)
        for item in influence.up.reached(skeleton.index, head, holds)
    ]
    return Graph.of(nodes, [(a, b) for a, b in edges if a != b], kind=kind, check=False)

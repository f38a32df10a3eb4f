"""The edges of the graph of attributes."""

from collections.abc import Iterable
from typing import NamedTuple

from causaldb.graph import Graph
from causaldb.model.pattern import Pattern
from causaldb.model.rule import Rule


class Cause(NamedTuple):
    """An edge. Without a pattern it says that one attribute bears on another, but not through which items."""

    cause: str
    effect: str
    pattern: Pattern | None
    rule: Rule | None = None
    is_condition: bool = False

    @property
    def defines(self) -> bool:
        """Whether the effect is computed or aggregated from the cause."""
        return (
            self.pattern is not None and not self.is_condition and not (self.rule and not self.rule.aggregate)
        )


def digraph(edges: list[Cause], nodes: Iterable[str] = ()) -> Graph:
    return Graph.of(
        nodes, directed={(e.cause, e.effect) for e in edges if e.cause != e.effect}, kind="digraph"
    )

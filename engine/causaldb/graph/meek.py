"""Meek's four orientation rules (1995), and Dor and Tarsi's extension of a pattern to a DAG (1992)."""

from collections import deque
from collections.abc import Iterable
from itertools import combinations

from causaldb.errors import GraphError
from causaldb.graph.classes import listed
from causaldb.graph.edges import Pair
from causaldb.graph.pattern import Pattern


def apply_meek(p: Pattern) -> list[Pair]:
    """Orients open edges until no rule applies, and returns them. Orient background knowledge first."""
    oriented = []
    queue, waiting = deque(p.links), set(p.links)
    while queue:
        node = queue.popleft()
        waiting.remove(node)
        for other in list(p.linked(node, "@-@")):
            for a, b in ((node, other), (other, node)):
                if _is_compelled(p, a, b):
                    p.orient(a, b)
                    oriented.append((a, b))
                    touched = [v for v in (a, b, *p.linked(b, "->")) if v not in waiting]
                    waiting.update(touched)
                    queue += touched
                    break
    return oriented


def _is_compelled(p: Pattern, a: str, b: str) -> bool:
    """Whether `b -> a` would make a cycle, or a collider out of a non-collider."""
    if p.is_non_collider(b, a, b) or any(p.is_non_collider(c, a, b) for c in p.linked(a, "<-")):  # Rule 1
        return True
    parents = p.linked(b, "<-")
    if any(p.is_directed(a, c) for c in parents):  # Rule 2
        return True
    beside = [c for c in parents if p.is_open(a, c)]
    if any(p.is_non_collider(c, a, d) for c, d in combinations(beside, 2)):  # Rule 3
        return True
    return any(
        p.is_open(a, c) and p.is_non_collider(c, a, b) for d in parents for c in p.linked(d, "<-")
    )  # Rule 4


def extend(p: Pattern) -> list[Pair]:
    """The edges of a DAG that keeps the pattern's arrows and non-colliders. Raises GraphError if there is none."""
    around = {node: set(others) for node, others in p.links.items()}
    children = {node: len(p.linked(node, "->")) for node in p.links}
    edges: list[Pair] = []
    queue, waiting = deque(p.links), set(p.links)
    while queue:
        node = queue.popleft()
        waiting.remove(node)
        if children[node] or not _may_be_last(p, node, around):
            continue
        for other in sorted(around.pop(node)):
            edges.append((other, node))
            around[other].remove(node)
            children[other] -= p.is_directed(other, node)
            if other not in waiting:
                waiting.add(other)
                queue.append(other)
    if around:
        raise GraphError(
            f"No DAG fits this graph: every way to direct the edges among {listed(_core(around))} "
            "makes a cycle or a new collider."
        )
    return edges


def is_extendable(p: Pattern) -> bool:
    try:
        extend(p)
    except GraphError:
        return False
    return True


def _may_be_last(p: Pattern, node: str, around: dict[str, set[str]]) -> bool:
    others = around[node]
    if p.non_colliders is not None:
        return not any(p.is_non_collider(a, node, c) for a in others for c in others)
    loose: Iterable[str] = (a for a in p.linked(node, "@-@") if a in others)
    return not any(p.is_non_collider(a, node, c) for a in loose for c in others - around[a])


def _core(around: dict[str, set[str]]) -> list[str]:
    """The nodes at fault, without the ancestors that merely hang on them."""
    return sorted(node for node, others in around.items() if len(others) > 1) or sorted(around)

"""Zhang's ten rules (2008), which complete the marks of a partial ancestral graph."""

from collections.abc import Callable, Iterator
from itertools import combinations

from causaldb.graph.edges import ARROW, CIRCLE, POSSIBLY_DIRECTED, TAIL, Pair
from causaldb.graph.mixed import Graph
from causaldb.graph.pattern import Pattern, uncovered_walks

Separates = Callable[[str, str, str], bool | None]
"""For `a` and `c` not adjacent, whether `b` is in the set that separates them. None if that is in doubt."""
Rule = Callable[[Pattern, str, str], bool]
"""Tries to decide the circle at the first node on its edge with the second, and tells whether it did."""


def apply_zhang(p: Pattern, separates: Separates, *, selection: bool = True) -> None:
    """Orient the unshielded colliders first. `selection=False` leaves out rules 5 to 7, on selection bias."""

    def rule_4(p: Pattern, b: str, c: str) -> bool:
        return _discriminate(p, b, c, separates)

    while True:
        _exhaust(p, [_rule_1, _rule_2, _rule_3, rule_4])
        changed = False
        if selection:
            changed |= _rule_5(p)
            changed |= _exhaust(p, [_rules_6_and_7])
        changed |= _exhaust(p, [_rule_8, _rule_9, _rule_10])
        if not changed:
            return


def invariant_marks(mag: Graph) -> Graph:
    """The PAG of a MAG."""

    def separates(a: str, b: str, c: str) -> bool:
        # On an unshielded triple or a discriminating path, b separates the ends just if it is no collider.
        return TAIL in (mag.mark(a, b), mag.mark(c, b))

    p = Pattern(mag.nodes, ((a, b) for a, _, b in mag.edges))
    for b in mag.nodes:
        into = mag.parents(b) + mag.spouses(b)
        for a in into:
            if any(p.is_non_collider(a, b, c) for c in into):
                p.set_mark(a, b, ARROW)
    apply_zhang(p, separates, selection=mag.has("--"))
    return mag.with_edges(p.edges("pag"), "pag")


def _exhaust(p: Pattern, rules: list[Rule]) -> bool:
    changed = False
    while True:
        # Going back to the nodes of a changed edge carries a mark down a chain within one sweep.
        queue, swept = list(p.links), len(p.links)
        for a in queue:
            for b in _across(p, a, "@-@", "@->", "@--"):
                if p.mark(b, a) == CIRCLE and any(rule(p, a, b) for rule in rules):
                    queue.append(b)
        if len(queue) == swept:
            return changed
        changed = True


def _across(p: Pattern, node: str, *links: str) -> list[str]:
    return [other for link in links for other in p.linked(node, link)]


def _into(p: Pattern, node: str) -> list[str]:
    return _across(p, node, "<-", "<->", "<-@")


def _rule_1(p: Pattern, b: str, c: str) -> bool:
    return any(p.is_non_collider(a, b, c) for a in _into(p, b)) and p.orient(b, c)


def _rule_2(p: Pattern, c: str, a: str) -> bool:
    between = (b for b in _into(p, c) if p.mark(a, b) == ARROW)
    return any(p.is_directed(a, b) or p.is_directed(b, c) for b in between) and p.set_mark(a, c, ARROW)


def _rule_3(p: Pattern, b: str, d: str) -> bool:
    beside = [a for a in _into(p, b) if p.mark(a, d) == CIRCLE]
    return any(p.is_non_collider(a, d, c) for a, c in combinations(beside, 2)) and p.set_mark(d, b, ARROW)


def _discriminate(p: Pattern, b: str, c: str, separates: Separates) -> bool:
    """Rule 4. Goes back from `b` through colliders that are parents of `c`, to a node not adjacent to `c`."""
    queue = [(a, a) for a in p.linked(c, "<-") if p.mark(b, a) == ARROW]
    seen = {b, c, *(a for a, _ in queue)}
    for collider, a in queue:
        for start in _into(p, collider):
            if start in seen:
                continue
            if not p.is_adjacent(start, c):
                verdict = separates(start, b, c)
                if verdict:
                    return p.orient(b, c)
                if verdict is not None:
                    p.set_mark(a, b, ARROW)
                    p.set_mark(b, c, ARROW)
                    return p.set_mark(c, b, ARROW)
            elif p.is_directed(start, c) and p.mark(collider, start) == ARROW:
                seen.add(start)
                queue.append((start, a))
    return False


def _rule_5(p: Pattern) -> bool:
    def on_uncovered_cycle(a: str, b: str) -> bool:
        walks = uncovered_walks([(a, b)], lambda node: p.linked(node, "@-@"), p.is_non_collider)
        return any(end == a and p.is_non_collider(last, a, b) for last, end in walks)

    cycled = [(a, b) for a, link, b in p.edges("pag") if link == "@-@" and on_uncovered_cycle(a, b)]
    for a, b in cycled:
        p.set_link(a, "--", b)
    return bool(cycled)


def _rules_6_and_7(p: Pattern, b: str, c: str) -> bool:
    forced = bool(p.linked(b, "--")) or any(p.is_non_collider(a, b, c) for a in p.linked(b, "@--"))
    return forced and p.set_mark(c, b, TAIL)


def _rule_8(p: Pattern, a: str, c: str) -> bool:
    return (
        p.mark(a, c) == ARROW
        and any(p.is_directed(b, c) for b in _across(p, a, "->", "--@"))
        and p.orient(a, c)
    )


def _rule_9(p: Pattern, a: str, c: str) -> bool:
    if p.mark(a, c) != ARROW:
        return False
    first = [(a, b) for b in _onward(p, a) if p.is_non_collider(c, a, b)]
    return any(end == c for _, end in _possibly_directed(p, first)) and p.orient(a, c)


def _rule_10(p: Pattern, a: str, c: str) -> bool:
    parents = p.linked(c, "<-")
    if p.mark(a, c) != ARROW or len(parents) < 2:
        return False
    # One of two such first steps leaves `a` by a tail, and so makes `a` an ancestor of a parent of `c`.
    leading = [b for b in _onward(p, a) if any(end in parents for _, end in _possibly_directed(p, [(a, b)]))]
    return any(p.is_non_collider(b, a, d) for b, d in combinations(leading, 2)) and p.orient(a, c)


def _onward(p: Pattern, node: str) -> list[str]:
    return _across(p, node, *POSSIBLY_DIRECTED)


def _possibly_directed(p: Pattern, first: list[Pair]) -> Iterator[Pair]:
    return uncovered_walks(first, lambda node: _onward(p, node), p.is_non_collider)

"""FCI's second search: with hidden causes, only a set with nodes adjacent to neither may separate a pair.

Non-adjacent nodes x and y of a MAG are separated by D-SEP(x, y): the nodes that x reaches along colliders,
all of them ancestors of x or y (Spirtes, Glymour and Scheines 2000). docs/discovery.md says how it is bounded.
"""

from itertools import count

import numpy as np

from causaldb.discover.adjacency import Adjacency
from causaldb.discover.budget import Budget
from causaldb.discover.colliders import judge
from causaldb.discover.skeleton import separate
from causaldb.discover.subsets import Pools
from causaldb.graph import Graph
from causaldb.independence.interface import Indices, Mask

# From a sample, an order with more sets than this many batches removes true edges by chance, and little else.
_BATCHES = 200
_LEAST_TESTS = 5_000


def thin_by_possible_dsep(budget: Budget, state: Adjacency) -> int | None:
    """Returns the order at which it gave up, if it did."""
    names = [str(name) for name in budget.variables]
    number = {name: i for i, name in enumerate(names)}
    triples = judge(budget, state, "separator")
    blocked = {
        (c, *ends) for a, c, b in triples.nodes[triples.non_collider].tolist() for ends in ((a, b), (b, a))
    }
    causes = state.adjacent & ~_not_ancestors(budget, state, triples.nodes[triples.collider])
    arcs = [(names[a], names[b]) for a, b in np.argwhere(causes).tolist()]
    possible = Graph.of(names, arcs, kind="digraph")
    around = [np.flatnonzero(row).tolist() for row in state.adjacent]
    blocks = _blocks(around)

    def ancestors(node: int, avoiding: int) -> set[int]:
        return {number[name] for name in possible.ancestors(names[node], avoiding=(names[avoiding],))}

    sides: list[tuple[int, int, set[int]]] = []
    for x, y in np.argwhere(np.triu(state.adjacent & ~state.required & ~state.required.T)).tolist():
        if len(blocks[x, y]) > 4:
            of_x, of_y = ancestors(x, y) & blocks[x, y], ancestors(y, x) & blocks[x, y]
            inside = (of_x | of_y) - {x, y}
            near, far = _reached(around, blocked, x, inside, of_y), _reached(around, blocked, y, inside, of_x)
            # Either side's set would do, so if one holds only neighbours, the first search has tried it.
            if not near.issubset(around[x]) and not far.issubset(around[y]):
                sides.append((x, y, near) if len(near) <= len(far) else (y, x, far))
    members = np.vstack([state.adjacent, np.zeros((len(sides), len(names)), dtype=bool)])
    for row, (_, _, pool) in enumerate(sides, len(names)):
        members[row, list(pool)] = True
    near_ends, far_ends = np.array([side[:2] for side in sides], dtype=np.intp).reshape(-1, 2).T
    for order in count(1):
        live = np.flatnonzero(state.adjacent[near_ends, far_ends])
        pools = Pools(near_ends[live], far_ends[live], members, live + len(names), near_ends[live])
        if not budget.reaches(order):
            break
        if budget.sampled and pools.counts(order).sum(dtype=float) > max(
            _LEAST_TESTS, _BATCHES * budget.batch
        ):
            return order
        separations = separate(budget, live, [pools], order)
        if separations is None:
            break
        state.record(separations)
    return None


def _not_ancestors(budget: Budget, state: Adjacency, colliders: Indices) -> Mask:
    """If a ⟂ b | S but not given c as well, c is an ancestor of none of them, whichever edges are spurious."""
    barred = np.zeros_like(state.adjacent)
    stages = state.stage[colliders[:, 0], colliders[:, 2]]
    for stage in np.unique(stages):
        a, c, b = colliders[stages == stage].T
        queries = state.separations[stage].queries[state.place[a, b]]
        order = queries.shape[1] - 1
        if budget.reaches(order):
            opened = budget.p_values(np.column_stack([queries, c])) <= budget.level(order)
            barred[c[opened, None], queries[opened]] = True
    return barred


def _reached(
    around: list[list[int]],
    blocked: set[tuple[int, int, int]],
    source: int,
    inside: set[int],
    onward: set[int],
) -> set[int]:
    """Where paths of possible colliders lead. The first collider must be `onward`: an ancestor of the far end."""
    steps = [(source, node) for node in around[source] if node in inside and node in onward]
    seen = set(steps)
    for before, node in steps:
        for after in around[node]:
            passes = after in inside and after != before and (node, before, after) not in blocked
            if passes and (node, after) not in seen:
                seen.add((node, after))
                steps.append((node, after))
    return {node for _, node in steps} | inside.intersection(around[source])


def _blocks(around: list[list[int]]) -> dict[tuple[int, int], set[int]]:
    """The nodes of each edge's biconnected component, which holds every path between its ends (Hopcroft, Tarjan)."""
    blocks: dict[tuple[int, int], set[int]] = {}
    depth: dict[int, int] = {}
    low: dict[int, int] = {}
    edges: list[tuple[int, int]] = []
    for root in range(len(around)):
        stack = [] if root in depth else [(root, iter(around[root]), 0)]
        depth.setdefault(root, 0)
        low.setdefault(root, 0)
        while stack:
            node, others, mark = stack[-1]
            other = next(others, None)
            if other is None:
                stack.pop()
                if stack and low[node] >= depth[node] - 1:
                    block = {end for edge in edges[mark:] for end in edge}
                    blocks |= {(min(edge), max(edge)): block for edge in edges[mark:]}
                    del edges[mark:]
                elif stack:
                    low[stack[-1][0]] = min(low[stack[-1][0]], low[node])
            elif other not in depth:
                depth[other] = low[other] = depth[node] + 1
                stack.append((other, iter(around[other]), len(edges)))
                edges.append((node, other))
            elif depth[other] < depth[node] - 1:
                low[node] = min(low[node], depth[other])
                edges.append((node, other))
    return blocks

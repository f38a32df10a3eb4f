"""When two routes can end at one item, and which routes reach the end of one walked after another.

After `intersectable` and `extend` in Lee and Honavar (2015, 2016), with roles and time added. Both hold in
every skeleton, and can err only towards too many overlaps.
"""

from collections.abc import Iterator
from functools import lru_cache

from causaldb.lifted.arc import EITHER, STEP, Route, reverse, step_arc


def shared_start(one: Route, other: Route) -> int:
    """How many arcs two routes from one item must take together."""
    count = 0
    for arc, same in zip(one, other, strict=False):
        # A symmetric row has two ways out, but only one for those who came in together.
        through = count and arc.role == EITHER and arc.inward < 0 and one[count - 1].inward > 0
        if arc != same or not (arc.single or through):
            break
        count += 1
    return count


@lru_cache(maxsize=1 << 16)
def intersectable(one: Route, other: Route) -> bool:
    """Whether two routes from one item can end at one item."""
    if one == other:
        return True
    if not one or not other or one[0][:2] != other[0][:2] or one[-1][2:4] != other[-1][2:4]:
        return False
    return shared_start(one, other) + shared_start(reverse(one), reverse(other)) < min(len(one), len(other))


@lru_cache(maxsize=1 << 16)
def extend(first: Route, second: Route) -> tuple[Route, ...]:
    """Whatever the skeleton, one of these reaches each item that `second` reaches from the end of `first`.

    Each follows `first` up to the earliest item that the two share, and `second` from there.
    """
    if not first or not second:
        return (first + second,)
    back = reverse(second)
    extended: dict[Route, None] = {}
    for a in range(len(first), -1, -1):
        for b in range(len(second) + 1):
            returning = back[len(back) - b :]
            meet = b and a < len(first) and first[a].source == returning[0].source
            if not (intersectable(first[a:], returning) if meet else (a, b) == (len(first), 0)):
                continue
            if not (a and b and returning[0].single and returning[0] == first[a - 1].reversed()):
                extended.update(dict.fromkeys(joined(first[:a], second[b:])))
    return tuple(extended)


def joined(left: Route, right: Route) -> Iterator[Route]:
    """The routes along `left` and then `right`, given that they share only the item between them."""
    if not left or not right:
        yield left + right
        return
    into, onward = left[-1], right[0]
    turns = into.role == onward.role and into.inward == -onward.inward and into.source == onward.target
    if turns and into.source_lag == onward.target_lag:
        if not onward.single:
            yield left + right
    elif turns and into.inward >= 0 and into.source_lag is not None and onward.target_lag is not None:
        # Two steps in a row, or a bounce off a row without time, come back to the same key: one step.
        if into.role == EITHER:
            yield left + right
        step = (step_arc(into.source, into.source_lag, onward.target_lag),)
        for start in joined(left[:-1], step):
            yield from joined(start, right[1:])
    else:
        yield left + right


def without_stopovers(route: Route) -> Route:
    """Steps in a row as one step. That reaches the same items and more, since none between need exist."""
    merged: Route = ()
    for arc in route:
        if merged and arc.role == merged[-1].role == STEP:
            merged = (*merged[:-1], merged[-1]._replace(target_lag=arc.target_lag))
        else:
            merged = (*merged, arc)
    return merged


def shortcuts(walk: Route) -> tuple[Route, ...]:
    """The routes that are left of a walk, which may come back to an item, when its loops are cut out."""
    routes: tuple[Route, ...] = ((),)
    for arc in walk:
        routes = tuple(dict.fromkeys(longer for route in routes for longer in extend(route, (arc,))))
    return routes


def burns_nothing(route: Route) -> bool:
    """Whether bridge burning leaves the route all that it reaches under path semantics."""
    for late in range(2, len(route) + 1):
        for early in range(1, late):
            # Such a row is burnt only if the item after it is, which is checked in its turn.
            harmless = late < len(route) and route[late].single and route[late] == route[early - 1].reversed()
            if not harmless and intersectable(route[:early], route[:late]):
                return False
    return True


def pivots(first: Route, second: Route) -> Iterator[Route]:
    """The part of `extend` that Maier's has: `second` goes back along `first`, and leaves it for good."""
    for shared in range(shared_start(reverse(first), second), min(len(first), len(second)) + 1):
        if shared and second[shared - 1] != first[-shared].reversed():
            return
        yield from joined(first[: len(first) - shared], second[shared:])

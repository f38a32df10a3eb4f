"""The ways in which a schema lets units share: parents, items, links and stretches of time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np
from sqlglot import exp

from causaldb.compiler import codes, trees
from causaldb.compiler.embedding import is_label
from causaldb.compiler.scope import Statement
from causaldb.compiler.values import STEP, Field, Read, Value, calc, follow, identity, key, number, role_key
from causaldb.compiler.weights import Weights, listing, weights
from causaldb.frames.frame import Floats, numbers
from causaldb.independence.readings import ENOUGH_GROUPS
from causaldb.independence.sharing import Sharing, membership, sparse, windows
from causaldb.independence.units import Units, code_of, coded
from causaldb.model import path_pattern, paths
from causaldb.plan.clusters import clusters, parents
from causaldb.plan.plan import Cluster
from causaldb.plan.route import Route, grouped, hops, is_to_one, lag, moves, reverse

_MOST_PAIRS = 2_000_000


class UnitDependence:
    def __init__(self, units: Units) -> None:
        self._units, self._schema = units, units.model.schema
        self._along: dict[Route, list[Sharing]] = {}

    def among(self, routes: Sequence[Route]) -> list[Sharing]:
        """Those that any two variables may have, and those of the items that some routes reach."""
        ways = [*self._ambient, *(way for route in routes for way in self._through(route))]
        return list(dict.fromkeys(ways))

    def terminal_sets(self, route: Route) -> tuple[Any, Floats]:
        """A sparse matrix from units to the items that a route reaches, and those items' codes."""
        reached = weights(self._schema, self._units.cls, route, None)
        members, groups = membership(numbers(self._units.fetch([code_of(reached.group)])[0]))
        if not reached.rest:
            return members, groups
        reach, items = self._listed(reached, groups)
        return (members @ reach).sign(), items

    @cached_property
    def _ambient(self) -> list[Sharing]:
        schema, cls = self._schema, self._units.cls
        ways = self.groupings()
        for path in paths(schema, cls, 2):
            if path.hops and schema.is_entity(path.terminal):
                route = hops(schema, path_pattern(path, schema))
                onward = [] if is_to_one(schema, route) else list(parents(schema, path.terminal).items())
                ways += self._through(route)
                ways += [way for more, end in onward if end != cls for way in self._through(route + more)]
        return ways

    def groupings(self) -> list[Sharing]:
        """By parents, parts of keys, and stretches of time."""
        schema, cls = self._schema, self._units.cls
        # Rows are often numbered in the order of a variable, so nearby keys are no sign of anything shared.
        offered = [
            each
            for each in clusters(schema, cls, set())
            if each.declared or not (each.route or Field(each.attributes[0].name) in key(schema, cls))
        ]
        series = [((), cls), *parents(schema, cls).items()]
        series = [
            (route, owner) for route, owner in series if schema.is_timed(owner) and schema.is_entity(owner)
        ]
        values = [self._grouping(cluster) for cluster in offered]
        for route, owner in series:
            values += [code_of([follow(schema, route, part) for part in key(schema, owner)])]
            values += [follow(schema, route, Field(STEP))]
        twice = not schema.is_entity(cls) and schema.relationship(cls).symmetric
        if twice:
            ends = [code_of([*role_key(schema, cls, role), *identity(schema, cls)[1:]]) for role in (0, 1)]
            values.append(calc(lambda a, b: exp.Least(this=a, expressions=[b]) * 1_000_003 + a + b, *ends))
        fetched = iter(map(numbers, self._units.fetch(values) if values else ()))
        ways = [
            way
            for c, value in zip(offered, values, strict=False)
            for way in _by_column(c, value, next(fetched))
        ]
        for _, owner in series:
            ways += _stretches(f"nearby steps of one {owner}", next(fetched), next(fetched), 2)
        if twice:
            ways.append(Sharing(f"a row of {cls}", membership(next(fetched))[0]))
        return [way for way in ways if way.squares > 1e-9]

    def _grouping(self, cluster: Cluster) -> Value:
        first = cluster.attributes[0]
        if cluster.ordered and first.kind != "text":
            return follow(self._schema, cluster.route, number(Read(first), first))
        return code_of([follow(self._schema, cluster.route, Read(each)) for each in cluster.attributes])

    def _through(self, route: Route) -> list[Sharing]:
        if route not in self._along:
            self._along[route] = [way for way in self._reaching(route) if way.squares > 1e-9]
        return self._along[route]

    def _reaching(self, route: Route) -> Iterator[Sharing]:
        schema, units = self._schema, self._units
        back = tuple(reverse(schema, hop) for hop in moves(route))
        named = route in parents(schema, units.cls)
        looped = bool(route) and route[-1].tail_class == units.cls and not lag(route)
        if not back or ((named or is_to_one(schema, back)) and not looped):
            return
        lead = tuple(takewhile(lambda hop: is_to_one(schema, (hop,)), route))
        reached = weights(schema, units.cls, route, moves(lead))
        name = route[-1].tail_class
        group, own = map(numbers, units.fetch([code_of(reached.group), code_of(identity(schema, units.cls))]))
        members, groups = membership(group)
        if not reached.rest or all(is_to_one(schema, (reverse(schema, hop),)) for hop in moves(reached.rest)):
            yield Sharing(reached.cls, members)
            if not looped or grouped(schema, route[-1]).lead:
                return
        reach, items = self._listed(reached, groups)
        reach = reach.multiply(1 / np.maximum(reach.sum(axis=1), 1e-300)[:, None]).tocsr()
        yield Sharing(name, members, reach)
        if looped and len(groups) > 0.5 * np.count_nonzero(~np.isnan(group)):
            rows = np.flatnonzero(np.isin(own, items))
            links = members @ reach @ sparse(np.searchsorted(items, own[rows]), rows, (len(items), len(own)))
            links = (links + links.T).tocsr()
            links.setdiag(0)
            yield Sharing(f"links to other {name} items", links, mutual=True)

    def _listed(self, reached: Weights, groups: Floats) -> tuple[Any, Floats]:
        """The items that some groups reach. Of very many, a random share shows as well what groups have in common."""
        backend, statement = self._units.reader.backend, Statement(self._units.model)
        self._units.reader.integrity.refuse_explosion(self._units.model, reached.rest)
        listed = statement.finish(listing(statement, reached))
        ends = {
            end: coded(trees.column(name) for name in listed.named_selects if name.startswith(end))
            for end in "ht"
        }
        pairs = trees.select(ends | trees.columns(["w"]), listed, where=[trees.is_known(ends["t"])])
        pairs = self._units.only(pairs, "h", groups)
        table = backend.fetch(pairs.limit(_MOST_PAIRS + 1))
        if table.num_rows > _MOST_PAIRS:
            count = backend.fetch(trees.select({"n": trees.count()}, pairs))["n"][0].as_py()
            drawn = codes.drawn(trees.column("t"), _MOST_PAIRS / count, self._units.seed)
            table = backend.fetch(trees.select(None, pairs, where=[drawn]))
        heads, tails, shares = (numbers(table[name].combine_chunks()) for name in "htw")
        items, places = np.unique(tails, return_inverse=True)
        return sparse(np.searchsorted(groups, heads), places, (len(groups), len(items)), shares), items


def _by_column(cluster: Cluster, value: Value, labels: Floats) -> list[Sharing]:
    members, names = membership(labels)
    if len(names) < (2 if cluster.declared else ENOUGH_GROUPS):
        return []
    ways = [Sharing(cluster.name, members, key=value)]
    if cluster.ordered and cluster.attributes[0].kind != "text":
        places = np.where(np.isnan(labels), np.nan, np.searchsorted(names, labels))
        ways += _stretches(cluster.name, np.zeros(len(labels)), places, 4, len(names) // ENOUGH_GROUPS)
    is_code = not cluster.ordered and not is_label(cluster.attributes[0])
    return (
        ways
        if cluster.declared
        else [replace(way, attributes=cluster.attributes, is_code=is_code) for way in ways]
    )


def _stretches(name: str, series: Floats, places: Floats, length: int, longest: float = 64) -> list[Sharing]:
    if np.isnan(places).all():
        return []
    places, ways = places - np.nanmin(places), []
    while length <= min(longest, np.nanmax(places)):
        ways.append(windows(name, series, places, length))
        length *= 2 if length < 4 else 4
    return ways

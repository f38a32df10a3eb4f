"""The graph of (attribute, lag) nodes. It is a cluster DAG of every ground graph of the model, so a set that
blocks a path here blocks it in every database."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from sqlglot import exp

from causaldb.errors import GraphError, ModelError
from causaldb.graph import Graph, strong_components
from causaldb.model.model import Model
from causaldb.model.pattern import Pattern, position
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute
from causaldb.plan.edges import Cause, digraph
from causaldb.plan.overlap import are_disjoint, with_disjoint_rows_apart
from causaldb.plan.phases import Phases
from causaldb.plan.route import bare, determined, here, reads
from causaldb.plan.time_zero import TimeZero, is_window, made_of

PAST = "the unrecorded past"


@dataclass(frozen=True)
class ClassGraph:
    graph: Graph
    attributes: Mapping[str, Attribute]
    into: Mapping[str, list[Cause]]
    out_of: Mapping[str, list[Cause]]
    feedback: tuple[frozenset[str], ...]
    """Attributes that influence each other across items. In `graph`, a latent stands in for each such loop."""
    phases: Phases | None = None
    """With a dated treatment: the nodes of the rows before it, and after it."""
    late: frozenset[str] = field(default_factory=frozenset)
    """What may be dated after the treatment, or is made of such things. None of it is adjusted for."""
    partial: frozenset[str] = field(default_factory=frozenset)
    """The nodes that stand for only some of an attribute's rows. No question can set those alone."""

    def read_through(self, name: str, is_to_one: bool) -> str:
        """The node that a question conditions on. Dated rows and values are those from before the treatment."""
        is_earlier = self.phases and (not is_to_one or self.phases.has_own_date(self.attributes[name]))
        return self.phases.name(name, "before") if self.phases and is_earlier else name


def node(model: Model, attribute: Attribute, lag: int = 0) -> str:
    attribute = attribute.in_graph
    name = (
        attribute.name
        if len(model.schema.entities) == 1 and model.schema.is_entity(attribute.owner)
        else attribute
    )
    return f"{name}@-{lag}" if lag and model.schema.is_timed(attribute.owner) else str(name)


def sources(model: Model, attribute: Attribute) -> list[Attribute]:
    """What an attribute is computed or aggregated from."""
    rule = model.definitions.get(attribute)
    return [model.attribute(attribute.owner, name) for name in attribute.reads] + (
        [rule.cause] if rule else []
    )


def conditioned(
    model: Model, pattern: Pattern, with_dates: bool = False
) -> Iterator[tuple[Attribute, int, exp.Expr]]:
    """Each attribute in a pattern's conditions, with its position and the condition. A window's only `with_dates`."""
    for condition in (
        each for each in pattern.conditions if with_dates or not is_window(model, pattern, each)
    ):
        for column in condition.find_all(exp.Column):
            at = position(column)
            yield model.schema.attribute(pattern.items[at].cls, column.name), at, condition


def class_graph(
    model: Model,
    asked: list[Attribute],
    lag: int,
    summed_over_time: bool,
    treatment: Attribute | None = None,
    zero: TimeZero | None = None,
    response: Attribute | None = None,
) -> ClassGraph:
    """`summed_over_time`: an attribute without time depends on the present step, standing in for all of them."""
    asked, treatment = [each.in_graph for each in asked], treatment and treatment.in_graph
    longest = max((item.lag for rule in model.rules for item in rule.pattern.items), default=0)
    depth = lag + 3 * longest
    attributes: dict[str, Attribute] = {}
    edges: list[Cause] = []

    def lags(attribute: Attribute) -> range:
        return range(depth + 1 if model.schema.is_timed(attribute.owner) else 1)

    def named(attribute: Attribute, back: int) -> str:
        if back > depth:
            return PAST
        attributes[node(model, attribute, back)] = attribute
        return node(model, attribute, back)

    def ends(cause: Attribute, effect: Attribute, back: int) -> Iterator[tuple[str, str]]:
        timed = model.schema.is_timed(effect.owner)
        for late in lags(effect):
            for early in [late + back] if timed or summed_over_time else lags(cause):
                early = early if model.schema.is_timed(cause.owner) else 0
                yield named(cause, early), named(effect, late)

    for effect, cause, back, pattern, rule, is_condition in _dependencies(
        model, asked, with_dates=treatment is None
    ):
        edges += [Cause(*pair, pattern, rule, is_condition) for pair in ends(cause, effect, back)]
    wanted = {named(attribute, back) for attribute in asked for back in lags(attribute)}
    _refuse_loops_within_an_item(edges)
    whole = set(attributes)
    phases, late = Phases(zero, attributes, response or zero.treatment) if zero else None, set()
    if phases:
        edges = phases.without_effects_on_the_past(phases.split(edges))
        late = _made_of(edges, phases.after | phases.unplaced, stop=phases.is_decided)
    elif treatment is not None:
        edges = with_disjoint_rows_apart(
            model, edges, attributes, treatment, made_of(model, response) if response else []
        )
        edges = _with_later_rows_apart(model, edges, attributes, treatment)
    edges += _behind_definitions(edges, traced=treatment is not None)
    edges = phases.without_effects_on_the_past(edges) if phases else edges
    edges += _both_ways(
        [p for rule in model.unoriented for p in ends(rule.cause, rule.effect, 0)], edges, wanted
    )
    edges, feedback = _without_feedback(edges)
    into, out_of = defaultdict(list), defaultdict(list)
    for edge in edges:
        into[edge.effect].append(edge)
        out_of[edge.cause].append(edge)
    nodes = {*attributes, *into, *out_of}
    latent = [name for name in nodes if name not in attributes or attributes[name].latent]
    directed = {(edge.cause, edge.effect) for edge in edges}
    graph = Graph.of(nodes, directed=directed, latent=latent)
    if phases:
        # What the treatment affects is never adjusted for anyway, and may serve as a mediator.
        affected = graph.descendants(node(model, phases.zero.treatment, 0))
        unseen = phases.after | (late - affected - wanted)
        graph = Graph.of(nodes, directed=directed, latent={*latent, *unseen})
    return ClassGraph(
        graph,
        attributes,
        into,
        out_of,
        feedback,
        phases,
        frozenset(late),
        frozenset(attributes.keys() - whole),
    )


def _made_of(edges: list[Cause], sources: set[str], stop: Callable[[str], bool]) -> set[str]:
    """Some nodes, and all that is computed or aggregated from them."""
    return {*digraph([e for e in edges if e.defines and not stop(e.effect)], sources).descendants(sources)}


def _dependencies(
    model: Model, asked: list[Attribute], with_dates: bool
) -> Iterator[tuple[Attribute, Attribute, int, Pattern | None, Rule | None, bool]]:
    """Dates are no causes of what they place in time. They do go with it, which matters to a test of independence."""
    waiting = [*asked, *(end for rule in model.unoriented for end in (rule.effect, rule.cause))]
    for rule in (rule for rule in model.rules if with_dates or not rule.effect.dates):
        pattern = rule.pattern
        yield rule.effect, rule.cause, pattern.lag, pattern, rule, False
        waiting += [rule.effect, rule.cause]
        single = determined(model.schema, pattern, [0])
        for attribute, at, condition in conditioned(model, pattern, with_dates):
            # A condition on a set of items shows in how many of them match, which is a covariate already.
            way = bare(pattern, at) if reads(condition) <= single else None
            yield rule.effect, attribute, pattern.items[at].lag, way, rule, True
            waiting.append(attribute)
    seen = set()
    while waiting:
        attribute = waiting.pop()
        if attribute.reads and attribute not in seen:
            seen.add(attribute)
            for source in (model.attribute(attribute.owner, name) for name in attribute.reads):
                yield attribute, source, 0, here(attribute.owner), None, False
                waiting.append(source)


def _loops(edges: list[Cause]) -> list[frozenset[str]]:
    looped = {edge.cause for edge in edges if edge.cause == edge.effect}
    graph = digraph(edges)
    try:
        graph.topological_order()
        loops = []
    except GraphError:  # Only then is the search worth its import.
        loops = [frozenset(part) for part in strong_components(graph) if len(part) > 1]
    return loops + [frozenset([name]) for name in sorted(looped.difference(*loops))]


def _refuse_loops_within_an_item(edges: list[Cause]) -> None:
    local = [e for e in edges if e.pattern is not None and e.pattern.tail == 0 and not e.is_condition]
    for loop in _loops(local):
        lines = [e.rule.line for e in local if e.rule and e.rule.line and {e.cause, e.effect} <= loop]
        raise ModelError(
            f"The rules form a cycle through {', '.join(sorted(loop))}: an attribute cannot cause itself. "
            "Remove one of those rules, or make it act a step later with @-1.",
            line=max(lines, default=None),
        )


def _stated_and_parts(edges: list[Cause]) -> tuple[list[Cause], dict[str, list[Cause]]]:
    """The edges of causal rules, and for each defined attribute the edges that define it."""
    parts: dict[str, list[Cause]] = {}
    for edge in edges:
        if edge.defines:
            parts.setdefault(edge.effect, []).append(edge)
    return [e for e in edges if e.rule and not e.rule.aggregate and not e.is_condition], parts


def _with_later_rows_apart(
    model: Model, edges: list[Cause], attributes: dict[str, Attribute], treatment: Attribute
) -> list[Cause]:
    """Where `After <= Mailed <= Before`, and both ends are sums of one column, the rows under After are other rows.

    They get a latent node of their own, with the column's causes. Otherwise the column would count as a cause of
    the treatment, and the response's own rows would be adjusted for.
    """
    stated, parts = _stated_and_parts(edges)
    if not any(edge.effect in parts for edge in stated):
        return edges
    graph = digraph(edges + _behind_definitions(edges, traced=False))

    def below(name: str, stops: frozenset[str]) -> list[str]:
        members = [name]
        for each in members:
            members += sorted({e.cause for e in parts.get(each, ())}.difference(members, stops))
        return members

    treated = frozenset(name for name, attribute in attributes.items() if attribute == treatment)
    treating = [name for each in treated for name in below(each, frozenset())]
    later: dict[Cause, list[str]] = {}
    for edge in (edge for edge in stated if edge.effect in parts and edge.cause != edge.effect):
        earlier = graph.ancestors(edge.cause)
        for name in below(edge.effect, earlier):
            for part in parts.get(name, ()):
                if part.rule and name not in earlier and part.cause in attributes.keys() - treated:
                    columns = below(part.cause, treated | {PAST})
                    if not earlier.isdisjoint(columns):
                        later[part] = columns
    apart = [edge for edge in edges if edge not in later]
    for part, columns in later.items():
        names = {column: f"{column} under {part.effect}" for column in columns}
        attributes |= {name: replace(attributes[column], latent=True) for column, name in names.items()}
        apart.append(part._replace(cause=names[part.cause]))
        # Where the treatment is itself made of the earlier rows, the rules say that they act through it.
        own = [e for name in treating for e in parts.get(name, ()) if e.rule and e.cause in columns]
        if not (own and all(_share_no_row(model, e.pattern, part.pattern) for e in own)):
            apart += [Cause(column, name, None) for column, name in names.items()]
        apart += [
            e._replace(cause=names.get(e.cause, e.cause) if e.defines else e.cause, effect=names[e.effect])
            for e in edges
            if e.effect in names
        ]
    return apart


def _share_no_row(model: Model, first: Pattern | None, second: Pattern | None) -> bool:
    if first is None or second is None:
        return False
    is_alike = (first.head_class, first.tail_class) == (second.head_class, second.tail_class)
    return is_alike and are_disjoint(model, first, second)


def _behind_definitions(edges: list[Cause], traced: bool) -> list[Cause]:
    """What causes `Late = delay > 15` does so by changing delay, which must not pass for a covariate.

    If `traced`, the edge keeps its rule, and its items. Which rows of an aggregate it reaches is never known.
    """
    stated, parts = _stated_and_parts(edges)
    added: list[Cause] = []
    for edge in (edge for edge in stated if edge.effect in parts):
        earlier = digraph(edges + added).ancestors(edge.cause) if edge.cause != edge.effect else {edge.cause}
        declared = {other.cause for other in stated if other.effect == edge.effect}
        waiting = [(part, traced) for part in parts[edge.effect]]
        while waiting:
            part, is_traced = waiting.pop()
            source, is_traced = part.cause, is_traced and part.rule is None
            if source not in earlier and source not in declared:
                pattern, rule = edge.pattern if is_traced else None, edge.rule if traced else None
                added.append(Cause(edge.cause, source, pattern, rule))
                waiting += [(each, is_traced) for each in parts.get(source, [])]
    return added


def _both_ways(unoriented: list[tuple[str, str]], edges: list[Cause], wanted: set[str]) -> list[Cause]:
    """Unoriented edges as feedback, which allows for either direction. A blind alley is on no path that matters."""
    if not unoriented:
        return []
    both = [Cause(*ends, None) for pair in unoriented for ends in (pair, pair[::-1])]
    graph = digraph(edges + both)

    def leads_on(near: str, far: str) -> bool:
        return near == far or not wanted.isdisjoint(graph.closure(far, "->", "<-", avoiding=(near,)))

    return [edge for edge in both if leads_on(edge.cause, edge.effect) and leads_on(edge.effect, edge.cause)]


def _without_feedback(edges: list[Cause]) -> tuple[list[Cause], tuple[frozenset[str], ...]]:
    loops = _loops(edges)
    for loop in loops:
        hub = f"feedback among {', '.join(sorted(loop))}"
        entering = [Cause(e.cause, hub, None) for e in edges if e.effect in loop and e.cause not in loop]
        edges = [edge for edge in edges if not {edge.cause, edge.effect} <= loop]
        edges += [*entering, *(Cause(hub, member, None) for member in sorted(loop))]
    return edges, tuple(loops)

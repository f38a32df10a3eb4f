"""The columns that estimation reads: one table of treated units, and one of outcome rows.

Treated units have an identity (t0, ...), `raw` treatment, covariates (x0, ...), groupings (c0, ...) and a
`code`. Rows have an outcome `y`, their own treated unit (o0, ...), a group for each kind of peer (g0_0, ...),
covariates, BY values (by0, ...) and a `code`. Where each row is its own treated unit, one table serves both.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from causaldb.compiler import codes, trees
from causaldb.compiler.embedding import Feature, Labels, embed, label
from causaldb.compiler.events import EVENT, follow_up
from causaldb.compiler.missingness import missingness_columns
from causaldb.compiler.values import (
    ONE,
    ROW,
    Field,
    Read,
    Value,
    amount,
    calc,
    follow,
    identity,
    matches,
    number,
    reached,
    unrecorded,
    whole_sum,
)
from causaldb.compiler.weights import Weights, weights
from causaldb.model.pattern import Pattern
from causaldb.model.schema import Attribute, Kind, Schema
from causaldb.plan.plan import Cluster, Covariate, Plan
from causaldb.plan.route import Route, hops, is_to_one, lag, moves, reverse, step_back


@dataclass(frozen=True)
class Layout:
    plan: Plan
    treated: Mapping[str, Value]
    rows: Mapping[str, Value]
    units: Mapping[str, Value]
    """For an average or a sum: each response unit's identity (u0, ...), own treated unit and selection."""
    causes: Mapping[str, Feature]
    covariates: Mapping[str, Feature]
    carriers: Mapping[str, Feature]
    clusters: Mapping[str, Cluster]
    peers: tuple[Weights, ...]
    rollup: Weights | None
    """From a row's group (r0, ...) to the response units that it counts towards."""

    @property
    def shared(self) -> bool:
        """Each row is a treated unit, and nothing else bears on it."""
        return self.plan.own == () and "t0" not in self.treated

    @property
    def times(self) -> list[str]:
        """The columns of causes and covariates that are times, or are named like them."""
        ordered = {a for each in self.clusters.values() if each.ordered for a in each.attributes}
        single = {
            name: f.covariate.attribute
            for name, f in {**self.causes, **self.covariates}.items()
            if f.form == "number"
        }
        return [
            name
            for name, attribute in single.items()
            if attribute and (attribute.kind == "time" or attribute in ordered)
        ]

    @property
    def frames(self) -> dict[str, tuple[str, Mapping[str, Value]]]:
        """The tables that are read, each with its class and its columns."""
        plan = self.plan
        frames = {
            "rows": (plan.outcome.owner, self.rows),
            "treated units": (plan.treatment.owner, self.treated),
        }
        if plan.own == ():
            frames = {"rows": (plan.outcome.owner, {**self.rows, **self.treated})}
        return frames | (
            {"response units": (plan.question.response.owner, self.units)} if self.rollup else {}
        )

    def key(self, prefix: str) -> list[str]:
        """The names of the columns that identify a treated unit."""
        return trees.numbered(prefix, len(identity(self.plan.model.schema, self.plan.treatment.owner)))

    def without(self, causes: Sequence[str]) -> "Layout":
        """Without some of the treatment's causes, nor the rows' copies of those of their own treated unit."""
        schema, own = self.plan.model.schema, self.plan.own
        copies = [] if own is None else [follow(schema, own, self.causes[name].value) for name in causes]
        return replace(
            self,
            causes={name: feature for name, feature in self.causes.items() if name not in causes},
            covariates={
                name: feature for name, feature in self.covariates.items() if feature.value not in copies
            },
        )

    def group(self, kind: int) -> list[str]:
        return trees.numbered(f"g{kind}_", len(self.peers[kind].group))

    def is_own_group(self, kind: int) -> bool:
        """Whether each row is a treated unit with a list of peers to itself, as in a network."""
        return (
            self.plan.own == () and not self.peers[kind].lead and len(self.group(kind)) == len(self.key("t"))
        )

    @property
    def memberships(self) -> list[str]:
        """The columns of rows' groups that treated units have too."""
        return [
            name for kind, each in enumerate(self.peers) if each.is_partition for name in self.group(kind)
        ]


def layout(plan: Plan, embedding: str, labels: Labels, clusters: Sequence[Cluster]) -> Layout:
    schema, question, treatment, outcome = plan.model.schema, plan.question, plan.treatment, plan.outcome
    names: dict[Value, str] = {}
    causes, covariates, carriers = (
        {names.setdefault(f.value, f"x{len(names)}"): f for f in _features(plan, wanted, embedding, labels)}
        for wanted in (plan.causes, plan.covariates, plan.carriers)
    )
    groupings = {f"c{at}": cluster for at, cluster in enumerate(clusters)}
    peers = tuple(weights(schema, outcome.owner, route, plan.own) for route in plan.peers)
    rollup = None
    if plan.rollup:
        rollup = weights(schema, outcome.owner, hops(schema, reverse(schema, plan.rollup.pattern)), None)

    raw = label(treatment) if treatment.kind == "text" else number(Read(treatment), treatment)
    if plan.zero and plan.zero.treatment == treatment.in_graph:
        raw = calc(lambda date, value: trees.when(trees.is_known(date), value), Read(plan.zero.date), raw)
    if plan.compared:
        raw = calc(trees.when, matches(schema, plan.compared), raw)
    treated = {"raw": raw, "has_past": _has_past(schema, treatment.owner, [c.route for c in plan.causes])}
    treated |= {name: feature.value for name, feature in causes.items()} | missingness_columns(
        plan, of_treated=True
    )
    treated |= {name: cluster_code(schema, cluster) for name, cluster in groupings.items()}
    treated |= {"parent": cluster_code(schema, plan.within)} if plan.within else {}

    routes = [*plan.exposures, *(covariate.route for covariate in plan.covariates)]
    rows = _responses(plan) | {"complete": _has_past(schema, outcome.owner, routes)}
    rows |= _follow_up(plan) if outcome.event and not plan.sequence else {}
    rows |= {name: feature.value for name, feature in (covariates | carriers).items()} | missingness_columns(
        plan
    )
    rows |= {f"g{k}_{at}": part for k, kind in enumerate(peers) for at, part in enumerate(kind.group)}
    units: dict[str, Value] = {}
    for at, by in enumerate(question.by):
        on_rows = not rollup or by.on_rows
        (rows if on_rows else units)[f"by{at}"] = follow(
            schema, hops(schema, by.pattern), label(by.attribute)
        )
    rows["selected"] = _selected(schema, question.row_selections if rollup else question.selections)
    ends = identity(schema, treatment.owner)
    if plan.own != () or peers or rollup or plan.networks:
        treated |= {f"t{at}": part for at, part in enumerate(ends)}
        if plan.own is not None:
            rows |= {f"o{at}": follow(schema, plan.own, part) for at, part in enumerate(ends)}
    if rollup:
        rows |= {f"r{at}": part for at, part in enumerate(rollup.group)}
        units |= {f"u{at}": part for at, part in enumerate(identity(schema, question.response.owner))}
        units["selected"] = _selected(schema, question.selections)
        if plan.unit_own is not None:
            units["raw"] = follow(schema, plan.unit_own, raw)
            units |= {f"o{at}": follow(schema, plan.unit_own, part) for at, part in enumerate(ends)}
    treated["code"] = _code(plan, treatment.owner, numbered="t0" in treated)
    rows["code"] = _code(plan, outcome.owner, numbered=plan.own == () and "t0" in treated)
    return Layout(plan, treated, rows, units, causes, covariates, carriers, groupings, peers, rollup)


def is_numbered(schema: Schema, cls: str) -> bool:
    return identity(schema, cls)[0] == Field(ROW)


def _follow_up(plan: Plan) -> dict[str, Value]:
    """The `time` for which a row was followed, its `ending`, and whether its event was seen by the horizon."""
    followed, horizon = follow_up(plan), plan.question.horizon
    end = trees.literal(float(horizon.length) if horizon else math.inf)
    seen = calc(lambda time, ending: exp.and_(time <= end, ending.eq(EVENT)), followed.time, followed.status)
    y = calc(lambda is_seen: trees.when(is_seen, 1, trees.when(exp.not_(is_seen), 0)), seen)
    return {"time": followed.time, "ending": followed.status, "y": calc(trees.double, y)}


def _responses(plan: Plan) -> dict[str, Value]:
    top, bottom = plan.question.numerator or plan.outcome, plan.question.denominator
    below = {"denominator": _whole_sum(plan, bottom).get("y", amount(bottom))} if bottom else {}
    return {"y": amount(top)} | _whole_sum(plan, top) | below


def _whole_sum(plan: Plan, outcome: Attribute) -> dict[str, Value]:
    """Where the outcome is a sum, its `unrecorded` rows are taken to be like the unit's others, and not as zero."""
    schema, rule = plan.model.schema, plan.model.definitions.get(outcome)
    if rule is None or rule.aggregate != "SUM" or is_to_one(schema, route := hops(schema, rule.pattern)):
        return {}
    value = amount(rule.cause)
    return {"y": whole_sum(schema, route, value), "unrecorded": unrecorded(schema, route, value)}


def _features(plan: Plan, covariates: Sequence[Covariate], embedding: str, labels: Labels) -> list[Feature]:
    return [*embed(plan.model.schema, covariates, embedding, labels), *_completeness(plan, covariates)]


def _completeness(plan: Plan, covariates: Sequence[Covariate]) -> Iterator[Feature]:
    """For each confounder that sums up incomplete rows: a column that is missing where any of a unit's rows is."""
    schema = plan.model.schema
    for covariate in (each for each in covariates if each.role == "confounder" and each.attribute):
        assert covariate.attribute is not None
        lead: Route = ()
        rows, attribute = covariate.route, covariate.attribute
        if is_to_one(schema, rows) and (rule := plan.model.definitions.get(attribute)):
            lead, rows, attribute = rows, hops(schema, rule.pattern), rule.cause
        sets = [hop for hop in rows if not is_to_one(schema, (hop,))]
        if attribute.has_nulls and len(sets) == 1 and is_to_one(schema, lead):
            whole = calc(
                lambda n: trees.double(trees.when(n.eq(0), 1)), unrecorded(schema, rows, Read(attribute))
            )
            name = f"some of {Covariate((*lead, *rows), attribute, 'size').describe(schema)}"
            yield Feature(name, follow(schema, lead, whole), replace(covariate, role="size"), "number")


def _selected(schema: Schema, selections: Sequence[Pattern]) -> Value:
    tests = [matches(schema, selection) for selection in selections]
    return calc(lambda *each: trees.coalesce(trees.all_of(each), exp.false()), *tests)


def _has_past(schema: Schema, cls: str, routes: Sequence[Route]) -> Value:
    """Whether the earlier steps that some routes lead to are in the data."""
    needed: dict[Value, None] = {}
    for route in routes:
        if lag(route) > 0 and schema.is_timed(cls):
            way = moves(route) if is_to_one(schema, route) else step_back(cls, lag(route))
            last = max(at for at, hop in enumerate(way) if lag((hop,)))
            needed[reached(schema, way[: last + 1])] = None
    return calc(lambda *each: trees.all_of(map(trees.is_known, each)), *needed)


def cluster_code(schema: Schema, cluster: Cluster) -> Value:
    if cluster.ordered:
        (attribute,) = cluster.attributes
        return follow(schema, cluster.route, number(Read(attribute), attribute))
    kinds = [attribute.kind for attribute in cluster.attributes]

    def coded(*parts: exp.Expr) -> exp.Expr:
        return trees.when(trees.is_known(parts[0]), codes.code(list(zip(parts, kinds, strict=True))))

    return follow(schema, cluster.route, calc(coded, *map(Read, cluster.attributes)))


def _code(plan: Plan, cls: str, numbered: bool) -> Value:
    """From the key or, without one, from the stored values that the question reads."""
    schema = plan.model.schema
    if not is_numbered(schema, cls):
        declared = schema.item_class(cls)
        used = [*declared.key, declared.time]
        attributes = [a for a in schema.attributes_of(cls) if a.name in used]
    elif numbered:
        return calc(lambda row: codes.code([(row, "integer")]), Field(ROW))
    else:
        return _coded_by_values(plan, cls)
    return _coded(attributes)


def _coded_by_values(plan: Plan, cls: str) -> Value:
    """Columns are taken in the rules' order and numbers as doubles, so that names and storage change nothing.

    Labels are slow to hash and may be spelled otherwise, so they serve only where no measurement does.
    """
    model = plan.model
    read = {plan.outcome, plan.treatment, *(c.attribute for c in plan.covariates if not c.route)}
    stored = [a for a in model.schema.attributes_of(cls) if a not in model.definitions]
    ordered = dict.fromkeys([plan.outcome, plan.treatment, *(rule.cause for rule in model.rules), *stored])
    own = [a for a in ordered if a in read and a in stored]
    if any(a.kind == "real" for a in own):
        own = [a for a in own if a.kind != "text"]
    links = [a for a in stored if a.name in model.schema.link_columns(cls) and a not in own]
    return _coded([*own, *links], as_doubles=own)


def _coded(attributes: Sequence[Attribute], as_doubles: Sequence[Attribute] = ()) -> Value:
    kinds: list[Kind | None] = [
        "real" if a.kind in ("integer", "boolean") and a in as_doubles else a.kind for a in attributes
    ] or ["integer"]
    parts: list[Value] = [Read(attribute) for attribute in attributes] or [ONE]
    return calc(lambda *values: codes.code(list(zip(values, kinds, strict=True))), *parts)

"""What is known of each item that carries a treatment: its key, its covariates, and the rows that it reaches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.embedding import Feature, Labels, embed, single
from causaldb.compiler.layout import Layout
from causaldb.compiler.unit_table import distinctly_named, shown_key
from causaldb.compiler.values import ONE, Read, Value, calc, follow
from causaldb.model.schema import Schema
from causaldb.plan.plan import Covariate, Plan
from causaldb.plan.route import Route, hops, is_to_one, moves, reverse

EFFECT = "effect"


@dataclass(frozen=True)
class Items:
    layout: Layout
    """Its treated units have the further columns named here, and `reached`: how many selected rows each bears on."""
    features: Mapping[str, Feature]
    keys: Mapping[str, str]
    covariates: Mapping[str, str]
    """Each gives a column for the name by which a user knows it. A covariate's holds it in its own type."""
    labels: frozenset[str]
    """The columns that hold labels."""

    @property
    def shown(self) -> dict[str, str]:
        return {**self.keys, **self.covariates}

    @property
    def awaits_one_row(self) -> bool:
        """Whether each item bears on one later row, which for the latest items is yet to come."""
        plan = self.layout.plan
        schema, is_alone = plan.model.schema, not (plan.peers or plan.rollup)
        is_single = all(is_to_one(schema, _back(schema, route)) for route in plan.exposures)
        return bool(plan.question.lag and is_alone and is_single)

    @property
    def counts_idle(self) -> bool:
        """Whether an item that bears on no row is among those asked about. With a lag, its rows may be yet to come."""
        question = self.layout.plan.question
        return not (self.layout.shared or question.selections or question.row_selections or question.lag)


def items(read: Layout, labels: Labels) -> Items:
    plan, schema = read.plan, read.plan.model.schema
    added: dict[str, Value] = {"reached": ONE if read.shared else _reached(read)}
    names = {each.value: name for name, each in read.covariates.items() if read.shared}

    def held(value: Value) -> str:
        if value not in names:
            names[value] = f"item{len(added)}"
            added[names[value]] = value
        return names[value]

    keys = shown_key(schema, plan.treatment.owner)
    if read.shared:
        features = [each for each in read.covariates.values() if each.form != "detail"]
    else:
        wanted = dict.fromkeys([*plan.causes, *_seen_from_item(plan)])
        features = [each for each in embed(schema, wanted, "mean", labels) if each.form != "detail"]
    known = [_as_known(schema, each) for each in features]
    shown = [(name, value) for name, value in known if name not in keys]
    labelled = frozenset(
        held(value) for (_, value), f in zip(known, features, strict=True) if f.form == "label"
    )
    named = distinctly_named([(name, held(value)) for name, value in [(EFFECT, ONE), *keys.items(), *shown]])
    columns = list(named.items())[1:]
    modelled = {held(each.value): each for each in features}
    layout = replace(read, rows={**read.rows, **added}) if read.shared else read
    layout = replace(layout, treated={**read.treated, **added})
    return Items(layout, modelled, dict(columns[: len(keys)]), dict(columns[len(keys) :]), labelled)


def _as_known(schema: Schema, feature: Feature) -> tuple[str, Value]:
    route, attribute = feature.covariate.route, feature.covariate.attribute
    if attribute is None or not is_to_one(schema, route):
        return feature.name, feature.value
    is_own = feature.value == follow(schema, route, single(attribute))
    is_recoded = is_own and attribute.kind in ("boolean", "time", "integer")
    value = follow(schema, route, Read(attribute)) if is_recoded else feature.value
    return attribute.name if is_own and not route else feature.name, value


def _back(schema: Schema, route: Route) -> Route:
    return tuple(hop for each in reversed(route) for hop in hops(schema, reverse(schema, each)))


def _seen_from_item(plan: Plan) -> Iterator[Covariate]:
    """The rows' covariates that are the item's own or lie beyond it, and those of the rows that it reaches."""
    schema = plan.model.schema
    for route in plan.exposures:
        back = _back(schema, route)
        if not is_to_one(schema, back):
            yield Covariate(moves(back), None, "size")
        for each in plan.covariates:
            if each.route[: len(route)] == route and (each.attribute or each.route != route):
                yield replace(each, route=each.route[len(route) :], statistics=())
            elif not each.route:
                yield replace(each, route=back)


def _reached(layout: Layout) -> Value:
    plan, schema = layout.plan, layout.plan.model.schema
    counted = calc(lambda kept: trees.when(kept, 1, 0), layout.rows["selected"])
    if plan.rollup:
        kept = calc(lambda each: trees.when(each, 1), layout.units["selected"])
        above = follow(schema, hops(schema, reverse(schema, plan.rollup.pattern)), kept, "MAX")
        counted = calc(lambda row, unit: row * trees.coalesce(unit, 0), counted, above)

    def total(*parts: exp.Expr) -> exp.Expr:
        return sum((trees.double(trees.coalesce(part, 0)) for part in parts), trees.literal(0.0))

    return calc(total, *(follow(schema, _back(schema, route), counted, "SUM") for route in plan.exposures))

"""The columns that a panel or a threshold reads: one table, with a row for each response.

Each has `y`, its `raw` treatment, covariates (x0, ...), groupings (c0, ...), BY values, `selected` and any `sampled`
weight. A panel's has its `step`, the keys of the item that is followed (i0, ...) and of its treated unit (u0, ...)
with a hash of each (`item`, `unit`), and the mean treatment of each kind of peer (p0, ...). A threshold's has
`running` and a `code`.
"""

from collections.abc import Mapping
from dataclasses import replace

from causaldb.compiler import trees
from causaldb.compiler.embedding import label
from causaldb.compiler.layout import Layout, cluster_code
from causaldb.compiler.values import STEP, Field, Read, Value, amount, calc, follow, key, number
from causaldb.errors import ModelError
from causaldb.model.schema import Schema
from causaldb.plan.designs import Discontinuity, Panel, design_of
from causaldb.plan.plan import Cluster, Plan
from causaldb.plan.route import Route, moves, without_self


def for_design(layout: Layout) -> Layout:
    """Any other plan's layout is left as it is."""
    plan, design = layout.plan, design_of(layout.plan)
    if design is None:
        return layout
    assert plan.own is not None
    schema, clusters = plan.model.schema, dict(layout.clusters)
    covariates = {name: each for name, each in layout.covariates.items() if each.covariate.role != "detour"}
    kept = ["y", "selected", "complete", *covariates, *trees.numbered("by", len(plan.question.by))]
    kept += ["sampled"] * ("sampled" in layout.rows)
    rows = {name: layout.rows[name] for name in kept} | {
        "raw": follow(schema, plan.own, layout.treated["raw"])
    }
    if isinstance(design, Panel):
        clusters = _across_steps(plan, clusters)
        rows |= _panel(plan, design) | ({} if design.follows_rows else {"code": layout.rows["code"]})
        rows |= {
            f"{name}_name": follow(schema, (*plan.own, *each.route), label(each.attributes[0]))
            for name, each in clusters.items()
        }
    elif isinstance(design, Discontinuity):
        rows |= _threshold(layout, design)
    rows |= {name: follow(schema, plan.own, cluster_code(schema, each)) for name, each in clusters.items()}
    treated = {"raw": layout.treated["raw"]}
    return replace(
        layout,
        rows=rows,
        treated=treated,
        covariates=covariates,
        clusters={name: layout.clusters[name] for name in clusters},
        peers=(),
    )


def _panel(plan: Plan, panel: Panel) -> dict[str, Value]:
    assert plan.own is not None
    schema, rows = plan.model.schema, dict[str, Value]()
    followed = ((), plan.outcome.owner) if panel.follows_rows else (plan.own, plan.treatment.owner)
    for name, (route, cls) in {"item": followed, "unit": (plan.own, plan.treatment.owner)}.items():
        route = () if cls == plan.outcome.owner else route
        rows |= {f"{name[0]}{at}": follow(schema, route, part) for at, part in enumerate(key(schema, cls))}
        rows[name] = _item_code(schema, route, cls, schema.entity(cls).key)
    route, cls = ((), plan.outcome.owner) if schema.is_timed(plan.outcome.owner) else followed
    time = schema.attribute(cls, schema.item_class(cls).time or "")
    # Where the steps are just the distinct times, a time serves as it is, and no table need be joined.
    step = calc(trees.double, Field(STEP)) if schema.every else number(Read(time), time)
    rows["step"] = follow(schema, route, step)
    for at, way in enumerate(panel.neighbours):
        if plan.own == () and len(way) == 1 and way[0].tail:
            way = (without_self(schema, way[0]),)
        rows[f"p{at}"] = follow(schema, way, amount(plan.treatment))
    return rows


def _threshold(layout: Layout, design: Discontinuity) -> dict[str, Value]:
    """Rows that share the item on which the running variable or the treatment sits are one `unit`."""
    plan, running = layout.plan, design.running
    schema, rows = plan.model.schema, {"code": layout.rows["code"]}
    assert running.attribute is not None and plan.own is not None
    rows["running"] = follow(schema, running.route, number(Read(running.attribute), running.attribute))
    for route, cls in (plan.own, plan.treatment.owner), (running.route, running.attribute.owner):
        if any(hop.links for hop in moves(route)) and schema.item_class(cls).key:
            rows["unit"] = _item_code(schema, route, cls, schema.entity(cls).identifiers)
    return rows


def _item_code(schema: Schema, route: Route, cls: str, names: tuple[str, ...]) -> Value:
    return cluster_code(schema, Cluster(cls, route, tuple(schema.attribute(cls, name) for name in names)))


def _across_steps(plan: Plan, offered: Mapping[str, Cluster]) -> dict[str, Cluster]:
    """An item's steps always go together, so only groupings of whole items are of use."""
    schema, kept = plan.model.schema, dict[tuple[object, ...], tuple[str, Cluster]]()
    for name, cluster in offered.items():
        parts = tuple(a for a in cluster.attributes if a.name != schema.item_class(a.owner).time)
        is_named = cluster not in plan.clusters
        if is_named and not parts:
            raise ModelError(
                f"causaldb cannot cluster a panel by its time, {cluster.name}. A shock common to each step is "
                "allowed for already."
            )
        is_own = not cluster.route and {a.name for a in parts} == set(schema.entity(plan.treatment.owner).key)
        if parts and not cluster.ordered and not is_own:
            kept.setdefault((cluster.route, parts, is_named), (name, replace(cluster, attributes=parts)))
    return dict(kept.values())

"""Rows' scores -> treated units' scores, with the ways in which those units may go together."""

from collections.abc import Mapping, Sequence

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.exposures import gathered
from causaldb.compiler.joins import pairs
from causaldb.compiler.layout import Layout
from causaldb.compiler.scope import Statement
from causaldb.compiler.trees import column
from causaldb.estimate.rows import CELLS, Exposed
from causaldb.estimate.study import Study, named_clusters
from causaldb.estimate.units import Units
from causaldb.inference.dependence import FEWEST_UNITS, Dependence
from causaldb.plan.clusters import whole
from causaldb.plan.plan import Cluster
from causaldb.plan.route import moves


def carried(layout: Layout) -> tuple[str, ...]:
    """The columns by which a row's scores find their treated units."""
    if layout.shared:
        return _described(layout)
    kinds = range(len(layout.peers))
    return (*layout.key("o"), *(name for kind in kinds for name in (*layout.group(kind), f"mine_{kind}")))


def unit_scores(study: Study, exposed: Exposed, rows: trees.Source, width: int) -> trees.Source:
    """From rows with the `carried` columns, `rest_c` for each score c, and `slope_k_c` for each kind k of peer."""
    layout = exposed.units.layout
    # A weighted propensity leaves residuals that average zero only when weighted. Others would seem to move together.
    weighted = {"z": column("z") * column("sampled")} if "sampled" in layout.treated else {}
    if layout.shared or exposed.table is None:
        scores = {f"s{c}": column(f"rest_{c}") for c in range(width)}
        return exp.Subquery(this=trees.select(trees.columns(_described(layout)) | weighted | scores, rows))
    kept = [*_described(layout), *CELLS * (not study.coding.is_continuous)]
    query = gathered(layout, rows, exposed.table, study.tables.listed, width, kept)
    if weighted:
        query = trees.select(trees.columns(query.named_selects) | weighted, query)
    return study.backend.store(query)


def dependence(
    study: Study, units: Units | None = None, tied: Sequence[str] = (), layout: Layout | None = None
) -> Dependence:
    """Of a study's treated units, or of another `layout`'s. Those of `units` also have a `stratum`.

    `tied` groupings need no test.
    """
    layout = layout or study.layout
    plan = layout.plan
    schema, named = plan.model.schema, named_clusters(plan, study.options)
    is_named = study.options.cluster is not None
    offered = {name: each for name, each in layout.clusters.items() if each in named or not is_named}
    forced = list(offered) if is_named else []
    # The peers of one group share their exposure, and residuals add up to zero in a small stratum.
    groups = [whole(schema, moves(w.lead), w.cls) for w in layout.peers if w.lead and schema.is_entity(w.cls)]
    always = [*tied, *(name for name, cluster in offered.items() if cluster in groups)]
    if units and units.strata:
        offered["stratum"] = Cluster(" and ".join(units.within), (), (), declared=False)
        always += ["stratum"] * (units.strata >= 2 * FEWEST_UNITS or units.rows.size < 30 * units.strata)
    return Dependence(
        study.backend,
        plan.treatment.owner,
        offered,
        _key(layout),
        {} if is_named else _networks(layout),
        forced,
        always,
        arms=not study.coding.is_continuous,
        size=units.rows.size if units else 0,
    )


def _networks(layout: Layout) -> Mapping[str, exp.Query]:
    networks = {}
    for network in layout.plan.networks:
        statement = Statement(layout.plan.model)
        networks[network.text] = statement.finish(pairs(statement, network, dangling=True))
        networks[network.text].set("distinct", None)
    return networks


def _key(layout: Layout) -> tuple[str, ...]:
    return (
        tuple(name for name in layout.key("key") if name in layout.rows)
        if layout.shared
        else (*layout.key("t"),)
    )


def _described(layout: Layout) -> tuple[str, ...]:
    weight = ["sampled"] * ("sampled" in layout.treated)
    return (*_key(layout), *layout.clusters, "code", "dose", "z", "stratum", *weight)

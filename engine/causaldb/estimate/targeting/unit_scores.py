"""Each treated item's propensity, its inverse-propensity weight, and its value of the estimate's influence function."""

from dataclasses import replace

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.exposures import matching
from causaldb.compiler.items import Items, items
from causaldb.compiler.layout import Layout
from causaldb.compiler.rollup import sampled
from causaldb.compiler.trees import column
from causaldb.compiler.unit_table import distinctly_named
from causaldb.compiler.values import identity
from causaldb.errors import ModelError
from causaldb.estimate.diagnostics.recognition import refuse_other_designs
from causaldb.estimate.means import remembered_fit
from causaldb.estimate.options import Options
from causaldb.estimate.rows import Exposed
from causaldb.estimate.strategies.adjustment import adjustment
from causaldb.estimate.strategies.sequential.dropout import with_dropout
from causaldb.estimate.study import Study, laid_out
from causaldb.estimate.targeting.gains import refuse_unbuilt
from causaldb.frames.reader import Reader
from causaldb.frames.readings import read_plan
from causaldb.inference.influence import Influence, Scores
from causaldb.model.model import Model
from causaldb.plan.sequential import LEAVING

_MODELLED = ("dose", "z", "v", "tilt", "other")


def unit_scores(reader: Reader, model: Model, question: str, options: Options) -> exp.Select:
    """A query on one work table, with a row for each item that took part."""
    plan = read_plan(reader, model, question)
    refuse_unbuilt(plan, "unit scores", [c for c in plan.question.clauses if not c.startswith("AMONG")])
    layout = laid_out(reader, plan, options)
    described = items(layout, reader.shares(layout.plan))
    study = Study.of(reader, _keyed(described.layout), options)
    refuse_other_designs(study)
    analysis = with_dropout(adjustment, study)
    if analysis.plan and LEAVING in analysis.plan.assumptions:
        raise ModelError(
            "causaldb cannot give unit scores where items drop out between the treatment and the response."
        )
    fit, _ = remembered_fit(study, ("y",), ())
    return _stored(study, described, fit.exposed, analysis.influence.only(["overall"]))


def _keyed(layout: Layout) -> Layout:
    """Rows that are their own treated units are otherwise read without a key."""
    key = identity(layout.plan.model.schema, layout.plan.treatment.owner) if layout.shared else ()
    return replace(layout, rows={**layout.rows, **{f"key{at}": part for at, part in enumerate(key)}})


def _stored(study: Study, described: Items, exposed: Exposed, influence: Influence) -> exp.Select:
    backend, layout = study.backend, study.layout
    key = layout.key("key" if layout.shared else "t")
    ((scores, jacobian),) = ((e, j) for e, j in influence.jacobians.items() if isinstance(e, Scores))
    size = backend.fetch(trees.select({"n": trees.count()}, scores.table))[0][0].as_py()
    terms = (
        trees.literal(size * slope) * column(f"s{c}", "s") for c, slope in enumerate(jacobian[0].tolist())
    )
    own = _propensities(study, exposed) | {"score": sum(terms, trees.literal(0.0))}
    needed = [*key, *_MODELLED]
    modelled = exposed.table or exposed.rows.transform(lambda batch: batch.select(needed))
    joins = [
        trees.join(table, name, matching(key, "s", key, name))
        for name, table in (("m", modelled), ("u", study.tables.treated))
    ]
    held = trees.columns(dict.fromkeys(described.shown.values()), "u") | own
    stored = backend.store(trees.select(held, scores.table, joins=joins))
    # A covariate that is called `weight` or `score` gives way.
    named = list(distinctly_named([*((name, name) for name in own), *described.shown.items()]).items())
    return trees.select(
        {name: column(each) for name, each in [*named[len(own) :], *named[: len(own)]]}, stored
    )


def _propensities(study: Study, exposed: Exposed) -> dict[str, exp.Expr]:
    dose, z, v, tilt, other = (column(name, "m") for name in _MODELLED)
    centre, scale = trees.literal(float(exposed.scored.centre)), trees.literal(float(exposed.scored.scale))
    # The residual over its variance is one over the propensity for the item's own arm.
    weight = trees.ratio(exp.Abs(this=z.copy()) * tilt * sampled(study.layout.treated, "u"), v)
    return {
        "treatment": trees.when(other.eq(0), centre + scale * dose),
        "propensity": trees.when(other.eq(0), centre + scale * (dose - z)),
        "weight": trees.double(exp.null()) if study.coding.is_continuous else weight,
    }

"""An adjustment -> the covariates of each model, with the sizes of the sets on the way to them."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from causaldb.model.dates import date_of
from causaldb.model.model import Model
from causaldb.model.schema import Attribute, Schema
from causaldb.plan.adjustment import Adjustment
from causaldb.plan.class_graph import ClassGraph
from causaldb.plan.plan import Covariate
from causaldb.plan.route import Route, extend, hops, is_to_one, moves
from causaldb.plan.time_zero import TimeZero, is_window


def detect(
    schema: Schema,
    classes: ClassGraph,
    adjusting: Adjustment,
    own: Route | None,
    peers: tuple[Route, ...],
    selected: list[tuple[Route, Attribute]],
    parts: Collection[Attribute] = (),
) -> tuple[tuple[Covariate, ...], tuple[Covariate, ...]]:
    """The covariates of the treatment model, and those of the outcome model.

    `parts` are those of the response that come before the treatment only in other items. Its own may come after.
    """
    causes = [
        Covariate(route, classes.attributes[name], "confounder")
        for route, name in adjusting.confounders.items
    ]
    causes = [cause for cause in causes if not (cause.attribute and cause.attribute.latent)]
    exposures = peers if own is None else (own, *peers)
    covariates = [replace(c, route=extend(schema, start, *c.route)) for start in exposures for c in causes]
    confounders = {cause.attribute for cause in causes}
    for route, name in adjusting.predictors.items:
        attribute = classes.attributes[name]
        if (
            attribute.latent
            or (attribute in parts and not moves(route))
            or (
                adjusting.confounders.closed
                and _crosses_made_rows(schema, classes, adjusting, route, exposures)
            )
        ):
            continue
        covariates.append(
            Covariate(route, attribute, "confounder" if attribute in confounders else "predictor")
        )
    covariates += [Covariate(route, attribute, "selection") for route, attribute in selected]
    counts = sizes(schema, [*peers, *(covariate.route for covariate in covariates)])
    causes += sizes(schema, [cause.route for cause in causes])
    if own == ():
        causes += [size for size in counts if len(moves(size.route)) == 1]
    return tuple(dict.fromkeys(causes)), tuple(dict.fromkeys(covariates + counts))


def with_dates(
    model: Model, zero: TimeZero | None, covariates: tuple[Covariate, ...]
) -> tuple[Covariate, ...]:
    """Tells each set of dated rows its date, and time zero where the set starts from the treated unit."""

    def dated(covariate: Covariate) -> Covariate:
        sets = [hop for hop in moves(covariate.route) if not is_to_one(model.schema, (hop,))]
        if not sets or covariate.attribute is None:
            return covariate
        date = date_of(model.schema, covariate.attribute, model.attribute)
        is_anchored = date and zero and sets[-1].head_class == zero.treatment.owner
        return replace(covariate, date=date, zero=zero.date if zero and is_anchored else None)

    return tuple(map(dated, covariates))


def has_no_window(model: Model, covariate: Covariate) -> bool:
    """Whether a covariate reads a set of dated rows whatever their dates."""
    last = covariate.route[-1] if covariate.route else None
    if last is None or is_to_one(model.schema, (last,)) or not model.schema.item_class(last.tail_class).dated:
        return False
    return not any(is_window(model, last, each) for each in last.conditions)


def carriers(
    schema: Schema, classes: ClassGraph, adjusting: Adjustment, response: str
) -> tuple[Covariate, ...]:
    """The recorded mediators that act on the response directly, each from one item."""
    return tuple(
        Covariate(hops(schema, edge.pattern), classes.attributes[edge.cause], "predictor")
        for edge in classes.into.get(response, ())
        if edge.cause in adjusting.mediators - classes.graph.latent
        and edge.rule
        and not edge.rule.aggregate
        and edge.pattern
        and is_to_one(schema, (edge.pattern,))
    )


def _crosses_made_rows(
    schema: Schema, classes: ClassGraph, adjusting: Adjustment, route: Route, exposures: Iterable[Route]
) -> bool:
    """Whether a route counts a mediator's rows, which the treatment may have made."""
    mediating = {
        hop
        for name in adjusting.mediators
        for edge in classes.out_of[name]
        if edge.pattern
        for hop in hops(schema, edge.pattern)
    }
    leading = {hop for exposure in exposures for hop in exposure}
    return any(hop in mediating - leading and not is_to_one(schema, (hop,)) for hop in route)


def sizes(schema: Schema, routes: Iterable[Route]) -> list[Covariate]:
    return [
        Covariate(route[: at + 1], None, "size")
        for route in routes
        for at, hop in enumerate(route)
        if hop.tail and not is_to_one(schema, (hop,))
    ]

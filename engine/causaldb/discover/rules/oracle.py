"""A model in place of data: independence is whatever its relational separation proves."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from causaldb.discover.rules.learner import method_named, pose, solve
from causaldb.discover.rules.orientation import METHODS
from causaldb.discover.rules.result import LearnedModel
from causaldb.errors import ModelError
from causaldb.independence.background import stated
from causaldb.independence.knowledge import Edges
from causaldb.lifted.candidates import check_count
from causaldb.lifted.feedback import refuse_feedback
from causaldb.lifted.influence import influences, longest_lag, longest_route
from causaldb.lifted.proof import Known, Prover
from causaldb.lifted.triples import hops_of
from causaldb.lifted.variable import Variable
from causaldb.model import Model, RelationalVariable

_Entry = tuple[Prover, Known, Variable]


class Oracle:
    """Says independent only with a proof. Without feedback it has one given an item's causes, which is all
    that the learners need. Like an abstract ground graph it is kept for each perspective, but built lazily.
    """

    def __init__(self, model: Model, hops: int, lags: int) -> None:
        """`hops` and `lags` are those of the learner's candidates."""
        self._model, self._among = model, influences(model)
        self._reach = (hops + 2 * max(hops, longest_route(self._among)) + 2 * lags, 2 * lags)
        self._provers: dict[str, Prover] = {}

    def prepare(self, variable: RelationalVariable) -> _Entry:
        perspective, prepared = variable.path.perspective, Variable(self._model, variable)
        if perspective not in self._provers:
            self._provers[perspective] = Prover(self._model, self._among, perspective, *self._reach)
        return self._provers[perspective], self._provers[perspective].know(prepared), prepared

    def p_value(self, near: _Entry, far: _Entry, given: Sequence[_Entry]) -> float:
        # The Markov condition is proved from the effect's end, and either of two own attributes may be that.
        return _proves(near, far, given) or (not far[2].route and _proves(far, near, given))


def _proves(x: _Entry, y: _Entry, given: Sequence[_Entry]) -> bool:
    prover, near, variable = x
    known = [z[1] for z in given]
    unsure = [z[2] for z in given if not z[1].blocks]
    return prover.separates(
        near, y[1], known, prover.covered(variable, [z[2] for z in given]) if unsure else ()
    )


def _refuse_timeless_effects(model: Model) -> None:
    for rule in model.rules:
        if not rule.aggregate and model.schema.is_timed(rule.cause.owner) > model.schema.is_timed(
            rule.effect.owner
        ):
            raise ModelError(
                f"{rule.effect} has no time but depends on {rule.cause} at every step, so a lag does not show "
                "which way a dependency runs. Give its class a TIME, or pass lags=0.",
                line=rule.line,
            )


def relational(
    model: Model,
    hops: int = 4,
    method: str = "rpcd",
    *,
    lags: int | None = None,
    cyclic: bool = False,
    attributes: str | Iterable[str] | None = None,
    required: Edges = (),
    forbidden: Edges = (),
    tiers: Iterable[str | Iterable[str]] = (),
    depth: int | None = None,
) -> LearnedModel:
    """What perfect tests could learn of a model, given its schema and the definitions of its aggregates.

    Parameters
    ----------
    model : Model
        The truth.
    hops : int
        How far away causes are sought.
    method : str
        "rpcd", which is complete, "rcd", "rcd-light" or "trcd".
    lags : int, optional
        How many steps back: by default the model's longest lag, or 1.
    cyclic : bool
        Allows feedback.
    attributes : str or collection of str, optional
        The attributes to learn about.
    required, forbidden, tiers
        Background knowledge, as for `Database.discover`.
    depth : int, optional
        The largest conditioning set.

    Returns
    -------
    LearnedModel

    Examples
    --------
    >>> from causaldb import Model, discover
    >>> model = Model.parse(
    ...     "ENTITY Person; ENTITY Paper; RELATIONSHIP Wrote(Person, Paper); "
    ...     "[Paper, Wrote, Person].Skill -> [Paper].Score"
    ... )
    >>> set(discover.relational(model).oriented)
    {'[Paper, Wrote, Person].Skill -> [Paper].Score'}
    """
    among = influences(model)
    model.require_oriented()
    if not cyclic:
        refuse_feedback(model, among, "Without cyclic=True the model must have no feedback")
    longest = max(1, longest_lag(among))
    lags = longest if lags is None else lags
    check_count("hops", hops)
    check_count("lags", lags)
    if lags:
        _refuse_timeless_effects(model)
    timed = any(model.schema.is_timed(cls.name) for cls in model.schema.classes)
    orient = METHODS[method_named(method, METHODS, model)]
    problem = pose(
        replace(model, rules=tuple(rule for rule in model.rules if rule.aggregate)),
        hops=hops,
        lags=lags,
        cyclic=cyclic,
        attributes=attributes,
        said=stated(model.schema, required, forbidden, tiers),
    )
    # The oracle's p-values are 0 and 1, so any level will do.
    learned = solve(problem, Oracle(model, hops, max(lags, longest) if timed else 0), orient, 0.5, depth)
    far = [rule for rule in model.rules if rule.path and not rule.aggregate and hops_of(rule.path) > hops]
    return replace(
        learned, notes=tuple(f"{rule} is beyond {hops} hops, so others may stand in for it." for rule in far)
    )

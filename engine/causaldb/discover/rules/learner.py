"""The relational learner: candidates, the search for adjacencies, and then their directions."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from causaldb.discover.budget import Budget
from causaldb.discover.rules.cache import CachedTest, RelationalTest
from causaldb.discover.rules.candidates import (
    Background,
    Sides,
    background,
    candidates,
    drifts,
    learnable,
    narrowed,
)
from causaldb.discover.rules.evidence import Evidence, Reasons, directed_by, evidence, reason
from causaldb.discover.rules.orientation import Orient, Skeleton
from causaldb.discover.rules.result import LearnedModel
from causaldb.discover.skeleton import thin
from causaldb.errors import Error, ModelError, did_you_mean
from causaldb.independence.background import NOTHING, Stated
from causaldb.lifted.candidates import check_count
from causaldb.lifted.directions import Directions
from causaldb.lifted.triples import Adjacencies, canonical, cause_of, effect_of, lag_of
from causaldb.model import Attribute, Dependency, Model


@dataclass(frozen=True)
class Problem:
    prior: Model
    known: Background
    sides: Sides
    """The candidates. The required ones come first."""
    unplaced: tuple[Attribute, ...] = ()
    """The latents that are declared, but in no rule."""

    def mimic(self, dependency: Dependency) -> Attribute | None:
        """A latent that could be the common cause behind a dependency."""
        owners = (
            () if lag_of(dependency.cause.path) else (cause_of(dependency).owner, effect_of(dependency).owner)
        )
        return next((latent for latent in self.unplaced if latent.owner in owners), None)


def pose(
    prior: Model,
    *,
    hops: int,
    lags: int = 1,
    cyclic: bool = False,
    drifting: bool = False,
    attributes: str | Iterable[str] | None = None,
    said: Stated = NOTHING,
) -> Problem:
    """`drifting` offers time itself as a cause."""
    schema = prior.schema
    check_count("hops", hops)
    check_count("lags", lags)
    known = background(prior, said, cyclic)
    chosen = learnable(schema, attributes)
    trends = drifts(schema, chosen if drifting else ())
    known = replace(known, defined=known.defined | set(map(cause_of, trends)))
    sides = candidates(schema, chosen, hops, lags, cyclic) | trends
    return Problem(prior, known, narrowed(sides, known, schema))


def solve(
    problem: Problem,
    test: RelationalTest[Any],
    orient: Orient,
    alpha: float,
    depth: int | None,
    watch: Callable[[int], None] | None = None,
) -> LearnedModel:
    """Adds to the known rules the dependencies that `test` finds, assuming no hidden common cause."""
    schema, known = problem.prior.schema, problem.known
    kept, cache = adjacent(problem, test, alpha, depth, watch)
    directions = Directions(schema, list(kept))
    reasons, conflicts = direct_known(known, kept, directions)
    skeleton = Skeleton(Adjacencies(schema, list(kept)), directions, cache, depth, informed=bool(reasons))
    for verdict, taken in orient(skeleton).items():
        if taken:
            reasons = dict.fromkeys(directed_by(verdict), verdict) | reasons
        else:
            conflicts.append(str(verdict))

    both_ways = {side: both for both in kept.values() for side in both}
    # A required dependency stands as given, even inside a cycle.
    stated = {side for each in known.required for side in kept[each]}
    directed, undirected = ([each for each in some if each not in stated] for some in directions.sorted_out())
    oriented = dict.fromkeys(known.required, "required")
    oriented |= {
        each: reason(each, reasons) for each in directed if known.allows(each) and not problem.mimic(each)
    }
    unoriented = [min(both_ways[each], key=str) for each in undirected + directed if each not in oriented]
    why = oriented | dict.fromkeys(unoriented, "the tests cannot tell")
    evidences = {each: evidence(both_ways[each], cache, direction) for each, direction in why.items()}
    return conclude(problem, evidences, oriented, cache.tests, conflicts)


def conclude(
    problem: Problem,
    evidences: Mapping[Dependency, Evidence],
    oriented: Collection[Dependency],
    tests: int,
    conflicts: Iterable[str],
) -> LearnedModel:
    prior, defined = problem.prior, problem.known.defined
    rules = Model.of(
        prior.schema, sorted(d for d in oriented if effect_of(d) not in defined), prior.semantics
    )
    unoriented = [each for each in evidences if each not in oriented]
    doubted = Model.of(prior.schema, sorted(unoriented, key=str), prior.semantics)
    return LearnedModel(
        frozenset(map(str, oriented)),
        frozenset(map(str, unoriented)),
        replace(prior, rules=tuple(dict.fromkeys(prior.rules + rules.rules)), unoriented=doubted.rules),
        {str(each): why for each, why in evidences.items()},
        tests,
        tuple(conflicts),
    )


def adjacent(
    problem: Problem,
    test: RelationalTest[Any],
    alpha: float,
    depth: int | None,
    watch: Callable[[int], None] | None = None,
) -> tuple[Sides, CachedTest]:
    """The candidates that no test removes, and the tests. The required ones are not tested."""
    sides = problem.sides
    own = {(each.owner, each.name): canonical(each) for each in problem.prior.schema.attributes}
    pairs = [[(own[d.cause.path.perspective, d.effect], d.cause) for d in both] for both in sides.values()]
    cache = CachedTest(pairs, test, alpha, watch)
    budget = Budget(cache, alpha, depth)
    doubted = np.arange(len(sides)) >= len(problem.known.required)
    alive = np.ones((len(sides), 2), dtype=bool)
    if sides:
        thin(budget, np.array([(each[0], each[-1]) for each in cache.sides], dtype=np.intp), doubted, alive)
    return dict(compress(sides.items(), alive[:, 0].tolist())), cache


def method_named(method: str, choices: Collection[str], prior: Model) -> str:
    name = str(method).casefold().replace("_", "-")
    if name not in choices:
        raise Error(f"There is no method {method!r}. Use {', '.join(choices)}.{did_you_mean(name, choices)}")
    if name == "trcd" and not any(prior.schema.is_timed(cls.name) for cls in prior.schema.classes):
        raise ModelError(
            "TRCD needs time, but no class has a TIME column. Declare one, or use another method."
        )
    return name


def direct_known(known: Background, kept: Sides, directions: Directions) -> tuple[Reasons, list[str]]:
    """Directs what the background knowledge does. Returns the pairs so directed, and the contradictions."""
    stated = [each for each in known.required if not lag_of(each.cause.path)]
    for name, both in kept.items():
        allowed = [side for side in both if known.allows(side)]
        if name not in known.required and len(allowed) < len(both):
            stated += allowed
    reasons: Reasons = {}
    conflicts = []
    for each in stated:
        cause, effect = cause_of(each), effect_of(each)
        if cause != effect and directions.direct(cause, effect):
            reasons[cause, effect] = "background knowledge"
        elif each not in known.required:
            conflicts.append(
                f"background knowledge leaves only {each}, against the directions known before it"
            )
    return reasons, conflicts

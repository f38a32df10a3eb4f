"""The dependencies that a learner considers, and what the user knows about them beforehand."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from causaldb.compiler.embedding import is_label
from causaldb.errors import Error, ModelError
from causaldb.independence.background import Stated
from causaldb.independence.table import spelled
from causaldb.lifted.candidates import temporal_paths
from causaldb.lifted.feedback import refuse_feedback
from causaldb.lifted.ground import short_names
from causaldb.lifted.influence import Influence, class_graph, influences
from causaldb.lifted.triples import canonical, cause_of, effect_of, hops_of, lag_of
from causaldb.model import (
    Attribute,
    Dependency,
    Model,
    Path,
    RelationalVariable,
    Schema,
    reverse,
    turned,
)

MAX_CANDIDATES = 20_000
MAX_PATHS = 5_000
"""From one class, whether or not they end in an attribute."""

Sides = dict[Dependency, tuple[Dependency, ...]]
"""Each candidate, with itself and its reverse unless time rules that out."""


@dataclass(frozen=True)
class Background:
    required: tuple[Dependency, ...]
    forbidden: frozenset[Dependency]
    barred: frozenset[tuple[Attribute, Attribute]]
    """No dependency, with or without a lag, runs from the first attribute to the second."""
    upstream: frozenset[tuple[Attribute, Attribute]]
    """The known rules lead from the second attribute to the first, so a dependency needs a lag."""
    defined: frozenset[Attribute]
    """Computed and aggregated attributes, which have no cause but their definition."""

    def allows(self, dependency: Dependency) -> bool:
        ends = (cause_of(dependency), effect_of(dependency))
        loops = ends in self.upstream and not lag_of(dependency.cause.path)
        return not (loops or ends[1] in self.defined or ends in self.barred or dependency in self.forbidden)


def background(prior: Model, said: Stated, cyclic: bool) -> Background:
    """The prior's rules are required too."""
    schema, stated = prior.schema, said.required
    defined = {rule.effect for rule in prior.rules if rule.aggregate}
    among = influences(replace(prior, rules=prior.rules + Model.of(schema, stated).rules))
    if not cyclic:
        refuse_feedback(prior, among, "Without cyclic=True the known rules must have no feedback")
    known = Background(
        tuple(dict.fromkeys(each.dependency for each in among if each.dependency)),
        said.forbidden,
        said.barred,
        frozenset(() if cyclic else _upstream(schema, among)),
        frozenset(defined | {attribute for attribute in schema.attributes if attribute.expression}),
    )
    for each in known.required:
        if not known.allows(each) and (each in stated or effect_of(each) not in known.defined):
            raise ModelError(
                f"{each} is required, but also forbidden, against the tiers, or a defined value."
            )
    # A rule that is no path already says how its cause reaches its effect.
    spoken_for = {(each.cause, each.effect) for each in among if not each.path}
    timeless = {(cause, effect) for cause, effect in known.upstream if not schema.is_timed(cause.owner)}
    return replace(known, barred=known.barred | spoken_for | timeless)


def _upstream(schema: Schema, among: tuple[Influence, ...]) -> Iterator[tuple[Attribute, Attribute]]:
    if at_once := tuple(each for each in among if not each.lag):
        graph, named = class_graph(schema, at_once), {str(each): each for each in schema.attributes}
        for effect in {each.effect for each in at_once}:
            yield from ((effect, named[cause]) for cause in graph.ancestors(str(effect)))


def recorded(schema: Schema) -> list[Attribute]:
    """The attributes but for keys, times and latents."""
    structural = {cls.name: schema.structural_columns(cls.name) for cls in schema.classes}
    return [a for a in schema.attributes if not a.latent and a.name not in structural[a.owner]]


def learnable(schema: Schema, names: str | Iterable[str] | None) -> list[Attribute]:
    """The named attributes, or all that are recorded and of a usable type."""
    short = short_names(schema)
    usable = {short[a]: a for a in recorded(schema) if a.kind not in ("time", "other")}
    chosen = usable if names is None else spelled(names, list(usable), "attribute that can be learned")
    return sorted({usable[name] for name in chosen})


def candidates(schema: Schema, attributes: Sequence[Attribute], hops: int, lags: int, cyclic: bool) -> Sides:
    """Every dependency within reach. Only if `cyclic` does an attribute depend on itself at the same step."""
    owned: dict[str, list[str]] = defaultdict(list)
    for attribute in attributes:
        owned[attribute.owner].append(attribute.name)
    reachable: list[Path] = []
    for owner in owned:
        some = list(islice(temporal_paths(schema, owner, hops, lags, one_step=True), MAX_PATHS + 1))
        if len(some) > MAX_PATHS:
            raise _too_many(f"more than {MAX_PATHS:,} paths from {owner} alone", hops, "")
        reachable += [path for path in some if path.terminal in owned]
    _check_count(reachable, owned, hops, cyclic)
    sides: Sides = {}
    mirrored = set()
    for path in reachable:
        if path in mirrored:
            continue
        back = None if lag_of(path) else reverse(path, schema)
        mirrored.add(back)
        for effect in owned[path.perspective]:
            for cause in owned[path.terminal]:
                itself = cause == effect and path.terminal == path.perspective
                if back and ((itself and not (cyclic and path.hops)) or (back == path and cause > effect)):
                    continue
                one = Dependency(RelationalVariable(path, cause), effect)
                other = back and Dependency(RelationalVariable(back, effect), cause)
                sides[one] = (one, other) if other and other != one else (one,)
    return sides


def times(schema: Schema) -> set[Attribute]:
    return {each for each in schema.attributes if each.name == schema.item_class(each.owner).time}


def drifts(schema: Schema, attributes: Iterable[Attribute]) -> Sides:
    """The time of an item, as a cause of each of its attributes."""
    clocks = {time.owner: canonical(time) for time in times(schema) if not is_label(time)}
    trends = [Dependency(clocks[each.owner], each.name) for each in attributes if each.owner in clocks]
    return {each: (each, turned(each, schema)) for each in trends}


def narrowed(sides: Sides, known: Background, schema: Schema) -> Sides:
    """Without the candidates that are forbidden in every direction, and with the required dependencies."""
    if not (known.required or known.forbidden or known.barred or known.defined):
        return sides
    settled = {
        each: (each,) if lag_of(each.cause.path) else (each, turned(each, schema)) for each in known.required
    }
    taken = {side for both in settled.values() for side in both}
    return settled | {
        name: both for name, both in sides.items() if name not in taken and any(map(known.allows, both))
    }


def _check_count(paths: list[Path], owned: dict[str, list[str]], hops: int, cyclic: bool) -> None:
    halves: Counter[int] = Counter()
    for path in paths:
        pairs, lagged = len(owned[path.perspective]) * len(owned[path.terminal]), lag_of(path) > 0
        if path.terminal == path.perspective and not lagged and not (cyclic and path.hops):
            pairs -= len(owned[path.terminal])
        halves[hops_of(path)] += pairs * (2 if lagged else 1)
    within = [
        sum(count for length, count in halves.items() if length <= limit) // 2 for limit in sorted(halves)
    ]
    if within and within[-1] > MAX_CANDIDATES:
        fits = [(limit, n) for limit, n in zip(sorted(halves), within, strict=True) if n <= MAX_CANDIDATES]
        advice = " (hops={} gives {:,})".format(*fits[-1]) if fits else ""
        raise _too_many(
            f"{within[-1]:,} candidate dependencies, past the limit of {MAX_CANDIDATES:,}", hops, advice
        )


def _too_many(count: str, hops: int, advice: str) -> Error:
    return Error(
        f"With hops={hops} this schema has {count}. Pass fewer hops{advice}, or list the attributes that "
        "matter as attributes=[...]."
    )

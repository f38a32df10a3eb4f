"""Why each learned dependency was kept, and why it has its direction."""

from dataclasses import dataclass
from math import isnan

from causaldb.discover.rules.cache import CachedTest
from causaldb.discover.rules.orientation import Verdict
from causaldb.lifted.triples import canonical, cause_of, effect_of, lag_of
from causaldb.model import Attribute, Dependency

Reasons = dict[tuple[Attribute, Attribute], Verdict | str]
"""What first showed that one attribute causes another."""


@dataclass(frozen=True)
class Evidence:
    tests: int
    """How many tests tried to remove the dependency."""
    p_value: float | None
    """The largest of their p-values."""
    given: tuple[str, ...]
    """What that test conditioned on."""
    direction: str
    effect_size: float | None = None
    """From data: the partial correlation given the effect's other causes. For labels and curves it has no sign."""


def directed_by(verdict: Verdict) -> list[tuple[Attribute, Attribute]]:
    x, y, z, lag = verdict.classes
    if verdict.collider:
        return [(x, y)] if lag else [(x, y), (z, y)]
    return [(y, x)] if lag or x == z else []


def reason(dependency: Dependency, reasons: Reasons) -> str:
    ends = (cause_of(dependency), effect_of(dependency))
    if lag_of(dependency.cause.path):
        return "the cause comes first in time"
    if ends[0] == ends[1]:
        return "it is its own reverse"
    return str(reasons.get(ends, "the reverse would make a cycle, or a collider that the tests rule out"))


def evidence(sides: tuple[Dependency, ...], cache: CachedTest, direction: str) -> Evidence:
    asked = (cache.answers(canonical(effect_of(side)), side.cause) for side in sides)
    answers = {given: p_value for some in asked for given, p_value in some.items()}
    weakest = max(
        (given for given in answers if not isnan(answers[given])), key=answers.__getitem__, default=None
    )
    if weakest is None:
        return Evidence(len(answers), None, (), direction)
    return Evidence(len(answers), answers[weakest], tuple(map(str, cache.named(weakest))), direction)

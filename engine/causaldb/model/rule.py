"""A rule with one cause. A written rule with several causes is one of these for each."""

from dataclasses import dataclass, field
from typing import Literal

from causaldb.model.path import Dependency, Path, RelationalVariable
from causaldb.model.pattern import Pattern
from causaldb.model.schema import Attribute

Aggregate = Literal[
    "AVG", "SUM", "COUNT", "MIN", "MAX", "MEDIAN", "STDDEV", "ANY", "FIRST", "LAST", "TREND", "DISTINCT"
]
"""DISTINCT is COUNT(DISTINCT ...)."""


def call(function: Aggregate, argument: object) -> str:
    return f"COUNT(DISTINCT {argument})" if function == "DISTINCT" else f"{function}({argument})"


@dataclass(frozen=True, repr=False)
class Rule:
    """`effect`, of the pattern's head, depends on `cause`, of the set of items at the pattern's tail."""

    effect: Attribute
    cause: Attribute
    pattern: Pattern
    aggregate: Aggregate | None = None
    """Set where the rule defines its effect, as this function of the cause's values."""
    path: Path | None = field(default=None, compare=False)
    """The path that reaches exactly the same items, where there is one."""
    line: int | None = field(default=None, compare=False)
    text: str = field(default="", compare=False)
    """The rule as it was written, with this cause alone."""
    order: str | None = None
    """For FIRST, LAST and TREND: the attribute of the items at the tail that holds their date."""

    @property
    def dependency(self) -> Dependency | None:
        if self.path is None:
            return None
        return Dependency(RelationalVariable(self.path, self.cause.name), self.effect.name)

    def __repr__(self) -> str:
        return f"<Rule {self}>"

    def __str__(self) -> str:
        if self.text or (self.dependency and not self.aggregate):
            return self.text or str(self.dependency)
        body = f"= {call(self.aggregate, self.cause)}" if self.aggregate else f"<= {self.cause}"
        return f"{self.effect} {body}" + (f" through {self.pattern.text}" if self.pattern.text else "")

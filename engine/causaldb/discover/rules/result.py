"""What a relational learner returns."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import pyarrow as pa

from causaldb.discover.rules.evidence import Evidence
from causaldb.model import Model, turned
from causaldb.model.writing import unoriented_line

DEPENDENCIES = pa.schema(
    [
        ("dependency", pa.string()),
        ("oriented", pa.bool_()),
        ("p_value", pa.float64()),
        ("effect_size", pa.float64()),
        ("direction", pa.string()),
    ]
)
_HOW_TO_SETTLE = (
    "-- The tests cannot tell which way these run. To settle one, uncomment one of the two lines below it."
)


@dataclass(frozen=True, repr=False)
class LearnedModel:
    """The dependencies learned from a database. `model` has them as rules, and `str` gives that model's text."""

    oriented: frozenset[str]
    unoriented: frozenset[str]
    """Each is listed once, in either direction."""
    model: Model
    """The rules known beforehand and the dependencies learned. Those without a direction are its `unoriented`."""
    evidence: Mapping[str, Evidence] = field(compare=False)
    tests: int = field(compare=False)
    conflicts: tuple[str, ...] = field(default=(), compare=False)
    """Findings that were set aside, because they contradict earlier ones or what was known."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    """What was left out of the search, and why."""

    @property
    def carl(self) -> str:
        """The model's text, with both directions of each unoriented dependency as comments."""
        lines = ["", _HOW_TO_SETTLE] if self.unoriented else []
        for rule in self.model.unoriented:
            assert rule.dependency
            both = [rule.dependency, turned(rule.dependency, self.model.schema)]
            lines += ["", unoriented_line(rule), *_comments(both)]
        for title, remarks in (("CONFLICTS", self.conflicts), ("NOTES", self.notes)):
            lines += ["", *_comments([title, *remarks])] if remarks else []
        return str(replace(self.model, unoriented=())) + "".join(f"{line}\n" for line in lines)

    def tidy(self) -> pa.Table:
        """A row for each dependency.

        Returns
        -------
        pyarrow.Table
            With whether it is ``oriented``, its ``p_value`` and ``effect_size``, and the reason for its
            ``direction``.
        """
        rows = [
            {"dependency": name, "oriented": name in self.oriented, **asdict(self.evidence[name])}
            for name in sorted(self.evidence)
        ]
        return pa.Table.from_pylist(rows, DEPENDENCIES)

    def to_dict(self) -> dict[str, Any]:
        """Give the result as values that JSON can hold.

        Returns
        -------
        dict
        """
        return {
            "oriented": sorted(self.oriented),
            "unoriented": sorted(self.unoriented),
            "model": self.carl,
            "evidence": {name: asdict(self.evidence[name]) for name in sorted(self.evidence)},
            "tests": self.tests,
            "conflicts": list(self.conflicts),
            "notes": list(self.notes),
        }

    def __str__(self) -> str:
        return self.carl

    def __repr__(self) -> str:
        counts = f"{len(self.oriented)} oriented and {len(self.unoriented)} unoriented dependencies"
        return f"<LearnedModel of {counts}, from {self.tests:,} tests>"


def _comments(remarks: Iterable[object]) -> list[str]:
    return [f"-- {line}" for remark in remarks for line in str(remark).splitlines()]

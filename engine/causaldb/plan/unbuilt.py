"""The clauses that cannot be answered together. None is ever passed over in silence."""

from itertools import combinations

from causaldb.errors import ModelError
from causaldb.model.model import Model
from causaldb.model.question import Question

COMBINED: list[set[str]] = [
    {"NEAR", "STABLE"},
    {"NEAR", "WEIGHT"},
    {"STABLE", "WEIGHT"},
    {"a joint treatment", "FOR"},
    {"EVENT", "FOR"},
    {"EVENT", "AMONG UNTREATED"},
    {"EVENT", "AMONG OVERLAP"},
    {"a ratio of totals", "WEIGHT"},
    *({first, f"AMONG {whom}"} for first in ("a ratio of totals", "WEIGHT") for whom in ("UNTREATED", "OVERLAP")),
]  # fmt: skip
"""The pairs of clauses, STABLE and WEIGHT among them, that are answered together. Any other pair is refused."""


def refuse_unbuilt(model: Model, question: Question) -> None:
    if question.each_against is not None:
        raise ModelError(
            "TO EACH asks for an effect for each level. Ask it as a scorecard, or name one level."
        )
    schema = model.schema
    designs = {
        "STABLE": any(each.stable for each in schema.attributes),
        "WEIGHT": any(each.weight for each in schema.entities),
    }
    asked = [*question.clauses, *filter(designs.get, designs)]
    for first, second in combinations(asked, 2):
        if {first, second} not in COMBINED:
            raise ModelError(
                f"causaldb cannot answer a question with both {first} and {second}. Leave one out."
            )

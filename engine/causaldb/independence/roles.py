"""Which of a database's attributes a model makes claims about."""

from dataclasses import dataclass, replace

from causaldb.frames.reader import Reader
from causaldb.lifted.influence import influences
from causaldb.model import Attribute, Model, Rule
from causaldb.model.dagitty import is_graph
from causaldb.model.schema import ROW
from causaldb.model.tokens import tokenize

_FEW_UNNAMED = 3


@dataclass(frozen=True)
class Roles:
    effects: tuple[Attribute, ...]
    """Those that might lack a cause: all but definitions and what identifies a row."""
    causes: tuple[Attribute, ...]
    named: frozenset[Attribute]
    """Two attributes are compared if one is here. A wide table's other columns are none of the model's business."""
    used: frozenset[Attribute]
    """Those in a rule."""


def is_numbering(reader: Reader, model: Model, attribute: Attribute) -> bool:
    if attribute.kind != "integer" or attribute.amount:
        return False
    sample = reader.sample(model, attribute.owner)
    return attribute in sample.columns and sample.profile(attribute).is_identifier


def roles(reader: Reader, model: Model, required: tuple[Rule, ...], treated: str | None = None) -> Roles:
    """`treated` is the class of a question's treatment. The calendar may confound that, so its dates take part."""
    text = model.text if model.text and not is_graph(model.text) else ""
    schema, model = model.schema, replace(model, rules=model.rules + required)
    used = {attribute for each in influences(model) for attribute in (each.effect, each.cause)}
    stated = {rule.effect for rule in model.rules if not rule.aggregate}
    defined = {rule.effect for rule in model.rules if rule.aggregate}
    keys = {(cls.name, name) for cls in schema.classes for name in schema.structural_columns(cls.name)}
    keys |= {(schema.holder(each.name).name, each.time) for each in schema.relationships if each.time}
    # Times and numberings serve to group the rows.
    like_keys = {a for a in schema.attributes if a.kind == "time" or is_numbering(reader, model, a)}
    dating = {(a.owner, a.dated) for a in schema.attributes}
    like_keys -= {
        a for a in like_keys if a.kind == "time" and a.owner == treated and (a.owner, a.name) not in dating
    }
    # A date that only places rows in time is not something that the model makes claims about.
    placing = {a for a in schema.attributes if a.dates or a.name in (ROW, schema.item_class(a.owner).dated)}
    placing -= stated | {rule.cause for rule in model.rules if not rule.aggregate}
    causes = [
        a
        for a in schema.attributes
        if not (a.latent or a in placing)
        and a.kind != "other"
        and (a in used or not ((a.owner, a.name) in keys or a in like_keys))
    ]
    # The rules of a computed attribute speak for a column that it alone reads.
    spoken_for = {(a.owner, name) for a in stated for name in a.reads}
    spoken_for -= {(rule.effect.owner, rule.effect.name) for rule in model.rules}
    spoken_for -= {(rule.cause.owner, rule.cause.name) for rule in model.rules}
    # So do those of FIRST or LAST for the column that it picks from.
    picked = {rule.cause for rule in model.rules if rule.order and rule.effect in stated} - stated
    spoken_for |= {(a.owner, a.name) for a in picked}
    effects = [
        a
        for a in causes
        if (a.owner, a.name) not in keys | spoken_for
        and a not in defined
        and (a in stated or not a.expression)
    ]
    words = {token.value.casefold() for token in tokenize(text)}
    named = {a for a in causes if a in used or a.name.casefold() in words}
    if not model.rules or len(causes) - len(named) <= _FEW_UNNAMED:
        named = set(causes)
    return Roles(tuple(effects), tuple(causes), frozenset(named), frozenset(used))

"""What a model says about an attribute: CATEGORY, AMOUNT, MISSING, DATED, RANDOMIZED and WEIGHT."""

from collections.abc import Sequence
from dataclasses import replace

from causaldb.model.attributes import owner_of
from causaldb.model.dates import as_time, time_of
from causaldb.model.question import spell_level
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute, Entity, Relationship
from causaldb.model.scope import Scope
from causaldb.model.syntax import ClassText, MarkText
from causaldb.model.tokens import Token

_NUMBERS = (None, "integer", "real")


def mark(scope: Scope, written: MarkText) -> None:
    owner, name, fields = owner_of(scope, written.term), written.term.name, dict(written.fields)
    attribute = scope.attribute(owner, name)
    if written.date:
        fields["dated"] = _date(scope, owner, written.date.name).name
    if "missing" in fields:
        fields["missing"] = tuple(dict.fromkeys((*attribute.missing, *fields["missing"])))
    for field, keyword in (("dated", "DATED"), ("split", "RANDOMIZED")):
        if field in fields and getattr(attribute, field) not in (
            None,
            (),
            time_of(attribute.name),
            fields[field],
        ):
            raise name.error(f"{attribute} is already {keyword} in another way.")
    marked = scope.add(replace(attribute, **fields))
    if marked.category and marked.amount:
        raise name.error(f"{marked} cannot be both a CATEGORY and an AMOUNT.")
    if marked.latent and (marked.missing or marked.randomized):
        raise name.error(f"{marked} is latent, so it has no recorded values.")


def check_mark(scope: Scope, written: MarkText, rules: Sequence[Rule]) -> None:
    """What can be checked only once every attribute has its kind."""
    name = written.term.name
    attribute = scope.attribute(owner_of(scope, written.term), name)
    if attribute.amount and attribute.kind not in (*_NUMBERS, "boolean"):
        raise name.error(
            f"{attribute} holds {attribute.kind} values, and an AMOUNT is a number. Compute one with ATTRIBUTE."
        )
    for code in written.fields.get("missing", ()):
        fits = {"integer": int | float, "real": int | float, "time": str, "boolean": bool, "other": ()}
        if attribute.kind in fits and not isinstance(code, fits[attribute.kind]):
            raise name.error(
                f"{attribute} holds {attribute.kind} values, so it is never {spell_level(code)}."
            )
    if written.date:
        _check_date(_date(scope, attribute.owner, written.date.name), written.date.name)
    for rule in rules if written.fields.get("randomized") else ():
        cause = scope.find(rule.cause.owner, rule.cause.name)
        if rule.effect == attribute and cause and cause.latent:
            raise name.error(
                f"{attribute} is RANDOMIZED, so its only causes are recorded strata, but the rule {rule} gives it "
                "a latent one. Remove one of the two."
            )


def _date(scope: Scope, owner: str, name: Token) -> Attribute:
    return as_time(scope, scope.attribute(owner, name), name)


def _check_date(date: Attribute, where: Token) -> None:
    if date.latent or date.kind not in (*_NUMBERS, "time"):
        what = "latent" if date.latent else date.kind
        raise where.error(f"{date} is {what}, and DATED takes a date, a timestamp or a number.")


def mark_classes(scope: Scope, lines: Sequence[ClassText]) -> None:
    """Gives the classes their WEIGHT and DATED, which may name computed attributes."""
    named = {line.name.value: line for line in lines}

    def date_of(each: Entity | Relationship) -> str | None:
        line = named.get(each.name)
        return _date(scope, each.name, line.dated).name if line and line.dated else None

    def weight_of(each: Entity) -> str | None:
        line = named.get(each.name)
        return scope.attribute(each.name, line.weight).name if line and line.weight else None

    schema = scope.schema
    scope.schema = replace(
        schema,
        entities=tuple(replace(e, dated=date_of(e), weight=weight_of(e)) for e in schema.entities),
        relationships=tuple(replace(each, dated=date_of(each)) for each in schema.relationships),
    )


def check_class(scope: Scope, line: ClassText) -> None:
    if line.dated:
        _check_date(_date(scope, line.name.value, line.dated), line.dated)
    if line.weight and line.participants:
        raise line.weight.error("WEIGHT is for an entity, whose items were sampled.")
    if line.weight:
        weight = scope.attribute(line.name.value, line.weight)
        if weight.latent or weight.category or weight.kind not in _NUMBERS:
            raise line.weight.error(f"WEIGHT takes a recorded number, and {weight} is not one.")

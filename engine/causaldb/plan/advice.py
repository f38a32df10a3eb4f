"""The model or the question to paste, where a panel or a threshold would answer what an adjustment cannot."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count, pairwise
from textwrap import indent

from sqlglot import exp

from causaldb.model.expressions import DIALECT
from causaldb.model.model import Model
from causaldb.model.question import Question
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute, Entity
from causaldb.model.tokens import quote, tokenize
from causaldb.plan.plan import Plan
from causaldb.plan.route import here
from causaldb.plan.time_zero import made_of


def near(model: Model, question: Question, running: Attribute, cutoff: float) -> str:
    """The question at a threshold of one of the treated unit's attributes, or its parent's."""
    head, tail = _halves(question)
    tokens = list(tokenize(head))
    at = next(at for at, token in enumerate(tokens) if token.text == "<=")
    names = [token.text for before, token in pairwise(tokens[at:]) if before.text == "["]
    variable = names[0] if names and running.owner == question.treatment.owner else "Running"
    where = f"[{variable}]" if names or len(model.schema.classes) > 1 else ""
    return f"{head}? NEAR {quote(running.name)}{where} = {cutoff:.15g}{tail}"


def unblocked(model: Model, question: Question, measure: Iterable[str]) -> str:
    """What to add to a planner's refusal. `measure` are the latents that it names."""
    treatment, schema = question.treatment, model.schema
    test = treatment.expression and treatment.expression.unnest()
    if (
        isinstance(test, exp.GT | exp.GTE | exp.LT | exp.LTE)
        and isinstance(test.this, exp.Column)
        and test.expression.is_number
    ):
        running = model.attribute(treatment.owner, test.this.name)
        asked = near(model, question, running, float(test.expression.to_py()))
        return f" For the effect at its threshold, ask: {asked}"
    declared, named = schema.item_class(treatment.owner), {name.split("@")[0] for name in measure}
    latents = [a for a in schema.attributes if a.latent and not a.stable and named & {a.name, str(a)}]
    if latents and isinstance(declared, Entity) and declared.key and declared.time:
        return f" Or, if that adds the same to the response at every step, declare it so: {_stable(latents)}"
    return ""


def _stable(latents: Iterable[Attribute]) -> str:
    return f"LATENT {', '.join(f'{quote(each.name)}[{quote(each.owner)}]' for each in latents)} STABLE"


def as_panel(plan: Plan, key: Attribute | None, time: Attribute, is_repeated: bool) -> str:
    """`key` tells the items apart, or is None where they are the plan's parents. Each may be `repeated` at a step."""
    model, question, treatment = plan.model, plan.question, plan.treatment
    schema, (head, tail) = model.schema, _halves(question)
    asked, entity = f"{head}? AMONG TREATED{tail}", schema.item_class(treatment.owner)
    is_declared = isinstance(entity, Entity) and bool(entity.key and entity.time)
    is_repeated &= not is_declared
    if plan.within and is_declared:
        latents = [each for each in schema.attributes_of(plan.within.name) if each.latent]
        return f"Declare {_stable(latents)}, and ask: {asked}"
    # The date of a start names a cohort, and not the item that the panel needs.
    is_cohort = key in made_of(model, treatment) and not (is_declared or (key and key.category))
    if (
        key is None
        or is_cohort
        or not isinstance(entity, Entity)
        or (is_repeated and len(schema.classes) > 1)
    ):
        return (
            f"Give {treatment.owner} a KEY for the item and TIME {quote(time.name)}, declare the latent that it shares "
            f"with the response STABLE, and ask: {asked}"
        )
    taken = {each.name.casefold() for each in schema.attributes}
    name = next(name for at in count() if (name := f"Level{at or ''}").casefold() not in taken)
    if is_repeated:
        text = _cross_sections(plan, entity, key, time, name)
        asked = f"{quote(question.response.name)}[R] <= {quote(treatment.name)}[C]? AMONG TREATED"
    else:
        level = Attribute(entity.name, name, latent=True, stable=True)
        panel = entity if is_declared else replace(entity, key=(key.name,), time=time.name)
        entities = tuple(panel if each == entity else each for each in schema.entities)
        attributes = (*(each for each in schema.attributes if each not in question.attributes), level)
        rules = [rule for rule in model.rules if rule not in question.rules]
        effects = [rule for rule in rules if rule.cause == key and rule.effect != treatment.in_graph]
        rules = [rule for rule in rules if rule.cause != key] + [
            Rule(treatment.in_graph, level, here(entity.name))
        ]
        rules += [Rule(rule.effect, level, rule.pattern) for rule in effects]
        text = str(
            replace(
                model, schema=replace(schema, entities=entities, attributes=attributes), rules=tuple(rules)
            )
        )
    lines = "\n".join(filter(None, text.splitlines()))
    return f"Use this model:\n\n{indent(lines, '    ')}\n\nand ask: {asked}"


def _cross_sections(plan: Plan, entity: Entity, key: Attribute, time: Attribute, latent: str) -> str:
    """One flat table, as its rows and the cells that they fall in."""
    assert entity.source is not None
    model, treatment, response = plan.model, plan.treatment, plan.question.response
    others = [c.attribute for c in plan.covariates if c.attribute and c.attribute not in (key, time)]
    stored = [each.name for each in made_of(model, treatment) if not each.expression]
    names = dict.fromkeys([key.name, time.name, *stored])
    cells = (
        exp.select(*(exp.column(name, quoted=True) for name in names)).distinct().from_(entity.source.copy())
    )
    lines = [
        f"ENTITY Cell FROM ({cells.sql(DIALECT)}) KEY {quote(key.name)} TIME {quote(time.name)}",
        f"ENTITY Row FROM {entity.source.sql(DIALECT)} TIME {quote(time.name)}",
        f"RELATIONSHIP Within(Row, Cell) FROM {entity.source.sql(DIALECT)}",
    ]
    for owner, attributes in ("Cell", [treatment]), ("Row", [response, *others]):
        parts = dict.fromkeys(part for each in attributes for part in reversed(made_of(model, each)))
        lines += [
            f"ATTRIBUTE {quote(a.name)}[{owner}] = {a.expression.sql(DIALECT)}" for a in parts if a.expression
        ]
        lines += [f"CATEGORY {quote(a.name)}[{owner}]" for a in parts if a.category]
    t, causes = f"{quote(treatment.name)}[C]", "".join(f", {quote(each.name)}[R]" for each in others)
    lines += [f"LATENT {latent}[Cell] STABLE", f"{t} <= {latent}[C]"]
    return "\n".join([*lines, f"{quote(response.name)}[R] <= {t}, {latent}[C]{causes} WHERE Within(R, C)"])


def _halves(question: Question) -> tuple[str, str]:
    """The text before the question mark, and that after it without any AMONG."""
    tokens, text = list(tokenize(question.text)), question.text
    mark = next((token for token in tokens if token.text == "?"), None)
    if mark is None:
        return text.strip(), ""
    tail = text[mark.end :]
    for among, whom in pairwise(tokens):
        if among.keyword == "AMONG" and whom.keyword == question.among:
            tail = text[mark.end : among.start].rstrip() + text[whom.end :]
    return text[: mark.start].strip(), tail.rstrip()

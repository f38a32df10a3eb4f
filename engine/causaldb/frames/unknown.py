"""Codes for unknown in the columns that a plan reads: which are read as NULL, and which the user must settle."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from sqlglot import exp

from causaldb.errors import DataError
from causaldb.frames.profile import YES_NO_REST, Code, Profile, is_conventional
from causaldb.model.model import Model
from causaldb.model.question import spell_level
from causaldb.model.schema import Attribute
from causaldb.plan.class_graph import sources
from causaldb.plan.plan import Plan

_FEWEST_CODED = 10
_FEWEST_TWOS = 0.2
"""Twos times zeros over ones squared is 0.25 for two coins and more for any other count."""


@dataclass(frozen=True)
class Unknown:
    attribute: Attribute
    """With the codes as its MISSING."""
    note: str
    share: float


def stored_sources(model: Model, attributes: Iterable[Attribute]) -> list[Attribute]:
    """The columns that some attributes are, or are made of."""
    found = list(dict.fromkeys(attributes))
    for attribute in found:
        found += [each for each in sources(model, attribute) if each not in found]
    return [each for each in found if not (each.latent or each.expression or each in model.definitions)]


def read_columns(plan: Plan) -> list[Attribute]:
    question = plan.question
    covariates = [c.attribute for c in (*plan.causes, *plan.covariates, *plan.carriers) if c.attribute]
    if plan.detours:  # Its stages may read any cause in the model.
        covariates += [rule.cause for rule in plan.model.rules]
    asked = [question.response, *(each.attribute for each in (*question.treatments, *question.through))]
    return stored_sources(plan.model, [*asked, *filter(None, [question.denominator]), *covariates])


def most_zeros(plan: Plan, attribute: Attribute) -> float:
    """The share of a column's rows up to which a zero may mean unknown. Doses, times and wages are often truly zero."""
    model, question = plan.model, plan.question
    if attribute in stored_sources(model, (each.attribute for each in question.treatments)):
        return 0.0
    if attribute not in stored_sources(model, filter(None, [question.response, question.denominator])):
        return 0.5
    is_plain = attribute == question.response and not (attribute.event or question.denominator)
    return YES_NO_REST * is_plain


def unknown_codes(plan: Plan, profiles: Mapping[Attribute, Profile]) -> Iterator[Unknown]:
    """In a covariate or a treatment, a mistaken NULL costs only some units. In a response it would bias the answer."""
    model, question = plan.model, plan.question
    responses = stored_sources(model, filter(None, [question.response, question.denominator]))
    treatments = stored_sources(model, (each.attribute for each in question.treatments))
    for attribute, profile in profiles.items():
        if (
            attribute.amount
            or attribute in (by.attribute for by in question.by)
            or _is_structure(model, attribute)
        ):
            continue
        if attribute in _starts(plan):
            continue  # 9999 or -1 for the year of a start means never, which is well known.
        named = _named_values(plan, attribute)
        codes = [code for code in profile.unknown if code not in named]
        if not codes or (
            attribute.category and attribute not in treatments and not all(map(is_conventional, codes))
        ):
            continue
        if (
            question.response.event
            and attribute in responses
            and all(str(code).startswith("-") for code in codes)
        ):
            continue  # A negative time is before time zero, and is left out and counted as that.
        is_response, is_treatment = attribute in responses, attribute in treatments
        if not is_treatment and _are_counts(profile):
            continue
        is_direct = attribute in (
            plan.outcome,
            question.response,
            *(each.attribute for each in question.treatments),
        )
        if not is_direct and (is_response or is_treatment) and not all(map(is_conventional, codes)):
            continue  # What is computed from a column may be about that very point mass.
        if (is_response or (is_treatment and (not is_direct or codes == [2]))) and not profile.is_sure:
            if is_treatment and is_direct and question.levels:
                continue
            raise _doubt(attribute, profile, codes)
        share = profile.unknown_rows / profile.rows
        note = f"{attribute} is {_listed(codes, ' or ')} in {_percent(share)} of its rows, which was read as unknown."
        if attribute.kind != "text":
            note += f" If it is a true amount, add the line: AMOUNT {attribute.quoted}"
        yield Unknown(replace(attribute, missing=(*attribute.missing, *codes)), note, share)


def _is_structure(model: Model, attribute: Attribute) -> bool:
    """Keys, links and times are matched, never measured."""
    return attribute.name in model.schema.structural_columns(attribute.owner)


def _starts(plan: Plan) -> list[Attribute]:
    """The columns that a treatment compares its time with, as in `year >= first_year`."""
    parts = stored_sources(plan.model, [plan.treatment])
    is_timed = any(each.name == plan.model.schema.item_class(each.owner).time for each in parts)
    return parts if is_timed else []


def _are_counts(profile: Profile) -> bool:
    if profile.levels != (0, 1, 2) or profile.counts is None:
        return False
    zeros, ones, twos = profile.counts
    return twos < _FEWEST_CODED or twos * zeros >= _FEWEST_TWOS * ones * ones


def _named_values(plan: Plan, attribute: Attribute) -> set[object]:
    """The values that the model or the question compares a column with, and so has dealt with."""
    model, question = plan.model, plan.question
    patterns = [*(rule.pattern for rule in model.rules), *question.selections, *question.row_selections]
    trees = [condition for pattern in patterns for condition in pattern.conditions]
    trees += [each.expression for each in model.schema.attributes_of(attribute.owner) if each.expression]
    named: set[object] = set()
    for tree in trees:
        if any(column.name == attribute.name for column in tree.find_all(exp.Column)):
            for literal in tree.find_all(exp.Literal):
                sign = -1 if isinstance(literal.parent, exp.Neg) else 1
                named.add(literal.name if literal.is_string else sign * float(literal.name))
    for each in question.treatments:
        named |= set(each.levels or ()) if each.attribute == attribute else set()
    return named


def _doubt(attribute: Attribute, profile: Profile, codes: list[Code]) -> DataError:
    apart = "beside a yes and a no" if profile.is_yes_no else "which does not fit with its other values"
    return DataError(
        f"{attribute} is {_listed(codes, ' or ')} in {_percent(profile.unknown_rows / profile.rows)} of its rows, "
        f"{apart}, and may mean unknown. Add one of these lines to the model:\n"
        f"  MISSING {attribute.quoted} = {_listed(codes, ', ')}\n  AMOUNT {attribute.quoted}",
        column=attribute.name,
        count=profile.unknown_rows,
        example=codes[0],
    )


def _listed(codes: Iterable[Code], between: str) -> str:
    return between.join(map(spell_level, codes))


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%"

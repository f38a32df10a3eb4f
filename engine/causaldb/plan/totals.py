"""A ratio of totals, planned as one response that is made of both. What identifies it identifies each."""

from dataclasses import replace

from sqlglot import exp

from causaldb.errors import ModelError
from causaldb.model.question import Question
from causaldb.model.schema import Attribute
from causaldb.plan.selection import conditions_on_rows


def as_one_response(question: Question) -> Question:
    top, bottom = question.response, question.denominator
    if bottom is None or question.numerator is not None:
        return question
    if conditions_on_rows(question):
        raise ModelError(
            f"With a ratio of totals, WHERE and BY speak of {top.owner}, and not of the rows under {top.name}. "
            "Put the condition in the rules that define the totals."
        )
    above, below = (exp.cast(exp.column(each.name, quoted=True), "DOUBLE") for each in (top, bottom))
    divided = exp.Div(this=above, expression=exp.Nullif(this=below, expression=exp.convert(0)))
    ratio = Attribute(top.owner, f"SUM({top.name}) / SUM({bottom.name})", "real", expression=divided)
    return replace(question, response=ratio, numerator=top, attributes=(*question.attributes, ratio))

"""The lines that define aggregates: their function, what it is taken of, and the date that it goes by."""

from collections.abc import Callable
from dataclasses import replace

from sqlglot import exp

from causaldb.errors import did_you_mean
from causaldb.model.body import Body, Reading
from causaldb.model.computed import computed
from causaldb.model.dates import date_of, time_of
from causaldb.model.expressions import bracketed_terms, expression
from causaldb.model.rule import Aggregate, Rule
from causaldb.model.schema import ROW, Attribute
from causaldb.model.scope import AGGREGATES, Scope, one_of, split_aggregate
from causaldb.model.syntax import RuleText, Term
from causaldb.model.tokens import Token, quote


def with_causes(written: RuleText) -> RuleText:
    """A definition, with the terms of its argument as its causes."""
    tokens = written.argument
    if not tokens:
        return written
    if len(tokens) == 1 and tokens[0].is_name:
        return replace(written, causes=(Term(tokens[0]),), argument=())
    if tokens[0].text == "*":
        raise tokens[0].error("Name the variable whose rows count, as in COUNT(S) WHERE Author(A, S).")
    tree, terms = expression(tokens, _takes_variables(written))
    if not terms:
        raise tokens[0].error("An aggregate is taken of an attribute, or of an expression that reads one.")
    is_plain = isinstance(tree, exp.Column) and terms[tree.name].use == "value"
    return replace(written, causes=tuple(terms.values()), argument=() if is_plain else tokens)


def _takes_variables(written: RuleText) -> Callable[[Term], bool]:
    assert isinstance(written.effect, Term)
    found = [each for tokens in written.where for each in bracketed_terms(tokens)]
    terms = [written.effect, *(term for term, is_round in found if not is_round or len(term.arguments) > 1)]
    variables = {argument.folded for term in terms for argument in term.arguments}
    return lambda term: any(argument.folded in variables for argument in term.arguments)


def counted_variable(written: RuleText) -> Token | None:
    """The variable in `COUNT(S)` or `ANY(S)`."""
    cause = written.causes[0]
    if (
        written.function
        and isinstance(cause, Term)
        and not (cause.arguments or cause.lag or written.argument)
    ):
        atoms = (term for tokens in written.where for term, _ in bracketed_terms(tokens))
        if any(argument.folded == cause.name.folded for term in atoms for argument in term.arguments):
            return cause.name
    return None


def function_of(written: RuleText) -> Aggregate | None:
    """The aggregate that a rule may define: by `=`, or by a name such as AVG_Score on a rule about Score."""
    if written.function:
        if written.function.keyword not in AGGREGATES:
            hint = did_you_mean(written.function.value, AGGREGATES)
            raise written.function.error(
                f"An aggregate is {one_of(AGGREGATES)}.{hint or ' To compute a value, start with ATTRIBUTE.'}"
            )
        if written.distinct and written.function.keyword != "COUNT":
            raise written.function.error("DISTINCT goes with COUNT alone.")
        return "DISTINCT" if written.distinct else written.function.keyword
    split = split_aggregate(written.effect.name.value)
    return (
        split[0]
        if split and [cause.name.folded for cause in written.causes] == [split[1].casefold()]
        else None
    )


def declare_date(scope: Scope, attribute: Attribute, written: RuleText) -> None:
    """What FIRST or LAST picks is dated by its row."""
    date = Attribute(attribute.owner, time_of(attribute.name), dates=attribute.name)
    if (existing := scope.find(date.owner, date.name)) and (existing.kind or existing in scope.places):
        raise written.effect.name.error(f"{date} is already an attribute. Give the aggregate another name.")
    scope.places[scope.add(date)] = written.effect.name
    name = written.causes[0].name.value
    # Beside BEFORE, a date that was picked is itself the date meant. That is asked before kinds are settled.
    is_time = not written.argument and any(
        scope.named(each, name).kind == "time" for each in scope.owners(name)
    )
    scope.add(replace(attribute, dated=date.name, kind="time" if is_time else None))


def aggregated(body: Body, written: RuleText) -> Reading:
    """What a definition takes its aggregate of."""
    scope, (first, *_) = body.scope, written.causes
    assert isinstance(first, Term)
    if written.argument:
        parsed = expression(written.argument, _takes_variables(written))
        readings = {name: body.reading(term) for name, term in parsed.terms.items()}
        if isinstance(parsed.tree, exp.Column):
            return readings[parsed.tree.name]
        return computed(body, parsed, readings, written.argument)
    variable = counted_variable(written)
    if variable is None:
        return body.reading(first)
    node, function = body.variable(variable.folded), function_of(written)
    if function not in ("COUNT", "DISTINCT", "ANY"):
        raise scope.doubt(variable, f"Aggregate an attribute of {variable}, as in Name[{variable}].")
    key = scope.schema.item_class(node.cls).key
    if function == "COUNT" and key:
        return Reading(node, 0, scope.find(node.cls, key[0]) or scope.add(Attribute(node.cls, key[0])))
    if function == "DISTINCT":
        raise variable.error(f"Each {node.cls} counts once as it is. Write COUNT({variable}).")
    row = scope.find(node.cls, ROW) or scope.add(Attribute(node.cls, ROW, expression=exp.true()))
    scope.places.setdefault(row, variable)
    return Reading(node, 0, row)


def in_order(scope: Scope, rule: Rule, where: Token) -> list[Rule]:
    """A rule with the date that its aggregate goes by and, for FIRST and LAST, the rule for the date picked."""
    if rule.aggregate not in ("FIRST", "LAST", "TREND"):
        return [rule]
    cls = scope.schema.item_class(rule.cause.owner)
    date = date_of(scope.schema, rule.cause, scope.named) or (
        scope.find(cls.name, cls.time) if cls.time else None
    )
    if date is None or date.kind == "text":
        times = [each.name for each in scope.schema.attributes_of(cls.name) if each.kind == "time"]
        raise scope.doubt(
            where,
            f"{rule.aggregate} goes by the date of each row, and {cls.name} has none. Add DATED and its column to "
            f"the line of {cls.name}" + (f", as in: DATED {quote(times[0])}" if times else "."),
        )
    rule = replace(rule, order=date.name)
    if rule.aggregate == "TREND":
        return [rule]
    picked = scope.named(rule.effect.owner, time_of(rule.effect.name))
    return [
        rule,
        Rule(picked, date, rule.pattern, "MIN" if rule.aggregate == "FIRST" else "MAX", line=rule.line),
    ]

"""What the columns that hold times show of their clock: whole days in another type, or dates written as digits."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import cache

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.scope import frame
from causaldb.compiler.values import ONE, Read, calc
from causaldb.errors import DataError
from causaldb.frames.reader import Reader
from causaldb.frames.unknown import stored_sources
from causaldb.model.dates import text_behind
from causaldb.model.expressions import is_order, window_of
from causaldb.model.kinds import gives_dates, spells_dates
from causaldb.model.model import Model
from causaldb.model.pattern import position
from causaldb.model.question import Question
from causaldb.model.schema import Attribute
from causaldb.model.tokens import quote
from causaldb.plan.plan import Plan

_YEARS = 1800, 2200
"""Those in which eight digits may be a date. No count of days or seconds keeps to months and days as well."""
_FORMATS = [
    day + clock
    for day in ("%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y%m%d", "%d%b%Y", "%d-%b-%Y")
    for clock in ("", " %H:%M", " %H:%M:%S")
]
_MOST_TRIED = 2000


def whole_days(reader: Reader, model: Model, question: Question) -> list[Attribute]:
    """The timestamps and text that are put in order with other times, and that never have a time of day."""
    found: list[Attribute] = []

    @cache
    def read(attribute: Attribute) -> Attribute:
        if attribute.is_date or attribute.kind not in ("time", "text"):
            return attribute
        if rule := model.definitions.get(attribute):
            cause = read(rule.cause)
            is_whole = cause.is_date or cause.at_midnight
        elif attribute.expression:
            test = gives_dates if attribute.kind == "time" else spells_dates
            is_whole = test(attribute.expression, lambda c: read(model.attribute(attribute.owner, c.name)))
        else:
            is_whole = not has_row(
                reader, model, attribute, _spells_clock if attribute.kind == "text" else _has_clock
            )
        found.extend([attribute] * is_whole)
        return replace(attribute, at_midnight=is_whole)

    for attribute, _ in _compared(model, question):
        read(attribute)
    return found


def refuse_dates_as_digits(reader: Reader, model: Model, question: Question) -> None:
    """20200131 comes before 20200201, but not by 70 of anything."""

    def is_no_date(number: exp.Expr) -> exp.Expr:
        first, last = (10_000 * year for year in _YEARS)
        parts = (
            number.between(first, last),
            (number % 10_000).between(101, 1231),
            (number % 100).between(1, 31),
        )
        return exp.not_(exp.and_(*parts))

    measured = [
        each
        for each, is_measured in _compared(model, question)
        if is_measured and each.kind in ("integer", "real")
    ]
    found = [
        each
        for each in stored_sources(model, measured)
        if each.kind in ("integer", "real")
        and not each.amount
        and not has_row(reader, model, each, is_no_date)
        and has_row(reader, model, each, trees.is_known)
    ]
    if found:
        lines = (
            f"\n  ATTRIBUTE {quote(f'{each.name}_date')}[{quote(each.owner)}] = "
            f"strptime({quote(each.name)}::BIGINT::TEXT, '%Y%m%d')"
            for each in found
        )
        raise DataError(
            f"{found[0]} holds dates written as digits, such as 20200131, whose differences are not days. Add these "
            f"lines to the model, and use their names for the columns':{''.join(lines)}",
            column=found[0].name,
        )


def refuse_unread_text(reader: Reader, plan: Plan) -> None:
    """Text that stands for a time and is no ISO date."""
    model, question = plan.model, plan.question
    read = {question.response.owner, *(item.cls for pattern in plan.patterns for item in pattern.items)}
    for time in dict.fromkeys(each for each, _ in _compared(model, question) if each.owner in read):
        if name := text_behind(time):
            _refuse_other_formats(reader, model, model.attribute(time.owner, name))


def _refuse_other_formats(reader: Reader, model: Model, attribute: Attribute) -> None:
    def is_unread(text: exp.Expr) -> exp.Expr:
        trimmed = exp.Trim(this=text)
        time = exp.TryCast(this=trimmed.copy(), to=exp.DataType.build("TIMESTAMP"))
        return exp.and_(trimmed.neq(""), trees.is_null(time))

    rows = frame(model, attribute.owner, {"text": Read(attribute)}, [calc(is_unread, Read(attribute))])
    if not reader.recall(rows.limit(1)):
        return
    distinct = trees.select(None, rows, distinct=True).order_by(trees.column("text")).limit(_MOST_TRIED)
    texts = [text.strip() for text in reader.backend.fetch(distinct)["text"].to_pylist()]
    name, owner = quote(attribute.name), quote(attribute.owner)
    fitting = [each for each in _FORMATS if all(_fits(text, each) for text in texts)]
    readings = [f"strptime({name}, '{each}')" for each in fitting] or [f"TRY_CAST({name} AS TIMESTAMP)"]
    lines = (f"\n  ATTRIBUTE {quote(f'{attribute.name}_date')}[{owner}] = {each}" for each in readings)
    which = "the right one of these lines" if len(fitting) > 1 else "this line"
    raise DataError(
        f"{attribute} is used as a date, but holds {texts[0]!r}, which is not an ISO date. "
        + "If such values mean that the date is unknown, add " * (not fitting)
        + "Add " * bool(fitting)
        + f"{which} to the model, and use its name for the column's:{''.join(lines)}",
        column=attribute.name,
        example=texts[0],
    )


def _fits(text: str, form: str) -> bool:
    try:
        datetime.strptime(text, form)
    except ValueError:
        return False
    return True


def _has_clock(time: exp.Expr) -> exp.Expr:
    return time.neq(trees.cast(time, exp.DataType.Type.DATE))


def _spells_clock(text: exp.Expr) -> exp.Expr:
    return _has_clock(exp.TryCast(this=text, to=exp.DataType.build("TIMESTAMP")))


def has_row(reader: Reader, model: Model, attribute: Attribute, test: Callable[[exp.Expr], exp.Expr]) -> bool:
    rows = frame(model, attribute.owner, {"found": ONE}, [calc(test, Read(attribute))])
    return bool(reader.recall(rows.limit(1)))


def _compared(model: Model, question: Question) -> Iterator[tuple[Attribute, bool]]:
    """The attributes that are put in order, and whether a length of time is measured from or to each."""
    for pattern in (*(rule.pattern for rule in model.rules), *question.selections, *question.row_selections):
        for order in (node for each in pattern.conditions for node in each.walk() if is_order(node)):
            for c in order.find_all(exp.Column):
                yield model.attribute(pattern.items[position(c)].cls, c.name), bool(window_of(order))
    for each in model.schema.attributes:
        orders = filter(is_order, each.expression.walk()) if each.expression else ()
        parts: list[tuple[exp.Expr, bool]] = [(order, bool(window_of(order))) for order in orders]
        if event := each.event:
            times = filter(None, (event.at, event.until, event.since, *event.unless))
            parts += [(time, each == question.response) for time in times]
        for part, is_measured in parts:
            yield from ((model.attribute(each.owner, c.name), is_measured) for c in part.find_all(exp.Column))
    for cls in model.schema.classes:
        dates = [cls.dated, *(each.dated for each in model.schema.attributes_of(cls.name))]
        yield from ((model.attribute(cls.name, name), False) for name in dates if name)

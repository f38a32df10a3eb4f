"""Refuses a question whose variable is the key of an item, as in `Score[s1]`: it would be taken for all of them."""

from collections.abc import Callable

from sqlglot import exp

from causaldb.compiler import tables, trees
from causaldb.errors import ModelError
from causaldb.model.model import Model
from causaldb.model.question import Question
from causaldb.model.schema import Schema
from causaldb.plan.rewording import with_variables


def refuse_named_items(model: Model, question: Question, has_rows: Callable[[exp.Query], bool]) -> None:
    named = {name: cls for name, cls in question.doubtful if has_rows(_item_named(model.schema, cls, name))}
    if not named:
        return
    name, cls = next(iter(named.items()))
    raise ModelError(
        f"{name} is the key of one {cls}, but a name in brackets is a variable that stands for every one. The data "
        f"cannot show the effect on a single item. For the average effect, ask: {with_variables(question, named)}",
        example=name,
    )


def _item_named(schema: Schema, cls: str, name: str) -> exp.Select:
    """A row if a part of some item's key is `name`, in any letter case."""
    parts = [trees.cast(trees.column(column), exp.DataType.Type.TEXT) for column in schema.entity(cls).key]
    same = [exp.Lower(this=part).eq(exp.convert(name.lower())) for part in parts]
    where = exp.or_(*same) if same else exp.false()
    return trees.select({"found": exp.true()}, tables.source(schema, cls), where=[where]).limit(1)

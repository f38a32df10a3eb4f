"""Text columns that are really numbers. Taken as labels, they would give a confident wrong answer."""

import re
from collections.abc import Iterable
from contextlib import suppress

from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.errors import DataError
from causaldb.model.schema import Attribute, Schema

_ROWS = 100_000
_FEW = 20
_SCALE = 5
"""Beside words, this many numbers may be a scale such as 1, 2, 3, many."""
_PLAIN = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_AMOUNT = re.compile(r"\s*[-+−(<>$€£¥]{0,2} ?\d[\d.,\s]*(\)|-|%| ?[$€£]| [^\W\d]{1,4}|[kmc]?[gml])?\s*")


def refuse_numbers_as_text(backend: Backend, schema: Schema, attributes: Iterable[Attribute]) -> None:
    """Raise DataError for a text column, not declared a CATEGORY, whose first rows are mostly amounts."""
    for attribute in sorted(set(attributes)):
        source = schema.item_class(attribute.owner).source
        if (
            attribute.kind != "text"
            or attribute.category
            or attribute.expression is not None
            or source is None
            or attribute.name not in backend.columns(trees.select(None, source))
        ):
            continue
        value = exp.cast(exp.column(attribute.name), "TEXT").as_("value")
        first = exp.select(value).from_(source).limit(_ROWS).subquery("first_rows")
        tally = exp.select("value", "count(*) AS n").from_(first).group_by("value")
        found = backend.fetch(tally.order_by("n DESC", "value").limit(2000)).to_pydict()
        counts = {text: n for text, n in zip(found["value"], found["n"], strict=True) if text is not None}
        amounts = [text for text in counts if _PLAIN.fullmatch(text) or _AMOUNT.fullmatch(text)]
        odd = [text for text in counts if not _PLAIN.fullmatch(text)]
        share = sum(counts[text] for text in amounts) / max(1, sum(counts.values()))
        # A few whole numbers, such as "1" to "5", are common as labels, and lose nothing by being taken so.
        measured = len(amounts) > _FEW or any(re.search(r"\d[.,]\d", text) for text in amounts)
        stray = len(amounts) < len(counts) and (share > 0.95 or len(amounts) > _SCALE)
        if share > 0.5 and (measured or stray):
            example = next((text for text in odd if text not in amounts), (odd or amounts)[0])
            example, row = _first_odd(backend, source, attribute.name, example)
            table = source.name or attribute.owner
            place = f" in row {row} of {table}" if row else ""
            raise DataError(
                f"{attribute} is text, such as {example!r}{place}, but most of its values look like numbers. If they "
                f"are numbers, correct the column or define an ATTRIBUTE that casts it. If they are labels, "
                f"add the line: CATEGORY {attribute}",
                table=table,
                column=attribute.name,
                count=sum(counts[text] for text in odd) or sum(counts.values()),
                example=example,
            )


def _first_odd(backend: Backend, source: trees.Source, name: str, example: str) -> tuple[str, int | None]:
    """A cell that is not a number, and its row, counted from 1. `example` is that cell, if one is known."""
    value, row = trees.column("value"), trees.column("row")
    cells = {"value": exp.cast(trees.column(name), "TEXT"), "row": exp.Window(this=exp.RowNumber())}
    number = exp.TryCast(this=value.copy(), to=exp.DataType.build("DOUBLE"))
    is_odd = [trees.is_null(number), value.neq("") if _PLAIN.fullmatch(example) else value.eq(example)]
    odd = trees.select(None, trees.select(cells, source), where=is_odd)
    with suppress(DataError):  # Spark's rows have no order.
        for cell in backend.fetch(odd.order_by(row).limit(1)).to_pylist():
            return cell["value"], cell["row"]
    return example, None

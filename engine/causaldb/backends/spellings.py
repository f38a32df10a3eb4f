"""Labels that differ only in letter case, or in how an accent is encoded, are one label in every source."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
from sqlglot import exp

from causaldb.backends.references import Mentions, bare, substitute, tables_in
from causaldb.compiler import trees
from causaldb.model.schema import Kind

_MOST_LABELS = 100
_FIRST_ROWS = 100 * _MOST_LABELS
"""Keys and free text show themselves early, which spares counting all their values."""


@dataclass
class _Table:
    kinds: Mapping[str, Kind]
    values: dict[str, exp.Expr | None] = field(default_factory=dict)
    """For each text column that has been looked at: what to read in its place, if anything."""


class Spellings:
    """Rewrites queries. What it learns of the data holds until `forget`."""

    def __init__(
        self,
        columns: Callable[[exp.Query], Mapping[str, Kind]],
        fetch: Callable[[exp.Query], pa.Table],
        *,
        collations: bool = False,
    ) -> None:
        """`collations` says whether a column may have one, in DuckDB's manner."""
        self._columns, self._fetch, self._collations = columns, fetch, collations
        self._tables: dict[exp.Table, _Table] = {}
        self._usual: dict[str, set[str]] = defaultdict(set)

    def forget(self) -> None:
        self._tables.clear()
        self._usual.clear()

    def applied(self, query: exp.Query) -> exp.Query:
        mentions, replacements = None, {}
        for number, table in enumerate(tables_in(query)):
            name = bare(table)
            if name not in self._tables:
                self._tables[name] = _Table(self._columns(trees.select(None, name)))
            known = self._tables[name]
            if "text" in known.kinds.values():
                mentions = mentions or Mentions(query)
                read = mentions.among(known.kinds, table)
                self._learn(name, [c for c in read if known.kinds[c] == "text" and c not in known.values])
                if any(known.values.get(c) for c in read):
                    values = {c: known.values.get(c) or trees.column(c) for c in read}
                    replacements[number] = trees.select(values, name)
        if not replacements and not self._usual:
            return query
        query = query.copy()
        tables = tables_in(query)
        for literal in list(query.find_all(exp.Literal)):
            if literal.is_string and literal.name in self._usual:
                _widen(literal, sorted(self._usual[literal.name]))
        for number, rows in replacements.items():
            substitute(tables[number], rows)
        return query

    def _learn(self, table: exp.Table, names: Sequence[str]) -> None:
        if not names:
            return
        values: dict[str, exp.Expr | None] = dict.fromkeys(names)
        texts = {f"c{at}": trees.cast(trees.column(name), exp.DType.TEXT) for at, name in enumerate(names)}
        distinct = {c: trees.count(exp.Distinct(expressions=[trees.column(c)])) for c in texts}
        first = trees.select(distinct, trees.select(texts, table).limit(_FIRST_ROWS, copy=False))
        collated = self._collated(table, names) if self._collations else ()
        for name, text, count in zip(names, texts.values(), self._fetch(first).columns, strict=True):
            if name in collated:
                values[name] = _first_of_equals(trees.column(name))
            elif count[0].as_py() <= _MOST_LABELS:
                tally = trees.select({"n": trees.count()}, table, by={"label": text})
                counted = self._fetch(tally.limit(_MOST_LABELS + 2, copy=False)).to_pydict()
                values[name] = self._respelled(text, dict(zip(*counted.values(), strict=True)))
        self._tables[table].values |= values

    def _respelled(self, text: exp.Expr, counts: Mapping[str | None, int]) -> exp.Expr | None:
        case = exp.case()
        for spelling, usual in respellings(counts).items():
            self._usual[spelling].add(usual)
            case = case.when(text.eq(spelling), exp.convert(usual), copy=False)
        return case.else_(text.copy(), copy=False) if case.args["ifs"] else None

    def _collated(self, table: exp.Table, names: Sequence[str]) -> list[str]:
        """The columns in which unlike texts can be equal. A view's show it only by how they compare."""
        none = trees.select(trees.columns(names), table).limit(0, copy=False)
        texts = (
            trees.coalesce(trees.cast(trees.column(n, "t"), exp.DType.TEXT), exp.convert("é")) for n in names
        )
        tests = {f"c{at}": exp.or_(*map(text.eq, ("É", "e", "e\u0301"))) for at, text in enumerate(texts)}
        row = self._fetch(trees.select(tests, exp.select("1"), joins=[trees.join(none, "t", [], "LEFT")]))
        return [name for name, equal in zip(names, row.columns, strict=True) if equal[0].as_py()]


def respellings(counts: Mapping[str | None, int]) -> dict[str, str]:
    """In a column of a few repeated labels, the commonest spelling in place of each of the others."""
    labels = sorted(
        (label for label in counts if label is not None), key=lambda label: (-counts[label], label)
    )
    if len(labels) > _MOST_LABELS or 2 * len(labels) > sum(counts.values()):
        return {}
    composed = {label: unicodedata.normalize("NFC", label) for label in labels}
    words: dict[str, list[str]] = defaultdict(list)
    for label in labels:
        words[composed[label].lower()].append(label)
    usual: dict[str, str] = {}
    for word, spellings in words.items():
        # Case carries meaning in short or mixed codes, such as the genotypes Aa and AaBb.
        plain = {word, word.upper(), word.title(), word.capitalize()}
        is_word = sum(map(str.isalpha, word)) > 2 and {composed[each] for each in spellings} <= plain
        usual |= {each: composed[spellings[0] if is_word else each] for each in spellings}
    return {spelling: label for spelling, label in usual.items() if spelling != label}


def _first_of_equals(column: exp.Column) -> exp.Expr:
    """One spelling for all that the column's collation calls equal, so that Python finds them equal too."""
    order = exp.Order(
        expressions=[exp.Ordered(this=exp.Anonymous(this="encode", expressions=[column.copy()]))]
    )
    return exp.Window(this=exp.FirstValue(this=column), partition_by=[column.copy()], order=order)


def _widen(literal: exp.Literal, usual: Sequence[str]) -> None:
    """A comparison with a spelling that has given way must find the one that took its place."""
    test, others = literal.parent, [exp.convert(label) for label in usual]
    if isinstance(test, exp.In) and literal.arg_key == "expressions":
        test.set("expressions", [*test.expressions, *others])
    elif isinstance(test, exp.EQ | exp.NEQ):
        value = test.left if literal is test.right else test.right
        among = exp.In(this=value, expressions=[literal, *others])
        test.replace(exp.Paren(this=among if isinstance(test, exp.EQ) else exp.Not(this=among)))
    elif isinstance(test, exp.If) and literal is test.this and isinstance(test.parent, exp.Case):
        for other in others:
            test.parent.append("ifs", exp.If(this=other, true=test.args["true"].copy()))

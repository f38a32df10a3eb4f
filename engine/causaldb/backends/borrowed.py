"""A connection that is the user's: one snapshot for a job, and the same meaning whatever its settings."""

from contextlib import suppress

import duckdb
import pyarrow as pa
from sqlglot import exp

_STATE = """
SELECT txid_current(), current_setting('arrow_lossless_conversion'),
       current_setting('integer_division') OR current_setting('default_order') ILIKE 'desc%'
       OR current_setting('default_null_order') NOT ILIKE 'nulls_last'
"""
ABORTED = (
    "This has also aborted the transaction that was open on your connection. Its changes are lost, even if you "
    "COMMIT: run ROLLBACK, and make them again."
)


class Borrowed:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._is_lossless = False
        self.is_unusual = False
        """Whether it divides or sorts otherwise than by default."""
        self.began = False
        """Whether the open transaction is the job's own."""

    def start(self) -> None:
        """Other connections may write at any time, so a job that is in no transaction gets one."""
        ((first, self._is_lossless, self.is_unusual),) = self._rows(_STATE)
        if self._rows("SELECT txid_current()") != [(first,)]:
            self._rows("BEGIN")
            self.began = True

    def stop(self) -> None:
        if self.began:
            self.began = False
            with suppress(duckdb.Error):  # It holds nothing of the user's.
                self._rows("COMMIT")

    def is_aborted(self) -> bool:
        try:
            self._rows("SELECT 1")
        except duckdb.Error as error:
            return "aborted" in str(error)
        return False

    def restart(self) -> None:
        self._rows("ROLLBACK")
        self._rows("BEGIN")

    def exportable(self, rows: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
        """Without the types that a lossless conversion would hand to Arrow as extensions."""
        types = {
            "hugeint": "DECIMAL(38, 0)",
            "uhugeint": "DECIMAL(38, 0)",
            "uuid": "TEXT",
            "boolean": "TINYINT",
        }
        if not self._is_lossless or not any(type_.id in types for type_ in rows.types):
            return rows
        values = (
            (exp.cast(exp.column(name), types[type_.id]) if type_.id in types else exp.column(name)).as_(name)
            for name, type_ in zip(rows.columns, rows.types, strict=True)
        )
        return rows.project(", ".join(value.sql("duckdb", identify=True) for value in values))

    def _rows(self, statement: str) -> list[tuple[bool, ...]]:
        return self._connection.execute(statement).fetchall()


def pinned(query: exp.Query) -> exp.Query:
    """A query that divides and sorts as DuckDB does by default, whatever the settings."""
    query = query.copy()
    for node in reversed(list(query.find_all(exp.Div, exp.Ordered))):
        if isinstance(node, exp.Div):
            function = exp.to_identifier("/", quoted=True)
            node.replace(exp.Anonymous(this=function, expressions=[node.this, node.expression]))
        else:
            # sqlglot leaves out the words that it takes for DuckDB's defaults.
            way = "DESC" if node.args.get("desc") else "ASC"
            nulls = "FIRST" if node.args.get("nulls_first") else "LAST"
            node.replace(exp.Var(this=f"{node.this.sql('duckdb', identify=True)} {way} NULLS {nulls}"))
    return query


def plain_schema(schema: pa.Schema, rows: duckdb.DuckDBPyRelation) -> pa.Schema:
    """That of exportable rows, with the usual types in place of Arrow's views, which few of its functions take."""
    usual = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}

    def plain(type_: pa.DataType) -> pa.DataType:
        if isinstance(type_, pa.BaseExtensionType):
            return plain(type_.storage_type)
        if pa.types.is_dictionary(type_):
            return pa.dictionary(type_.index_type, plain(type_.value_type), type_.ordered)
        return usual.get(type_, type_)

    return pa.schema(
        field.with_type(pa.bool_() if type_.id == "boolean" else plain(field.type))
        for field, type_ in zip(schema, rows.types, strict=True)
    )

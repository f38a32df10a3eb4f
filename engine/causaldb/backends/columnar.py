"""Parquet and Feather files, which are read in place. Each file comes with its partition's values."""

import glob
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import pyarrow as pa
from sqlglot import exp

from causaldb.backends.references import work_name
from causaldb.backends.session import Session, call, named
from causaldb.backends.source import require_distinct

Parts = Mapping[Path, Mapping[str, str]]


def show_parquet(session: Session, name: str, parts: Parts, root: Path) -> None:
    def scan(**options: object) -> exp.Select:
        # Without a union of their columns, later files would be cast to the first one's types.
        settings = [exp.var(k).eq(v) for k, v in {"union_by_name": len(parts) > 1, **options}.items()]
        files = [glob.escape(str(file)) for file in parts]
        return exp.select("*").from_(exp.Table(this=call("read_parquet", files, *settings)))

    keys = _keys(parts)
    rows = scan(hive_partitioning=bool(keys))
    above = {folder.partition("=")[0].lower() for folder in root.parts if "=" in folder}
    if keys and above:
        stored = [row[0] for row in session.rows(exp.Describe(this=scan(hive_partitioning=False)))]
        if above & {column.lower() for column in [*stored, *keys]}:
            # DuckDB would let a folder above the table, such as day=2024-05-01, overwrite its column day.
            types = {row[0].lower(): row[1] for row in session.rows(exp.Describe(this=rows))}
            file = work_name()
            rows = scan(hive_partitioning=False, filename=file)
            at = call("list_position", list(map(str, parts)), exp.column(file))
            values = (
                exp.cast(
                    call("list_extract", [each.get(key) or None for each in parts.values()], at),
                    "TEXT" if key.lower() in above else types[key.lower()],
                    dialect="duckdb",
                ).as_(key, quoted=True)
                for key in keys
                if key.lower() not in map(str.lower, stored)
            )
            rows = rows.select(*map(exp.column, stored), *values, append=False)
    session.publish("VIEW", named(name), rows)


def show_feather(session: Session, name: str, parts: Parts, root: Path) -> None:
    from pyarrow import dataset

    def type_of(key: str) -> pa.DataType:
        """Left to itself, Arrow would read 007 as 7."""
        values = (each.get(key, "") for each in parts.values())
        return pa.int64() if all(re.fullmatch(r"|0|-?[1-9]\d{0,17}", v) for v in values) else pa.string()

    files = partial(dataset.dataset, list(map(str, parts)), format="ipc", partition_base_dir=str(root))
    with session.explained():
        schemas = [part.physical_schema for part in files().get_fragments()]
        require_distinct(schemas[0].names, f"columns of {name}")
        keys = pa.schema(
            {k: type_of(k) for k in _keys(parts) if any(k not in each.names for each in schemas)}
        )
        schema = pa.unify_schemas([*schemas, keys], promote_options="permissive")
        require_distinct(schema.names, f"columns of {name}")
        session.register(name, files(schema=schema, partitioning=dataset.HivePartitioning(keys)))


def _keys(parts: Parts) -> list[str]:
    return list(dict.fromkeys(key for partition in parts.values() for key in partition))

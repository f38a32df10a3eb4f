"""What the SQL in a model may call and read. A model is data: it reads its source, and writes nothing.

The text that would run is judged, as DuckDB's own parser reads it, so no spelling gets round the lists.
"""

import glob
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlglot import exp

from causaldb.errors import ModelError

if TYPE_CHECKING:
    import duckdb

Node = dict[str, Any]

_PARQUET_READERS = ("read_parquet", "parquet_scan")
_PARQUET_ENDINGS = (".parquet", ".parq", ".pq")
_TABLE_FUNCTIONS = (*_PARQUET_READERS, "range", "generate_series", "unnest", "json_each", "json_tree")
_OPERATOR = re.compile(r"[-+*/%^&|~!<>=@]+(__postfix)?|is (not )?distinct from")
_PLAIN = (
    *(exp.Column, exp.Identifier, exp.Literal, exp.Boolean, exp.Null, exp.Paren, exp.And, exp.Or, exp.Not),
    *(exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Is, exp.In, exp.Between, exp.Case, exp.If),
    *(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Neg),
)
"""Most expressions are made of these alone, which call nothing."""
_REMOTE = re.compile(r"\w\w+:")
_ADVICE = "Make a view or a file that holds the result, and name it after FROM."


@dataclass(frozen=True)
class Uses:
    functions: frozenset[str]
    table_functions: frozenset[str]
    tables: frozenset[tuple[str, ...]]
    """The names that no WITH step in scope answers to. DuckDB takes one that it lacks for a file's."""
    files: frozenset[str | None]
    """The paths given to functions that read files. None stands for one that is computed."""
    describes: bool
    samples_afresh: bool


def require_safe(tree: exp.Expr) -> Uses:
    """Raises ModelError unless all that an expression or a query calls is known to be harmless."""
    if all(type(node) in _PLAIN for node in tree.walk()):
        return Uses(frozenset(), frozenset(), frozenset(), frozenset(), False, False)
    query = tree if isinstance(tree, exp.Query) else exp.Select(expressions=[tree.copy()])
    text = query.sql("duckdb", identify=True)
    # Terms are named with a NUL for now, at which DuckDB would stop reading.
    used = uses(text if query is tree else text.replace("\0", "_"))
    called = {name for name in used.functions - _functions() if not _OPERATOR.fullmatch(name)}
    if unknown := sorted(used.table_functions.difference(_TABLE_FUNCTIONS)) or sorted(called):
        raise ModelError(
            f"{unknown[0]}() cannot be computed in a model: it is not among DuckDB's functions that are known only to "
            f"compute a fixed value. Check its spelling. {_ADVICE}"
        )
    if used.describes:
        raise ModelError(f"A model cannot use DESCRIBE, SHOW or SUMMARIZE. {_ADVICE}")
    if used.samples_afresh:
        raise ModelError(
            "This sample would differ each time that it is read. Give it a method and a seed, as in "
            "USING SAMPLE 10% (bernoulli, 1)."
        )
    if not all(used.files):  # DuckDB takes an empty path for a whole tree of folders.
        raise ModelError("Give read_parquet its paths as plain text in quotes.")
    return used


def require_inside(pattern: str, folder: str | None) -> None:
    """Raises ModelError unless every file that a path or a glob can mean lies in the source's folder."""
    if folder is None or not _is_inside(pattern.replace("\\", "/"), folder):
        allowed = (
            "this source has no folder" if folder is None else f"it may read only .parquet files in {folder}"
        )
        raise ModelError(
            f"A model reads only its source, so it cannot call read_parquet on {pattern}: {allowed}. "
            "Make it a table or a view of the source, and name that after FROM."
        )


def _is_inside(pattern: str, folder: str) -> bool:
    if _REMOTE.match(folder):
        return pattern.startswith(folder.rstrip("/") + "/") and not re.search(r"\.\.|[{%]", pattern)
    # After a wildcard, there is no telling which folder .. leaves.
    if _REMOTE.match(pattern) or re.search(r"[{\0]|[*?[].*/\.\.(/|$)", pattern, re.DOTALL):
        return False
    root = Path(folder).resolve()
    if not Path(os.path.expanduser(pattern)).resolve().is_relative_to(root):
        return False
    # Merely opening some other file, such as a SQLite database, can drop this program's locks on it.
    files = [file.resolve() for file in matches(pattern) if not file.is_dir()]
    return all(file.is_relative_to(root) and file.suffix.lower() in _PARQUET_ENDINGS for file in files)


def matches(pattern: str) -> list[Path]:
    """The local files that a path or a glob means."""
    pattern = os.path.expanduser(pattern)
    names = glob.glob(pattern, recursive=True, include_hidden=True) or glob.glob(glob.escape(pattern))
    return [Path(file).absolute() for file in sorted(names)]


@lru_cache(1024)
def uses(query: str) -> Uses:
    """What the text of one SELECT calls and names."""
    with _parser(os.getpid()).cursor() as cursor:
        ((text,),) = cursor.execute("SELECT json_serialize_sql(?::TEXT)", [query]).fetchall()
    try:
        parsed = json.loads(text)
    except RecursionError:
        raise ModelError("This SQL nests too deeply. Split it up.") from None
    if parsed["error"] or len(parsed["statements"]) != 1:
        raise ModelError(f"This SQL cannot be read: {parsed.get('error_message', 'it is not one query')}.")
    nodes = list(_walk(parsed["statements"][0]))
    kinds = [(node.get("type"), node, steps) for node, steps in nodes]
    readers = [node["function"] for kind, node, _ in kinds if kind == "TABLE_FUNCTION"]
    apart = set(map(id, readers))
    tables = ((_name_of(node), steps) for kind, node, steps in kinds if kind == "BASE_TABLE")
    samples = [node["sample"] for node, _ in nodes if node.get("sample")]
    return Uses(
        frozenset(
            n["function_name"].lower() for n, _ in nodes if "function_name" in n and id(n) not in apart
        ),
        frozenset(reader["function_name"].lower() for reader in readers),
        frozenset(name for name, steps in tables if len(name) > 1 or name[0].encode().lower() not in steps),
        frozenset(
            path
            for reader in readers
            if re.fullmatch(r"read_\w+|\w+_scan", reader["function_name"].lower())
            for argument in _arguments(reader)[:1]
            for path in _texts(argument)
        ),
        any(kind == "SHOW_REF" for kind, _, _ in kinds),
        any(sample.get("seed", -1) < 0 or sample["method"].lower() == "system" for sample in samples),
    )


def _walk(root: Node) -> Iterator[tuple[Node, frozenset[bytes]]]:
    """Every node, with the WITH steps that it can see. DuckDB folds the case of ASCII letters alone."""
    pending: list[tuple[Any, frozenset[bytes]]] = [(root, frozenset())]
    while pending:
        node, steps = pending.pop()
        if isinstance(node, list):
            pending += [(each, steps) for each in node]
        elif isinstance(node, dict):
            for step in (node.get("cte_map") or {}).get("map", ()):
                pending.append((step["value"], steps))
                steps |= {step["key"].encode().lower()}
            yield node, steps
            for key, child in node.items():
                is_recursive = node.get("type") == "RECURSIVE_CTE_NODE" and key == "right"
                if key != "cte_map":
                    pending.append(
                        (child, steps | {node["cte_name"].encode().lower()} if is_recursive else steps)
                    )


def _name_of(table: Node) -> tuple[str, ...]:
    parts = [table.get(part) for part in ("catalog_name", "schema_name", "table_name")]
    return tuple(table.get("qualified_name", {}).get("path") or filter(None, parts))


def _arguments(call: Node) -> list[Node]:
    """DuckDB 2 wraps each argument, and DuckDB 1 calls them children."""
    return [each["expression"] for each in call.get("arguments", ())] or call.get("children", [])


def _texts(argument: Node) -> list[str | None]:
    if argument.get("function_name") == "list_value":
        return [text for each in _arguments(argument) for text in _texts(each)]
    if argument["class"] != "CONSTANT":
        return [None]
    text = argument["literal"].get("text") if "literal" in argument else argument["value"].get("value")
    return [text if isinstance(text, str) else None]


@cache
def _parser(process: int) -> "duckdb.DuckDBPyConnection":
    """Keyed by process, since a forked child cannot use its parent's database."""
    import duckdb

    return duckdb.connect(config={"threads": 1, "enable_external_access": False})


@cache
def _functions() -> frozenset[str]:
    text = (files(__package__) / "permitted.txt").read_text("utf-8")
    return frozenset(re.sub("#.*", "", text).split())

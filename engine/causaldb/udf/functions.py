"""The table functions. To add one, write its answer from a Database and list it in FUNCTIONS."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from sqlglot import exp

from causaldb.backends.session import call
from causaldb.compiler import trees
from causaldb.compiler.items import EFFECT
from causaldb.compiler.scope import frame
from causaldb.database import Database, targeting
from causaldb.discover.learners import by_name
from causaldb.discover.result import EDGES
from causaldb.discover.rules.result import DEPENDENCIES
from causaldb.errors import DataError, ModelError
from causaldb.estimate.experiments.scorecard import SCORECARD
from causaldb.estimate.result import GROUP_CURVES, TIDY, group_curves
from causaldb.estimate.targeting.policy import POLICY
from causaldb.estimate.targeting.ranking import RANKING
from causaldb.independence.findings import Failure

_MOST_COPIED = 30_000_000
"""They travel as one text, of about 30 bytes for each."""
_SQL_TYPES = {"string": "VARCHAR", "double": "DOUBLE", "int64": "BIGINT", "bool": "BOOLEAN"}


@dataclass(frozen=True)
class Computed:
    """Rows worked out in Python. `rows` takes a Database and the call's arguments by name."""

    rows: Callable[..., Iterable[Mapping[str, Any]]]
    columns: Mapping[str, str]
    required: tuple[str, ...] = ()
    optional: Mapping[str, object] = field(default_factory=dict)
    reads: str | None = None
    """The argument that names a table, for a function that reads it whether or not the model does."""
    every_column: bool = False
    """Whether it also reads the columns that neither the model nor the arguments name."""


@dataclass(frozen=True)
class Compiled:
    """Rows of a query that the caller runs. `query` is called like `rows`."""

    query: Callable[..., exp.Query]
    required: tuple[str, ...] = ()
    optional: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Copied:
    """Rows of a work table, whose columns depend on the question. Both are called like `rows`."""

    json: Callable[..., str]
    columns: Callable[..., Mapping[str, str]]
    required: tuple[str, ...] = ()
    optional: Mapping[str, object] = field(default_factory=dict)


def columns_of(schema: pa.Schema) -> dict[str, str]:
    return {column.name: _SQL_TYPES[str(column.type)] for column in schema}


def _curve(database: Database, **arguments: Any) -> Iterable[Mapping[str, Any]]:
    effect = database.effect(**arguments)
    if effect.curve is None:
        raise ModelError(
            f"{effect.question} has no curve. For doses, ask as in y <= dose FROM 0 TO 60 STEP 10?"
        )
    return group_curves(effect)


def _tidy(ask: Callable[..., Any]) -> Callable[..., Iterable[Mapping[str, Any]]]:
    return lambda database, **arguments: ask(database, **arguments).tidy().to_pylist()


def _unit_columns(database: Database, **arguments: Any) -> Mapping[str, str]:
    with targeting(database, **arguments) as fitted:
        items, plan = fitted.items, fitted.items.layout.plan
        values = {
            name: items.layout.treated.get(own) or items.layout.rows[own] for name, own in items.shown.items()
        }
        size = fitted.reader.integrity.size(plan.model, plan.treatment.owner)
        if size * (len(values) + 1) > _MOST_COPIED:
            raise DataError(
                f"causal_unit_effects copies at most {_MOST_COPIED:,} values to its caller, and {size:,} rows have "
                "more. Write them with causaldb unit-effects --output effects.parquet, or use db.unit_effects.",
                count=size,
            )
        rows = database.backend.relation(frame(plan.model, plan.treatment.owner, values))
        return dict(zip(values, map(str, rows.types), strict=True)) | {EFFECT: "DOUBLE"}


def _unit_json(database: Database, **arguments: Any) -> str:
    with targeting(database, **arguments) as fitted:
        rows = call("to_json", call("list", trees.column("causaldb row")))
        query = trees.select(
            {"rows": trees.cast(rows, exp.DType.TEXT)}, fitted.unit_effects(), "causaldb row"
        )
        return str(database.backend.fetch(query)[0][0].as_py())


def _explain(database: Database, question: str) -> Iterable[Mapping[str, Any]]:
    lines = str(database.explain(question)).splitlines()
    return [{"line": number, "text": text} for number, text in enumerate(lines, 1)]


def _independence(database: Database, **arguments: Any) -> Iterable[Mapping[str, Any]]:
    return [database.test_independence(**arguments).to_dict()]


def _check(database: Database, **arguments: Any) -> Iterable[Mapping[str, Any]]:
    def row(failure: Failure) -> Mapping[str, Any]:
        numbers = (failure.effect.estimate, *failure.effect.ci) if failure.effect else (None,) * 3
        return failure.to_dict() | dict(zip(("estimate", "ci_low", "ci_high"), numbers, strict=True))

    return list(map(row, database.check(**arguments).failures))


def _discover(database: Database, **arguments: Any) -> Iterable[Mapping[str, Any]]:
    return list(by_name(data=database.backend, **arguments).tidy().to_pylist())


def _discover_model(database: Database, **arguments: Any) -> Iterable[Mapping[str, Any]]:
    return [{"model": database.discover(**arguments).carl}]


_ESTIMATING: dict[str, object] = {
    "estimator": "auto",
    "embedding": "auto",
    "random_state": 0,
    "cluster": None,
}
_ESTIMATING |= {"extrapolate": False, "target": "population"}
_KNOWLEDGE = ("required", "forbidden", "tiers", "context")
_TARGETING = {name: default for name, default in _ESTIMATING.items() if name != "target"}
_AIMS: dict[str, object] = {"cost": 0, "budget": None, "depth": 2, "minimize": False}
_LEARNING: dict[str, object] = {"hops": 2, "method": "robust", "alpha": 0.01, "min_effect": 0.05}
_LEARNING |= {"cyclic": False, "fresh": False, "test": "auto", "units": 10_000, "random_state": 0}
_LEARNING |= dict.fromkeys(("lags", "depth", "attributes", *_KNOWLEDGE))
_TESTED = {"x": "VARCHAR", "y": "VARCHAR", "given": "VARCHAR[]", "statistic": "DOUBLE", "p_value": "DOUBLE"}
_TESTED |= {"effect_size": "DOUBLE", "units": "BIGINT", "effective_units": "DOUBLE", "notes": "VARCHAR[]"}

FUNCTIONS: dict[str, Computed | Compiled | Copied] = {
    "causal_effect": Computed(_tidy(Database.effect), columns_of(TIDY), ("question",), _ESTIMATING),
    "causal_curve": Computed(_curve, columns_of(GROUP_CURVES), ("question",), _ESTIMATING),
    "causal_scorecard": Computed(
        _tidy(Database.scorecard), columns_of(SCORECARD), ("question",), _ESTIMATING
    ),
    "causal_unit_effects": Copied(_unit_json, _unit_columns, ("question",), _TARGETING),
    "causal_ranking": Computed(
        _tidy(Database.ranking), columns_of(RANKING), ("question",), {"quantiles": 5} | _TARGETING
    ),
    "causal_policy": Computed(_tidy(Database.policy), columns_of(POLICY), ("question",), _AIMS | _TARGETING),
    "causal_explain": Computed(_explain, {"line": "INTEGER", "text": "VARCHAR"}, ("question",)),
    "causal_independence": Computed(
        _independence,
        _TESTED | {"method": "VARCHAR"},
        ("x", "y"),
        {"given": None, "method": "auto", "structure": True, "random_state": 0},
    ),
    "causal_check": Computed(
        _check,
        {"rule": "VARCHAR", **_TESTED, "adjusted_p_value": "DOUBLE", "alternatives": "VARCHAR[]"}
        | {"hidden_cause": "VARCHAR", "oriented": "BOOLEAN"}
        | dict.fromkeys(("estimate", "ci_low", "ci_high", "moved"), "DOUBLE")
        | {"refusal": "VARCHAR", "mediator": "VARCHAR"},
        optional={"question": None, "alpha": 0.01, "min_effect": 0.05, "random_state": 0}
        | dict.fromkeys(("hops", "units", *_KNOWLEDGE)),
        every_column=True,
    ),
    "causal_discover": Computed(
        _discover,
        columns_of(EDGES),
        ("table",),
        {"method": "pc", "alpha": 0.01, "test": "auto", "resamples": 0, "random_state": 0}
        | dict.fromkeys(("depth", "columns", "categories", *_KNOWLEDGE)),
        reads="table",
    ),
    "causal_discover_rules": Computed(
        _tidy(Database.discover), columns_of(DEPENDENCIES), optional=_LEARNING, every_column=True
    ),
    "causal_discover_model": Computed(
        _discover_model, {"model": "VARCHAR"}, optional=_LEARNING, every_column=True
    ),
    "causal_unit_table": Compiled(Database.unit_query, ("question",), {"embedding": "mean"}),
    "causal_flatten": Compiled(Database.flatten_query, ("variable",)),
}

"""Causal analysis of relational databases. Start with `connect`.

The docstrings' examples read the folders that ``causaldb example NAME`` writes. Each public name is imported when it
is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from causaldb import display as _display
from causaldb.errors import DataError, Error, GraphError, ModelError, NotIdentifiable

if TYPE_CHECKING:
    from causaldb import discover, graph, identify, independence, lifted
    from causaldb.database import Database, connect
    from causaldb.estimate import Effect
    from causaldb.graph import Graph
    from causaldb.model import Model
    from causaldb.simulation import simulate
    from causaldb.udf import register

__version__ = "0.1.0"

_PACKAGES = ("discover", "graph", "identify", "independence", "lifted")
_HOMES = {
    "Database": "database",
    "Effect": "estimate",
    "Graph": "graph",
    "Model": "model",
    "connect": "database",
    "register": "udf",
    "simulate": "simulation",
}

__all__ = [
    "DataError",
    "Database",
    "Effect",
    "Error",
    "Graph",
    "GraphError",
    "Model",
    "ModelError",
    "NotIdentifiable",
]
__all__ += ["connect", "discover", "graph", "identify", "independence", "lifted", "register", "simulate"]


def _report() -> _display.Display:
    from causaldb.report import dispatch

    return dispatch


_display.provide(_report)


def _imported(name: str) -> object:
    if name in _PACKAGES:
        return import_module(f"causaldb.{name}")
    if name in _HOMES:
        return getattr(import_module(f"causaldb.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'causaldb' has no attribute {name!r}")


if not TYPE_CHECKING:  # A type checker would take every misspelt name for one that this supplies.
    __getattr__ = _imported


def __dir__() -> list[str]:
    return sorted(__all__)

"""Paths, variables and dependencies, read against a model."""

from causaldb.model.body import read_body
from causaldb.model.model import Model
from causaldb.model.parser import read
from causaldb.model.path import Dependency, Path, RelationalVariable, Stop
from causaldb.model.resolve import path_rule
from causaldb.model.schema import Schema
from causaldb.model.scope import Scope
from causaldb.model.syntax import Term
from causaldb.model.tokens import tokenize


def scope_of(model: Model | Schema) -> Scope:
    if isinstance(model, Schema):
        return Scope(model)
    model.require_resolved()
    return Scope(model.schema, model.semantics)


def parse_path(text: str, schema: Schema | Model) -> Path:
    return scope_of(schema).path(read(text, "path"))


def parse_variable(text: str, model: Model | Schema) -> RelationalVariable:
    """A variable such as `[Employee, Creates, Product].Success`, or a bare name that one class has."""
    scope = scope_of(model)
    tokens = [token for token in tokenize(text) if token.kind != "newline"]
    if len(tokens) == 1 and tokens[0].is_name:
        body = read_body(scope, Term(tokens[0]), (), ())
        path, name = Path((Stop(body.head.cls),)), tokens[0]
    else:
        written = read(text, "variable")
        path, name = scope.path(written.stops), written.name
    attribute = scope.find(path.terminal, name.value)
    if attribute is None:
        raise scope.unknown_attribute(name, path.terminal)
    return RelationalVariable(path, attribute.name)


def parse_dependency(text: str, model: Model | Schema) -> Dependency:
    """A dependency such as `[A, AB, B].X -> [A].Y`."""
    written = read(text, "dependency")
    dependency = path_rule(scope_of(model), written, written.causes[0], None).dependency
    assert dependency is not None
    return dependency

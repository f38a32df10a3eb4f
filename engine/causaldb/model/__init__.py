"""Schemas, paths, rules and questions, and the language that they are written in."""

from causaldb.model.asking import parse_question, parse_questions
from causaldb.model.catalog import Catalog, ForeignKey, TableKeys
from causaldb.model.model import Model, as_model, bind
from causaldb.model.path import Dependency, Path, RelationalVariable, Semantics, Stop
from causaldb.model.pattern import Item, Link, Pattern, Step, canonical
from causaldb.model.question import Course, Grouping, PeerCondition, Question, Span, Threshold, Treatment
from causaldb.model.reading import parse_dependency, parse_path, parse_variable
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute, Entity, Event, Kind, Participant, Relationship, Schema
from causaldb.model.traversal import path_pattern, paths, pattern_path, reverse, turned

__all__ = [
    "Attribute",
    "Catalog",
    "Course",
    "Dependency",
    "Entity",
    "Event",
    "ForeignKey",
    "Grouping",
    "Item",
    "Kind",
    "Link",
    "Model",
    "Participant",
    "Path",
    "Pattern",
    "PeerCondition",
    "Question",
    "RelationalVariable",
    "Relationship",
    "Rule",
    "Schema",
    "Semantics",
    "Span",
    "Step",
    "Stop",
    "TableKeys",
    "Threshold",
    "Treatment",
    "as_model",
    "bind",
    "canonical",
    "parse_dependency",
    "parse_path",
    "parse_question",
    "parse_questions",
    "parse_variable",
    "path_pattern",
    "paths",
    "pattern_path",
    "reverse",
    "turned",
]

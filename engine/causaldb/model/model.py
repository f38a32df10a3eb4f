"""A relational causal model: a schema and its rules."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from operator import attrgetter
from os import PathLike
from typing import Unpack

from causaldb.display import DrawOptions, display
from causaldb.errors import ModelError, plural
from causaldb.files import read_text
from causaldb.graph import Graph, reading
from causaldb.model.catalog import Catalog
from causaldb.model.parser import read, read_model
from causaldb.model.path import Dependency, Semantics
from causaldb.model.question import Question
from causaldb.model.resolve import path_rule, resolve
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute, Schema
from causaldb.model.scope import Scope
from causaldb.model.traversal import path_pattern
from causaldb.model.writing import write

SETTLE = "To settle a direction, state it as a rule."


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A schema and its rules. Two models are equal whatever their order, and ``str`` gives text that parses back.

    Attributes
    ----------
    schema
        The entities, relationships and attributes.
    rules, unoriented
        What causes what, and the dependencies whose direction is not known.
    dependencies
        The rules as relational paths.
    """

    schema: Schema
    rules: tuple[Rule, ...] = ()
    semantics: Semantics = "path"
    unresolved: tuple[str, ...] = ()
    """Why some statements are missing from `rules` until the model is bound to a database."""
    unoriented: tuple[Rule, ...] = ()
    """Dependencies that hold either as written or in reverse. They are not among `rules`."""
    text: str | None = field(default=None, init=False)
    """The text that it was parsed from. `dataclasses.replace` leaves it behind."""

    @classmethod
    def parse(cls, text: str, semantics: Semantics = "path") -> "Model":
        """Read a model from text.

        Parameters
        ----------
        text
            In the model language.
        semantics
            "path", where a path visits no item twice, or "bridge-burning", where each position leaves out all that
            earlier ones reach.

        Returns
        -------
        Model
            Names that only tables can settle wait until it is passed to `connect`.

        Examples
        --------
        >>> from causaldb import Model
        >>> Model.parse("ENTITY Pupil\\nATTRIBUTE Mark[Pupil], Hours[Pupil]\\nMark[P] <= Hours[P]")
        <Model of 1 entity, 0 relationships and 1 rule>
        """
        return _resolved(text, semantics, None)

    @classmethod
    def read(cls, path: str | PathLike[str], semantics: Semantics = "path") -> "Model":
        """Read a model from a file.

        Parameters
        ----------
        path
            A file of text for `parse`.
        semantics
            As for `parse`.

        Returns
        -------
        Model

        Examples
        --------
        >>> from causaldb import Model
        >>> len(Model.read("reviews/model.carl").schema.entities)
        3
        """
        return cls.parse(read_text(path, "model file", ModelError), semantics)

    @classmethod
    def of(
        cls, schema: Schema, dependencies: Iterable[Dependency | str] = (), semantics: Semantics = "path"
    ) -> "Model":
        """Make a model from relational dependencies.

        Parameters
        ----------
        schema
            Such as another model's.
        dependencies
            Each a cause's path and an effect.
        semantics
            As for `parse`.

        Returns
        -------
        Model

        Examples
        --------
        >>> from causaldb import Model
        >>> schema = Model.parse("ENTITY Pupil\\nATTRIBUTE Mark[Pupil], Hours[Pupil]").schema
        >>> len(Model.of(schema, ["[Pupil].Hours -> [Pupil].Mark"]).rules)
        1
        """
        rules = []
        for each in dependencies:
            if isinstance(each, str):
                written = read(each, "dependency")
                rules.append(path_rule(Scope(schema, semantics), written, written.causes[0], None))
                continue
            path = each.cause.path
            try:
                effect = schema.attribute(path.perspective, each.effect)
                cause = schema.attribute(path.terminal, each.cause.attribute)
            except KeyError as error:
                raise ModelError("{} has no attribute {}, in {}.".format(*error.args[0], each)) from None
            rules.append(Rule(effect, cause, path_pattern(path, schema, semantics), path=path))
        return cls(schema, tuple(dict.fromkeys(rules)), semantics)

    @property
    def dependencies(self) -> tuple[Dependency, ...]:
        """The rules as relational paths. A rule that is no path raises `ModelError`."""
        self.require_resolved()
        for rule in self.rules:
            if rule.path is None:
                raise ModelError(
                    f"The rule {rule} is not a relational path. A path is one chain of atoms with no conditions, "
                    "and with != between its variables of one class.",
                    line=rule.line,
                )
        return tuple(dict.fromkeys(rule.dependency for rule in self.rules if rule.dependency))

    @cached_property
    def definitions(self) -> dict[Attribute, Rule]:
        """The rule that defines each aggregate."""
        return {rule.effect: rule for rule in reversed(self.rules) if rule.aggregate}

    def attribute(self, owner: str, name: str) -> Attribute:
        """An attribute of the schema, or an aggregate that a rule alone defines.

        Parameters
        ----------
        owner
            The entity or relationship that has it.
        name
            Its name.

        Returns
        -------
        Attribute

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("reviews")
        >>> db.model.attribute("Submission", "Score").kind
        'real'
        """
        rule = self.definitions.get(Attribute(owner, name))
        return rule.effect if rule else self.schema.attribute(owner, name)

    def asked(self, question: Question) -> "Model":
        """The model with the aggregates and expressions that a question defines.

        Parameters
        ----------
        question
            A parsed question, such as a `Plan`'s.

        Returns
        -------
        Model

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("reviews")
        >>> question = db.explain("MAX_Score[A] <= Prestige[A]?").question
        >>> [rule.effect.name for rule in db.model.asked(question).rules if rule not in db.model.rules]
        ['MAX_Score']
        """
        rules = tuple(dict.fromkeys((*self.rules, *question.rules)))
        defined = (*(rule.effect for rule in question.rules), *question.attributes)
        added = [each for each in defined if each not in self.schema.attributes]
        schema = replace(self.schema, attributes=(*self.schema.attributes, *added)) if added else self.schema
        return replace(self, schema=schema, rules=rules)

    def require_resolved(self) -> None:
        """Raises unless `rules` holds every rule of the text."""
        if self.unresolved:
            raise ModelError(
                f"{self.unresolved[0]}\nWithout a database the model must say this itself: declare its "
                "entities and relationships, and list attributes as ATTRIBUTE Name[Class]."
            )

    def require_oriented(self) -> None:
        """Raises unless `rules` holds every dependency."""
        self.require_resolved()
        if self.unoriented:
            first = self.unoriented[0]
            raise ModelError(
                f"This needs every direction, but {first} is UNORIENTED. {SETTLE}", line=first.line
            )

    def draw(
        self,
        path: str | PathLike[str] | None = None,
        *,
        question: str | None = None,
        **options: Unpack[DrawOptions],
    ) -> str:
        """Draw the rules over the schema.

        Parameters
        ----------
        path
            A file to write it to as well, ending in .svg, .png or .pdf.
        question
            Draw its plan instead.
        **options
            See `DrawOptions`.

        Returns
        -------
        str
            SVG text.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("reviews")
        >>> picture = db.model.draw("model.svg", direction="right")
        """
        return display().drawing(self, path, options, question)

    def _repr_svg_(self) -> str | None:
        return display().svg(self)

    def __str__(self) -> str:
        if self.unresolved and self.text is not None:
            return self.text
        self.require_resolved()
        return write(self.schema, self.rules, self.semantics, self.unoriented)

    def __repr__(self) -> str:
        entities = plural(len(self.schema.entities), "entity", "entities")
        relationships = plural(len(self.schema.relationships), "relationship")
        return f"<Model of {entities}, {relationships} and {plural(len(self.rules), 'rule')}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        bound = ("kind", "is_date", "at_midnight")
        stated = [each.name for each in fields(Attribute) if each.name not in bound]
        attributes = frozenset(map(attrgetter(*stated), self.schema.attributes))
        waiting = self.text if self.unresolved else None
        rules = frozenset(self.rules), frozenset(self.unoriented)
        return frozenset(self.schema.classes), attributes, rules, self.semantics, waiting


def as_model(model: Model | Graph | str | PathLike[str]) -> Model:
    """A model from its text, from the name of its file, or as it is."""
    return model if isinstance(model, Model) else Model.parse(_spelled(model))


def bind(model: Model | Graph | str | PathLike[str], catalog: Catalog) -> Model:
    """The model with its names matched to a database's tables and columns. It reads no rows."""
    if not isinstance(model, Model):
        return _resolved(_spelled(model), "path", catalog)
    return _resolved(str(model) if model.text is None else model.text, model.semantics, catalog)


def _spelled(model: Graph | str | PathLike[str]) -> str:
    if isinstance(model, Graph):
        return str(model)
    if not isinstance(model, str | PathLike):
        raise ModelError(f"A model is text, a path, a Graph or a Model, not {type(model).__name__}.")
    is_path = not isinstance(model, str) or (
        "\n" not in model and (model.lower().endswith((".carl", *reading.SUFFIXES)) or os.path.isfile(model))
    )
    return read_text(model, "model file", ModelError) if is_path else str(model)


def _resolved(text: str, semantics: Semantics, catalog: Catalog | None) -> Model:
    model = Model(*resolve(read_model(text), semantics, catalog))
    object.__setattr__(model, "text", text)
    return model

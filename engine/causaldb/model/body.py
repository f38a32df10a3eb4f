"""The body of a rule or question: its variables, each of a class, and the atoms and conditions on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlglot import exp

from causaldb.errors import ModelError
from causaldb.model.dates import as_used, row_date
from causaldb.model.expressions import Expression, bracketed_terms, expression, spelled
from causaldb.model.schema import Attribute, Relationship
from causaldb.model.scope import MAX_ITEMS, Scope, Undecided, one_of, split_aggregate
from causaldb.model.syntax import Sql, Term
from causaldb.model.tokens import Token


class Node(NamedTuple):
    """A variable, or the row of a relationship between variables, at whatever step."""

    cls: str
    variables: tuple[str, ...]


class Reading(NamedTuple):
    """One attribute of a node, `lag` steps back."""

    node: Node
    lag: int
    attribute: Attribute


@dataclass(frozen=True, eq=False)
class Condition:
    tree: exp.Expr
    readings: dict[str, Reading]
    """By the name of the column that stands for each."""
    text: str
    where: Token

    @property
    def nodes(self) -> set[Node]:
        return {reading.node for reading in self.readings.values()}


@dataclass
class Body:
    """Filled in by `read_body`. Bare names, as in `wage <= school`, are attributes of the head."""

    scope: Scope
    where: Token
    head: Node = field(init=False)
    classes: dict[str, str] = field(default_factory=dict)
    spelling: dict[str, str] = field(default_factory=dict)
    members: dict[Node, tuple[Node, ...]] = field(default_factory=dict)
    """Each row's participants, by role."""
    atoms: dict[Node, set[int]] = field(default_factory=dict)
    """The lags at which a node has an atom of its own."""
    conditions: list[Condition] = field(default_factory=list)
    distinct: list[tuple[Node, Node]] = field(default_factory=list)
    unread: list[tuple[Expression, Token]] = field(default_factory=list)
    """Conditions whose attributes have not been looked up yet."""

    def variable(self, name: str) -> Node:
        return Node(self.classes[name], (name,))

    def nodes(self) -> list[Node]:
        return [*map(self.variable, self.classes), *self.members]

    def show(self, node: Node) -> str:
        names = ", ".join(self.spelling.get(name) or self.classes[name] for name in node.variables)
        return f"{node.cls}({names})" if node in self.members else names

    def node(self, term: Term) -> Node:
        if len(term.arguments) > 1:
            return self._row_with(term)
        if term.arguments:
            return self.variable(term.arguments[0].folded)
        if self.names_item(term):
            return self.variable(term.name.folded)
        name = term.name.value
        holders = [node for node in self.nodes() if self.scope.find(node.cls, name)]
        if self.head in holders or not holders:
            return self.head
        if len(holders) > 1:
            raise self.scope.doubt(
                term.name, f"{name} could be of {one_of(map(self.show, holders))}. Say which."
            )
        return holders[0]

    def reading(self, term: Term) -> Reading:
        node = self.node(term)
        if self.names_item(term):
            return Reading(node, term.lag, row_date(self.scope, node.cls, term))
        return Reading(node, term.lag, as_used(self.scope, self.scope.attribute(node.cls, term.name), term))

    def names_item(self, term: Term) -> bool:
        """Whether a term is the `D` or the `Took(P, D)` that stands for a row's date."""
        if len(term.arguments) > 1:
            return term.use != "value" and self.scope.find_class(term.name) is not None
        return term.use != "value" and not term.arguments and term.name.folded in self.classes

    def add_row(self, relationship: Relationship, arguments: Sequence[Token]) -> Node:
        names = tuple(argument.folded for argument in arguments)
        row = Node(relationship.name, tuple(sorted(names)) if relationship.symmetric else names)
        self.members.setdefault(row, tuple(map(self.variable, names)))
        return row

    def _row_with(self, term: Term) -> Node:
        names = tuple(argument.folded for argument in term.arguments)
        return self.add_row(
            _relationship_of(term, self.scope, self.classes, self.atoms_on(names)), term.arguments
        )

    def atoms_on(self, names: tuple[str, ...]) -> list[str]:
        return [row.cls for row in self.members if sorted(row.variables) == sorted(names)]


def read_body(scope: Scope, head: Term, others: Sequence[Term], where: Sequence[Sql]) -> Body:
    """Gives every variable its class. Attributes are looked up later, by `read_conditions` and `reading`."""
    body, atoms, conjuncts, pairs = Body(scope, head.name), [], [], []
    terms = [head, *others]
    variables = {argument.folded for term in terms for argument in term.arguments}
    for term, is_round in (each for tokens in where for each in bracketed_terms(tokens)):
        if not is_round or (scope.find_class(term.name) and not scope.one_table):
            variables |= {argument.folded for argument in term.arguments}

    def is_term(term: Term) -> bool:
        return any(argument.folded in variables for argument in term.arguments)

    for tokens in where:
        for conjunct in _conjuncts(expression(tokens, is_term)):
            if atom := _as_atom(conjunct, scope):
                atoms.append(atom)
            elif pair := _as_distinct(conjunct, variables):
                pairs.append(pair)
            else:
                conjuncts.append((conjunct, tokens[0]))
                terms += map(conjunct.term, conjunct.tree.find_all(exp.Column))
    for term in (*terms, *atoms):
        for argument in term.arguments:
            body.spelling.setdefault(argument.folded, argument.text)
    if len(body.spelling) + len(atoms) > MAX_ITEMS:
        raise head.name.error(f"A statement has at most {MAX_ITEMS} variables and atoms in all.")
    _classify(body, atoms, terms)
    body.head = body.node(head) if head.arguments else body.variable("")
    for left, right in pairs:
        a, b = body.variable(left.folded), body.variable(right.folded)
        if a == b or a.cls != b.cls:
            raise left.error(f"{left} != {right} needs two variables of one class.")
        body.distinct.append((a, b))
    body.unread = conjuncts
    return body


def read_conditions(body: Body) -> None:
    for conjunct, where in body.unread:
        columns = list(conjunct.tree.find_all(exp.Column))
        readings = {column.name: _read_column(body, conjunct.term(column)) for column in columns}
        shown = spelled(conjunct.tree, lambda column: str(conjunct.term(column)))  # noqa: B023
        body.conditions.append(Condition(conjunct.tree, readings, shown, where))


def _read_column(body: Body, term: Term) -> Reading:
    if not term.arguments and not body.names_item(term) and not body.scope.owners(term.name.value):
        if term.name.folded in body.spelling:
            raise term.name.error(
                f"{term.name} is a variable. Compare its attributes, or use != on two variables."
            )
        if term.name.kind == "quoted" and not body.scope.open_columns:
            raise term.name.error(f"There is no attribute {term.name}. Text goes in 'single quotes'.")
        if len(body.nodes()) > 1:
            raise body.scope.unknown_attribute(term.name)
    reading = body.reading(term)
    if reading.attribute.latent:
        raise term.name.error(f"{reading.attribute} is latent, so no condition can test it.")
    return reading


def _conjuncts(whole: Expression) -> Iterator[Expression]:
    tree = whole.tree.unnest()
    parts = tree.flatten() if isinstance(tree, exp.And) else [tree]
    for part in parts:
        if isinstance(part, exp.And):
            yield from _conjuncts(Expression(part, whole.terms))
        else:
            yield Expression(part.copy(), whole.terms)


def _as_atom(conjunct: Expression, scope: Scope) -> Term | None:
    """A conjunct that is one term is an atom, unless it is a yes/no attribute such as `Blind[C]`."""
    if not isinstance(conjunct.tree, exp.Column):
        return None
    term = conjunct.term(conjunct.tree)
    if not term.arguments:
        return None
    cls, is_attribute = scope.find_class(term.name), bool(scope.owners(term.name.value))
    if cls:
        others = not scope.schema.is_entity(cls) and len(term.arguments) == 1
        return None if is_attribute and (others or scope.one_table) else term
    if is_attribute:
        return None
    is_round = term.name.source.startswith("(", term.name.end)
    if scope.open_columns and not (is_round and len(term.arguments) > 1):
        if scope.resembles_class(term.name):
            raise scope.unknown_attribute(term.name)
        return None
    is_class = is_round or scope.resembles_class(term.name)
    raise scope.unknown_class(term.name) if is_class else scope.unknown_attribute(term.name)


def _as_distinct(conjunct: Expression, variables: set[str]) -> tuple[Token, Token] | None:
    tree = conjunct.tree
    if isinstance(tree, exp.NEQ) and isinstance(tree.left, exp.Column) and isinstance(tree.right, exp.Column):
        left, right = conjunct.term(tree.left), conjunct.term(tree.right)
        if all(
            not term.arguments and not term.lag and term.name.folded in variables for term in (left, right)
        ):
            return left.name, right.name
    return None


def _classify(body: Body, atoms: Sequence[Term], terms: Sequence[Term]) -> None:
    scope, schema = body.scope, body.scope.schema

    def settle(arguments: Sequence[Token], classes: Sequence[str], name: Token) -> None:
        for argument, cls in zip(arguments, classes, strict=True):
            if (before := body.classes.setdefault(argument.folded, cls)) != cls:
                raise argument.error(
                    f"{argument} is a {before}, but {name} takes a {cls} here. {usage(name)}"
                )

    def usage(name: Token) -> str:
        cls = scope.find_class(name)
        if cls is None or schema.is_entity(cls):
            return "Use another variable."
        return f"It is {cls}({', '.join(each.entity for each in schema.relationship(cls).participants)})."

    for atom in atoms:
        cls = scope.item_class(atom.name)
        if len(atom.arguments) == 1 and (schema.is_entity(cls) or scope.attributes(cls)):
            settle(atom.arguments, [cls], atom.name)
            if atom.lag:
                body.atoms.setdefault(body.variable(atom.arguments[0].folded), set()).add(atom.lag)
            continue
        if schema.is_entity(cls):
            raise atom.name.error(f"{cls} is an entity, so it takes one variable.")
        relationship = schema.relationship(cls)
        if len(atom.arguments) != len(relationship.participants):
            count = len(relationship.participants)
            raise atom.name.error(
                f"{cls} takes {count} variables, not {len(atom.arguments)}. {usage(atom.name)}"
            )
        settle(atom.arguments, [each.entity for each in relationship.participants], atom.name)
        body.atoms.setdefault(body.add_row(relationship, atom.arguments), set()).add(atom.lag)
    for term in terms:
        if len(term.arguments) > 1:
            names = tuple(argument.folded for argument in term.arguments)
            relationship = _relationship_of(term, scope, body.classes, body.atoms_on(names))
            settle(term.arguments, [each.entity for each in relationship.participants], term.name)
            body.add_row(relationship, term.arguments)
    uses: dict[str, list[Term]] = {}
    for term in terms:
        if len(term.arguments) == 1 or not (term.arguments or terms[0].arguments):
            uses.setdefault(term.arguments[0].folded if term.arguments else "", []).append(term)
    for variable, used in uses.items():
        if variable not in body.classes:
            body.classes[variable] = _class_from_attributes(scope, used)


def _class_from_attributes(scope: Scope, terms: Sequence[Term]) -> str:
    """The one class that has the attributes that a variable is used with."""
    everything = [each.name for each in scope.schema.classes]
    if len(everything) == 1:
        return everything[0]
    choices, unknown = everything, None
    # An aggregate can be derived for any class, so it only breaks ties.
    for term in sorted(terms, key=lambda term: split_aggregate(term.name.value) is not None):
        owners = scope.owners(term.name.value)
        if narrowed := [cls for cls in choices if cls in owners]:
            choices = narrowed
        elif not (split := split_aggregate(term.name.value)) or not scope.owners(split[1]):
            unknown = unknown or term
    first = terms[0]
    if choices is not everything:
        # A relationship's table repeats its participants' keys, and its items are written Role[A, S].
        choices = list(filter(scope.schema.is_entity, choices)) or choices
    if len(choices) > 1 and first.arguments and (named := scope.find_class(first.arguments[0])) in choices:
        return str(named)
    if choices is not everything:
        choices = [cls for cls in choices if scope.find(cls, first.name.value) in scope.in_rules] or choices
        # With Drug[P] = FIRST(drug[E]), the rules mention both, and the spelling tells which is meant.
        spelling = first.name.value
        choices = [
            c
            for c in choices
            if scope.find(c, spelling) in scope.in_rules and scope.named(c, spelling).name == spelling
        ] or choices
    if choices is everything:
        if unknown:
            raise scope.unknown_attribute(unknown.name)
        source = scope.owners(first.name.value.partition("_")[2])
        choices = [each.name for each in scope.schema.entities if each.name not in source] or everything
    if len(choices) == 1:
        return choices[0]
    name = first.arguments[0] if first.arguments else first.name
    remedy = f"WHERE {choices[0]}({name})" if first.arguments else f"{name}[X] ... WHERE {choices[0]}(X)"
    raise scope.doubt(name, f"{first} could be of {one_of(choices)}. Say which with an atom: {remedy}.")


def _relationship_of(term: Term, scope: Scope, classes: dict[str, str], atoms: Sequence[str]) -> Relationship:
    """The relationship whose attribute `Role[A, S]` is."""
    fitting = [
        relationship
        for relationship in scope.schema.relationships
        if len(relationship.participants) == len(term.arguments)
        and all(
            classes.get(argument.folded, each.entity) == each.entity
            for argument, each in zip(term.arguments, relationship.participants, strict=True)
        )
    ]
    holders = [each for each in fitting if scope.find(each.name, term.name.value)] or fitting
    choices = [each for each in holders if each.name in atoms] or holders
    if len(choices) == 1:
        return choices[0]
    if not choices:
        kind = Undecided if scope.open_classes else ModelError
        raise term.name.error(f"No relationship links the variables of {term}, in that order.", kind)
    if not scope.owners(term.name.value):
        raise scope.unknown_attribute(term.name)
    raise scope.doubt(term.name, f"{term} could be of {one_of(each.name for each in choices)}. Add its atom.")

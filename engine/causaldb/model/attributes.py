"""ATTRIBUTE and LATENT lines, added to a scope."""

from dataclasses import replace

from sqlglot import exp

from causaldb.model.computed import looked_up
from causaldb.model.dates import as_used
from causaldb.model.expressions import Expression, expression, substitute
from causaldb.model.path import Path
from causaldb.model.schema import Attribute
from causaldb.model.scope import Scope, one_of
from causaldb.model.syntax import AttributeText, Sql, Term
from causaldb.model.traversal import parent_paths, path_pattern


def owner_of(scope: Scope, term: Term) -> str:
    """The class in a declaration such as `LATENT Quality[Submission]`."""
    if len(term.arguments) > 1 or term.lag:
        raise term.name.error(f"Declare it with its class alone, as {term.name}[Class].")
    if term.arguments:
        return scope.item_class(term.arguments[0])
    choices = scope.owners(term.name.value) or [each.name for each in scope.schema.entities]
    if len(choices) > 1:
        raise scope.doubt(term.name, f"Say whose attribute it is: {term.name}[{one_of(choices[:8])}].")
    return choices[0]


def declare(scope: Scope, written: AttributeText) -> None:
    name, places = written.term.name, scope.places
    owner = owner_of(scope, written.term)
    attribute, before = Attribute(owner, name.value), scope.find(owner, name.value)
    if not written.latent and not written.expression:
        if before is None and any(each.kind for each in scope.schema.attributes):
            raise scope.unknown_attribute(name, owner)
        scope.add(before or attribute)
        return
    if before and before in places:
        raise name.error(f"{before} is already declared, on line {places[before].line}.")
    if before and before.kind and written.expression:
        raise name.error(
            f"{owner} already has a column {before.name}. Give the computed attribute another name."
        )
    if before and written.latent and before.name in scope.schema.item_class(owner).identifiers:
        raise name.error(f"{before} identifies or links rows, so it cannot be latent.")
    if written.stable and not any(each.time for each in scope.schema.classes):
        raise name.error(
            f"STABLE says that {name} is the same at every step, and the model has no steps. Declare the panel, "
            "as in ENTITY County FROM panel KEY county TIME year."
        )
    attribute = Attribute(owner, (before or attribute).name, latent=written.latent, stable=written.stable)
    places[scope.add(attribute)] = name


def read_expression(scope: Scope, declared: Term, tokens: Sql) -> Expression:
    """An expression in the declaration of an attribute."""
    owner, own = owner_of(scope, declared), [argument.folded for argument in declared.arguments]

    def is_term(term: Term) -> bool:
        return [each.folded for each in term.arguments] == own and bool(scope.find(owner, term.name.value))

    parsed = expression(tokens, is_term)
    terms = [term for term in parsed.terms.values() if not _parent_path(scope, owner, term)]
    variables = {tuple(argument.folded for argument in term.arguments) for term in terms} - {()}
    for term in parsed.terms.values():
        if term.lag or (term in terms and term.arguments and len(variables) > 1):
            raise term.name.error(
                f"A computed attribute reads its own item and its parents, at its own step, and not {term}."
            )
    return parsed


def class_read(scope: Scope, owner: str, term: Term) -> str:
    path = _parent_path(scope, owner, term)
    return path.terminal if path else owner


def _parent_path(scope: Scope, owner: str, term: Term) -> Path | None:
    """The way to the parent whose attribute a term is: the class in its brackets, or the nearest that has it."""
    named = scope.find_class(term.arguments[0]) if len(term.arguments) == 1 else None
    if named == owner or (named is None and scope.find(owner, term.name.value)):
        return None
    holders = [named] if named else scope.owners(term.name.value)
    ways = [path for path in parent_paths(scope.schema, owner) if path.terminal in holders]
    nearest = [path for path in ways if path.hops == ways[0].hops]
    if len(nearest) > 1:
        raise scope.doubt(
            term.name,
            f"{term.name} could be that of {one_of(nearest[:6])}. Bring one here with an aggregate, as in "
            f"Its[X] = MAX({term.name}[Y]) WHERE ...",
        )
    if named and not nearest:
        raise scope.doubt(
            term.name, f"A computed attribute reads its own item and its parents, and not {term}."
        )
    return next(iter(nearest), None)


def own_expression(scope: Scope, declared: Term, tokens: Sql) -> exp.Expr:
    """The same, with each column the exact name of an attribute of the declared one's class."""
    owner = owner_of(scope, declared)
    tree, terms = read_expression(scope, declared, tokens)

    def column(term: Term) -> exp.Expr:
        path = _parent_path(scope, owner, term)
        attribute = as_used(scope, scope.attribute(path.terminal if path else owner, term.name), term)
        if path:
            attribute = looked_up(
                scope, attribute, path_pattern(path, scope.schema, scope.semantics), term.name
            )
        return exp.column(attribute.name, quoted=True)

    return substitute(tree, lambda written: column(terms[written.name]))


def compute(scope: Scope, written: AttributeText) -> None:
    named = own_expression(scope, written.term, written.expression)
    scope.add(replace(scope.attribute(owner_of(scope, written.term), written.term.name), expression=named))

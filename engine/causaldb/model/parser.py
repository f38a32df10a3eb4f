"""Text to syntax, by the grammar in carl.lark."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache
from importlib.resources import files
from typing import Any

import lark

from causaldb.errors import ModelError, did_you_mean
from causaldb.model.dagitty import graph_statements, is_graph, whole_graph
from causaldb.model.extents import EXTENTS
from causaldb.model.question import Level, PeerCondition, Span
from causaldb.model.syntax import (
    AttributeText,
    ClassText,
    EventText,
    LevelsText,
    MarkText,
    ModelText,
    ParticipantText,
    QuestionText,
    RuleText,
    Sql,
    StopText,
    Term,
    TreatmentText,
    VariableText,
)
from causaldb.model.time_units import singular
from causaldb.model.tokens import DECLARATIONS, Token, is_declaration, spell, statements, tokenize

MAX_LAG = 1000

_TERMINALS = {"word": "NAME", "quoted": "NAME", "number": "NUMBER", "string": "STRING", "arrow": "ARROW"}
_TERMINALS["braces"] = "BRACES"
_SIGNS = {"(": "[", ")": "]", "→": "->"}
_DESCRIPTIONS = {"NAME": "a name", "NUMBER": "a number", "STRING": "'text'", "ARROW": "<=", "$END": "the end"}
_DESCRIPTIONS |= {"SQL": "an expression", "SUBQUERY": "(SELECT ...)"}
_DESCRIPTIONS |= {
    "RESPONSE": "a name",
    "OPERAND": "a name",
    "ARGUMENT": "a name",
    "CONDITION": "(a condition)",
}
_KEYWORDS = {"source": "FROM", "levels": "FROM", "columns": "BY", "mark": "?", "seen": "IF", "steps": "FOR"}
_WITH_ONE_VALUE = {"time", "every", "weight", "dated", "at", "seen", "until", "unless", "since"}
_WITH_ONE_VALUE |= {"when", "versus", "where", "by", "through", "near"}
_ROUNDING = Fraction(1, 100)
"""How far from 100% the shares of a split may sum, as three of 33% do."""


def read_model(text: str) -> ModelText:
    model = ModelText()
    for parsed in [whole_graph(text)] if is_graph(text) else map(_statement, statements(text)):
        for part in parsed if isinstance(parsed, list) else [parsed]:
            match part:
                case ClassText():
                    model.classes.append(part)
                case AttributeText():
                    model.attributes.append(part)
                case MarkText():
                    model.marks.append(part)
                case EventText():
                    model.events.append(part)
                case RuleText():
                    model.rules.append(part)
                case Token():
                    model.semantics.append(part)
    return model


def _statement(tokens: Sequence[Token]) -> Any:
    if tokens[-1].kind == "braces" and tokens[0].keyword in ("STRICT", "DIGRAPH", "DAG", "PDAG"):
        return graph_statements(tokens[0], tokens[-1])  # A graph may have a name.
    return _parse(tokens, "statement")


def read(text: str, start: str) -> Any:
    """The syntax of one question, path, variable or dependency, which may span lines."""
    tokens = [token for token in tokenize(text) if token.kind != "newline"]
    if tokens and tokens[-1].text == ";":
        tokens.pop()
    if not tokens:
        raise ModelError(f"The {start} is empty.")
    return _parse(tokens, start)


@cache
def _grammar() -> tuple[lark.Lark, dict[str, str]]:
    """The parser, and the terminal of each keyword and sign."""
    text = files("causaldb.model").joinpath("carl.lark").read_text(encoding="utf-8")
    starts = ["statement", "question", "path", "variable", "dependency"]
    parser = lark.Lark(text, parser="lalr", lexer="basic", start=starts)
    return parser, {terminal.pattern.value: terminal.name for terminal in parser.terminals}


def _parse(tokens: Sequence[Token], start: str) -> Any:
    parser, literals = _grammar()
    state = parser.parse_interactive("", start=start)
    last = Token("end", "", tokens[-1].end, tokens[-1].source)
    at, fed = 0, []
    try:
        while at < len(tokens):
            terminal, end = _next_terminal(tokens, at, state.choices(), literals)  # type: ignore[no-untyped-call]
            fed.append((terminal, tokens[at:end] if terminal in EXTENTS else tokens[at]))
            state.feed_token(lark.Token(terminal, "", start_pos=len(fed) - 1))
            at = end
        tree = state.feed_token(lark.Token("$END", ""))
    except lark.UnexpectedToken:
        # A failed LALR step has already reduced, so what could have come next is asked of a fresh parser.
        state = parser.parse_interactive("", start=start)
        for terminal, _ in fed[: len(fed) - (at < len(tokens))]:
            state.feed_token(lark.Token(terminal, ""))
        accepted = state.accepts()  # type: ignore[no-untyped-call]
        raise _unexpected([*tokens, last], at, accepted, literals) from None
    return _build(tree, [value for _, value in fed], tokens)


def _next_terminal(
    tokens: Sequence[Token], at: int, choices: Collection[str], literals: dict[str, str]
) -> tuple[str, int]:
    token = tokens[at]
    for terminal, find_end in EXTENTS.items():
        if terminal in choices and (end := find_end(tokens, at)) > at:
            return terminal, end
    literal = literals.get(_SIGNS.get(token.text, token.keyword), "")
    if literal in choices and (at > 0 or token.kind != "word" or is_declaration(tokens)):
        return literal, at + 1
    return _TERMINALS.get(token.kind, "UNKNOWN"), at + 1


def _unexpected(tokens: Sequence[Token], at: int, accepted: set[str], literals: dict[str, str]) -> ModelError:
    token = tokens[at]
    if at == 1 and token.is_name and (hint := did_you_mean(tokens[0].value, DECLARATIONS)):
        return tokens[0].error(f"No statement starts with {tokens[0]}.{hint}")
    words = [text for text, terminal in literals.items() if terminal in accepted]
    expected = sorted(word if word.isalpha() else f"'{word}'" for word in words)
    expected += dict.fromkeys(text for terminal, text in _DESCRIPTIONS.items() if terminal in accepted)
    listed = f"{', '.join(expected[:-1])} or {expected[-1]}" if len(expected) > 1 else expected[0]
    hint = did_you_mean(token.text, filter(str.isalpha, words)) if token.kind == "word" else ""
    if at > 1 and tokens[0].keyword not in DECLARATIONS and "=" in [each.text for each in tokens[:at]][:6]:
        hint = hint or " A computed attribute is written ATTRIBUTE Name[Class] = expression."
    elif token.text == "->" and "ARROW" in accepted:
        hint = " A rule is written effect <= cause."
    elif token.text == "." or (token.kind == "number" and "NAME" in accepted):
        hint = ' A name with signs in it, or a digit first, goes in "double quotes".'
    return token.error(f"Expected {listed}, but found {token.text[:40] or 'the end'}.{hint}")


def _build(node: Any, values: Sequence[Any], tokens: Sequence[Token]) -> Any:
    """The syntax value of a parse tree. A clause becomes a pair of its name and its value."""
    if not isinstance(node, lark.Tree):
        value = None if node is None else values[node.start_pos]
        return tuple(value) if isinstance(value, list) else value
    parts = [_build(child, values, tokens) for child in node.children]
    match str(node.data), parts:
        case "entity", [name, clauses]:
            return ClassText(name, **clauses)
        case "relationship", [name, *participants, clauses]:
            return ClassText(name, tuple(participants), **clauses)
        case "table", _:
            return _clauses(parts, tokens[0])
        case "participant", [name, *clauses]:
            return ParticipantText(name, **_clauses(clauses, name))
        case "listed", [terms]:
            return [AttributeText(term) for term in terms]
        case "latent", [terms, stable]:
            return [AttributeText(term, latent=True, stable=stable is not None) for term in terms]
        case (("category" | "quantity" | "randomized") as kind, [terms]):
            return [MarkText(term, {"amount" if kind == "quantity" else kind: True}) for term in terms]
        case "missing", [terms, *codes]:
            return [MarkText(term, {"missing": tuple(dict.fromkeys(codes))}) for term in terms]
        case "dates", [terms, date]:
            return [MarkText(term, {}, date) for term in terms]
        case "split", [term, *shares]:
            return _split(term, shares)
        case "event", [term, *clauses]:
            return EventText(term, **_clauses(clauses, tokens[0]))
        case "computed", [term, expression]:
            return AttributeText(term, expression=expression)
        case "semantics", [name]:
            return name
        case "rule", [effect, _, causes, where]:
            return RuleText(effect, causes, where or ())
        case "definition", [effect, function, distinct, argument, where]:
            defined = RuleText(effect, (), where or (), function, distinct=distinct is not None)
            is_path = isinstance(argument, VariableText)
            return replace(defined, causes=(argument,)) if is_path else replace(defined, argument=argument)
        case "dependency", [cause, effect]:
            return RuleText(effect, (cause,))
        case "unoriented", [rule]:
            return replace(rule, unoriented=True)
        case "graph", [kind, braces]:
            return graph_statements(kind, braces)
        case "term", [name, arguments, lag]:
            return Term(name, arguments or (), lag or 0)
        case "stop", [tilde, name, lag]:
            return StopText(name, lag or 0, tilde is not None)
        case "variable", [stops, name]:
            return VariableText(stops, name)
        case "lag", _:
            return lag_of(parts)
        case "level", _:
            return level_of(parts)
        case "peers", _:
            return _peers(parts)
        case "each", _:
            return None
        case "levels", [start, end, step]:
            return "levels", LevelsText(start, end, step and _positive(step, "STEP"))
        case "treatment", [operand, levels]:
            return TreatmentText(operand, levels and levels[1])
        case "among", [_, whom]:
            return "among", whom.keyword
        case "steps", [number]:
            return "steps", _steps(number)
        case (("within" | "landmark") as clause, [number, unit]):
            return clause, Span(_positive(number, clause.upper()), unit and singular(unit[0].keyword))
        case "question", [responses, _, *rest]:
            treatments = [each for each in rest if isinstance(each, TreatmentText)]
            return _question(responses, treatments, _clauses(rest[len(treatments) :], tokens[0]), tokens[-1])
        case "source", [tuple() as subquery]:
            return "source", subquery
        case (("source" | "key" | "columns") as clause, _):
            return clause, tuple(parts)
        case (("once" | "symmetric" | "mark") as clause, _):
            return clause, True
        case clause, [only] if clause in _WITH_ONE_VALUE:
            return clause, only
    return tuple(parts)


def _clauses(pairs: Sequence[tuple[str, Any]], where: Token) -> dict[str, Any]:
    clauses: dict[str, Any] = {}
    for name, value in pairs:
        if name in clauses:
            raise where.error(f"{_KEYWORDS.get(name, name.upper())} is given twice. Give it once.")
        clauses[name] = value
    return clauses


def lag_of(mark: Sequence[Token]) -> int:
    """Steps into the past, from the tokens of `@-1`."""
    steps = _number(mark[-1])
    if not isinstance(steps, int) or steps > MAX_LAG:
        raise mark[-1].error(f"A lag is a whole number of steps, at most {MAX_LAG}, as in @-1.")
    return steps if mark[1].text == "-" else -steps


def _number(token: Token) -> int | float:
    text = token.text.replace("_", "")
    if len(text) > 40 or not math.isfinite(float(text)):
        raise token.error("This number is too large.")
    return int(text) if text.isdigit() else float(text)


def level_of(tokens: Sequence[Token]) -> Level:
    last = tokens[-1]
    if last.kind == "number":
        return -_number(last) if tokens[0].text == "-" else _number(last)
    return {"TRUE": True, "FALSE": False}.get(last.keyword, last.value)


def _peers(parts: Sequence[Any]) -> PeerCondition:
    if len(parts) == 1:
        return PeerCondition(parts[0].keyword)
    *words, amount = parts
    value = _share(amount)
    is_share = len(amount) > 1 or value.denominator > 1
    if is_share and value > 1:
        raise amount[0].error(f"{spell(amount)} is neither a whole number of peers nor a share up to 100%.")
    relation: Any = " ".join(word.keyword for word in words)
    return PeerCondition(relation, value, is_share)


def _share(amount: Sequence[Token]) -> Fraction:
    numbers = [Fraction(str(_number(token))) for token in amount if token.kind == "number"]
    if numbers[1:] == [0]:
        raise amount[0].error(f"{spell(amount)} divides by zero.")
    return numbers[0] / math.prod(numbers[1:]) / (100 if amount[-1].text == "%" else 1)


def _split(term: Term, shares: Sequence[tuple[Level, Sequence[Token]]]) -> MarkText:
    split = {level: _share(amount) for level, amount in shares}
    if len(split) < max(len(shares), 2):
        raise term.name.error("A split names two or more levels, each once: 'control' 50%, 'new' 50%.")
    total = sum(split.values(), Fraction(0))
    if abs(total - 1) > _ROUNDING or not all(split.values()):
        raise shares[0][1][0].error(
            f"The shares of a split are above 0 and sum to 100%. These sum to {float(total * 100):g}%."
        )
    exact = tuple((level, share / total) for level, share in split.items())
    return MarkText(term, {"randomized": True, "split": exact})


def _positive(token: Token, keyword: str) -> int | float:
    if not _number(token):
        raise token.error(f"{keyword} takes a number above 0.")
    return _number(token)


def _steps(token: Token) -> int:
    steps = _number(token)
    if not isinstance(steps, int) or not 0 < steps <= MAX_LAG:
        raise token.error(f"FOR takes a whole number of steps, from 1 to {MAX_LAG}.")
    return steps


def _question(
    responses: tuple[Sql, ...], treatments: list[TreatmentText], clauses: dict[str, Any], last: Token
) -> QuestionText:
    if not clauses.pop("mark", False):
        asked = ", ".join(map(spell, responses)), ", ".join(spell(each.operand) for each in treatments)
        raise last.error(f"A question has a ? after its treatment: {' <= '.join(asked)}?")
    if "versus" in clauses and "when" not in clauses:
        raise last.error("VERSUS names the reference for a WHEN ... PEERS TREATED clause. Add that clause.")
    if levels := clauses.pop("levels", None):
        if len(treatments) > 1 or treatments[0].levels:
            raise last.error("FROM and TO come once after each treatment, and not twice.")
        treatments = [treatments[0]._replace(levels=levels)]
    return QuestionText(responses, tuple(treatments), **clauses)

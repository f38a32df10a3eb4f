"""Model and question text as tokens that know where they stand, grouped into statements."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from causaldb.errors import ModelError

MAX_CHARACTERS = 2_000_000
MAX_NESTING = 32
DECLARATIONS = (
    *("ENTITY", "RELATIONSHIP", "ATTRIBUTE", "LATENT", "CATEGORY", "SEMANTICS", "UNORIENTED"),
    *("AMOUNT", "MISSING", "DATED", "EVENT", "RANDOMIZED"),
)

_MARKS = r"\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0eff\u3099\u309a"
"""Accents and vowel signs, which \\w leaves out."""
_WORD = rf"[^\W\d][\w{_MARKS}]*"
_TOKEN = re.compile(
    rf"""
      (?P<newline>\n)
    | (?P<blank>[^\S\n]+ | \ufeff | (?:--|\#)[^\n]* | /\*(?s:.*?)(?:\*/|\Z))
    | (?P<word>{_WORD})
    | (?P<number>(?:[0-9][0-9_]*(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<quoted>"(?:[^"\n]|"")*+")
    | (?P<string>'(?:[^'\n]|'')*+')
    | (?P<arrow><=|<-(?!-)|←|⇐)
    | (?P<open>[(\[])
    | (?P<close>[)\]])
    | (?P<sign>->|!=|<>|>=|.)
    """,
    re.VERBOSE,
)
_BRACE = re.compile(r'[{}]|"[^"\n]*"')
_CLAUSES = {"WHERE", "FROM", "KEY", "TIME", "EVERY", "SYMMETRIC", "AND", "OR", "WHEN", "THEN", "ELSE", "END"}
_CLAUSES |= {"WEIGHT", "DATED", "AT", "IF", "UNTIL", "UNLESS", "SINCE", "STABLE"}
_UNFINISHED = {"WHERE", "AND", "OR", "=", "<=", "<-", "←", "⇐"}


@dataclass(frozen=True, slots=True)
class Token:
    kind: str
    text: str
    start: int
    source: str = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self.text

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_name(self) -> bool:
        return self.kind in ("word", "quoted")

    @property
    def value(self) -> str:
        """The name or string, without its quotes."""
        if self.kind in ("quoted", "string"):
            return self.text[1:-1].replace(self.text[0] * 2, self.text[0])
        return self.text

    @property
    def folded(self) -> str:
        return self.value.casefold()

    @property
    def keyword(self) -> str:
        """The keyword or sign that this token would be. Quoted text is never one."""
        return self.text.upper()

    @property
    def line(self) -> int:
        return self.source.count("\n", 0, self.start) + 1

    def error(self, message: str, kind: type[ModelError] = ModelError) -> ModelError:
        column = self.start - self.source.rfind("\n", 0, self.start)
        return kind(message, line=self.line, column=column, source=self.source)


def quote(name: str) -> str:
    """A name as the language spells it."""
    return name if re.fullmatch(_WORD, name) else '"' + name.replace('"', '""') + '"'


def spell(tokens: Sequence[Token]) -> str:
    """The tokens as they were written, on one line and without comments."""
    return "".join(
        f" {token}" if at and tokens[at - 1].end != token.start else token.text
        for at, token in enumerate(tokens)
    )


def tokenize(text: str) -> Iterator[Token]:
    """Tokens with balanced brackets. Line ends are kept only outside brackets; `{ ... }` is one token."""
    if not isinstance(text, str):
        raise ModelError(f"Expected text, not {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise ModelError(f"The text has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}.")
    opened: list[Token] = []
    at = 0
    while match := _TOKEN.match(text, at):
        token = Token(str(match.lastgroup), match.group(), at, text)
        if token.text == "{":
            token = _braces(token)
        elif token.text in ("'", '"'):
            raise token.error("This quote is not closed on its line.")
        elif token.text == '""':
            raise token.error("A name cannot be empty.")
        elif token.kind == "open":
            opened.append(token)
            if len(opened) > MAX_NESTING:
                raise token.error(f"Brackets nest more than {MAX_NESTING} deep.")
        elif token.kind == "close":
            if not opened:
                raise token.error(f"This {token} closes no bracket.")
            if (bracket := opened.pop()).text + token.text not in ("()", "[]"):
                raise bracket.error(f"This {bracket} is closed by a {token}, on line {token.line}.")
        at = token.end
        if token.kind != "blank" and not (token.kind == "newline" and opened):
            yield token
    if opened:
        raise opened[-1].error(f"This {opened[-1]} is never closed.")


def _braces(first: Token) -> Token:
    depth = 0
    for match in _BRACE.finditer(first.source, first.start):
        depth += {"{": 1, "}": -1}.get(match.group(), 0)
        if depth > MAX_NESTING:
            raise first.error(f"Brackets nest more than {MAX_NESTING} deep.")
        if depth == 0:
            return Token("braces", first.source[first.start : match.end()], first.start, first.source)
    raise first.error("This { is never closed.")


def statements(text: str) -> list[list[Token]]:
    """The tokens of each statement."""
    lines: list[list[Token]] = [[]]
    for token in tokenize(text):
        if token.kind == "newline" or token.text == ";":
            lines.append([])
        else:
            lines[-1].append(token)
    ended: list[list[Token]] = []
    for line in filter(None, lines):
        if ended and _continues(ended[-1], line):
            ended[-1] += line
        else:
            ended.append(line)
    return ended


def _continues(statement: Sequence[Token], line: Sequence[Token]) -> bool:
    last = statement[-1].keyword
    if last == "," or line[0].kind == "braces":
        return True
    if line[0].keyword == "DATED" and statement[0].keyword in ("ENTITY", "RELATIONSHIP"):
        return len(line) > 1 and line[1].is_name and "BY" not in (token.keyword for token in line[2:])
    if statement[0].keyword == "RANDOMIZED" and line[0].kind in ("string", "number"):
        return True
    return (line[0].keyword in _CLAUSES or last in _UNFINISHED) and not _opens_statement(line)


def is_declaration(tokens: Sequence[Token]) -> bool:
    """No word is reserved: `latent u` declares, and `latent <= u` is a rule."""
    second = tokens[1].kind if len(tokens) > 1 else None
    if (
        tokens[0].keyword == "UNORIENTED" and second == "open"
    ):  # Of all terms, only a path has a dot after it.
        return next((b.text for a, b in pairwise(tokens) if a.kind == "close"), None) == "."
    return tokens[0].keyword in DECLARATIONS and second in ("word", "quoted", "string", "number", None)


def _opens_statement(line: Sequence[Token]) -> bool:
    if is_declaration(line) or line[0].text == "[":
        return True
    end = term_end(line, 0)
    return end < len(line) and (line[end].kind == "arrow" or line[end].text == "=")


def term_end(tokens: Sequence[Token], start: int) -> int:
    """The position after `name`, `name[a, b]` or `name(a, b)@-1`, whose name is at `start`."""

    def at(position: int) -> Token:
        return tokens[position] if position < len(tokens) else Token("end", "", 0, "")

    end = start + 1
    if at(end).kind == "open":
        last = end + 1
        while at(last).is_name and at(last + 1).text == ",":
            last += 2
        if at(last).is_name and at(last + 1).kind == "close":
            end = last + 2
    if at(end).text == "@":
        number = end + 1 + (at(end + 1).text in ("-", "+"))
        if at(number).kind == "number":
            end = number + 1
    return end

"""Reads the text in which Tetrad and causal-learn save a graph, and Tetrad's files of background knowledge."""

import re
from dataclasses import dataclass, field

from causaldb.errors import GraphError
from causaldb.graph.classes import narrowest_kind
from causaldb.graph.dagitty import Statements
from causaldb.graph.edges import Pair

_LINKS = {"-->": "->", "<--": "<-", "---": "--", "<->": "<->", "o->": "@->", "<-o": "<-@", "o-o": "@-@"}
_LINKS |= {"o--": "@--", "--o": "--@"}
_EDGE = re.compile(r"(?:\d+\.\s+)?(.+?)\s+([-<o]-[->o])\s+(.+)")
# What may follow an edge: whether it is direct and visible in a pag, and its shares of the resamples.
_REMARKS = re.compile(r"((?:\s(?:dd|pd|nl|pl)\b)*)(?:\s\[.*)?$")
_SECTIONS = ("addtemporal", "forbiddirect", "requiredirect", "forbiddengroup", "requiredgroup")


def read(text: str) -> Statements:
    said, section, is_pag = Statements(), "", False
    known: set[str] = set()
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.endswith(":"):
            section = line
        elif line and section == "Graph Nodes:":
            between = next((sign for sign in ";," if sign in line), None)  # Early versions use spaces.
            for name in filter(None, map(str.strip, line.split(between))):
                if hidden := re.fullmatch(r"\((.+)\)", name):
                    said.roles["latent"].add(name := hidden[1])
                said.nodes.append(name)
                known.add(name)
        elif line and section == "Graph Edges:":
            if not (edge := _EDGE.fullmatch(" ".join(line.split()))):
                raise GraphError("Expected an edge such as 1. a --> b.", line=number, column=1, source=text)
            remarks = _REMARKS.search(edge[3])
            assert remarks, "the pattern matches the empty end of any text"
            a, b = edge[1], edge[3] if edge[3] in known else edge[3][: remarks.start()]
            if unknown := sorted({a, b} - known):
                raise GraphError(
                    f"{unknown[0]} is not under Graph Nodes.", line=number, column=1, source=text
                )
            is_pag |= bool(remarks[1]) and edge[3] not in known
            said.edges.append((a, _LINKS[edge[2]], b))
        elif line and "triples" in section.lower():
            raise GraphError(
                f"A graph here has no mark for {section.split('(')[0].strip(' :').lower()}, such as {line}. "
                "Settle their edges, and delete the section.",
                line=number,
            )
    said.kind = "pag" if is_pag else narrowest_kind(said.edges)
    return said


@dataclass
class Background:
    """What a knowledge file says. A name may hold `*`, which stands for any text."""

    tiers: list[list[str]] = field(default_factory=list)
    required: list[Pair] = field(default_factory=list)
    forbidden: list[Pair] = field(default_factory=list)


def is_knowledge(text: str) -> bool:
    return re.match(r"\s*/knowledge\b", text, re.IGNORECASE) is not None


def read_knowledge(text: str) -> Background:
    if not is_knowledge(text):
        raise GraphError("A file of background knowledge starts with the line /knowledge, as Tetrad's do.")
    said, section = Background(), ""
    tiers: dict[int, list[str]] = {}
    flags: dict[int, str] = {}
    causes: list[str] = []
    for number, words in enumerate(map(str.split, text.split("\n")), 1):
        if not words or words[0].startswith(("/", "#")):
            continue
        pairs = said.forbidden if section.startswith("forbid") else said.required
        if len(words) == 1 and words[0].lower() in _SECTIONS and not causes:
            section = words[0].lower()
        elif section == "addtemporal" and (tier := re.fullmatch(r"(\d{1,9})([-*]*)", words[0])):
            tiers.setdefault(int(tier[1]), []).extend(words[1:])
            flags[int(tier[1])] = flags.get(int(tier[1]), "") + tier[2]
        elif section.endswith("direct") and len(words) == 2:
            pairs.append((words[0], words[1]))
        elif section.endswith("group"):  # A line of causes, and then a line of their effects.
            pairs += [(cause, effect) for cause in causes for effect in words]
            causes = [] if causes else words
        else:
            wanted = {
                "": f"one of {', '.join(_SECTIONS)}",
                "addtemporal": "a tier's number and its variables",
            }
            message = f"Expected {wanted.get(section, 'a cause and its effect')}."
            raise GraphError(message, line=number, column=1, source=text)
    if causes:
        raise GraphError(f"The group {' '.join(causes)} needs a second line, with its effects.")
    said.tiers = [tiers[number] for number in sorted(tiers)]
    for at, number in enumerate(sorted(tiers)):
        barred = tiers[number] if "*" in flags[number] else []
        if "-" in flags[number]:  # The tier can cause only the next.
            barred = barred + [name for later in said.tiers[at + 2 :] for name in later]
        said.forbidden += [(cause, effect) for cause in tiers[number] for effect in barred]
    return said

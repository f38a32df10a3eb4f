"""Reads the structure of a Bayesian network from its interchange format, BIF. Probabilities are passed over."""

import re

from causaldb.errors import GraphError
from causaldb.graph.dagitty import Statements

_TOKEN = re.compile(r'//[^\n]*|/\*.*?\*/|("[^"]*"|[{}()]|[^\s{}(),|"]+)', re.DOTALL)


def read(text: str) -> Statements:
    said, depth, start = Statements(), 0, 0
    header: list[str] = []
    families: dict[str, list[str]] = {}

    def error(message: str) -> GraphError:
        return GraphError(message, line=text.count("\n", 0, start) + 1, column=1, source=text)

    for token in _TOKEN.finditer(text):
        if token[1] == "{" and not depth:
            match [word.strip('"') for word in header]:
                case ["network", *_]:
                    pass
                case ["variable", name]:
                    said.nodes.append(name)
                case ["probability", "(", child, *parents, ")"]:
                    if families.setdefault(child, parents) is not parents:
                        raise error(f"{child} has two probability blocks.")
                case _:
                    raise error("Expected network, variable NAME or probability ( NAME | PARENTS ).")
            header = []
        elif token[1] and not depth:
            start = start if header else token.start()
            header.append(token[1])
        depth = max(0, depth + (token[1] == "{") - (token[1] == "}"))
    if depth or header:
        raise error("The BIF text ends inside this block.")
    said.edges = [(parent, "->", child) for child, parents in families.items() for parent in parents]
    if unknown := sorted(set(families).union(*families.values()).difference(said.nodes)):
        raise GraphError(f"{unknown[0]} is in a probability block, but is no variable of the BIF text.")
    if bare := [name for name in said.nodes if name not in families]:
        raise GraphError(f"{bare[0]} has no probability block, so the BIF text does not give its parents.")
    return said

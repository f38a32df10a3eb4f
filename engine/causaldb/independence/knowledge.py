"""What the user knows beforehand: edges that must or must not be there, and tiers in time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import combinations, product
from os import PathLike
from typing import TypeAlias

import numpy as np

from causaldb.errors import DataError, GraphError
from causaldb.files import Location, read_text
from causaldb.graph import Graph, dagitty, tetrad
from causaldb.graph.edges import Pair
from causaldb.independence.interface import Mask
from causaldb.independence.table import spelled

Edges: TypeAlias = str | Iterable[str | Sequence[str]]
"""Pairs of a cause and its effect, or text such as "a -> b ; a -- c", where `--` means both directions."""
Tiers: TypeAlias = Iterable[str | Iterable[str]]


@dataclass(frozen=True)
class Knowledge:
    required: frozenset[Pair] = frozenset()
    forbidden: frozenset[Pair] = frozenset()
    context: frozenset[str] = frozenset()
    later: frozenset[Pair] = frozenset()
    """The forbidden pairs that run against the tiers."""

    def masks(self, variables: Sequence[str]) -> tuple[Mask, Mask]:
        """The required and the forbidden edges among some variables, each as `mask[cause, effect]`."""
        number = {name: i for i, name in enumerate(variables)}
        masks = np.zeros((2, len(variables), len(variables)), dtype=bool)
        for mask, pairs in zip(masks, (self.required, self.forbidden), strict=True):
            for cause, effect in pairs:
                if cause in number and effect in number:
                    mask[number[cause], number[effect]] = True
        return masks[0], masks[1]


def knowledge(
    names: Sequence[str],
    required: Edges = (),
    forbidden: Edges = (),
    tiers: Tiers = (),
    file: Location | None = None,
    context: str | Iterable[str] = (),
) -> Knowledge:
    """Nothing causes a variable of an earlier tier, or a context. `file` says more, in Tetrad's format."""
    must, must_not, later = _pairs(required, names), _pairs(forbidden, names), _against(tiers, names)
    if file is not None:
        if not isinstance(file, str | PathLike):
            raise GraphError(f"`knowledge` is the name of a file in Tetrad's format, not {file!r}.")
        said = tetrad.read_knowledge(read_text(file, "knowledge file", GraphError))
        for pairs, more in ((must, said.required), (must_not, said.forbidden)):
            pairs.update(
                p for a, b in more for p in product(_matching(a, names), _matching(b, names)) if p[0] != p[1]
            )
        later |= _against(
            ([v for name in tier for v in _matching(name, names)] for tier in said.tiers), names
        )
    must_not |= later
    contexts = frozenset(spelled(context, names, "variable"))
    must_not.update((cause, effect) for cause, effect in product(names, contexts) if cause != effect)
    if must & must_not:
        cause, effect = min(must & must_not)
        raise GraphError(
            f"The edge {cause} -> {effect} is required, but also forbidden or against the tiers."
        )
    if must:
        Graph.of(directed=must)  # Refuses a cycle, and names it.
    return Knowledge(
        frozenset(must),
        frozenset(must_not | {(effect, cause) for cause, effect in must}),
        contexts,
        frozenset(later),
    )


def _against(tiers: Tiers, names: Sequence[str]) -> set[Pair]:
    if not isinstance(tiers, Iterable):
        raise GraphError(
            f'`tiers` is a list of lists of names, such as [["age"], ["job", "wage"]], not {tiers!r}.'
        )
    levels = [
        set(spelled(tier, names, "variable")) for tier in ([tiers] if isinstance(tiers, str) else tiers)
    ]
    backwards: set[Pair] = set()
    for earlier, later in combinations(levels, 2):
        if earlier & later:
            raise GraphError(f"{min(earlier & later)} is in two tiers. Put it in one.")
        backwards.update(product(later, earlier))
    return backwards


def _matching(pattern: str, names: Sequence[str]) -> list[str]:
    if "*" not in pattern or pattern in names:
        return spelled(pattern, names, "variable")
    matches = [name for name in names if fnmatchcase(name.casefold(), pattern.casefold())]
    if not matches:
        raise DataError(f"No variable matches {pattern}, in the knowledge file.")
    return matches


def _pairs(edges: Edges, names: Sequence[str]) -> set[Pair]:
    ends: list[str] = []
    for edge in [edges] if isinstance(edges, str) else edges:
        if isinstance(edge, str):
            said = dagitty.read(f"pdag {{ {edge} }}")  # Knowledge is no graph, so it may run both ways.
            joined = {end for a, link, b in said.edges for end in (a, b)}
            if not joined or joined != set(said.nodes) or any(len(link) > 2 for _, link, _ in said.edges):
                raise GraphError(
                    f'{edge!r} is not an edge. Write "a -> b", or a list of pairs: [("a", "b")].'
                )
            for a, link, b in said.edges:
                ends += {"->": (a, b), "<-": (b, a), "--": (a, b, b, a)}[link]
        elif isinstance(edge, tuple | list) and len(edge) == 2:
            ends += edge
        else:
            raise GraphError(f"An edge is a pair of a cause and its effect, not {edge!r}.")
    ends = spelled(ends, names, "variable")
    return set(zip(ends[::2], ends[1::2], strict=True))

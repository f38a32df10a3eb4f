"""What a learner found in one table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pyarrow as pa

from causaldb.discover.adjacency import Adjacency
from causaldb.discover.model_text import Origin, rules
from causaldb.discover.orientation import VStructure
from causaldb.discover.stability import Stability
from causaldb.display import DrawOptions, display
from causaldb.errors import Error, plural
from causaldb.graph import Graph, member
from causaldb.graph.edges import Pair
from causaldb.graph.pattern import Triple
from causaldb.model import Model
from causaldb.model.tokens import quote

if TYPE_CHECKING:
    from causaldb.discover.effects import PossibleEffects
    from causaldb.estimate.options import EffectOptions

EDGES = pa.schema({"a": pa.string(), "link": pa.string(), "b": pa.string(), "stability": pa.float64()})

_SHOWN = 10


class Separators(Mapping[Pair, tuple[str, ...]]):
    """The set that separated each pair, looked up in either order. Most pairs have one, so none is named early."""

    def __init__(self, names: Sequence[str], state: Adjacency) -> None:
        self._names, self._state = names, state
        self._number = {name: i for i, name in enumerate(names)}

    def __getitem__(self, pair: Pair) -> tuple[str, ...]:
        given = self._state.separator(*(self._number[name] for name in pair)) if len(pair) == 2 else None
        if given is None:
            raise KeyError(pair)
        return tuple(self._names[i] for i in given)

    def __iter__(self) -> Iterator[Pair]:
        return ((self._names[a], self._names[b]) for a, b in np.argwhere(np.triu(self._state.stage >= 0)))

    def __len__(self) -> int:
        return int((self._state.stage >= 0).sum()) // 2

    def __repr__(self) -> str:
        return f"<Separators of {plural(len(self), 'pair')}>"


@dataclass(frozen=True, repr=False)
class Discovery:
    """The `graph` learnt from one table, with the tests behind it."""

    graph: Graph
    unmended: Graph
    """The marks that FCI's tests gave, which may fit no MAG. For the other learners, the same as `graph`."""
    method: str
    tests: Mapping[int, int]
    """How many tests were asked, by the size of their conditioning set."""
    separators: Separators
    v_structures: tuple[VStructure, ...]
    conflicts: tuple[str, ...]
    """Where the tests contradicted each other or the knowledge, and what was done about it."""
    ambiguous: tuple[Triple, ...]
    """The unshielded triples that the tests call neither a v-structure nor none."""
    incompatible: tuple[Pair, ...]
    """Pairs that were shown to have no edge, though no set was found to separate them."""
    test: str = "oracle"
    rows: int | None = None
    left_out: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    stability: tuple[Stability, ...] = ()
    origin: Origin = field(default=Origin(), compare=False)

    @property
    def model_text(self) -> str:
        """One DAG that fits the graph, as rules to edit. A direction that was merely chosen is UNORIENTED."""
        return rules(member(self.graph), self.unmended, self.origin)

    @property
    def model(self) -> Model:
        """`model_text`, parsed."""
        return Model.parse(self.model_text)

    def effect(self, question: str, **options: "Unpack[EffectOptions]") -> "PossibleEffects":
        """The effect under each DAG that fits, on the rows that the graph was learnt from.

        Parameters
        ----------
        question : str
            About two of the columns.
        **options
            Those of `Database.effect`.

        Returns
        -------
        PossibleEffects
            One `estimate` where the DAGs agree, and otherwise their `range`.

        Examples
        --------
        >>> import numpy as np
        >>> from causaldb import discover
        >>> a, b, e, f = np.random.default_rng(0).normal(size=(4, 1000))
        >>> learnt = discover.pc({"a": a, "b": b, "x": a + b + e, "y": 2 * (a + b + e) + f})
        >>> round(learnt.effect("y <= x?", estimator="regression").estimate)
        2
        """
        # Estimation is a large import that most searches never need.
        from causaldb.discover.effects import possible_effects

        if self.origin.data is None:
            raise Error(
                "This graph was learnt without rows. Connect its model to a table to ask for effects."
            )
        effects = possible_effects(self.graph, self.unmended, self.ambiguous, self.origin, question, options)
        doubt = (
            f"The tests conflicted in {len(self.conflicts):,} places, which the graph's `conflicts` lists."
        )
        return replace(effects, notes=(*effects.notes, doubt)) if self.conflicts else effects

    def tidy(self) -> pa.Table:
        """One row an edge. `stability` is the share of resamples that join its ends, if there were any.

        Returns
        -------
        pyarrow.Table
            With the columns ``a``, ``link``, ``b`` and ``stability``.
        """
        shares = {frozenset((edge.a, edge.b)): edge.adjacent for edge in self.stability}
        rows = [
            {"a": a, "link": link, "b": b, "stability": shares.get(frozenset((a, b)))}
            for a, link, b in self.graph.edges
        ]
        return pa.Table.from_pylist(rows, EDGES)

    def to_dict(self) -> dict[str, Any]:
        """Give the result as values that JSON can hold.

        Returns
        -------
        dict
        """
        return {
            "graph": str(self.graph),
            "edges": self.tidy().to_pylist(),
            "method": self.method,
            "test": self.test,
            "rows": self.rows,
            "tests": {str(order): count for order, count in self.tests.items()},
            "v_structures": [asdict(v_structure) for v_structure in self.v_structures],
            "conflicts": list(self.conflicts),
            "ambiguous": [list(triple) for triple in self.ambiguous],
            "incompatible": [list(pair) for pair in self.incompatible],
            "left_out": dict(self.left_out),
            "notes": list(self.notes),
            "stability": [asdict(edge) for edge in self.stability],
        }

    def summary(self) -> str:
        """List the edges and the conflicts, as ``print`` does.

        Returns
        -------
        str
        """
        rows = "" if self.rows is None else f" on {self.rows:,} rows"
        lines = [
            f"{self.method}: {len(self.graph.edges):,} edges among {len(self.graph.nodes):,} variables, "
            f"from {sum(self.tests.values()):,} tests ({self.test}){rows}"
        ]
        for edge in self.tidy().to_pylist():
            share = "" if edge["stability"] is None else f"   in {edge['stability']:.0%} of resamples"
            lines.append(f"  {quote(edge['a'])} {edge['link']} {quote(edge['b'])}{share}")
        lines += [f"Conflict: {conflict}" for conflict in self.conflicts[:_SHOWN]]
        if len(self.conflicts) > _SHOWN:
            lines.append(f"There are {len(self.conflicts) - _SHOWN:,} more conflicts.")
        return "\n".join([*lines, *self.notes])

    def plot(self, path: str | PathLike[str] | None = None, **options: Unpack[DrawOptions]) -> str:
        """The graph as `Graph.draw` draws it, with each edge's share of the resamples.

        Parameters
        ----------
        path
            A file to write it to as well, ending in .svg, .png or .pdf.
        **options
            See `DrawOptions`.

        Returns
        -------
        str
            SVG text.

        Examples
        --------
        >>> import numpy as np
        >>> from causaldb import discover
        >>> a, b, e = np.random.default_rng(0).normal(size=(3, 1000))
        >>> learnt = discover.pc({"a": a, "b": b, "x": a + b + e})
        >>> "<svg" in learnt.plot("learnt.svg", direction="right")
        True
        """
        return display().drawing(self, path, options)

    def _repr_html_(self) -> str | None:
        return display().html(self)

    def __repr__(self) -> str:
        return self.summary()

"""An effect under a learnt graph: one answer where its DAGs agree, else one for each set of parents that the
treatment may have (IDA; Maathuis, Kalisch and Bühlmann 2009)."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from causaldb.discover.model_text import Origin, rules
from causaldb.discover.pag_repair import changed_pairs
from causaldb.errors import Error, ModelError, NotIdentifiable
from causaldb.estimate import answer
from causaldb.estimate.result import Effect
from causaldb.graph import Graph, adjustment_set, member, possible_ancestors, possible_descendants
from causaldb.graph.equivalence import either_way
from causaldb.graph.pattern import Pattern, Triple
from causaldb.independence.table import as_source, open_backend, spelled
from causaldb.inference.intervals import bounds
from causaldb.model import Model, bind, parse_question
from causaldb.model.tokens import quote

MAX_ANSWERS = 64
_SHOWN = 8

_CAVEAT = "The graph was learnt from the same rows. The interval allows for no mistake in it."

Case = tuple[frozenset[str], Effect | None]
"""Some directions, as rules, and the answer under them."""


@dataclass(frozen=True, repr=False)
class PossibleEffects:
    """An effect under each way to direct the edges that the data or the model leave open.

    Attributes
    ----------
    range
        The least estimate and the greatest.
    effects
        Each `Effect`, by the treatment's parents in a graph or by the rules taken in a model. None stands for 0.
    settle
        The two directions of the dependency that matters most, as rules, each with the range that it would leave.
    is_whole
        Whether every way was answered.
    """

    question: str
    effects: Mapping[tuple[str, ...], Effect | None]
    """By the treatment's parents in a graph, or by the rules taken in a model. None where the treatment then causes
    nothing in the response: an effect of 0."""
    notes: tuple[str, ...] = (_CAVEAT,)
    settle: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The two directions of the dependency that matters most, as rules, each with the range that it would leave."""
    condition: str = "if the treatment's causes are"
    is_whole: bool = True
    """Whether every way to direct the edges was answered."""
    refused: frozenset[str] = frozenset()
    """The rules under which some way to direct the rest has no answer, so that their range is not all they leave."""

    @property
    def agreed(self) -> bool:
        """Whether every way to direct the edges gives one answer."""
        return self.is_whole and len(self.effects) == 1

    @property
    def range(self) -> tuple[float, float]:
        """The least estimate and the greatest."""
        estimates = list(map(_value, self.effects.values()))
        return min(estimates), max(estimates)

    @property
    def estimate(self) -> float | None:
        """None unless the class agrees."""
        return self.range[0] if self.agreed else None

    @property
    def ci(self) -> tuple[float, float]:
        """Spans the interval of every answer."""
        ends = [end for effect in self.effects.values() for end in (effect.ci if effect else (0.0,))]
        return min(ends), max(ends)

    def to_dict(self) -> dict[str, Any]:
        """Give the result as values that JSON can hold.

        Returns
        -------
        dict
        """
        effects = [
            {"parents": list(key), "effect": one and one.to_dict()} for key, one in self.effects.items()
        ]
        numbers = {"estimate": self.estimate, "range": list(self.range), "ci": bounds(self.ci)}
        return {
            "question": self.question,
            "agreed": self.agreed,
            **numbers,
            "effects": effects,
            "settle": {rule: list(ends) for rule, ends in self.settle.items()},
            "refused": sorted(self.refused & self.settle.keys()),
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        low, high = self.range
        head = f"{low:.4g}" if self.agreed else f"from {low:.4g} to {high:.4g}, as directions are left open"
        lines = [f"{self.question} {head} (95% interval {self.ci[0]:.4g} to {self.ci[1]:.4g})"]
        ranked = sorted(self.effects.items(), key=lambda item: _value(item[1]))
        for parents, effect in (
            () if self.agreed else ranked if len(ranked) <= _SHOWN else [ranked[0], ranked[-1]]
        ):
            shown = f"{effect.estimate:.4g}" if effect else "0, with no directed path"
            lines.append(f"  {self.condition} {', '.join(parents) or 'none'}: {shown}")
        lines += ["One direction would settle most. State whichever of these rules is true:"] * bool(
            self.settle
        )
        for rule, (low, high) in self.settle.items():
            left = f"{low:.4g}" + f" to {high:.4g}" * (high > low) + ", or no answer" * (rule in self.refused)
            lines.append(f"  {rule}   -- leaves {left}")
        return "\n".join([*lines, *self.notes])


def _value(effect: Effect | None) -> float:
    return effect.estimate if effect else 0.0


def most_settling(
    cases: Sequence[Case], choices: Iterable[tuple[str, str]]
) -> dict[str, tuple[float, float]]:
    """Of pairs of opposite rules, the one that leaves the narrowest range whichever of its two is true."""

    def ranges(choice: tuple[str, str]) -> dict[str, tuple[float, float]]:
        values = {rule: [_value(effect) for taken, effect in cases if rule in taken] for rule in choice}
        return {rule: (min(some), max(some)) for rule, some in values.items() if some}

    def widths(left: dict[str, tuple[float, float]]) -> list[float]:
        return sorted((high - low for low, high in left.values()), reverse=True)

    splits = [left for left in map(ranges, choices) if len(set(left.values())) == 2]
    return min(splits, key=widths, default={})


def possible_effects(
    graph: Graph,
    unmended: Graph,
    ambiguous: Iterable[Triple],
    origin: Origin,
    question: str,
    options: Mapping[str, Any],
) -> PossibleEffects:
    with open_backend(as_source(origin.data)) as backend, backend.workspace():

        def bound(dag: Graph) -> Model:
            return bind(Model.parse(rules(dag, dag, origin)), backend)

        asked = parse_question(question, bound(member(graph)))
        if asked.lag or asked.rules or asked.joint or asked.through:
            raise ModelError(
                "A graph of one table answers questions on two of its columns, without lags or aggregates."
            )
        treatment, response = spelled(
            [asked.treatment.name, asked.response.name], graph.nodes, "variable of the graph named"
        )
        _require_unmended(graph, unmended, treatment, response)
        # No way to settle a PAG's circles opens a directed path where none is possible.
        if graph.kind != "pag" or response in possible_descendants(unmended, treatment):
            _require_settled(unmended, ambiguous, treatment, response)
        effects = {
            dag.parents(treatment): answer(backend, bound(dag), question, **options)
            if response in dag.descendants(treatment)
            else None
            for dag in _cases(graph, treatment, response)
        }
    name = quote(treatment)
    choices = {v: (f"{name} <= {quote(v)}", f"{quote(v)} <= {name}") for v in graph.neighbours(treatment)}
    cases = [
        (frozenset(both[v not in key] for v, both in choices.items()), one) for key, one in effects.items()
    ]
    return PossibleEffects(
        question, dict(sorted(effects.items())), settle=most_settling(cases, choices.values())
    )


def _require_unmended(graph: Graph, unmended: Graph, treatment: str, response: str) -> None:
    """A mark that was changed to make a PAG is a guess, so none may decide whether a path is causal."""
    changed = changed_pairs(unmended, graph)
    for marks in (graph, unmended) if changed else ():
        between = possible_descendants(marks, treatment) & possible_ancestors(marks, response)
        for a, b in changed:
            if {a, b} <= between or (between and treatment in (a, b)):
                raise NotIdentifiable(
                    f"The tests conflict on the edge {a} - {b}, and the effect may turn on it. "
                    "Direct it with required= or tiers=, or edit the graph's model."
                )


def _require_settled(graph: Graph, ambiguous: Iterable[Triple], treatment: str, response: str) -> None:
    """The DAGs of a graph take a triple in doubt for no v-structure, so they could miss the true effect."""
    upstream = graph.closure((treatment, response), "<-", "--", "<-@", "@-@")
    for a, c, b in ambiguous:
        links = {graph.link(c, a), graph.link(c, b)}
        if c in upstream and "->" not in links and not links <= {"<-", "<->", "<-@"}:
            raise NotIdentifiable(
                f"The tests do not settle whether {a} - {c} - {b} is a v-structure, and the effect may turn on it. "
                "Direct one of these edges with required= or tiers=."
            )


def _cases(graph: Graph, treatment: str, response: str) -> list[Graph]:
    """A DAG for each effect that the class allows."""
    if response not in possible_descendants(graph, treatment):
        return [member(graph)]
    if graph.kind == "pag":
        adjustment_set(graph, treatment, response)  # Raises if hidden causes may confound the effect.
        return [member(graph)]
    parts = list(islice(_agreeing_parts(graph, treatment, response), MAX_ANSWERS + 1))
    if len(parts) > MAX_ANSWERS:
        raise Error(
            f"The edges at {treatment} can be directed in more than {MAX_ANSWERS} ways. "
            "Settle some with required= or tiers=."
        )
    return [member(part) for part in parts]


def _agreeing_parts(graph: Graph, treatment: str, response: str) -> Iterator[Graph]:
    """Splits the class at the treatment's open edges, until one set adjusts for all the DAGs of each part."""
    waiting = [graph]
    while waiting:
        part = waiting.pop()
        # Only an open edge that may start a causal path stands in the way of adjustment (Perković and others 2017).
        starts = (
            v
            for v in part.neighbours(treatment)
            if response in possible_descendants(part, v, avoiding=(treatment,))
        )
        other = next(starts, None) if response in possible_descendants(part, treatment) else None
        if other is None:
            yield part
        else:
            waiting += (half.graph("pdag") for half in either_way(Pattern.of(part), treatment, other))

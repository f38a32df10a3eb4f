"""A learnt graph as the text of a model."""

from dataclasses import dataclass, field
from itertools import count

from causaldb.graph import Graph
from causaldb.model.tokens import quote


@dataclass(frozen=True)
class Origin:
    """Where a graph was learnt."""

    data: object = field(default=None, repr=False)
    table: str | None = None
    columns: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()


def rules(dag: Graph, learnt: Graph, origin: Origin) -> str:
    """The rules of a graph chosen to fit `learnt`. An arrow that `learnt` does not settle so is UNORIENTED."""
    lines = [] if origin.table is None else [f"ENTITY {quote(origin.table)} FROM {quote(origin.table)}"]
    lines += [f"CATEGORY {quote(name)}" for name in origin.categories]
    taken = {name.casefold() for name in (*dag.nodes, *origin.columns)}
    free = (name for i in count(1) if (name := f"hidden{i}") not in taken)
    for a, link, b in dag.edges:
        known, cause, effect = learnt.link(a, b), quote(a), quote(b)
        said = f"say only {cause} {known} {effect}" if known else "show no edge"
        remark = "" if known == link != "--" else f"  -- a guess: the data {said}"
        if link == "<->":
            hidden = next(free)
            lines += [f"LATENT {hidden}{remark}", f"{cause} <= {hidden}", f"{effect} <= {hidden}"]
        else:
            lines.append(f"{'UNORIENTED ' * bool(remark)}{effect} <= {cause}{remark}")
    return "".join(f"{line}\n" for line in lines)

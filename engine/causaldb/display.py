"""What a value needs in order to show itself. `report` knows every value, so no value may know `report`.

The package's `__init__` says how to load the one that does the showing, and nothing is loaded until it is needed.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypedDict

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from causaldb.files import Location


class DrawOptions(TypedDict, total=False):
    """The options of every ``draw``.

    Attributes
    ----------
    layout
        "auto", "layered", "force", "circular" or "positions".
    direction
        "auto", "down" or "right", for layers.
    treatment, outcome, adjusted
        Nodes to mark, in place of the graph's own marks.
    group
        Box the treatments together, and the outcomes.
    pin
        ``{node: (x, y)}``. Forces place the other nodes.
    around, hops
        Only the nodes within `hops` edges of those in `around`. By default, within one.
    """

    layout: str
    direction: str
    treatment: str | Iterable[str] | None
    outcome: str | Iterable[str] | None
    adjusted: str | Iterable[str] | None
    group: bool
    pin: Mapping[str, tuple[float, float]] | None
    around: str | Iterable[str] | None
    hops: int


class Display(Protocol):
    def summary(self, value: Any) -> str: ...

    def page(self, value: Any, path: "Location | None") -> str: ...

    def figure(self, value: Any, kind: str) -> "Figure": ...

    def drawing(
        self, value: Any, path: "Location | None", options: DrawOptions, question: str | None = None
    ) -> str: ...

    def svg(self, value: Any) -> str | None:
        """For a notebook, as is `html`. None leaves it to show plain text."""

    def html(self, value: Any) -> str | None: ...


_load: Callable[[], Display]


def provide(load: Callable[[], Display]) -> None:
    global _load
    _load = load


def display() -> Display:
    return _load()

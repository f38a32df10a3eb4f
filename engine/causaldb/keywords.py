"""The keyword options of `connect`, `check` and `discover`, typed without loading what takes them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypedDict

from causaldb.estimate.options import EffectOptions
from causaldb.files import Location

if TYPE_CHECKING:
    from causaldb.independence.knowledge import Edges, Tiers


class SourceOptions(TypedDict, total=False):
    memory_limit: str | int | None
    threads: int | None
    spill: Location | None
    progress: bool | None
    encoding: str | None
    confined: bool


class _TestOptions(TypedDict, total=False):
    alpha: float
    min_effect: float
    required: "Edges | None"
    forbidden: "Edges | None"
    tiers: "Tiers | None"
    knowledge: Location | None
    context: str | Iterable[str] | None


class CheckOptions(_TestOptions, EffectOptions, total=False):
    hops: int | None
    units: int | None


class DiscoverOptions(_TestOptions, total=False):
    lags: int | None
    method: str
    cyclic: bool
    fresh: bool
    attributes: str | Iterable[str] | None
    depth: int | None
    test: str
    units: int
    random_state: int
    progress: bool | None

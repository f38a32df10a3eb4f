"""A unit table's columns -> numbers for a model: scaled, missing values filled and flagged, labels as indicators."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha1
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaldb.compiler.embedding import Feature
from causaldb.errors import DataError
from causaldb.frames.frame import LARGEST, RARE_LABEL_ROWS, Floats, floats
from causaldb.learn.basis import Term, lines
from causaldb.model.time_units import SECONDS

Form = Literal["value", "log", "missing", "zero", "label", "weekday", "hour"]

MAX_LABELS = 400
"""A confounder with more is adjusted for by comparing within each label."""
_PREDICTING_LABELS = 100
"""Any other cause keeps this many of its commonest."""
_SPARSE_LABELS = 50
_CYCLES: dict[Form, tuple[int, int]] = {"weekday": (SECONDS["DAY"], 7), "hour": (SECONDS["HOUR"], 24)}
_WILD = 10
"""An input that spreads this many times as widely as its capped copy only marks its far values."""


@dataclass(frozen=True)
class Input:
    column: str
    name: str
    form: Form
    core: bool
    """Always in the model, and not only where the data call for it."""
    centre: float = 0.0
    scale: float = 1.0
    label: object = None
    bounds: tuple[float, float] | None = None

    @property
    def is_continuous(self) -> bool:
        return self.form in ("value", "log")


def encoding(sample: pa.RecordBatch, features: Mapping[str, Feature], units: int) -> tuple[Input, ...]:
    """`units` is the number of treated units. With few, causes of the response alone must earn their place."""
    spare = units >= 15 * len(features)
    found: dict[bytes, Input] = {}
    for column, feature in features.items():
        core = feature.form != "detail" and (spare or feature.covariate.role != "predictor")
        candidates = tuple(_inputs(sample, column, feature, core))
        for candidate, values in zip(candidates, encode(sample, candidates, compact=True), strict=True):
            if values.min() < values.max():
                found.setdefault(sha1(values.data).digest(), candidate)
    return tuple(found.values())


def with_extras(
    sample: pa.RecordBatch, inputs: tuple[Input, ...], features: Mapping[str, Feature]
) -> tuple[Input, ...]:
    """Adds, for a model to take if it needs them, the weekday and hour of each time, and a capped copy of each
    input whose scale is set by a few far values, such as 9999 for "unknown"."""
    extras: list[Input] = []
    for each in inputs:
        if each.form == "value":
            extras += [*_cycles(sample, each, features[each.column]), *_capped(sample, each)]
    return (*inputs, *extras)


def core_terms(inputs: Sequence[Input], first: int = 0) -> list[Term]:
    """A line in each input that every model holds. Their places are counted from `first`."""
    return lines(at for at, each in enumerate(inputs, first) if each.core)


def wild(inputs: Sequence[Input], first: int = 0) -> list[int]:
    """The places, counted from `first`, of the inputs that only mark their far values."""
    capped = {each.column: each.scale for each in inputs if each.bounds}
    return [
        at
        for at, each in enumerate(inputs, first)
        if each.form == "value" and _WILD * capped.get(each.column, np.inf) < each.scale
    ]


def times(inputs: Sequence[Input], columns: Container[str], first: int = 0) -> list[int]:
    """The places, counted from `first`, of the inputs that are these columns as they stand."""
    numbered = enumerate(inputs, first)
    return [
        at for at, each in numbered if each.column in columns and each.form == "value" and not each.bounds
    ]


def encode(batch: pa.RecordBatch, inputs: tuple[Input, ...], compact: bool = False) -> list[Floats]:
    """If `compact`, the indicators of a column with many labels take a byte a row, and a design holds them sparsely."""
    labels: dict[str, list[object]] = {}
    for each in inputs:
        if each.form == "label":
            labels.setdefault(each.column, []).append(each.label)
    indicators = {}
    for column, values in labels.items():
        index = pc.index_in(batch.column(column), pa.array(values, batch.column(column).type))
        places, is_small = index.fill_null(-1).to_numpy(), compact and len(values) >= _SPARSE_LABELS
        rows = np.zeros((len(values) + 1, len(batch)), np.uint8 if is_small else np.float64)
        rows[places, np.arange(len(batch))] = 1
        indicators[column] = iter(rows)
    return [
        next(indicators[each.column])
        if each.form == "label"
        else _number(finite(batch, each.column, each.name), each)
        for each in inputs
    ]


def finite(batch: pa.RecordBatch, column: str, name: str) -> Floats:
    values = floats(batch, column)
    if (np.abs(values) > LARGEST).any():
        problem = "infinite values" if np.isinf(values).any() else f"values beyond {LARGEST:g}"
        raise DataError(
            f"{name} has {problem}. Make them NULL, cap or rescale them, with ATTRIBUTE.", column=name
        )
    return values


def distinguishable(values: Floats, name: str) -> Floats:
    """The known values of a sample, unless their differences are lost in double precision."""
    known = values[~np.isnan(values)]
    if len(known) and (0 < np.ptp(known) < 1 / LARGEST or abs(known[0]) > max(2**53, 1e9 * np.ptp(known))):
        raise DataError(
            f"{name} varies too little around {known[0]:g} to be computed with. Subtract a constant from it, or "
            "rescale it, with ATTRIBUTE.",
            column=name,
        )
    return known


def _inputs(sample: pa.RecordBatch, column: str, feature: Feature, core: bool) -> Iterator[Input]:
    if feature.form == "label":
        counts = sorted(
            pc.value_counts(sample.column(column)).to_pylist(), key=lambda c: (-c["counts"], str(c["values"]))
        )
        most, fewest = (
            (MAX_LABELS + 1, 1) if feature.covariate.role == "confounder" else (_PREDICTING_LABELS, 10)
        )
        for count in (count for count in counts[1:most] if count["counts"] >= fewest):
            shown = count["values"] if count["counts"] >= RARE_LABEL_ROWS else "a rare label"
            yield Input(column, f"{feature.name} = {shown}", "label", core, label=count["values"])
        return
    values = finite(sample, column, feature.name)
    known = distinguishable(values, feature.name)
    if len(known) < len(values):
        yield Input(column, f"{feature.name} is missing", "missing", core)
    # A mean of equal values differs from them by rounding, which is no variation.
    if not len(known) or np.ptp(known) <= 1e-12 * np.abs(known).max() * (feature.form != "number"):
        return
    if feature.form == "size":
        logs = np.log1p(known)
        yield Input(column, f"log {feature.name}", "log", core, float(logs.mean()), float(logs.std()))
        yield Input(column, f"{feature.name} is zero", "zero", core)
    yield Input(
        column,
        feature.name,
        "value",
        core and feature.form != "size",
        float(known.mean()),
        float(known.std()),
    )


def _cycles(sample: pa.RecordBatch, each: Input, feature: Feature) -> Iterator[Input]:
    attribute = feature.covariate.attribute
    if feature.form == "number" and attribute and attribute.kind == "time":
        for form, (_, length) in _CYCLES.items():
            cycle = Input(each.column, each.name, form, core=False, centre=length / 2, scale=length / 4)
            if np.ptp(_number(floats(sample, each.column), cycle)):
                yield cycle


def _capped(sample: pa.RecordBatch, each: Input) -> Iterator[Input]:
    values = floats(sample, each.column)
    known = values[~np.isnan(values)]
    low, high = np.quantile(known[:: 1 + len(known) // 4000], [0.05, 0.95], method="lower")
    bounds = (float(1.5 * low - high / 2), float(1.5 * high - low / 2))
    capped = np.clip(known, *bounds)
    if low < high and capped.std() < each.scale / 2:
        centre, scale = float(capped.mean()), float(capped.std())
        yield replace(
            each, core=each.core and _WILD * scale < each.scale, centre=centre, scale=scale, bounds=bounds
        )


def _number(values: Floats, each: Input) -> Floats:
    if each.form == "missing":
        return np.isnan(values).astype(np.float64)
    if each.form == "zero":
        return np.asarray(values == 0, np.float64)
    if each.form in _CYCLES:
        seconds, length = _CYCLES[each.form]
        values = values // seconds % length
    if each.bounds:
        values = np.clip(values, *each.bounds)
    scaled: Floats = (np.log1p(values) if each.form == "log" else values) - each.centre
    scaled *= 1 / each.scale
    # Both ignore NaN, and are far quicker than a mask where many are missing.
    return np.fmax(scaled, 0.0) + np.fmin(scaled, 0.0) if np.isnan(scaled.sum()) else scaled

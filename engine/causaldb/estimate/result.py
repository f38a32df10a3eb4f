"""The answer to a question."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from causaldb.display import display
from causaldb.errors import Error, plural
from causaldb.estimate.diagnostics.balance import Balance
from causaldb.estimate.diagnostics.flow import Flow
from causaldb.estimate.diagnostics.overlap import Overlap
from causaldb.estimate.findings import Findings
from causaldb.inference.intervals import Estimate, bounds
from causaldb.plan.plan import Plan

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PARTS = ("isolated", "relational", "overall")
MEANS = ("treated", "control", "ratio")
_COUNTS = {"treated": "treated_count", "control": "control_count"} | {
    name: name for name in ("treated_events", "control_events")
}
TIDY = pa.schema(
    [("term", pa.string()), ("group", pa.string())]
    + [(name, pa.float64()) for name in ("estimate", "std_error", "ci_low", "ci_high", "p_value", "naive")]
    + [("units", pa.int64())]
    + [(mean + end, pa.float64()) for mean in MEANS for end in ("", "_std_error", "_ci_low", "_ci_high")]
    + [(name, pa.int64()) for name in _COUNTS.values()]
)
_POINT = ["at", "estimate", "std_error", "ci_low", "ci_high", "band_low", "band_high", "treated", "control"]
CURVE = pa.schema(dict.fromkeys(_POINT, pa.float64()))
GROUP_CURVES = CURVE.append(pa.field("group", pa.string()))


@dataclass(frozen=True, repr=False)
class Diagnostics:
    """How far an estimate can be trusted.

    Attributes
    ----------
    overlap
        The range and histograms of the propensities. None for a continuous treatment.
    effective_sample_size
        The number of equally weighted rows that would be as precise as these.
    driving_units
        How many equal treated units, or clusters, would spread the variance as evenly.
    clustered_by
        The groupings that the interval allows for.
    balance
        Each covariate's standardised difference, before and after weighting.
    missing_outcomes, missing_covariates
        Counts by arm.
    robustness
        The share of what is left of both the treatment and the response that an unrecorded confounder would have to
        explain to erase the effect (Cinelli and Hazlett, 2020). None but for an adjustment.
    """

    treated_units: int
    overlap: Overlap | None
    effective_sample_size: float | None
    driving_units: float
    clustered_by: tuple[str, ...]
    balance: Mapping[str, Balance]
    missing_outcomes: Mapping[str, int]
    missing_covariates: Mapping[str, Mapping[str, int]]
    robustness: float | None

    def __repr__(self) -> str:
        facts = [f"{plural(self.treated_units, 'unit')} carrying the treatment"]
        if self.overlap:
            facts.append(f"propensities {self.overlap.lowest:.3g} to {self.overlap.highest:.3g}")
        if self.effective_sample_size is not None:
            facts.append(f"effective sample size {self.effective_sample_size:,.0f}")
        if self.balance:
            largest = max(abs(each.after) for each in self.balance.values())
            facts.append(f"largest weighted imbalance {largest:.2g}")
        if self.clustered_by:
            facts.append(f"clustered by {' and '.join(self.clustered_by)}")
        if self.robustness is not None:
            facts.append(f"robustness {self.robustness:.2g}")
        return f"<Diagnostics of {', '.join(facts)}>"


@dataclass(frozen=True, kw_only=True, repr=False)
class Effect(Estimate, Findings):
    """The answer to a question: an `Estimate`, with its parts, its reasoning and its diagnostics.

    Attributes
    ----------
    estimate, std_error, ci, p_value
        Treated less control, in the response's units.
    treated, control
        The mean response on each side of the contrast, each an `Estimate`. A slope has neither.
    ratio
        Treated over control. None if the response can be negative, or the control mean cannot be told from zero.
    isolated, relational
        With peers: the parts due to a unit's own treatment and to theirs.
    direct, indirect
        With THROUGH: the natural direct effect, and the rest.
    restricted_mean
        For an event: the difference in the time spent without it.
    curve
        None, or an Arrow table with a row for each dose, step or time. Its band holds at all of them at once.
    groups, groups_p_value, unanswered
        With BY: an effect for each group, the test that they are equal, and why any group was refused.
    naive
        The unadjusted difference in means, or slope.
    units, counts, flow, left_out
        The response units, the treated items by arm, and the account of those that were left out.
    route, plan
        The identification strategy, and the `Plan`.
    donors, bandwidth, pretrend_p_value, heaping_p_value
        What a panel or a threshold also finds.
    diagnostics, notes
        Overlap, balance, clustering and robustness; and what a reader should know, gravest first.
    sql, statements
        The unit table's query, and those that the estimate was made from.

    Examples
    --------
    >>> import causaldb
    >>> db = causaldb.connect("shop")
    >>> result = db.effect("Returned[U] <= Variant[U] FROM 'control' TO 'redesign'?")
    >>> result.counts["control"], round(result.control.estimate, 1)
    (8016, 0.4)
    """

    plan: Plan = field(compare=False)
    estimator: str
    target: str
    contrast: str
    """Such as "from 2 to 3". Empty for a yes or a no."""
    naive: float
    units: int
    treated: Estimate | None
    control: Estimate | None
    ratio: Estimate | None
    counts: Mapping[str, int] | None
    """The items that carry the treatment, by observed arm, and the events in each for a yes/no response."""
    isolated: Estimate | None
    relational: Estimate | None
    further: Mapping[str, Estimate]
    """Any other estimates that the question asks for, by name."""
    curve: pa.Table | None = field(compare=False)
    covariances: Mapping[str, Sequence[float]] = field(compare=False)
    curve_covariances: Sequence[Sequence[float]] = field(compare=False)
    group_covariances: Sequence[Sequence[float]] = field(default=(), compare=False)
    unlinked: int
    """Rows that no treated unit reaches, whose effect is zero."""
    left_out: Mapping[str, Mapping[str, int]]
    flow: Flow
    diagnostics: Diagnostics
    notes: tuple[str, ...] = ()
    """In order of how far each could move the answer."""
    peer_curve: tuple[tuple[float, float, float], ...] = ()
    """From the outcome model: a share of treated peers, then an untreated and a treated unit's outcome there."""
    at_risk: tuple[tuple[float, int, int], ...] = ()
    """For an event: a time, then the treated and the control units that were still followed at it."""
    groups: Mapping[Any, "Effect"] = field(default_factory=dict)
    unanswered: Mapping[Any, str] = field(default_factory=dict)
    """The groups that the data cannot answer for, and why."""
    small_groups: frozenset[Any] = frozenset()
    rare_labels: tuple[Any, ...] = ()
    """Those of the groups, and of the labels in sets of rows, that so few rows hold that a report pools them."""
    groups_p_value: float | None = None
    """Of the hypothesis that all the groups have one effect."""
    group: str = ""
    """Of one of `groups`: which it is, such as "Blind = Single"."""
    write_sql: Callable[[], str] = field(default=str, compare=False)
    write_statements: Callable[[], Mapping[str, str]] = field(default=dict, compare=False)

    @cached_property
    def sql(self) -> str:
        """The unit table's. It is written when first asked for, which for a large model takes a moment."""
        return self.write_sql()

    @cached_property
    def statements(self) -> Mapping[str, str]:
        """The queries on the user's tables that the estimate was made from, by what their rows are."""
        return self.write_statements()

    @property
    def question(self) -> str:
        """The question, as text."""
        return str(self.plan.question)

    @property
    def overall(self) -> Estimate:
        """The effect alone, as a plain `Estimate`."""
        return Estimate(**{each.name: getattr(self, each.name) for each in fields(Estimate)})

    @property
    def restricted_mean(self) -> Estimate | None:
        """For an event: the difference in the time spent without it, up to the horizon."""
        return self.further.get("restricted_mean")

    @property
    def route(self) -> str:
        """The identification strategy."""
        return self.plan.route

    @property
    def direct(self) -> Estimate | None:
        """With THROUGH: the natural direct effect, Y(1, M(0)) - Y(0, M(0))."""
        return self.further.get("direct")

    @property
    def indirect(self) -> Estimate | None:
        """The rest of the effect, which passes through the mediators."""
        return self.further.get("indirect")

    @property
    def is_split(self) -> bool:
        """Whether peers bear on the response, and their part can be told from that of the unit's own treatment."""
        return self.relational is not None and bool(self.relational.estimate or self.relational.std_error)

    def summary(self) -> str:
        """Describe the answer, as ``print`` does.

        Returns
        -------
        str
        """
        return display().summary(self)

    def report(self, path: str | PathLike[str] | None = None) -> str:
        """Make one self-contained HTML page, which holds no row and no key.

        Parameters
        ----------
        path
            A file to write it to as well, ending in .html.

        Returns
        -------
        str
            The page.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("shop")
        >>> page = db.effect("Returned[U] <= Variant[U] FROM 'control' TO 'redesign'?").report("returned.html")
        """
        return display().page(self, path)

    def plot(self, kind: str = "effect") -> "Figure":
        """Draw one figure.

        Parameters
        ----------
        kind
            "effect", "curve", "risks", "timeline", "paths", "donors", "bins", "overlap", "balance", "peers" or
            "sensitivity". One that the result lacks raises an `Error` that lists those it has.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("shop")
        >>> result = db.effect("Returned[U] <= Variant[U] FROM 'control' TO 'redesign'?")
        >>> result.plot("effect").savefig("effect.svg")
        """
        return display().figure(self, kind)

    def _repr_html_(self) -> str | None:
        return display().html(self)

    def tidy(self) -> pa.Table:
        """Tabulate the estimates.

        Returns
        -------
        pyarrow.Table
            A row for the effect, for its parts where peers matter, and for those of each group.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("shop")
        >>> result = db.effect("Returned[U] <= Variant[U] FROM 'control' TO 'redesign'?")
        >>> result.tidy().column_names[:6]
        ['term', 'group', 'estimate', 'std_error', 'ci_low', 'ci_high']
        """
        rows = [
            {**row, "group": None if effect is self else group_name(group), "units": effect.units}
            for group, effect in [(None, self), *self.groups.items()]
            for row in effect._rows()
        ]
        return pa.Table.from_pylist(rows, TIDY)

    def vcov(self, of: Literal["effect", "curve", "groups"] = "effect") -> pa.Table:
        """Give the covariance of some of the estimates.

        Parameters
        ----------
        of
            "effect" for the effect, its parts and its means; "curve" for the effects at the points of `curve`; or
            "groups" for those in the groups of BY.

        Returns
        -------
        pyarrow.Table
            A ``term`` column, and a column for each term.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("shop")
        >>> result = db.effect("Returned[U] <= Variant[U] FROM 'control' TO 'redesign'?")
        >>> result.vcov()["term"].to_pylist()
        ['overall', 'treated', 'control', 'ratio']
        """
        points = [] if self.curve is None else [f"{at:.15g}" for at in self.curve["at"].to_pylist()]
        tables = {
            "effect": (list(self.covariances), list(self.covariances.values())),
            "curve": (points, self.curve_covariances),
            "groups": (list(map(group_name, self.groups)), self.group_covariances),
        }
        held = [name for name, (terms, _) in tables.items() if terms]
        if of not in held:
            raise Error(
                f"This result has no covariance of {of!r}. It has that of {' and of '.join(map(repr, held))}."
            )
        terms, columns = tables[of]
        return pa.table([terms, *columns], ["term", *terms])

    def to_dict(self) -> dict[str, Any]:
        """Give the whole result as values that JSON can hold.

        Returns
        -------
        dict
            What ``--json`` prints.
        """
        parts = {name: getattr(self, name) for name in (*PARTS, *MEANS)} | dict(self.further)
        return {
            "question": self.question,
            "estimator": self.estimator,
            "route": self.route,
            "target": self.target,
            **super().to_dict(),
            "degrees_of_freedom": self.degrees_of_freedom,
            "naive": self.naive,
            "units": self.units,
            **{name: part and part.to_dict() for name, part in parts.items()},
            "counts": self.counts and dict(self.counts),
            "curve": None
            if self.curve is None
            else [dict(zip(row, bounds(row.values()), strict=True)) for row in self.curve.to_pylist()],
            "donors": self.donors and {group_name(key): weight for key, weight in self.donors.items()},
            **{name: getattr(self, name) for name in ("bandwidth", "pretrend_p_value", "heaping_p_value")},
            "groups": {group_name(group): effect.to_dict() for group, effect in self.groups.items()},
            "unanswered": {group_name(group): reason for group, reason in self.unanswered.items()},
            "groups_p_value": self.groups_p_value,
            "unlinked": self.unlinked,
            "left_out": {reason: dict(counts) for reason, counts in self.left_out.items()},
            "flow": _plain(asdict(self.flow)),
            "diagnostics": _plain(asdict(self.diagnostics)),
            "notes": list(self.notes),
            "plan": self.plan.to_dict(),
            "sql": self.sql,
        }

    def __str__(self) -> str:
        return self.summary()

    __repr__ = __str__

    def _rows(self) -> Iterator[dict[str, object]]:
        parts = {name: getattr(self, name) for name in ("overall", *PARTS[:2] * self.is_split)}
        for term, part in (parts | dict(self.further)).items():
            row = dict(
                zip(TIDY.names[2:7], (part.estimate, part.std_error, *part.ci, part.p_value), strict=True)
            )
            yield {"term": term, **row, **(self._sides() if term == "overall" else {})}

    def _sides(self) -> dict[str, object]:
        row: dict[str, object] = {_COUNTS[name]: count for name, count in (self.counts or {}).items()}
        for name in MEANS:
            if mean := getattr(self, name):
                numbers = (mean.estimate, mean.std_error, *mean.ci)
                row |= dict(zip(TIDY.names[TIDY.names.index(name) :], numbers, strict=False))
        return row | {"naive": self.naive}


def group_curves(effect: Effect) -> list[dict[str, object]]:
    """The points of an effect's curve, and of each group's."""
    named = [(None, effect), *((group_name(group), each) for group, each in effect.groups.items())]
    return [
        {**point, "group": name}
        for name, each in named
        if each.curve is not None
        for point in each.curve.to_pylist()
    ]


def group_name(group: object) -> str:
    if isinstance(group, tuple):
        return ", ".join(map(group_name, group))
    return "NULL" if group is None else str(group)


def _plain(value: Any) -> Any:
    """With lists for tuples, as JSON gives them back."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value

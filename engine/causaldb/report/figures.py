"""An effect and its diagnostics as matplotlib figures. They are made without pyplot, so none needs closing."""

import io
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.ticker import MaxNLocator, PercentFormatter

from causaldb.errors import Error, did_you_mean
from causaldb.estimate.result import Effect
from causaldb.plan.timeline import timeline
from causaldb.report import designs
from causaldb.report.forest import BALANCED, group_rows, least_balanced, part_rows, span
from causaldb.report.output import BLUE, FAINT, GREY, INK, ORANGE, inline, plot_label
from causaldb.report.text import curve_axis

_WIDTH = 4.3
"""Inches. Narrow enough for its text to be read on a phone."""
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Hiragino Sans", "Microsoft YaHei", "Yu Gothic", "Arial Unicode MS")


class Chart(Figure):
    """A figure that a notebook shows whether or not pyplot has been imported."""

    def _repr_svg_(self) -> str:
        text = io.StringIO()
        with (
            matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "causaldb"}),
            warnings.catch_warnings(),
        ):
            # The text stays text, so the reader's fonts supply the letters that matplotlib's lack.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            self.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        return inline(text.getvalue()).replace("'DejaVu Sans'", "Helvetica, Arial, 'DejaVu Sans', sans-serif")


def plot(effect: Effect, kind: str = "effect") -> Chart:
    if kind not in _PAINTERS:
        raise Error(
            f"There is no plot {kind!r}.{did_you_mean(str(kind), _PAINTERS)} Choose from: {', '.join(_PAINTERS)}."
        )
    if kind not in kinds(effect):
        raise Error(f"This effect has no {kind} plot. It has: {', '.join(kinds(effect))}.")
    style = {"font.family": _fonts(), "font.size": 9.5, "text.usetex": False, "text.parse_math": True}
    with matplotlib.rc_context(style):  # type: ignore[arg-type]
        figure = Chart((_WIDTH, 2.9), layout="constrained")
        axes = figure.add_subplot()
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        axes.tick_params(color=GREY, labelcolor=INK, labelfontfamily=_fonts(), labelsize=9.5)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        _PAINTERS[kind](figure, axes, effect)
        if len(axes.get_legend_handles_labels()[1]) > 1:
            figure.legend(loc="outside upper right", ncols=2, frameon=False, handletextpad=0.4)
    return figure


def kinds(effect: Effect) -> list[str]:
    """The plots that this effect has the numbers for."""
    diagnostics = effect.diagnostics
    has = {
        "risks": bool(effect.at_risk),
        "curve": effect.curve is not None,
        "timeline": bool(timeline(effect.plan)),
        "paths": effect.donors is not None,
        "donors": effect.donors is not None,
        "bins": effect.bins is not None,
        "overlap": diagnostics.overlap is not None,
        "balance": bool(diagnostics.balance) and effect.route != "formula",
        "peers": bool(effect.peer_curve),
        "sensitivity": 0 < (diagnostics.robustness or 0) < 1,
    }
    return [kind for kind in _PAINTERS if has.get(kind, True)]


def _effect(figure: Figure, axes: Axes, effect: Effect) -> None:
    question = effect.plan.question
    by = ", ".join(grouping.attribute.name for grouping in question.by)
    rows = [*part_rows(effect), *(replace(row, name=f"{by} = {row.name}") for row in group_rows(effect))]
    low, high = span(rows)
    places = _name_rows(figure, axes, [row.name for row in rows])
    spanned = [(place, row.value, *row.ci) for place, row in zip(places, rows, strict=True) if row.ci]
    at, values, lows, highs = np.array(spanned).T
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.hlines(at, np.maximum(lows, low), np.minimum(highs, high), color=BLUE, linewidth=2)
    axes.plot(values, at, "o", color=BLUE, label="Estimate and 95% interval")
    for ends, edge, marker in (lows, low, "<"), (highs, high, ">"):
        endless = at[np.isinf(ends)]
        axes.plot([edge] * len(endless), endless, marker, color=BLUE, clip_on=False)
    naive = [(row.value, place) for place, row in zip(places, rows, strict=True) if not row.ci]
    axes.plot(*np.array(naive).T, "o", color=GREY, markerfacecolor="white", label="No adjustment")
    axes.set_xlim(low, high)
    axes.set_xlabel(plot_label(f"Effect of {question.treatment.name} on {question.response.name}", 50))
    axes.tick_params(labeltop=len(rows) > 30)


def _curve(figure: Figure, axes: Axes, effect: Effect) -> None:
    assert effect.curve is not None
    points = effect.curve.to_pydict()
    axes.axhline(0, color=GREY, linewidth=0.8)
    for name, label, alpha in ("band", "95% band", 0.13), ("ci", "95% intervals", 0.28):
        low, high = points[f"{name}_low"], points[f"{name}_high"]
        axes.fill_between(points["at"], low, high, color=BLUE, alpha=alpha, linewidth=0, label=label)
    axes.plot(
        points["at"], points["estimate"], "o-" if len(points["at"]) <= 25 else "-", color=BLUE, markersize=3.5
    )
    axes.locator_params("x", integer=all(at % 1 == 0 for at in points["at"]))
    axes.set_xlabel(plot_label(curve_axis(effect), 50))
    axes.set_ylabel(plot_label(f"Effect on {effect.plan.question.response.name}", 32))


def _risks(figure: Figure, axes: Axes, effect: Effect) -> None:
    assert effect.curve is not None
    points = effect.curve.to_pydict()
    end = points["at"][-1]
    # The numbers at risk are known at the curve's own times, so those nearest to even marks are labelled.
    marks = dict.fromkeys(
        min(effect.at_risk, key=lambda row: abs(row[0] - at)) for at in np.linspace(0, end, 5)
    )
    shown = [
        row
        for row, later in zip(marks, [*list(marks)[1:], None], strict=True)
        if not later or later[0] - row[0] > end / 7
    ]
    axes.set_xticks(
        [row[0] for row in shown], [f"{row[0]:,{'.3g' if end < 100 else '.0f'}}" for row in shown]
    )
    for place, (name, colour) in enumerate([("treated", ORANGE), ("control", BLUE)], 1):
        axes.plot([0, *points["at"]], [0, *points[name]], color=colour, linewidth=2, label=name.capitalize())
        for row in shown:
            below = (0, -30 - 12 * place)
            axes.annotate(
                f"{row[place]:,}",
                (row[0], 0),
                below,
                textcoords="offset points",
                ha="center",
                color=colour,
                fontsize=8.5,
            )
    axes.set(ylim=(0, None), ylabel=plot_label(f"Risk of {effect.plan.question.response.name}", 32))
    axes.set_xlabel(f"{curve_axis(effect).capitalize()}, and the numbers at risk", labelpad=2)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.set_size_inches(_WIDTH, 3.3)


def _timeline(figure: Figure, axes: Axes, effect: Effect) -> None:
    windows, zero = timeline(effect.plan), effect.plan.zero
    assert zero is not None
    reach = 1.3 * (
        max((abs(end) for each in windows for end in each[2:] if math.isfinite(end)), default=0) or 1
    )
    places = _name_rows(figure, axes, [each.name for each in windows])
    figure.set_size_inches(6.4, figure.get_figheight() + 0.3)
    named = set()
    for place, (_, role, start, end) in zip(places, windows, strict=True):
        colour, label = BLUE if role == "look-back" else ORANGE, "" if role in named else role.capitalize()
        named.add(role)
        axes.hlines(place, max(start, -reach), min(end, reach), color=colour, linewidth=5, label=label)
        for edge, marker in [(-reach, "<")] * math.isinf(start) + [(reach, ">")] * math.isinf(end):
            axes.plot(edge, place, marker, color=colour, markersize=9, clip_on=False)
    axes.axvline(0, color=INK, linewidth=1)
    axes.set_xlim(-reach, reach)
    if not any(0 < abs(end) < math.inf for each in windows for end in each[2:]):
        axes.set_xticks([0])
    unit = "Days" if zero.date.kind == "time" else "Time"
    axes.set_xlabel(plot_label(f"{unit} from time zero, the date of {zero.treatment.name}", 60))


def _overlap(figure: Figure, axes: Axes, effect: Effect) -> None:
    overlap = effect.diagnostics.overlap
    assert overlap is not None
    for name, counts, colour in ("Untreated", overlap.control, BLUE), ("Treated", overlap.treated, ORANGE):
        shares = np.array(counts) / max(sum(counts), 1)
        axes.stairs(shares, overlap.edges, fill=True, color=colour, alpha=0.18)
        axes.stairs(shares, overlap.edges, color=colour, linewidth=1.6, label=f"{name} ({sum(counts):,})")
    axes.set(
        xlim=(0, 1),
        xlabel=f"Fitted chance of {'the instrument' if effect.route == 'instrument' else 'treatment'} (propensity)",
        ylabel="Share of rows",
    )
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def _balance(figure: Figure, axes: Axes, effect: Effect) -> None:
    shown = least_balanced(effect)
    # Names sit above their rows, where they have the figure's whole width.
    labels = [plot_label(name, 56) for name in shown]
    places = np.cumsum([label.count("\n") + 2.3 for label in labels])
    for label, place in zip(labels, places, strict=True):
        axes.text(0, place - 0.45, label, va="bottom", fontsize=9, color=INK)
    axes.set(yticks=[], ylim=(places[-1] + 0.8, 0.4))
    axes.spines["left"].set_visible(False)
    figure.set_size_inches(_WIDTH, 0.95 + 0.145 * places[-1])
    before, after = np.abs([[each.before, each.after] for each in shown.values()]).T
    axes.axvspan(0, BALANCED, color=FAINT, alpha=0.6, linewidth=0)
    axes.hlines(places, before, after, color=GREY, linewidth=0.7)
    axes.plot(before, places, "o", color=GREY, markerfacecolor="white", label="Before", clip_on=False)
    axes.plot(after, places, "o", color=BLUE, label="After weighting", clip_on=False)
    axes.set(xlim=(0, 1.08 * max(*before, *after, 2 * BALANCED)), xlabel="Difference, in standard deviations")
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))


def _peers(figure: Figure, axes: Axes, effect: Effect) -> None:
    shares, untreated, treated = np.array(effect.peer_curve).T
    axes.axhline(0, color=GREY, linewidth=0.8)
    if np.allclose(untreated, treated):
        axes.plot(shares, untreated, color=BLUE, linewidth=2)
    else:
        axes.plot(shares, untreated, color=BLUE, linewidth=2, label="Itself untreated")
        axes.plot(shares, treated, "--", color=ORANGE, linewidth=2, label="Itself treated")
    plan = effect.plan
    whom = f"linked {plan.treatment.owner} rows" if plan.own is None and plan.unit_own is None else "peers"
    axes.set_xlabel(plot_label(f"Share of {whom} treated", 50))
    axes.set_ylabel(plot_label(f"Change in {plan.outcome.name}", 32))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _sensitivity(figure: Figure, axes: Axes, effect: Effect) -> None:
    """Cinelli and Hazlett (2020): a confounder that explains the share s of both biases by s / sqrt(1 - s)."""
    erasing = effect.diagnostics.robustness
    assert erasing is not None
    shares = np.linspace(0, min(1.4 * erasing, (1 + erasing) / 2), 41)
    bias = shares / np.sqrt(1 - shares) * math.sqrt(1 - erasing) / erasing
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.plot(shares, effect.estimate * (1 - bias), color=BLUE, linewidth=2)
    axes.plot([erasing], [0], "o", color=ORANGE)
    above = 1 if effect.estimate > 0 else -1
    axes.annotate(
        f"erased at {erasing:.1%}", (erasing, 0), (4, 9 * above), textcoords="offset points", va="center"
    )
    axes.set(
        xlim=(0, shares[-1]), xlabel="Share of variance that the confounder explains", ylabel="Effect left"
    )
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:z,.10g}".replace("-", "−"))
    axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))


def _name_rows(figure: Figure, axes: Axes, names: Sequence[str]) -> list[float]:
    """Makes the figure as tall as its labels need, and returns each row's place, in lines of text."""
    labels = [plot_label(name, 36) for name in names]
    heights = np.array([label.count("\n") + 1.6 for label in labels])
    places = np.cumsum(heights) - heights / 2
    axes.set_yticks(places, labels)
    axes.set_ylim(heights.sum(), 0)
    axes.tick_params(axis="y", length=0, pad=6)
    axes.spines["left"].set_visible(False)
    figure.set_size_inches(6.4, 0.95 + 0.155 * heights.sum())
    return list(places)


@cache
def _fonts() -> list[str]:
    installed = set(fontManager.get_font_names())
    return ["DejaVu Sans", *(font for font in _FALLBACK_FONTS if font in installed)]


_PAINTERS: dict[str, Callable[[Figure, Axes, Effect], None]] = {
    "effect": _effect,
    "risks": _risks,
    "curve": _curve,
    "timeline": _timeline,
    "paths": designs.paths,
    "donors": designs.donors,
    "bins": designs.bins,
    "overlap": _overlap,
    "balance": _balance,
    "peers": _peers,
    "sensitivity": _sensitivity,
}

"""The pictures of a synthetic control and of a discontinuity."""

from collections.abc import Callable

import numpy as np
import pyarrow.compute as pc
from matplotlib.axes import Axes

from causaldb.estimate.result import Effect, group_name
from causaldb.report.output import BLUE, GREY, ORANGE
from causaldb.report.text import curve_axis

Label = Callable[[str, int], str]
"""Text as an axis may show it, wrapped at a width."""

MOST_DONORS = 12


def paths(axes: Axes, effect: Effect, label: Label) -> None:
    assert effect.curve is not None
    points = effect.curve.to_pydict()
    axes.axvline(-0.5, color=GREY, linewidth=0.8, linestyle=":")
    axes.plot(points["at"], points["treated"], color=ORANGE, linewidth=2, label="Treated")
    axes.plot(points["at"], points["control"], "--", color=BLUE, linewidth=2, label="Synthetic control")
    axes.set(xlabel=label(curve_axis(effect), 50), ylabel=label(effect.plan.question.response.name, 32))


def donors(axes: Axes, effect: Effect, label: Label) -> None:
    assert effect.donors is not None
    shown = list(effect.donors.items())[:MOST_DONORS]
    axes.barh(np.arange(len(shown)), [weight for _, weight in shown], color=BLUE)
    axes.set_yticks(np.arange(len(shown)), [label(group_name(name)[:24], 24) for name, _ in shown])
    axes.invert_yaxis()
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    axes.set_xlabel("Weight in the synthetic control")


def bins(axes: Axes, effect: Effect, label: Label) -> None:
    near = effect.plan.question.near
    assert effect.bins is not None and near is not None
    axes.axvline(near.cutoff, color=GREY, linewidth=0.8, linestyle=":")
    for side, colour in ("below", BLUE), ("above", ORANGE):
        points = effect.bins.filter(pc.field("side") == side).to_pydict()
        axes.plot(points["at"], points["fitted"], color=colour, linewidth=1.6)
        axes.plot(
            points["at"][1:], points["mean"][1:], "o", color=colour, markersize=4, label=side.capitalize()
        )
    axes.set(
        xlabel=label(near.attribute.name, 50), ylabel=label(f"Mean {effect.plan.question.response.name}", 32)
    )

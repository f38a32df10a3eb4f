"""The pictures of a synthetic control and of a discontinuity."""

import numpy as np
import pyarrow.compute as pc
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from causaldb.estimate.result import Effect, group_name
from causaldb.report.output import BLUE, GREY, ORANGE, plot_label
from causaldb.report.text import curve_axis

MOST_DONORS = 12


def paths(figure: Figure, axes: Axes, effect: Effect) -> None:
    assert effect.curve is not None
    points = effect.curve.to_pydict()
    axes.axvline(-0.5, color=GREY, linewidth=0.8, linestyle=":")
    axes.plot(points["at"], points["treated"], color=ORANGE, linewidth=2, label="Treated")
    axes.plot(points["at"], points["control"], "--", color=BLUE, linewidth=2, label="Synthetic control")
    axes.set(
        xlabel=plot_label(curve_axis(effect), 50), ylabel=plot_label(effect.plan.question.response.name, 32)
    )


def donors(figure: Figure, axes: Axes, effect: Effect) -> None:
    assert effect.donors is not None
    shown = list(effect.donors.items())[:MOST_DONORS]
    axes.barh(np.arange(len(shown)), [weight for _, weight in shown], color=BLUE)
    axes.set_yticks(np.arange(len(shown)), [plot_label(group_name(name)[:24], 24) for name, _ in shown])
    axes.invert_yaxis()
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    axes.set_xlabel("Weight in the synthetic control")


def bins(figure: Figure, axes: Axes, effect: Effect) -> None:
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
        xlabel=plot_label(near.attribute.name, 50),
        ylabel=plot_label(f"Mean {effect.plan.question.response.name}", 32),
    )

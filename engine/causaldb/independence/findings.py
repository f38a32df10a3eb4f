"""What checking a model against its database finds."""

from dataclasses import dataclass
from typing import Any

from causaldb.display import display
from causaldb.errors import Error, plural
from causaldb.estimate.result import Effect
from causaldb.files import Location
from causaldb.independence.relational import RelationalIndependence

_SHOWN = 10
_WIDEST = 120


@dataclass(frozen=True, repr=False)
class Failure:
    """An independence that the data contradict, with the rule that would explain it."""

    rule: str
    """As a line to add to the model."""
    test: RelationalIndependence
    alternatives: tuple[str, ...]
    """Rules that fit the data as well, such as the reverse."""
    equivalent: str | None
    """The alternative that implies the very same independences, if one is known: the rule's reverse."""
    explains: tuple[RelationalIndependence, ...]
    """The other failed independences that the rule accounts for."""
    adjusted_p_value: float
    hidden_cause: str | None = None
    """A latent that explains the failure as well, as a line to add. It is `rule` too, if no direction fits."""
    effect: Effect | None = None
    """Where a question is checked: its answer with the rule added, unless there is a `refusal`."""
    moved: float | None = None
    """That answer's estimate, less the model's own."""
    refusal: Error | None = None
    mediator: str | None = None
    """A rule from the treatment to this rule's cause, if the data allow one. With both, the answer stands."""

    @property
    def oriented(self) -> bool:
        """Whether the data favour the rule over both its reverse and a hidden common cause."""
        return self.hidden_cause is None and self.equivalent is None

    @property
    def effect_size(self) -> float:
        return self.test.effect_size

    @property
    def p_value(self) -> float:
        return self.test.p_value

    def to_dict(self) -> dict[str, Any]:
        return {
            "rule": self.rule,
            **self.test.to_dict(),
            "adjusted_p_value": self.adjusted_p_value,
            "alternatives": list(self.alternatives),
            "equivalent": self.equivalent,
            "explains": [test.to_dict() for test in self.explains],
            "hidden_cause": self.hidden_cause,
            "oriented": self.oriented,
            "effect": self.effect and self.effect.to_dict(),
            "moved": self.moved,
            "refusal": self.refusal and str(self.refusal),
            "mediator": self.mediator,
        }

    def __str__(self) -> str:
        lines = [self.rule, f"   {_line(self.test)}"]
        if self.effect is not None:
            lines.append(f"   With it the answer moves by {self.moved:+.3g}, to {_answer(self.effect)}.")
        if self.refusal is not None:
            lines.append(f"   With it there is no answer. {self.refusal}")
        if self.mediator:
            lines.append(
                f"   If its cause follows the treatment, the answer stands. Then add too: {self.mediator}"
            )
        if self.hidden_cause == self.rule:
            lines.append(
                "   No direction between the two stands out, so this gives them a hidden common cause."
            )
        elif self.hidden_cause:
            lines.append(
                f"   The direction is open, as a hidden common cause fits as well: {self.hidden_cause}"
            )
        if self.equivalent:
            lines.append(f"   No test of independence can tell it from its reverse: {self.equivalent}")
        lines += [f"   This fits as well: {rule}" for rule in self.alternatives if rule != self.equivalent]
        if self.explains:
            lines.append(f"   It would explain {plural(len(self.explains), 'more failed test')}.")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return (
            f"<Failure explained by {self.rule}: effect size {self.effect_size:.3f}, p = {self.p_value:.2g}>"
        )


@dataclass(frozen=True, repr=False)
class Check:
    """A model tested on the data, from `Database.check`. It is true if it `passed`, and has ``summary()``,
    ``to_dict()`` and, for a question, ``report(path)``.

    Attributes
    ----------
    failures
        Each with a ``rule`` to add. The largest come first, or for a question those that move its answer most.
    minor, tests
        The departures that are beyond chance but smaller than `min_effect`, and every test that was made.
    skipped
        What could not be tested, and why.
    effect
        The answer that was checked.
    """

    failures: tuple[Failure, ...]
    minor: tuple[RelationalIndependence, ...]
    tests: tuple[RelationalIndependence, ...]
    alpha: float
    min_effect: float
    skipped: tuple[str, ...]
    notes: tuple[str, ...]
    effect: Effect | None = None

    @property
    def passed(self) -> bool:
        """Whether there are no failures."""
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        """Give the result as values that JSON can hold.

        Returns
        -------
        dict
        """
        return {
            "passed": self.passed,
            "failures": [failure.to_dict() for failure in self.failures],
            "minor": [test.to_dict() for test in self.minor],
            "tests": [test.to_dict() for test in self.tests],
            "alpha": self.alpha,
            "min_effect": self.min_effect,
            "skipped": list(self.skipped),
            "notes": list(self.notes),
            "effect": self.effect and self.effect.to_dict(),
        }

    def report(self, path: Location | None = None) -> str:
        """Make the answer's own report, with a section on this check. It needs a check of a question.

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
        >>> check = causaldb.connect("reviews").check("Prestige[A] <= Qualification[A]?")
        >>> "<html" in check.report("checked.html")
        True
        """
        if self.effect is None:
            raise Error("A report is about one answer. Check a question, as in db.check('y <= t?').")
        return display().page(self, path)

    def summary(self) -> str:
        """Describe what passed and what failed, as ``print`` does.

        Returns
        -------
        str
        """
        tested = (
            f"{plural(len(self.tests), 'implied independence')} tested, at a joint level of {self.alpha:g}"
        )
        subject, order = "The model", "largest first"
        if self.effect is not None:
            subject = (
                f"The answer to {self.effect.plan.question} is {_answer(self.effect)}.\nWhat it rests on"
            )
            order = "by how far they move it"
        if self.passed:
            lines = [f"{subject} passes: {tested}."]
            held = [test for test in self.tests if test.p_value * len(self.tests) >= self.alpha]
            if held and not self.minor:
                lines.append(f"The nearest to failing: {_line(min(held, key=lambda test: test.p_value))}")
        else:
            lines = [f"{subject} fails: {tested}. These rules would explain the failures, {order}.", ""]
            lines += _some([f"{at}. {failure}" for at, failure in enumerate(self.failures, 1)], "failures")
        if self.minor:
            lines += ["", f"Beyond chance, but below an effect size of {self.min_effect:g}:"]
            lines += _some([f"   {_line(test)}" for test in self.minor], "minor")
        if self.skipped:
            lines += ["", "Not tested:", *_some([f"   {reason}" for reason in self.skipped], "skipped")]
        return "\n".join([*lines, *[""] * bool(self.notes), *self.notes])

    __str__ = __repr__ = summary


def _answer(effect: Effect) -> str:
    return f"{effect.estimate:.3g} (95% interval {effect.ci[0]:.3g} to {effect.ci[1]:.3g})"


def _line(test: RelationalIndependence) -> str:
    given = f" | {', '.join(test.given)}" if test.given else ""
    given = f" | its {len(test.given)} causes" if len(test.given) > 1 and len(given) > _WIDEST else given
    return f"{test.x} ⟂ {test.y}{given}: effect size {test.effect_size:.3f}, p = {test.p_value:.2g}"


def _some(lines: list[str], field: str) -> list[str]:
    return lines[:_SHOWN] + [f"... and {len(lines) - _SHOWN:,} more, in `{field}`."] * (len(lines) > _SHOWN)

"""What an equation is given: for each item, the set of values that each of its rules reaches."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from causaldb.errors import ModelError, did_you_mean, plural
from causaldb.model import Rule
from causaldb.model.question import Level
from causaldb.model.syntax import lag_mark
from causaldb.simulation.domains import Domain, Values
from causaldb.simulation.skeleton import Indices


@dataclass(frozen=True)
class Sets:
    """`size` sets of values. `owners` is sorted, and says which set each value is in."""

    size: int
    owners: Indices
    values: Values

    def reduce(self, function: str) -> Values:
        """An aggregate as SQL has it, but that the sum of nothing is zero. NaN stands for NULL."""
        known = ~np.isnan(self.values)
        owners, values = self.owners[known], self.values[known]
        count = np.bincount(owners, minlength=self.size).astype(float)
        total = np.bincount(owners, values, self.size).astype(float)
        if function == "ANY":
            return (np.bincount(owners, values != 0, self.size) > 0).astype(float)
        if function == "DISTINCT":
            return np.bincount(
                np.unique([owners, values], axis=1)[0].astype(int), minlength=self.size
            ).astype(float)
        if function in ("COUNT", "SUM"):
            return count if function == "COUNT" else total
        mean = total / np.where(count > 0, count, np.nan)
        if function == "AVG":
            return np.asarray(mean)
        if function == "STDDEV":
            squares = np.bincount(owners, (values - mean[owners]) ** 2, self.size)
            return np.asarray(np.sqrt(squares / np.where(count > 1, count - 1, np.nan)))
        ordered = np.append(values[np.lexsort((values, owners))], np.nan)
        place = (count - 1) * {"MIN": 0, "MEDIAN": 0.5, "MAX": 1}[function] + np.cumsum(count) - count
        middle = (ordered[np.floor(place).astype(int)] + ordered[np.ceil(place).astype(int)]) / 2
        return np.where(count > 0, middle, np.nan)


def _squeezed(text: str) -> str:
    return re.sub(r'[\s"]', "", text).casefold()


def find_rule(rules: Sequence[Rule], cause: str) -> Rule:
    """One of an effect's rules, by its cause (`Gpa`, `Gpa@-1`, `Gpa[F]`) or by its text after the arrow."""
    spellings: dict[str, list[Rule]] = {}
    for rule in rules:
        written = str(rule).partition(" <= ")[2] or str(rule).partition(" -> ")[0]
        lagged = rule.cause.name + lag_mark(rule.pattern.lag)
        for spelling in {written, written.partition(" WHERE ")[0], lagged}:
            spellings.setdefault(spelling, []).append(rule)
    named = list(
        dict.fromkeys(r for s, each in spellings.items() if _squeezed(s) == _squeezed(cause) for r in each)
    )
    nearest = [rule for rule in named if rule.pattern.tail == 0] or named
    if len(nearest) > 1:
        raise ModelError(
            f"{cause} could mean {' or '.join(map(str, nearest))}. Write the cause as the rule does."
        )
    if not nearest:
        effect = f" of {rules[0].effect}" if rules else ""
        raise ModelError(f"No rule makes {cause} a cause{effect}.{did_you_mean(cause, spellings)}")
    return nearest[0]


@dataclass(frozen=True, repr=False)
class Causes:
    """The argument of an equation. Every array has one value for each item, and an empty set gives 0.

    ``causes["X"]`` is a cause's value, or its mean over a set. ``sum``, ``count``, ``min``, ``max`` and ``share`` give
    other summaries of the set.

    Attributes
    ----------
    noise
        Standard normal, and the same for an item under every intervention.
    uniform
        Uniform from 0 to 1, independent of `noise`: ``uniform < p`` is yes with chance p.
    """

    noise: Values
    uniform: Values
    _sets: Mapping[Rule, Sets]
    _domain: Callable[[Rule], Domain]

    def __repr__(self) -> str:
        names = ", ".join(dict.fromkeys(rule.cause.name for rule in self._sets))
        return f"<Causes of {plural(len(self.noise), 'item')}: {names or 'none'}>"

    def __getitem__(self, cause: str) -> Values:
        """A cause's value, or its mean where the rule reaches several items."""
        return self._reduced(cause, "AVG")

    def sum(self, cause: str) -> Values:
        """The total of a cause over each item's set.

        Parameters
        ----------
        cause
            Its name, or its text in the rule.

        Returns
        -------
        numpy.ndarray
            A value for each item.

        Examples
        --------
        >>> import causaldb
        >>> model = (
        ...     "ENTITY Person; ENTITY Paper; RELATIONSHIP Wrote(Person, Paper); "
        ...     "[Paper, Wrote, Person].Senior -> [Paper].Score"
        ... )
        >>> links = {"Wrote": [(0, 0), (1, 0), (2, 0), (0, 1)]}  # Three wrote the first paper, and one the second.
        >>> equations = {"Senior": lambda _: [1, 1, 0], "Score": lambda causes: causes.sum("Senior")}
        >>> sizes = {"Person": 3, "Paper": 2}
        >>> tables = causaldb.simulate(model, sizes, binary="Senior", equations=equations, links=links)
        >>> tables["Paper"]["Score"].to_pylist()
        [2.0, 1.0]
        """
        return self._reduced(cause, "SUM")

    def count(self, cause: str) -> Values:
        """How many values of a cause each item's set holds.

        Parameters
        ----------
        cause
            Its name, or its text in the rule.

        Returns
        -------
        numpy.ndarray
            A value for each item.

        Examples
        --------
        >>> import causaldb
        >>> model = (
        ...     "ENTITY Person; ENTITY Paper; RELATIONSHIP Wrote(Person, Paper); "
        ...     "[Paper, Wrote, Person].Senior -> [Paper].Score"
        ... )
        >>> links = {"Wrote": [(0, 0), (1, 0), (2, 0), (0, 1)]}  # Three wrote the first paper, and one the second.
        >>> equations = {"Senior": lambda _: [1, 1, 0], "Score": lambda causes: causes.count("Senior")}
        >>> sizes = {"Person": 3, "Paper": 2}
        >>> tables = causaldb.simulate(model, sizes, binary="Senior", equations=equations, links=links)
        >>> tables["Paper"]["Score"].to_pylist()
        [3.0, 1.0]
        """
        return self._reduced(cause, "COUNT")

    def min(self, cause: str) -> Values:
        """The least value of a cause in each item's set.

        Parameters
        ----------
        cause
            Its name, or its text in the rule.

        Returns
        -------
        numpy.ndarray
            A value for each item.

        Examples
        --------
        >>> import causaldb
        >>> model = (
        ...     "ENTITY Person; ENTITY Paper; RELATIONSHIP Wrote(Person, Paper); "
        ...     "[Paper, Wrote, Person].Senior -> [Paper].Score"
        ... )
        >>> links = {"Wrote": [(0, 0), (1, 0), (2, 0), (0, 1)]}  # Three wrote the first paper, and one the second.
        >>> equations = {"Senior": lambda _: [1, 1, 0], "Score": lambda causes: causes.min("Senior")}
        >>> sizes = {"Person": 3, "Paper": 2}
        >>> tables = causaldb.simulate(model, sizes, binary="Senior", equations=equations, links=links)
        >>> tables["Paper"]["Score"].to_pylist()
        [0.0, 1.0]
        """
        return self._reduced(cause, "MIN")

    def max(self, cause: str) -> Values:
        """The greatest value of a cause in each item's set.

        Parameters
        ----------
        cause
            Its name, or its text in the rule.

        Returns
        -------
        numpy.ndarray
            A value for each item.

        Examples
        --------
        >>> import causaldb
        >>> model = (
        ...     "ENTITY Person; ENTITY Paper; RELATIONSHIP Wrote(Person, Paper); "
        ...     "[Paper, Wrote, Person].Senior -> [Paper].Score"
        ... )
        >>> links = {"Wrote": [(0, 0), (1, 0), (2, 0), (0, 1)]}  # Three wrote the first paper, and one the second.
        >>> equations = {"Senior": lambda _: [1, 1, 0], "Score": lambda causes: causes.max("Senior")}
        >>> sizes = {"Person": 3, "Paper": 2}
        >>> tables = causaldb.simulate(model, sizes, binary="Senior", equations=equations, links=links)
        >>> tables["Paper"]["Score"].to_pylist()
        [1.0, 1.0]
        """
        return self._reduced(cause, "MAX")

    def share(self, cause: str, label: Level) -> Values:
        """The share of the items reached that have this label.

        Parameters
        ----------
        cause
            Its name, or its text in the rule.
        label
            One of its values.

        Returns
        -------
        numpy.ndarray
            A value for each item.

        Examples
        --------
        >>> import causaldb
        >>> model = (
        ...     "ENTITY Person; ENTITY Paper; RELATIONSHIP Wrote(Person, Paper); "
        ...     "[Paper, Wrote, Person].Senior -> [Paper].Score"
        ... )
        >>> links = {"Wrote": [(0, 0), (1, 0), (2, 0), (0, 1)]}  # Three wrote the first paper, and one the second.
        >>> equations = {"Senior": lambda _: [1, 1, 0], "Score": lambda causes: causes.share("Senior", 1)}
        >>> sizes = {"Person": 3, "Paper": 2}
        >>> tables = causaldb.simulate(model, sizes, binary="Senior", equations=equations, links=links)
        >>> tables["Paper"]["Score"].to_pylist()
        [0.6666666666666666, 1.0]
        """
        rule = find_rule(list(self._sets), cause)
        sets = self._sets[rule]
        matches = sets.values == self._domain(rule).number(label, rule.cause)
        return np.nan_to_num(Sets(sets.size, sets.owners, matches.astype(float)).reduce("AVG"))

    def _reduced(self, cause: str, function: str) -> Values:
        return np.nan_to_num(self._sets[find_rule(list(self._sets), cause)].reduce(function))

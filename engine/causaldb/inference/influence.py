"""Estimates with their influence functions, whose scores stay in the database (Chernozhukov and others 2018)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causaldb.compiler import trees
from causaldb.frames.frame import Floats
from causaldb.inference.dependence import Dependence

Term = Any
"""The hashable name of an estimate, such as "overall" or (cohort, step)."""
Values = Mapping[Term, Any]

_STEP = 1e-100


@dataclass(frozen=True, eq=False)
class Scores:
    """A table with a row for each unit. Each of its columns s0, s1, ... adds up to the error of an estimate."""

    table: trees.Source
    width: int
    dependence: Dependence
    jumps: Floats | None = None
    """What one more rare event or large value would add to each column, with a row for each place it could fall."""


@dataclass(frozen=True, eq=False)
class Known:
    """Errors that are independent of all others, and whose covariance comes from elsewhere, such as placebos."""

    vcov: Floats
    degrees_of_freedom: float
    skews: Floats | None = None
    """For errors with one skewed source: its third moment over its second, as it moves each column."""
    jumps: Floats | None = None
    """As those of `Scores`."""

    @property
    def width(self) -> int:
        return len(self.vcov)


@dataclass(frozen=True)
class Influence:
    terms: tuple[Term, ...]
    values: Floats
    jacobians: Mapping[Scores | Known, Floats]
    """Each term's derivatives (a row) in the columns of each source of error."""

    @classmethod
    def of(cls, values: Mapping[Any, float], errors: Scores | Known, scale: float = 1.0) -> "Influence":
        """The error of each value is `scale` times one column of `errors`, in order."""
        assert len(values) == errors.width
        return cls(
            tuple(values), np.array(list(values.values()), float), {errors: scale * np.eye(len(values))}
        )

    def __getitem__(self, term: Term) -> float:
        return float(self.values[self.terms.index(term)])

    def __contains__(self, term: Term) -> bool:
        return term in self.terms

    def get(self, term: Term, default: float | None = None) -> Any:
        return dict(zip(self.terms, self.values.tolist(), strict=True)).get(term, default)

    def map(self, function: Callable[[Values], Mapping[Any, Any]]) -> "Influence":
        """Functions of the terms, by the delta method.

        Derivatives are taken by complex steps (Squire and Trapp 1998), so `function` gets complex arrays. It may use
        arithmetic and NumPy's analytic functions on them, and must take any decision from plain values instead.
        """
        stepped = self.values[:, None] + _STEP * 1j * np.eye(len(self.terms))
        mapped = function(dict(zip(self.terms, stepped, strict=True)))
        rows = np.array([np.broadcast_to(value, len(self.terms)) for value in mapped.values()], complex)
        jacobians = {errors: rows.imag / _STEP @ jacobian for errors, jacobian in self.jacobians.items()}
        return Influence(tuple(mapped), rows.real[:, 0], {e: j for e, j in jacobians.items() if j.any()})

    def only(self, terms: Sequence[Term]) -> "Influence":
        return self.map(lambda values: {term: values[term] for term in terms})

    def under(self, name: Term) -> "Influence":
        """With each term renamed (name, term), so that it can be stacked with others of its kind."""
        return replace(self, terms=tuple((name, term) for term in self.terms))

    def apart(self, units: str) -> "Influence":
        """With errors that are known to be uncorrelated with those of the same items under their own name."""
        renamed = {
            replace(e, dependence=replace(e.dependence, units=units))
            if isinstance(e, Scores)
            else e: jacobian
            for e, jacobian in self.jacobians.items()
        }
        return replace(self, jacobians=renamed)

    def stack(self, *others: "Influence") -> "Influence":
        """Scores of the same units (`Dependence.units`) will be matched by their key. Others are independent."""
        parts = (self, *others)
        terms = tuple(term for part in parts for term in part.terms)
        assert len(set(terms)) == len(terms)
        jacobians = {
            errors: np.vstack(
                [part.jacobians.get(errors, np.zeros((len(part.terms), errors.width))) for part in parts]
            )
            for errors in dict.fromkeys(errors for part in parts for errors in part.jacobians)
        }
        return Influence(terms, np.concatenate([part.values for part in parts]), jacobians)

    def jumps(self) -> tuple[Floats, Floats]:
        """The most by which one unseen event would raise each term, and lower it."""
        moves = [j @ e.jumps.T for e, j in self.jacobians.items() if e.jumps is not None]
        every = np.hstack([np.zeros((len(self.terms), 1)), *moves])
        return every.max(axis=1), -every.min(axis=1)

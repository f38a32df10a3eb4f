"""Identification: formulas for effects, do-calculus, and instruments for linear models."""

from causaldb.identify.calculus import rule1, rule2, rule3
from causaldb.identify.clusters import cluster_dag
from causaldb.identify.districts import Hedge
from causaldb.identify.equality import Equality, equal
from causaldb.identify.estimand import Hedged, formula
from causaldb.identify.evaluation import evaluate
from causaldb.identify.expression import Addition, Constant, Formula, Probability, Product, Quotient, Sum
from causaldb.identify.instrumental import conditioning_sets, instruments, is_instrument
from causaldb.identify.linear import Coefficients, System, instrumental_cutsets, instrumental_sets
from causaldb.identify.parser import parse
from causaldb.identify.sources import Source

__all__ = [
    "Addition",
    "Coefficients",
    "Constant",
    "Equality",
    "Formula",
    "Hedge",
    "Hedged",
    "Probability",
    "Product",
    "Quotient",
    "Source",
    "Sum",
    "System",
    "cluster_dag",
    "conditioning_sets",
    "equal",
    "evaluate",
    "formula",
    "instrumental_cutsets",
    "instrumental_sets",
    "instruments",
    "is_instrument",
    "parse",
    "rule1",
    "rule2",
    "rule3",
]

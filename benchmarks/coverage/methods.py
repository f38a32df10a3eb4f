"""The methods compared. Each takes a Sample and returns an estimate, a standard error and a 95% interval."""

from functools import partial
from importlib.util import find_spec

import duckdb

import causaldb
from benchmarks import effect_peers

ESTIMATORS = ("regression", "ipw", "aipw", "matching", "stratification")
EMBEDDINGS = ("mean", "median", "moments", "padding")
PEERS = ("dowhy", "econml", "doubleml")


def product(sample, **options):
    with causaldb.connect(sample.tables, model=sample.model, threads=1) as db:
        effect = db.effect(sample.question, **options)
    effect = effect.further[sample.term] if sample.term else effect
    return effect.estimate, effect.std_error, *effect.ci


def peer(sample, library):
    with duckdb.connect(config={"threads": 1}) as connection:
        for name, table in sample.tables.items():
            connection.register(name, table)
        frame = connection.sql(sample.joined).df()
    estimate, error = getattr(effect_peers, library)(frame, "AMONG TREATED" in sample.question)
    return estimate, error, estimate - 1.96 * error, estimate + 1.96 * error


METHODS = {
    "default": product,
    **{name: partial(product, estimator=name) for name in ESTIMATORS},
    **{name: partial(product, embedding=name) for name in EMBEDDINGS},
    **{name: partial(peer, library=name) for name in PEERS},
}


def installed(method):
    return method not in PEERS or find_spec(method) is not None


def applies(method, sample):
    if method in PEERS:
        return sample.joined is not None
    return method not in EMBEDDINGS or len(sample.tables) > 1

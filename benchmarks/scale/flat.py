"""One table of a million rows and ten covariates, where other libraries can compete."""

from dataclasses import replace

from benchmarks.scale.workload import Peer, Workload, listed, rows

CAUSES = listed("x{}", range(10))


def _units(scale, risk):
    return f"""
    CREATE TABLE units AS
    SELECT {CAUSES}, coin(i, 10, 0.3 * risk) AS t, 2 * t + risk + centred(i, 11) AS y
    FROM (SELECT i, {listed("centred(i, {0}) AS x{0}", range(10))}, {risk} AS risk
          FROM range({rows(1_000_000, scale, 2000)}) r(i));
    SELECT 2"""


def _linear(scale):
    return _units(scale, listed("x{}", range(10), " + "))


def _curved(scale):
    return _units(scale, "1.5 * sin(2 * x0) + x1 * x1 - 1 + x2 * x3 + 2 * abs(x4) - 1.7 + sign(x5) + x6 - x7")


LINEAR = Workload(
    _linear,
    gigabytes=0.1,
    model=f"t <= {CAUSES}\ny <= t, {CAUSES}",
    question="y <= t?",
    peer=Peer("EconML LinearDML, linear", "econml", {"given_learners": True}, speedup=5, memory_share=0.5),
)
CURVED = replace(LINEAR, script=_curved, peer=Peer("DoubleML, boosting", "doubleml", {}, speedup=3))
REGRESSION = replace(LINEAR, estimator="regression", peer=Peer("pyfixest", "pyfixest", {}, speedup=2))

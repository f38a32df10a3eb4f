"""Which route a model offers when no adjustment will do."""

import pytest

from causaldb import Model, NotIdentifiable
from causaldb.model import parse_question
from causaldb.plan import make_plan

WARDS = """
ENTITY Ward
ENTITY Person
RELATIONSHIP Lives(Person ONCE, Ward)
ATTRIBUTE T[Person], Y[Person], M[Person], Z[Person], Policy[Ward]
LATENT Need[Person], Culture[Ward]
T[P] <= Need[P]
Y[P] <= Need[P]
"""
MATES = "WHERE Lives(P, W), Lives(Q, W), Q != P"
STEPS = "ENTITY Person TIME step\nATTRIBUTE T[Person], Y[Person], Z[Person]\nLATENT U[Person]\n"
STEPS += "T[P] <= U[P]\nY[P] <= U[P], T[P]\n"


def routes(text, question):
    model = Model.parse(text)
    return [(d.route, *d.through) for d in make_plan(model, parse_question(question, model)).detours]


def flat(rules, question="y <= t?"):
    return routes("LATENT u, v\nt <= u\ny <= u\n" + rules.replace(";", "\n"), question)


@pytest.mark.parametrize(
    ("rules", "first"),
    [
        ("m <= t; y <= m", ("front door", "m")),
        ("m <= t, x; y <= m, x; t <= x", ("front door", "m")),
        ("a <= t; b <= t; y <= a, b", ("front door", "a", "b")),
        ("a <= t, v; b <= a; y <= b, v", ("front door", "b")),
        ("a <= t; b <= t, a; y <= a, b", ("front door", "a", "b")),
        ("m <= t; y <= m; t <= z", ("front door", "m")),
        ("t <= z; y <= t", ("instrument", "z")),
        ("z <= far; t <= z; y <= t", ("instrument", "z")),
        ("z <= v; t <= v; y <= t", ("instrument", "z")),
        ("t <= z; w <= z; y <= t, w", ("instrument", "z")),
    ],
)
def test_the_first_route(rules, first):
    assert flat(rules)[0] == first


@pytest.mark.parametrize(
    "rules",
    [
        "y <= t",
        "y <= t; after <= t",
        "m <= t; y <= m, t",
        "m <= t, v; y <= m, v",
        "m <= t, u; y <= m",
        "t <= z; y <= t, z",
        "z <= v; t <= z; y <= t, v",
        "z <= u; t <= z; y <= t",
    ],
)
def test_without_a_route_the_open_path_is_named(rules):
    with pytest.raises(NotIdentifiable) as raised:
        flat(rules)
    assert "u" in raised.value.path and raised.value.measure


def test_an_adjustment_comes_before_any_detour():
    assert routes("t <= x, z\nm <= t\ny <= m, x", "y <= t?") == []


@pytest.mark.parametrize("clause", ["WHERE c > 0", "BY c"])
def test_selecting_on_a_collider_spoils_an_instrument(clause):
    rules = "t <= z; y <= t; c <= z, u"
    assert flat(rules) == [("instrument", "z")]
    with pytest.raises(NotIdentifiable):
        flat(rules, f"y <= t? {clause}")


def test_the_effect_on_the_treated_needs_an_adjustment():
    with pytest.raises(NotIdentifiable, match=r"AMONG TREATED.*compliers"):
        flat("t <= z; y <= t", "y <= t? AMONG TREATED")


@pytest.mark.parametrize(
    "rules",
    [
        f"T[P] <= Z[P]\nY[P] <= T[P], Z[Q] {MATES}",
        f"M[P] <= T[P]\nY[P] <= M[P], T[Q] {MATES}",
        "Policy[W] <= Culture[W]\nT[P] <= Policy[W] WHERE Lives(P, W)\nY[P] <= T[P], Culture[W] WHERE Lives(P, W)",
    ],
)
def test_a_route_must_hold_for_the_linked_items_too(rules):
    with pytest.raises(NotIdentifiable):
        routes(WARDS + rules, "Y[P] <= T[P]?")


def test_counts_are_not_offered_where_a_row_has_many_mediators():
    found = routes(WARDS + f"M[P] <= T[P]\nY[P] <= M[P], M[Q] {MATES}", "Y[P] <= T[P]?")
    assert found == [("front door", "M[Person]")]


def test_an_earlier_step_is_an_instrument_only_if_the_confounder_does_not_last():
    assert routes(STEPS + "T[P] <= T[P]@-1", "Y[P] <= T[P]?") == [("instrument", "T@-1")]
    with pytest.raises(NotIdentifiable):
        routes(STEPS + "T[P] <= T[P]@-1\nU[P] <= U[P]@-1", "Y[P] <= T[P]?")

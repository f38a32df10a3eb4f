from fractions import Fraction

import pytest

from causaldb import ModelError
from causaldb.model import Model, PeerCondition, parse_question
from tests.model.examples import REVIEWS, RULES, TERMS, bound


@pytest.fixture(scope="module")
def ask():
    model = bound(REVIEWS + RULES)
    return lambda text: parse_question(text, model)


def texts(patterns):
    return [(pattern.head_class, pattern.text) for pattern in patterns]


@pytest.mark.parametrize(
    "text",
    [
        "score <= prestige?",
        "Score[S] <= Prestige[A]? WHERE Author(A, S)",
        "Score[S] <= Prestige[A] WHERE Author(A, S)?",
        "Score[S] <= Prestige[S2]? WHERE Cites(S, R), Author(S2, R), R != S",
    ],
)
def test_atoms_that_only_link_select_nothing(ask, text):
    question = ask(text)
    assert (str(question.response), str(question.treatment)) == ("score[Submission]", "prestige[Person]")
    assert question.selections == question.row_selections == ()


@pytest.mark.parametrize(
    ("text", "condition"),
    [
        ("ALL", PeerCondition("ALL")),
        ("more than 33%", PeerCondition("MORE THAN", Fraction(33, 100), True)),
        ("LESS THAN 1/3", PeerCondition("LESS THAN", Fraction(1, 3), True)),
        ("MORE THAN 0.5", PeerCondition("MORE THAN", Fraction(1, 2), True)),
        ("AT LEAST 12.5%", PeerCondition("AT LEAST", Fraction(1, 8), True)),
        ("EXACTLY 2", PeerCondition("EXACTLY", Fraction(2))),
    ],
)
def test_peer_conditions(ask, text, condition):
    question = ask(f"AVG_Score[A] <= Prestige[A]? WHEN {text} PEERS TREATED VERSUS {text}")
    assert question.peers == question.versus == condition


@pytest.mark.parametrize(
    ("text", "levels"),
    [("'it''s' TO main", ("it's", "main")), ("-1 TO 2.5", (-1, 2.5)), ("true TO false", (True, False))],
)
def test_levels(ask, text, levels):
    assert ask(f"Score[S] <= Track[S] FROM {text}?").levels == levels


def test_clauses_come_in_any_order(ask):
    clauses = [
        "BY Blind[C], Year[S]",
        "WHERE Submitted(S, C), CASE WHEN Year[S] > 1 THEN true END",
        "AMONG TREATED",
    ]
    clauses.append("WHEN NONE PEERS TREATED")
    asked = [ask("Score[S] <= Track[S]? " + " ".join(clauses[at:] + clauses[:at])) for at in range(4)]
    (parts,) = {(each.by, each.selections, each.among_treated, each.peers) for each in asked}
    assert texts(each.pattern for each in parts[0]) == [("Submission", "Submitted(S, C)"), ("Submission", "")]
    assert texts(parts[1]) == [("Submission", "CASE WHEN Year[S] > 1 THEN TRUE END")]


def test_each_branch_of_where_is_a_selection(ask):
    question = ask("Score[S] <= Prestige[A]? WHERE Author(A, S), Senior[A], Cites(R, S)")
    assert sorted(texts(question.selections)) == [
        ("Submission", "Author(A, S), Senior[A]"),
        ("Submission", "Cites(R, S)"),
    ]


@pytest.mark.parametrize("link", ["", "Author(A, S), "])
def test_where_and_by_on_the_rows_under_an_aggregate(ask, link):
    question = ask(
        f"AVG_Score[A] <= Prestige[A]? WHERE {link}Submitted(S, C), Blind[C] = 'Single', Senior[A]"
    )
    assert texts(question.selections) == [("Person", "Senior[A]")]
    assert texts(question.row_selections) == [("Submission", "Submitted(S, C), Blind[C] = 'Single'")]
    question = ask(f"MAX_Score[A] <= Prestige[A]? BY Blind[C], Senior[A] WHERE {link}Submitted(S, C)")
    assert [(each.pattern.head_class, each.on_rows) for each in question.by] == [
        ("Submission", True),
        ("Person", False),
    ]
    assert question.selections == question.row_selections == ()
    assert [rule.aggregate for rule in question.rules] == ["MAX"]


def test_a_treated_parent_needs_no_atoms(ask):
    spelled = ask("Score[S] <= Blind[C]? BY Name[C] WHERE Submitted(S, C), Name[C] > 'a'")
    for text in (
        "Score[S] <= Blind[C]? BY Name[C] WHERE Name[C] > 'a'",
        "score <= blind? BY name WHERE name > 'a'",
    ):
        assert (ask(text).by, ask(text).selections) == (spelled.by, spelled.selections)
    assert ask("Score[S] <= Blind[C]?").selections == ()


@pytest.mark.parametrize("response", ["Score[S]", "AVG_Score[A]"])
def test_by_without_its_atom_follows_the_one_path(ask, response):
    spelled = ask(f"{response} <= Prestige[A]? BY Blind[C] WHERE Submitted(S, C)")
    for by in ("Blind[C]", "blind"):
        question = ask(f"{response} <= Prestige[A]? BY {by}")
        assert (question.by, question.selections, question.row_selections) == (spelled.by, (), ())


def test_lags():
    model = Model.parse(TERMS)
    question = parse_question("Gpa[S] <= Help[S]@-1? WHERE Gpa[S]@-2 < 3", model)
    assert question.lag == 1
    assert [item.lag for item in question.selections[0].items] == [0, 2]
    with pytest.raises(ModelError, match="School has no TIME"):
        parse_question("Gpa[S] <= Budget[K]@-1?", model)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("Score[S] <= Prestige[A]", r"has a \?"),
        ("Scor[S] <= Prestige[A]?", "column 1.*Did you mean score"),
        ("Score[S] <= Prestige[S]?", "attribute of Person"),
        ("AVG_Scor[A] <= Prestige[A]?", "Did you mean AVG_Score"),
        ("Score[S] <= Prestige[A] WHER Year[S] > 1?", "Did you mean WHERE"),
        ("Score[S] <= Score[R]?", "both the response"),
        ("Score[S] <= Quality[S]?", "latent"),
        ("score <= name?", "Person or Conference"),
        ("Score[S] <= Name[X]?", "Person or Conference"),
        ("Score[S] <= Track[S] FROM 1 TO 1?", "same level"),
        ("Score[S] <= Prestige[A]? WHERE Blind[C] = 'Single'", r"Add WHERE Submitted\(S, C\)"),
        ("Score[S] <= Track[S]? BY Qualification[A]", r"Add WHERE Author\(A, S\)"),
        ("Score[S] <= Prestige[A]? WHEN MORE THAN 120% PEERS TREATED", "up to 100%"),
        ("Score[S] <= Prestige[A]? WHEN AT LEST 1 PEERS TREATED", "Did you mean LEAST"),
        ("Score[S] <= Prestige[A]? VERSUS ALL", "WHEN"),
        ("Score[S] <= Prestige[A]? BY Year[S] BY Track[S]", "twice"),
        ("AVG_Score[A] <= Prestige[A]? WHERE Author(A, S), Year[S] > Qualification[A]", "rows under"),
        ("AVG_Score[A] <= Prestige[A]? WHERE Author(A, S), Role[A, S] = 'first'", "rows under"),
    ],
)
def test_questions_that_make_no_sense(ask, text, message):
    with pytest.raises(ModelError, match=message):
        ask(text)

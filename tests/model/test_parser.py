import random
import re

import pytest

from causaldb import ModelError
from causaldb.model import Model, parse_question
from tests.model.examples import REVIEWS, RULES, TERMS, bound


def rules(text):
    return [str(rule) for rule in Model.parse(text).rules]


@pytest.mark.parametrize(
    "spelling",
    [
        "score[s] <- PRESTIGE[a] where author(a, s)",
        "Score(S) ← Prestige(A) WHERE Author[A, S]",
        'Score[S] ⇐ "Prestige"[A]\n  -- a comment\n  WHERE Author(A,\n S);',
        "[Submission, Author, Person].Prestige -> [Submission].Score",
    ],
)
def test_spellings_of_one_rule_agree(spelling):
    listed = REVIEWS + "ATTRIBUTE Score[Submission], Prestige[Person]\n"
    assert Model.parse(listed + spelling) == Model.parse(
        listed + "Score[S] <= Prestige[A] WHERE Author(A, S)"
    )


def test_no_word_is_reserved():
    text = "entity <= where, from\nwhere <= time\ntime <= key WHERE by <= 3 AND case > 1\nLATENT latent"
    assert rules(text.replace("case", '"case"'))[:3] == ["entity <= where", "entity <= from", "where <= time"]
    model = Model.parse("ENTITY Key FROM from KEY key\nTime[K] <= Key[K]\nKey[K] <= Every[K]")
    assert model.schema.entities[0].time is None
    assert len(model.rules) == 2


def test_sql_keywords_name_relationships_and_columns():
    model = Model.parse(
        "ENTITY Case\nRELATIONSHIP In(Case, Case)\nRELATIONSHIP Like(Case, Case)\n"
        "ATTRIBUTE big = order > 3 AND NOT end OR group NOT IN (select, to) OR interval::INT IS NULL\n"
        "y[A] <= x[B] WHERE In(A, B) AND Like(B, A), When[B] IN (1, 2), NOT (flag[A]), x[A] > -1"
    )
    names = {each.name for each in model.schema.attributes}
    assert names == {"big", "order", "end", "group", "select", "to", "interval", "y", "x", "When", "flag"}
    assert len(model.rules[0].pattern.links) == 4
    assert Model.parse(str(model)) == model


def test_quotes_hold_any_name():
    model = Model.parse('"a""b" <= "2B", "n.peers", order, "x -- #y"')
    assert [each.name for each in model.schema.attributes] == ['a"b', "2B", "n.peers", "order", "x -- #y"]
    assert Model.parse(str(model)) == model


def test_later_arrows_compare():
    assert rules("y <= x WHERE z <= 3, w<-1, v <> '--'") == ["y <= x WHERE z <= 3, w < -1, v <> '--'"]


def test_statements_continue_after_a_comma_and_before_a_clause():
    model = Model.parse("ENTITY W\n FROM w\n KEY a,\n b\n TIME t\n EVERY INTERVAL '2 hours'\ny <= x,\n z")
    (entity,) = model.schema.entities
    assert (entity.key, entity.time, entity.every.sql()) == (("a", "b"), "t", "INTERVAL '2' HOUR")
    assert len(model.rules) == 2


def test_dagitty_confounding_becomes_a_latent():
    model = Model.parse("# a graph\ndag {\n u [latent] ; u -> x -> y\n x <-> y }")
    assert {each.name for each in model.schema.attributes if each.latent} == {"u", "U_x_y"}
    assert sorted((r.cause.name, r.effect.name) for r in model.rules) == [
        ("U_x_y", "x"),
        ("U_x_y", "y"),
        ("u", "x"),
        ("x", "y"),
    ]


def test_a_file_from_a_windows_editor(tmp_path):
    (tmp_path / "m.carl").write_bytes((REVIEWS + RULES).replace("\n", "\r\n").encode("utf-8-sig"))
    assert Model.read(tmp_path / "m.carl") == Model.parse(REVIEWS + RULES)
    with pytest.raises(ModelError, match="cannot be read"):
        Model.read(tmp_path / "missing.carl")


@pytest.mark.parametrize(
    ("text", "line", "column", "message"),
    [
        ("ENTTY Person", 1, 1, "Did you mean ENTITY"),
        ("ENTITY Person FORM people", 1, 15, "Did you mean FROM"),
        ("y <= x\nz <=\nw <= z", 2, 5, "Expected a name"),
        ("y <= x[A", 1, 7, "never closed"),
        ("y <= x WHERE z = 'a", 1, 18, "not closed"),
        ("x -> y", 1, 3, "effect <= cause"),
        ("y <= x WHERE z >", 1, 14, "cannot be read"),
        ("y <= y", 1, 6, "cannot cause itself"),
        ("\ndag { a -> }", 2, 12, "Expected a node"),
        ("mag { a -- b }", 1, 1, "Use a dag"),
        ("dag { x -> X }", 1, 7, "ignore case"),
        ("ENTITY A\nENTITY a", 2, 8, "twice"),
        ("ENTITY A\nRELATIONSHIP R(A, B)", 2, 19, "B is not an entity"),
        ("ENTITY A TIME t EVERY 0", 1, 23, "positive"),
        ("ENTITY A FROM (DELETE FROM a)", 1, 15, "SQL cannot be read|FROM takes"),
        (REVIEWS + "Score[S] <= Prestige[A] WHERE Autor(A, S)", 8, 31, "Did you mean Author"),
        (TERMS + "Gpa[S] <= Hlep[S]", 9, 11, "Did you mean Help"),
        ("ATTRIBUTE a = b + 1\nATTRIBUTE b = a", 1, 11, "computed from itself"),
        ("LATENT u\nATTRIBUTE a = u > 0", 2, 11, "latent"),
        ("ATTRIBUTE a = x > avg(x)", 1, 15, "reads one row"),
        ("ATTRIBUTE a = x > (SELECT 1)", 1, 15, "reads one row"),
        ("ATTRIBUTE a = lag(x) OVER ()", 1, 15, "reads one row"),
        ("ATTRIBUTE a = random() < 0.5", 1, 15, "run to run"),
        ("ATTRIBUTE a = now() - born", 1, 15, "run to run"),
        ("ATTRIBUTE a = current_date - born", 1, 15, "run to run"),
    ],
)
def test_errors_say_where_and_what(text, line, column, message):
    with pytest.raises(ModelError, match=message) as caught:
        Model.parse(text)
    assert (caught.value.line, caught.value.column) == (line, column)


@pytest.mark.parametrize(
    "text",
    [
        "y <= x WHERE " + "(" * 5000 + "z" + ")" * 5000,
        "ATTRIBUTE a = x" + " + x" * 3000,
        "ATTRIBUTE a = " + "NOT " * 3000 + "x",
        "y <= x@-99999",
        "dag " + "{" * 5000,
        " " * 2_000_001,
        TERMS + "Gpa[S0] <= Gpa[S99] WHERE " + ", ".join(f"Friend(S{i}, S{i + 1})" for i in range(99)),
    ],
    ids=range(7),
)
def test_limits_are_refused(text):
    with pytest.raises(ModelError):
        Model.parse(text)


def test_a_large_flat_model():
    model = Model.parse("\n".join(f"x{i} <= x{i - 1}, x{i // 2 - 1}" for i in range(2, 502)))
    assert len(model.dependencies) == 1000


def mangled(rng, text):
    words = re.findall(r"\w+|\n|\S", text)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(words))
        other = rng.choice(
            [*words, "@", "@-1", "~", "!=", '"', "{", "}", "=", "%", "1e999", "*", "\x00", "."]
        )
        words[at : at + rng.randint(0, 1)] = [other] * rng.randint(0, 1)
    return " ".join(words).replace("< =", "<=").replace("- >", "->").replace("! =", "!=").replace("> =", ">=")


STATEMENTS = [
    "Gpa[S] <= Gpa[S]@-1, Difficulty[C]@-1, Grade[S, C] WHERE Takes(S, C)@-1, Help[S] = 1",
    "Gpa[S] <= Help[F], Budget[K] WHERE Friend(S, F), F != S, Attends(F, K), Close[S, F] > abs(Budget[K])",
    "Best[K] = MAX(Gpa[S]) WHERE Attends(S, K)\nATTRIBUTE Rich[School] = Best > AVG_Help",
    "[Student, Student@-1, Takes@-1, Course@-1].Difficulty -> [Student].Gpa\nCATEGORY Help[Student]",
    "ENTITY Town FROM (SELECT a FROM t) KEY (a, b) TIME c EVERY 1 DAY\nRELATIONSHIP In(School ONCE, Town BY (a, b))",
    "AVG_Gpa[C] <= Gpa[S] WHERE Takes(S, C)\nLATENT U[Course]\nN[C] = COUNT(S) WHERE Takes(S, C)",
    "DATED Gpa[Student] BY Help\nL[K] = LAST(Gpa[S] * 2) WHERE Attends(S, K), Gpa[S] WITHIN 3 AFTER Budget[K]\n"
    "ATTRIBUTE T[Student] = time_of(L) + Budget\nA[K] = ANY(S) WHERE Attends(S, K), time_of(Gpa[S]) BEFORE L[K]",
    "EVENT E[Student] AT Gpa IF Help = 1 UNLESS Help = 2 SINCE 3\nMISSING Gpa[Student] = -1, 'x'\n"
    "RANDOMIZED Help[Student] 0 1/3, 1 2/3\nLATENT U[School] STABLE\n"
    "D[K] = COUNT(DISTINCT Help[S]) WHERE Attends(S, K)",
]
QUESTIONS = [
    "AVG_Score[A] <= Prestige[A]? WHEN MORE THAN 33% PEERS TREATED VERSUS AT MOST 1/3 BY Blind[C] "
    "WHERE Author(A, S), Submitted(S, C), Year[S] > 2000, Role[A, S] = 'x'",
    "Score[S] <= Track[R] FROM 'a' TO -2? AMONG TREATED WHERE Cites(R, S), R != S BY Year[S], blind",
    "ln(Score[S]) <= Year[S] > 2 FROM 0 TO 1, Blind[C]? THROUGH Track[S] NEAR Year[S] = 3 BY abs(Year[S]) % 2",
    "SUM(Score[S]) / SUM(Year[S] + 1) <= Year[S] FROM 0 TO 9 STEP 3? AMONG OVERLAP LANDMARK 3 DAYS",
]


def check_mangled(seeds):
    """Broken text raises ModelError alone, and whatever is accepted can be written and read back."""
    reviews = bound(REVIEWS + RULES)
    for seed in seeds:
        rng = random.Random(seed)
        text = rng.choice([TERMS, TERMS, TERMS.replace("School\n", "School FROM s\n", 1), ""])
        text += mangled(rng, rng.choice(STATEMENTS))
        question = mangled(rng, rng.choice(QUESTIONS))
        try:
            parse_question(question, reviews)
        except ModelError as error:
            assert error.line == 1, question
        try:
            model = Model.parse(text)
        except ModelError as error:
            assert error.line is not None, text
        else:
            assert Model.parse(str(model)) == model, text


def test_broken_text_raises_only_model_errors():
    check_mangled(range(400))

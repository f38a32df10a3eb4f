import pyarrow as pa
import pytest

import causaldb

MODEL = """
ENTITY Person FROM people KEY person
ENTITY Paper FROM papers KEY paper
RELATIONSHIP Wrote(Person, Paper) FROM wrote
LATENT Quality[Paper]
Quality[S] <= Skill[A] WHERE Wrote(A, S)
Score[S] <= Quality[S]
"""


@pytest.fixture
def db():
    tables = {
        "people": {"person": ["ann", "bo", "cy"], "Skill": [1, 2, 3]},
        "papers": {"paper": ["p", "q"], "Score": [1, 2]},
        "wrote": {"person": ["ann", "bo", "bo", "bo"], "paper": ["p", "p", "q", "q"]},
    }
    with causaldb.connect({name: pa.table(columns) for name, columns in tables.items()}, model=MODEL) as db:
        yield db


def test_the_whole_ground_graph(db):
    graph = db.ground_graph()
    assert graph.parents("Quality[p]") == ("Skill[ann]", "Skill[bo]")
    assert graph.latent == {"Quality[p]", "Quality[q]"}
    assert (len(graph.nodes), len(graph.edges)) == (7, 5)


def test_the_part_around_an_item_or_a_node(db):
    assert db.ground_graph(around="q", hops=1).nodes == ("Quality[q]", "Score[q]", "Skill[bo]")
    assert db.ground_graph(around="score[q]", hops=1).nodes == ("Quality[q]", "Score[q]")
    with pytest.raises(causaldb.DataError, match="No item has the key"):
        db.ground_graph(around="x'; --")


def test_jaccard_distance_of_last_terms_courses_from_this_terms():
    tables = {
        "students": {"student": [1, 1, 2, 2], "term": [1, 2, 1, 2]},
        "courses": {"course": ["a", "b"]},
        "takes": {"student": [1, 1, 1, 2, 2], "course": ["a", "a", "b", "b", "b"], "term": [1, 2, 2, 1, 2]},
    }
    model = """ENTITY Student FROM students KEY student TIME term
    ENTITY Course FROM courses KEY course
    RELATIONSHIP Takes(Student, Course) FROM takes TIME term"""
    with causaldb.connect({name: pa.table(columns) for name, columns in tables.items()}, model=model) as db:
        found = db.jaccard_distance("[Student, Takes, Course]", "[Student, Student@-1, Takes@-1, Course]")
    assert (found.mean, found.median, found.items) == pytest.approx(((1 + 1 + 0.5 + 0) / 4, 0.75, 4))


@pytest.mark.parametrize("hops", [1.5, -1, "2"])
def test_hops_are_a_whole_number(db, hops):
    with pytest.raises(causaldb.Error, match="`hops` must be a whole number"):
        db.ground_graph("q", hops)

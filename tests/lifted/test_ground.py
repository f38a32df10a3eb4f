import random
from itertools import product

import pytest

from causaldb import Graph, lifted
from causaldb.errors import DataError, Error
from causaldb.graph import separated
from causaldb.lifted import Skeleton, ground_graph, random_skeleton, reached, terminal_set
from causaldb.model import Model, path_pattern
from tests.lifted.cases import FRIENDS, SCHOOL, random_schema, read_cases, schema_of, variables_of


def test_reference_terminal_sets(shared):
    for case in read_cases(shared, "terminal_sets"):
        skeleton = Skeleton.of(schema_of(case), **case["skeleton"])
        path, base = case["path"], case["base"]
        assert terminal_set(skeleton, path, base) == set(case["path_semantics"])
        assert terminal_set(skeleton, path, base, "bridge-burning") == set(case["bridge_burning"])


def by_brute_force(skeleton, pattern, head):
    def fits(items):
        placed = zip(items, pattern.items, strict=True)
        if len({item.step + lag for item, (_, lag) in placed if item.step is not None}) > 1:
            return False
        for row in {link.row for link in pattern.links}:
            keys = items[row].participants
            readings = (
                [keys, keys[::-1]] if skeleton.schema.relationship(items[row].cls).symmetric else [keys]
            )
            same = {row}.union(*(step for step in pattern.steps if row in step))
            links = [link for link in pattern.links if link.row in same]
            if not any(all(read[k.role] == items[k.item].key for k in links) for read in readings):
                return False
        return all(items[a].key == items[b].key for a, b in pattern.steps) and all(
            items[a].key != items[b].key for a, b in pattern.distinct
        )

    others = (skeleton.of_class(cls) for cls, _ in pattern.items[1:])
    return {items[pattern.tail] for items in product([head], *others) if fits(items)}


@pytest.mark.parametrize("time", [0.0, 0.6, 1.0])
def test_walks_agree_with_trying_every_assignment(time):
    found = 0
    for seed in range(25):
        rng = random.Random(seed)
        schema = random_schema(rng, rng.randint(1, 3), time=time, loops=True, triple=True)
        skeleton = random_skeleton(schema, 2, steps=2, gaps=0.1, random_state=rng)
        variables = variables_of(schema, rng.choice(schema.attributes).owner, 3)
        for variable in rng.choices(variables, k=3):
            pattern = path_pattern(variable.path, schema)
            for head in skeleton.of_class(pattern.head_class)[-2:]:
                assert reached(skeleton, pattern, head) == by_brute_force(skeleton, pattern, head)
                found += len(reached(skeleton, pattern, head))
    assert found > 50


def test_a_pattern_with_a_cycle():
    model = Model.parse(
        """ENTITY P
        RELATIONSHIP Knows(P, P)
        ATTRIBUTE X[P], Y[P]
        Y[A] <= X[B] WHERE Knows(A, B), Knows(B, C), Knows(C, A)"""
    )
    pattern = model.rules[0].pattern
    for seed in range(5):
        skeleton = random_skeleton(model.schema, 3, random_state=seed)
        for head in skeleton.of_class("P"):
            assert reached(skeleton, pattern, head) == by_brute_force(skeleton, pattern, head)


def test_the_four_kinds_of_temporal_path():
    takes = {
        ("ac", 0): ("ann", "c"),
        ("bc", 0): ("bob", "c"),
        ("bc", 1): ("bob", "c"),
        ("dc", 1): ("dee", "c"),
    }
    students = list(product(["ann", "bob", "dee"], [0, 1]))
    skeleton = Skeleton.of(
        Model.parse(SCHOOL).schema, {"Student": students, "Course": [("c", 0), ("c", 1)]}, {"Takes": takes}
    )
    for path, expected in {
        "[Course, Takes, Student]": {"bob@1", "dee@1"},
        "[Course, Course@-1, Takes@-1, Student@-1]": {"ann@0", "bob@0"},
        "[Course, Takes, Takes@-1, Student@-1]": {"bob@0"},
        "[Course, Takes, Student, Student@-1]": {"bob@0", "dee@0"},
    }.items():
        assert terminal_set(skeleton, path, "c@1") == expected
    graph = ground_graph(Model.parse(SCHOOL), skeleton)
    assert graph.parents("Gpa[ann@1]") == ("Difficulty[c@0]",)
    assert graph.parents("Difficulty[c@1]") == ("Gpa[bob@1]", "Gpa[dee@1]")


def test_a_symmetric_row_lasts_whichever_way_it_is_written():
    schema = Model.parse("ENTITY P TIME t\nRELATIONSHIP Friend(P, P) SYMMETRIC TIME t").schema
    rows = {("f", 0): ("b", "a"), ("g", 1): ("a", "b")}
    skeleton = Skeleton.of(schema, {"P": product("ab", [0, 1])}, {"Friend": rows})
    assert terminal_set(skeleton, "[P, Friend, Friend@-1, P@-1]", "a@1") == {"b@0"}


def test_conditions_and_formulas_are_causes():
    model = Model.parse(
        """ENTITY Stay
        ENTITY Event
        RELATIONSHIP Charted(Event ONCE, Stay)
        ATTRIBUTE Value[Event], Code[Event], Days[Stay]
        ATTRIBUTE Long[Stay] = Days > 7
        Days[S] <= Value[E] WHERE Charted(E, S), Code[E] = 211"""
    )
    rows = {"c1": ("e1", "s"), "c2": ("e2", "s")}
    skeleton = Skeleton.of(model.schema, {"Stay": ["s"], "Event": ["e1", "e2"]}, {"Charted": rows})
    graph = ground_graph(model, skeleton, holds=lambda _, match: any(i.key == "e1" for i in match.values()))
    assert graph.parents("Days[s]") == ("Code[e1]", "Code[e2]", "Value[e1]")
    assert graph.parents("Long[s]") == ("Days[s]",)


def test_random_skeletons_respect_once():
    schema = Model.parse(
        "ENTITY P\nRELATIONSHIP Pair(P ONCE, P ONCE) SYMMETRIC\nRELATIONSHIP Boss(P ONCE, P)"
    ).schema
    skeleton = random_skeleton(schema, 20, degree=3)
    paired = [key for row in skeleton.of_class("Pair") for key in set(row.participants)]
    reporting = [row.participants[0] for row in skeleton.of_class("Boss")]
    assert len(paired) == len(set(paired)) > 10
    assert len(reporting) == len(set(reporting)) > 10


def test_acyclification_keeps_the_separations():
    model = Model.parse(FRIENDS + "[Person, Friend, Person].Spend -> [Person].Spend")
    answers = set()
    for seed in range(40):
        graph = ground_graph(model, random_skeleton(model.schema, 4, degree=0.6, random_state=seed))
        plain = lifted.acyclification(graph)
        assert (graph.kind, plain.kind) == ("digraph", "dag")
        for attempt in range(5):
            x, y, *given = random.Random(seed * 5 + attempt).sample(graph.nodes, 5)
            answers.add(separated(plain, x, y, given))
            assert separated(plain, x, y, given) == separated(graph, x, y, given)
    assert answers == {True, False}


@pytest.mark.parametrize(
    ("entities", "rows", "message"),
    [
        ({"Studnet": []}, {}, "Did you mean Student"),
        ({"Student": ["ann"]}, {}, r"a \(key, step\) pair"),
        ({}, {"Takes": {("t", 0): ("ann",)}}, "needs a key for each of Student, Course"),
    ],
)
def test_bad_skeletons(entities, rows, message):
    with pytest.raises(DataError, match=message):
        Skeleton.of(Model.parse(SCHOOL).schema, entities, rows)


def test_acyclification_keeps_selection():
    assert lifted.acyclification(Graph.parse("digraph { a -> s ; b -> s ; s [selected] }")).selected == {"s"}


def test_a_ground_graph_names_the_argument_of_the_wrong_type():
    model = Model.parse("ENTITY Pupil; [Pupil].Hours -> [Pupil].Mark")
    with pytest.raises(Error, match=r"Expected a Skeleton.* float"):
        ground_graph(model, 1.5)
    with pytest.raises(Error, match=r"`attributes` is a collection.* 1\.5"):
        ground_graph(model, Skeleton.of(model.schema, {"Pupil": ["ann"]}), 1.5)

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import causaldb
from causaldb import Model
from causaldb.cli import main
from causaldb.model import parse_question
from causaldb.plan import make_plan
from causaldb.report.diagram import ROLES
from causaldb.report.text import by_arm, headline, rounded, sensitivity
from tests.report.reading import ODD, REVIEWS, Read, fills, words


def run(*arguments):
    with pytest.raises(SystemExit) as ended:
        main([str(each) for each in arguments])
    return ended.value.code


def test_the_page_gives_the_answer_first_and_then_its_grounds(by_policy, tmp_path):
    page = by_policy.report(tmp_path / "new" / "out.html")
    assert (tmp_path / "new" / "out.html").read_text("utf-8") == page == by_policy.report()
    single = by_policy.groups["Single"]
    rest = Read(page).text
    for expected in [
        headline(by_policy),
        rounded(by_policy.naive, by_policy.std_error),
        " to ".join(rounded(end, single.std_error) for end in single.ci),
        "Quality",
        "blocks a back-door path: Qualification[Person]",
        "Overlap.",
        "Balance.",
        "Share of linked Person rows treated",
        sensitivity(by_policy),
        "No row was left out",
        *by_policy.plan.assumptions,
        " ".join(by_policy.sql.split()),
    ]:
        assert expected in rest
        rest = rest.partition(expected)[2]


def test_rows_left_out_are_counted(with_peers, odd):
    ((reason, counts),) = with_peers.left_out.items()
    assert f"{reason}: {by_arm(counts)}" in Read(with_peers.report()).text
    assert "Kept, by prediction: 30 (" in Read(odd.report()).text


def test_the_sentence_and_its_interval_point_the_same_way(by_policy, with_peers):
    lowered = replace(by_policy, estimate=-2.0, std_error=0.5, rival=None)
    assert headline(lowered) == "Prestige lowers Score by 2.00 (95% interval 1.02 to 2.98)."
    assert headline(with_peers).startswith("Prestige, own and peers' together, raises AVG_Score")


def test_an_average_over_linked_rows_has_peers(with_peers):
    text = Read(with_peers.report()).text
    assert (
        "Share of peers treated" in text and "Zero is an untreated row with none of its peers treated" in text
    )


def test_a_front_door_is_named_and_marked():
    rng, size = np.random.default_rng(0), 1500
    u = rng.normal(size=size)
    t = u + rng.logistic(size=size) > 0
    m = 2 * t - 1 + rng.logistic(size=size) > 0
    rows = pa.table({"t": t, "m": m, "y": m + u + rng.normal(size=size)})
    with causaldb.connect(rows, model="LATENT u\nt <= u\nm <= t\ny <= m, u") as db:
        effect = db.effect("y <= t?")
    assert "by the front door m" in Read(effect.report()).text
    assert fills(effect.plan.draw())["m"] == ROLES["route"]["fillcolor"]


def test_names_stay_text_and_no_row_is_shown(odd):
    for page in odd.report(), odd._repr_html_():
        read = Read(page)
        assert not read.tags & {"script", "img"}
        assert all(label in read.text for label in ODD)
        assert "secret" not in page
    assert "script" not in Read(odd.plan._repr_html_()).tags
    assert Read(odd.report()._repr_html_()).tags == {"iframe"}


def test_a_weak_instrument_is_named_and_its_interval_has_no_ends(unbounded):
    text = Read(unbounded.report()).text
    assert "-∞ to ∞" in text and "by the instrument z" in text and "To erase the effect" not in text
    assert all(assumption in text for assumption in unbounded.plan.detours[0].assumptions)


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (["y <= t, x0", "t <= x0", *(f"x{i} <= x{i + 1}" for i in range(130))], "only the neighbours"),
        (
            [f"{effect} <= {', '.join(f'x{i}' for i in range(70))}" for effect in "ty"] + ["y <= t"],
            "too large to draw",
        ),
    ],
)
def test_a_large_model_is_drawn_in_part_or_not_at_all(rules, expected):
    model = Model.parse("\n".join(rules))
    assert expected in Read(make_plan(model, parse_question("y <= t?", model))._repr_html_()).text


def test_an_effect_of_exactly_zero_has_a_page(by_policy):
    diagnostics = replace(by_policy.diagnostics, robustness=0.0, balance={}, overlap=None)
    zero = replace(by_policy, estimate=0.0, std_error=0.0, naive=0.0, diagnostics=diagnostics, groups={})
    assert "no clear effect" in Read(zero.report()).text


def test_a_path_that_cannot_be_written(by_policy, tmp_path):
    (tmp_path / "taken.html").mkdir()
    with pytest.raises(causaldb.Error, match="Cannot write"):
        by_policy.report(tmp_path / "taken.html")


def test_the_command_writes_a_report_beside_its_json(tmp_path, capsys):
    question = "Prestige[A] <= Qualification[A]?"
    assert run("effect", REVIEWS, question, "--json", "--report", tmp_path / "out.html") == 0
    assert json.loads(capsys.readouterr().out)["question"] == question
    assert question in Read((tmp_path / "out.html").read_text("utf-8")).text
    assert run("effect", REVIEWS, question, "--report", tmp_path / "authors.csv") == 1
    assert not capsys.readouterr().out and not (tmp_path / "authors.csv").exists()


def test_a_job_has_one_page_which_quotes_no_value(tmp_path):
    (tmp_path / "good.csv").write_text("t,y\n" + "".join(f"{i % 2},{i % 2 + i % 7}\n" for i in range(200)))
    (tmp_path / "bad.csv").write_text("id,a,b\nsecret,0,1\nsecret,1,2\n")
    (tmp_path / "named.csv").write_text("who,z\nsecret a,1\nsecret b,2\n")
    (tmp_path / "model.carl").write_text(
        "ENTITY G FROM good\nENTITY B FROM bad KEY id\ny[G] <= t[G]\nb[B] <= a[B]\nENTITY N FROM named\nz[N] <= who[N]"
    )
    (tmp_path / "job.toml").write_text("""source = "."
    output = "out/results.csv"
    report = "out/results.html"
    questions = [{name = "<b>first", question = "y[G] <= t[G]?"}, "b[B] <= a[B]?", "y[G] <= tt[G]?",
        "z[N] <= who[N]?", "z[N] <= who[N] FROM 'x' TO 'y'?"]""")
    assert run("run", tmp_path / "job.toml") == 1
    text = Read((tmp_path / "out/results.html").read_text("utf-8")).text
    assert all(
        part in text for part in ["Answers to 5 questions", "<b>first", "t raises y", "table bad", "tt"]
    )
    assert "secret" not in text and "secret" in (tmp_path / "out/results.csv").read_text()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([REVIEWS], "AVG_Score"),
        ([REVIEWS, "--question", "Score[S] <= Prestige[A]?"], "Prestige"),
        ([REVIEWS, "--abstract", "Person", "--hops", 0], "[Person].Prestige"),
        (["pag { a @-> b }", "--pin", "a=0,0", "--pin", "b=1,0"], "a"),
    ],
)
def test_the_draw_command(arguments, expected, capsys):
    assert run("draw", *arguments) == 0
    assert expected in words(capsys.readouterr().out)


def test_the_draw_command_reads_files_and_rows(tmp_path, capsys):
    (tmp_path / "g.dagitty").write_text("# a comment\ndag { a -> b -> c }")
    assert run("draw", tmp_path / "g.dagitty", "--around", "a", "-o", tmp_path / "g.svg") == 0
    assert words((tmp_path / "g.svg").read_text()) == ["a", "b"]
    (tmp_path / "people.csv").write_text("id,t,y\nann,0,1\nbob,1,2\n")
    (tmp_path / "model.carl").write_text("ENTITY P FROM people KEY id\ny <= t")
    assert run("draw", tmp_path, "--ground", "--around", "ann") == 0
    assert words(capsys.readouterr().out) == ["t[ann]", "y[ann]"]
    assert run("draw", tmp_path / "missing.carl") == 1
    assert run("draw", "dag { a }", "--pin", "a") == 2

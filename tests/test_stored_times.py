"""However times and endings are stored, a study gives one answer, or says what to write."""

import numpy as np
import pyarrow as pa
import pytest

import causaldb
from causaldb import DataError, ModelError

N = 400
rng = np.random.default_rng(0)
start, drug, wait = rng.integers(0, 300, N), rng.integers(1, 3, N), rng.integers(0, 7, N)
DAY = np.datetime64("2020-01-01")
STORED = {
    "date": lambda days: DAY + days,
    "text": lambda days: (DAY + days).astype(str),
    "midnight": lambda days: (DAY + days).astype("datetime64[ns]"),
    "noon": lambda days: DAY + days + np.timedelta64(12 * 3600, "s"),
    "digits": lambda days: np.char.replace((DAY + days).astype(str), "-", "").astype(int),
}
LOGS = """ENTITY Person FROM person KEY id
    ENTITY Rx FROM rx DATED day; RELATIONSHIP Took(Rx, Person) FROM rx
    ENTITY Dx FROM dx DATED day; RELATIONSHIP Had(Dx, Person) FROM dx
    Drug[P] = FIRST(drug[E]) WHERE Took(E, P)
    Onset[P] = MIN(day[D]) WHERE Had(D, P), D AFTER Drug[P]
    EVENT Bleed[Person] AT Onset UNTIL last; Bleed[P] <= Drug[P]
"""
BLEED = "Bleed[P] <= Drug[P] FROM 1 TO 2? WITHIN 3"
bled = (wait > 0) & (wait <= 3)
RISK_DIFFERENCE = bled[drug == 2].mean() - bled[drug == 1].mean()


def effect(source, model, question):
    with causaldb.connect(source, model=model) as db:
        return db.effect(question)


def logs(rx="date", dx="date"):
    ids = np.arange(N)
    return {
        "person": pa.table({"id": ids, "entry": STORED[rx](start - 5), "last": STORED[rx](start + 50)}),
        "rx": pa.table({"id": ids, "drug": drug, "day": STORED[rx](start)}),
        "dx": pa.table({"id": ids, "day": STORED[dx](start + wait)}),
    }


@pytest.mark.parametrize(
    "stored", [("text", "noon"), ("midnight", "noon"), ("noon", "text"), ("text", "text")]
)
@pytest.mark.parametrize("question", [BLEED, "Soon[P] <= Drug[P] FROM 1 TO 2?"])
def test_whole_days_compare_as_dates_in_any_type(stored, question):
    soon = "Soon[P] = ANY(D) WHERE Had(D, P), D WITHIN 3 DAYS AFTER Drug[P]; Soon[P] <= Drug[P]"
    assert effect(logs(*stored), LOGS + soon, question).estimate == pytest.approx(RISK_DIFFERENCE, abs=1e-4)


@pytest.mark.parametrize("stored", ["date", "text", "midnight", "noon"])
def test_a_number_added_to_a_time_counts_days(stored):
    soon = "Soon[P] = ANY(D) WHERE Had(D, P), D AFTER Drug[P], NOT D AFTER Drug[P] + 3; Soon[P] <= Drug[P]"
    found = effect(logs(stored, stored), LOGS + soon, "Soon[P] <= Drug[P] FROM 1 TO 2?")
    assert found.estimate == pytest.approx(RISK_DIFFERENCE, abs=1e-4)


def test_units_are_not_selected_by_their_follow_up():
    with pytest.raises(ModelError, match="how long they were followed"):
        effect(logs(), LOGS, f"{BLEED} WHERE last[P] AFTER Drug[P] + 30")
    assert effect(logs(), LOGS, f"{BLEED} WHERE last[P] AFTER Drug[P]").units == N


def test_ever_treated_is_immortal_time_beside_durations_too():
    model = """Ever[P] = ANY(E) WHERE Took(E, P), drug[E] = 2
        ATTRIBUTE Days[Person] = last - entry; EVENT Death[Person] AT Days IF id > 9; Death[P] <= Ever[P]"""
    with pytest.raises(ModelError, match="immortal time"):
        effect(logs(), LOGS + model, "Death[P] <= Ever[P]? WITHIN 30")


@pytest.mark.parametrize("stored", ["date", "text", "midnight"])
def test_the_landmark_offered_for_a_count_runs(stored):
    lines = """Ever[P] = ANY(E) WHERE Took(E, P), drug[E] = 2
        Any[P] = ANY(D) WHERE Had(D, P), D WITHIN 20 DAYS AFTER entry[P]"""
    rule, question = "\nAny[P] <= Ever[P]", "Any[P] <= Ever[P]?"
    with pytest.raises(ModelError, match="immortal time") as refusal:
        effect(logs(stored), LOGS + lines + rule, question)
    found = effect(logs(stored), LOGS + str(refusal.value).split("\n", 1)[1] + rule, question)
    assert found.estimate == pytest.approx((wait > 0)[drug == 2].mean() - (wait > 0)[drug == 1].mean())


def test_the_unit_table_has_the_same_windows():
    soon = "Soon[P] = ANY(D) WHERE Had(D, P), D WITHIN 3 DAYS AFTER Drug[P]; Soon[P] <= Drug[P]"
    with causaldb.connect(logs("text", "noon"), model=LOGS + soon) as db:
        rows = db.unit_table("Soon[P] <= Drug[P] FROM 1 TO 2?").order("id").df()
    assert (rows["Soon"] == bled).all()


FLAT = pa.table(
    {
        "a": drug == 2,
        "days": np.where(bled, wait, 4),
        "status": bled + 1,
        "flag": bled * 1.0,
        "written0": [day.strftime("%d/%m/%Y") for day in (DAY + start).tolist()],
        "onset": pa.array(wait, mask=~bled),
        "left": pa.array(np.full(N, 9), mask=np.arange(N) % 4 == 0),
        "censored": pa.array(np.full(N, 9), mask=bled),
        **{f"{name}0": STORED[name](start) for name in STORED},
        **{f"{name}1": STORED[name](start + np.where(bled, wait, 9)) for name in STORED},
    }
)


@pytest.mark.parametrize(
    "times",
    [
        "AT days IF flag",
        "AT midnight1 - midnight0 IF status = 2",
        "AT text1 IF flag UNTIL '2030-01-01' SINCE noon0",
        "AT onset UNTIL censored",
        "AT onset UNTIL coalesce(left, 9)",
    ],
)
def test_ways_to_write_one_event(times):
    found = effect(FLAT, f"EVENT E {times}; E <= a", "E <= a? WITHIN 3")
    assert found.estimate == pytest.approx(RISK_DIFFERENCE, abs=1e-4)


@pytest.mark.parametrize(
    ("times", "error", "message"),
    [
        ("AT days IF status", DataError, "IF status = 2"),
        ("AT onset UNTIL left", DataError, "would raise the risks"),
        ("AT onset IF flag", DataError, "no end of follow-up"),
        ("AT days IF flag; E <= days", ModelError, "is the time of E"),
    ],
)
def test_events_that_would_be_misread(times, error, message):
    with pytest.raises(error, match=message):
        effect(FLAT, f"EVENT E {times}; E <= a", "E <= a? WITHIN 3")


def test_dates_as_digits_are_refused_with_the_lines_that_read_them():
    with pytest.raises(DataError, match="written as digits") as refusal:
        effect(FLAT, "EVENT E AT digits1 IF flag SINCE digits0; E <= a", "E <= a? WITHIN 3")
    lines = str(refusal.value).split("\n", 1)[1]
    found = effect(
        FLAT, f"{lines}\nEVENT E AT digits1_date IF flag SINCE digits0_date; E <= a", "E <= a? WITHIN 3"
    )
    assert found.estimate == pytest.approx(RISK_DIFFERENCE, abs=1e-4)


def test_dates_in_another_format_are_refused_with_the_line_that_reads_them():
    with pytest.raises(DataError, match=r"written0.* not an ISO date") as refusal:
        effect(FLAT, "EVENT E AT date1 IF flag SINCE written0; E <= a", "E <= a? WITHIN 3")
    line = str(refusal.value).split("\n", 1)[1]
    found = effect(FLAT, f"{line}\nEVENT E AT date1 IF flag SINCE written0_date; E <= a", "E <= a? WITHIN 3")
    assert found.estimate == pytest.approx(RISK_DIFFERENCE, abs=1e-4)

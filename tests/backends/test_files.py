import gzip
from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from causaldb import DataError
from causaldb.backends import open_source
from tests.backends.reading import kinds, query, rows

CLEAN = "id,name,dose,day\n007,Zoë,1.5,2020-01-31\n010,,,2020-02-01\n123,Al,-1200.25,\n"
ROWS = [
    ("007", "Zoë", 1.5, date(2020, 1, 31)),
    ("010", None, None, date(2020, 2, 1)),
    ("123", "Al", -1200.25, None),
]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
LONG_ROWS = f"1,{'x' * 10_000}\n" * 110
SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1200", "1.200"),
    "thousands spaces": EUROPEAN.replace("1200", "1\u00a0200"),
    "thousands commas": CLEAN.replace("-1200.25", '"−1,200.25"'),
    "NA": CLEAN.replace("010,,", "010,NA,NA"),
    "other gaps": CLEAN.replace("010,,", "010,NULL,#DIV/0!").replace("25,", "25,n/a"),
    "title": "Doses, by patient\n\n" + CLEAN,
    "padded title": "Doses,,,\n,,,\n" + CLEAN,
    "notes": "# Exported: today\n# Source: ward\n" + CLEAN,
    "hint": "sep=;\n" + EUROPEAN,
    "blank rows": CLEAN.replace("\n010", "\n\n  \n,,,\n010") + ",,,\n\n",
    "spaces": CLEAN.replace(",", ", ").replace("Al", '"Al"'),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "capitals": CLEAN.replace("id,name", "ID,Name"),
    "day first": CLEAN.replace("2020-01-31", "31/01/2020").replace("2020-02-01", "01/02/2020"),
    "month first": CLEAN.replace("2020-01-31", "1/31/2020").replace("2020-02-01", "2/1/2020"),
    "month names": CLEAN.replace("2020-01-31", "31 Jan 2020").replace("2020-02-01", "1 Feb 2020"),
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path

    return save


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(saved, form):
    assert rows(saved(SAVED[form]), "FROM t ORDER BY id") == ROWS


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1"] * 40_000 + ["1.6"], [1.0] * 40_000 + [1.6]),
        (["Yes", "no", "NA"], [True, False, None]),
        (["EU", "NA", "APAC"], ["EU", "NA", "APAC"]),
        (["None", "Mild", "-"], ["None", "Mild", "-"]),
        (["9007199254740993", "9223372036854775807"], [9007199254740993, 9223372036854775807]),
        (["92233720368547758071", "1"], ["92233720368547758071", "1"]),
        (["1.234", "2"], [1.234, 2.0]),
        (['"1,234"', '"1,234,567"'], [1234, 1234567]),
        (["2020-01-01 10:30", "2020-01-02"], [datetime(2020, 1, 1, 10, 30), datetime(2020, 1, 2)]),
        (["Bern", "BERN", "bern", "Bern", "Aa", "aa"] * 2, (["Bern"] * 4 + ["Aa", "aa"]) * 2),
        (["AABB", "AaBb", "aabb"] * 2, ["AABB", "AaBb", "aabb"] * 2),
        (["key", "KEY"], ["key", "KEY"]),
        (['"a\n2,b"', "d"], ["a\n2,b", "d"]),
        (['"a,\n""b"""', "c"], ['a,\n"b"', "c"]),
    ],
    ids=lambda cells: str(cells[-1]),
)
def test_types_come_from_every_cell(saved, cells, values):
    folder = saved("i,x\n" + "".join(f"{i},{cell}\n" for i, cell in enumerate(cells)))
    read = [x for (x,) in rows(folder, "SELECT x FROM t ORDER BY i")]
    assert read == values and type(read[0]) is type(values[0])


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["1,234", "5"], "decimals or thousands"),
        (["1.234", "5"], "decimals or thousands"),
        (["01/02/2020", "03/04/2020"], "day or the month"),
        (["13/02/2020", "02/13/2020"], "no one order"),
        (["02/03/20"], "could be the year"),
        (["2020-01-01", "2020-01-02", "2020-02-30"], "'2020-02-30', among dates"),
    ],
)
def test_an_ambiguous_column_stops_only_those_who_read_it(saved, cells, cause):
    backend = open_source(saved("i;x\n" + "".join(f"1;{cell}\n" for cell in cells)))
    assert rows(backend, "SELECT count(i) FROM t") == [(len(cells),)]
    with pytest.raises(DataError, match=cause) as caught:
        rows(backend, "SELECT x FROM t")
    assert (caught.value.table, caught.value.column) == ("t", "x")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("latin-1"), "not UTF-8.*'CSV UTF-8'"),
        (EUROPEAN.replace("Zoë", "5 €").encode("cp1252"), "not UTF-8.*'CSV UTF-8'"),
        (SAVED["tabs"].encode("utf-16"), "not UTF-8.*'CSV UTF-8'"),
        (f"a,b\n{LONG_ROWS}2,Zoë\n".encode("cp1252"), "not UTF-8.*'CSV UTF-8'"),
        (f"a,b\n{LONG_ROWS}2,Zoë,3\n".encode("cp1252"), "not UTF-8.*'CSV UTF-8'"),
        ('a,b\n1,x\n2,x\n3,"y\n4,z\n', "Line 4 .* opens a quote"),
        ('a,b\n1,x\n2,"y\n3,z\n4,"w\n5,v\n', "Line 3 .* opens a quote"),
        (CLEAN + "5,Bo\n", "5,Bo"),
        (CLEAN + "Total,,3,\n", "totals"),
        ("1,2\n3,4\n", "Add a header"),
        ("a,A\n1,2\n", "same name"),
        ("", "empty"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_unreadable_files_name_the_cause(saved, content, cause):
    with pytest.raises(DataError, match=cause):
        rows(saved(content), "FROM t")


def test_a_letter_cut_in_two_by_the_first_block_is_still_utf8(saved):
    assert rows(saved("a,bc\r" + f"1,{'é' * 5000}x\r" * 110), "SELECT count(*) FROM t") == [(110,)]


def test_odd_shapes(saved):
    assert rows(saved("a,b\n"), "FROM t") == rows(saved("a,b"), "FROM t") == []
    assert rows(saved("x\n1,5\n2,5\n3,25\n".replace(",", ".")), "SELECT sum(x) FROM t") == [(7.25,)]
    assert kinds(saved(",x\n0,5\n"), "t") == {"column0": "integer", "x": "integer"}


def test_folders_of_parts(saved, tmp_path):
    saved(gzip.compress(b"a,b\n1,x\n"), "logs/day=1/0.csv.gz")
    saved("b;a\ny;2,5\n", "logs/day=2/0.csv")
    pq.write_to_dataset(pa.table({"k": ["007", "010"], "v": [1, 2]}), tmp_path / "parts", ["k"])
    pq.write_table(pa.table({"v": [2.5]}), tmp_path / "parts/k=010/z[1].parquet")
    saved("not data", "parts/_temporary/x.parquet")
    assert list(open_source(tmp_path).tables()) == ["logs", "parts"]
    assert rows(tmp_path, "FROM logs ORDER BY a") == [(1.0, "x", 1), (2.5, "y", 2)]
    for source in tmp_path, tmp_path / "parts":
        assert rows(source, "SELECT k, sum(v) FROM parts GROUP BY k ORDER BY k") == [("007", 1), ("010", 4.5)]
    saved("", "parts/_delta_log/0.json")
    with pytest.raises(DataError, match=r"Cannot read .*parts"):
        rows(tmp_path, "FROM parts")


def test_a_changed_file_is_read_again(saved):
    backend = open_source(saved("x\n1\n"))
    relation, before = backend.relation(query("FROM t")), backend.version()
    assert backend.version() == before
    saved("x\n22\n")
    assert backend.version() != before and rows(backend, "FROM T") == relation.fetchall() == [(22,)]

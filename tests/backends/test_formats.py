"""One table in every format, and the labels of every source."""

import json
import os
import re
import sys
import zipfile
from datetime import date

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import dataset, feather

from causaldb import DataError, connect, register
from causaldb.backends import open_source
from causaldb.backends.passwords import without_passwords
from tests.backends.reading import kinds, rows
from tests.cli.running import command

TABLE = pa.table(
    {
        "id": [1, 2, 3],
        "name": ["Zoë", None, "Al"],
        "dose": [1.234, None, 0.1 + 0.2],
        "day": [date(2020, 1, 31), date(2020, 2, 1), None],
    }
)
ROWS = [tuple(row.values()) for row in TABLE.to_pylist()]


def workbook(file, **sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for name, cells in sheets.items():
        sheet = book.create_sheet(name)
        for row in cells:
            sheet.append(row)
    book.save(file)
    return book


def iceberg(folder, rows):
    catalog = pytest.importorskip("pyiceberg.catalog.sql").SqlCatalog(
        "c", uri="sqlite://", warehouse=str(folder)
    )
    catalog.create_namespace("n")
    table = catalog.create_table("n.t", rows.schema, location=str(folder / "t"))
    table.append(rows)
    return table


def write(form, folder):
    frame = TABLE.to_pandas()
    if form == "feather":
        feather.write_feather(TABLE, folder / "t.feather")
    elif form == "jsonl":
        lines = (
            json.dumps({k: v for k, v in row.items() if v is not None}, default=str)
            for row in TABLE.to_pylist()
        )
        (folder / "t.jsonl").write_text("\ufeff" + "\r\n\r\n".join(lines), newline="")
    elif form == "xlsx":
        workbook(folder / "t.xlsx", Sheet1=[["Doses"], [], TABLE.column_names, *ROWS])
    elif form == "delta":
        write_deltalake = pytest.importorskip("deltalake").write_deltalake
        for _ in range(2):
            write_deltalake(folder / "t", TABLE, mode="overwrite")
    elif form == "iceberg":
        iceberg(folder, TABLE).overwrite(TABLE)
    else:
        name = {"xpt": "xport"}.get(form, form)
        getattr(pytest.importorskip("pyreadstat"), f"write_{name}")(frame, folder / f"t.{form}")


@pytest.mark.parametrize("form", ["feather", "jsonl", "xlsx", "delta", "iceberg", "dta", "sav", "xpt"])
def test_every_format_gives_the_same_rows(tmp_path, form):
    write(form, tmp_path)
    backend = open_source(tmp_path, confined=True)
    assert list(backend.tables()) == ["t"]
    assert list(kinds(backend, "t").values()) == ["integer", "text", "real", "time"]
    assert rows(backend, "FROM t ORDER BY id") == [
        (*row[:2], row[2] and pytest.approx(row[2], 1e-15), row[3]) for row in ROWS
    ]
    assert rows(backend, "SELECT count(*) FROM t") == [(3,)]
    assert rows(backend, "SELECT a.name FROM t a JOIN t b USING (id) WHERE b.dose > 1") == [("Zoë",)]


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("t.xlsx", "python_calamine", "excel"),
        ("t.dta", "pyreadstat", "stats"),
        ("t/_delta_log/0", "deltalake", "delta"),
        ("t/metadata/v1.metadata.json", "pyiceberg.table", "iceberg"),
    ],
)
def test_a_missing_library_is_named_and_stops_only_its_table(tmp_path, monkeypatch, name, module, extra):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("x")
    (tmp_path / "u.csv").write_text("x\n1\n")
    monkeypatch.setitem(sys.modules, module, None)
    assert rows(tmp_path, "FROM u") == [(1,)]
    with pytest.raises(DataError, match=rf"causaldb\[{extra}\]"):
        rows(tmp_path, "FROM t")


def test_a_lake_stays_at_one_version_for_a_job(tmp_path):
    table = iceberg(tmp_path, TABLE)
    for source, name in (tmp_path / "t", "t"), (table, "data"):
        backend, count = open_source(source), f"SELECT count(id) FROM {name}"
        with backend.workspace():
            ((before,),) = rows(backend, count)
            table.append(TABLE)
            assert rows(backend, count) == [(before,)]
        assert rows(backend, count) == [(before + 3,)]
    with pytest.raises(DataError, match="old rows"):
        open_source(tmp_path / "t/data/*.parquet")


def test_a_sheet_is_a_table(tmp_path):
    book = workbook(
        file := tmp_path / "b.xlsx",
        wards=[["ward", "n"], ["N", 1], [None, "2"]],
        sums=[["a", "n"], ["x", 1], ["Total", 1]],
    )
    book["wards"].merge_cells("A2:A3")
    book.save(file)
    assert list(open_source(file).tables()) == ["wards", "sums"]
    assert rows(file, "FROM wards") == [("N", 1), ("N", 2)]
    with pytest.raises(DataError, match=r"sheet sums .* totals"):
        rows(file, "FROM sums")


def test_value_labels_and_missing_codes(tmp_path):
    frame = pd.DataFrame({"arm": [1.0, 2, 9], "age": [30.0, 90, 999]})
    labels = {"arm": {1: "placebo", 2: "drug", 9: "refused"}, "age": {90: "90 or older"}}
    pytest.importorskip("pyreadstat").write_sav(
        frame, tmp_path / "t.sav", variable_value_labels=labels, missing_ranges={"arm": [9], "age": [999]}
    )
    assert rows(tmp_path, "FROM t") == [("placebo", 30), ("drug", 90), (None, None)]
    assert rows(tmp_path, "SELECT arm FROM t_codes") == [(1,), (2,), (None,)]


def test_a_broken_json_line_is_named(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"x": 1}\n\n{"x": 2\n')
    with pytest.raises(DataError, match="Line 3 of"):
        rows(tmp_path, "FROM t")


def test_globs_links_and_arrow_sources(tmp_path):
    pq.write_to_dataset(TABLE, tmp_path / "t", ["id"])
    scanned = dataset.dataset(tmp_path / "t", partitioning="hive")
    for source in tmp_path / "t/*/*.parquet", scanned, scanned.scanner():
        assert rows(source, "SELECT sum(a.id) FROM data a, data b") == [(18,)]
    os.rename(tmp_path / "t/id=3", tmp_path / "_far")
    os.symlink(tmp_path / "_far", tmp_path / "t/id=3")
    os.symlink(tmp_path / "t", tmp_path / "t/id=1/loop")
    assert rows(open_source(tmp_path / "t", confined=True), "SELECT sum(id) FROM t") == [(6,)]
    os.rename(tmp_path / "_far", tmp_path / "_gone")
    with pytest.raises(DataError, match="leads nowhere"):
        rows(tmp_path, "FROM t")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_is_asked_for_and_then_used(tmp_path, capsys, encoding):
    (tmp_path / "t.csv").write_bytes("né;x\nZoë;5\n".encode(encoding))
    status, _, error = command(capsys, "init", tmp_path)
    assert status == 1 and "--encoding" in error and encoding in error
    assert rows(open_source(tmp_path, encoding=encoding), 'SELECT "né" FROM t') == [("Zoë",)]
    assert "Zoë" in command(capsys, "sql", tmp_path, "-c", "FROM t", "--encoding", encoding)[1]


@pytest.mark.parametrize(
    ("cells", "read"),
    [
        ([" -   ", "2.5", "-", "*"], [0.0, 2.5, None, None]),
        ([" -   ", "a"], ["-", "a"]),
        ([" - ", "2"], "zero or missing"),
        (["1.234", "950"], "thousands"),
    ],
)
def test_dashes_stars_and_points_between_tabs(tmp_path, cells, read):
    (tmp_path / "t.tsv").write_text("i\tx\n" + "".join(f"1\t{cell}\n" for cell in cells))
    if isinstance(read, str):
        with pytest.raises(DataError, match=read):
            rows(tmp_path, "SELECT x FROM t")
    else:
        assert rows(tmp_path, "SELECT x FROM t") == [(value,) for value in read]


def test_pandas_columns_that_duckdb_lacks():
    frame = pd.DataFrame(
        {
            "band": pd.cut([1, 9, 5], [0, 5, 10]),
            "month": pd.Period("2020-02"),
            "few": pd.arrays.SparseArray([0, 0, 2.5]),
        }
    )
    assert rows(frame, "SELECT band, month::DATE, few FROM data")[2] == ("(0, 5]", date(2020, 2, 1), 2.5)
    frame = pd.DataFrame({"zip": pd.Categorical([7, 8, 9]), "grade": pd.Categorical([7, 8, 9], ordered=True)})
    assert [each.name for each in connect(frame).model.schema.attributes if each.category] == ["zip"]


@pytest.mark.parametrize("way", ["csv", "parquet", "frame", "connection"])
def test_spellings_of_a_label_are_merged_in_every_source(tmp_path, way):
    table = pa.table({"town": ["Bern", "Bern", "BERN", "Zu\u0308rich", "Zürich"] * 2, "x": range(10)})
    table.to_pandas().to_csv(tmp_path / "data.csv", index=False)
    pq.write_table(table, tmp_path / "data.parquet")
    source = {"frame": table, "connection": duckdb.connect().register("data", table)}.get(
        way, tmp_path / f"data.{way}"
    )
    assert rows(source, "SELECT town, count(*) FROM data GROUP BY 1 ORDER BY 1") == [
        ("Bern", 6),
        ("Zürich", 4),
    ]
    assert rows(source, "SELECT count(*) FROM data WHERE town = 'BERN' AND lower(town) IN ('bern')") == [(6,)]


@pytest.mark.parametrize(
    "settings",
    [
        "SET integer_division = true",
        "SET default_order = 'DESC'; SET default_null_order = 'NULLS_FIRST'",
        "SET arrow_output_version = '1.5'; SET produce_arrow_string_view = true; SET arrow_lossless_conversion = true",
        "SET lock_configuration = true",
        "UPDATE data SET g = upper(g) WHERE id % 5 = 1",
    ],
)
def test_a_borrowed_connections_settings_change_no_answer(settings):
    rng = np.random.default_rng(0)
    age, g = rng.integers(20, 80, 400), rng.choice(["a", "b", "c"], 400)
    t = rng.random(400) < age / 100
    frame = pa.table(
        {"id": range(400), "age": age, "g": g, "t": t, "y": t + age / 9 + (g == "a") + rng.normal(size=400)}
    )
    model, question = "ENTITY R FROM data KEY id\nATTRIBUTE x = age / 30\nt <= x, g\ny <= t, x, g", "y <= t?"
    connection = duckdb.connect().register("frame", frame)
    connection.execute("CREATE TABLE data AS SELECT * REPLACE (g COLLATE NOCASE AS g) FROM frame")
    expected = connect(frame, model).effect(question).estimate
    register(connection, model)
    connection.execute(settings)
    assert connect(connection, model).effect(question).estimate == pytest.approx(expected, 1e-9)
    assert connection.sql(f"SELECT estimate FROM causal_effect('{question}')").fetchall() == [
        (pytest.approx(expected, 1e-9),)
    ]
    units = f"SELECT max(x) FROM causal_unit_table('{question}')"
    assert connection.sql(units).fetchall() == [(pytest.approx(age.max() / 30),)]


@pytest.mark.parametrize(
    "source",
    [
        "ann:hunter2@host/db",
        "Server=h;Uid=ann;Pwd=hunter2 x;",
        "Server=h;Pwd={a;hunter2}",
        "ann:hun*er2/hunter2@host/db",
        "host=h password=hunter2",
    ],
)
def test_a_password_in_what_is_no_path_is_hidden(source):
    with pytest.raises(DataError, match="postgresql://") as caught:
        open_source(source)
    assert "hunter2" not in str(caught.value)
    assert without_passwords("line 3: Y[P]@-1 and X:a[P]@-1") == "line 3: Y[P]@-1 and X:a[P]@-1"


@pytest.mark.parametrize("saved", ["<v />", "", "<v>0</v>", "<v>4</v>"])
@pytest.mark.parametrize("formulas", [1, 2])
def test_a_formula_that_was_never_calculated_is_not_an_empty_cell(tmp_path, formulas, saved):
    cells = [["a", "b"], [1, "=2*2" if formulas == 2 else 4], [2, "=2*2"]]
    workbook(tmp_path / "written.xlsx", data=cells)
    file = tmp_path / "book.xlsx"
    with zipfile.ZipFile(tmp_path / "written.xlsx") as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(r"<v ?/>|<v></v>", saved, old.read(name).decode()))
    assert rows(file, "SELECT sum(a) FROM book") == [(3,)]
    if saved == "<v>4</v>":
        assert rows(file, "SELECT sum(b) FROM book") == [(8,)]
    else:
        with pytest.raises(DataError, match=r"column b .* never calculated"):
            rows(file, "SELECT sum(b) FROM book")

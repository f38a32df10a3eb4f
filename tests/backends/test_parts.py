"""Every row and column of a table's files is read as it was written, or the table is refused."""

from zipfile import ZipFile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from causaldb import DataError, ModelError, connect
from tests.backends.reading import rows


def write(folder, files):
    for name, content in files.items():
        (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            file.write_text(content)
        else:
            (feather.write_feather if name.endswith("feather") else pq.write_table)(pa.table(content), file)
    return folder


@pytest.mark.parametrize("form", ["parquet", "feather"])
def test_partitions_keep_their_zeros_and_a_folder_above_them_is_no_column(tmp_path, form):
    files = {f"t/year=2020/zip={code}/0.{form}": {"day": [at]} for at, code in enumerate(["007", "7"])}
    folder = write(tmp_path / "day=9", files)
    assert rows(folder, "SELECT day, year, zip FROM t ORDER BY 1") == [(0, 2020, "007"), (1, 2020, "7")]


@pytest.mark.parametrize("other", ["y=2/a.jsonl", "y=2/000000_0", "y=1/2021.csv.xz", "y=1/2021.xlsx"])
def test_a_part_in_another_format_is_not_left_out(tmp_path, other):
    beside = ["notes.xlsx", "y=1/2019.pdf", "y=1/2020.xlsx", "y=3/_SUCCESS"]
    write(tmp_path / "t", {"y=1/2020.csv": "a\n1\n"} | dict.fromkeys(beside, "x"))
    assert rows(tmp_path, "FROM t") == [(1, 1)]
    with pytest.raises(DataError, match=f"{other} seems to be a part"):
        rows(write(tmp_path, {f"t/{other}": "x"}), "FROM t")


@pytest.mark.parametrize("mark", ["_delta_log/0.json", "metadata/v1.metadata.json", ".hoodie/timeline"])
@pytest.mark.parametrize("source", ["", "t/2020/data"])
def test_the_files_inside_a_lake_are_not_read_as_plain_ones(tmp_path, mark, source):
    write(tmp_path, {"t/2020/data/t.parquet": {"a": [1]}, "t/2020/metadata/study.metadata.json": "{}"})
    assert rows(tmp_path / source, "FROM t") == [(1,)]
    with pytest.raises(DataError, match="old rows"):
        rows(write(tmp_path, {f"t/2020/{mark}": "{}"}) / source, "FROM t")


def test_one_files_decimal_comma_says_nothing_of_anothers(tmp_path):
    write(tmp_path, {"t/a.csv": "a;b\n1,5;2\n", "t/b.csv": "a,b\n2,1.234\n"})
    with pytest.raises(DataError, match="decimals or thousands"):
        rows(tmp_path, "SELECT b FROM t")


def test_a_number_in_json_has_a_decimal_point(tmp_path):
    write(tmp_path, {"t.jsonl": '{"dose": 1.234, "ticked": "1,5"}'})
    assert rows(tmp_path, "SELECT dose FROM t") == [(1.234,)]


def test_a_header_that_is_narrower_than_its_rows(tmp_path):
    write(tmp_path, {"t.csv": "a,b\nu,1,\nv,2,\n", "u.csv": "Sales,East\na,b,\nu,1,\n"})
    assert rows(tmp_path, "SELECT a, b FROM t") == [("u", 1), ("v", 2)]
    assert rows(tmp_path, "SELECT a, b FROM u") == [("u", 1)]
    with pytest.raises(DataError, match="row names"):
        rows(write(tmp_path, {"t.csv": '"a","b"\n"1","u",3\n"2","v",4\n'}), "FROM t")


def test_utf_16_with_no_byte_order_mark_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n", "utf-16-le")
    with pytest.raises(DataError, match="utf-16"):
        rows(tmp_path, "FROM t")


def test_an_opendocument_sheet_with_a_merged_cell(tmp_path):
    pytest.importorskip("python_calamine")

    def cell(text, more=""):
        return (
            f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p></table:table-cell>'
        )

    gap = '<table:table-cell table:number-columns-repeated="2"/>'
    lines = [
        cell("n") + cell("ward"),
        cell(1) + cell("N", 'table:number-rows-spanned="2"'),
        cell(2) + "<table:covered-table-cell/>",
        cell(3),
    ]
    sheet = f'<table:table-row table:number-rows-repeated="2">{gap}</table:table-row>' + "".join(
        f"<table:table-row>{gap}{line}</table:table-row>" for line in lines
    )
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with ZipFile(tmp_path / "b.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="t">{sheet}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert rows(tmp_path / "b.ods", "FROM t") == [(1, "N"), (2, "N"), (3, None)]


@pytest.mark.parametrize(
    "source",
    [
        '"{0}/out/a".main.csv',
        "read_parquet('')",
        "read_parquet('{0}/in/**/../out')",
        "read_parquet('{0}/in/\0')",
    ],
)
def test_a_model_finds_no_files_beside_its_source(tmp_path, monkeypatch, source):
    write(tmp_path, {"in/csv.csv": "a\n1\n", "out/a.main.csv": "a\n2\n", "out/a.parquet": {"a": [2]}})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ModelError, match=r"has no table|plain text|reads only its source|unterminated"):
        connect(tmp_path / "in", f"ENTITY X FROM (FROM {source.format(tmp_path)})").model  # noqa: B018

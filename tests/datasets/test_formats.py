import gzip
import json
import shutil
import uuid
import zipfile
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from connectionmind import Dataset, ReadOptions, read_dataset
from connectionmind.datasets.meanings import DISLIKE
from connectionmind.datasets.values import as_ids
from connectionmind.errors import DataError
from tests.datasets.support import read_file

ID = uuid.UUID("c3f1a2b4-9d8e-4f70-8a11-0b2c3d4e5f60")
IN_INDIA, MILLISECONDS = (
    datetime(2024, 3, 25, 15, 30, tzinfo=timezone(timedelta(hours=5.5))),
    1711360800000,
)
ROWS = [
    {"user": "007", "item": 7, "rating": float("nan")},
    {"user": "bob", "item": "x", "rating": 1.5, "note": {"a": 1}},
]
LINES = "\n\n".join(map(json.dumps, ROWS))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES),
        ("a.json", json.dumps(ROWS)),
        ("a.json.gz", gzip.compress(LINES.encode("utf-8-sig"))),
    ],
    ids=range(3),
)
def test_json(tmp_path, name, content):
    log = read_file(tmp_path, content, name).interactions
    assert log.select("user", "item", "strength").rows() == [("007", "7", 1), ("bob", "x", DISLIKE)]


def write_workbook(path, sheets, hidden=()):
    """The least that is a workbook. A float is formatted as a date."""
    main = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    relations = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f'<c s="{int(isinstance(value, float))}"><v>{value}</v></c>'

    states = ["visible", "hidden"]
    listed = "".join(
        f'<sheet name="{name}" state="{states[name in hidden]}" r:id="{name}"/>' for name in sheets
    )
    links = "".join(
        f'<Relationship Id="{n}" Type="{relations}/worksheet" Target="worksheets/{n}.xml"/>'
        for n in sheets
    )
    with zipfile.ZipFile(path, "w") as book:
        root = f'<Relationship Id="a" Type="{relations}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        book.writestr(
            "xl/workbook.xml",
            f'<workbook {main} xmlns:r="{relations}"><sheets>{listed}</sheets></workbook>',
        )
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        styles = '<cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs>'
        book.writestr("xl/styles.xml", f"<styleSheet {main}>{styles}</styleSheet>")
        for name, rows in sheets.items():
            data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(
                f"xl/worksheets/{name}.xml",
                f"<worksheet {main}><sheetData>{data}</sheetData></worksheet>",
            )


def test_a_workbook_is_read_from_the_sheet_that_holds_the_table(tmp_path):
    sales = [
        ["Sales"],
        ["CustomerID", "StockCode", "InvoiceDate"],
        [17850, 9780000000002, 45376.5],
        [1, "007", 45377.0],
    ]
    write_workbook(tmp_path / "log.xlsx", {"About": [["Our shop"]], "Sales": sales})
    dataset = read_dataset(tmp_path / "log.xlsx")
    assert dataset.interactions.select("user", "item", "time").rows() == [
        ("17850", "9780000000002", 1711368000000),
        ("1", "007", 1711411200000),
    ]
    assert "sheets not used: About" in dataset.summary()


def test_a_hidden_sheet_is_never_read(tmp_path):
    sheets = {
        "interactions": [["user", "item"], ["old", "a"]],
        "Export": [["user", "item"], ["new", "a"]],
    }
    write_workbook(tmp_path / "log.xlsx", sheets, hidden=["interactions"])
    dataset = read_dataset(tmp_path / "log.xlsx")
    assert (
        dataset.liked_pairs().rows() == [("new", "a")]
        and "interactions (hidden)" in dataset.summary()
    )


def test_a_column_that_the_first_parquet_part_lacks_is_read(tmp_path):
    pq.write_table(
        pa.table({"user": ["ann"], "item": pa.array([1], pa.int32())}), tmp_path / "part-0.parquet"
    )
    later = {"user": ["bob", "bob"], "item": [1, 2], "rating": [1, 5]}
    pq.write_table(pa.table(later), tmp_path / "part-1.parquet")
    assert read_dataset(tmp_path).liked_pairs().rows() == [("ann", "1"), ("bob", "2")]


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.jsonl", "a.zip"])
def test_a_file_that_is_not_what_its_name_says_is_refused(tmp_path, name):
    with pytest.raises(
        DataError, match=f"{name}(: cannot be read|: not a whole zip|, line 1: not JSON)"
    ):
        read_file(tmp_path, "user,item\na,b\n", name)


@pytest.mark.parametrize("folder", ["", "interactions", "interactions.parquet"])
@pytest.mark.parametrize("as_zip", [False, True])
def test_a_folder_of_parquet_parts(tmp_path, folder, as_zip):
    table = tmp_path / "data [1]" / folder
    for part, user in (("day=2024-03-25", "ann"), ("day=2024-03-26", "bob"), ("_temporary", "cat")):
        (table / part).mkdir(parents=True)
        pq.write_table(
            pa.table({"user": [user], "item": [1]}), table / part / "part-0.snappy.parquet"
        )
    (table / "_SUCCESS").touch()
    data = (
        shutil.make_archive(tmp_path / "all", "zip", tmp_path / "data [1]")
        if as_zip
        else tmp_path / "data [1]"
    )
    dataset = read_dataset(data)
    assert dataset.liked_pairs().rows() == [("ann", "1"), ("bob", "1")] and dataset.has_times


def test_an_id_that_names_a_partition_stays_text(tmp_path):
    (tmp_path / "item=007").mkdir()
    pq.write_table(pa.table({"user": ["ann"]}), tmp_path / "item=007" / "part-0.parquet")
    assert read_dataset(tmp_path).liked_pairs().rows() == [("ann", "007")]


@pytest.mark.parametrize("through", ["parquet", "arrow", "pandas"])
def test_typed_columns(tmp_path, through):
    log = pa.table(
        {
            "user": pa.array([ID.bytes], pa.uuid()),
            "item": [[Decimal("104.00"), Decimal("105.00")]],
            "time": [IN_INDIA],
            "weight": [Decimal("1.250")],
            "genres": [["Comedy", "Drama"]],
        }
    )
    pq.write_table(log, tmp_path / "log.parquet")
    options = ReadOptions({"category": "genres"})
    if through == "parquet":
        dataset = read_dataset(tmp_path / "log.parquet", options)
    else:
        dataset = Dataset.from_frames(
            log if through == "arrow" else log.to_pandas(), options=options
        )
    assert dataset.interactions.select("user", "item", "time", "strength").rows() == [
        (str(ID), item, MILLISECONDS, 1.25) for item in ("104", "105")
    ]
    assert dataset.items.filter(item="104")["category"].to_list() == ["Comedy", "Drama"]


@pytest.mark.parametrize("frame", [pd.DataFrame, dict])
def test_mixed_and_uuid_ids_become_text(frame):
    log = frame(
        {
            "user": [ID, ID, None],
            "item": [70001, "80002A", 3],
            "time": [IN_INDIA] * 3,
            "stay": timedelta(1),
        }
    )
    assert Dataset.from_frames(log).interactions.select("user", "item", "time").rows() == [
        (str(ID), item, MILLISECONDS) for item in ("70001", "80002A")
    ]


def test_ids_given_in_a_call_are_read_as_a_tables_are():
    given = [
        "007",
        " a ",
        104.0,
        np.float32(3),
        np.int64(2**62 + 1),
        1.5,
        Decimal("9.0"),
        ID,
        None,
        np.nan,
        pd.NA,
    ]
    assert as_ids(given) == ["007", "a", "104", "3", str(2**62 + 1), "1.5", "9", str(ID)]
    assert as_ids(pd.Series([104, None])) == ["104"]

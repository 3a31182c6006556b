import gzip
import zipfile
from datetime import datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from connectionmind import Dataset, ReadOptions, read_dataset
from connectionmind.datasets.schema import TABLES
from connectionmind.errors import DataError
from tests.datasets.support import read_file

CLEAN = "user,item,time,weight\nZoë,007,2024-03-25 10:00:00,1.5\nNA,7,2024-03-26 11:30:00,2\n"
SAME_AS_CLEAN = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("1.5", "1,5").encode(),
    "title and empty rows": ("My export\n\n" + CLEAN.replace("\nNA", "\n,,,\n\nNA")).encode(),
    "other names": CLEAN.replace("user,item,time", "userId,Movie ID,timestamp").encode(),
    "zones": CLEAN.replace(" 10:00:00", "T12:00:00+02:00")
    .replace(" 11:30:00", "T11:30:00Z")
    .encode(),
    "seconds": CLEAN.replace("2024-03-25 10:00:00", "1711360800")
    .replace("2024-03-26 11:30:00", "1711452600")
    .encode(),
    "milliseconds": CLEAN.replace("2024-03-25 10:00:00", "1711360800000")
    .replace("2024-03-26 11:30:00", "1711452600000")
    .encode(),
    "stamps": CLEAN.replace("2024-03-25 10:00:00", "20240325100000")
    .replace("2024-03-26 11:30:00", "20240326113000")
    .encode(),
    "mixed units": CLEAN.replace("2024-03-25 10:00:00", "1711360800")
    .replace("2024-03-26 11:30:00", "1711452600000000")
    .encode(),
    "spreadsheet days": CLEAN.replace("2024-03-25 10:00:00", "45376.416667")
    .replace("2024-03-26 11:30:00", "45377.479167")
    .encode(),
    "day first": CLEAN.replace("2024-03-25", "25/03/2024")
    .replace("2024-03-26", "26/03/2024")
    .encode(),
}


def read(tmp_path, content, name="log.csv", **options):
    return read_file(tmp_path, content, name, **options).interactions


def test_ids_stay_text_and_times_become_milliseconds(tmp_path):
    assert read(tmp_path, CLEAN).select("user", "item", "time", "strength").rows() == [
        ("Zoë", "007", 1711360800000, 1.5),
        ("NA", "7", 1711452600000, 2.0),
    ]


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, form):
    assert_frame_equal(read(tmp_path, SAME_AS_CLEAN[form]), read(tmp_path, CLEAN))


def test_gzip_parquet_and_frames_read_like_the_clean_file(tmp_path):
    clean = read(tmp_path, CLEAN)
    frame = clean.select("user", "item", pl.from_epoch("time", "ms"), "weight")
    frame.write_parquet(tmp_path / "log.parquet")
    assert_frame_equal(read(tmp_path, gzip.compress(CLEAN.encode()), "log.csv.gz"), clean)
    assert_frame_equal(read_dataset(tmp_path / "log.parquet").interactions, clean)
    assert_frame_equal(Dataset.from_frames(frame).interactions, clean)
    assert_frame_equal(Dataset.from_frames(frame.to_pandas()).interactions, clean)


def test_numeric_ids_in_frames_become_the_text_a_file_would_hold():
    frame = {
        "user": [8.0, None],
        "item": [1234567890123456789, 2],
        "time": [datetime(2024, 1, 1)] * 2,
    }
    dataset = Dataset.from_frames(frame)
    assert dataset.interactions.select("user", "item").rows() == [("8", "1234567890123456789")]
    assert "dropped 1 from interactions: an id is missing" in dataset.summary()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("user,thing\na,b\n", r"log.csv, header: no 'item' column among \['user', 'thing'\]"),
        (
            "user,item,time\na,b,2024-01-01\na,c,soon\n",
            "log.csv, line 3: cannot read the time 'soon'",
        ),
        ('user,item,time\n"a\nb",b,2024-01-01\na,c,soon\n', "log.csv, line 4: cannot read"),
        ("user,item,time\na,b,03/04/2024\n", "line 2: .*day first or month first.*--time-format"),
        ("user,item,weight\na,b,lots\n", "line 2: weight 'lots' is not a number"),
        ("user;item;weight\na;b;1,234\n", "line 2: .*decimal mark or a thousands separator"),
        ("user;item;weight\na;b;7\na;c;1.234\n", "line 3: .*decimal mark or a thousands separator"),
        ("user,item\na,b\nc,d,e\n", "line 3: 3 cells under a header of 2"),
        ("user,item\n", "log.csv: the table is empty"),
        ("", "log.csv: the file is empty"),
    ],
)
def test_bad_input_is_named_by_file_place_and_cause(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, content)


def test_options_settle_column_names_and_time_formats(tmp_path):
    content = "who,item,time\na,b,03/04/2024\n"
    table = read(tmp_path, content, columns={"user": "who"}, time_format="%d/%m/%Y")
    assert table.select("user", pl.from_epoch("time", "ms")).rows() == [("a", datetime(2024, 4, 3))]


@pytest.mark.parametrize(
    ("column", "values", "options", "liked"),
    [
        ("rating", [1, 2, 3, 5], {}, "cd"),
        ("rating", [4, 4, 5, 5], {}, "abcd"),
        ("rating", [2, 5, 6, 10], {}, "cd"),
        ("rating", [0, 1, None, 1], {}, "bcd"),
        ("rating", [1, 2, 3, 5], {"min_rating": 4}, "d"),
        ("weight", [-1, 0, 0.5, None], {}, "cd"),
        ("kind", ["view", "Dislike", "buy", None], {"kinds": {"view": 0}}, "cd"),
    ],
)
def test_what_counts_as_a_liking(column, values, options, liked):
    frame = {"user": ["u"] * 4, "item": list("abcd"), column: values}
    assert (
        "".join(Dataset.from_frames(frame, options=ReadOptions(**options)).liked_pairs()["item"])
        == liked
    )


@pytest.mark.parametrize(
    "cells",
    ["1.200 2,5", "1,200 2.5", "1200,0 2.5", "1\xa0200 2,5", "1.200,00 2,50", "1,200.00 2.50"],
)
def test_other_rows_show_which_mark_is_the_decimal_one(tmp_path, cells):
    content = "user;item;weight\n" + "".join(f"a;b;{cell}\n" for cell in cells.split(" "))
    assert read(tmp_path, content)["weight"].to_list() == [1200, 2.5]


def test_a_mistyped_column_option_is_not_replaced_by_a_guess(tmp_path):
    with pytest.raises(DataError, match="no 'tss' column"):
        read(tmp_path, "user,item,date,ts\na,b,2024-01-01,5\n", columns={"time": "tss"})


def test_ids_that_pandas_wrote_as_floats_are_the_whole_numbers(tmp_path):
    assert read(tmp_path, "user,item\n2.0,1.0\n3.0,1.5\n").select("user", "item").rows() == [
        ("2", "1.0"),
        ("3", "1.5"),
    ]


def test_people_stay_users_however_an_edge_spells_their_type():
    edge = {
        "source_type": ["Users"],
        "source": ["a"],
        "relation": ["saved"],
        "target_type": ["Shelf"],
        "target": ["b"],
    }
    edges = Dataset.from_frames({"user": ["a"], "item": ["x"]}, edges=edge).edges
    assert edges.select("source_type", "target_type").rows() == [("user", "Shelf")]


def test_written_files_keep_the_meaning_that_options_gave(tmp_path):
    log = {"user": ["u"] * 3, "item": list("abc"), "kind": ["view", "return", "buy"]}
    dataset = Dataset.from_frames(log, options=ReadOptions(kinds={"view": 0.2, "return": -1}))
    assert "kinds taken as likings: 'buy', 'view'" in dataset.summary()
    dataset.write_csv(tmp_path)
    assert read_dataset(tmp_path).interactions["strength"].to_list() == [0.2, -1, 1]


def edge_rows(*rows):
    return pl.DataFrame([row.split() for row in rows], list(TABLES["edges"].required), orient="row")


@pytest.mark.parametrize(
    "row", ["user a friend item x", "item x co_item item y", "user a uses_tag tag t"]
)
def test_own_edges_cannot_pose_as_built_in_ones(row):
    with pytest.raises(
        DataError, match=f"edges, row 1: the relation '{row.split()[2]}' is built in"
    ):
        Dataset.from_frames({"user": ["a"], "item": ["x"]}, edges=edge_rows(row))


def test_an_edge_that_uses_a_built_in_relation_in_its_proper_sense_is_a_row_of_that_table():
    edges = edge_rows(
        "User a friend user b", "tag t tagged item x", "item x in_category category c",
        "item y interacted user b", "user b seen item z", "item x made_by studio s",
    )  # fmt: skip
    dataset = Dataset.from_frames({"user": ["a"], "item": ["x"]}, edges=edges)
    assert dataset.interactions.select("user", "item", "strength").rows() == [
        ("a", "x", 1),
        ("b", "y", 1),
        ("b", "z", 0),
    ]
    assert dataset.friends.rows() == [("a", "b", None)] and dataset.tags.rows() == [
        ("x", "t", None, None)
    ]
    assert dataset.items.select("item", "category").rows() == [("x", "c")]
    assert dataset.edges["relation"].to_list() == ["made_by"]


def test_a_written_data_set_reads_back_the_same(split, tmp_path):
    split.train.write_csv(tmp_path)
    for name, table in read_dataset(tmp_path).tables.items():
        assert_frame_equal(table, split.train.tables[name])


def test_what_lies_beyond_the_limits_is_refused_before_it_is_read(tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as sparse:
        sparse.truncate(9 * 10**9)
    with pytest.raises(DataError, match="over 8 GB"):
        read_dataset(tmp_path / "huge.csv")
    (tmp_path / "huge.csv").unlink()
    with pytest.raises(DataError, match=r"row 2: the item 'xxx.*over 1,000 characters"):
        Dataset.from_frames({"user": ["a", "b"], "item": ["x" * 1000, "x" * 1001]})
    edges = {
        "source_type": "user",
        "source": "a",
        "target_type": "item",
        "target": "x",
        "relation": list(map(str, range(1001))),
    }
    with pytest.raises(DataError, match="1,001 different relations"):
        Dataset.from_frames({"user": ["a"], "item": ["x"]}, edges=edges)

    monkeypatch.setattr("connectionmind.datasets.files.MOST_BYTES", 1000)
    monkeypatch.setattr("connectionmind.datasets.files.MOST_ROWS", 2)
    text = b"user,item\n" + b"a,b\n" * 1000
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(text))
    with zipfile.ZipFile(tmp_path / "log.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("interactions.parquet", text)
    pl.read_csv(text).write_parquet(tmp_path / "log.parquet")
    for name, cause in (
        ("log.csv.gz", "GB unpacked"),
        ("log.zip", "GB unpacked"),
        ("log.parquet", "1,000 rows"),
    ):
        with pytest.raises(DataError, match=cause):
            read_dataset(tmp_path / name)

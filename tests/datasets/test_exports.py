"""What real exports do to ids: lists, placeholders, totals, and tables that do not join."""

import json

import polars as pl
import pytest

from connectionmind import Dataset, ReadOptions, read_dataset
from connectionmind.errors import DataError, OptionError
from tests.datasets.support import read_file, read_items

LOG = {"user": ["ann", "ann", "bob"], "item": ["44", "45", "45"]}


def items_in(*cells, **options):
    log = {"user": "ann", "item": list(cells)}
    return Dataset.from_frames(log, options=ReadOptions(**options)).interactions["item"].to_list()


def categories_of(*cells, **options):
    items = {"item": range(44, 44 + len(cells)), "genres": list(cells)}
    return (
        Dataset.from_frames(LOG, items=items, options=ReadOptions(**options))
        .items["category"]
        .to_list()
    )


def test_each_side_table_says_how_much_of_the_log_it_covers():
    summary = Dataset.from_frames(
        LOG, items={"item": [44, 99]}, friends={"user": ["ann"], "friend": ["bob"]}
    ).summary()
    assert "items: covers 1 of the log's 2 items (50%)" in summary
    assert "friends: covers 2 of the log's 2 users (100%)" in summary


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (
            {"items": {"ID": [44], "SKU": ["tee-1"]}},
            "like 'tee-1'.*like '44'.*--column 'items.item=ID'",
        ),
        ({"tags": {"item": ["p44"], "tag": ["red"]}}, "tags: none of the log's items.*same ids"),
        ({"friends": {"user": ["1"], "friend": ["2"]}}, "friends: none of the log's users"),
        (
            {
                "edges": [
                    {
                        "source_type": "product",
                        "source": 44,
                        "relation": "by",
                        "target_type": "firm",
                        "target": 1,
                    }
                ]
            },
            "no edge has a user or an item",
        ),
    ],
)
def test_a_side_table_that_covers_nothing_is_refused(tables, message):
    with pytest.raises(DataError, match=message):
        Dataset.from_frames(LOG, **tables)


@pytest.mark.parametrize(
    "cells",
    [
        ("Action, Comedy", "Comedy, Romance", None),
        ("Action;Comedy", "Comedy;Romance", "(not set)"),
        ("['Action', 'Comedy']", "['Comedy', 'Romance']", "[]"),
        ('["Action","\\u0043omedy"]', '["Comedy","Romance"]', "NULL"),
        ("['Action' 'Comedy']", "['Comedy' 'Romance']", "[]"),
        ("{Action,Comedy}", '{Comedy,"Romance"}', "{}"),
    ],
)
def test_a_list_of_categories(cells):
    assert categories_of(*cells) == ["Action", "Comedy", "Comedy", "Romance", None]


def test_a_category_may_hold_a_comma(tmp_path):
    cells = ["Clothing, Shoes & Jewelry", "Health, Fitness", "Toys"]
    assert categories_of(*cells) == cells
    items = {"item": [44, 45], "genres": ["Comedy, Dark", "Comedy, Romantic"]}
    Dataset.from_frames(LOG, items=items, options=ReadOptions(lists={"genres": ""})).write_csv(
        tmp_path
    )
    assert read_dataset(tmp_path).items["category"].to_list() == items["genres"]


@pytest.mark.parametrize("form", [" ".join, ",".join, "; ".join, "|".join, str, json.dumps])
def test_a_list_of_items(form):
    assert items_in(*map(form, (["N1", "N2", "N3"], ["N2", "N4"]))) == [
        "N1",
        "N2",
        "N3",
        "N2",
        "N4",
    ]


@pytest.mark.parametrize(
    "cells",
    [
        ("The Matrix", "Return of The King", "King Kong"),
        ("Matrix, The", "Godfather, The", "Up"),
        ("shoe|red|42", "shoe|blue|42", "hat|red"),
        ("1|2", "2|1"),
        ("p1", "other"),
        ("1,234", "234", "1"),
        ("{3F25-04E0}", "{7A10-11D3}"),
        ("[REC]", "Unknown", "None", "(500) Days"),
    ],
)
def test_an_id_that_only_looks_like_a_list_or_a_placeholder_is_kept(cells):
    assert items_in(*cells) == list(cells)


def test_an_option_says_which_cells_are_lists(tmp_path):
    assert items_in("101 102 103", "104") == ["101", "102", "103", "104"]
    assert items_in("milk bread", lists={"item": " "}) == ["milk", "bread"]
    items = read_items(tmp_path, "item,cast,sizes\n1,Ann;Bob,\"['S', 'M']\"\n", lists={"Cast": ";"})
    assert items.select("@cast", "@sizes").row(0) == ("Ann|Bob", "S|M")
    with pytest.raises(OptionError, match="--split: no table has a column 'cats'"):
        items_in("a", lists={"cats": ","})


SESSIONS = [
    {"session": 1, "events": [{"aid": 7, "ts": 1700000000000}, {"aid": 8, "ts": 1700000060000}]},
    {"session": 2, "events": [{"aid": 7, "ts": 1700000900000}]},
]


@pytest.mark.parametrize("name", ["log.jsonl", "log.parquet", "log.csv"])
def test_a_list_of_events_is_a_row_for_each(tmp_path, name):
    path = tmp_path / name
    as_text = pl.DataFrame([row | {"events": json.dumps(row["events"])} for row in SESSIONS])
    typed = pl.DataFrame(SESSIONS)
    {".jsonl": typed.write_ndjson, ".parquet": typed.write_parquet, ".csv": as_text.write_csv}[
        path.suffix
    ](path)
    for field in ("aid", "events.aid"):
        log = read_dataset(path, ReadOptions({"user": "session", "item": field})).interactions
        assert log.select("user", "item", pl.col("time") // 1000 % 1000).rows() == [
            ("1", "7", 0),
            ("1", "8", 60),
            ("2", "7", 900),
        ]
    with pytest.raises(DataError, match=r"'events' are nested.*--column item=events\.FIELD"):
        read_dataset(path, ReadOptions({"user": "session", "item": "events"}))


def test_of_other_objects_only_the_named_field_is_read(tmp_path):
    content = '{"user": {"id": 1, "created_at": "2020-01-01"}, "item": "a"}'
    log = read_file(tmp_path, content, "log.jsonl", columns={"user": "user.id"}).interactions
    assert log.select("user", "time").rows() == [("1", None)]
    content = '{"item": 1, "genres": [{"id": 5, "name": "War"}, {"id": 6, "name": "Noir"}]}'
    items = read_items(tmp_path, content, "items.jsonl", columns={"category": "genres.name"})
    assert items.select("title", "category").rows() == [(None, "War"), (None, "Noir")]


@pytest.mark.parametrize(
    "placeholder",
    [
        '=""', "(not set)", "(Not Provided)", "<NA>", "[deleted]", "(Blank)", "undefined", "null",
        "N/A", "#REF!", "00000000-0000-0000-0000-000000000000", "unknown", "None", "-", "?",
    ],
)  # fmt: skip
def test_a_placeholder_is_no_id(placeholder):
    dataset = Dataset.from_frames({"user": "ann", "item": ['="007"', placeholder, "p1"]})
    assert dataset.interactions["item"].to_list() == ["007", "p1"]
    assert dataset.dropped == {"interactions: an id is missing": 1}


@pytest.mark.parametrize(
    "twin", ["Zoë\xa0Reed", "Zoë\u202fReed", "Zoë Reed\u200b", "Zoe\u0308 Reed"]
)
def test_ids_that_print_alike_are_one_in_every_table(twin):
    dataset = Dataset.from_frames(
        {"user": [twin, "Zoë Reed"], "item": "a\xa0b"}, friends={"user": [twin], "friend": "x"}
    )
    assert set(dataset.ids("user")) == {"Zoë Reed", "x"} and "do not show" in dataset.summary()
    assert dataset.ids("item").to_list() == ["a\xa0b"]


@pytest.mark.parametrize(
    "total", ["Total,2,,3", "Grand total:,TOTAL,,3", "Summe,2 items,-,3", ",Total,,3", "合计,2,,3"]
)
def test_a_total_is_no_row(tmp_path, total):
    header, rows = "user,item,date,qty\n", "ann,7,2024-01-01,1\nbob,8,2024-01-02,2\n"
    for content in (f"{header}{rows}{total}\n\n", f"{header}{total}\n{rows}"):
        dataset = read_file(tmp_path, content)
        assert dataset.liked_pairs().rows() == [("ann", "7"), ("bob", "8")]
        assert dataset.dropped == {"interactions: the row is a total": 1}


def test_something_may_be_called_total(tmp_path):
    assert read_items(tmp_path, "item,title\n1,Total\nTotal,Joy Division\n").height == 2
    assert read_items(tmp_path, "item,title,price\n1,Mug,2\nTotal,,2\n").height == 1
    assert read_file(tmp_path, "user,item\nann,1\n" + "Sum,2\n" * 9).interactions.height == 10


@pytest.mark.parametrize("third", ["Billing Address1", "2024 spend", "utm_2"])
def test_a_header_may_have_a_digit(tmp_path, third):
    content = (
        f"Email,Lineitem name,{third},Paid at,Created at\n"
        "ann@a.org,Mug,1,2024-01-02 10:00,2024-01-02 9:59\n"
    )
    with pytest.raises(DataError, match=r"no 'user' column among \['Email'.*user=NAME"):
        read_file(tmp_path, content)
    dataset = read_file(tmp_path, content, columns={"user": "1", "item": "2"})
    assert (
        dataset.liked_pairs().rows() == [("ann@a.org", "Mug")]
        and dataset.interactions["time"].count() == 1
    )

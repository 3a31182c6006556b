import polars as pl
import pytest

from connectionmind import Dataset, read_dataset, split_dataset
from connectionmind.datasets.splits import split_last, split_per_user
from connectionmind.errors import DataError, OptionError
from connectionmind.training.folds import resolved
from tests.support import pairs, rich_dataset


def test_timed_data_is_cut_at_one_instant_and_tested_on_new_likings():
    dataset = rich_dataset()
    split = split_dataset(dataset)
    cutoff = split.train.interactions["time"].max()
    assert split.train.interactions.height == (dataset.interactions["time"] <= cutoff).sum()
    assert abs(split.train.interactions.height / dataset.interactions.height - 0.8) < 0.01
    later = dataset.interactions.filter(pl.col("time") > cutoff, pl.col("rating") > 1)
    assert set(split.test.rows()) == set(later.select("user", "item").rows())
    assert split.train.tags["time"].max() <= cutoff


def test_a_repeat_visit_is_not_a_test_item():
    log = {
        "user": ["u"] * 5,
        "item": list("abcad"),
        "time": [f"2024-01-0{day}" for day in range(1, 6)],
    }
    assert split_dataset(Dataset.from_frames(log), 0.4).test.rows() == [("u", "d")]


def test_untimed_data_is_split_per_user_by_seed_and_tags_go_with_their_pairs():
    log = pairs("ann:a,b,c,d,e,f,g,h,i,j bob:a,b,c,d,e solo:a")
    dataset = Dataset.from_frames(log, tags=log.with_columns(tag=pl.lit("t")))
    split = split_dataset(dataset, seed=1)
    assert sorted(split.test["user"]) == ["ann", "ann", "bob"]
    assert split.test.equals(split_dataset(dataset, seed=1).test)
    assert not split.test.equals(split_dataset(dataset, seed=2).test)
    assert set(split.train.tags.select("user", "item").rows()) == set(log.rows()) - set(
        split.test.rows()
    )
    folds = [split_per_user(dataset, n / 5, (n + 1) / 5, seed=1).test for n in range(5)]
    assert sorted(pl.concat(folds).rows()) == sorted(log.filter(pl.col("user") != "solo").rows())


def test_the_last_item_is_hidden_with_all_that_its_user_did_from_then_on():
    log = pairs("ann:a,b,a,c,a bob:a cy:a,b").with_columns(time=pl.Series([1, 2, 3, 4, 5, 9, 1, 1]))
    tags = {
        "user": ["ann", "ann", "cy"],
        "item": ["a", "a", "b"],
        "tag": ["early", "late", "trace"],
        "time": [2, 5, None],
    }
    dataset = Dataset.from_frames(log, tags=tags)
    split = split_last(dataset)
    assert sorted(split.test.rows()) == [("ann", "c"), ("cy", "b")]
    assert split.train.interactions["item"].to_list() == list("abaaa") and split.train.tags[
        "tag"
    ].to_list() == ["early"]
    assert split_last(dataset, skipped=1).test.rows() == [("ann", "b")]


def test_positions_are_split_within_each_history():
    log = pairs("long:a,b,c,d,e,f,g,h,i,j short:a,b,c").with_columns(
        time=pl.int_range(pl.len()).over("user")
    )
    assert sorted(split_dataset(Dataset.from_frames(log)).test.rows()) == [
        ("long", "i"),
        ("long", "j"),
        ("short", "c"),
    ]


def dated():
    log = pairs("ann:a,b,c,d,e bob:a,b,c cy:a,b,z solo:a")
    return Dataset.from_frames(
        log.with_columns(time=pl.Series([f"2024-01-{day:02}" for day in range(1, 13)]))
    )


@pytest.mark.parametrize(
    ("how", "hidden", "predict"),
    [
        ({"protocol": "leave-one-out"}, "ann:e bob:c cy:z", "next"),
        ({"protocol": "per-user", "test_share": 0.4}, "ann:d,e bob:c cy:z", "rest"),
        ({"cutoff": "2024-01-11"}, "cy:z solo:a", "later"),
        ({"protocol": "leave-one-out", "core": 3}, None, None),
        ({"protocol": "leave-one-out", "core": 2}, "ann:c bob:c cy:b", "next"),
    ],
)
def test_each_protocol_hides_its_own_and_tells_training_its_question(
    how, hidden, predict, tmp_path
):
    if hidden is None:
        with pytest.raises(
            DataError, match="no 3-core"
        ):  # a and b have three users, but then nobody has three items
            split_dataset(dated(), **how)
        return
    split = split_dataset(dated(), **how)
    assert sorted(split.test.rows()) == pairs(hidden).rows()
    split.train.write_csv(tmp_path)
    stored = read_dataset(tmp_path)
    assert (resolved(None, stored), resolved("any", stored), stored.unused_files) == (
        predict,
        "any",
        (),
    )


def test_leave_one_out_without_an_order_hides_one_item_of_each():
    split = split_dataset(
        Dataset.from_frames(pairs("ann:a,b,c bob:a,b solo:a")), protocol="leave-one-out"
    )
    assert split.test["user"].to_list() == ["ann", "bob"] and split.train.interactions.height == 4


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"cutoff": "2020-01-01"}, "nothing in the log precedes"),
        ({"cutoff": "2024-01-05", "test_share": 0.1}, "neither a given cutoff"),
        ({"cutoff": "2024-01-05", "protocol": "random"}, "does not go with"),
    ],
)
def test_a_split_that_cannot_be_meant_is_refused(how, cause):
    with pytest.raises(OptionError, match=cause):
        split_dataset(dated(), **how)


def test_an_item_with_an_untimed_row_is_not_new_at_a_later_one():
    log = {"user": ["ann"] * 4, "item": list("zxyz"), "time": [None, 1, 2, 3]}
    split = split_dataset(Dataset.from_frames(log), protocol="leave-one-out")
    assert split.test["item"].to_list() == ["y"]
    assert split.train.interactions["item"].to_list() == ["z", "x"]


def test_a_column_with_no_letter_in_its_name_does_not_order_the_rows():
    log = {"user": ["ann"] * 2, "item": ["a", "b"], "time": [1, 1], "_": ["later", "earlier"]}
    assert Dataset.from_frames(log).interactions["item"].to_list() == ["a", "b"]

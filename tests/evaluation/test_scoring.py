import json

import pandas as pd
import polars as pl
import pytest

from connectionmind import Dataset, ReadOptions, evaluate
from connectionmind.errors import DataError, OptionError
from connectionmind.evaluation.scoring import read_test
from tests.support import items


def test_it_says_whom_and_what_it_left_out(model, split):
    first, second = items(model.recommend("member-5", 2))
    own = split.train.liked_pairs().filter(user="member-5")["item"][0]
    rows = [
        ("member-5", second, 5),
        ("member-5", own, 5),
        ("member-5", first, 1),
        ("member-5", "unheard-of", 4),
    ]
    rows += [(f"new-{n}", first, 5) for n in range(9)]
    scores = evaluate(model, pd.DataFrame(rows, columns=["user", "item", "rating"]), k=[1, 3])
    assert (scores["users"], scores["pairs"], scores["pairs_of_unknown_items"]) == (1, 2, 1)
    assert {name: count for name, count in scores["left_out"].items() if count} == {
        "users_without_history": 9,
        "their_pairs": 9,
        "pairs_in_training": 1,
        "pairs_not_liked": 1,
    }
    assert [scores[name] for name in ("hit_rate@1", "hit_rate@3", "mrr@3", "recall@3")] == [
        0,
        1,
        0.5,
        0.5,
    ]
    assert scores["coverage@3"] == round(3 / split.train.items.height, 4)
    assert (
        evaluate(
            model, pl.DataFrame(rows[:2], ["user", "item", "rating"], orient="row"), repeats=True
        )["pairs"]
        == 2
    )
    with pytest.raises(DataError, match="9 users have no history"):
        evaluate(model, pl.DataFrame(rows[4:], ["user", "item", "rating"], orient="row"))


@pytest.mark.parametrize(
    ("trained", "options", "tested", "liked"),
    [
        ({"rating": [2, 7, 9, 10]}, {}, {"rating": [4, 5]}, 0),
        ({"rating": [2, 7, 9, 10]}, {}, {"rating": [0, 6]}, 2),
        ({"rating": [5, 5, 5, 5]}, {}, {"rating": [1, 4]}, 1),
        ({"rating": [2, 3, 4, 5]}, {"min_rating": 4}, {"rating": [3, 4]}, 1),
        (
            {"kind": ["buy", "View", "buy", "buy"]},
            {"kinds": {"view": 0}},
            {"kind": ["view", "buy"]},
            1,
        ),
    ],
)
def test_a_test_file_is_read_as_the_training_data_was(trained, options, tested, liked):
    train = Dataset.from_frames(
        {"user": list("aabb"), "item": list("wxyz"), **trained}, options=ReadOptions(**options)
    )
    assert (
        read_test({"user": list("ab"), "item": list("yw"), **tested}, train).liked_pairs().height
        == liked
    )


@pytest.mark.parametrize("is_file", [False, True])
def test_ratings_that_only_the_test_data_has_need_their_scale(is_file, tmp_path):
    train = Dataset.from_frames({"user": list("aabb"), "item": list("wxyz")})
    test = pl.DataFrame({"user": ["a"], "item": ["y"], "rating": [1]})
    if is_file:
        test.write_csv(test := tmp_path / "test.csv")
    with pytest.raises(DataError, match="--min-rating"):
        read_test(test, train)
    options = [
        ReadOptions(min_rating=4),
        ReadOptions(min_rating=1),
        ReadOptions(columns={"rating": ""}),
    ]
    assert [read_test(test, train, each).liked_pairs().height for each in options] == [0, 1, 1]


def test_each_users_scores_go_to_a_file(model_folder, split, cli, tmp_path):
    split.test.write_csv(test := tmp_path / "test.csv")
    command = [
        "evaluate",
        model_folder,
        "--test",
        test,
        "--route",
        "student",
        "-k",
        7,
        "--per-user",
    ]
    scores, users = (
        json.loads(cli(*command, tmp_path / "users.csv")[1]),
        pl.read_csv(tmp_path / "users.csv"),
    )
    assert (users.height, round(users["ndcg@7"].mean(), 4)) == (scores["users"], scores["ndcg@7"])
    assert "would replace the test file" in cli(*command, test)[2]


def test_k_must_be_positive(model, split):
    with pytest.raises(OptionError, match="k must be"):
        evaluate(model, split.test, k=0)

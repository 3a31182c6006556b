import pytest

from connectionmind import Dataset, ReadOptions, read_dataset
from connectionmind.datasets.meanings import DISLIKE
from connectionmind.errors import DataError


def rated(ratings, **options):
    log = {"user": "u", "item": list(range(len(ratings))), "rating": ratings}
    return Dataset.from_frames(log, options=ReadOptions(**options))


@pytest.mark.parametrize(
    ("ratings", "options", "disliked"),
    [
        ([0, 9, 0, 0, 2, 5], {}, {2, 5}),
        ([0, 0, 0, 4, 5, 2], {}, {2}),
        ([0, 9, 0, 0, 2, 5], {"min_rating": 4}, {2}),
        ([-1, -1, 9, 3, 5, -1], {}, {3, 5}),
        ([0, 0, 0, -1, 9, 3], {}, {3}),
        ([5, 4, 5, 4, 1, 99], {}, {1}),
        ([5, 99, 3, 99, 2], {}, {2}),
        ([5, 4, 3, 4, 2, 6], {}, {2}),
        ([5, 4, 3, 2] * 100 + [6, 44], {}, {2}),
        ([10, 8, 6, 5, 9, 7, 11], {}, {5}),
        ([5, 4, 2, -99], {}, {2}),
        ([7, 5, 4, 1], {}, {1}),
        ([18, 12, 9, 20], {}, {9}),
        ([99, 80, 40, 99, 75], {}, {40}),
        ([-1, 1, 1, -1], {}, {-1}),
        ([-2, -1, 0, 1, 2], {}, {-2, -1}),
        ([-9.5, 3.25, -1, 8, 99], {}, {-9.5, -1}),
        ([0, 0, 0, 1], {}, {0}),
        ([0, 1, 2, 3, 4, 5], {"unrated": []}, {0, 1, 2}),
        ([0, 1, 2, 3, 4, 5], {"unrated": [0]}, {1, 2}),
        (["yes", "No", "TRUE"], {}, {"No"}),
        ([True, False], {}, {False}),
    ],
)
def test_which_ratings_are_dislikes(ratings, options, disliked):
    assert rated(ratings, **options).interactions["strength"].to_list() == [
        DISLIKE if r in disliked else 1 for r in ratings
    ]


def test_the_summary_says_which_values_were_taken_for_no_rating():
    assert "a rating of 0 counts as not rated (3 rows)" in rated([0, 9, 0, 0, 2, 5]).summary()


@pytest.mark.parametrize("plays", [[3, 40, 120, 900, 15, 5000], [1, 2, 1, 3, 50, 200]])
def test_counts_headed_rating_are_weights(plays):
    assert rated(plays).interactions["strength"].to_list() == plays


@pytest.mark.parametrize(
    ("ratings", "cause", "options"),
    [
        ([0, 1, 2, 3, 4, 5], "rating 0 .* --unrated=none or --unrated=0", {"unrated": [0]}),
        (
            [1, 1, 2, 3, 8, 14, 60],
            "--column weight=NAME.*--min-rating",
            {"columns": {"weight": "rating"}},
        ),
        (
            [1, 1, 1, 2, 3] * 4,
            "--column weight=NAME.*--min-rating",
            {"columns": {"weight": "rating"}},
        ),
        ([1, 1, 2, 1, 3, 1, 40], "--column weight=NAME.*--min-rating", {"min_rating": 1}),
    ],
)
def test_unclear_ratings_are_refused_with_the_option_that_settles_them(ratings, cause, options):
    with pytest.raises(DataError, match=f"interactions, column 'rating': .*{cause}"):
        rated(ratings)
    assert rated(ratings, **options).interactions["strength"][0] == 1


@pytest.mark.parametrize(
    ("column", "values", "kept"),
    [
        ("Quantity", [12, 24, -1], 35),
        ("kind", ["buy", "return", "buy"], 1),
        ("weight", [2, 1, -3], None),
        ("kind", ["buy", "buy", "dislike"], None),
    ],
)
def test_a_return_comes_off_the_purchases(column, values, kept):
    dataset = Dataset.from_frames({"user": "u", "item": "a", column: values})
    assert dataset.liked_pairs().height == bool(kept)
    assert kept is None or dataset.interactions["strength"].sum() == pytest.approx(kept)


def test_written_files_keep_a_dislike_that_follows_likings(tmp_path):
    log = {"user": "u", "item": "a", "kind": ["buy", "buy", "hide"]}
    Dataset.from_frames(log, options=ReadOptions(kinds={"hide": -1})).write_csv(tmp_path)
    assert read_dataset(tmp_path).interactions["strength"].to_list() == [1, 1, DISLIKE]


def test_written_files_keep_ratings_that_needed_an_option(tmp_path):
    rated([0, 1, 4, 5], unrated=[]).write_csv(tmp_path)
    assert read_dataset(tmp_path).interactions["strength"].to_list() == [DISLIKE, DISLIKE, 1, 1]

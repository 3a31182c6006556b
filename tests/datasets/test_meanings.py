from datetime import UTC, datetime

import pytest

from connectionmind import Dataset, ReadOptions, read_dataset
from connectionmind.datasets.meanings import DISLIKE
from connectionmind.errors import DataError, OptionError


def of_kinds(cells, **options):
    log = {"user": "u", "item": list(range(len(cells))), "kind": cells}
    return Dataset.from_frames(log, options=ReadOptions(**options))


def test_the_common_kinds_are_known_however_they_are_spelled():
    dataset = of_kinds(["Purchase", "addToCart", "skip", "BLOCK", "remove-from-cart", "impression"])
    assert dataset.interactions["strength"].to_list() == [1, 1, 0, DISLIKE, -1]
    for said in (
        "dropped 1 from interactions: the kind is neutral",
        "as merely seen: 'skip'",
        "as dislikes: 'BLOCK'",
    ):
        assert said in dataset.summary()


def test_an_unknown_kind_is_refused_among_several_and_a_liking_alone():
    with pytest.raises(DataError, match=r"column 'kind'.*'poke'.*--kind 'poke=1'.*--column kind="):
        of_kinds(["buy", "poke"])
    assert of_kinds(["buy", "poke"], kinds={"poke": None}).interactions.height == 1
    assert of_kinds(["buy", "poke"], columns={"kind": ""}).liked_pairs().height == 2
    assert of_kinds(["poke", "Poke", None]).liked_pairs().height == 3


def test_a_log_of_impressions_alone_is_refused():
    with pytest.raises(DataError, match="every row is of a neutral kind"):
        of_kinds(["impression"])
    assert of_kinds(["impression"], kinds={"impression": 1}).liked_pairs().height == 1


def test_a_whole_return_leaves_nothing_whatever_the_rounding():
    assert (
        Dataset.from_frames({"user": "u", "item": "a", "weight": [0.1, 0.2, -0.3]})
        .liked_pairs()
        .is_empty()
    )


def test_written_files_keep_every_meaning(tmp_path):
    log = {
        "user": "u",
        "item": list("abcd"),
        "kind": ["buy", "poke", "shown", "buy"],
        "rating": [4, None, None, 5],
    }
    options = ReadOptions(kinds={"poke": 0.5, "shown": None}, min_rating=5)
    dataset = Dataset.from_frames(log | {"time": ["2024-01-01T10:00Z"] * 4}, options=options)
    dataset.write_csv(tmp_path)
    again = read_dataset(tmp_path)
    assert again.interactions["strength"].to_list() == [DISLIKE, 0.5, 1]
    assert again.meanings.kinds.items() >= dataset.meanings.kinds.items()
    assert (again.meanings.min_rating, again.meanings.is_utc) == (5, True)


@pytest.mark.parametrize(
    ("time", "is_utc"),
    [
        ("2024-01-31T10:00:00+02:00", True),
        ("2024-01-31 10:00:00 UTC", True),
        (1706659200, True),
        (datetime(2024, 1, 31, tzinfo=UTC), True),
        ("2024-01-31 10:00:00", False),
        ("20240131100000", False),
        (datetime(2024, 1, 31), False),
    ],
)
def test_a_log_knows_whether_its_clock_is_utc(time, is_utc):
    assert (
        Dataset.from_frames({"user": ["u"], "item": ["a"], "time": [time]}).meanings.is_utc
        == is_utc
    )


def test_only_the_named_columns_of_users_are_read(cli, tmp_path):
    (tmp_path / "interactions.csv").write_text("user,item\nu1,a\n")
    (tmp_path / "users.csv").write_text(
        "user,Age,religion\n" + "".join(f"u{n},30,none of them\n" for n in range(6))
    )
    assert read_dataset(tmp_path).edges.is_empty()
    assert set(read_dataset(tmp_path, ReadOptions(traits=["age"])).edges["relation"]) == {"has_Age"}
    said = cli("check", tmp_path, "--trait", "age")[1]
    assert (
        "made relations: Age" in said
        and "not used: religion" in said
        and "none of them" not in said
    )
    with pytest.raises(OptionError, match="--trait height: the users table has no such column"):
        read_dataset(tmp_path, ReadOptions(traits=["height"]))


def test_kinds_named_in_the_plural_are_likings():
    log = Dataset.from_frames(
        {"user": list("uuu"), "item": list("abc"), "kind": ["clicks", "carts", "orders"]}
    )
    assert log.liked_pairs().height == 3

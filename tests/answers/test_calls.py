"""The calls that a shop needs."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from connectionmind import (
    Availability,
    Dataset,
    Interaction,
    NewItem,
    NewUser,
    ReadOptions,
    Recommender,
    read_dataset,
)
from connectionmind.datasets.attributes import trait_of
from connectionmind.errors import OptionError, UnknownIdError
from connectionmind.evaluation.audit import Audit
from connectionmind.evaluation.scoring import read_test
from tests.support import QUICK, check_paths, items

KINDS = ["milk", "book", "toy", "tool"]


@pytest.fixture(scope="module")
def shop_data():
    """Each age group buys one kind of thing.

    Everyone buys their own milk again and again, and nothing else twice.
    """
    random, rows = np.random.default_rng(0), []
    for user in range(240):
        things = [f"{KINDS[1 + user % 3]}-{n}" for n in random.choice(60, 6, replace=False)]
        milk = f"milk-{user % 20}"
        for day, item in enumerate([each for thing in things for each in (thing, milk)]):
            rows.append(
                (f"u{user}", item, f"2024-01-{1 + 2 * day + user % 2:02}", "buy", 4 + user % 2)
            )
    rows += [(f"u{user}", "milk-59", "2024-01-03", "view", None) for user in range(30)]
    catalogue = [
        (
            f"{kind}-{n}",
            f"{kind.title()} {n}",
            kind,
            f"Brand {n % 7}",
            f"${n},000.50" if n == 9 else str(n),
        )
        for kind in KINDS
        for n in range(70)
    ]
    users = [(f"u{n}", 20 + 20 * (n % 3) + n % 17, f"u{n}@example.org") for n in range(241)]
    return Dataset.from_frames(
        pl.DataFrame(rows, ["user", "item", "time", "kind", "rating"], orient="row"),
        items=pl.DataFrame(
            catalogue, ["item", "title", "category", "brand", "price"], orient="row"
        ),
        users=pl.DataFrame(users, ["user", "age", "email"], orient="row"),
        options=ReadOptions(kinds={"view": 0}, traits=["age"]),
    )


@pytest.fixture(scope="module")
def shop_folder(shop_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    Recommender.train(shop_data, settings=replace(QUICK, grpo_steps=0, folds=2, depth=1)).save(
        folder
    )
    return folder


@pytest.fixture
def shop(shop_folder, tmp_path):
    model = Recommender.load(shop_folder)
    model.save(tmp_path / "shop")
    return model


def number(item):
    return int(item.partition("-")[2])


def test_further_columns_are_kept_or_become_relations_and_survive_a_split(shop_data, tmp_path):
    summary = shop_data.summary()
    assert (
        "kept for filters: brand, price" in summary
        and "made relations: age; users: columns not used: email" in summary
    )
    shop_data.write_csv(tmp_path)
    again = read_dataset(tmp_path)
    assert again.items.equals(shop_data.items) and again.edges.equals(shop_data.edges)
    assert "example.org" not in "".join(file.read_text() for file in tmp_path.iterdir())


@pytest.mark.parametrize(
    "where",
    [
        {"brand": ["brand 1", "Brand 2"], "price": {"min": 20}},
        ["brand=Brand 1|Brand 2", "price=20.."],
    ],
)
def test_a_filtered_list_is_full_if_enough_items_qualify(shop, where):
    owned = set(shop.model.dataset.interactions.filter(user="u40")["item"])
    wanted = {
        f"{kind}-{n}"
        for kind in KINDS
        for n in range(70)
        if n % 7 in (1, 2) and (n >= 20 or n == 9)
    } - owned
    assert set(items(shop.recommend("u40", 200, where=where))) == wanted
    assert set(items(shop.recommend("u40", 10, where=where))) < wanted
    assert set(items(shop.similar("toy-3", 200, where=where))) >= wanted


def test_caps_hold_and_leave_the_list_full(shop):
    usual, capped = (
        items(shop.recommend("u0", 8)),
        items(shop.recommend("u0", 8, cap={"category": 2, "brand": 2})),
    )
    assert (
        Counter(item.partition("-")[0] for item in capped) == dict.fromkeys(KINDS, 2)
        and capped[0] == usual[0]
    )
    assert max(Counter(number(item) % 7 for item in capped).values()) <= 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"where": {"colour": "red"}}, "no 'colour'; they have brand, category, price"),
        ({"where": {"price": {"min": 9, "max": 1}}}, "range of 'price'"),
        ({"where": ["brand"]}, "written like"),
        ({"cap": {"brand": 0}}, "from 1 up"),
    ],
)
def test_a_filter_that_cannot_be_meant_is_refused(shop, options, cause):
    with pytest.raises(OptionError, match=cause):
        shop.recommend("u0", **options)


def test_posted_attributes_and_availability_count_at_once_and_after_a_refresh_or_a_training(
    shop, shop_data, tmp_path
):
    first, second = items(shop.recommend("u0", 2))
    assert items(shop.recommend("u0", where={"price": {"min": 10**6}})) == []
    shop.post(
        NewItem(item="gem", attributes={"price": 2e6, "colour": ["red", "blue"]}),
        NewItem(item=second, attributes={"colour": "red"}),
        Availability(item=first, available=False),
    )

    def check(model):
        assert items(model.recommend("u0", where={"price": {"min": 10**6}})) == ["gem"]
        assert items(model.recommend("u0", where={"colour": "red"})) == [second, "gem"]
        assert first not in items(model.recommend("u0", 300)) + items(model.similar(second, 300))
        assert (
            "not available" in model.explain("u0", first).standing and model.users_for(first) == []
        )

    check(shop)
    shop.refresh()
    check(shop)
    check(
        Recommender.train(
            shop_data,
            settings=replace(QUICK, grpo_steps=0, folds=1, fewest_steps=5),
            journal_of=tmp_path / "shop",
        )
    )
    shop.post(Availability(item=first, available=True))
    assert first in items(Recommender.load(tmp_path / "shop").recommend("u0"))
    with pytest.raises(UnknownIdError):
        shop.post(Availability(item="mistyped", available=False))


def test_repeats_are_learned_where_the_log_has_them(shop, model):
    assert "milk-7" not in items(shop.recommend("u7", repeats=True))  # they have just bought it
    shop.post(Interaction(user="u7", item="toy-69"))
    answer = shop.recommend("u7", repeats=True)
    owned = set(shop.model.dataset.liked_pairs().filter(user="u7")["item"])
    assert (
        owned & set(items(answer)) == {"milk-7"} and answer[0].reason == "You have chosen it before"
    )
    assert items(model.recommend("member-5", repeats=True)) == items(model.recommend("member-5"))


def test_a_new_user_with_only_attributes_gets_a_fitting_list(shop, shop_data):
    shop.post(
        NewUser(user="young", attributes={"age": 18}), NewUser(user="old", attributes={"age": 75})
    )
    for user, kind in (("young", "book"), ("old", "tool"), ("u240", "book")):
        answer = shop.recommend(user, where={"category": KINDS[1:]})
        assert sum(item.startswith(kind) for item in items(answer)) >= 9
        assert answer[0].ranked_by == "traits" and "who share age: " in answer[0].reason
    for entry in answer:
        check_paths(Audit(shop_data), "u240", entry.item, entry.paths)
    with pytest.raises(OptionError, match="no column 'email'"):
        shop.post(NewUser(user="other", attributes={"email": "a@example.org"}))


def test_a_trait_is_the_same_in_any_case():
    cities = ["Oslo", "oslo", "Oslo", "OSLO|Oslo", "Oslo ", "Bergen"]
    users = {"user": list("abcdef"), "city": cities}
    edges = Dataset.from_frames(
        {"user": ["a"], "item": ["x"]}, users=users, options=ReadOptions(traits=["City"])
    ).edges
    assert edges.select("source", "target").rows() == [(user, "city: Oslo") for user in "abcde"]
    assert trait_of("city", "oSLo", ["city: Oslo"]) == "city: Oslo"


def test_posts_take_a_kind_and_a_rating_as_the_training_data_did(shop, city_model):
    posts = {
        "toy-1": {"kind": "View"},
        "toy-2": {"rating": 1},
        "toy-3": {"rating": 3},
        "toy-4": {"kind": "buy"},
    }
    shop.post(*(Interaction(user="new", item=item, **said) for item, said in posts.items()))
    for _ in ("as posted", "folded in"):
        assert {
            hop.target for hop in shop.neighbours("user:new")[1] if hop.relation == "interacted"
        } == {
            "item:toy-3",
            "item:toy-4",
        }
        assert not {"toy-1", "toy-2"} & set(items(shop.recommend("new", 300, repeats=True)))
        shop.refresh()
    with pytest.raises(OptionError, match="no ratings"):
        city_model.post(Interaction(user="member-1", item="Pub-1-1", rating=5))


def test_a_posted_return_comes_off_the_purchases(shop):
    for item, bought in (("toy-1", 3), ("toy-2", 1)):
        kinds = ["buy"] * bought + ["Return"]
        shop.post(
            *(
                Interaction(user="new", item=item, kind=kind, id=f"{item}.{n}")
                for n, kind in enumerate(kinds)
            )
        )
    for _ in ("as posted", "folded in"):
        likes = {
            hop.target: hop.weight
            for hop in shop.neighbours("user:new")[1]
            if hop.relation == "interacted"
        }
        assert likes == {"item:toy-1": 2} and "toy-2" not in items(
            shop.recommend("new", 300, repeats=True)
        )
        shop.refresh()


def test_a_filter_is_named_in_any_case_and_a_range_needs_numbers(shop):
    shop.post(NewItem(item="toy-1", attributes={"PRICE": 5.5}))
    assert [name for name in shop.filters if name.lower() in ("price", "trait")] == ["price"]
    assert items(shop.recommend("u0", where=["Price=$5.25..$5.75"])) == ["toy-1"]
    with pytest.raises(OptionError, match="no range"):
        shop.recommend("u0", where=["brand=1..2"])


def test_written_tables_keep_what_their_kinds_and_ratings_meant(shop_data, tmp_path):
    shop_data.write_csv(tmp_path / "split")
    read_dataset(tmp_path / "split").write_parquet(tmp_path / "model")
    test = {
        "user": ["u1"] * 3,
        "item": ["a", "b", "c"],
        "kind": ["view", "buy", "buy"],
        "rating": [None, 2, 4],
    }
    assert read_test(test, Dataset.read_parquet(tmp_path / "model")).liked_pairs()[
        "item"
    ].to_list() == ["c"]


def test_unknown_ids_are_named_and_stop_nothing(shop):
    with pytest.raises(UnknownIdError):
        shop.recommend("visitor")
    known, visitor = shop.recommend_many(["u1", "visitor"])
    assert known == shop.recommend("u1") and visitor == shop.recommend(
        "visitor", allow_unknown=True
    )
    assert (visitor.route, visitor.unknown, len(visitor)) == (
        "trending",
        ["user:visitor"],
        10,
    ) and "trending" in visitor.note
    partly = shop.recommend_for_history(["toy-1", "added-today"])
    assert (partly.unknown, items(partly)) == (
        ["item:added-today"],
        items(shop.recommend_for_history(["toy-1"])),
    )


def test_similar_items_have_true_paths_from_the_item(shop, shop_data):
    answer, audit = shop.similar("toy-3"), Audit(shop_data)
    assert all(item.startswith("toy") for item in items(answer)) and "toy-3" not in items(answer)
    for entry in answer:
        assert "Toy 3" in entry.reason and entry.category == "toy"
        for path in entry.paths:
            assert (path[0].source, path[-1].target) == ("item:toy-3", f"item:{entry.item}")
            assert all(audit.supports(*hop[:3], hop.reversed) for hop in path)


def test_the_users_for_an_item_are_ranked_by_their_own_chance_of_it(shop):
    answers = shop.users_for("toy-3", 20)
    assert len(answers) == 20 and all(int(answer.user[1:]) % 3 == 1 for answer in answers)
    for answer in answers[:3]:
        own = {entry.item: entry.score for entry in shop.recommend(answer.user, 100, "student")}
        assert answer[0].score == pytest.approx(own["toy-3"], rel=1e-3)


def test_the_same_calls_on_the_command_line(shop, cli, tmp_path):
    folder, changes = tmp_path / "shop", tmp_path / "changes.jsonl"

    def listed(*command):
        return [
            entry["item"]
            for entry in json.loads(cli(*command, "--json")[1].splitlines()[0])["items"]
        ]

    narrow = {"where": ["price=..30"], "cap": ["brand=1"]}
    flags = ["--where", "price=..30", "--cap", "brand=1"]
    assert listed("recommend", folder, "--user", "u1", *flags) == items(
        shop.recommend("u1", **narrow)
    )
    assert listed("similar", folder, "--item", "toy-3", *flags) == items(
        shop.similar("toy-3", **narrow)
    )
    assert shop.users_for("toy-3")[0].user in cli("users-for", folder, "--item", "toy-3")[1]
    assert "Not known: item:nope" in cli("recommend", folder, "--history", "toy-1", "nope")[1]
    assert "trending" in cli("recommend", folder, "--user", "visitor", "--allow-unknown")[1]
    changes.write_text(
        '{"type": "availability", "item": "toy-3", "available": false}\r\n{"type": "user"}'
    )
    assert "line 2: user Field required" in cli("post", folder, changes)[2] and shop.users_for(
        "toy-3"
    )
    changes.write_text(changes.read_text().splitlines()[0])
    assert "Stored 1" in cli("post", folder, changes)[1] and not shop.users_for("toy-3")


def test_a_single_text_and_a_negative_page_are_refused(model):
    with pytest.raises(OptionError, match="single text"):
        list(model.recommend_many("member-5"))
    with pytest.raises(OptionError, match="negative"):
        model.search("orbit", limit=-1)
    with pytest.raises(OptionError, match="negative"):
        model.neighbours("item:film-9", offset=-1)

"""Path patterns and search."""

import json
import pickle
import re

import polars as pl
import pytest

from connectionmind import DeleteUser, Interaction, NewItem
from connectionmind.errors import OptionError, UnknownIdError
from connectionmind.evaluation.audit import Audit
from connectionmind.graphs import build_graph
from connectionmind.graphs.patterns import trails
from tests.support import items


def friends_of_friends(dataset, user):
    both = pl.concat(
        [
            dataset.friends.select("user", "friend"),
            dataset.friends.select(user="friend", friend="user"),
        ]
    ).unique()
    second = (
        both.filter(user=user)
        .select(user="friend")
        .join(both, on="user")
        .filter(pl.col("friend") != user)
    )
    return second.select(user="friend")


def counts(found):
    return {match.node.name.partition(":")[2]: match.count for match in found.matches}


@pytest.mark.parametrize("as_of", [None, "2024-05-01"])
def test_a_pattern_counts_what_the_tables_do(model, split, as_of):
    known = split.train.as_of(1_714_521_600_000) if as_of else split.train
    liked = friends_of_friends(known, "member-5").join(known.liked_pairs(), on="user")
    found = model.match("user:member-5", "friend > friend > interacted", as_of=as_of, limit=1000)
    assert (
        counts(found) == dict(liked["item"].value_counts().rows())
        and found.paths == liked.height > 0
    )
    assert (
        list(counts(found).values()) == sorted(counts(found).values(), reverse=True)
        and found.is_complete
    )
    audit = Audit(known)
    assert all(
        audit.is_true("member-5", m.node.name[5:], path) for m in found.matches for path in m.paths
    )


def test_a_pattern_with_a_direction_an_end_or_a_given_tag(model, split):
    assert counts(model.match("user:member-9", "follows")) == {"member-16": 1}
    assert counts(model.match("user:member-9", ["~follows"])) == {"member-2": 1}
    others = friends_of_friends(split.train, "member-5")
    tag = others.join(split.train.tags, on="user")["tag"].max()
    tags = split.train.tags.filter(tag=tag)
    tagged = others.join(split.train.liked_pairs(), on="user").join(tags, on="item", how="semi")
    given = others.join(tags.select("user", "item").unique(), on="user")
    for expected, found in (
        (
            tagged,
            model.match(
                "user:member-5", "friend > friend > interacted > tagged", f"tag:{tag}", limit=99
            ),
        ),
        (
            given,
            model.match("user:member-5", f"friend > friend > gave_tag={tag.upper()}", limit=99),
        ),
    ):
        assert counts(found) == dict(expected["item"].value_counts().rows()) != {}


def test_a_pattern_is_bounded_and_says_so(model, monkeypatch):
    whole = model.match("user:member-5", "interacted > interacted > interacted", limit=3)
    monkeypatch.setattr(trails, "MOST_PATHS", 200)
    cut = model.match("user:member-5", "interacted > interacted > interacted", limit=3)
    assert (whole.is_complete, cut.is_complete, len(cut.matches)) == (
        True,
        False,
        3,
    ) and 0 < cut.paths <= 200
    with pytest.raises(OptionError, match="too many paths to rule any node out"):
        model.match("user:member-5", "interacted and not interacted > interacted > interacted")
    for pattern in (
        "",
        "friend >",
        "seen",
        " > ".join(["friend"] * 6),
        " and ".join(["friend"] * 5),
        "friend > tag:t3",
    ):
        with pytest.raises(OptionError):
            model.match("user:member-5", pattern)


@pytest.mark.parametrize("as_of", [None, "2030-01-01"])
def test_a_pattern_follows_posts_and_deletions(own_model, as_of):
    friend = next(iter(counts(own_model.match("user:member-5", "friend", as_of=as_of))))
    own_model.post(Interaction(user=friend, item="unwatched"))
    assert "unwatched" in counts(
        own_model.match("user:member-5", "friend > interacted", as_of=as_of, limit=999)
    )
    own_model.post(DeleteUser(user=friend))
    assert "unwatched" not in counts(
        own_model.match("user:member-5", "friend > interacted", as_of=as_of, limit=999)
    )


def test_patterns_in_the_terminal(model_folder, model, cli):
    command = ["match", model_folder, "user:member-5", "friend > interacted", "--limit", 2]
    found = model.match("user:member-5", "friend > interacted", limit=2)
    assert json.loads(cli(*command, "--json")[1]) == found.to_dict()
    assert f"Found {found.nodes} nodes" in cli(*command)[1] and "└─ interacted" in cli(*command)[1]


def test_search_ignores_accents_counts_what_it_cuts_and_tells_namesakes_apart(own_model):
    own_model.post(
        NewItem(item="a", title="Sigur Rós"),
        NewItem(item="b", title="Beyoncé"),
        NewItem(item="c", title="Mø"),
    )
    assert [own_model.search(text)[0].name for text in ("sigur ros", "BEYONCE", "mo")] == [
        "item:a",
        "item:b",
        "item:c",
    ]
    own_model.post(
        *(
            NewItem(item=f"s{n}", title="Starbucks", latitude=40 + n / 10, longitude=-74)
            for n in range(5)
        )
    )
    first, rest = own_model.search("starbucks", limit=3), own_model.search("starbucks", offset=3)
    assert (first.total, len(first), len({node.detail for node in first + rest})) == (5, 3, 5)
    assert "40.1000, -74.0000" in first[1].detail and items(own_model.recommend("member-5"))


def likes_of(dataset, user):
    return set(dataset.liked_pairs().filter(user=user)["item"])


def friend_pairs(dataset):
    return pl.concat(
        [
            dataset.friends.select("user", "friend"),
            dataset.friends.select(user="friend", friend="user"),
        ]
    ).unique()


def test_and_not_and_a_count_keep_what_the_tables_do(model, split):
    data = split.train
    user = friend_pairs(data)["user"].mode().min()
    of_friends = (
        friend_pairs(data)
        .filter(user=user)
        .select(user="friend")
        .join(data.liked_pairs(), on="user")
    )
    liked = dict(of_friends["item"].value_counts().rows())
    own = likes_of(data, user)
    tag = data.tags.filter(pl.col("item").is_in(list(liked.keys() - own)))["tag"].mode().min()
    tagged = set(data.tags.filter(tag=tag)["item"])
    expected = {
        f'friend > interacted and tag:"{tag}" > tagged and not interacted': (liked.keys() & tagged)
        - own,
        "friend > interacted AND interacted": liked.keys() & own,
        "friend > interacted at least 2 and not interacted": {
            item for item in liked if liked[item] > 1
        }
        - own,
        "friend > interacted and not friend > interacted at least 2": {
            item for item in liked if liked[item] == 1
        },
    }
    for pattern, wanted in expected.items():
        assert (
            counts(model.match(f"user:{user}", pattern, limit=999))
            == {item: liked[item] for item in wanted}
            != {}
        )


def test_a_start_at_every_node_of_a_type(model, split):
    data = split.train
    followed = data.edges.filter(relation="follows")["target"].value_counts()
    assert counts(model.match("user:*", "follows", limit=999)) == dict(followed.rows())
    unliked = set(data.items["item"]) - set(data.liked_pairs()["item"])
    assert (
        counts(model.match("item:*", "not interacted", limit=999)).keys()
        == unliked
        >= {"unwatched"}
    )
    # Each start is compared with its own likes.
    offered = friend_pairs(data).join(data.liked_pairs().rename({"user": "friend"}), on="friend")
    new = offered.join(data.liked_pairs(), on=["user", "item"], how="anti")
    found = model.match("user:*", "friend > interacted and not interacted", limit=999)
    assert counts(found) == dict(new["item"].value_counts().rows())
    assert (
        model.match("user:*", "friend > interacted and not interacted", limit=3, offset=2).matches
        == found.matches[2:5]
    )


def test_results_can_be_ordered_by_weight(own_model):
    own_model.post(Interaction(user="member-5", item="unwatched", weight=5000))
    best = own_model.match("user:*", "interacted", order="weight").matches[0]
    assert (best.node.name, best.count, best.weight) == ("item:unwatched", 1, 5000)


def test_a_name_may_hold_the_word_and(own_model):
    own_model.post(
        NewItem(item="a", tags=["drum and bass"]),
        NewItem(item="b", tags=["drum and bass", "x and not y"]),
    )
    for pattern, expected in {
        "tag:drum and bass > tagged": {"a", "b"},
        'tag:drum and bass > tagged and not tag:"x and not y" > tagged': {"a"},
    }.items():
        assert counts(own_model.match("user:member-5", pattern)).keys() == expected
    assert (
        counts(own_model.match("user:*", 'gave_tag="t3"'))
        == counts(own_model.match("user:*", "gave_tag=t3"))
        != {}
    )


@pytest.mark.parametrize(
    ("start", "pattern", "end", "cause"),
    [
        (
            "user:member-5",
            "friend > tagged",
            None,
            "'tagged' does not lead on from nodes of the type user",
        ),
        ("item:film-9", "~made_by", None, "These relations do: .*, made_by"),
        (
            "user:member-5",
            "friend > gave_tag=spase",
            None,
            "Nobody gave the tag 'spase'. Did you mean 'space'",
        ),
        (
            "user:member-5",
            "friend > interacted",
            "tag:t3",
            "'interacted' leads to nodes of the type item",
        ),
        ("user:member-5", "interacted", "item:unwatched", "paths ends at item:unwatched"),
        ("user:newcomer", "interacted", None, "user:newcomer has no 'interacted' edge"),
        (
            "user:member-5",
            "interacted and friend",
            None,
            "'friend' leads to nodes of the type user, but",
        ),
        (
            "user:member-5",
            "interacted and not interacted",
            None,
            "'not interacted' leaves none of the",
        ),
        ("user:member-5", "friend at least 2", None, "No node is on 2 paths; the most is 1"),
    ],
)
def test_a_pattern_that_cannot_match_says_why(model, start, pattern, end, cause):
    found = model.match(start, pattern, end)
    assert found.nodes == 0 and re.search(cause, found.note)


def test_an_unknown_name_gets_suggestions_but_never_a_deleted_one(own_model):
    own_model.post(NewItem(item="1249", title="Guns N' Roses"), DeleteUser(user="member-77"))
    for ask, suggested in [
        (lambda: own_model.match("user:member-5", "interacted > tagged", end="space"), "tag:space"),
        (lambda: own_model.match("user", "friend"), "user:*"),
        (lambda: own_model.match("user:member-5", "frend"), "friend"),
        (lambda: own_model.explain("member-5", "guns and roses"), "item:1249"),
        (lambda: own_model.similar("Guns N Rosse"), "item:1249"),
        (lambda: own_model.recommend("Member 5"), "user:member-5"),
        (lambda: own_model.neighbours("itme:film-9"), "item:film-9"),
    ]:
        with pytest.raises(UnknownIdError, match="Did you mean") as refusal:
            ask()
        assert refusal.value.suggestions[0].name == suggested
        assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)
    with pytest.raises(UnknownIdError) as refusal:
        own_model.recommend("member-77")
    assert "user:member-77" not in [suggestion.name for suggestion in refusal.value.suggestions]


def test_search_takes_text_as_people_type_it(own_model):
    titles = {
        "a": "Guns N' Roses",
        "b": "AC/DC",
        "c": "Matrix, The",
        "d": "!!!",
        "e": "Simon & Garfunkel",
    }
    own_model.post(*(NewItem(item=item, title=title) for item, title in titles.items()))
    typed = {
        "guns n roses": "a",
        " guns  n’ roses": "a",  # noqa: RUF001
        "ac dc": "b",
        "acdc": "b",
        "the matrix": "c",
        "!!!": "d",
    }
    for text, item in (typed | {"simon and garfunkel": "e"}).items():
        assert own_model.search(text)[0].name == f"item:{item}"
    assert own_model.search("User member-10")[0].name == "user:member-10"
    misspelt = own_model.search("simon and garfunkle")
    assert not misspelt and misspelt.suggestions[0].name == "item:e"


def test_an_earlier_graph_keeps_the_encoders_edges(city_model):
    now, then = (
        city_model.match("item:*", "semantic", as_of=time, limit=999)
        for time in (None, "2024-01-20")
    )
    by_words = build_graph(city_model.model.dataset).semantic_edges()
    assert counts(then) == counts(now) and now.paths > len(by_words.target)


def test_for_an_end_user_no_result_is_a_stranger_or_rests_on_one(own_model):
    own_model.post(*(Interaction(user="loner", item=item) for item in ("rare", "secret")))

    def found():
        return own_model.match("item:rare", "interacted > interacted", end_user=True)

    assert (
        counts(own_model.match("item:rare", "interacted > interacted")) == {"secret": 1}
        and not found().nodes
    )
    own_model.post(*(Interaction(user="other", item=item) for item in ("rare", "secret")))
    assert counts(found()) == {"secret": 2} and "loner" not in json.dumps(found().to_dict())
    fans = own_model.match("item:rare", "interacted", end_user=True)
    assert (fans.nodes, fans.hidden, fans.matches) == (2, 2, [])
    friends = own_model.match("user:member-5", "friend", end_user=True)
    assert counts(friends) == counts(own_model.match("user:member-5", "friend")) != {}
    assert "member-" not in json.dumps(
        own_model.match("user:*", "friend > interacted", end_user=True).to_dict()
    )
    assert not own_model.search("member", end_user=True)


def test_for_an_end_user_no_result_is_somebody_elses_home(city_model):
    assert city_model.search("home-7") and not city_model.search("home-7", end_user=True)
    assert not city_model.match("item:home-7", "interacted", end_user=True).nodes
    homes = city_model.match("user:member-3", "interacted and category:Home > in_category")
    own = counts(city_model.match("user:member-3", "interacted", end_user=True, limit=99))
    assert counts(homes).keys() == {"home-3"} <= own.keys()


def test_every_result_has_a_frame_a_short_repr_and_a_notebook_view(model, city_model):
    results = [
        model.recommend("member-5"),
        model.recommend("member-5", only=["film-1"])[0],
        model.explain("member-5", "film-1"),
        model.replay("member-5"),
        model.match("user:*", "interacted", limit=999),
        model.search("script"),
        model.paths("user:member-5", "item:film-1"),
        model.neighbours("item:film-1"),
        model.users_for("film-9"),
        city_model.plan("member-1", "2024-01-20 08:00"),
    ]
    for result in results:
        assert result.to_frame().height > 0 and len(repr(result)) < 250
        assert "<p>" in result._repr_html_() and "<script" not in result._repr_html_()
    assert model.search("zzzzzz").to_frame().columns == model.search("script").to_frame().columns

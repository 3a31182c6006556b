"""Why not, path patterns and search."""

import json
import re
from dataclasses import replace

import polars as pl
import pytest

from connectionmind import Dataset, DeleteUser, Interaction, NewItem
from connectionmind.answers.why_not import explanation
from connectionmind.errors import OptionError
from connectionmind.evaluation.audit import Audit
from connectionmind.graphs import patterns
from connectionmind.policies import Rule, play
from tests.support import environment_of, items, pairs


def standing(dataset, item, **budget):
    environment = environment_of(dataset, depth=1)
    environment = replace(environment, budget=environment.budget._replace(**budget))
    environment = replace(environment, graph=replace(environment.graph, popular=environment.graph.popular[:0]))
    (walk,) = play(Rule(), [environment.reset("ann")])
    return explanation(walk, environment.graph.nodes.number(f"item:{item}"), 10, "student", None).standing


def with_friends(count):
    log = pairs("ann:own " + " ".join(f"f{n}:first{n},second{n}" for n in range(count)))
    log = log.with_columns(weight=1 + pl.col("item").str.starts_with("first"))
    return Dataset.from_frames(log, pairs("ann:" + ",".join(f"f{n}" for n in range(count)), ("user", "friend")))


def test_why_not_names_the_list_that_was_not_read_and_what_reading_it_would_do():
    said = [standing(with_friends(2), f"first{n}", expansions=1) for n in range(2)]
    (passed_over,) = [text for text in said if "did not reach" in text]
    assert re.search(
        r"the items of their friend “f\d”, a list that the budget of 1 .* would rank number \d", passed_over
    )


def test_why_not_names_the_cap_that_cut_it():
    assert "number 2 among the items of their friend “f0”, and only the first 1" in standing(
        with_friends(1), "second0", width=1
    )
    many = with_friends(60)
    cut_off = [text for n in range(0, 60, 3) if "starts from only 48" in (text := standing(many, f"first{n}"))]
    assert cut_off and all(re.search(r"Had it read that list as well, it would rank number \d", t) for t in cut_off)


def test_why_not_gives_the_rank_and_the_gap(model):
    answer = model.recommend("member-5", 30)
    told = model.explain("member-5", answer[29].item)
    gap = float(re.search(r"number 30\. It would need ([\d.]+) times its score to pass number 10", told.standing)[1])
    assert gap == pytest.approx(answer[9].score / answer[29].score, rel=0.05) and answer[9].title in told.standing
    assert "would need" not in model.explain("member-5", answer[29].item, k=30).standing
    off = model.explain("member-5", answer[0].item, without=[f"item:{answer[0].item}"])
    assert (off.rank, off.standing, off.paths) == (None, "This what-if switches it off.", [])


def friends_of_friends(dataset, user):
    both = pl.concat(
        [dataset.friends.select("user", "friend"), dataset.friends.select(user="friend", friend="user")]
    ).unique()
    second = both.filter(user=user).select(user="friend").join(both, on="user").filter(pl.col("friend") != user)
    return second.select(user="friend")


def counts(found):
    return {match.node.name.partition(":")[2]: match.count for match in found.matches}


@pytest.mark.parametrize("as_of", [None, "2024-05-01"])
def test_a_pattern_counts_what_the_tables_do(model, split, as_of):
    known = split.train.as_of(1_714_521_600_000) if as_of else split.train
    liked = friends_of_friends(known, "member-5").join(known.liked_pairs(), on="user")
    found = model.match("user:member-5", "friend > friend > interacted", as_of=as_of, limit=1000)
    assert counts(found) == dict(liked["item"].value_counts().rows()) and found.paths == liked.height > 0
    assert list(counts(found).values()) == sorted(counts(found).values(), reverse=True) and found.is_complete
    audit = Audit(known)
    assert all(audit.is_true("member-5", m.node.name[5:], path) for m in found.matches for path in m.paths)


def test_a_pattern_with_a_direction_an_end_or_a_given_tag(model, split):
    assert counts(model.match("user:member-9", "follows")) == {"member-16": 1}
    assert counts(model.match("user:member-9", ["~follows"])) == {"member-2": 1}
    others = friends_of_friends(split.train, "member-5")
    tag = others.join(split.train.tags, on="user")["tag"].max()
    tags = split.train.tags.filter(tag=tag)
    tagged = others.join(split.train.liked_pairs(), on="user").join(tags, on="item", how="semi")
    given = others.join(tags.select("user", "item").unique(), on="user")
    for expected, found in (
        (tagged, model.match("user:member-5", "friend > friend > interacted > tagged", f"tag:{tag}", limit=99)),
        (given, model.match("user:member-5", f"friend > friend > gave_tag={tag.upper()}", limit=99)),
    ):
        assert counts(found) == dict(expected["item"].value_counts().rows()) != {}


def test_a_pattern_is_bounded_and_says_so(model, monkeypatch):
    whole = model.match("user:member-5", "interacted > interacted > interacted", limit=3)
    monkeypatch.setattr(patterns, "MOST_PATHS", 200)
    cut = model.match("user:member-5", "interacted > interacted > interacted", limit=3)
    assert (whole.is_complete, cut.is_complete, len(cut.matches)) == (True, False, 3) and 0 < cut.paths <= 200
    for pattern in ("", "friend >", "seen", " > ".join(["friend"] * 6)):
        with pytest.raises(OptionError):
            model.match("user:member-5", pattern)


@pytest.mark.parametrize("as_of", [None, "2030-01-01"])
def test_a_pattern_follows_posts_and_deletions(own_model, as_of):
    friend = next(iter(counts(own_model.match("user:member-5", "friend", as_of=as_of))))
    own_model.post(Interaction(user=friend, item="unwatched"))
    assert "unwatched" in counts(own_model.match("user:member-5", "friend > interacted", as_of=as_of, limit=999))
    own_model.post(DeleteUser(user=friend))
    assert "unwatched" not in counts(own_model.match("user:member-5", "friend > interacted", as_of=as_of, limit=999))


def test_patterns_in_the_terminal(model_folder, model, cli):
    command = ["match", model_folder, "user:member-5", "friend > interacted", "--limit", 2]
    found = model.match("user:member-5", "friend > interacted", limit=2)
    assert json.loads(cli(*command, "--json")[1]) == found.to_dict()
    assert f"Found {found.nodes} nodes" in cli(*command)[1] and "└─ interacted" in cli(*command)[1]


def test_search_ignores_accents_counts_what_it_cuts_and_tells_namesakes_apart(own_model):
    own_model.post(
        NewItem(item="a", title="Sigur Rós"), NewItem(item="b", title="Beyoncé"), NewItem(item="c", title="Mø")
    )
    assert [own_model.search(text)[0].name for text in ("sigur ros", "BEYONCE", "mo")] == ["item:a", "item:b", "item:c"]
    own_model.post(*(NewItem(item=f"s{n}", title="Starbucks", latitude=40 + n / 10, longitude=-74) for n in range(5)))
    first, rest = own_model.search("starbucks", limit=3), own_model.search("starbucks", offset=3)
    assert (first.total, len(first), len({node.detail for node in first + rest})) == (5, 3, 5)
    assert "40.1000, -74.0000" in first[1].detail and items(own_model.recommend("member-5"))

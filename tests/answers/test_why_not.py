"""An explanation is checked against the same request's list, and each remedy by trying it."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from connectionmind import DeleteUser, Interaction, Recommender
from connectionmind.errors import ModelError, OptionError
from connectionmind.evaluation.audit import Audit
from tests.support import QUICK, check_paths, items

USER = "member-5"
REQUESTS = [
    {},
    {"route": "policy", "budget": 2},
    {"where": ["category=Western"]},
    {"cap": {"category": 1}, "k": 4},
    {"repeats": True},
    {"exclude": ["film-9"], "without": ["friend"]},
    {"only": ["film-9", "film-10", "unwatched"]},
]


@pytest.mark.parametrize("asked", REQUESTS, ids=str)
def test_a_listed_item_has_its_answers_reason_and_paths_and_no_other_says_yes(model, split, asked):
    answer = model.recommend(USER, **asked)
    audit = Audit(split.train)
    for item in {*split.train.items["item"].gather_every(5), *items(answer)}:
        told = model.explain(USER, item, **asked)
        assert told.is_listed == (item in items(answer)) == told.verdict.startswith("Yes")
        assert told.standing.startswith(told.verdict) and not (told.paths and told.unused_paths)
        check_paths(audit, USER, item, told.paths + told.unused_paths)
        if told.is_listed:
            entry = answer[told.rank - 1]
            assert (entry.item, entry.reason, entry.paths) == (item, told.reason, told.paths)
            assert entry.path_shares == told.path_shares
        elif told.rank:
            assert items(model.recommend(USER, **asked | {"k": told.rank}))[-1] == item
        elif "the cap" not in told.verdict:
            assert not told.paths and told.reason in (
                "Not recommended",
                "Not offered",
                "You have seen it",
                "You have it already",
            )


def test_each_bar_is_named(model):
    first, second = items(model.recommend(USER, 2))
    own = model.match(f"user:{USER}", "interacted").matches[0].node.name.removeprefix("item:")
    for item, asked, cause in [
        (first, {"exclude": [first]}, "the request excludes it"),
        (first, {"only": [second]}, "the request asks only for other items"),
        (first, {"without": [f"item:{first}"]}, "this what-if switches it off"),
        ("unwatched", {"where": ["category=Western"]}, "it does not pass the filter on category"),
        (own, {}, "the user already has it, and this list leaves out repeats"),
        ("unwatched", {}, "the walk did not reach it"),
    ]:
        assert model.explain(USER, item, **asked).verdict == f"No: {cause}."
    assert "No path of up to 3 hops" in model.explain(USER, "unwatched").standing
    capped = next(
        item
        for item in items(model.recommend(USER))
        if item not in items(model.recommend(USER, cap={"category": 1}))
    )
    told = model.explain(USER, capped, cap={"category": 1})
    assert (
        "the cap on category" in told.verdict
        and "Without the cap, it would be number" in told.standing
    )


def test_a_larger_budget_is_named_where_it_works_and_nowhere_else(model):
    wider = {
        budget: items(model.recommend(USER, route="student", budget=budget))
        for budget in 2 ** np.arange(1, 10)
    }
    named = 0
    for item in items(model.recommend(USER, 60, "student")):
        told = model.explain(USER, item, "student", budget=1)
        remedy = re.search(r"With a budget of (\d+), it would be number (\d+)", told.standing)
        assert bool(remedy) == (
            not told.is_listed and any(item in listed for listed in wider.values())
        )
        if remedy:
            assert wider[int(remedy[1])][int(remedy[2]) - 1] == item
            named += 1
    assert named


def test_the_gap_is_the_ratio_of_the_scores(model):
    answer = model.recommend(USER, 30)
    told = model.explain(USER, answer[29].item)
    gap = float(
        re.search(r"It would need ([\d.]+) times its score to pass number 10", told.standing)[1]
    )
    assert (
        gap == pytest.approx(answer[9].score / answer[29].score, rel=0.05)
        and answer[9].title in told.standing
    )
    assert model.explain(USER, answer[29].item, k=30).verdict == "Yes: it is number 30."


def test_connections_that_the_walk_did_not_read_are_set_apart(model, model_folder, split, cli):
    told = next(
        told
        for item in split.train.items["item"]
        if (told := model.explain(USER, item, budget=1)).unused_paths
        and "did not reach" in told.verdict
    )
    assert (told.paths, told.reason) == ([], "Not recommended")
    printed = cli("explain", model_folder, "--user", USER, "--item", told.item, "--budget", 1)[1]
    assert "does not rest on these paths" in printed and "budget: 1" in printed
    assert all(
        hop.target.startswith("user:?") or "user:" not in hop.target or hop.relation == "friend"
        for path in told.for_end_user().unused_paths
        for hop in path
    )


@pytest.mark.parametrize("asked", REQUESTS, ids=str)
def test_the_replay_ends_in_the_list(model, asked):
    asked = {"route": "auto"} | asked
    replay = model.replay(USER, **asked)
    assert [each.node for each in replay[-1] if each.kept] == [
        f"item:{item}" for item in items(model.recommend(USER, **asked))
    ]
    assert replay.is_served == asked.keys().isdisjoint({"budget", "without"})


def test_an_explanation_and_a_replay_in_context_are_of_that_list(city_model):
    for asked in (
        {"query": "pub", "where": ["category=Theatre"]},
        {"viewing": "Pub-3-1", "cap": ["category=1"]},
    ):
        answer = city_model.recommend("member-1", 3, **asked)
        told = city_model.explain("member-1", answer[0].item, k=3, **asked)
        assert (told.rank, told.reason, told.paths) == (1, answer[0].reason, answer[0].paths)
        assert told.asked == {"k": 3, **asked}
        kept = [each.node for each in city_model.replay("member-1", 3, **asked)[-1] if each.kept]
        assert kept == [f"item:{item}" for item in items(answer)]
    with pytest.raises(OptionError, match="since does not apply"):
        city_model.explain("member-1", "Pub-3-0", query="pub", since="2024-01-20")


def test_why_it_fell_since_a_time(own_model):
    before = own_model.recommend(USER, 30, "student")
    liked = items(own_model.recommend(USER, 60, "student"))[-8:]
    own_model.post(*(Interaction(user=USER, item=item, time="2026-01-01") for item in liked))
    after = items(own_model.recommend(USER, 200, "student"))
    rank, fallen = next(
        (rank, each) for rank, each in enumerate(before, 1) if after.index(each.item) + 1 > rank
    )
    told = own_model.explain(USER, fallen.item, "student", since="2025-12-31")
    assert (told.earlier.rank, told.earlier.paths) == (rank, fallen.paths)
    assert told.change.startswith(
        f"It fell from number {rank} as of 2025-12-31 to number {told.rank}."
    )
    assert "has since liked 8 more items" in told.change and "It was passed by" in told.change
    own_model.post(Interaction(user="late", item="film-9", time="2026-01-01"))
    assert "cannot be compared" in own_model.explain("late", "film-10", since="2025-12-31").change


@pytest.mark.slow
def test_why_it_fell_since_the_previous_model(own_model, split, tmp_path, cli):
    with pytest.raises(ModelError, match="no previous model"):
        own_model.explain(USER, "film-9", since="previous")
    Recommender.train(split.train, settings=QUICK, seed=1, budget=4).save(tmp_path / "model")
    model = Recommender.load(tmp_path / "model")
    gone = own_model.match(f"user:{USER}", "friend").matches[0].node.name
    model.post(DeleteUser(user=gone.removeprefix("user:")))
    for rank, entry in enumerate(own_model.recommend(USER, 3), 1):
        told = model.explain(USER, entry.item, since="previous")
        assert (told.earlier.rank, told.earlier.paths) == (rank, entry.paths)
        assert (
            f"number {rank} under the previous model" in told.change
            and f'"{gone}"' not in json.dumps(told.to_dict())
        )
    printed = cli(
        "explain", tmp_path / "model", "--user", USER, "--item", entry.item, "--since", "previous"
    )[1]
    assert told.change in printed


@pytest.mark.parametrize("version", [3, 4])
def test_a_stored_model_can_look_back(version, tmp_path):
    source = Path(__file__).parent.parent / "storage" / f"format-{version}" / "model"
    model = Recommender.load(shutil.copytree(source, tmp_path / "model"))
    now, then = (
        model.match("user:*", "interacted", as_of=time, limit=99) for time in (None, "2100-01-01")
    )
    assert then == now and now.nodes

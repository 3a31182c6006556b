import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from connectionmind import Dataset, Recommender, Settings, evaluate
from connectionmind.errors import DataError, ModelError, OptionError, UnknownIdError
from connectionmind.evaluation.audit import Audit
from connectionmind.policies import Rule
from tests.support import QUICK, check_paths, pairs


@pytest.fixture(scope="module")
def audit(split):
    return Audit(split.train)


@pytest.fixture(scope="module")
def met(split):
    return set(split.train.interactions.select("user", "item").rows())


@pytest.mark.parametrize("route", ["policy", "student"])
def test_every_path_is_true_and_every_item_new(model, audit, met, route):
    relations = set()
    for answer in model.recommend_many(model.users(), 120, route):
        assert answer.route == route
        assert len({entry.item for entry in answer}) == 120
        scores = [entry.score for entry in answer]
        assert scores == sorted(scores, reverse=True)
        for entry in answer:
            assert (answer.user, entry.item) not in met
            relations |= check_paths(audit, answer.user, entry.item, entry.paths)
    assert relations == set(model.graph.relations) - {"seen"}


def test_reasons_and_the_end_user_view_name_no_stranger(model, audit):
    named = 0
    for answer in model.recommend_many(model.users(), 100):
        for entry in answer.for_end_user():
            for other in set(re.findall(r"member-\d+", str(entry.to_dict()))) - {answer.user}:
                assert audit.supports(f"user:{answer.user}", "friend", f"user:{other}")
                named += 1
    assert named > 100


def test_both_routes_beat_popularity(model, split):
    counts = split.train.liked_pairs()["item"].value_counts(sort=True)
    popular = (
        split.test["item"].is_in(counts["item"][:10].implode()).sum()
        / split.test["user"].n_unique()
        / 10
    )
    assert (
        min(evaluate(model, split.test, route)["precision@10"] for route in ("policy", "student"))
        > 1.5 * popular
    )


def test_the_heaviest_tenth_go_to_the_policy(model_folder, split):
    model = Recommender.load(model_folder, policy_share=0.1)
    routes = {answer.user: answer.route for answer in model.recommend_many(model.users(), 1)}
    activity = dict(split.train.liked_pairs()["user"].value_counts().rows())
    heavy, light = (
        [activity.get(user, 0) for user in routes if routes[user] == route]
        for route in ("policy", "student")
    )
    assert len(heavy) == len(routes) // 10
    assert min(heavy) >= max(light)


def test_a_user_with_only_a_friend_is_served_through_them(model):
    for route in ("policy", "student"):
        first_hops = {
            path[0][1:3] for entry in model.recommend("newcomer", 10, route) for path in entry.paths
        }
        assert first_hops == {("friend", "user:member-3")}


def test_a_disliked_item_has_no_path_and_is_no_repeat(model, split):
    user, item = split.train.interactions.filter(pl.col("rating") == 1).row(0)[:2]
    assert model.explain(user, item).paths == []
    assert item not in [entry.item for entry in model.recommend(user, 1000, repeats=True)]


def test_filters(model, met):
    user = "member-5"
    best = [entry.item for entry in model.recommend(user)]
    assert not {entry.item for entry in model.recommend(user, 1000, exclude=best)} & set(best)
    allowed = model.recommend(user, only=[best[3], "unwatched", "no such item"])
    assert [(entry.item, bool(entry.paths)) for entry in allowed] == [
        (best[3], True),
        ("unwatched", False),
    ]
    assert allowed.items[1].reason == "Also on offer"
    assert model.recommend(user, only=[]).items == []
    repeats = [
        entry for entry in model.recommend(user, 1000, repeats=True) if (user, entry.item) in met
    ]
    assert repeats and all(
        "ou have chosen it before" in entry.reason
        for entry in repeats
        if entry.ranked_by != "popularity"
    )


def test_switching_things_off_removes_their_paths_and_stores_nothing(model):
    user, before = "member-5", model.recommend("member-5", 50)
    used = {part for entry in before for path in entry.paths for hop in path for part in hop[1:3]}
    friend = next(
        path[0].target for entry in before for path in entry.paths if path[0].relation == "friend"
    )
    own = next(
        path[0].target
        for entry in before
        for path in entry.paths
        if path[0].relation == "interacted"
    )
    for off in (friend, own, "similar_user", "friend"):
        after = model.recommend(user, 50, without=[off])
        assert off in used and off not in {
            part for e in after for path in e.paths for hop in path for part in hop[1:3]
        }
        assert own[5:] not in [entry.item for entry in after]
    assert model.recommend(user, 50) == before


def test_an_anonymous_history_is_answered_and_forgotten(model):
    history, users = ["film-50", "film-60", "film-70"], model.users()
    before = model.recommend("member-5", 50)
    answer = model.recommend_for_history(history)
    assert answer.user is None and all(
        entry.paths and entry.item not in history for entry in answer
    )
    assert answer != model.recommend_for_history(["film-200"])
    assert model.users() == users and model.recommend("member-5", 50) == before


def test_the_replay_shows_the_walk_behind_the_answer(model):
    hops = model.replay("member-5", k=10)
    kept = {(decision.node, decision.follow) for hop in hops for decision in hop if decision.kept}
    answer = model.recommend("member-5", 10, "policy")
    assert [f"item:{entry.item}" for entry in answer] == [
        decision.node for decision in hops[-1] if decision.kept
    ]
    last_hops = {
        (path[-1].source, path[-1].relation)
        for entry in answer
        for path in entry.paths
        if len(path) > 1
    }
    assert last_hops and last_hops <= kept
    assert [
        sum(decision.kept for decision in hop) for hop in model.replay("member-5", budget=8)
    ] == [6, 2, 10]


def test_mistakes_are_named(model):
    with pytest.raises(UnknownIdError, match="unknown user 'nobody'"):
        model.recommend("nobody")
    with pytest.raises(UnknownIdError, match="unknown item 'nothing'"):
        model.explain("member-1", "nothing")
    for arguments in ({"k": 0}, {"route": "fast"}, {"exclude": "film-1"}, {"budget": 0}):
        with pytest.raises(OptionError):
            model.recommend("member-1", **arguments)


@pytest.mark.slow
def test_the_same_seed_gives_the_same_files(split, model_folder, tmp_path):
    for seed, same in ((0, True), (1, False)):
        Recommender.train(split.train, settings=QUICK, seed=seed).save(
            folder := tmp_path / f"seed-{seed}"
        )
        assert (
            next(folder.glob("parts-*")).name == next(model_folder.glob("parts-*")).name
        ) == same


@pytest.mark.slow
def test_a_time_limit_cuts_the_stages_short_and_still_gives_a_model(split):
    endless = replace(QUICK, fewest_steps=10**7, grpo_steps=10**7)
    model = Recommender.train(split.train, settings=endless, minutes=0.05)
    assert len(model.recommend("member-1", route="policy").items) == 10


@pytest.mark.slow
def test_a_bare_log_trains_and_a_tiny_one_says_why_not():
    random = np.random.default_rng(0)
    bare = Dataset.from_frames(
        {"user": random.integers(0, 20, 120), "item": random.integers(0, 20, 120)}
    )
    model = Recommender.train(bare, settings=replace(QUICK, fewest_steps=2))
    assert any(entry.paths for entry in model.recommend("3"))
    with pytest.raises(DataError, match="too little data to train"):
        Recommender.train(Dataset.from_frames(pairs("ann:a,b bob:c")))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"budgett": 8}, "there is no setting budgett; the valid ones are budget, depth, width"),
        (
            {"query": {"steps": 8}},
            "there is no setting query.steps; the valid ones are encoder, markers",
        ),
        ({"depth": 4}, "depth: input should be less than or equal to 3"),
        (
            {"plans": {"reasoning": "deep"}},
            "plans.reasoning: input should be 'auto', 'latent', 'written' or 'none'",
        ),
    ],
)
def test_a_wrong_setting_is_named(values, cause):
    with pytest.raises(OptionError, match=cause):
        Settings(**values)


def test_labels_that_the_log_cannot_give_and_unknown_stages_are_refused(split):
    with pytest.raises(OptionError, match="needs a time column"):
        Recommender.train(Dataset.from_frames(pairs("ann:a")), predict="next")
    with pytest.raises(OptionError, match="not 'planz'"):
        Recommender.train(split.train, stages=["planz"])


@pytest.mark.slow
def test_parts_of_ones_own_are_stored_by_name_and_never_cached(split, tmp_path):
    def is_even(profile, items):
        return items % 2

    own = {"features": {"is_even": is_even}, "policy": Rule()}
    model = Recommender.train(split.train, settings=QUICK, work=tmp_path / "work", **own)
    model.save(tmp_path / "model")
    assert (
        not (tmp_path / "work").exists()
        and model.model.stored.manifest["features"][-1] == "is_even"
    )
    assert Recommender.load(tmp_path / "model", **own).recommend(
        "member-1", route="policy"
    ) == model.recommend("member-1", route="policy")
    for given, cause in (
        ({}, "your own feature 'is_even'"),
        ({"features": own["features"]}, "your own policy Rule"),
    ):
        with pytest.raises(ModelError, match=cause):
            Recommender.load(tmp_path / "model", **given)

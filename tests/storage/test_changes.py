from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest

from connectionmind import (
    Dataset,
    DeleteUser,
    Friendship,
    Interaction,
    NewItem,
    NewUser,
    Recommender,
    WithdrawItem,
)
from connectionmind.datasets.meanings import DISLIKE
from connectionmind.errors import ConflictError, ModelError, UnknownIdError
from connectionmind.evaluation.audit import Audit
from connectionmind.graphs import build_graph
from connectionmind.graphs.export import to_networkx
from connectionmind.storage.absorbing import absorb, absorb_into_export
from connectionmind.storage.journal import Journal
from tests.support import QUICK, check_paths


def everything_said(model):
    answers = [
        a
        for route in ("policy", "student")
        for a in model.recommend_many(model.users(), 100, route)
    ]
    return answers, {
        node
        for a in answers
        for e in a
        for node in [f"item:{e.item}", *(h.target for p in e.paths for h in p)]
    }


def test_the_next_answer_reflects_an_interaction(own_model):
    best = own_model.recommend("member-5").items[0].item
    own_model.post(Interaction(user="member-5", item=best))
    assert best not in [entry.item for entry in own_model.recommend("member-5", 1000)]


def test_a_user_who_arrives_later_gets_popular_then_friends_then_similar_users(own_model):
    def first_hops():
        return {
            path[0].relation for entry in own_model.recommend("late", 30) for path in entry.paths
        }

    own_model.post(NewUser(user="late"))
    assert {entry.reason for entry in own_model.recommend("late")} == {"Popular now"}
    own_model.post(Friendship(user="late", friend="member-5"))
    assert first_hops() == {"friend"}
    own_model.post(*(Interaction(user="late", item=f"film-{number}") for number in range(100, 106)))
    assert "similar_user" in first_hops()
    assert own_model.recommend("late", route="policy").route == "policy"


def test_a_new_item_is_reached_through_those_who_like_it(own_model):
    own_model.post(
        NewItem(item="premiere", title="Premiere", category="Western"),
        Interaction(user="member-3", item="premiere"),
    )
    (entry,) = [entry for entry in own_model.recommend("newcomer", 100) if entry.item == "premiere"]
    assert (entry.title, entry.reason) == ("Premiere", "A friend of yours likes it")


def test_a_retry_counts_once_and_a_repeat_twice(own_model):
    play = Interaction(user="member-5", item="unwatched", id="event-1")
    assert [
        own_model.post(change) for change in (play, play, play.model_copy(update={"id": "event-2"}))
    ] == [1, 0, 1]
    assert own_model.paths("user:member-5", "item:unwatched")[0][0].weight == 2
    with pytest.raises(ConflictError, match="already used"):
        own_model.post(
            NewUser(user="late"), Interaction(user="member-6", item="film-1", id="event-1")
        )
    assert "late" not in own_model.users()


def test_a_deleted_user_and_a_withdrawn_item_appear_nowhere(own_model, tmp_path):
    item = own_model.recommend("member-5").items[0].item
    assert {"user:member-3", f"item:{item}"} <= everything_said(own_model)[1]
    own_model.post(DeleteUser(user="member-3"), WithdrawItem(item=item))
    for model in (own_model, Recommender.load(tmp_path / "model")):
        answers, nodes = everything_said(model)
        assert not {"user:member-3", f"item:{item}"} & nodes
        assert not any(
            f"member-3{end}" in entry.reason
            for answer in answers
            for entry in answer
            for end in " ,"
        )
        assert item not in [entry.item for entry in model.recommend("member-5", 1000)]
        with pytest.raises(UnknownIdError):
            model.recommend("member-3")
    with pytest.raises(ConflictError, match="was deleted"):
        own_model.post(Friendship(user="member-5", friend="member-3"))


def test_what_a_deleted_user_posted_is_erased_from_the_journal(own_model, tmp_path):
    own_model.post(
        Interaction(user="late", item="private"), Friendship(user="confidant", friend="late")
    )
    own_model.post(NewUser(user="bystander"))
    own_model.post(DeleteUser(user="late"))
    on_disk = (tmp_path / "model/journal.sqlite").read_bytes()
    assert b"bystander" in on_disk and b"private" not in on_disk and b"confidant" not in on_disk


def test_retraining_keeps_a_dislike_posted_for_the_very_instant_of_a_liking():
    log = Dataset.from_frames(
        {"user": ["u", "u"], "item": ["a", "b"], "time": [datetime(2024, 1, 1)] * 2}
    )
    journal = Journal(None)
    posts = [
        Interaction(user="u", item=i, time=datetime(2024, 1, 1), kind=k)
        for i, k in (("a", "dislike"), ("b", "buy"))
    ]
    journal.append(posts, log.meanings)
    dataset = absorb_into_export(log, journal.entries())
    assert dataset.interactions.select("item", "strength").rows() == [
        ("a", 1),
        ("b", 1),
        ("a", DISLIKE),
    ]


def test_a_vanishing_weight_poisons_no_score(own_model):
    own_model.post(
        Interaction(user="late", item="film-9", weight=1e-50),
        Friendship(user="late", friend="member-5"),
    )
    assert all(
        0 < entry.score < 1 for user in ("late", "member-5") for entry in own_model.recommend(user)
    )


def test_anonymous_callers_never_get_each_others_history(own_model):
    def ask(number):
        history = [f"film-{item}" for item in range(number, number + 5)]
        return set(history) & {
            entry.item for entry in own_model.recommend_for_history(history, 1000, "policy")
        }

    with ThreadPoolExecutor(4) as threads:
        assert not any(threads.map(ask, range(1, 200, 10)))


def test_after_many_changes_the_graph_is_the_rebuilt_one_and_no_path_is_false(
    own_model, split, tmp_path
):
    random = np.random.default_rng(0)
    users, items = [f"member-{n}" for n in range(1, 190)], [f"film-{n}" for n in range(1, 330)]
    changes = [
        Interaction(
            user=random.choice(users), item=random.choice(items), weight=random.choice([0, 1, 3])
        )
        for _ in range(400)
    ]
    changes += [
        Interaction(user=user, item=item, kind="dislike")
        for user, item in split.train.liked_pairs().gather_every(12).rows()
    ]
    changes += [Friendship(user=users[n], friend=users[n + 50]) for n in range(100, 130)]
    changes += [
        NewItem(item=item, tags=["new"], latitude=40.7 + random.random() / 5, longitude=-73.9)
        for item in items[::9]
    ]
    own_model.post(*random.permutation(changes))
    own_model.post(
        *(DeleteUser(user=user) for user in users[:140:5]),
        *(WithdrawItem(item=item) for item in items[1::30]),
    )
    dataset = absorb(split.train, Journal(tmp_path / "model").entries())
    audit = Audit(dataset, with_encoder=True)
    # A user still uses a tag that they gave only to an item which was withdrawn.
    audit.recorded |= {edge for edge in Audit(split.train).recorded if edge[1] == "uses_tag"}
    for answer in everything_said(own_model)[0]:
        for entry in answer:
            check_paths(audit, answer.user, entry.item, entry.paths)

    def likes_and_friends(graph):
        edges = to_networkx(graph).edges(keys=True, data="weight")
        return {edge for edge in edges if edge[2] in ("interacted", "friend")}

    assert likes_and_friends(own_model.graph) == likes_and_friends(build_graph(dataset))


def test_another_process_sees_a_post_and_retraining_keeps_it_once(own_model, split, tmp_path):
    folder = tmp_path / "model"
    reader = Recommender.load(folder)
    own_model.post(
        Interaction(user="late", item="film-9", time=datetime(2024, 10, 1)),
        DeleteUser(user="member-3"),
    )
    assert "late" in reader.users()
    retrained = Recommender.train(split.train, settings=QUICK, journal_of=folder)
    own_model.post(Interaction(user="late", item="film-10"))  # while training ran
    retrained.save(folder)
    own_model.post(
        Interaction(user="late", item="film-11")
    )  # by a server that still has the old model
    reopened = Recommender.load(folder)
    trained_on = reopened.model.dataset.interactions
    assert "late" in trained_on["user"] and "member-3" not in trained_on["user"]
    assert [reopened.paths("user:late", f"item:film-{n}")[0][0].weight for n in (9, 10, 11)] == [
        1,
        1,
        1,
    ]


def test_threads_can_post_and_ask_at_once(own_model):
    def visit(number):
        item = own_model.recommend(f"member-{number}").items[0].item
        own_model.post(
            Interaction(user=f"member-{number}", item=item), NewUser(user=f"late-{number}")
        )
        return item in [entry.item for entry in own_model.recommend(f"member-{number}")]

    with ThreadPoolExecutor(8) as threads:
        assert not any(threads.map(visit, range(1, 100)))
    assert sum(user.startswith("late") for user in own_model.users()) == 99


@pytest.mark.parametrize(
    "unset",
    [
        "0001-01-01T00:00:00Z",
        "0001-01-01T00:00:00+09:00",
        "0000-00-00T00:00:00Z",
        datetime.min,
        datetime.max,
    ],
)
def test_a_posted_unset_date_is_no_time(unset):
    assert Interaction(user="u", item="a", time=unset) == Interaction(user="u", item="a")
    assert Friendship(user="u", friend="v", time=unset).time is None


def test_a_journal_that_holds_the_year_1_still_opens(own_model, tmp_path):
    unchecked = Interaction(user="late", item="film-9").model_copy(
        update={"time": datetime(1, 1, 1, tzinfo=UTC)}
    )
    own_model.post(unchecked)
    assert b"0001-01-01T00:00:00Z" in (tmp_path / "model/journal.sqlite").read_bytes()
    (entry,) = Journal(tmp_path / "model").entries()
    ((hop,), *_) = Recommender.load(tmp_path / "model").paths("user:late", "item:film-9")
    assert entry.given_time is None and not hop.time.startswith("0001")


def test_a_mistyped_journal_is_not_taken_for_an_empty_one(split, tmp_path):
    with pytest.raises(ModelError, match="no such folder"):
        Recommender.train(split.train, journal_of=tmp_path / "mistyped")

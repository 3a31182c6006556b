"""A write makes a new snapshot. It alters no earlier one, and no reader waits for it."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from connectionmind import (
    Availability,
    DeleteUser,
    Friendship,
    Interaction,
    NewItem,
    Recommender,
    WithdrawItem,
)
from connectionmind.errors import OptionError
from connectionmind.graphs import build_graph
from connectionmind.graphs.draft import Draft
from connectionmind.graphs.schema import uniform_fan_out
from tests.support import without_id


def contents(graph):
    nodes = np.arange(len(graph.nodes))
    arrays = (
        *graph.capped_edges(nodes, uniform_fan_out()),
        graph.stats(nodes),
        graph.flags,
        graph.places,
    )
    names = [graph.nodes.find(name) for name in ("item:novel", "user:member-2", "user:late-1")]
    return (
        [array.tobytes() for array in arrays],
        [graph.nodes.titles[node] for node in nodes.tolist()],
        names,
    )


def test_no_later_write_alters_a_snapshot_even_when_the_posted_part_is_moved(
    own_model, monkeypatch
):
    monkeypatch.setattr("connectionmind.graphs.draft.LEAST_ROOM", 1)
    changes = [
        Interaction(user="member-1", item="film-9"),
        NewItem(item="novel", title="Film 3 again", category="Western", latitude=1, longitude=2),
        NewItem(item="film-3", title="Renamed", tags=["fresh"]),
        Friendship(user="member-1", friend="late-1"),
        Availability(item="film-4", available=False),
        DeleteUser(user="member-2"),
        WithdrawItem(item="film-5"),
        *(
            Interaction(user=f"late-{number % 40}", item=f"film-{10 + number % 7}")
            for number in range(120)
        ),
    ]
    taken = []
    for change in changes:
        taken.append((own_model.graph, contents(own_model.graph)))
        own_model.post(change)
        assert contents(own_model.graph) != taken[-1][1]
    assert len({id(graph.posted.nodes) for graph, _ in taken}) > 3
    for graph, then in taken:
        assert contents(graph) == then


def test_a_reader_does_not_wait_for_a_write_and_sees_it_once_it_returns(own_model, monkeypatch):
    before = own_model.recommend("member-5", route="student")
    writing, may_finish, publish = threading.Event(), threading.Event(), Draft.publish

    def slowly(draft):
        writing.set()
        assert may_finish.wait(60)
        return publish(draft)

    monkeypatch.setattr(Draft, "publish", slowly)
    with ThreadPoolExecutor(1) as pool:
        post = pool.submit(own_model.post, WithdrawItem(item=before[0].item))
        assert writing.wait(60)
        assert own_model.recommend("member-5", route="student") == before
        may_finish.set()
        assert post.result() == 1
    assert before[0].item not in [
        entry.item for entry in own_model.recommend("member-5", 50, "student")
    ]


def test_a_visitor_and_a_what_if_leave_the_graph_as_it_was(model):
    graph = model.graph
    before = contents(graph)
    model.similar("film-3")
    model.recommend_for_history(["film-3", "film-4"])
    model.recommend("member-1", without=["friend", "user:member-2"])
    with pytest.raises(OptionError, match="their own answer"):
        model.recommend("member-1", without=["user:member-1"])
    assert model.graph is graph and contents(graph) == before


def test_requests_for_one_past_time_share_one_graph(own_model, monkeypatch):
    built = []
    monkeypatch.setattr(
        "connectionmind.storage.live.build_graph",
        lambda *a, **k: built.append(a) or build_graph(*a, **k),
    )
    with ThreadPoolExecutor(5) as pool:
        found = list(
            pool.map(
                lambda _: own_model.match("user:member-1", "interacted", as_of="2025-01-01"),
                range(5),
            )
        )
    own_model.post(Interaction(user="member-1", item="film-9", time="2026-01-01"))
    assert [*found, own_model.match("user:member-1", "interacted", as_of="2025-01-01")] == found[
        :1
    ] * 6
    assert len(built) == 1


def test_an_answer_keeps_its_paths_whatever_is_posted_before_they_are_read(own_model):
    unread, read = (own_model.recommend("member-5", route="student") for _ in range(2))
    expected = without_id(read), read.titles
    stop = next(name for name in read.titles if name.startswith("item:")).removeprefix("item:")
    own_model.post(NewItem(item=stop, title="Renamed"), WithdrawItem(item=read[0].item))
    assert (without_id(unread), unread.titles) == expected


def test_answers_and_saved_models_can_be_pickled(model):
    answer = model.recommend("member-5", route="student")
    assert (
        pickle.loads(pickle.dumps(answer)).to_dict()
        == copy.deepcopy(answer).to_dict()
        == answer.to_dict()
    )
    assert pickle.loads(pickle.dumps(model)).recommend("member-5", route="student") == answer
    with pytest.raises(OptionError, match="save the model before"):
        pickle.dumps(Recommender(replace(model.model, stored=None)))


def test_a_copied_graph_reads_its_own_arrays(model):
    graph = model.graph
    expected = contents(graph)
    for copied in (pickle.loads(pickle.dumps(graph)), copy.deepcopy(graph)):
        assert copied.compiled.address != graph.compiled.address
        assert contents(copied) == expected


@pytest.mark.parametrize("fault", [MemoryError, KeyboardInterrupt])
def test_a_write_that_broke_off_counts_once(own_model, tmp_path, monkeypatch, fault):
    own_model.post(Interaction(user="late-1", item="film-3"))
    with monkeypatch.context() as patch:
        patch.setattr(Draft, "publish", mock.Mock(side_effect=fault))
        with pytest.raises(fault):
            own_model.post(Interaction(user="late-1", item="film-9", weight=2))
    assert [
        hop.weight for hop in own_model.neighbours("user:late-1")[1] if hop.target == "item:film-9"
    ] == [2]
    assert contents(own_model.graph) == contents(Recommender.load(tmp_path / "model").graph)

import socket
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from connectionmind import Dataset, Recommender
from connectionmind.answers.router import Router
from connectionmind.graphs import build_graph
from connectionmind.graphs.activity import activity_ranks
from connectionmind.policies.llm.engines import VllmEndpoint
from tests.support import pairs


def test_the_share_holds_when_everyone_is_equally_active():
    log = pairs(" ".join(f"u{number}:a,b" for number in range(200)))
    graph = build_graph(Dataset.from_frames(log, pairs("u7:u8", ["user", "friend"])))
    router, model = (
        Router(None, 10),
        SimpleNamespace(
            activity_ranks=activity_ranks(graph),
            report={"policy_share": 0.1},
            is_policy_validated=True,
        ),
    )
    heavy = {
        graph.nodes.own_id(user) for user in range(200) if router.wants_policy(user, "auto", model)
    }
    assert len(heavy) == 20 and {"u7", "u8"} <= heavy


class Faulty:
    def __init__(self, answer):
        self.logits = lambda walks: [answer(walk.frontier.size) for walk in walks]


def assert_student_stood_in(model, why):
    answer = model.recommend("member-1", route="policy")
    assert (answer.route, answer.to_dict()["fallback"]) == ("student", why)
    assert answer.items == model.recommend("member-1", route="student").items


@pytest.mark.parametrize(
    "nonsense", [lambda n: np.full(n, np.nan), lambda n: np.ones(n + 1), lambda n: 1 / 0]
)
def test_nonsense_from_the_policy(model_folder, nonsense):
    assert_student_stood_in(
        Recommender.load(model_folder, policy=Faulty(nonsense)), "the policy gave no usable answer"
    )


def test_a_policy_that_is_down(model_folder):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        port = ours.getsockname()[1]
        ours.shutdown(socket.SHUT_RDWR)  # still our port, and refusing connections
        endpoint = VllmEndpoint(f"http://127.0.0.1:{port}", model_folder, 5)
        model = Recommender.load(
            model_folder, policy=Faulty(lambda n: endpoint.complete([[1]], 1, 0))
        )
        assert_student_stood_in(model, "the policy could not be reached")


def test_a_stuck_policy_is_not_waited_for_and_is_used_again_once_it_returns(model_folder):
    release = threading.Event()
    model = Recommender.load(
        model_folder, policy=Faulty(lambda n: release.wait(60) * np.ones(n)), deadline=0.05
    )
    assert_student_stood_in(model, "the policy took over 0.05 s")
    assert_student_stood_in(model, "the policy is busy")
    release.set()
    model.router._overdue.result()
    model.router.deadline = 60
    assert model.recommend("member-1", route="policy").route == "policy"

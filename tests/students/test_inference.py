import numpy as np
import pytest
import torch

from connectionmind.students.network import StudentNetwork
from tests.support import scene_of, surveyor_of


@pytest.fixture(scope="module")
def scenes(split):
    surveyor = surveyor_of(split.train)
    return [scene_of(surveyor, user) for user in ("member-1", "newcomer", "member-5")]


@pytest.fixture
def network():
    torch.manual_seed(0)
    network = StudentNetwork()
    with torch.no_grad():
        for weight in network.parameters():
            weight *= 2
    return network


def test_answers_come_from_the_same_function_as_the_pyg_network(scenes, network):
    expected = network(scenes).sigmoid().detach().numpy()
    assert np.ptp(expected) > 0.3
    student = network.frozen()
    assert np.concatenate([student.judge(scene).probabilities for scene in scenes]) == pytest.approx(expected, abs=1e-4)


def test_the_cited_paths_are_the_heaviest_messages_into_the_item(scenes, network):
    scene = scenes[0]
    verdict, edges = network.frozen().judge(scene), scene.edges
    messages = edges.strength * verdict.probabilities[edges.source]
    rows = verdict.ranked_items()[:20]
    for row, cited in zip(rows, verdict.paths(rows, 1), strict=True):
        heaviest = np.argmax(messages * (edges.target == row))
        assert cited[0][0][-1][:2] == (scene.nodes[edges.source[heaviest]], edges.relation[heaviest])

import numpy as np
import pytest

from connectionmind import Dataset
from connectionmind.evidence.scene import Role
from connectionmind.policies.episode import Budget, Episode
from connectionmind.policies.labels import Example
from connectionmind.policies.rewards import WEIGHTS, all_rewards
from tests.support import pairs, scene_of, surveyor_of


@pytest.fixture(scope="module")
def village():
    """Ann reaches `both` through either friend, `bobs` and `cys` through one, and `far` through Cy's friend."""
    log = pairs("ann:own bob:both,bobs cy:both,cys di:far")
    return surveyor_of(Dataset.from_frames(log, pairs("ann:bob,cy cy:di", ["user", "friend"])))


def walk(village, keep, popular=0):
    """Say yes to the ids in `keep`. Gives the episode and the ids that each hop offered."""
    scene = scene_of(village, "ann")
    episode, offered = Episode(scene, Budget(popular=popular)), []
    for _ in range(3):
        offered.append([village.graph.nodes.own_id(node) for node in scene.nodes[episode.next_offer().rows]])
        episode.decide(np.full(len(offered[-1]), 0.5), np.isin(offered[-1], keep.split()))
    return episode, [set(hop) for hop in offered]


def example_of(village, episode, *hidden):
    return Example(village.graph, episode.scene, np.array(village.graph.nodes.known("item", hidden)))


def rewards(village, keep, is_answer=(True,)):
    episode, _ = walk(village, keep)
    return all_rewards(episode, example_of(village, episode, "bobs"), np.array(is_answer))


def test_dropping_a_first_hop_removes_what_only_it_reached(village):
    assert walk(village, "bob cy di")[1] == [{"bob", "cy"}, {"both", "bobs", "cys", "di"}, {"far"}]
    assert walk(village, "bob di")[1] == [{"bob", "cy"}, {"both", "bobs"}, set()]
    assert walk(village, "bob cy")[1][2] == set()


def test_a_popular_item_is_offered_without_a_path(village):
    episode, offered = walk(village, "both", popular=1)
    assert offered[1:] == [set(), {"both"}]
    assert episode.paths(episode.ranked_items(), 3) == [[]]


def test_paths_use_kept_edges_only(split):
    surveyor, random = surveyor_of(split.train), np.random.default_rng(0)
    lengths = set()
    for user in range(1, 40):
        scene = scene_of(surveyor, f"member-{user}")
        episode = Episode(scene, Budget(first_kept=3, second_kept=2))
        for _ in range(3):
            episode.decide(random.random(len(episode.next_offer().rows)))
        assert episode.kept[scene.roles == Role.FIRST_HOP].sum() == 3
        kept_steps = set(scene.nodes[episode.kept & (scene.roles != Role.ITEM)])
        for path, _ in (cited for item in episode.paths(episode.ranked_items(), 5) for cited in item):
            assert {step.source for step in path} <= kept_steps
            lengths.add(len(path))
    assert lengths == {1, 2, 3}


@pytest.mark.parametrize(("hidden", "labelled"), [("bobs", "bob bobs"), ("both", "bob cy both"), ("far", "cy di far")])
def test_labels_follow_shortest_paths(village, hidden, labelled):
    episode, _ = walk(village, "")
    rows = example_of(village, episode, hidden).on_shortest_path
    assert {village.graph.nodes.own_id(node) for node in episode.scene.nodes[rows]} == {"ann", *labelled.split()}


def test_the_worked_example_of_the_rewards(village):
    earned = rewards(village, "bob bobs both")
    assert earned == pytest.approx({"format": 1, "recommendation": 2 / 3, "step": 0.25})
    assert sum(WEIGHTS[name] * value for name, value in earned.items()) == pytest.approx(0.608, abs=1e-3)


def test_the_format_reward_drops_for_a_stray_token_and_for_an_empty_result(village):
    assert rewards(village, "bob bobs", [True, True, True, False])["format"] == 0.75
    assert rewards(village, "bob")["format"] == 0


def test_the_recommendation_reward_drops_for_a_wrong_item(village):
    scores = [rewards(village, keep)["recommendation"] for keep in ("bob bobs", "bob bobs both", "bob both")]
    assert scores == pytest.approx([1, 2 / 3, 0])


def test_the_step_reward_drops_for_a_step_that_leads_nowhere(village):
    assert rewards(village, "bob bobs")["step"] == 1.5 / 4
    assert rewards(village, "bob cy bobs")["step"] == 1.25 / 4

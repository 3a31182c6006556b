"""The walk is real: it knows what it has read, and nothing else."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from connectionmind import Dataset, Settings
from connectionmind.errors import OptionError
from connectionmind.exploration.evidence import RIDGE_PENALTY, ridge
from connectionmind.exploration.factors import like_matrix
from connectionmind.exploration.features import FEATURES
from connectionmind.graphs.schema import Kind, Relation, uniform_fan_out
from connectionmind.policies import Rule, play
from connectionmind.policies.examples import Example
from connectionmind.policies.llm.prompt import question
from connectionmind.policies.rewards import (
    REWARDS,
    f1_reward,
    format_reward,
    recommendation_reward,
    step_reward,
)
from connectionmind.support.cache import Cache
from connectionmind.training.examples import build_examples
from connectionmind.training.graph_source import GraphSource
from tests.support import environment_of, pairs, rich_dataset


@pytest.fixture(scope="module")
def village():
    """Ann reaches `both` through either friend, and `bobs` and `cys` through one.

    She reaches `far` through Cy's friend.
    """
    log = pairs("bob:bobs,both cy:both,cys di:far").with_columns(weight=pl.Series([9, 1, 1, 1, 1]))
    return environment_of(
        Dataset.from_frames(log, pairs("ann:bob,cy cy:di", ["user", "friend"])), expansions=4
    )


def lines(walk):
    nodes, frontier = walk.graph.nodes, walk.frontier
    return [
        f"{nodes.own_id(n)}/{walk.graph.relations[r]}"
        for n, r in zip(frontier.node, frontier.relation, strict=True)
    ]


def read(environment, *rounds):
    walk = environment.reset("ann")
    for wanted in rounds:
        walk.step([lines(walk).index(line) for line in wanted.split()])
    return walk


def reached(walk):
    return set(map(walk.graph.nodes.own_id, walk.items))


def test_another_choice_reaches_other_items(village):
    assert reached(read(village)) == set()
    assert reached(read(village, "bob/interacted")) == {"both", "bobs"}
    assert reached(read(village, "cy/interacted")) == {"both", "cys"}
    assert reached(read(village, "cy/friend", "di/interacted")) == {"far"}
    assert "di/interacted" not in lines(read(village, "cy/interacted"))


def test_a_walk_keeps_to_its_budget_and_may_stop_early(model):
    for expansions, depth in ((1, 1), (8, 2), (16, 3)):
        environment = replace(
            model.environment,
            budget=model.environment.budget._replace(expansions=expansions, depth=depth),
        )
        (walk,) = play(Rule(), [environment.reset("member-70")])
        assert (sum(len(each.chosen) for each in walk.rounds), len(walk.rounds)) == (
            expansions,
            depth,
        )
    walk = environment.reset("member-70")
    for wrong in (np.arange(walk.allowed + 1), [0, 0], [walk.frontier.size], [-1]):
        with pytest.raises(OptionError, match="different lists"):
            walk.step(wrong)
    walk.step([])
    assert walk.is_over and not len(walk.evidence.source)


def test_no_edge_outside_the_chosen_lists_affects_a_score(model):
    environment, names = (
        replace(model.environment.with_budget(8), graph=model.graph),
        model.graph.nodes.names,
    )
    (walk,) = play(model.model.student, [environment.reset("member-5")])
    was_read = {
        frozenset(pair)
        for pair in zip(walk.edges.source.tolist(), walk.edges.target.tolist(), strict=True)
    }
    around = model.graph.capped_edges(walk.items[walk.top(10)], uniform_fan_out())
    unread = [
        (a, r, b)
        for a, r, b in zip(*(c.tolist() for c in around[:3]), strict=True)
        if frozenset((a, b)) not in was_read
    ]

    def scores_without(edges):
        view = model.graph.without(
            [(names[a], model.graph.relations[r], names[b]) for a, r, b in edges]
        )
        again = replace(environment, graph=view).reset("member-5")
        for offered, chosen, _ in walk.rounds:
            wanted = zip(
                offered.actions["step"][chosen],
                offered.node[chosen],
                offered.relation[chosen],
                strict=True,
            )
            frontier = list(
                zip(
                    again.frontier.actions["step"],
                    again.frontier.node,
                    again.frontier.relation,
                    strict=True,
                )
            )
            again.step([frontier.index(line) for line in wanted if line in frontier])
        return dict(zip(again.items.tolist(), again.scores.tolist(), strict=True))

    assert len(unread) > 500 and scores_without(unread) == scores_without([])
    best = walk.top(1)[0]
    cited = walk.edges_into_items.take(np.flatnonzero(walk.evidence.target == best)[:1])
    assert scores_without(zip(*cited[:3], strict=True)).get(walk.items[best]) != walk.scores[best]


@pytest.mark.parametrize("predict", ["later", "next"])
def test_nothing_hidden_or_future_reaches_a_prompt(predict):
    """Two logs that differ only in what the first fold hides give the same prompts and scores."""
    dataset = rich_dataset(60)
    log = dataset.interactions.filter(pl.col("strength") > 0).sort("time")
    is_last = pl.col("time") == pl.col("time").max().over("user")
    is_hidden = (
        is_last & (pl.len().over("user") > 1)
        if predict == "next"
        else pl.int_range(pl.len()) >= int(0.9 * log.height)
    )
    seen, labels = [], []
    for swapped in ("film-1", "unwatched"):
        hidden = pl.when(is_hidden).then(pl.lit(f"{swapped}-")).otherwise("item")
        described = pl.DataFrame({"item": ["film-1-", "unwatched-"]})
        data = replace(
            dataset,
            interactions=log.with_columns(item=hidden),
            items=pl.concat([dataset.items, described], how="diagonal"),
        )
        built = build_examples(
            GraphSource(data, FEATURES, 0), Settings(folds=1, predict=predict), 0, Cache(None)
        )
        examples = built.training + built.validation
        walks = play(Rule(), [example.reset() for example in examples])
        prompts = [each.offered.features.tolist() for walk in walks for each in walk.rounds]
        prompts += [
            question(walk).text for walk in (*walks, *(example.reset() for example in examples))
        ]
        seen.append((prompts, [walk.scores.tolist() for walk in walks]))
        labels.append([example.hidden.tolist() for example in examples])
    assert labels[0] != labels[1] and seen[0] == seen[1]


@pytest.mark.parametrize(
    ("hidden", "labelled"),
    [("bobs", "bob/interacted"), ("both", "bob/interacted cy/interacted"), ("far", "cy/friend")],
)
def test_labels_follow_shortest_paths(village, hidden, labelled):
    walk = read(village)
    example = Example(village, walk.user, np.array(village.graph.nodes.known("item", [hidden])))
    assert set(np.array(lines(walk))[example.on_shortest_paths(walk.frontier)]) == set(
        labelled.split()
    )


def test_the_rewards_of_a_worked_example(village):
    walk, hidden = (
        read(village, "bob/interacted cy/interacted"),
        np.array(village.graph.nodes.known("item", ["both", "far"])),
    )
    rank = walk.items[walk.top(3)].tolist().index(hidden[0])
    assert format_reward(walk, hidden) == 3 / 10
    assert recommendation_reward(walk, hidden) == pytest.approx(
        1 / np.log2(2 + rank) / (1 + 1 / np.log2(3))
    )
    assert f1_reward(walk, hidden) == 2 / 12
    assert (
        step_reward(walk, hidden) == (1 / 2) / 4
    )  # one of the two, though by both lists, on a budget of 4
    assert [reward(read(village, "cy/friend"), hidden) for reward in REWARDS] == [0, 0, 0]


def test_ridge_is_the_closed_form():
    random = np.random.default_rng(0)
    members, wanted = random.random((5, 40)) < 0.3, random.random(40) < 0.3
    starts, chosen = (
        np.append(0, members.sum(axis=1).cumsum()),
        np.array([True, True, False, True, True]),
    )
    dense = members[chosen].astype(float)
    penalty = RIDGE_PENALTY * dense.sum(axis=1).mean() + 1
    expected = np.linalg.solve(dense @ dense.T + penalty * np.eye(4), dense @ wanted)
    hits = members.astype(float) @ wanted
    found = ridge(
        starts.astype(np.uint32), members.nonzero()[1].astype(np.uint32), hits, chosen, 40
    )
    assert found[chosen] == pytest.approx(expected, abs=1e-4) and found[2] == 0


def test_a_users_factors_solve_the_normal_equations_of_als(model):
    factors, likes = model.environment.factors, like_matrix(model.graph)[3]
    vectors, extra = factors.of(likes.indices), factors.confidence * likes.data
    expected = np.linalg.solve(
        np.eye(vectors.shape[1]) + (vectors.T * extra) @ vectors, (1 + extra) @ vectors
    )
    assert factors.user_vector(likes.indices, likes.data) == pytest.approx(expected, abs=1e-2)


def test_overlaps_are_cosines(model):
    graph, terms, profile = (
        model.graph,
        model.environment.terms,
        model.environment.reset("member-5").profile,
    )
    history, pulls = profile.items - graph.first_item, profile.history["strength"]
    found = FEATURES["overlap"](profile, graph.of_kind(Kind.ITEM))[:, ::2]
    count = len(found)
    for family in range(3):
        dense = np.zeros((count, 2**16))
        np.add.at(
            dense,
            (np.arange(count)[:, None], terms.slots[:count, family]),
            terms.weights[:count, family],
        )
        whole = np.sqrt(pulls @ dense[history] ** 2)
        assert found[:, family] == pytest.approx(dense @ whole / np.linalg.norm(whole), abs=1e-4)
    assert found.min() == 0 and found.max() > 0.3


def test_a_visitors_latest_items_start_the_walk(model):
    history = [f"film-{number}" for number in range(1, 200)]
    first_hops = {
        path[0].target
        for entry in model.recommend_for_history(history, 30)
        for path in entry.paths
        if path[0].relation == Relation.INTERACTED.name.lower()
    }
    assert first_hops and all(int(name.removeprefix("item:film-")) > 150 for name in first_hops)


def test_a_narrow_walk_holds_an_item_once_when_two_rounds_reach_it():
    dataset = Dataset.from_frames(
        pairs("bob:both cy:both"), pairs("ann:bob,cy", ["user", "friend"])
    )
    environment = environment_of(dataset, expansions=4)
    narrow = environment.having(budget=environment.budget._replace(width=2))
    walk = read(narrow, "bob/interacted", "cy/interacted")
    assert len(walk.items) == 1 and walk.messages["target"].tolist() == [0, 0]


def test_only_a_user_starts_a_walk_or_has_similar_users(village):
    item = village.graph.nodes.number("item:both")
    with pytest.raises(IndexError, match="no user"):
        village.reset(item)
    with pytest.raises(IndexError, match="no user"):
        village.graph.similar_users(item, 5)


def test_a_walk_takes_no_candidate_that_the_graph_lacks(village):
    walk = village.reset("ann")
    for node in (-1, len(village.graph.kinds)):
        with pytest.raises(IndexError, match="numbered from 0"):
            walk.reach(np.array([node]))
        with pytest.raises(IndexError, match="numbered from 0"):
            village.describe(walk.profile, np.array([node], np.int32))

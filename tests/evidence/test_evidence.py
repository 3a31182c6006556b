from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from connectionmind import Dataset
from connectionmind.datasets.splits import split_per_user
from connectionmind.evidence import masses
from connectionmind.evidence.factors import Factors, FactorSettings, like_matrix
from connectionmind.graphs import build_graph
from connectionmind.graphs.schema import Kind
from connectionmind.policies.compact_prompt import CompactPrompt
from connectionmind.policies.episode import Budget
from connectionmind.policies.policy import Policy
from connectionmind.policies.prompt import Transcript
from connectionmind.training.folds import label_folds
from tests.support import rich_dataset, scene_of, surveyor_of, write_tiny_llm


@pytest.fixture(scope="module")
def prompts(tmp_path_factory):
    return CompactPrompt(), Policy.pretrained(write_tiny_llm(tmp_path_factory.mktemp("llm")), Budget()).prompt


def everything_seen(surveyor, prompts):
    """Some users' subgraphs, evidence values and prompts, as one comparable value."""
    seen = []
    for user in surveyor.graph.of_kind(Kind.USER)[::10]:
        pool = surveyor.pool(user)
        scene = surveyor.scene(pool)
        seen += [pool.masses.subgraph.nodes, *pool.masses.subgraph.edges, pool.signals, scene.levels, *scene.edges]
        for prompt in prompts:
            transcript = Transcript(prompt, surveyor.graph, scene, Budget())
            for _ in range(3):
                lines = len(transcript.ask().slots)
                transcript.episode.decide(np.linspace(1, 0, lines))
            seen.append(transcript.tokens)
    return [array.tobytes() for array in seen]


def test_a_future_interaction_changes_nothing(prompts):
    dataset = rich_dataset()
    cutoff = int(dataset.interactions["time"].median())
    is_late = pl.col("time") >= cutoff
    other_future = replace(
        dataset,
        interactions=dataset.interactions.with_columns(
            item=pl.when(is_late).then(pl.col("item").reverse() + "-b").otherwise("item")
        ),
        tags=dataset.tags.filter(~is_late.fill_null(False)),
        friends=dataset.friends.vstack(pl.DataFrame({"user": ["member-1"], "friend": ["member-99"], "time": [cutoff]})),
    )
    assert everything_seen(surveyor_of(dataset, cutoff), prompts) == everything_seen(
        surveyor_of(other_future, cutoff), prompts
    )
    assert everything_seen(surveyor_of(dataset), prompts) != everything_seen(surveyor_of(other_future), prompts)


def test_a_fold_is_what_the_log_would_give_had_its_hidden_pairs_never_happened(prompts):
    timed = rich_dataset()
    log, tags = timed.interactions.drop("time"), timed.tags.drop("time")
    others = timed.edges.filter(pl.col("relation") != "wishes")
    # Edges that mirror the log, written from the item's side.
    reviews = log.head(300).select(
        source_type=pl.lit("item"),
        source="item",
        relation=pl.lit("reviewed_by"),
        target_type=pl.lit("user"),
        target="user",
    )
    edges = pl.concat([others, reviews], how="diagonal")
    dataset = Dataset.from_frames(log, timed.friends, timed.items, tags, edges)
    fold = next(label_folds(dataset, 1, seed=0))
    nodes = fold.graph.nodes
    hidden = {(nodes.own_id(user), nodes.own_id(item)) for user, items in fold.hidden.items() for item in items}
    assert len(hidden & set(tags.select("user", "item").rows())) > 10

    def never_happened(frame):
        return frame.filter(pl.Series([pair not in hidden for pair in frame.select("user", "item").rows()]))

    others = pl.concat(
        [others, reviews.filter(pl.Series([p not in hidden for p in reviews.select("target", "source").rows()]))],
        how="diagonal",
    )
    without = surveyor_of(
        Dataset.from_frames(never_happened(log), timed.friends, timed.items, never_happened(tags), others)
    )
    assert all(np.array_equal(a, b) for a, b in zip(fold.graph.adjacency, without.graph.adjacency, strict=True))
    in_fold = surveyor_of(split_per_user(dataset, 0, 0.2, 0).train)
    assert everything_seen(in_fold, prompts) == everything_seen(without, prompts)


def test_the_order_of_rows_changes_nothing(prompts):
    dataset = rich_dataset()
    shuffled = Dataset(*(table.sample(fraction=1, shuffle=True, seed=1) for table in dataset.tables.values()))
    assert everything_seen(surveyor_of(dataset), prompts) == everything_seen(surveyor_of(shuffled), prompts)


def test_ridge_weights_match_the_closed_form():
    random = np.random.default_rng(0)
    likes, wanted = random.random((12, 40)) < 0.2, (random.random(40) < 0.3).astype(np.float32)
    starts = np.concatenate([[0], np.cumsum(likes.sum(axis=1))])
    exact = np.linalg.solve(likes.astype(float) @ likes.T + 8 * np.eye(12), likes @ wanted)
    assert masses._ridge(starts, likes.nonzero()[1].astype(np.uint32), wanted, 8.0) == pytest.approx(exact, abs=2e-3)


def test_factor_scores_are_those_of_implicit_for_a_recalculated_user(split):
    from implicit.cpu.als import AlternatingLeastSquares

    graph = build_graph(split.train)
    factors, likes = Factors.fit(graph, FactorSettings(5, 10, 8), seed=0), like_matrix(graph)
    confidence = likes.copy()
    confidence.data = 1 + 10 * confidence.data
    peer = AlternatingLeastSquares(8, 5, iterations=10, random_state=0)
    peer.fit(confidence, show_progress=False)
    ours = factors.scores(likes[3].indices + factors.first_item, likes[3].data, graph.of_kind(Kind.ITEM))
    assert ours == pytest.approx(peer.item_factors @ peer.recalculate_user(3, confidence[3]), abs=2e-3)


def test_a_scene_holds_no_item_that_the_user_has_met(split):
    surveyor = surveyor_of(split.train)
    for user, met in split.train.interactions.group_by("user").agg("item").head(30).rows():
        scene = scene_of(surveyor, user)
        offered = {surveyor.graph.nodes.own_id(node) for node in scene.nodes[scene.roles == 3]}
        assert len(offered) > 50 and not offered & set(met)

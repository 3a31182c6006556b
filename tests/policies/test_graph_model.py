"""The graph language model, on data in which only the two latest items together tell the next."""

import json
import math
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
import torch

from connectionmind import Dataset, GraphModelSettings, Interaction, NewItem, Recommender, Settings
from connectionmind.answers.moves import ranks_by_evidence
from connectionmind.cli.text import report_text
from connectionmind.errors import ModelError
from connectionmind.evaluation.audit import Audit
from connectionmind.exploration.features import FEATURES
from connectionmind.graphs import build_graph
from connectionmind.policies import Rule
from connectionmind.policies.graph.model import GraphLanguageModel, normalised
from connectionmind.policies.graph.sentences import Sentences
from connectionmind.policies.graph.vocabulary import Vocabulary
from connectionmind.policies.llm.prompt import question
from connectionmind.policies.protocol import play
from connectionmind.students.fading import FadingReader
from connectionmind.students.guided import Guided
from connectionmind.students.inference import GraphStudent
from connectionmind.students.network import FadingMeans, weights_of
from connectionmind.support.arrays import NONE
from connectionmind.support.cache import Cache
from connectionmind.training.examples import build_examples
from connectionmind.training.graph_model import GraphModelTraining, Stint
from connectionmind.training.graph_source import GraphSource
from connectionmind.training.lessons import lessons_of
from tests.support import QUICK, check_paths, items, pairs, rich_dataset

KINDS = ["shampoo", "lipstick", "razor", "perfume", "soap", "brush", "lotion", "comb"]
PER_KIND, USERS = 12, 700
SETTINGS = Settings(
    folds=2,
    depth=1,
    fewest_steps=60,
    sft_examples=600,
    grpo_steps=1,
    grpo_groups=2,
    teacher_examples=200,
    graph_model=GraphModelSettings(width=32, window=8, epochs=40, batch_size=512),
)


def next_kind(first, second):
    return (first + 3 * second + 1) % len(KINDS)


def shopping():
    """Each kind of product follows from the two before it, so no one item's list can tell it."""
    random, rows = np.random.default_rng(0), []
    for user in range(USERS):
        kinds = random.integers(len(KINDS), size=2).tolist()
        while len(kinds) < 9:
            kinds.append(next_kind(*kinds[-2:]))
        numbers = random.permutation(PER_KIND)
        rows += [
            (f"u{user}", f"{KINDS[kind]}-{numbers[turn]}", turn) for turn, kind in enumerate(kinds)
        ]
    catalogue = [(f"{kind}-{n}", f"Fine {kind}", kind) for kind in KINDS for n in range(PER_KIND)]
    tags = [("u1", f"soap-{n}", "only-mine") for n in range(4)]
    tags += [(user, f"comb-{n}", "ours") for user in ("u2", "u3") for n in range(4)]
    return Dataset.from_frames(
        pl.DataFrame(rows, ["user", "item", "time"], orient="row"),
        items=pl.DataFrame(catalogue, ["item", "title", "category"], orient="row"),
        tags=pl.DataFrame(tags, ["user", "item", "tag"], orient="row"),
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("shopping")
    Recommender.train(shopping(), settings=SETTINGS).save(path)
    return path


@pytest.fixture
def shop(folder, tmp_path):
    copy = Recommender.load(folder)
    copy.save(tmp_path / "shop")
    return copy


def kinds_in(answer):
    return [KINDS.index(item.partition("-")[0]) for item in items(answer)]


def share_right(model, route):
    """Of all pairs of kinds, those after which the first item is of the kind that follows."""
    return np.mean(
        [
            kinds_in(model.recommend_for_history([f"{first}-0", f"{second}-1"], 1, route))
            == [next_kind(a, b)]
            for a, first in enumerate(KINDS)
            for b, second in enumerate(KINDS)
        ]
    )


def test_it_learns_what_the_ranker_cannot(shop):
    scores, kept = shop.report["validation_ndcg@10"], shop.report["kept"]
    assert scores[kept["policy"]] > 1.1 * scores["rule"]
    assert share_right(shop, "policy") > 0.9


def test_a_reader_learns_it_from_the_policy_and_is_stored_with_the_student(shop, tmp_path):
    policy, training = shop.model.graph_policy, GraphModelTraining(SETTINGS.graph_model, 0, {})
    corpus = training.corpus(Sentences.of(shop.graph, 1, 10**6, 0), shop.graph)
    reader = training.reader(policy, corpus, math.inf, Stint("reader", steps=1, rate=1))
    student = Guided(policy.ranker, policy.head, reader, {"item_gate": policy.gates["item_gate"]})
    environment = replace(shop.model.environment, ranker=student)
    Recommender(replace(shop.model, student=student, environment=environment)).save(
        tmp_path / "guided"
    )
    assert share_right(Recommender.load(tmp_path / "guided"), "student") > 0.8


def test_the_router_follows_validation_and_train_says_what_each_share_gains(shop, model):
    tenth = next(row for row in shop.report["routing"] if row["share"] == 0.1)
    assert tenth["their_gain"] > 0 and sum(map(shop.goes_to_policy, shop.users())) == USERS // 10
    (chosen,) = (line for line in report_text(shop.report).splitlines() if line.endswith("chosen"))
    assert chosen.split()[:3] == ["10%", f"{tenth['ndcg@10']:.4f}", f"{tenth['their_gain']:+.4f}"]
    # The demo's few examples show no clear gain.
    assert not any(map(model.goes_to_policy, model.users())) and "gets no users" in report_text(
        model.report
    )


def test_every_item_that_it_gives_has_a_true_path(shop):
    audit = Audit(shopping())
    for user in shop.users()[:40]:
        for k, budget in ((10, 64), (30, 64), (10, 1), (30, 2)):
            (walk,) = play(shop.model.policy, [shop.environment.with_budget(budget).reset(user)])
            reached = np.count_nonzero(walk.is_new & walk.has_path)
            answer = shop.recommend(user, k, "policy", budget=budget)
            # Popular items fill a list only after all that the walk reached.
            assert [bool(entry.paths) for entry in answer] == [
                place < reached for place in range(k)
            ]
            for entry in answer:
                check_paths(audit, user, entry.item, entry.paths)


def test_explain_and_the_replay_say_how_far_it_moved_an_item(shop):
    walk = play(shop.model.policy, [shop.environment.reset("u5")])[0].ranked_with(
        shop.model.policy.ranker
    )
    by_evidence = [shop.graph.nodes.own_id(item) for item in walk.items[walk.top(len(walk.items))]]
    risen = max(shop.replay("u5")[-1], key=lambda decision: decision.moved)
    item = risen.node.removeprefix("item:")
    explanation = shop.explain("u5", item, "policy")
    assert (
        explanation.rank_by_evidence
        == by_evidence.index(item) + 1
        == explanation.rank + risen.moved
    )
    assert (
        f"The language model moved it up from number {explanation.rank_by_evidence},"
        in explanation.standing
    )


def test_a_post_counts_at_once_and_a_new_item_has_a_vector_from_its_words(shop):
    shop.post(Interaction(user="new", item="razor-0"), Interaction(user="new", item="soap-0"))
    assert kinds_in(shop.recommend("new", 1, "policy")) == [next_kind(2, 4)]

    shop.post(NewItem(item="by-title", title="Razor"), NewItem(item="by-label", category="razor"))
    posted = shop.graph.nodes.known("item", ["by-title", "by-label"])
    vectors = shop.environment.vectors.of(posted)
    for item in ("by-title", "by-label"):
        assert kinds_in(shop.recommend_for_history([item, "soap-0"], 1, "policy")) == [
            next_kind(2, 4)
        ]
    shop.refresh()
    stored = shop.graph.nodes.known("item", ["by-title", "by-label"])
    assert shop.environment.vectors.of(stored) == pytest.approx(vectors, abs=1e-6)


def test_a_deleted_user_leaves_no_parameter(shop, tmp_path):
    def stored_words():
        (part,) = (tmp_path / "shop").glob("parts-*/graph_model")
        words = pl.read_parquet(part / "words.parquet")["word"].to_list()
        rows = safetensors.numpy.load_file(part / "model.safetensors")["model.embed_tokens.weight"]
        assert (
            len(rows)
            == len(words) + 1
            == json.loads((part / "config.json").read_text())["vocab_size"]
        )
        return dict(zip(words, rows.tolist(), strict=False))

    before = stored_words()
    assert "tag:ours" in before and "tag:only-mine" not in before
    assert not any(word.startswith("user:") for word in before)
    shop.erase("u2")
    shop.erase("u3")
    del before["tag:ours"]
    assert stored_words() == before


def test_an_llm_is_shown_the_leading_items_in_its_order(folder):
    chatting = Recommender.load(
        folder, backend="http://127.0.0.1:9/v1", backend_model="never-asked"
    )
    assert chatting.load_policy().ranks_with is chatting.model.graph_policy
    (walk,) = play(chatting.model.graph_policy, [chatting.environment.reset("u5")])
    shown = [
        walk.graph.nodes.own_id(walk.items[place]) for place in question(walk).leading.values()
    ]
    assert shown == items(Recommender.load(folder).recommend("u5", route="policy"))


def test_what_an_llm_puts_forward_counts_as_moved(shop):
    (walk,) = play(shop.model.policy, [shop.environment.reset("u5")])
    before = ranks_by_evidence(walk)
    walk.put_forward = walk.top(20)[-1:]
    assert ranks_by_evidence(walk) == before


def test_paths_come_first_whatever_the_scale_of_ones_own_student(folder):
    class Loud(Rule):
        def scores(self, walk):
            return 100 * walk.graph.degrees(walk.items)

        def support(self, walk, edges):
            return np.zeros(len(edges))

    model = Recommender.load(folder, student=Loud())
    assert all(
        entry.paths
        for user in model.users()[:20]
        for entry in model.recommend(user, 5, "policy", budget=4)
    )


def test_its_parts_do_not_read_another_models_vectors(shop, model_folder):
    assert (
        type(Recommender.load(model_folder, student=shop.model.policy).model.student)
        is GraphStudent
    )
    with pytest.raises(ModelError, match="of its own model"):
        Recommender.load(model_folder, policy=shop.model.policy).recommend(
            "member-5", route="policy"
        )


@pytest.mark.parametrize("length", [1, 5, 8, 11])
def test_the_compiled_readers_give_the_states_of_the_networks(shop, length):
    vectors, history = shop.environment.vectors, shop.graph.popular[:length].copy()
    sentence = normalised(torch.from_numpy(vectors.of(history[:8][::-1])))[None]
    policy = shop.model.graph_policy
    expected = GraphLanguageModel.of(policy)(sentence)[0, -1].detach().numpy()
    assert policy.reader(vectors.compiled, history) == pytest.approx(expected, abs=1e-3)
    means = FadingMeans(32, 8)
    expected = means(sentence)[0, -1].detach().numpy()
    assert FadingReader(weights_of(means))(vectors.compiled, history) == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("predict", ["next", "rest", "later", "any"])
def test_it_is_pretrained_on_no_like_that_teaches_or_tests_it(predict):
    settings = replace(QUICK, predict=predict, folds=6)
    examples = build_examples(GraphSource(rich_dataset(), FEATURES, 0), settings, 0, Cache(None))
    training, validation, sentences, _ = lessons_of(examples, predict, 10**6, 0)
    read = set(zip(sentences.users.tolist(), sentences.items.tolist(), strict=True))
    assert len(training) > 100 and len(validation) > 20 and len(read) > 1000
    assert not read & {
        (example.user, item)
        for example in training + validation
        for item in example.hidden.tolist()
    }


def test_an_epoch_predicts_every_like_once_and_rules_out_what_the_user_has():
    users, liked = np.repeat([7, 3, 5], [11, 1, 3]), np.int32([*range(20, 31), 20, 30, 21, 25])
    sentences, found = Sentences(users, liked, ahead=1), []
    batches = sentences.batches(4, 6, np.random.default_rng(1))
    while len(found) < sentences.predictions:
        batch = next(batches)
        for row, position in zip(*np.nonzero(batch.targets != NONE), strict=True):
            ruled_out = set(batch.negatives[batch.is_ruled_out[row, position]].tolist())
            found.append((batch.inputs[row, position], batch.targets[row, position], ruled_out))
    expected = [(item, item + 1, set(range(20, item + 2))) for item in range(20, 30)]
    expected += [(30, 21, {30, 21}), (21, 25, {30, 21, 25})]
    assert sorted(found, key=lambda each: each[:2]) == sorted(expected, key=lambda each: each[:2])


def test_the_vocabulary_is_capped_and_a_log_without_any_word_still_trains():
    assert len(Vocabulary.of(build_graph(shopping()), 30)) == 30
    chain = pairs(" ".join(f"u{n}:i{n},i{n + 1},j{n},j{n + 1}" for n in range(60)))
    model = Recommender.train(
        Dataset.from_frames(chain), settings=replace(QUICK, fewest_steps=5), policy="compact"
    )
    assert model.report["policy"] == "graph" and len(model.recommend("u5", 2, "policy")) == 2


def test_users_who_came_after_a_cutoff_give_examples_where_few_span_one():
    random, day = np.random.default_rng(0), 86_400_000
    rows = [
        (user, item, 1_600_000_000_000 + day * user + turn)
        for user in range(200)
        for turn, item in enumerate(10 * (user % 4) + random.permutation(10)[:6])
    ]
    dataset = Dataset.from_frames(pl.DataFrame(rows, ["user", "item", "time"], orient="row"))
    model = Recommender.train(dataset, settings=replace(QUICK, fewest_steps=30, grpo_steps=0))
    assert model.report["examples"]["training"] > 100
    assert all(10 <= int(item) < 20 for item in items(model.recommend("5", 4)))

"""On generated data in which one path through the graph predicts, and the others look like it."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from connectionmind import Dataset, Interaction, NewItem, Recommender, Settings
from connectionmind.answers.listing import recommendations
from connectionmind.answers.options import Restrictions
from connectionmind.evaluation.audit import Audit
from connectionmind.graphs.schema import is_reversed
from connectionmind.policies import Rule, play
from connectionmind.policies.learning import Draws
from connectionmind.policies.protocol import TEMPERATURE, choose
from connectionmind.policies.rewards import REWARDS, recommendation_reward
from connectionmind.students.inference import ExpansionHead
from connectionmind.students.network import weights_of
from connectionmind.support.cache import Cache
from connectionmind.support.fitting import Checkpoints
from connectionmind.training import phases
from connectionmind.training.examples import scores_of, walked
from connectionmind.training.method import Method
from connectionmind.training.pipeline import Training
from tests.support import QUICK, check_paths, city_dataset, items

USERS, CATALOGUE = 300, 1500
SETTINGS = Settings(
    budget=2, folds=1, fewest_steps=100, grpo_steps=3, grpo_groups=4, student_epochs=1
)


def copying(links, source_of):
    """Each user picks 6 random items, and then copies one from the user that `source_of` names."""
    random = np.random.default_rng(0)
    first = [random.choice(CATALOGUE, 6, replace=False) for _ in range(USERS)]
    rows = [(user, item, turn) for user in range(USERS) for turn, item in enumerate(first[user])]
    rows += [(user, random.choice(first[source_of(user) % USERS]), 6) for user in range(USERS)]
    edges = [
        ("user", user, name, "user", (user + step) % USERS)
        for name, step in links.items()
        for user in range(USERS)
    ]
    return Dataset.from_frames(
        pl.DataFrame(rows, ["user", "item", "time"], orient="row"),
        edges=pl.DataFrame(
            edges, ["source_type", "source", "relation", "target_type", "target"], orient="row"
        ),
    )


def trained(dataset, settings=SETTINGS):
    """The model's policy is the one from before it read the hidden likes."""
    training = Training(dataset, Method(), settings, 0, Cache(None))
    return training, replace(
        training.model(keep_examples=True), loaded_graph_policy=training.graph_policy
    )


@pytest.fixture(scope="module")
def trusting():
    return trained(copying({"blocks": 11, "trusts": 37}, lambda user: user + 37))


def share_arriving(policy, examples, name, backwards=False):
    """The share of walks that read a list of someone reached by this relation and direction."""
    names = examples[0].environment.graph.relations
    arrivals = (walk.evidence.lists.arrival.tolist() for _, walk in walked(policy, examples))
    return np.mean(
        [
            any((names[code], is_reversed(code)) == (name, backwards) for code in codes)
            for codes in arrivals
        ]
    )


def test_it_follows_the_own_relation_that_predicts_and_only_the_right_way(trusting):
    training, model = trusting
    assert share_arriving(Rule(), training.compared, "trusts") < 0.5
    for policy in (model.policy, model.student):
        assert share_arriving(policy, training.compared, "trusts") > 0.9
        assert scores_of(policy, training.compared).mean() > 0.35
    assert max(model.report["validation_ndcg@10"][name] for name in ("trending", "item-kNN")) < 0.05


def test_it_goes_against_the_record_where_that_predicts_and_says_so():
    dataset = copying({"blocks": 11, "follows": 37}, lambda user: user - 37)
    (training, model), audit, leading = (
        trained(dataset, replace(SETTINGS, budget=16)),
        Audit(dataset),
        [],
    )
    for _, walk in walked(model.student, training.compared):
        for entry in recommendations(walk, Restrictions(), 3, "student"):
            check_paths(audit, walk.graph.nodes.own_id(walk.user), entry.item, entry.paths)
            leading += [path[0] for path in entry.paths[:1]]
    assert np.mean([(hop.relation, hop.reversed) == ("follows", True) for hop in leading]) > 0.9
    hop = next(hop for hop in leading if hop.reversed)
    assert hop.to_dict()["reversed"] is True and not audit.supports(*hop[:3])


def test_it_takes_a_second_round_where_only_that_reaches_the_answer():
    training, model = trained(
        copying({"trusts": 37}, lambda user: user + 74),
        replace(SETTINGS, budget=8, fewest_steps=200),
    )
    assert model.environment.budget.depth == 2
    for policy in (model.policy, model.student):
        assert scores_of(policy, training.compared).mean() > 0.3
    leading = [
        [hop.relation for hop in entry.paths[0]]
        for example, walk in walked(model.policy, training.compared)
        for entry in recommendations(walk, Restrictions(), 10, "policy")
        if entry.item == walk.graph.nodes.own_id(example.hidden[0])
    ]
    assert leading.count(["trusts", "trusts", "interacted"]) > 0.8 * len(leading)


def test_grpo_alone_finds_the_relation_from_its_rewards(trusting):
    training = trusting[0]
    policy = training.graph_learner()
    before, checkpoints = (
        scores_of(policy, training.compared).mean(),
        training.checkpoints_of(policy),
    )
    phases.run_grpo(
        policy,
        checkpoints,
        training.lessons,
        REWARDS,
        replace(SETTINGS, grpo_steps=20, grpo_learning_rate=1e-2),
        0,
    )
    assert scores_of(policy, training.compared).mean() > before + 0.15
    curve = checkpoints.curves["GRPO"]
    assert (
        curve[-1]["recommendation_reward"] > curve[0]["recommendation_reward"]
        and "validation" in curve[-1]
    )


def test_the_student_takes_over_the_teacher_and_not_the_labels(trusting):
    training = trusting[0]
    blocks = training.examples[0].environment.graph.relations.index("blocks")

    class Contrary:
        def logits(self, walks):
            return [walk.frontier.prior + 9 * (walk.frontier.arrival == blocks) for walk in walks]

    head = phases.new_head(training.examples[0], 0)
    phases.distil(Checkpoints(head), phases.taught_by(Contrary(), training.examples), SETTINGS, 0)
    assert share_arriving(ExpansionHead(weights_of(head)), training.compared, "blocks") > 0.9


def test_training_scores_the_draws_by_the_distribution_that_they_came_from(trusting):
    training, random = trusting[0], np.random.default_rng(0)
    learner = training.graph_learner()
    for parameter in (
        learner.model.item_gate,
        learner.model.list_gate,
        learner.model.head.output.weight,
    ):
        parameter.data = torch.from_numpy(random.normal(0, 0.3, parameter.shape)).float()
    (walk,) = play(learner, [training.lessons[0].reset()], random)
    lists, *_, answer = learner.draws_of(walk)
    items = [walk.items.tolist().index(item) for item in answer.prompt.choices.items]
    assert (
        answer.prompt.choices.items[answer.drawn].tolist()
        == walk.items[walk.top(len(answer.drawn))].tolist()
    )

    for prompt, logits in (
        (lists.prompt, walk.rounds[0].logits),
        (answer.prompt, walk.scores[items]),
    ):
        draws = [tuple(choose(logits, 2, random)) for _ in range(4000)]
        commonest = sorted(set(draws), key=draws.count)[-3:]
        turns = [Draws(prompt, np.array(each)) for each in commonest]
        scored = learner.log_probabilities(learner.model, turns, TEMPERATURE)
        assert scored.view(-1, 2).sum(dim=1).exp().tolist() == pytest.approx(
            [draws.count(each) / 4000 for each in commonest], abs=0.025
        )


def test_a_wished_and_a_blocked_item_score_differently():
    random = np.random.default_rng(0)
    chosen = [random.choice(CATALOGUE, 9, replace=False) for _ in range(USERS)]
    rows = [
        (user, item, turn) for user in range(USERS) for turn, item in enumerate(chosen[user][:6])
    ]
    kinds = {5: "wishlisted", 6: "wishlisted", 7: "blocked", 8: "blocked"}
    edges = [
        ("user", user, kind, "item", chosen[user][n])
        for user in range(USERS)
        for n, kind in kinds.items()
    ]
    edges += [("user", user, "reviewed", "item", item) for user, item, _ in rows]
    dataset = Dataset.from_frames(
        pl.DataFrame(rows, ["user", "item", "time"], orient="row"),
        edges=pl.DataFrame(
            edges, ["source_type", "source", "relation", "target_type", "target"], orient="row"
        ),
    )
    training, model = trained(dataset, replace(SETTINGS, budget=32, depth=1))
    # The wish for a hidden item stays in the fold; its review would give it away, and goes.
    for example in training.validation:
        edges, names = example.reset().edges, example.environment.graph.relations
        assert {names[code] for code in edges.relation[edges.target == example.hidden[0]]} == {
            "wishlisted"
        }
    recommender = Recommender(model)
    for user in range(20):
        answer = recommender.recommend(str(user))
        assert (answer.items[0].item, answer.items[0].paths[0][0].relation) == (
            str(chosen[user][6]),
            "wishlisted",
        )
        assert answer.items[0].score > 0.9


def test_what_someone_just_did_counts_at_once_and_a_new_item_finds_its_people():
    """Shoppers stay with one kind of product for a while, and then move on to another."""
    random, kinds = (
        np.random.default_rng(0),
        ["shampoo", "lipstick", "razor", "perfume", "soap", "brush", "lotion", "comb"],
    )
    catalogue = [
        (f"{kind}-{n}", f"{kind} no{kind[:3]}{n}", kind) for kind in kinds for n in range(40)
    ]
    rows = [
        (user, f"{kind}-{n}", 10 * spell + turn)
        for user in range(USERS)
        for spell, kind in enumerate(random.choice(kinds, 2, replace=False))
        for turn, n in enumerate(random.choice(40, 4, replace=False))
    ]
    dataset = Dataset.from_frames(
        pl.DataFrame(rows, ["user", "item", "time"], orient="row"),
        items=pl.DataFrame(catalogue, ["item", "title", "category"], orient="row"),
    )
    model = Recommender.train(dataset, settings=replace(QUICK, folds=2, fewest_steps=150))
    user = next(
        user
        for user in model.users()
        if not any("shampoo" in item for item in items(model.recommend(user)))
    )
    shampoos = [f"shampoo-{n}" for n in range(3)]
    model.post(*(Interaction(user=user, item=item) for item in shampoos))
    older = [f"{kind}-{n}" for kind in kinds[1:] for n in range(20)]
    for answer in (model.recommend(user), model.recommend_for_history(older + shampoos)):
        assert sum("shampoo" in item for item in items(answer)) >= 8
    assert all(
        hop.time is None for entry in model.recommend(user) for path in entry.paths for hop in path
    )

    model.post(
        NewItem(item="titled", title="Fresh shampoo"), NewItem(item="filed", category="shampoo")
    )
    found = {entry.item: entry for entry in model.recommend(user, 50)}
    assert found["titled"].paths[0][-1].relation == "semantic" and found["filed"].paths


def test_validation_keeps_the_best_checkpoint_and_not_the_last():
    network = torch.nn.Linear(1, 1)
    checkpoints = Checkpoints(network, lambda: -abs(network.bias.item() - 2))
    for bias in (1, 2, 5):
        torch.nn.init.constant_(network.bias, bias)
        checkpoints.check(f"bias {bias}")
    checkpoints.restore_best()
    assert (checkpoints.kept, network.bias.item()) == ("bias 2", 2)


def test_a_baseline_that_validates_better_is_served(split, tmp_path, monkeypatch):
    monkeypatch.setattr(phases, "RANKER_RATE", 0.0)
    Recommender.train(split.train, settings=QUICK).save(tmp_path)
    model = Recommender.load(tmp_path)
    scores, kept = model.report["validation_ndcg@10"], model.report["kept"]
    assert (
        kept == {"policy": "item-kNN", "student": "item-kNN"}
        and scores["item-kNN"] > scores["rule"]
    )
    for route in ("policy", "student"):
        assert {
            path[-1].relation
            for entry in model.recommend("member-5", route=route)
            for path in entry.paths
        } == {"co_item"}


@pytest.mark.parametrize("keep_grpo", [False, True])
def test_a_reward_that_costs_accuracy_is_kept_only_when_asked(split, caplog, keep_grpo):
    def contrary(walk, hidden):
        return -recommendation_reward(walk, hidden)

    settings = replace(QUICK, grpo_steps=8, grpo_learning_rate=0.3, keep_grpo=keep_grpo)
    model = Recommender.train(split.train, settings=settings, rewards={contrary: 1})
    assert (model.report["kept"]["policy"] == "GRPO step 8") == keep_grpo
    assert ("no effect" in caplog.text) != keep_grpo
    scores = model.report["validation_ndcg@10"]
    is_as_bad = model.report["compared"]["the policy"][0] < scores["SFT step 60"] - 0.005
    assert is_as_bad == keep_grpo


def test_curves_and_transcripts_are_kept(split, tmp_path):
    report = Recommender.train(
        split.train, settings=replace(QUICK, transcripts=str(tmp_path))
    ).report
    assert {
        name: set(curve[-1]) for name, curve in report["curves"].items() if "student" not in name
    } == {
        "ranker's warm-up": {"step", "loss"},
        "ranker": {"step", "loss"},
        "SFT": {"step", "loss", "validation"},
        "GRPO": {"step", "loss", "validation", "reward", *(reward.__name__ for reward in REWARDS)},
        "pretraining": {"step", "loss"},
        "pretraining on all data": {"step", "loss"},
    }
    rollouts = [json.loads(line) for line in (tmp_path / "grpo.jsonl").read_text().splitlines()]
    assert len(rollouts) == QUICK.grpo_steps * QUICK.grpo_groups * QUICK.grpo_group_size
    assert np.mean([each["step_reward"] for each in rollouts[:16]]) == pytest.approx(
        report["curves"]["GRPO"][0]["step_reward"], abs=1e-4
    )
    (first,) = json.loads((tmp_path / "sft.jsonl").read_text().splitlines()[0])["rounds"]
    assert "follow:" in first["prompt"][first["chosen"][0]]


def test_tensorboard_gets_each_reward_only_when_it_is_asked_for(split, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Recommender.train(split.train, settings=replace(QUICK, folds=1, fewest_steps=5))
    assert not list(tmp_path.iterdir())
    Recommender.train(
        split.train, settings=replace(QUICK, folds=1, fewest_steps=5, report_to=("tensorboard",))
    )
    (events,) = tmp_path.glob("runs/GRPO/**/events.out.*")
    assert all(reward.__name__.encode() in events.read_bytes() for reward in REWARDS)


def test_a_small_log_trains_though_no_validation_user_has_a_new_item():
    report = Recommender.train(
        city_dataset(24, 30), settings=replace(QUICK, fewest_steps=5, grpo_steps=0)
    ).report
    assert report["examples"]["validation"] > 0

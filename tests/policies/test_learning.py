"""On generated data where only friends predict the next item."""

import math
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from connectionmind import Dataset, Settings
from connectionmind.evidence.scene import Role
from connectionmind.graphs.schema import Relation
from connectionmind.policies.episode import Budget
from connectionmind.policies.grpo import _as_completion, mean_reward
from connectionmind.policies.policy import Policy
from connectionmind.policies.sft import IGNORED, demonstration
from connectionmind.policies.trainers import labels_only_forward
from connectionmind.stages import Checkpoints
from connectionmind.training.examples import build_examples
from connectionmind.training.models import play, policy_checkpoints, policy_scores, run_distillation, run_grpo, run_sft

SETTINGS = Settings(
    folds=4, sft_epochs=0.01, fewest_steps=120, grpo_groups=4, grpo_checks=1,
    budget=Budget(first_offered=32, first_kept=3, items=24, popular=2),
)  # fmt: skip


@pytest.fixture(scope="module")
def examples():
    """Users first pick at random, which makes similar users who mean nothing, and then only copy friends."""
    random, users = np.random.default_rng(0), 300
    first = [random.choice(500, 8, replace=False) for _ in range(users)]
    friends = [(user, (user + step) % users) for user in range(users) for step in (1, 37)]
    rows = [(user, item, random.integers(0, 100)) for user in range(users) for item in first[user]]
    for a, b in friends:
        rows += [(user, random.choice(first[other]), random.integers(100, 200)) for user, other in ((a, b), (b, a))]
    log = pl.DataFrame(rows, ["user", "item", "time"], orient="row")
    dataset = Dataset.from_frames(log, pl.DataFrame(friends, ["user", "friend"], orient="row"))
    built = build_examples(dataset, SETTINGS, 0, math.inf)
    assert len(built.training) > 300
    return built


@pytest.fixture(scope="module")
def trained(examples):
    policy = Policy.compact(0, SETTINGS.budget)
    run_sft(policy, policy_checkpoints(policy, examples, SETTINGS), examples, SETTINGS, seed=0)
    return policy


def share_of_friends(episodes, choose):
    friends = []
    for episode in episodes:
        edges = episode.scene.edges
        befriended = edges.target[(edges.source == 0) & (edges.relation == Relation.FRIEND)]
        friends += np.isin(choose(episode), befriended).tolist()
    return np.mean(friends)


def test_the_policy_learns_to_go_through_friends(examples, trained):
    def kept(episode):
        return np.flatnonzero(episode.kept & (episode.scene.roles == Role.FIRST_HOP))

    untrained = Policy.compact(0, SETTINGS.budget).walker()
    episodes = play(trained.walker(), examples.validation)
    assert share_of_friends(episodes, lambda episode: episode.offers[0].rows) < 0.2
    assert share_of_friends(play(untrained, examples.validation), kept) < 0.5
    assert share_of_friends(episodes, kept) > 0.9
    assert (
        policy_scores(trained.walker(), examples.validation).mean()
        > 1.5 * policy_scores(untrained, examples.validation).mean()
    )


def test_grpo_raises_the_reward_of_a_briefly_trained_model(examples):
    brief = replace(SETTINGS, fewest_steps=15, grpo_steps=30, grpo_learning_rate=1e-3)
    policy = Policy.compact(0, brief.budget)
    run_sft(policy, policy_checkpoints(policy, examples, brief), examples, brief, seed=0)
    unseen = 4 * [example for example in examples.validation if example.positive.any()]

    def reward():
        torch.manual_seed(0)
        return mean_reward(policy.walker(), unseen)

    before = reward()
    # Checkpoints of its own, so that what is measured is GRPO's last step and not a choice among stages.
    run_grpo(policy, policy_checkpoints(policy, examples, brief), examples, brief, seed=0)
    assert reward() > 1.15 * before


def test_the_student_takes_over_the_teacher_and_not_the_labels(examples, trained):
    taught = play(trained.walker(), examples.training)
    for episode in taught:
        episode.probabilities = 1 - episode.probabilities
    student, _ = run_distillation(taught, examples, SETTINGS, seed=0)
    teacher = play(trained.walker(), examples.validation)
    verdicts = [student.judge(episode.scene) for episode in teacher]
    ours, theirs = (
        np.concatenate([view.probabilities[e.offers[0].rows] for view, e in zip(views, teacher, strict=True)])
        for views in (verdicts, teacher)
    )
    assert np.corrcoef(ours, theirs)[0, 1] < -0.5


def test_training_and_serving_compute_the_same_probabilities(examples, trained):
    example = examples.training[0]
    (rollout,) = trained.walker().roll_out([(example.graph, example.scene)])
    completion = _as_completion(rollout)
    tokens = torch.tensor([completion["prompt_ids"] + completion["completion_ids"]])
    scored = labels_only_forward(trained.model.forward, trained.prompt)(
        input_ids=tokens, labels=tokens, fused_lm_head=True
    )
    assert scored.log_probs[0].tolist() == pytest.approx(completion["logprobs"], abs=1e-4)
    # The model's plain forward pass over the sampled answers agrees as well: it is causal and never reads them.
    plain = trained.model(tokens).logits[0, :-1].log_softmax(dim=1).gather(1, tokens[0, 1:, None])[:, 0]
    assert (plain * torch.tensor(completion["env_mask"])).tolist() == pytest.approx(completion["logprobs"], abs=1e-4)


def test_sft_is_scored_on_answers_alone_and_its_prompt_is_blind_to_the_labels(examples, trained):
    example = examples.training[0]
    tokens, labels = demonstration(trained, example, np.random.default_rng(0))
    other_tokens, other_labels = demonstration(
        trained, replace(example, hidden=np.array([-1])), np.random.default_rng(0)
    )
    assert np.array_equal(tokens, other_tokens) and not np.array_equal(labels, other_labels)
    assert set(labels) == {IGNORED, trained.prompt.yes, trained.prompt.no}


def test_validation_keeps_the_best_checkpoint_and_not_the_last():
    network = torch.nn.Linear(1, 1)
    checkpoints = Checkpoints(network, lambda: -abs(network.bias.item() - 2))
    for bias in (1, 2, 5):
        torch.nn.init.constant_(network.bias, bias)
        checkpoints.check(f"bias {bias}")
    checkpoints.restore_best()
    assert (checkpoints.kept, network.bias.item()) == ("bias 2", 2)

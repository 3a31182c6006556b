"""A pretrained policy beside the fixed rules.

    python scripts/pretrained_policy.py DATA OUT MODEL_ID

DATA holds train/ and test.csv. It runs the phases of `train --policy` with the small-llm preset,
saves the model in OUT/model, and scores each checkpoint on the heaviest test users, all under one
ranker. A rerun resumes.
"""

import argparse
import json
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch

from connectionmind import Recommender, Settings, read_dataset
from connectionmind.datasets import Split
from connectionmind.evaluation.benchmarks.quality import paired_difference
from connectionmind.evaluation.benchmarks.rankings import HeldOut
from connectionmind.evaluation.scoring import read_test
from connectionmind.policies import Rule
from connectionmind.policies.language_models import with_lora
from connectionmind.policies.llm.pretrained import PretrainedPolicy
from connectionmind.support.cache import Cache
from connectionmind.support.progress import log
from connectionmind.training.examples import changed, walked
from connectionmind.training.method import Method
from connectionmind.training.phases import best_fixed_rule
from connectionmind.training.pipeline import Training
from connectionmind.training.resuming import LAST_STEP_PREFIX


def heaviest_test_users(model, test, count):
    by_activity = [model.graph.nodes.own_id(user) for user in model.model.activity_ranks.argsort()]
    tested = set(test["user"])
    return [user for user in by_activity if user in tested][:count]


def with_last_step(policy, phase_file, lora_rank):
    """The policy as that phase left it, whether or not validation kept it."""
    policy.model = with_lora(policy.model, lora_rank, 0)
    last = {
        name.removeprefix(LAST_STEP_PREFIX): value
        for name, value in safetensors.torch.load_file(phase_file).items()
        if name.startswith(LAST_STEP_PREFIX)
    }
    loaded = policy.model.load_state_dict(last, strict=False)
    assert not loaded.unexpected_keys
    policy.model = policy.model.merge_and_unload()
    return policy


def reads_as_the_rule(walk):
    """A frontier is in the rule's order, so the rule reads its first lists."""
    return all(sorted(chosen) == list(range(len(chosen))) for _, chosen, _ in walk.rounds)


def scored(policy, examples):
    walks = list(walked(policy, examples))
    actions, bad_actions = np.sum([walk.action_counts for _, walk in walks], axis=0).tolist()
    return {
        "valid actions": 1 - bad_actions / actions if actions else None,
        "reads as the rule does": np.mean([reads_as_the_rule(walk) for _, walk in walks]),
        "ndcg@10": [example.ndcg(walk) for example, walk in walks],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("model_id")
    parser.add_argument("--users", type=int, default=500)
    parser.add_argument("--settings", default="small-llm")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)

    out = arguments.out
    train = read_dataset(arguments.data / "train")
    settings = Settings.read(arguments.settings)
    training = Training(train, Method(arguments.model_id), settings, 0, Cache(out / "phases"))
    model = Cache(out).get(
        "model",
        lambda: Recommender(training.model(keep_examples=True)),
        Recommender.save,
        Recommender.load,
    )

    test = read_test(arguments.data / "test.csv", train).liked_pairs()
    users = heaviest_test_users(model, test, arguments.users)
    held_out = HeldOut(Split(train, test.filter(test["user"].is_in(users))), len(users))
    examples = held_out.examples(replace(model.environment, ranker=training.ranker))

    def pretrained(titles=True):
        return PretrainedPolicy(arguments.model_id, titles, settings.last_turn)

    def after(phase, titles=True):
        phase_file = out / "phases" / f"{phase}.safetensors"
        return with_last_step(pretrained(titles), phase_file, settings.lora_rank)

    def best_rule():
        return best_fixed_rule(changed(training.examples, ranker=training.ranker))

    # Each policy is made only if its scores are not in the cache.
    makers = {
        "rule": Rule,
        "best fixed rule": best_rule,
        "after SFT": lambda: after("sft"),
        "after GRPO": lambda: after("grpo"),
        "after GRPO, without titles": lambda: after("grpo", titles=False),
        "untrained": pretrained,
    }
    cache = Cache(out / f"scores-{len(users)}")
    scores = {}
    for name, make in makers.items():
        result = cache.json(name, lambda make=make: scored(make(), examples))
        scores[name] = np.array(result["ndcg@10"])
        result["ndcg@10"] = scores[name].mean()
        result["against the rule"] = paired_difference(scores[name], scores["rule"])
        print(name, json.dumps(result), flush=True)


if __name__ == "__main__":
    main()

"""A pretrained policy beside the fixed rules:  python scripts/pretrained_policy.py DATA OUT MODEL_ID

DATA holds train/ and test.csv. It runs the phases of `train --policy` with the small-llm preset, saves the model in
OUT/model, and scores each checkpoint on the heaviest test users, all under one ranker. A rerun resumes.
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

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("out", type=Path)
parser.add_argument("model_id")
parser.add_argument("--users", type=int, default=500)
parser.add_argument("--settings", default="small-llm")
arguments = parser.parse_args()
logging.basicConfig(format="%(asctime)s %(message)s")
log.setLevel(logging.INFO)

train, settings, out = (
    read_dataset(arguments.data / "train"),
    Settings.read(arguments.settings),
    arguments.out,
)
training = Training(train, Method(arguments.model_id), settings, 0, Cache(out / "phases"))
model = Cache(out).get(
    "model",
    lambda: Recommender(training.model(keep_examples=True)),
    Recommender.save,
    Recommender.load,
)

test = read_test(arguments.data / "test.csv", train).liked_pairs()
heaviest = [model.graph.nodes.own_id(user) for user in model.model.activity_ranks.argsort()]
tested = set(test["user"])
users = [user for user in heaviest if user in tested][: arguments.users]
held_out = HeldOut(Split(train, test.filter(test["user"].is_in(users))), len(users))
examples = held_out.examples(replace(model.environment, ranker=training.ranker))


def pretrained(phase=None, titles=True):
    """As that phase left it, whether or not validation kept it."""
    policy = PretrainedPolicy(arguments.model_id, titles, settings.last_turn)
    if phase:
        policy.model = with_lora(policy.model, settings.lora_rank, 0)
        weights = safetensors.torch.load_file(out / "phases" / f"{phase}.safetensors")
        last = {
            name.removeprefix("last."): value
            for name, value in weights.items()
            if name.startswith("last.")
        }
        assert not policy.model.load_state_dict(last, strict=False).unexpected_keys
        policy.model = policy.model.merge_and_unload()
    return policy


def scored(policy):
    walks = list(walked(policy, examples))
    actions, bad = np.sum([walk.action_counts for _, walk in walks], axis=0).tolist()
    as_rule = [
        all(sorted(r.chosen) == list(range(len(r.chosen))) for r in walk.rounds)
        for _, walk in walks
    ]
    figures = {
        "valid actions": 1 - bad / actions if actions else None,
        "reads as the rule does": np.mean(as_rule),
    }
    return figures | {"ndcg@10": [example.ndcg(walk) for example, walk in walks]}


policies = {
    "rule": Rule,
    "best fixed rule": lambda: best_fixed_rule(changed(training.examples, ranker=training.ranker)),
    "after SFT": lambda: pretrained("sft"),
    "after GRPO": lambda: pretrained("grpo"),
    "after GRPO, without titles": lambda: pretrained("grpo", titles=False),
    "untrained": pretrained,
}
scores = {}
for name, make in policies.items():
    result = Cache(out / f"scores-{len(users)}").json(name, lambda make=make: scored(make()))
    scores[name] = np.array(result["ndcg@10"])
    result |= {
        "ndcg@10": scores[name].mean(),
        "against the rule": paired_difference(scores[name], scores["rule"]),
    }
    print(name, json.dumps(result), flush=True)

"""A pretrained policy after each stage, on the heaviest 10% of users, beside the compact policy and the best peer.

    python scripts/pretrained_policy.py DATA TEST_FILE OUT [MODEL_ID]

OUT is a `connectionmind bench` folder, whose peers and compact model are reused.
"""

import json
import logging
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from connectionmind.datasets import Split, read_dataset, read_interactions
from connectionmind.evaluation.benchmarks.ablations import examples_of_task
from connectionmind.evaluation.benchmarks.quality import paired_difference
from connectionmind.evaluation.benchmarks.runner import Benchmark
from connectionmind.progress import log
from connectionmind.router import POLICY_SHARE
from connectionmind.training.phases import (
    play,
    policy_checkpoints,
    policy_scores,
    run_distillation,
    run_grpo,
    run_sft,
    student_scores,
)
from connectionmind.training.pipeline import new_policy
from connectionmind.training.settings import Settings


def main(data: str, test_file: str, out: str, model_id: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    dataset, settings = read_dataset(data), Settings.read("small-llm")
    benchmark = Benchmark(Split(dataset, read_interactions(test_file)), Path(out), Settings())
    task, compact = benchmark.task, benchmark.model(0)
    heavy = compact.activity_ranks[task.nodes] <= POLICY_SHARE
    peers = {name: task.ndcg(peer["rankings"])[heavy] for name, peer in benchmark.peers().items()}
    best = max(peers, key=lambda name: peers[name].mean())
    test = [example for example, is_heavy in zip(examples_of_task(compact, task), heavy, strict=True) if is_heavy]
    examples = benchmark.workshop("model", 0).examples(dataset, Settings(), 0)
    results: dict[str, object] = {"users": len(test)}
    started = time.monotonic()

    def record(name: str, scores: object, **more: object) -> None:
        ndcg = np.array(scores)
        results[name] = {"ndcg@10": ndcg.mean(), "against_best_peer": paired_difference(ndcg, peers[best]), **more}
        results["minutes"] = (time.monotonic() - started) / 60
        log.info("%s: %s", name, results[name])
        (Path(out) / "pretrained.json").write_text(json.dumps(results, indent=2))

    record(best, peers[best])
    for name, ranked in benchmark.rankings(0).items():
        record(f"compact model's {name}", task.ndcg(ranked)[heavy])

    policy = new_policy(model_id, settings, seed=0)
    record("untrained", policy_scores(policy.walker(), test))
    for name, stage in (("after SFT", run_sft), ("after GRPO", run_grpo)):
        # Checkpoints of its own for each stage, so that GRPO is measured whether or not validation would keep it.
        checkpoints = policy_checkpoints(policy, examples, settings)
        stage(policy, checkpoints, examples, settings, seed=0)
        record(name, policy_scores(policy.walker(), test), validation=checkpoints.scores)
    taught = play(policy.walker(), examples.training[: settings.teacher_examples])
    student, _ = run_distillation(taught, examples, settings, seed=0)
    record("its student", student_scores(student, test))

    policy = new_policy(model_id, replace(settings, titles=False), seed=0)
    checkpoints = policy_checkpoints(policy, examples, settings)
    run_sft(policy, checkpoints, examples, settings, seed=0)
    record("after SFT, without titles", policy_scores(policy.walker(), test), validation=checkpoints.scores)


if __name__ == "__main__":
    main(*sys.argv[1:])

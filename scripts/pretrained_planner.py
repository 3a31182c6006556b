"""A smoke run: a pretrained model through PICD and SC-DPO on a few check-in days.

python scripts/pretrained_planner.py DATA LATER_FILE
"""

import json
import logging
import sys
import time
from collections import Counter

from connectionmind import PlanExample, PlanSettings, Settings, ToolLibrary, read_dataset
from connectionmind.evaluation.benchmarks.plans import check_in_examples, score
from connectionmind.tasks.plans.preference import counterfactual_pairs, train_preference
from connectionmind.tasks.plans.training import prepare_traces, train_supervised

TEST_EXAMPLES = 64
EXAMPLES_PER_USER = 2
SEED = 0


def in_twos(examples: list[PlanExample], count: int) -> list[PlanExample]:
    """Two examples of each user, so that there are counterfactual pairs among so few."""
    seen = Counter()
    chosen = []
    for example in sorted(examples, key=lambda example: example.group):
        seen[example.group] += 1
        if seen[example.group] <= EXAMPLES_PER_USER:
            chosen.append(example)
    return chosen[:count]


def main(data: str, later: str) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("connectionmind").setLevel(logging.INFO)
    started = time.monotonic()
    settings = Settings.read("small-planner").plans
    training, _, test = check_in_examples(read_dataset(data), read_dataset(later), PlanSettings())
    training = in_twos(training, settings.examples)
    test = in_twos(test, TEST_EXAMPLES)

    traces, library, _ = prepare_traces(training, ToolLibrary.read("check-ins"), settings, SEED)
    writer = train_supervised(traces, library, settings, SEED)
    results = {"PICD": score(writer, test)}
    train_preference(writer, counterfactual_pairs(traces, library, SEED), settings, SEED)
    results["PICD + SC-DPO"] = score(writer, test)

    minutes = (time.monotonic() - started) / 60
    print(json.dumps(results | {"minutes": minutes}, indent=2))
    (words,) = writer.write([test[0].context])
    print(*words)


if __name__ == "__main__":
    main(*sys.argv[1:])

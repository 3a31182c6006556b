"""A smoke run: a pretrained model through PICD and SC-DPO on a few check-in days.

python scripts/pretrained_planner.py DATA LATER_FILE
"""

import json
import logging
import sys
import time
from collections import Counter

from connectionmind import PlanSettings, Settings, ToolLibrary, read_dataset
from connectionmind.evaluation.benchmarks.plans import check_in_examples, score
from connectionmind.tasks.plans.preference import counterfactual_pairs, train_preference
from connectionmind.tasks.plans.training import prepare, supervised

TEST_EXAMPLES, EXAMPLES_PER_USER = 64, 2


def in_twos(examples: list, count: int) -> list:
    """A few examples of each user, so that there are counterfactual pairs among them."""
    taken, chosen = Counter(), []
    for example in sorted(examples, key=lambda example: example.group):
        taken[example.group] += 1
        chosen += [example] * (taken[example.group] <= EXAMPLES_PER_USER)
    return chosen[:count]


def main(data: str, later: str) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("connectionmind").setLevel(logging.INFO)
    started, settings = time.monotonic(), Settings.read("small-planner").plans
    training, _, test = check_in_examples(read_dataset(data), read_dataset(later), PlanSettings())
    test = in_twos(test, TEST_EXAMPLES)
    traces, library, _ = prepare(
        in_twos(training, settings.examples), ToolLibrary.read("check-ins"), settings, 0
    )
    planner = supervised(traces, library, settings, 0)
    results = {"PICD": score(planner, test)}
    train_preference(planner, counterfactual_pairs(traces, library, 0), settings, 0)
    results["PICD + SC-DPO"] = score(planner, test)
    print(json.dumps(results | {"minutes": (time.monotonic() - started) / 60}, indent=2))
    print(*planner.write([test[0].context])[0])


if __name__ == "__main__":
    main(*sys.argv[1:])

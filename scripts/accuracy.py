"""The accuracy table of docs/benchmarks.md:  python scripts/accuracy.py DATA OUT --rectools PYTHON

DATA has a folder for each data set, holding train/ and test.csv. Each model and each cell is kept under OUT, so a rerun
resumes; delete those that a change outdates.
"""

import argparse
import logging
from functools import cache, partial
from pathlib import Path

import numpy as np

from connectionmind import Recommender, evaluate, read_dataset
from connectionmind.datasets import Split
from connectionmind.datasets.splits import split_last
from connectionmind.evaluation.baselines import BASELINES
from connectionmind.evaluation.benchmarks.rankings import HeldOut, tuned_baseline, validation_of
from connectionmind.evaluation.sasrec import sasrec
from connectionmind.evaluation.scoring import read_test
from connectionmind.support.cache import Cache
from connectionmind.support.metrics import mean_metrics, ranking_metrics, relevant_items
from connectionmind.support.progress import log

# The metric that the papers report for each.
METRICS = dict.fromkeys(
    [
        "amazon-beauty",
        "movielens-100k",
        "movielens-1m",
        "gowalla",
        "lastfm",
        "delicious",
        "foursquare-nyc",
    ],
    "ndcg@10",
)
METRICS["gowalla"] = "ndcg@20"
OURS, STRICT = "ConnectionMind", "ConnectionMind, not trained on the latest item"


class DataSet:
    def __init__(self, data: Path, out: Path) -> None:
        self.test_file, self.cache, self.train = (
            data / "test.csv",
            Cache(out),
            read_dataset(data / "train"),
        )
        self.test = read_test(self.test_file, self.train).liked_pairs()
        self.held_out = cache(partial(HeldOut, Split(self.train, self.test), self.test.height))
        self.validation = cache(partial(validation_of, self.train, None))

    def baseline(self, baseline):
        if tuned := tuned_baseline(baseline, self.validation(), self.held_out()):
            return mean_metrics(self.held_out().metrics(tuned.pop("rankings"))) | tuned
        return None

    def model(self, name, train, seed):
        return self.cache.get(
            name, partial(Recommender.train, train, seed=seed), Recommender.save, Recommender.load
        )

    def ours(self, seed):
        return evaluate(self.model(f"model-{seed}", self.train, seed), self.test_file, k=[10, 20])

    def strict(self):
        """Each user's latest item is in their own request alone: in no label, edge or statistic."""
        model, scores = self.model("model-strict", split_last(self.train).train, 0), []
        histories = dict(
            self.train.interactions.sort("time", maintain_order=True)
            .group_by("user")
            .agg("item")
            .rows()
        )
        for user, wanted in relevant_items(self.test).items():
            answer = model.recommend_for_history(histories[user], 20, without=[f"user:{user}"])
            scores.append(ranking_metrics([entry.item for entry in answer], wanted, [10, 20]))
        return mean_metrics(scores)

    def cells(self, baselines, seeds):
        """For each row of the table, its runs by the name under which they are kept."""
        cells = {
            name: {name: partial(self.baseline, baseline)} for name, baseline in baselines.items()
        }
        cells[OURS] = {f"seed-{seed}": partial(self.ours, seed) for seed in range(seeds)}
        is_leave_one_out = self.test["user"].is_unique().all()
        return cells | ({STRICT: {"strict": self.strict}} if is_leave_one_out else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rectools", required=True, help="a Python that has RecTools")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--sets", nargs="+", default=list(METRICS), choices=list(METRICS))
    parser.add_argument("--rows", nargs="+", help="only these")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)

    baselines, table = BASELINES | {"SASRec (RecTools)": partial(sasrec, arguments.rectools)}, {}
    for name in arguments.sets:
        data = DataSet(arguments.data / name, arguments.out / name)
        for row, runs in data.cells(baselines, arguments.seeds).items():
            if row in (arguments.rows or [row]):
                log.info("%s: %s", name, row)
                results = [data.cache.json(key, run) for key, run in runs.items()]
                if results and all(results):
                    table.setdefault(row, {})[name] = np.mean(
                        [result[METRICS[name]] for result in results]
                    )
    print("| |", " | ".join(arguments.sets), "|\n" + "|---" * (len(arguments.sets) + 1) + "|")
    for row, cells in table.items():
        print(
            "|",
            row,
            "|",
            " | ".join(f"{cells[n]:.4f}"[1:] if n in cells else "" for n in arguments.sets),
            "|",
        )


if __name__ == "__main__":
    main()

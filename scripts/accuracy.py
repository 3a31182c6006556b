"""The accuracy table of docs/benchmarks.md.

    python scripts/accuracy.py DATA OUT --rectools PYTHON

DATA has a folder for each data set, holding train/ and test.csv. Each model and each cell is kept
under OUT, so a rerun resumes; delete those that a change outdates.
"""

import argparse
import logging
from functools import cached_property, partial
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

# The metric that the papers report for each data set.
METRICS = {
    "amazon-beauty": "ndcg@10",
    "movielens-100k": "ndcg@10",
    "movielens-1m": "ndcg@10",
    "gowalla": "ndcg@20",
    "lastfm": "ndcg@10",
    "delicious": "ndcg@10",
    "foursquare-nyc": "ndcg@10",
}
OUR_ROW = "ConnectionMind"
STRICT_ROW = "ConnectionMind, not trained on the latest item"


class DataSet:
    def __init__(self, data: Path, out: Path) -> None:
        self.cache = Cache(out)
        self.train = read_dataset(data / "train")
        self.test_file = data / "test.csv"
        self.test = read_test(self.test_file, self.train).liked_pairs()

    @cached_property
    def held_out(self):
        return HeldOut(Split(self.train, self.test), self.test.height)

    @cached_property
    def validation(self):
        return validation_of(self.train, None)

    def baseline(self, baseline):
        tuned = tuned_baseline(baseline, self.validation, self.held_out)
        if not tuned:
            return None
        rankings = tuned.pop("rankings")
        return mean_metrics(self.held_out.metrics(rankings)) | tuned

    def model(self, name, dataset, seed):
        train = partial(Recommender.train, dataset, seed=seed)
        return self.cache.get(name, train, Recommender.save, Recommender.load)

    def ours(self, seed):
        return evaluate(self.model(f"model-{seed}", self.train, seed), self.test_file, k=[10, 20])

    def strict(self):
        """Each user's latest item is in their own request alone: in no label, edge or statistic."""
        model = self.model("model-strict", split_last(self.train).train, 0)
        in_order = self.train.interactions.sort("time", maintain_order=True)
        histories = dict(in_order.group_by("user").agg("item").rows())
        scores = []
        for user, wanted in relevant_items(self.test).items():
            answer = model.recommend_for_history(histories[user], 20, without=[f"user:{user}"])
            scores.append(ranking_metrics([entry.item for entry in answer], wanted, [10, 20]))
        return mean_metrics(scores)

    def cells(self, baselines, seeds):
        """For each row of the table, its runs by the name under which they are kept."""
        cells = {}
        for name, baseline in baselines.items():
            cells[name] = {name: partial(self.baseline, baseline)}
        cells[OUR_ROW] = {f"seed-{seed}": partial(self.ours, seed) for seed in range(seeds)}
        is_leave_one_out = self.test["user"].is_unique().all()
        if is_leave_one_out:
            cells[STRICT_ROW] = {"strict": self.strict}
        return cells


def print_table(table, data_sets):
    """In Markdown, with no zero before a score's point."""
    print("| |", " | ".join(data_sets), "|")
    print("|---" * (len(data_sets) + 1) + "|")
    for row, scores in table.items():
        cells = [f"{scores[name]:.4f}"[1:] if name in scores else "" for name in data_sets]
        print("|", row, "|", " | ".join(cells), "|")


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

    baselines = BASELINES | {"SASRec (RecTools)": partial(sasrec, arguments.rectools)}
    table = {}
    for name in arguments.sets:
        data = DataSet(arguments.data / name, arguments.out / name)
        for row, runs in data.cells(baselines, arguments.seeds).items():
            if arguments.rows and row not in arguments.rows:
                continue
            log.info("%s: %s", name, row)
            results = [data.cache.json(key, run) for key, run in runs.items()]
            if results and all(results):
                scores = [result[METRICS[name]] for result in results]
                table.setdefault(row, {})[name] = np.mean(scores)
    print_table(table, arguments.sets)


if __name__ == "__main__":
    main()

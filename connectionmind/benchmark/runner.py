"""The benchmark's parts in order. Each is kept when it finishes, so that a rerun resumes."""

import hashlib
import json
import math
import os
import platform
import re
from collections.abc import Callable, Collection
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from connectionmind.benchmark.ablations import Ablations
from connectionmind.benchmark.explanations import measure_explanations
from connectionmind.benchmark.hybrid import ROUTES, measure_costs, mixes
from connectionmind.benchmark.peers import PEERS
from connectionmind.benchmark.quality import compare, paired_difference
from connectionmind.benchmark.rankings import (
    TUNING_USERS,
    Rankings,
    Task,
    fixed_sum_rankings,
    model_rankings,
    tuned_peer,
)
from connectionmind.benchmark.report import write_report
from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.splits import Split, split_dataset
from connectionmind.evaluation.audit import Audit
from connectionmind.model import Model
from connectionmind.progress import log
from connectionmind.recommender import Recommender
from connectionmind.router import POLICY_SHARE
from connectionmind.storage.folder import MANIFEST
from connectionmind.storage.formats import load_model, save_model
from connectionmind.training.pipeline import Timetable, train_model
from connectionmind.training.settings import Settings
from connectionmind.training.workshop import Workshop, fingerprint

MOST_TEST_USERS = 20_000


class Benchmark:
    def __init__(self, split: Split, out: Path, settings: Settings) -> None:
        self._models: dict[Path, Model] = {}
        self.split, self.settings = split, settings
        self.task = Task(split, MOST_TEST_USERS)
        test = hashlib.sha256(split.test.sort("user", "item").write_csv().encode()).hexdigest()
        # Peers depend on the data alone, and are not tuned again when only the settings change.
        self._for_data = out / "cache" / f"peers-{fingerprint(split.train, test)}"
        self._for_settings = out / "cache" / f"runs-{fingerprint(split.train, test, settings)}"

    def peers(self) -> dict[str, Any]:
        validation = cache(lambda: Task(split_dataset(self.split.train), TUNING_USERS))

        def tune(name: str) -> dict[str, Any] | None:
            return tuned_peer(name, validation(), self.task)

        tuned = {name: _kept(self._for_data, name, partial(tune, name)) for name in PEERS}
        return {name: peer for name, peer in tuned.items() if peer}

    def model(self, seed: int, dataset: Dataset | None = None, name: str = "model") -> Model:
        folder = self._for_settings / f"{name}-{seed}"
        if not (folder / MANIFEST).exists():
            model = train_model(
                dataset or self.split.train, "compact", self.settings, seed, Timetable(None), self.workshop(name, seed)
            )
            save_model(model, folder)
        if folder not in self._models:
            self._models[folder] = load_model(folder)
        return self._models[folder]

    def rankings(self, seed: int) -> dict[str, Rankings]:
        def rank() -> dict[str, Rankings]:
            model = self._recommender(seed)
            by_route = {str(route): model_rankings(model, list(self.task.relevant), route) for route in ROUTES}
            return by_route | {"sum": fixed_sum_rankings(model.model.surveyor, self.task.nodes.tolist())}

        return _kept(self._for_settings, f"rankings of seed {seed}", rank)

    def ablations(self) -> dict[str, Any]:
        retrain = partial(self.model, 0, name="without-friends")
        variants = Ablations(
            self.model(0), self.workshop("model", 0), self.split.train, self.settings, self.task, retrain
        ).variants()
        results = {name: _kept(self._for_settings, name, run) for name, (_, run) in variants.items()}
        test = {name: np.array(result["test"]) for name, result in results.items()}
        return {
            name: results[name]
            | {"test": float(test[name].mean()), "against": base}
            | ({"difference": paired_difference(test[name], test[base])} if base else {})
            for name, (base, _) in variants.items()
        }

    def costs(self) -> dict[str, list[float]]:
        return _kept(self._for_settings, "latency", lambda: measure_costs(self._recommender(0), self.task))

    def explanations(self) -> dict[str, Any]:
        def measure() -> dict[str, Any]:
            model, audit = self._recommender(0), Audit(self.split.train)
            return {route: measure_explanations(model, audit, list(self.task.relevant), route) for route in ROUTES}

        return _kept(self._for_settings, "explanations", measure)

    def _recommender(self, seed: int) -> Recommender:
        # No deadline: a busy machine must not pass the student's answers off as the policy's.
        return Recommender(self.model(seed), deadline=math.inf)

    def workshop(self, name: str, seed: int) -> Workshop:
        return Workshop(self._for_settings / f"{name}-{seed}-stages")


def run_benchmark(
    split: Split, out: Path, settings: Settings, seeds: int = 1, skip: Collection[str] = ()
) -> dict[str, Any]:
    """Writes results.json and report.html into `out`."""
    benchmark = Benchmark(split, out, settings)
    task, peers = benchmark.task, benchmark.peers()
    runs = [benchmark.rankings(seed) for seed in range(seeds)]
    models = [benchmark.model(seed) for seed in range(seeds)]
    activity = models[0].activity_ranks[task.nodes]
    methods = {name: [peer["rankings"]] for name, peer in peers.items()} | {
        "Fixed-weight sum": [run["sum"] for run in runs],
        "Student": [run["student"] for run in runs],
        "Policy": [run["policy"] for run in runs],
        "Hybrid": [
            [run["policy" if rank <= POLICY_SHARE else "student"][user] for user, rank in enumerate(activity)]
            for run in runs
        ],
    }
    results = {
        "data": split.train.summary(),
        "test_users": len(task.nodes),
        "machine": f"{platform.machine()}, {os.cpu_count()} cores",
        "peer_settings": {name: peer["settings"] for name, peer in peers.items()},
        "training": [model.report for model in models],
        "quality": compare(task, methods, list(peers), activity),
    }
    if "ablations" not in skip:
        results["ablations"] = benchmark.ablations()
    if "hybrid" not in skip:
        ndcg = {str(route): np.mean([task.ndcg(run[route]) for run in runs], axis=0) for route in ROUTES}
        results["hybrid"] = mixes(benchmark.costs(), ndcg, activity)
    if "explanations" not in skip:
        results["explanations"] = benchmark.explanations()
    (out / "results.json").write_text(json.dumps(results, indent=2), encoding="utf-8")
    write_report(results, out / "report.html")
    return results


def _kept(folder: Path, name: str, compute: Callable[[], Any]) -> Any:
    path = folder / (re.sub(r"\W+", "-", name.lower()).strip("-") + ".json")
    if not path.exists():
        log.info("Benchmark: %s", name)
        text = json.dumps(compute())
        folder.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".unfinished").write_text(text, encoding="utf-8")
        path.with_suffix(".unfinished").replace(path)
    return json.loads(path.read_text(encoding="utf-8"))

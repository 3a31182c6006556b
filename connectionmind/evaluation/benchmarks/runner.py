"""The benchmark's parts in order. Each is kept when it finishes, so that a rerun resumes."""

import json
import math
import os
import platform
import re
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from connectionmind.datasets.splits import Split
from connectionmind.errors import OptionError
from connectionmind.evaluation.audit import Audit
from connectionmind.evaluation.baselines import BASELINES, Baseline
from connectionmind.evaluation.benchmarks.ablations import Ablations
from connectionmind.evaluation.benchmarks.explanations import measure_explanations
from connectionmind.evaluation.benchmarks.hybrid import (
    ROUTES,
    budgets_around,
    measure_costs,
    mixes,
    sampled_users,
)
from connectionmind.evaluation.benchmarks.quality import compare, paired_difference
from connectionmind.evaluation.benchmarks.rankings import (
    HeldOut,
    Rankings,
    model_rankings,
    tuned_baseline,
    validation_of,
)
from connectionmind.evaluation.benchmarks.report import write_report
from connectionmind.evaluation.benchmarks.stage import save_a_copy
from connectionmind.evaluation.sasrec import sasrec
from connectionmind.recommender import Recommender
from connectionmind.support.cache import Cache, fingerprint
from connectionmind.support.progress import log
from connectionmind.training.method import Method
from connectionmind.training.pipeline import Training
from connectionmind.training.settings import Settings

MOST_TEST_USERS = 25_000


def run_benchmark(
    split: Split,
    out: str | Path,
    settings: Settings | str | Path | None = None,
    seeds: int = 1,
    skip: Collection[str] = (),
    *,
    baselines: Mapping[str, Baseline] | None = None,
    rectools: str | Path | None = None,
    chat: tuple[str, str] | None = None,
    **method: Any,
) -> dict[str, Any]:
    """Train on a split, and compare the model with tuned baselines on its test pairs.

    This writes `results.json` and `report.html` into `out`, and `hybrid.svg` unless that part is
    skipped. Finished work is kept in `out/cache`, so a rerun with the same data, settings and
    source resumes. Work that depends on a baseline or a part of your own is done again each time.

    Args:
        split: The training data and the test pairs, as `split_dataset` gives them. Up to 25,000
            test users are scored.
        out: The folder to write into. It is made if it does not exist.
        settings: The settings of training, the path of a TOML file, or the name of a preset.
        seeds: How many models are trained, with seeds from 0 up. The parts that can be skipped
            use only the first.
        skip: The parts to leave out, among `"ablations"`, `"hybrid"` and `"explanations"`.
        baselines: Baselines of your own, by name. Each takes the graph, and yields pairs of a
            dictionary of settings and a function that fits them. That function returns a scorer,
            which takes an array of users and gives their scores for every item.
        rectools: The path of a Python that has RecTools, which adds SASRec to the baselines.
        chat: The URL and the name of a chat model that answers as the policy.
        **method: Any of `policy`, `student`, `rewards` and `features`, as `Recommender.train`
            takes them.

    Returns:
        What `results.json` holds. Each method's metrics are in `results["quality"]["methods"]`,
            and each part that was not skipped is under its own name.

    Raises:
        OptionError: `skip`, `seeds`, the settings or the rewards are not valid.
        DataError: The training data is too small, or the test pairs leave nothing to score.
        ModelError: `rectools` names a Python without RecTools, or the policy fails.
    """
    if unknown := set(skip) - {"ablations", "hybrid", "explanations"}:
        raise OptionError(
            f"{min(unknown)!r} cannot be skipped; the parts are ablations, hybrid and explanations"
        )
    if seeds < 1:
        raise OptionError(f"seeds must be at least 1, not {seeds}")
    out = Path(out)
    settings = Settings.of(settings, method.get("policy"))
    backend = {"backend": chat[0], "backend_model": chat[1]} if chat else {}
    benchmark = Benchmark(split, out, settings, Method.of(**method), backend)
    held_out = benchmark.held_out

    built_in = dict(BASELINES)
    if rectools:
        built_in["SASRec (RecTools)"] = partial(sasrec, rectools)
    tuned = benchmark.baselines(built_in, baselines or {})

    by_seed = [benchmark.rankings(seed) for seed in range(seeds)]
    models = [benchmark.model(seed) for seed in range(seeds)]
    methods = {name: [baseline["rankings"]] for name, baseline in tuned.items()}
    methods["Student"] = [by_route["student"] for by_route in by_seed]
    methods["Policy"] = [by_route["policy"] for by_route in by_seed]
    methods["Hybrid"] = [
        _as_routed(model, held_out, by_route)
        for model, by_route in zip(models, by_seed, strict=True)
    ]
    activity = models[0].model.activity_ranks[held_out.nodes]
    results = {
        "data": split.train.summary(),
        "test_users": len(held_out.nodes),
        "left_out": held_out.left_out,
        "machine": f"{platform.machine()}, {os.cpu_count()} cores",
        "baseline_settings": {name: baseline["settings"] for name, baseline in tuned.items()},
        "training": [model.report for model in models],
        "quality": compare(held_out, methods, list(tuned), activity),
    }
    if "ablations" not in skip:
        results["ablations"] = benchmark.ablations()
    if "hybrid" not in skip:
        results["hybrid"] = benchmark.hybrid()
    if "explanations" not in skip:
        results["explanations"] = benchmark.explanations()

    out.mkdir(parents=True, exist_ok=True)
    (out / "results.json").write_text(json.dumps(results, indent=2), encoding="utf-8")
    write_report(results, out / "report.html")
    return results


class Benchmark:
    def __init__(
        self,
        split: Split,
        out: Path,
        settings: Settings,
        method: Method,
        backend: Mapping[str, str],
    ) -> None:
        self.split = split
        self.settings = settings
        self.method = method
        self.held_out = HeldOut(split, MOST_TEST_USERS)
        # With a deadline, a busy machine would pass the student's answers off as the policy's.
        self._serving: dict[str, Any] = {"deadline": math.inf, **backend}
        self._models: dict[int, Recommender] = {}

        data = (*split.train.tables.values(), split.train.predict, split.test.sort("user", "item"))
        # Baselines depend on the data alone, so other settings do not make them be tuned again.
        data_folder = out / "cache" / f"baselines-{fingerprint(*data, settings.predict)}"
        self._data_cache = Cache(data_folder)
        run_folder = out / "cache" / f"runs-{fingerprint(*data, settings, method.policy, backend)}"
        self._run_cache = Cache(run_folder if method.is_built_in else None)

    def baselines(
        self, built_in: Mapping[str, Baseline], own: Mapping[str, Baseline]
    ) -> dict[str, dict[str, Any]]:
        """The results of those that apply to this data."""

        @cache
        def validation() -> HeldOut:
            return validation_of(self.split.train, self.settings.predict)

        def tune(baseline: Baseline) -> dict[str, Any] | None:
            return tuned_baseline(baseline, validation(), self.held_out)

        results = {}
        for name, baseline in built_in.items():
            results[name] = _cached(self._data_cache, name, partial(tune, baseline))
        # No cache can tell whether a function of the caller's has changed.
        for name, baseline in own.items():
            results[name] = tune(baseline)
        return {name: result for name, result in results.items() if result}

    def training(self, seed: int) -> Training:
        folder = self._run_cache.folder
        phases = Cache(folder / f"phases-{seed}" if folder else None)
        return Training(self.split.train, self.method, self.settings, seed, phases)

    def model(self, seed: int) -> Recommender:
        def train() -> Recommender:
            return Recommender(self.training(seed).model(), **self._serving)

        def load(folder: Path) -> Recommender:
            return Recommender.load(folder, **self._serving)

        if seed not in self._models:
            self._models[seed] = self._run_cache.get(f"model-{seed}", train, save_a_copy, load)
        return self._models[seed]

    def rankings(self, seed: int) -> dict[str, Rankings]:
        """By route."""

        def rank() -> dict[str, Rankings]:
            users = list(self.held_out.relevant)
            return {route: model_rankings(self.model(seed), users, route) for route in ROUTES}

        return _cached(self._run_cache, f"rankings of seed {seed}", rank)

    def ablations(self) -> dict[str, Any]:
        ablations = Ablations(self.model(0).model, partial(self.training, 0), self.held_out)
        variants = ablations.variants(self.method.rewards)
        results = {
            name: _cached(self._run_cache, name, variant.run) for name, variant in variants.items()
        }
        by_user = {name: np.array(result["test"]) for name, result in results.items()}
        rows = {}
        for name, variant in variants.items():
            row = results[name] | {"test": float(by_user[name].mean()), "against": variant.against}
            if variant.against:
                row["difference"] = paired_difference(by_user[name], by_user[variant.against])
            rows[name] = row
        return rows

    def hybrid(self) -> list[dict[str, Any]]:
        model = self.model(0)
        timed_users = self.held_out.nodes[sampled_users(self.held_out)]
        activity = model.model.activity_ranks[timed_users]
        rows = []
        for budget in budgets_around(self.settings.budget):
            measure = partial(measure_costs, model, self.held_out, budget)
            costs = _cached(self._run_cache, f"costs at {budget}", measure)
            rows += [{"budget": budget, **row} for row in mixes(costs, activity)]
        return rows

    def explanations(self) -> dict[str, Any]:
        def measure() -> dict[str, Any]:
            model = self.model(0)
            audit = Audit(self.split.train)
            users = list(self.held_out.relevant)
            return {route: measure_explanations(model, audit, users, route) for route in ROUTES}

        return _cached(self._run_cache, "explanations", measure)


def _as_routed(model: Recommender, held_out: HeldOut, by_route: Mapping[str, Rankings]) -> Rankings:
    """Each user's ranking from the route that the model's router gives them."""
    rankings = []
    for place, user in enumerate(held_out.relevant):
        route = "policy" if model.goes_to_policy(user) else "student"
        rankings.append(by_route[route][place])
    return rankings


def _cached(cache: Cache, name: str, compute: Callable[[], Any]) -> Any:
    """The result is JSON, in a file that is named after the part."""
    log.info("Benchmark: %s", name)
    file_name = re.sub(r"\W+", "-", name.lower()).strip("-")
    return cache.json(file_name, compute)

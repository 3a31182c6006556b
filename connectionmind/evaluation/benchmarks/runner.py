"""The benchmark's parts in order. Each is kept when it finishes, so that a rerun resumes."""

import json
import math
import os
import platform
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from connectionmind.datasets.splits import Split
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
from connectionmind.evaluation.sasrec import sasrec
from connectionmind.recommender import Recommender
from connectionmind.support.cache import Cache, fingerprint
from connectionmind.support.progress import log
from connectionmind.training.method import Method
from connectionmind.training.pipeline import Training
from connectionmind.training.settings import Settings

MOST_TEST_USERS = 25_000


class Benchmark:
    def __init__(
        self,
        split: Split,
        out: Path,
        settings: Settings,
        method: Method,
        backend: Mapping[str, Any],
    ) -> None:
        self.split, self.settings, self.method = split, settings, method
        self._serving = {"deadline": math.inf, **backend}
        self.held_out = HeldOut(split, MOST_TEST_USERS)
        data = *split.train.tables.values(), split.train.predict, split.test.sort("user", "item")
        # Baselines depend on the data alone, and are not tuned again when only the settings change.
        self._for_data = Cache(out / "cache" / f"baselines-{fingerprint(*data, settings.predict)}")
        runs = out / "cache" / f"runs-{fingerprint(*data, settings, method.policy, backend)}"
        # No cache can tell whether a function of the caller's has changed.
        self._for_method = Cache(runs if method.is_built_in else None)
        self._models: dict[int, Recommender] = {}

    def baselines(
        self, known: Mapping[str, Baseline], own: Mapping[str, Baseline]
    ) -> dict[str, Any]:
        validation = cache(partial(validation_of, self.split.train, self.settings.predict))

        def tune(baseline: Baseline) -> dict[str, Any] | None:
            return tuned_baseline(baseline, validation(), self.held_out)

        tuned = {
            name: _kept(self._for_data, name, partial(tune, each)) for name, each in known.items()
        }
        tuned |= {name: tune(each) for name, each in own.items()}
        return {name: baseline for name, baseline in tuned.items() if baseline}

    def training(self, seed: int) -> Training:
        folder = self._for_method.folder
        return Training(
            self.split.train,
            self.method,
            self.settings,
            seed,
            Cache(folder and folder / f"phases-{seed}"),
        )

    def model(self, seed: int) -> Recommender:
        """With no deadline: a busy machine must not pass the student's answers off as the policy's."""
        if seed not in self._models:
            self._models[seed] = self._for_method.get(
                f"model-{seed}",
                lambda: Recommender(self.training(seed).model(), **self._serving),
                lambda model, folder: Recommender(replace(model.model)).save(folder),
                partial(Recommender.load, **self._serving),
            )
        return self._models[seed]

    def rankings(self, seed: int) -> dict[str, Rankings]:
        def rank() -> dict[str, Rankings]:
            return {
                route: model_rankings(self.model(seed), list(self.held_out.relevant), route)
                for route in ROUTES
            }

        return _kept(self._for_method, f"rankings of seed {seed}", rank)

    def ablations(self) -> dict[str, Any]:
        variants = Ablations(
            self.model(0).model, partial(self.training, 0), self.held_out
        ).variants(self.method.rewards)
        results = {name: _kept(self._for_method, name, run) for name, (_, run) in variants.items()}
        test = {name: np.array(result["test"]) for name, result in results.items()}
        return {
            name: results[name]
            | {"test": float(test[name].mean()), "against": base}
            | ({"difference": paired_difference(test[name], test[base])} if base else {})
            for name, (base, _) in variants.items()
        }

    def hybrid(self) -> list[dict[str, Any]]:
        model, rows = self.model(0), []
        activity = model.model.activity_ranks[self.held_out.nodes[sampled_users(self.held_out)]]
        for budget in budgets_around(self.settings.budget):
            costs = _kept(
                self._for_method,
                f"costs at {budget}",
                partial(measure_costs, model, self.held_out, budget),
            )
            rows += [{"budget": budget, **row} for row in mixes(costs, activity)]
        return rows

    def explanations(self) -> dict[str, Any]:
        def measure() -> dict[str, Any]:
            model, audit = self.model(0), Audit(self.split.train)
            return {
                route: measure_explanations(model, audit, list(self.held_out.relevant), route)
                for route in ROUTES
            }

        return _kept(self._for_method, "explanations", measure)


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
    """Writes results.json and report.html into `out`. `method` takes `Recommender.train`'s swappable parts.

    `rectools` is a Python that has RecTools, for SASRec. `chat` is the URL and name of a chat model to be the policy.
    """
    out = Path(out)
    settings = Settings.of(settings, method.get("policy"))
    backend = {"backend": chat[0], "backend_model": chat[1]} if chat else {}
    benchmark = Benchmark(split, out, settings, Method.of(**method), backend)
    known = BASELINES | ({"SASRec (RecTools)": partial(sasrec, rectools)} if rectools else {})
    held_out, tuned = benchmark.held_out, benchmark.baselines(known, baselines or {})
    runs, models = (
        [benchmark.rankings(seed) for seed in range(seeds)],
        list(map(benchmark.model, range(seeds))),
    )
    methods = {name: [baseline["rankings"]] for name, baseline in tuned.items()} | {
        "Student": [run["student"] for run in runs],
        "Policy": [run["policy"] for run in runs],
        "Hybrid": [
            [
                run["policy" if model.goes_to_policy(user) else "student"][n]
                for n, user in enumerate(held_out.relevant)
            ]
            for run, model in zip(runs, models, strict=True)
        ],
    }
    results = {
        "data": split.train.summary(),
        "test_users": len(held_out.nodes),
        "left_out": held_out.left_out,
        "machine": f"{platform.machine()}, {os.cpu_count()} cores",
        "baseline_settings": {name: baseline["settings"] for name, baseline in tuned.items()},
        "training": [model.report for model in models],
        "quality": compare(
            held_out, methods, list(tuned), models[0].model.activity_ranks[held_out.nodes]
        ),
    }
    parts = {
        "ablations": benchmark.ablations,
        "hybrid": benchmark.hybrid,
        "explanations": benchmark.explanations,
    }
    results |= {name: measure() for name, measure in parts.items() if name not in skip}
    out.mkdir(parents=True, exist_ok=True)
    (out / "results.json").write_text(json.dumps(results, indent=2), encoding="utf-8")
    write_report(results, out / "report.html")
    return results


def _kept(cache: Cache, name: str, compute: Callable[[], Any]) -> Any:
    log.info("Benchmark: %s", name)
    return cache.json(re.sub(r"\W+", "-", name.lower()).strip("-"), compute)

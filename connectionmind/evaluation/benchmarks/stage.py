"""What the benchmarks of the optional stages share."""

import json
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from connectionmind.datasets.cleaning import clean_table
from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.files import read_table_file
from connectionmind.datasets.schema import ReadOptions, Table
from connectionmind.errors import DataError
from connectionmind.recommender import Recommender
from connectionmind.support.cache import Cache, fingerprint
from connectionmind.support.progress import track
from connectionmind.training.model import Model
from connectionmind.training.settings import Settings

T = TypeVar("T")
U = TypeVar("U")
SEED = 0
Results = dict[str, dict[str, Any]]
"""Figures, for each named contender."""


@dataclass(frozen=True)
class StageBenchmark:
    dataset: Dataset
    test: Path
    options: ReadOptions
    out: Path
    settings: Settings

    @cached_property
    def model(self) -> Model:
        """Without any optional stage. A rerun, or another task on the same data, finds it again."""
        name = (
            f"model-{fingerprint(*self.dataset.tables.values(), self.settings.of_plain_training())}"
        )
        train = partial(Recommender.train, self.dataset, settings=self.settings, seed=SEED)
        model = (
            Cache(self.out)
            .get(
                name,
                train,
                lambda trained, path: Recommender(replace(trained.model)).save(path),
                Recommender.load,
            )
            .model
        )
        return replace(
            model,
            given_policy=model.other_policy,
            loaded_graph_policy=model.graph_policy,
            loaded_dataset=model.dataset,
            stored=None,
        )

    def cases(self, *columns: str) -> pl.DataFrame:
        """The test file's rows whose user the data has."""
        table = Table("cases", columns, ())
        cases = clean_table(read_table_file(self.test, table, self.options), table, self.options)[0]
        cases = cases.join(self.dataset.interactions, on="user", how="semi", maintain_order="left")
        if cases.is_empty():
            raise DataError(f"{self.test}: no row names a user of the training data")
        return cases


def timed(work: Callable[[T], U], cases: Sequence[T]) -> tuple[list[U], dict[str, float]]:
    """Each case's result, and the median and 95th percentile of the milliseconds that one takes."""
    work(cases[0])
    results, taken = [], []
    for case in track(cases, "requests", len(cases)):
        started = time.perf_counter()
        results.append(work(case))
        taken.append(1000 * (time.perf_counter() - started))
    return results, {
        "median ms": statistics.median(taken),
        "p95 ms": sorted(taken)[len(taken) * 95 // 100],
    }


def path_figures(verdicts: Iterable[Sequence[bool]]) -> dict[str, float]:
    """From the audit's verdict on each path of each item."""
    items = list(verdicts)
    return {
        "with a path": statistics.fmean(map(bool, items)),
        "paths": sum(map(len, items)),
        "false paths": sum(not verdict for item in items for verdict in item),
    }


def write_results(results: Results, path: Path) -> str:
    """Returns them as text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=2), encoding="utf-8")

    def shown(value: object) -> str:
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    lines = [
        f"{name}: {', '.join(f'{key} {shown(value)}' for key, value in row.items())}"
        for name, row in results.items()
    ]
    return "\n".join([*lines, f"Wrote {path}"])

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

CaseT = TypeVar("CaseT")
ResultT = TypeVar("ResultT")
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
        """Without any optional stage. A rerun, or another task on the same data, reuses it."""
        key = fingerprint(*self.dataset.tables.values(), self.settings.of_plain_training())
        train = partial(Recommender.train, self.dataset, settings=self.settings, seed=SEED)
        model = Cache(self.out).get(f"model-{key}", train, save_a_copy, Recommender.load).model
        # A benchmark attaches stages to it, so it is read whole and parted from its folder.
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
        raw = read_table_file(self.test, table, self.options)
        cases = clean_table(raw, table, self.options)[0]
        cases = cases.join(self.dataset.interactions, on="user", how="semi", maintain_order="left")
        if cases.is_empty():
            raise DataError(f"{self.test}: no row names a user of the training data")
        return cases


def save_a_copy(model: Recommender, folder: Path) -> None:
    """Saving ties a model to its folder, and a cache moves that folder once it is whole."""
    Recommender(replace(model.model)).save(folder)


def timed(
    work: Callable[[CaseT], ResultT], cases: Sequence[CaseT]
) -> tuple[list[ResultT], dict[str, float]]:
    """Each case's result, and the median and 95th percentile of the milliseconds that one takes."""
    work(cases[0])  # The first call may compile or load something.
    results = []
    milliseconds = []
    for case in track(cases, "requests", len(cases)):
        started = time.perf_counter()
        results.append(work(case))
        milliseconds.append(1000 * (time.perf_counter() - started))
    figures = {
        "median ms": statistics.median(milliseconds),
        "p95 ms": sorted(milliseconds)[len(milliseconds) * 95 // 100],
    }
    return results, figures


def path_figures(verdicts: Iterable[Sequence[bool]]) -> dict[str, float]:
    """From the audit's verdict on each path of each item."""
    by_item = list(verdicts)
    by_path = [is_true for of_item in by_item for is_true in of_item]
    return {
        "with a path": statistics.fmean(bool(of_item) for of_item in by_item),
        "paths": len(by_path),
        "false paths": sum(not is_true for is_true in by_path),
    }


def write_results(results: Results, path: Path) -> str:
    """Writes them as JSON, and returns them as text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=2), encoding="utf-8")

    def shown(value: object) -> str:
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    lines = []
    for name, row in results.items():
        figures = ", ".join(f"{key} {shown(value)}" for key, value in row.items())
        lines.append(f"{name}: {figures}")
    lines.append(f"Wrote {path}")
    return "\n".join(lines)

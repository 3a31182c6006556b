"""Finished stages on disk, so that an interrupted training resumes and a benchmark reuses them."""

import hashlib
import io
import json
import math
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
from safetensors import safe_open

from connectionmind.compiled import Array
from connectionmind.datasets.dataset import Dataset
from connectionmind.evidence.factors import FactorSettings
from connectionmind.evidence.scene import Scene
from connectionmind.graphs.adjacency import Edges
from connectionmind.policies.labels import Example
from connectionmind.progress import log
from connectionmind.stages import Checkpoints
from connectionmind.training.examples import Examples, build_examples
from connectionmind.training.folds import label_folds
from connectionmind.training.settings import Settings

ARRAYS = ("nodes", "roles", "kinds", "levels", "popular", *Edges._fields, "hidden")


def fingerprint(dataset: Dataset, *details: object) -> str:
    """Differs for other data, other details or another release."""
    digest = hashlib.sha256(repr((version("connectionmind"), details)).encode())
    for table in dataset.tables.values():
        buffer = io.BytesIO()
        table.write_csv(buffer)
        digest.update(buffer.getbuffer())
    return digest.hexdigest()[:16]


class Workshop:
    """`folder` belongs to one fingerprint. Without a folder nothing is kept."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder

    def examples(self, dataset: Dataset, settings: Settings, seed: int, deadline: float = math.inf) -> Examples:
        if path := self._finished("examples.safetensors"):
            return _read_examples(path, dataset, seed)
        examples = build_examples(dataset, settings, seed, deadline)
        self._keep("examples.safetensors", lambda path: _write_examples(examples, path))
        return examples

    def part(
        self, name: str, train: Callable[[], tuple[Any, dict[str, Any]]], read: Callable[[Path], Any]
    ) -> tuple[Any, dict[str, Any]]:
        """An optional stage, and its report."""
        if path := self._finished(name):
            return read(path), json.loads((path / "report.json").read_text(encoding="utf-8"))
        stage, report = train()

        def write(path: Path) -> None:
            stage.write_part(path)
            (path / "report.json").write_text(json.dumps(report), encoding="utf-8")

        self._keep(name, write)
        return stage, report

    def policy_stage(self, name: str, checkpoints: Checkpoints, run: Callable[[], None]) -> None:
        """Leaves `checkpoints` and its model as `run` does."""
        if path := self._finished(f"{name}.safetensors"):
            checkpoints.scores = json.loads(_metadata(path)["scores"])
            checkpoints.best = safetensors.torch.load_file(path)
            checkpoints.restore_best()
        else:
            run()
            scores = {"scores": json.dumps(checkpoints.scores)}
            self._keep(f"{name}.safetensors", lambda path: safetensors.torch.save_file(checkpoints.best, path, scores))

    def _finished(self, name: str) -> Path | None:
        if self._folder and (path := self._folder / name).exists():
            log.info("Reusing the finished stage %r", path.stem)
            return path
        return None

    def _keep(self, name: str, write: Callable[[Path], None]) -> None:
        if self._folder:
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                    write(Path(scratch) / name)
                    (Path(scratch) / name).replace(self._folder / name)
            except (OSError, safetensors.SafetensorError) as error:
                log.warning("The stage %r could not be kept for resuming: %s", Path(name).stem, error)


def _metadata(path: Path) -> dict[str, str]:
    with safe_open(path, "numpy") as file:
        return file.metadata()


def _write_examples(examples: Examples, path: Path) -> None:
    every = examples.training + examples.validation
    tensors = {"blend": examples.blend}
    for name in ARRAYS:
        parts = [(vars(e.scene) | e.scene.edges._asdict() | {"hidden": e.hidden})[name] for e in every]
        tensors[name], tensors[f"{name}.ends"] = np.concatenate(parts), np.cumsum([len(part) for part in parts])
    facts = {
        "factors": asdict(examples.factor_settings),
        "training": len(examples.training),
        "folds": [examples.graphs.index(example.graph) for example in every],
    }
    safetensors.numpy.save_file(tensors, path, {"facts": json.dumps(facts)})


def _read_examples(path: Path, dataset: Dataset, seed: int) -> Examples:
    tensors, facts = safetensors.numpy.load_file(path), json.loads(_metadata(path)["facts"])
    # The folds' graphs are quick to build again; it is the scenes that take the time.
    folds = label_folds(dataset, None, seed)
    graphs = [next(folds).graph for _ in range(max(facts["folds"]) + 1)]
    columns: list[list[Array]] = [np.split(tensors[name], tensors[f"{name}.ends"][:-1]) for name in ARRAYS]
    every = [
        Example(graphs[fold], Scene(nodes, roles, kinds, levels, popular, Edges(*edges)), hidden)
        for fold, nodes, roles, kinds, levels, popular, *edges, hidden in zip(facts["folds"], *columns, strict=True)
    ]
    count = facts["training"]
    return Examples(every[:count], every[count:], FactorSettings(**facts["factors"]), tensors["blend"], graphs)

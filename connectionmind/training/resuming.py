"""A phase's weights in the cache, so that a rerun need not train them again."""

import json
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch

from connectionmind.support.cache import Cache
from connectionmind.support.fitting import Checkpoints

LAST_STEP_PREFIX = "last."
"""It marks the weights of a phase's last step, which share a file with those of its best."""


def run_pretraining(
    cache: Cache,
    model: torch.nn.Module,
    curves: dict[str, list[dict[str, float]]],
    run: Callable[[], None],
) -> None:
    """Leaves the model, and its curve among `curves`, as `run` does."""

    def write(_: None, path: Path) -> None:
        curve = json.dumps(curves.get("pretraining", []))
        safetensors.torch.save_model(model, str(path), {"curves": curve})

    def read(path: Path) -> None:
        safetensors.torch.load_model(model, path)
        with safetensors.safe_open(path, "pt") as file:
            curves["pretraining"] = json.loads(file.metadata()["curves"])

    cache.get("pretraining.safetensors", run, write, read)


def run_phase(cache: Cache, name: str, checkpoints: Checkpoints, run: Callable[[], None]) -> None:
    """Leaves `checkpoints` as `run` does, and the model at its last step, even if not its best."""

    def write(_: None, path: Path) -> None:
        last = {LAST_STEP_PREFIX + key: value for key, value in checkpoints.last.items()}
        record = json.dumps([checkpoints.scores, checkpoints.curves])
        safetensors.torch.save_file(checkpoints.best | last, path, {"record": record})

    def read(path: Path) -> None:
        with safetensors.safe_open(path, "pt") as file:
            checkpoints.scores, checkpoints.curves = json.loads(file.metadata()["record"])
        checkpoints.best = {}
        checkpoints.last = {}
        for key, value in safetensors.torch.load_file(path).items():
            if key.startswith(LAST_STEP_PREFIX):
                checkpoints.last[key.removeprefix(LAST_STEP_PREFIX)] = value
            else:
                checkpoints.best[key] = value

    cache.get(f"{name}.safetensors", run, write, read)
    checkpoints.model.load_state_dict(checkpoints.last, strict=False)

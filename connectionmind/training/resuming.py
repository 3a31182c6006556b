"""A phase's weights in the cache, so that a rerun need not train them again."""

import json
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch

from connectionmind.support.cache import Cache
from connectionmind.support.fitting import Checkpoints

LAST = "last."


def run_pretraining(
    cache: Cache, model: torch.nn.Module, curves: dict[str, list], run: Callable[[], None]
) -> None:
    """Leaves the model, and its curve among `curves`, as `run` does."""

    def write(_: None, path: Path) -> None:
        safetensors.torch.save_model(
            model, str(path), {"curves": json.dumps(curves.get("pretraining", []))}
        )

    def read(path: Path) -> None:
        safetensors.torch.load_model(model, path)
        with safetensors.safe_open(path, "pt") as file:
            curves["pretraining"] = json.loads(file.metadata()["curves"])

    cache.get("pretraining.safetensors", run, write, read)


def run_phase(cache: Cache, name: str, checkpoints: Checkpoints, run: Callable[[], None]) -> None:
    """Leaves `checkpoints` as `run` does, and the model at the phase's last step, whichever validation liked best."""

    def write(_: None, path: Path) -> None:
        tensors = checkpoints.best | {LAST + key: value for key, value in checkpoints.last.items()}
        safetensors.torch.save_file(
            tensors, path, {"record": json.dumps([checkpoints.scores, checkpoints.curves])}
        )

    def read(path: Path) -> None:
        with safetensors.safe_open(path, "pt") as file:
            checkpoints.scores, checkpoints.curves = json.loads(file.metadata()["record"])
        tensors = safetensors.torch.load_file(path)
        checkpoints.best = {
            key: value for key, value in tensors.items() if not key.startswith(LAST)
        }
        checkpoints.last = {
            key.removeprefix(LAST): value for key, value in tensors.items() if key.startswith(LAST)
        }

    cache.get(f"{name}.safetensors", run, write, read)
    checkpoints.model.load_state_dict(checkpoints.last, strict=False)

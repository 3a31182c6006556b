"""Where models run, and in which precision."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

import torch

T = TypeVar("T")
LONGEST_WAIT = timedelta(minutes=30)
"""Of one training process for another, as in transformers' trainer."""


def best_device() -> torch.device:
    """This process's GPU where there is one; `accelerate launch` numbers them by LOCAL_RANK."""
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    return torch.device("cpu")


def best_dtype() -> torch.dtype:
    """For a pretrained model. float16 is never chosen: without loss scaling its gradients underflow."""
    return (
        torch.bfloat16
        if torch.cuda.is_available() and torch.cuda.is_bf16_supported()
        else torch.float32
    )


@contextmanager
def rounded_products() -> Iterator[None]:
    """Float32 matrices are multiplied in bfloat16 where the hardware has that, in about half the time."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


def describe_hardware() -> dict[str, str | int]:
    return {
        "device": torch.cuda.get_device_name(best_device()) if torch.cuda.is_available() else "cpu",
        "processes": process_count(),
    }


def process_count() -> int:
    """How many train together, as `accelerate launch` says."""
    return int(os.environ.get("WORLD_SIZE", "1"))


def join_processes() -> None:
    """The trainers would do this only at SFT, and until then each process would go by its own clock."""
    if process_count() > 1:
        from accelerate import PartialState  # type: ignore[import-untyped]

        PartialState(cpu=not torch.cuda.is_available(), timeout=LONGEST_WAIT)


def of_first_process(value: T) -> T:
    shared = [value]
    if torch.distributed.is_initialized():
        torch.distributed.broadcast_object_list(shared, src=0)
    return shared[0]


def agreed(value: float) -> float:
    """The largest `value` among the training processes, so that all of them act alike on a clock or a score."""
    if not torch.distributed.is_initialized():
        return value
    shared = torch.tensor(value, dtype=torch.float64, device=best_device())
    torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX)
    return shared.item()

"""Where models run, and in which precision."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

import torch

T = TypeVar("T")
LONGEST_WAIT = timedelta(minutes=30)
"""How long one training process waits for another, as in transformers' trainer."""


def best_device() -> torch.device:
    """This process's GPU where there is one; `accelerate launch` numbers them by LOCAL_RANK."""
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    return torch.device("cpu")


def best_dtype() -> torch.dtype:
    """For a pretrained model. Never float16, whose gradients underflow without loss scaling."""
    if torch.cuda.is_available() and torch.cuda.is_bf16_supported():
        return torch.bfloat16
    return torch.float32


@contextmanager
def rounded_products() -> Iterator[None]:
    """Multiplies float32 matrices in bfloat16 where the hardware can, in about half the time."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


def describe_hardware() -> dict[str, str | int]:
    device = torch.cuda.get_device_name(best_device()) if torch.cuda.is_available() else "cpu"
    return {"device": device, "processes": process_count()}


def process_count() -> int:
    """How many train together, as `accelerate launch` says."""
    return int(os.environ.get("WORLD_SIZE", "1"))


def join_processes() -> None:
    """Connects the training processes, so that they share one clock from the start.

    The trainers would connect them too, but only at SFT.
    """
    if process_count() > 1:
        from accelerate import PartialState  # type: ignore[import-untyped]

        PartialState(cpu=not torch.cuda.is_available(), timeout=LONGEST_WAIT)


def of_first_process(value: T) -> T:
    shared = [value]
    if torch.distributed.is_initialized():
        torch.distributed.broadcast_object_list(shared, src=0)
    return shared[0]


def agreed(value: float) -> float:
    """The largest `value` among the training processes, so that all act on one clock or score."""
    if not torch.distributed.is_initialized():
        return value
    shared = torch.tensor(value, dtype=torch.float64, device=best_device())
    torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX)
    return shared.item()

"""Where models run, and in which precision."""

import os

import torch


def best_device() -> torch.device:
    """This process's GPU where there is one; `accelerate launch` numbers them by LOCAL_RANK."""
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    return torch.device("cpu")


def best_dtype() -> torch.dtype:
    """For a pretrained model. float16 is never chosen: without loss scaling its gradients underflow."""
    return torch.bfloat16 if torch.cuda.is_available() and torch.cuda.is_bf16_supported() else torch.float32


def describe_hardware() -> dict[str, str | int]:
    processes = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
    return {
        "device": torch.cuda.get_device_name(best_device()) if torch.cuda.is_available() else "cpu",
        "processes": processes,
    }


def agreed(value: float) -> float:
    """The largest `value` among the training processes, so that all of them act alike on a clock or a score."""
    if not torch.distributed.is_initialized():
        return value
    shared = torch.tensor(value, dtype=torch.float64, device=best_device())
    torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX)
    return shared.item()

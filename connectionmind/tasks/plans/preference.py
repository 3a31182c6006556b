"""SC-DPO: prefer the plan that fits this time and place to the one that fits another."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor
from trl import DPOConfig, DPOTrainer

from connectionmind.policies.language_models import pad_right
from connectionmind.policies.trainers import IGNORED, labelled_tokens, run_trainer
from connectionmind.support.fitting import Checkpoints, Phase
from connectionmind.support.progress import log
from connectionmind.tasks.plans.examples import Context
from connectionmind.tasks.plans.library import ToolLibrary
from connectionmind.tasks.plans.rationales import Trace
from connectionmind.tasks.plans.wording import plan_words, thought_words
from connectionmind.training.plan_settings import PlanSettings

if TYPE_CHECKING:
    from connectionmind.tasks.plans.planner import Planner

BETA, WARM_UP = 0.2, 0.03
LEAST_GAP, MOST_GAP = 0.10, 0.20


class Pair(NamedTuple):
    context: Context
    chosen: Trace
    rejected: Trace


def counterfactual_pairs(traces: Sequence[Trace], library: ToolLibrary, seed: int) -> list[Pair]:
    """Two real rows of one group. The second lends its time, place and plan to the first; each pair goes both ways."""
    groups, pairs = defaultdict(list), []
    for number in np.random.default_rng(seed).permutation(len(traces)):
        groups[traces[number].example.group].append(traces[number])
    for group in groups.values():
        for own, other in zip(group[::2], group[1::2], strict=False):
            context = own.example.context
            moved = context | {name: other.example.context.get(name) for name in library.situation}
            if own.example.plan != other.example.plan and any(
                moved[n] != context.get(n) for n in library.situation
            ):
                pairs += [Pair(context, own, other), Pair(moved, other, own)]
    return pairs


def sc_dpo_loss(chosen: Tensor, rejected: Tensor) -> Tensor:
    """From rewards, BETA·(log π - log π_ref): DPO, an anchor on the chosen plan, a band for the gap, and centring."""
    gap = chosen - rejected
    return (
        -torch.nn.functional.logsigmoid(gap)
        + 5 * (-chosen).relu().square()
        + 10 * (LEAST_GAP - gap).relu().square()
        + 2 * (gap - MOST_GAP).relu().square()
        + 3 * ((chosen + rejected) / 2).square()
    ).mean()


class PlainDpoTrainer(DPOTrainer):
    """TRL's loss, on batches that arrive as tokens with their reference scores."""

    def _prepare_dataset(self, dataset: Dataset, *unused: Any) -> Dataset:
        return dataset

    def _precompute_ref_logps(self, dataset: Dataset, *unused: Any) -> Dataset:
        return dataset


class ScDpoTrainer(PlainDpoTrainer):
    def compute_loss(self, model: Any, inputs: dict[str, Tensor], **unused: Any) -> Tensor:
        chosen, rejected = _log_likelihoods(model, inputs).chunk(2)
        return sc_dpo_loss(
            BETA * (chosen - inputs["ref_chosen_logps"]),
            BETA * (rejected - inputs["ref_rejected_logps"]),
        )


def pair_scores(planner: Planner, pairs: Sequence[Pair], batch_size: int = 16) -> Tensor:
    """[pairs, 2] the log-likelihood of the chosen and of the rejected answer."""
    device, scores = planner.model.device, []

    def forward(input_ids: Tensor, labels: Tensor, **unused: Any) -> Any:
        return labelled_tokens(planner.model, input_ids, labels)

    with torch.no_grad():
        for start in range(0, len(pairs), batch_size):
            batch = {
                name: value.to(device)
                for name, value in _batch(planner, pairs[start : start + batch_size]).items()
            }
            scores.append(_log_likelihoods(forward, batch).view(2, -1).T.cpu())
    return torch.cat(scores)


def train_preference(
    planner: Planner,
    pairs: Sequence[Pair],
    settings: PlanSettings,
    seed: int,
    deadline: float = math.inf,
) -> None:
    """One epoch, with the planner as it is now for the reference."""
    log.info("%s on %s counterfactual pairs", settings.preference.upper(), f"{len(pairs):,}")
    batch_size = settings.batch_for(len(pairs))
    reference, steps = pair_scores(planner, pairs, batch_size), math.ceil(len(pairs) / batch_size)

    def collate(rows: list[dict[str, int]]) -> dict[str, Tensor]:
        numbers = [row["pair"] for row in rows]
        scores = {
            "ref_chosen_logps": reference[numbers, 0],
            "ref_rejected_logps": reference[numbers, 1],
        }
        return _batch(planner, [pairs[number] for number in numbers]) | scores

    phase = Phase(
        "preference",
        Checkpoints(planner.model),
        steps=steps,
        learning_rate=settings.learning_rate * settings.preference_rate_share,
        seed=seed,
        checks=0,
        deadline=deadline,
        rate=lambda progress: min((progress + 1 / steps) / WARM_UP, 1),
    )
    run_trainer(
        ScDpoTrainer if settings.preference == "sc-dpo" else PlainDpoTrainer,
        DPOConfig,
        phase,
        planner.language.tokenizer,
        {"per_device_train_batch_size": batch_size, "beta": BETA, "precompute_ref_log_probs": True},
        train_dataset=Dataset.from_dict({"pair": range(len(pairs))}),
        data_collator=collate,
    )


def _batch(planner: Planner, pairs: Sequence[Pair]) -> dict[str, Tensor]:
    """As TRL lays it out: every chosen answer, then every rejected one."""
    language, rows, masks = planner.language, [], []
    for context, trace in [
        *((p.context, p.chosen) for p in pairs),
        *((p.context, p.rejected) for p in pairs),
    ]:
        compressed = len(trace.rationale) * (planner.reasoning == "latent")
        thought = [] if planner.reasoning == "none" else thought_words(trace.rationale, compressed)
        prompt = language.prompt(context)
        answer = language.encode(thought) + language.encode(
            plan_words(trace.example.plan, planner.library), True
        )
        rows.append(np.array(prompt + answer))
        masks.append(np.repeat([0, 1], [len(prompt), len(answer)]))
    attention = pad_right([np.ones(len(row)) for row in rows], 0)
    return {
        "input_ids": pad_right(rows, language.end),
        "attention_mask": attention,
        "completion_mask": pad_right(masks, 0),
    }


def _log_likelihoods(forward: Any, batch: dict[str, Tensor]) -> Tensor:
    labels = batch["input_ids"].masked_fill(batch["completion_mask"] == 0, IGNORED)
    return forward(input_ids=batch["input_ids"], labels=labels, fused_lm_head=True).log_probs.sum(
        dim=1
    )

"""SC-DPO: prefer the plan that fits this time and place to the one that fits another."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor
from transformers import PreTrainedModel
from trl import DPOConfig, DPOTrainer
from trl.trainer.utils import FusedCausalLMOutput

from connectionmind.policies.language_models import pad_right
from connectionmind.policies.trainers import IGNORED, labelled_tokens, run_trainer
from connectionmind.support.fitting import Checkpoints, Phase
from connectionmind.support.progress import log
from connectionmind.tasks.plans.examples import Context
from connectionmind.tasks.plans.library import ToolLibrary
from connectionmind.tasks.plans.rationales import Trace
from connectionmind.tasks.plans.wording import plan_words, thought_words
from connectionmind.tasks.plans.writer import PlanWriter
from connectionmind.training.plan_settings import PlanSettings

BETA = 0.2
"""An answer's reward is r = BETA · (log π - log π_ref)."""
WARM_UP_SHARE = 0.03
LEAST_GAP = 0.10
MOST_GAP = 0.20
"""The chosen answer's reward should lead the rejected one's by between these two."""


class Pair(NamedTuple):
    context: Context
    chosen: Trace
    rejected: Trace


def counterfactual_pairs(traces: Sequence[Trace], library: ToolLibrary, seed: int) -> list[Pair]:
    """Two pairs from every two examples of one group, if they differ in plan and in situation.

    The first example's context prefers its own plan. The same context, moved to the second
    example's time and place, prefers the second's plan.
    """
    groups = defaultdict(list)
    for number in np.random.default_rng(seed).permutation(len(traces)):
        trace = traces[number]
        groups[trace.example.group].append(trace)

    pairs = []
    for group in groups.values():
        for own, other in zip(group[::2], group[1::2], strict=False):
            context = own.example.context
            situation = {name: other.example.context.get(name) for name in library.situation}
            situations_differ = any(value != context.get(name) for name, value in situation.items())
            if situations_differ and own.example.plan != other.example.plan:
                pairs.append(Pair(context, chosen=own, rejected=other))
                pairs.append(Pair(context | situation, chosen=other, rejected=own))
    return pairs


def sc_dpo_loss(chosen: Tensor, rejected: Tensor) -> Tensor:
    """DPO's loss with four penalties, from the [pairs] rewards of each side."""
    gap = chosen - rejected
    dpo = -torch.nn.functional.logsigmoid(gap)
    # DPO alone can widen the gap by making both answers less likely.
    anchor = 5 * (-chosen).relu().square()
    too_narrow = 10 * (LEAST_GAP - gap).relu().square()
    too_wide = 2 * (gap - MOST_GAP).relu().square()
    off_centre = 3 * ((chosen + rejected) / 2).square()
    return (dpo + anchor + too_narrow + too_wide + off_centre).mean()


class PlainDpoTrainer(DPOTrainer):
    """TRL's loss, on batches that arrive as tokens with their reference scores."""

    def _prepare_dataset(self, dataset: Dataset, *unused: object) -> Dataset:
        return dataset

    def _precompute_ref_logps(self, dataset: Dataset, *unused: object) -> Dataset:
        return dataset


class ScDpoTrainer(PlainDpoTrainer):
    def compute_loss(
        self, model: PreTrainedModel, inputs: dict[str, Tensor], **unused: object
    ) -> Tensor:
        chosen, rejected = _log_likelihoods(model, inputs).chunk(2)  # [pairs] each
        chosen_rewards = BETA * (chosen - inputs["ref_chosen_logps"])
        rejected_rewards = BETA * (rejected - inputs["ref_rejected_logps"])
        return sc_dpo_loss(chosen_rewards, rejected_rewards)


def pair_scores(writer: PlanWriter, pairs: Sequence[Pair], batch_size: int = 16) -> Tensor:
    """[pairs, 2] the log-likelihood of the chosen and of the rejected answer."""
    model = _model_of(writer)

    def forward(input_ids: Tensor, labels: Tensor, **unused: object) -> FusedCausalLMOutput:
        return labelled_tokens(model, input_ids, labels)

    scores = []
    with torch.no_grad():
        for start in range(0, len(pairs), batch_size):
            batch = _batch(writer, pairs[start : start + batch_size])
            on_device = {name: value.to(model.device) for name, value in batch.items()}
            likelihoods = _log_likelihoods(forward, on_device)  # [2 · batch]
            scores.append(likelihoods.view(2, -1).T.cpu())  # [batch, 2]
    return torch.cat(scores)


def train_preference(
    writer: PlanWriter,
    pairs: Sequence[Pair],
    settings: PlanSettings,
    seed: int,
    deadline: float = math.inf,
) -> None:
    """Trains for one epoch. The reference, π_ref, is the model as it is before that."""
    log.info("%s on %s counterfactual pairs", settings.preference.upper(), f"{len(pairs):,}")
    batch_size = settings.batch_for(len(pairs))
    steps = math.ceil(len(pairs) / batch_size)
    reference = pair_scores(writer, pairs, batch_size)  # [pairs, 2]

    def collate(rows: list[dict[str, int]]) -> dict[str, Tensor]:
        numbers = [row["pair"] for row in rows]
        batch = _batch(writer, [pairs[number] for number in numbers])
        batch["ref_chosen_logps"] = reference[numbers, 0]
        batch["ref_rejected_logps"] = reference[numbers, 1]
        return batch

    phase = Phase(
        "preference",
        Checkpoints(_model_of(writer)),
        steps=steps,
        learning_rate=settings.learning_rate * settings.preference_rate_share,
        seed=seed,
        checks=0,
        deadline=deadline,
        rate=lambda progress: min((progress + 1 / steps) / WARM_UP_SHARE, 1),
    )
    run_trainer(
        ScDpoTrainer if settings.preference == "sc-dpo" else PlainDpoTrainer,
        DPOConfig,
        phase,
        writer.language.tokenizer,
        {"per_device_train_batch_size": batch_size, "beta": BETA, "precompute_ref_log_probs": True},
        train_dataset=Dataset.from_dict({"pair": range(len(pairs))}),
        data_collator=collate,
    )


def _model_of(writer: PlanWriter) -> PreTrainedModel:
    assert writer.model is not None, "a planner on a vLLM back end cannot be trained or scored"
    return writer.model


def _batch(writer: PlanWriter, pairs: Sequence[Pair]) -> dict[str, Tensor]:
    """[2 · pairs, length] as TRL lays it out: every chosen answer, and then every rejected one."""
    chosen = [(pair.context, pair.chosen) for pair in pairs]
    rejected = [(pair.context, pair.rejected) for pair in pairs]
    sequences = []
    answer_masks = []
    for context, trace in chosen + rejected:
        prompt = writer.language.prompt(context)
        answer = _answer_tokens(writer, trace)
        sequences.append(np.array(prompt + answer))
        answer_masks.append(np.repeat([0, 1], [len(prompt), len(answer)]))
    return {
        "input_ids": pad_right(sequences, writer.language.end),
        "attention_mask": pad_right([np.ones(len(sequence)) for sequence in sequences], 0),
        "completion_mask": pad_right(answer_masks, 0),
    }


def _answer_tokens(writer: PlanWriter, trace: Trace) -> list[int]:
    """The thought and the plan, as the model writes them once PICD is over."""
    if writer.reasoning == "none":
        thought = []
    elif writer.reasoning == "written":
        thought = thought_words(trace.rationale, compressed=0)
    else:
        thought = thought_words(trace.rationale, compressed=len(trace.rationale))
    plan = plan_words(trace.example.plan, writer.library)
    return writer.language.encode(thought) + writer.language.encode(plan, to_be_parsed=True)


def _log_likelihoods(
    forward: Callable[..., FusedCausalLMOutput], batch: dict[str, Tensor]
) -> Tensor:
    """[sequences] Σ log p over the tokens of each answer."""
    tokens = batch["input_ids"]
    labels = tokens.masked_fill(batch["completion_mask"] == 0, IGNORED)
    scored = forward(input_ids=tokens, labels=labels, fused_lm_head=True)
    return scored.log_probs.sum(dim=1)

"""How the policy and the planner drive a TRL trainer. The losses and the loop are TRL's.

For its losses, TRL calls the model with `fused_lm_head=True`, and expects the log-probability of
each labelled token. `run_trainer` sends those calls to a `Scoring` function. That is how draws of
lists and of items can stand in for tokens.
"""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from transformers import (
    PreTrainedModel,
    PreTrainedTokenizerBase,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)
from trl.trainer.utils import FusedCausalLMOutput

from connectionmind.policies.language_models import has_lora, logits_at
from connectionmind.policies.learning import Draws, Forward, LanguagePolicy
from connectionmind.support.fitting import Phase

IGNORED = -100
"""The label of a position that adds nothing to the loss, as transformers has it."""
TRACKERS_FOLDER = "runs"
Scoring = Callable[[Forward, Tensor, Tensor], FusedCausalLMOutput]
"""Takes a model's forward pass, and input ids and labels of [sequences, positions].

It gives the scores that TRL's losses ask for. Each is [sequences, positions - 1], since nothing
predicts the first token.
"""


def labelled_tokens(forward: Forward, input_ids: Tensor, labels: Tensor) -> FusedCausalLMOutput:
    """The `Scoring` of real tokens, which computes logits only where there is a label.

    TRL's own projects every position onto the vocabulary. On a CPU, that is most of a small
    model's step.
    """
    is_labelled = labels != IGNORED
    rows, positions = is_labelled.nonzero().T.cpu().numpy()
    logits = logits_at(forward, input_ids, rows, positions - 1)  # [labels, vocabulary]
    answers = labels[is_labelled]  # [labels]
    log_probabilities = logits.log_softmax(dim=1)  # [labels, vocabulary]

    mask = is_labelled[:, 1:]
    of_answers = log_probabilities.gather(1, answers[:, None])[:, 0]  # [labels]
    entropies = -(log_probabilities.exp() * log_probabilities).sum(dim=1).detach()  # [labels]
    return FusedCausalLMOutput(
        log_probs=_spread(mask, of_answers),
        entropy=_spread(mask, entropies),
        mean_logits=_spread(mask, logits.detach().mean(dim=1)),
        is_top1=_spread(mask, log_probabilities.argmax(dim=1) == answers),
        label_mask=mask,
    )


def draw_scoring(
    policy: LanguagePolicy, turns_of: Callable[[int], Sequence[Draws]], temperature: float
) -> Scoring:
    """The `Scoring` of a policy's draws.

    To TRL a sequence is its own number, and then a token for each draw. `turns_of` takes that
    number to the turns, which hold the real prompts.
    """

    def score(forward: Forward, input_ids: Tensor, labels: Tensor) -> FusedCausalLMOutput:
        turns: list[Draws] = []
        for number in input_ids[:, 0].tolist():
            turns.extend(turns_of(number))
        mask = labels[:, 1:] != IGNORED  # [sequences, draws]
        log_probabilities = _spread(mask, policy.log_probabilities(forward, turns, temperature))

        # TRL only logs the entropy and `is_top1`, so estimates will do. The entropy is the mean of
        # -log p, and a draw with a probability above a half was surely the likeliest.
        return FusedCausalLMOutput(
            log_probs=log_probabilities,
            entropy=-log_probabilities.detach(),
            is_top1=mask & (log_probabilities.exp() > 0.5),
            label_mask=mask,
        )

    return score


def _spread(mask: Tensor, values: Tensor) -> Tensor:
    """In the mask's shape: the values, in order, where it is true, and zeros elsewhere."""
    return values.new_zeros(mask.shape).masked_scatter(mask, values)


def run_trainer(
    trainer_class: type[Trainer],
    config_class: type[TrainingArguments],
    phase: Phase,
    tokenizer: PreTrainedTokenizerBase,
    config: Mapping[str, object],
    scoring: Scoring = labelled_tokens,
    **trainer_options: object,
) -> None:
    """Train the phase's model in place, for as long and at the rate that `phase` says."""
    model = phase.checkpoints.model
    causal_lm = model.get_base_model() if has_lora(model) else model
    forward = _with_scoring(causal_lm.forward, scoring)

    with tempfile.TemporaryDirectory() as scratch:
        trainer = _without_telemetry(trainer_class)(
            model=model,
            args=_training_arguments(config_class, config, phase, model, scratch),
            processing_class=tokenizer,
            optimizers=phase.optimizer(),
            callbacks=[_PhaseCallback(phase)],
            **trainer_options,
        )
        trainer.remove_callback(PrinterCallback)
        causal_lm.forward = forward
        trainer.train()

    # Go back to each class's own `forward`, without ours or accelerate's mixed-precision wrapper.
    for module in model.modules():
        vars(module).pop("forward", None)
    phase.checkpoints.restore_best()


def _with_scoring(plain: Forward, scoring: Scoring) -> Forward:
    @wraps(plain)  # `generate` checks its arguments against the signature
    def forward(**inputs: Any) -> object:
        if inputs.get("fused_lm_head"):
            return scoring(plain, inputs["input_ids"], inputs["labels"])
        return plain(**inputs)

    return forward


def _without_telemetry(trainer_class: type[Trainer]) -> type[Trainer]:
    """TRL reports each trainer to the Hugging Face hub, which training on private logs must not."""
    return type(trainer_class.__name__, (trainer_class,), {"_send_telemetry": lambda self: None})


def _training_arguments(
    config_class: type[TrainingArguments],
    config: Mapping[str, object],
    phase: Phase,
    model: PreTrainedModel,
    scratch: str,
) -> TrainingArguments:
    on_gpu = model.device.type == "cuda"
    # transformers renamed this option in 5.23, and vLLM still needs an older release.
    checkpointing = "activation_checkpointing"
    if not hasattr(config_class, checkpointing):
        checkpointing = "gradient_checkpointing"

    arguments = config_class(
        output_dir=f"{TRACKERS_FOLDER}/{phase.name}" if phase.report_to else scratch,
        max_steps=phase.steps,
        seed=phase.seed,
        use_cpu=not on_gpu,
        # A float32 model is served as such, and must be validated so.
        bf16=on_gpu and model.dtype == torch.bfloat16,
        # LoRA leaves the routers of a mixture of experts frozen, so there is no load to balance.
        router_aux_loss_coef=0.0,
        pad_to_multiple_of=None,
        save_strategy="no",
        logging_steps=phase.logging_steps,
        report_to=list(phase.report_to) or "none",
        run_name=phase.name,
        disable_tqdm=True,
        dataloader_pin_memory=False,
        remove_unused_columns=False,
        ddp_find_unused_parameters=False,
        **{checkpointing: on_gpu and has_lora(model)},
        **config,
    )
    # With several GPUs in sight, the trainer would use nn.DataParallel, which TRL refuses.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments


class _PhaseCallback(TrainerCallback):
    """Lets the phase validate, end the training, and record its curves."""

    def __init__(self, phase: Phase) -> None:
        self.phase = phase

    def on_step_end(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        **unused: object,
    ) -> None:
        control.should_training_stop = self.phase.after_step()
        control.should_log |= control.should_training_stop

    def on_log(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        logs: dict[str, float],
        **unused: object,
    ) -> None:
        values: dict[str, float] = {name: logs[name] for name in ("loss", "reward") if name in logs}
        for key, value in logs.items():
            if key.startswith("rewards/") and key.endswith("/mean"):
                reward_name = key.split("/")[1]
                values[reward_name] = value
        self.phase.record(values)

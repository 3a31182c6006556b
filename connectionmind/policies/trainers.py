"""What the policy and the planner share in driving a TRL trainer. The losses and the loop are TRL's."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor
from transformers import PrinterCallback, TrainerCallback
from trl.trainer.utils import FusedCausalLMOutput

from connectionmind.policies.language_models import has_lora, logits_at
from connectionmind.policies.learning import Draws, LanguagePolicy
from connectionmind.support.fitting import Phase

IGNORED = -100
TRACKERS_FOLDER = "runs"
Scoring = Callable[[Callable[..., Any], Tensor, Tensor], FusedCausalLMOutput]
"""Takes a model's forward pass, input ids and labels, and gives the per-token scores that TRL's losses ask for."""


class _Supervisor(TrainerCallback):
    def __init__(self, phase: Phase) -> None:
        self.phase = phase

    def on_step_end(self, args: Any, state: Any, control: Any, **unused: Any) -> None:
        control.should_training_stop = self.phase.after_step()
        control.should_log |= control.should_training_stop

    def on_log(
        self, args: Any, state: Any, control: Any, logs: dict[str, float], **unused: Any
    ) -> None:
        names = {
            name: name.split("/")[1]
            for name in logs
            if name.startswith("rewards/") and name.endswith("/mean")
        }
        self.phase.record(
            {
                names.get(name, name): logs[name]
                for name in ("loss", "reward", *names)
                if name in logs
            }
        )


def labelled_tokens(
    forward: Callable[..., Any], input_ids: Tensor, labels: Tensor
) -> FusedCausalLMOutput:
    """TRL's own version projects every position onto the vocabulary, which on a CPU is most of a small model's step."""
    is_labelled = labels != IGNORED
    rows, positions = is_labelled.nonzero().T.cpu().numpy()
    logits, answers = logits_at(forward, input_ids, rows, positions - 1), labels[is_labelled]
    scores, spread = logits.log_softmax(dim=1), partial(_spread, is_labelled[:, 1:])
    return FusedCausalLMOutput(
        log_probs=spread(scores.gather(1, answers[:, None])[:, 0]),
        entropy=spread(-(scores.exp() * scores).sum(dim=1).detach()),
        mean_logits=spread(logits.detach().mean(dim=1)),
        is_top1=spread(scores.argmax(dim=1) == answers),
        label_mask=is_labelled[:, 1:],
    )


def draws_forward(
    policy: LanguagePolicy, rounds_of: Callable[[int], Sequence[Draws]], temperature: float
) -> Scoring:
    """To TRL a sequence is its own number, and then a token for each draw. Its prompts are looked up here."""

    def scored(
        forward: Callable[..., Any], input_ids: Tensor, labels: Tensor
    ) -> FusedCausalLMOutput:
        rounds = [each for number in input_ids[:, 0].tolist() for each in rounds_of(number)]
        mask = labels[:, 1:] != IGNORED
        drawn = _spread(mask, policy.log_probabilities(forward, rounds, temperature))
        # TRL only logs these two. The surprise of the draws estimates the entropy, and one above a half was the top.
        return FusedCausalLMOutput(
            log_probs=drawn,
            entropy=-drawn.detach(),
            is_top1=mask & (drawn.exp() > 0.5),
            label_mask=mask,
        )

    return scored


def _spread(mask: Tensor, values: Tensor) -> Tensor:
    return values.new_zeros(mask.shape).masked_scatter(mask, values)


def run_trainer(
    trainer_class: Any,
    config_class: Callable[..., Any],
    phase: Phase,
    tokenizer: Any,
    config: dict[str, Any],
    scoring: Scoring = labelled_tokens,
    **parts: Any,
) -> None:
    """Train the phase's model in place, for as long and at the rate that `phase` says."""
    model: Any = phase.checkpoints.model
    causal_lm = model.get_base_model() if has_lora(model) else model
    plain = causal_lm.forward

    @wraps(plain)  # `generate` checks its arguments against the signature
    def forward(**inputs: Any) -> Any:
        return (
            scoring(plain, inputs["input_ids"], inputs["labels"])
            if inputs.get("fused_lm_head")
            else plain(**inputs)
        )

    on_gpu = model.device.type == "cuda"
    # transformers renamed this option in 5.23, and vLLM still needs an older release.
    checkpointing = f"{'activation' if hasattr(config_class, 'activation_checkpointing') else 'gradient'}_checkpointing"
    # TRL reports every trainer it builds to the Hugging Face hub; training on private logs should not.
    quiet_class = type(
        trainer_class.__name__, (trainer_class,), {"_send_telemetry": lambda self: None}
    )
    with tempfile.TemporaryDirectory() as scratch:
        arguments = config_class(
            output_dir=f"{TRACKERS_FOLDER}/{phase.name}" if phase.report_to else scratch,
            max_steps=phase.steps,
            seed=phase.seed,
            use_cpu=not on_gpu,
            # A float32 model is served as such, and must be validated so.
            bf16=on_gpu and model.dtype == torch.bfloat16,
            # LoRA leaves a mixture's routers frozen, so there is no load to balance.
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
        # With several GPUs in sight, the trainer would wrap the model in nn.DataParallel, which TRL refuses.
        arguments._n_gpu = min(arguments.n_gpu, 1)
        trainer = quiet_class(
            model=model,
            args=arguments,
            processing_class=tokenizer,
            optimizers=phase.optimizer(),
            callbacks=[_Supervisor(phase)],
            **parts,
        )
        trainer.remove_callback(PrinterCallback)
        causal_lm.forward = forward
        trainer.train()
    # Back to each class's own `forward`, without ours and without accelerate's mixed-precision wrapper.
    for module in model.modules():
        vars(module).pop("forward", None)
    phase.checkpoints.restore_best()

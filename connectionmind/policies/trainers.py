"""What the stages of the policy and the planner share in driving a TRL trainer."""

import tempfile
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import PrinterCallback, TrainerCallback
from trl.trainer.utils import FusedCausalLMOutput

from connectionmind.policies.language_models import has_lora
from connectionmind.policies.prompt import Prompt
from connectionmind.policies.torch_backend import logits_for_slots
from connectionmind.stages import Stage

IGNORED = -100


class _Supervisor(TrainerCallback):
    def __init__(self, stage: Stage) -> None:
        self.stage = stage

    def on_step_end(self, args: Any, state: Any, control: Any, **unused: Any) -> None:
        control.should_training_stop = self.stage.after_step()


def labels_only_forward(forward: Callable[..., Any], prompt: Prompt | None) -> Callable[..., FusedCausalLMOutput]:
    """The per-token scores that TRL's losses ask of a model. With a policy's `prompt`, computed as in serving.

    TRL's own version would feed sampled answers back in, and on a CPU it projects every position onto
    the vocabulary, which is two thirds of the compact model's step.
    """

    def scored(input_ids: Tensor, labels: Tensor, fused_lm_head: bool, **unused: Any) -> FusedCausalLMOutput:
        answered = labels != IGNORED
        if prompt:
            is_slot = torch.tensor(prompt.is_slot(input_ids.cpu().numpy()), device=input_ids.device)
            answered, input_ids = answered & is_slot, input_ids.masked_fill(is_slot, prompt.blank)
        episodes, slots = answered.nonzero().T.cpu().numpy()
        logits = logits_for_slots(forward, input_ids, episodes, slots, use_cache=False)
        scores, mask, answers = logits.log_softmax(dim=1), answered[:, 1:], labels[answered]

        def spread(values: Tensor) -> Tensor:
            return values.new_zeros(mask.shape).masked_scatter(mask, values)

        return FusedCausalLMOutput(
            log_probs=spread(scores.gather(1, answers[:, None])[:, 0]),
            entropy=spread(-(scores.exp() * scores).sum(dim=1).detach()),
            mean_logits=spread(logits.detach().mean(dim=1)),
            is_top1=spread(scores.argmax(dim=1) == answers),
            label_mask=mask,
        )

    return lambda **inputs: scored(**inputs) if inputs.get("fused_lm_head") else forward(**inputs)


def run_trainer(
    trainer_class: Any,
    config_class: Callable[..., Any],
    stage: Stage,
    tokenizer: Any,
    config: dict[str, Any],
    prompt: Prompt | None = None,
    **parts: Any,
) -> None:
    """Train the stage's model in place, for as long and at the rate that `stage` says."""
    model: Any = stage.checkpoints.model
    causal_lm = model.get_base_model() if has_lora(model) else model
    forward = labels_only_forward(causal_lm.forward, prompt)
    on_gpu = model.device.type == "cuda"
    # transformers renamed this option in 5.23, and vLLM still needs an older release.
    checkpointing = f"{'activation' if hasattr(config_class, 'activation_checkpointing') else 'gradient'}_checkpointing"
    # TRL reports every trainer it builds to the Hugging Face hub; training on private logs should not.
    quiet_class = type(trainer_class.__name__, (trainer_class,), {"_send_telemetry": lambda self: None})
    with tempfile.TemporaryDirectory() as scratch:
        arguments = config_class(
            output_dir=scratch,
            max_steps=stage.steps,
            seed=stage.seed,
            use_cpu=not on_gpu,
            bf16=on_gpu and torch.cuda.is_bf16_supported(),
            pad_to_multiple_of=None,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
            dataloader_pin_memory=False,
            remove_unused_columns=False,
            ddp_find_unused_parameters=False,
            **{checkpointing: on_gpu and has_lora(model)},
            **config,
        )
        trainer = quiet_class(
            model=model,
            args=arguments,
            processing_class=tokenizer,
            optimizers=stage.optimizer(),
            callbacks=[_Supervisor(stage)],
            **parts,
        )
        trainer.remove_callback(PrinterCallback)
        causal_lm.forward = forward
        trainer.train()
    # Back to each class's own `forward`, without ours and without accelerate's mixed-precision wrapper.
    for module in model.modules():
        vars(module).pop("forward", None)
    stage.finish()

"""How a planner is trained."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from connectionmind.errors import OptionError
from connectionmind.support.validation import validated

Reasoning = Literal["latent", "written", "none"]
Schedule = Literal["calr", "cosine", "constant"]
Preference = Literal["sc-dpo", "dpo", "none"]
STEPS_PER_EPOCH = 250
"""The compact model's batches grow so that an epoch takes about this many steps at most."""


@validated
class PlanSettings:
    """How a planner is trained. These are also the keys of a settings file's `[plans]` table.

    Raises:
        OptionError: A setting is unknown or out of range, `teacher_url` is not an HTTP or HTTPS
            address, or only one of `teacher_url` and `teacher_model` is given.
    """

    model: str = "compact"
    """`"compact"` trains a small model from scratch. Anything else is the Hugging Face id or the
    folder of a causal language model, which is trained through LoRA and needs the `llm` extra."""
    examples: PositiveInt = 8_000
    """At most this many examples are learned from. They are drawn at random."""
    reasoning: Literal["auto", Reasoning] = "auto"
    """What the model writes before a plan: reserved tokens with `"latent"`, a rationale in words
    with `"written"`, or nothing with `"none"`.

    `"auto"` trains with both `"none"` and `"latent"`, and lets held-out examples choose. With a
    teacher, a pretrained model or fewer than 500 examples, it takes `"latent"` without a trial.
    """
    schedule: Schedule = "calr"
    """The course of the learning rate after its warm-up. `"calr"` holds it until nine rationales in
    ten are wholly compressed, and then lets a fifth of it decay by cosine. The trial without
    reasoning that `"auto"` makes always takes `"cosine"`."""
    preference: Preference = "sc-dpo"
    """The loss of the preference training that follows the supervised one. `"none"` skips it."""
    epochs: PositiveInt = 13
    """The number of supervised epochs. With latent reasoning, each compresses more of a
    rationale."""
    batch_size: PositiveInt = 16
    """The number of examples in a step. With many examples the compact model takes more."""
    fewest_steps: NonNegativeInt = 650
    """With few examples, each epoch repeats them until the supervised training has this many
    optimiser steps in all."""
    learning_rate: PositiveFloat = 3e-3
    """The full learning rate of the supervised training."""
    preference_rate_share: PositiveFloat = 0.04
    """The learning rate of the preference training, as a share of `learning_rate`."""
    field_dropout: Annotated[float, Field(ge=0, le=1)] = 0.1
    """The chance that a field is left out of a context in supervised training."""
    lora_rank: PositiveInt = 8
    """The rank of a pretrained model's LoRA adapters."""
    teacher_url: str = ""
    """An OpenAI-compatible endpoint that writes the rationales, and is sent the examples to do so.
    Without one the rationales come from templates."""
    teacher_model: str = ""
    """The name of the model to ask at `teacher_url`."""

    def batch_for(self, examples: int) -> int:
        """Give the batch size for a training set.

        With many examples the compact model takes larger batches than `batch_size`, because a step
        costs it mostly overhead.

        Args:
            examples: The number of examples in the training set.

        Returns:
            The number of examples in each step.
        """
        if self.model != "compact":
            return self.batch_size
        return max(self.batch_size, examples // STEPS_PER_EPOCH)

    def __post_init__(self) -> None:
        if self.teacher_url and not self.teacher_url.startswith(("http://", "https://")):
            raise OptionError("teacher_url must start with http:// or https://")
        if bool(self.teacher_url) != bool(self.teacher_model):
            raise OptionError("a teacher takes both teacher_url and teacher_model")

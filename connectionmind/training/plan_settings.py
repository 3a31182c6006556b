"""How a planner is trained."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from connectionmind.errors import OptionError
from connectionmind.support.validation import validated

Reasoning = Literal["latent", "written", "none"]
Schedule = Literal["calr", "cosine", "constant"]
Preference = Literal["sc-dpo", "dpo", "none"]
STEPS_PER_EPOCH = 250


@validated
class PlanSettings:
    model: str = "compact"
    """Or a causal language model's id or folder, which is trained through LoRA."""
    examples: PositiveInt = 8_000
    reasoning: Literal["auto", Reasoning] = "auto"
    """"auto" trains with none and with latent reasoning, and lets held-out examples choose. A teacher's rationales or
    a pretrained model cost too much for that, and take latent reasoning."""
    schedule: Schedule = "calr"
    preference: Preference = "sc-dpo"
    epochs: PositiveInt = 13
    batch_size: PositiveInt = 16
    fewest_steps: NonNegativeInt = 650
    """With few examples each epoch repeats them, until there are this many steps in all."""
    learning_rate: PositiveFloat = 3e-3
    preference_rate_share: PositiveFloat = 0.04
    """Of `learning_rate`; the ratio of the method's two rates."""
    field_dropout: NonNegativeFloat = 0.1
    lora_rank: PositiveInt = 8
    teacher_url: str = ""
    """An OpenAI-compatible endpoint that writes the rationales. Without one they come from templates."""
    teacher_model: str = ""

    def batch_for(self, examples: int) -> int:
        """With many examples the compact model takes larger batches, because a step costs it mostly overhead."""
        return max(self.batch_size, examples // STEPS_PER_EPOCH if self.model == "compact" else 0)

    def __post_init__(self) -> None:
        if self.teacher_url and not self.teacher_url.startswith(("http://", "https://")):
            raise OptionError("teacher_url must start with http:// or https://")
        if bool(self.teacher_url) != bool(self.teacher_model):
            raise OptionError("a teacher takes both teacher_url and teacher_model")

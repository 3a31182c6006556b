"""How a planner is trained."""

from dataclasses import dataclass
from typing import Literal, get_args

from connectionmind.errors import OptionError, require_positive

Reasoning = Literal["latent", "written", "none"]
Schedule = Literal["calr", "cosine", "constant"]
Preference = Literal["sc-dpo", "dpo", "none"]
STEPS_PER_EPOCH = 250


@dataclass(frozen=True)
class PlanSettings:
    model: str = "compact"
    """Or a causal language model's id or folder, which is trained through LoRA."""
    examples: int = 8_000
    reasoning: Reasoning = "latent"
    schedule: Schedule = "calr"
    preference: Preference = "sc-dpo"
    epochs: int = 13
    batch_size: int = 16
    fewest_steps: int = 650
    """With few examples each epoch repeats them, until there are this many steps in all."""
    learning_rate: float = 3e-3
    preference_rate_share: float = 0.04
    """Of `learning_rate`; the ratio of the method's two rates."""
    field_dropout: float = 0.1
    lora_rank: int = 8
    teacher_url: str = ""
    """An OpenAI-compatible endpoint that writes the rationales. Without one they come from templates."""
    teacher_model: str = ""

    def batch_for(self, examples: int) -> int:
        """With many examples the compact model takes larger batches, because a step costs it mostly overhead."""
        return max(self.batch_size, examples // STEPS_PER_EPOCH if self.model == "compact" else 0)

    def __post_init__(self) -> None:
        require_positive(self, "fewest_steps", "field_dropout")
        for name, choices in (("reasoning", Reasoning), ("schedule", Schedule), ("preference", Preference)):
            if getattr(self, name) not in get_args(choices):
                raise OptionError(f"the setting {name} must be one of {', '.join(get_args(choices))}")
        if self.teacher_url and not self.teacher_url.startswith(("http://", "https://")):
            raise OptionError("teacher_url must start with http:// or https://")
        if bool(self.teacher_url) != bool(self.teacher_model):
            raise OptionError("a teacher takes both teacher_url and teacher_model")

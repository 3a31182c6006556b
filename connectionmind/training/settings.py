"""How much of each stage to run."""

from __future__ import annotations

import tomllib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from connectionmind.context.settings import QuerySettings, ViewingSettings
from connectionmind.errors import OptionError, require_positive
from connectionmind.planning.settings import PlanSettings
from connectionmind.policies.episode import Budget

PRESETS = Path(__file__).with_name("presets")
SECTIONS: dict[str, Any] = {"budget": Budget, "viewing": ViewingSettings, "query": QuerySettings, "plans": PlanSettings}


@dataclass(frozen=True)
class Settings:
    """The defaults suit the compact policy. Counts of examples are upper limits: a small log gives fewer."""

    folds: int = 8
    examples: int = 12_000
    validation_examples: int = 2_000
    fewest_steps: int = 150
    """A small log is repeated until SFT and the student have each had this many steps."""
    budget: Budget = field(default_factory=Budget)
    policy_validation_examples: int = 2_000

    sft_examples: int = 12_000
    sft_epochs: float = 2.0
    sft_learning_rate: float = 3e-3
    sft_batch_size: int = 16
    sft_accumulation: int = 1
    sft_checks: int = 2

    grpo_steps: int = 40
    grpo_learning_rate: float = 1e-4
    grpo_group_size: int = 4
    grpo_groups: int = 16
    grpo_batch_size: int = 16
    grpo_checks: int = 2

    teacher_examples: int = 12_000
    student_epochs: float = 3.0

    lora_rank: int = 8
    titles: bool = True
    """Whether a pretrained policy sees titles and tags."""
    vllm_rollouts: bool = False
    vllm_options: dict[str, Any] = field(default_factory=dict)
    """Passed to `vllm.LLM` for those rollouts."""

    viewing: ViewingSettings = field(default_factory=ViewingSettings)
    query: QuerySettings = field(default_factory=QuerySettings)
    plans: PlanSettings = field(default_factory=PlanSettings)

    def __post_init__(self) -> None:
        require_positive(self, "grpo_steps", "teacher_examples", "fewest_steps")
        if self.grpo_group_size < 2:
            raise OptionError("grpo_group_size must be at least 2: episodes are compared within their group")

    def of_plain_training(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name not in ("viewing", "query", "plans")}

    @classmethod
    def read(cls, source: str | Path) -> Settings:
        """From a TOML file, or a preset by name."""
        presets = {path.stem: path for path in sorted(PRESETS.glob("*.toml"))}
        try:
            values = tomllib.loads(presets.get(str(source), Path(source)).read_text(encoding="utf-8-sig"))
            return cls(**values | {name: section(**values.get(name, {})) for name, section in SECTIONS.items()})
        except FileNotFoundError as error:
            raise OptionError(f"{source}: no such settings file, and not one of {', '.join(presets)}") from error
        except (ValueError, TypeError) as error:
            raise OptionError(f"{source}: {error}") from error

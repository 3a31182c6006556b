"""How far a walk goes, and how much of each phase to run."""

import tomllib
from dataclasses import asdict, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from connectionmind.datasets.schema import Predict
from connectionmind.errors import OptionError
from connectionmind.exploration.rounds import MOST_EXPANSIONS
from connectionmind.support.validation import validated
from connectionmind.training.graph_model_settings import GraphModelSettings
from connectionmind.training.plan_settings import PlanSettings
from connectionmind.training.stage_settings import QuerySettings, ViewingSettings
from connectionmind.training.stages import TASKS

PRESETS = Path(__file__).with_name("presets")
DEFAULT_POLICY = "graph"
EARLIER_DEFAULT_POLICY = "compact"
"""Stored models still have it. Asked of a training, it means the default."""


def is_pretrained(policy: object) -> bool:
    """Whether it names a causal language model's id or folder."""
    return isinstance(policy, str) and policy not in (DEFAULT_POLICY, EARLIER_DEFAULT_POLICY)


@validated
class Settings:
    """The defaults suit the default policy. Counts of examples are upper limits: a small log gives fewer."""

    budget: Annotated[int, Field(ge=1, le=MOST_EXPANSIONS)] = 64
    """The lists that one walk may read."""
    depth: Annotated[int, Field(ge=1, le=3)] | None = None
    """Its rounds. By default two if validation shows that the second pays, and otherwise one."""
    width: Annotated[int, Field(ge=1, le=1000)] = 64
    """The edges read from the head of each list."""
    predict: Predict | None = None

    folds: PositiveInt = 8
    examples: PositiveInt = 36_000
    validation_examples: PositiveInt = 3_000
    policy_validation_examples: PositiveInt = 3_000
    """The first of those, on which a pretrained policy or your own is scored, and the router is set."""
    fewest_steps: NonNegativeInt = 150
    """A small log is repeated until the ranker, SFT and distillation have each had this many steps."""
    ranker_epochs: PositiveFloat = 7.0

    graph_model: GraphModelSettings = field(default_factory=GraphModelSettings)

    sft_examples: PositiveInt = 5_000
    sft_epochs: PositiveFloat = 1.0
    sft_learning_rate: PositiveFloat = 5e-3
    sft_batch_size: PositiveInt = 16
    sft_accumulation: PositiveInt = 1
    sft_checks: PositiveInt = 1

    grpo_steps: NonNegativeInt = 24
    grpo_learning_rate: PositiveFloat = 5e-4
    grpo_group_size: Annotated[int, Field(ge=2)] = 8
    """Walks of one user, which are compared with each other."""
    grpo_groups: PositiveInt = 32
    grpo_batch_size: PositiveInt = 64
    grpo_checks: PositiveInt = 1

    teacher_examples: NonNegativeInt = 2_000
    student_epochs: PositiveFloat = 6.0

    report_to: tuple[str, ...] = ()
    """Trackers for TRL, such as "tensorboard" or "wandb"."""
    transcripts: str = ""
    """A folder in which to write SFT's examples and GRPO's rollouts as JSON Lines."""

    lora_rank: PositiveInt = 8
    titles: bool = True
    """Whether a pretrained policy sees titles and tags."""
    last_turn: bool = True
    """Whether it is asked once more after its last read, and may then put items forward."""
    vllm_rollouts: bool = False
    vllm_options: dict[str, Any] = field(default_factory=dict)
    """Passed to `vllm.LLM` for those rollouts."""

    viewing: ViewingSettings = field(default_factory=ViewingSettings)
    query: QuerySettings = field(default_factory=QuerySettings)
    plans: PlanSettings = field(default_factory=PlanSettings)

    def of_plain_training(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name not in TASKS}

    @classmethod
    def of(cls, given: "Settings | str | Path | None", policy: object) -> "Settings":
        """As given, or read from a file or preset, or those that suit the policy."""
        source = given or ("small-llm" if is_pretrained(policy) else cls())
        return source if isinstance(source, Settings) else cls.read(source)

    @classmethod
    def read(cls, source: str | Path) -> "Settings":
        """From a TOML file, or a preset by name."""
        presets = {path.stem: path for path in sorted(PRESETS.glob("*.toml"))}
        try:
            values = tomllib.loads(
                presets.get(str(source), Path(source)).read_text(encoding="utf-8-sig")
            )
            if isinstance(values.get("budget"), dict):
                raise OptionError(
                    "the budget is one number of expansions, as in budget = 32, and not a table"
                )
            return cls(**values)
        except FileNotFoundError as error:
            raise OptionError(
                f"{source}: no such settings file, and not one of {', '.join(presets)}"
            ) from error
        except ValueError as error:
            raise OptionError(f"{source}: {error}") from error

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
"""Stored models may still have this policy. A training that is asked for it takes the default."""


def is_pretrained(policy: object) -> bool:
    """Whether it names a causal language model's id or folder."""
    return isinstance(policy, str) and policy not in (DEFAULT_POLICY, EARLIER_DEFAULT_POLICY)


@validated
class Settings:
    """How far a walk goes, and how much of each phase of training to run.

    The defaults suit the default policy. Counts of examples are upper limits, and a small log
    gives fewer. A settings file has the same names as its keys.

    Raises:
        OptionError: A setting is unknown, of the wrong type, or out of range.
    """

    budget: Annotated[int, Field(ge=1, le=MOST_EXPANSIONS)] = 64
    """The number of lists that one walk may read."""
    depth: Annotated[int, Field(ge=1, le=3)] | None = None
    """The rounds of a walk, from 1 to 3.

    By default there are two if validation shows that the second pays, and otherwise one.
    """
    width: Annotated[int, Field(ge=1, le=1000)] = 64
    """The number of edges that are read from the head of each list, up to 1,000."""
    predict: Predict | None = None
    """Which interactions are hidden as labels.

    `"later"` hides what came after a cutoff in time, `"next"` each user's last item, `"rest"` the
    last fifth of each history, and `"any"` a random fifth of it. Data from a split brings its own
    default. Otherwise that is `"later"` with dates, `"next"` with positions, and `"any"` without
    an order.
    """

    folds: PositiveInt = 8
    """The most label folds that are made. Each hides another part of the log."""
    examples: PositiveInt = 36_000
    """The most training examples. An example is one user in one fold."""
    validation_examples: PositiveInt = 3_000
    """The most validation examples. Their users give no training examples."""
    policy_validation_examples: PositiveInt = 3_000
    """How many of those score a pretrained policy or your own, and decide the routing."""
    fewest_steps: NonNegativeInt = 150
    """A small log is repeated until the ranker, SFT and distillation each take this many steps."""
    ranker_epochs: PositiveFloat = 7.0
    """The passes that the ranker makes over its walks."""

    graph_model: GraphModelSettings = field(default_factory=GraphModelSettings)
    """The size of the graph language model, and the length of its pretraining."""

    sft_examples: PositiveInt = 5_000
    """The most examples whose walks are used for supervised fine-tuning (SFT)."""
    sft_epochs: PositiveFloat = 1.0
    """The passes that SFT makes over the rounds of those walks."""
    sft_learning_rate: PositiveFloat = 5e-3
    """The learning rate of SFT, before its warm-up and decay are applied."""
    sft_batch_size: PositiveInt = 16
    """The number of rounds in one batch of SFT, in each process."""
    sft_accumulation: PositiveInt = 1
    """The number of batches whose gradients make one step of SFT."""
    sft_checks: PositiveInt = 1
    """How many times SFT is validated, at even intervals. The best checkpoint is kept."""

    grpo_steps: NonNegativeInt = 24
    """The steps of GRPO, the reinforcement learning that follows SFT. Zero skips it."""
    grpo_learning_rate: PositiveFloat = 5e-4
    """The learning rate of GRPO, before its warm-up and decay are applied."""
    grpo_group_size: Annotated[int, Field(ge=2)] = 8
    """The number of walks of one user that are sampled and compared with each other."""
    grpo_groups: PositiveInt = 32
    """The number of such groups in one step of GRPO, in each process."""
    grpo_batch_size: PositiveInt = 64
    """The most walks that GRPO passes through the model at once. A smaller batch saves memory."""
    keep_grpo: bool = False
    """Whether the policy is kept as GRPO left it, with its own choice of lists, even if that lowers
    its NDCG on validation. Set it for a reward that gives up accuracy for something else."""
    grpo_checks: PositiveInt = 1
    """How many times GRPO is validated, at even intervals. The best checkpoint is kept."""

    teacher_examples: NonNegativeInt = 2_000
    """The most examples that the policy walks for the student to imitate."""
    student_epochs: PositiveFloat = 6.0
    """The passes that the student's head makes over those walks."""

    report_to: tuple[str, ...] = ()
    """The trackers that TRL reports to, such as `"tensorboard"` or `"wandb"`."""
    transcripts: str = ""
    """A folder in which to write SFT's examples and GRPO's rollouts as JSON Lines."""

    lora_rank: PositiveInt = 8
    """The rank of the LoRA adapter through which a pretrained policy is trained."""
    titles: bool = True
    """Whether a pretrained policy sees titles and tags."""
    last_turn: bool = True
    """Whether a pretrained policy gets a turn after its last read, to put items forward."""
    vllm_rollouts: bool = False
    """Whether vLLM samples the walks of GRPO. This needs a pretrained policy."""
    vllm_options: dict[str, Any] = field(default_factory=dict)
    """The keyword arguments that are passed to `vllm.LLM` for those rollouts."""

    viewing: ViewingSettings = field(default_factory=ViewingSettings)
    """The settings of the optional stage that ranks for a viewed item."""
    query: QuerySettings = field(default_factory=QuerySettings)
    """The settings of the optional stage that ranks for a query."""
    plans: PlanSettings = field(default_factory=PlanSettings)
    """The settings of the optional stage that plans a day."""

    def of_plain_training(self) -> dict[str, Any]:
        """Give the settings without those of the optional stages.

        Returns:
            A dictionary of every setting but `viewing`, `query` and `plans`.
        """
        return {name: value for name, value in asdict(self).items() if name not in TASKS}

    @classmethod
    def of(cls, given: "Settings | str | Path | None", policy: object) -> "Settings":
        """Turn the `settings` argument of a training into settings.

        Args:
            given: Settings, the path of a TOML file, the name of a preset, or `None`.
            policy: The policy that is to be trained. It matters only if nothing is given.

        Returns:
            The settings that were given or named. Without any, they are the preset `small-llm`
                for a pretrained policy, and the defaults for any other.

        Raises:
            OptionError: The file or preset does not exist, or its settings are not valid.
        """
        if isinstance(given, Settings):
            return given
        if given:
            return cls.read(given)
        return cls.read("small-llm") if is_pretrained(policy) else cls()

    @classmethod
    def read(cls, source: str | Path) -> "Settings":
        """Read settings from a TOML file or a preset.

        Args:
            source: The path of a TOML file, or the name of a preset such as `"small-llm"`.

        Returns:
            The defaults, with whatever the file sets in their place.

        Raises:
            OptionError: There is no such file or preset, the file is not TOML, or a setting in
                it is unknown, of the wrong type, or out of range.
        """
        presets = {path.stem: path for path in sorted(PRESETS.glob("*.toml"))}
        try:
            path = presets.get(str(source), Path(source))
            values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            if isinstance(values.get("budget"), dict):
                raise OptionError(
                    "the budget is one number of expansions, as in budget = 32, and not a table"
                )
            return cls(**values)
        except (FileNotFoundError, IsADirectoryError) as error:
            raise OptionError(
                f"{source}: no such settings file, and not one of {', '.join(presets)}"
            ) from error
        except ValueError as error:
            raise OptionError(f"{source}: {error}") from error

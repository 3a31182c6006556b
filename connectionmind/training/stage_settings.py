"""How much of the two context stages to run. Counts of cases are upper limits."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from connectionmind.support.validation import validated

Addition = Literal[
    "trigger layer", "trigger attention", "trigger gate", "category histories", "VAE"
]
Injection = Literal["gate", "input", "output", "none"]


@validated
class ViewingSettings:
    additions: tuple[Addition, ...] = ("trigger layer", "trigger attention")
    """CIDM's ways of bringing in the viewed item. Validation sees no gain from the others."""
    recall_cases: PositiveInt = 200_000
    recall_epochs: PositiveFloat = 6.0
    ranking_cases: PositiveInt = 30_000
    ranking_epochs: PositiveFloat = 2.5
    validation_cases: PositiveInt = 4_000
    fewest_steps: NonNegativeInt = 100
    """A small log is repeated until each network has had this many steps."""


@validated
class QuerySettings:
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A sentence-transformers model, by its Hugging Face id or folder."""
    markers: bool = False
    """Pool at a marker token for query or item, and not as the encoder was trained to."""
    encoder_steps: NonNegativeInt | None = None
    """By default 200 on real searches or users' tags, and none where the log only stands in for those."""
    injection: Injection = "input"
    """Where the semantic features enter the ranker."""
    encoder_learning_rate: PositiveFloat = 1e-3
    ranking_cases: PositiveInt = 20_000
    ranking_epochs: PositiveFloat = 20.0
    fewest_steps: NonNegativeInt = 100

"""How much of the two context stages to run. Counts of cases are upper limits."""

from dataclasses import dataclass

from connectionmind.errors import require_positive


@dataclass(frozen=True)
class ViewingSettings:
    recall_cases: int = 200_000
    recall_epochs: float = 6.0
    ranking_cases: int = 30_000
    ranking_epochs: float = 2.5
    validation_cases: int = 4_000
    fewest_steps: int = 100
    """A small log is repeated until each network has had this many steps."""

    def __post_init__(self) -> None:
        require_positive(self, "fewest_steps")


@dataclass(frozen=True)
class QuerySettings:
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A sentence-transformers model, by its Hugging Face id or folder."""
    markers: bool = False
    """Pool at a marker token for query or item, and not as the encoder was trained to."""
    encoder_steps: int = 200
    encoder_learning_rate: float = 1e-3
    ranking_cases: int = 20_000
    ranking_epochs: float = 8.0
    fewest_steps: int = 100

    def __post_init__(self) -> None:
        require_positive(self, "fewest_steps")

"""How much of the two context stages to run. Counts of cases are upper limits."""

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from connectionmind.validation import validated


@validated
class ViewingSettings:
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
    encoder_steps: PositiveInt = 200
    encoder_learning_rate: PositiveFloat = 1e-3
    ranking_cases: PositiveInt = 20_000
    ranking_epochs: PositiveFloat = 8.0
    fewest_steps: NonNegativeInt = 100

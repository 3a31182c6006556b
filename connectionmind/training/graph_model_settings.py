"""How large the graph language model is, and how long it is pretrained."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from connectionmind.exploration.start import HISTORY
from connectionmind.support.validation import validated


@validated
class GraphModelSettings:
    width: Annotated[int, Field(ge=16, multiple_of=16)] | None = None
    """Of its vectors. By default 128 where the average item has 100 likes, and otherwise 64."""
    layers: PositiveInt = 2
    window: Annotated[int, Field(ge=1, le=int(HISTORY))] = 64
    """How many of a user's latest items it reads."""
    words: PositiveInt = 50_000
    """At most. An item that is no word of its own is still spelt by its labels and its title."""
    epochs: NonNegativeFloat | None = None
    """By default 20 where the average item has 100 likes, and otherwise 12."""
    predictions: PositiveInt = 20_000_000
    """Pretraining ends after so many, or after `epochs`. A log without an order gets a tenth of them."""
    batch_size: PositiveInt = 1024
    """The predictions of one step."""
    learning_rate: PositiveFloat = 1e-2

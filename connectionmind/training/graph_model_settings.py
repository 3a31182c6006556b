"""How large the graph language model is, and how long it is pretrained."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from connectionmind.exploration.start import HISTORY
from connectionmind.support.validation import validated


@validated
class GraphModelSettings:
    """The size of the graph language model, and the length of its pretraining.

    Pass it as `Settings(graph_model=...)`. In a settings file it is the table `[graph_model]`.

    Raises:
        OptionError: A setting is unknown, of the wrong type, or out of range.
    """

    width: Annotated[int, Field(ge=16, multiple_of=16)] | None = None
    """The length of the model's vectors, which must be a multiple of 16.

    By default it is 128 where the average liked item has 100 likes or more, and otherwise 64.
    """
    layers: PositiveInt = 2
    """The number of transformer layers."""
    window: Annotated[int, Field(ge=1, le=int(HISTORY))] = 64
    """How many of a user's latest items the model reads, up to 128."""
    words: PositiveInt = 50_000
    """The largest size of the vocabulary.

    An item that has no word of its own is still represented by its labels and its title.
    """
    epochs: NonNegativeFloat | None = None
    """The passes that pretraining makes over the likes. Zero skips pretraining.

    By default they are 20 where the average liked item has 100 likes or more, and otherwise 12.
    """
    predictions: PositiveInt = 20_000_000
    """Pretraining ends after this many predictions, if `epochs` has not ended it sooner.

    With `predict="any"`, as for a log without an order, it ends after a tenth of them.
    """
    batch_size: PositiveInt = 1024
    """About how many predictions make one step of pretraining."""
    learning_rate: PositiveFloat = 1e-2
    """The highest learning rate of pretraining, which holds from the warm-up until half way."""

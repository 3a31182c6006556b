"""The settings of the viewing stage and of the query stage."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from connectionmind.support.validation import validated

Addition = Literal[
    "trigger layer", "trigger attention", "trigger gate", "category histories", "VAE"
]
Injection = Literal["gate", "input", "output", "none"]


@validated
class ViewingSettings:
    """How to train the stage that ranks what a user chooses after a viewed item.

    Give it as `Settings(viewing=...)`, or as the `[viewing]` table of a settings file. The stage
    has three networks: CIDM recalls candidates, three towers pre-rank them, and DTIN ranks them.
    A *case* is two consecutive interactions of one user, close in time and with different items.

    Raises:
        OptionError: A setting is unknown, or its value is not allowed.
    """

    additions: tuple[Addition, ...] = ("trigger layer", "trigger attention")
    """The ways in which the recall network reads the viewed item, which is called the trigger.

    - `"trigger layer"` fuses it with the user's long-term and short-term interests.
    - `"trigger attention"` makes it the query of the attention over the history.
    - `"trigger gate"` lets it into the LSTM through a second input gate.
    - `"category histories"` adds the parts of the history that share its categories.
    - `"VAE"` adds a variational autoencoder whose prior is centred on it.

    With none of them, the recall network never sees the viewed item.
    """
    recall_cases: PositiveInt = 200_000
    """The most cases that the recall and pre-rank networks sample for a phase of training."""
    recall_epochs: PositiveFloat = 6.0
    """The passes that those two networks make over their cases.

    Each then makes two more passes over the latest cases.
    """
    ranking_cases: PositiveInt = 30_000
    """About how many cases the ranker is given at most.

    It learns from those whose next item is among the candidates.
    """
    ranking_epochs: PositiveFloat = 2.5
    """The passes that the ranker makes over its cases."""
    validation_cases: PositiveInt = 4_000
    """The most cases that choose each network's checkpoint. They are from the end of the log."""
    fewest_steps: NonNegativeInt = 100
    """A small log is repeated until each network has had this many steps, if time allows."""


@validated
class QuerySettings:
    """How to train the stage that ranks items for a typed query.

    Give it as `Settings(query=...)`, or as the `[query]` table of a settings file. The stage has
    an encoder, which turns queries and items into vectors, and a ranker.

    Raises:
        OptionError: A setting is unknown, or its value is not allowed.
    """

    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A sentence-transformers model, by its Hugging Face id or its folder.

    The default knows English. Name a multilingual model for other languages.
    """
    markers: bool = False
    """Whether tuning adds a marker token for queries and one for items, and pools at that token.

    Otherwise the encoder pools as it was pretrained to.
    """
    encoder_steps: NonNegativeInt | None = None
    """The steps for which the encoder is tuned. With 0 it is not tuned.

    By default there are 200 if the data has searches or users' own tags, and otherwise none.
    The untuned encoder is kept if it validates better than the tuned one.
    """
    injection: Injection = "input"
    """Where the semantic features, such as an item's cosine with the query, enter the ranker.

    - `"input"` puts them beside the other features.
    - `"gate"` lets them scale each hidden layer, as in PEPNet.
    - `"output"` gives them to the last layer.
    - `"none"` leaves them out.
    """
    encoder_learning_rate: PositiveFloat = 1e-3
    """The peak learning rate of the encoder's tuning."""
    ranking_cases: PositiveInt = 20_000
    """About how many hidden searches are sampled to train and validate the ranker, at most."""
    ranking_epochs: PositiveFloat = 20.0
    """The passes that the ranker makes over its training searches."""
    fewest_steps: NonNegativeInt = 100
    """A small log is repeated until the ranker has had this many steps, if time allows."""

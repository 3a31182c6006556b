"""What an interaction means, whether it is a row of a file or was posted.

A row has a strength. Above zero it is a liking, zero is merely seen, below zero is a return, and
DISLIKE outweighs everything. A user's rows for one item add up, so their order never matters. A
neutral row has no strength.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import overload

import polars as pl

from connectionmind.datasets.kinds import COMMON_KINDS, DISLIKES, RETURN_KINDS
from connectionmind.datasets.ratings import Scale
from connectionmind.datasets.schema import ReadOptions, plain_name
from connectionmind.errors import DataError

DISLIKE = -math.inf
ROUNDING_TOLERANCE = 1e-6
"""A return of 0.3 leaves nothing of 0.1 + 0.2, whatever floating point makes of that sum."""
ROWS_REMEMBERED = 1000
KINDS_NAMED = 10
YES_WORDS = ("true", "yes", "like", "liked", "positive", "up", "upvote", "thumbs_up")
NO_WORDS = ("false", "no", "negative", "down", *DISLIKES)
VERDICT_WORDS = dict.fromkeys(YES_WORDS, "1") | dict.fromkeys(NO_WORDS, "0")
"""The rating that each word stands for, in a column of ratings."""

Row = tuple[float, float | None, str | None]
"""The weight, rating and kind of an interaction."""


@dataclass(frozen=True)
class Meanings:
    """What a log's kinds, ratings and times mean.

    They are settled when the log is read and are stored with it, so that further rows are read in
    the same way.
    """

    kinds: dict[str, float | None] = field(default_factory=dict)
    """The factor of each kind that the log has or that an option named. `None` is neutral.

    A common kind that is not here has its common meaning.
    """
    min_rating: float | None = None
    """The lowest rating that is a liking, or `None` if the log has no ratings."""
    unrated: tuple[float, ...] = ()
    """The ratings that stand for "not rated"."""
    is_utc: bool = False
    """Whether the times came with a zone or as epochs. If not, they are those of a local clock."""

    @classmethod
    def of(
        cls, kinds: Iterable[str], factors: Mapping[str, float | None], scale: Scale
    ) -> Meanings:
        """The meanings for a log that has these `kinds`. `factors` are those of the options."""
        named = {plain_name(kind): factor for kind, factor in factors.items()}
        known = COMMON_KINDS | named
        spellings = {plain_name(kind): kind for kind in kinds}
        unknown = sorted(spelling for kind, spelling in spellings.items() if kind not in known)
        if unknown and len(spellings) > 1:
            listed = " or ".join(map(repr, unknown[:KINDS_NAMED]))
            raise DataError(
                f"cannot tell what the kind {listed} means; "
                f"give --kind '{unknown[0]}=1' for a liking, 0 for seen, -1 for a dislike "
                "or neutral for nothing, or --column kind= if this column is not the kind of event"
            )
        # An unknown kind that is the log's only one is a liking.
        present = {kind: known.get(kind, 1.0) for kind in sorted(spellings)}
        return cls(present | named, scale.min_rating, scale.unrated)

    def knows(self, kind: str) -> bool:
        return plain_name(kind) in self.kinds or plain_name(kind) in COMMON_KINDS

    def strengths(self, rows: pl.DataFrame) -> pl.Series:
        """The strength of each row, from its weight, rating and known kind. Any may be null."""
        known = COMMON_KINDS | self.kinds
        plain_kinds = {kind: plain_name(kind) for kind in rows["kind"].drop_nulls().unique()}
        kinds = pl.Series(list(plain_kinds), dtype=pl.String)
        factors = pl.Series([known[plain] for plain in plain_kinds.values()], dtype=pl.Float64)
        returns = [kind for kind, plain in plain_kinds.items() if plain in RETURN_KINDS]

        weight = pl.col("weight").fill_null(1.0)
        factor = pl.col("kind").replace_strict(kinds, factors, default=1.0)
        amount = (weight * factor).abs()
        is_rated = ~pl.col("rating").is_in(list(map(float, self.unrated)))
        is_rated_low = is_rated & (pl.col("rating") < pl.lit(self.min_rating, pl.Float64))
        is_rejected = (factor < 0) & ~pl.col("kind").is_in(returns)
        is_return = (weight < 0) | (factor < 0)
        strength = (
            pl.when(factor.is_null())
            .then(None)
            .when(is_rated_low | is_rejected)
            .then(DISLIKE)
            .when(is_return)
            .then(-amount)
            .otherwise(amount)
        )
        return rows.select(strength=strength).to_series()

    def strengths_of_rows(self, rows: Sequence[Row]) -> list[float | None]:
        schema = {"weight": pl.Float64, "rating": pl.Float64, "kind": pl.String}
        return self.strengths(pl.DataFrame(rows, schema, orient="row")).to_list()

    def strength_of_one(
        self, weight: float, rating: float | None, kind: str | None
    ) -> float | None:
        """Results are remembered, as polars takes as long for one row as the rest of a post."""
        row = (weight, rating, kind)
        if row in self._remembered:
            return self._remembered[row]
        (strength,) = self.strengths_of_rows([row])
        if len(self._remembered) < ROWS_REMEMBERED:
            self._remembered[row] = strength
        return strength

    @cached_property
    def _remembered(self) -> dict[Row, float | None]:
        return {}

    def completing(self, options: ReadOptions) -> ReadOptions:
        """`options`, with what they leave open filled in from these meanings."""
        kinds = self.kinds | dict(options.kinds)
        min_rating = self.min_rating if options.min_rating is None else options.min_rating
        unrated = options.unrated
        if unrated is None and self.min_rating is not None:
            unrated = self.unrated
        return replace(options, kinds=kinds, min_rating=min_rating, unrated=unrated)

    def over(self, earlier: Meanings) -> Meanings:
        """These meanings, with what they leave open filled in from the `earlier` ones."""
        scale = earlier if self.min_rating is None else self
        earlier_kinds = {plain_name(kind): factor for kind, factor in earlier.kinds.items()}
        is_utc = self.is_utc or earlier.is_utc
        return Meanings(earlier_kinds | self.kinds, scale.min_rating, scale.unrated, is_utc)


@overload
def is_still_liked(gained: float, lost: float) -> bool: ...
@overload
def is_still_liked(gained: pl.Expr, lost: pl.Expr) -> pl.Expr: ...
def is_still_liked(gained: float | pl.Expr, lost: float | pl.Expr) -> bool | pl.Expr:
    """Whether any of a user's liking for an item is left after their returns and dislikes.

    `gained` is the sum of the strengths above zero, and `lost` is minus the sum of those below.
    """
    return gained > lost * (1 + ROUNDING_TOLERANCE)


def is_liked() -> pl.Expr:
    """Aggregates one user's rows for one item into whether they like it."""
    strength = pl.col("strength")
    gained = strength.clip(lower_bound=0).sum()
    lost = -strength.clip(upper_bound=0).sum()
    return is_still_liked(gained, lost)

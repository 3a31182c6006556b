"""What an interaction means, whether it is a row of a file or was posted.

A row has a strength. Above zero it is a liking, zero is merely seen, below zero is a return, and DISLIKE outweighs
everything. A user's rows for one item add up, so their order never matters. A neutral row has no strength.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from connectionmind.datasets.kinds import COMMON_KINDS, DISLIKES, RETURN_KINDS
from connectionmind.datasets.ratings import Scale
from connectionmind.datasets.schema import ReadOptions, plain_name
from connectionmind.errors import DataError

DISLIKE = -math.inf
ROUNDING = 1e-6
"""A return of 0.3 leaves nothing of 0.1 + 0.2, whatever floating point makes of that sum."""
ROWS_REMEMBERED = 1000
KINDS_NAMED = 10
VERDICT_WORDS = dict.fromkeys(
    ["true", "yes", "like", "liked", "positive", "up", "upvote", "thumbs_up"], "1"
)
VERDICT_WORDS |= dict.fromkeys(["false", "no", "negative", "down", *DISLIKES], "0")


@dataclass(frozen=True)
class Meanings:
    """Settled when a log is read, and stored with it, so that further rows are read alike."""

    kinds: dict[str, float | None] = field(default_factory=dict)
    """The factor of each kind that the log has or an option named. Others mean what they commonly do."""
    min_rating: float | None = None
    """The lowest rating that is a liking; None if the log has no ratings."""
    unrated: tuple[float, ...] = ()
    is_utc: bool = False
    """Whether the times were given with a zone or as epochs. Otherwise they are what some local clock showed."""

    @classmethod
    def of(
        cls, kinds: Iterable[str], factors: Mapping[str, float | None], scale: Scale
    ) -> Meanings:
        """For a log that has these `kinds`. `factors` are those that the options give."""
        named = {plain_name(kind): factor for kind, factor in factors.items()}
        known = COMMON_KINDS | named
        spellings = {plain_name(kind): kind for kind in kinds}
        unknown = sorted(spelling for kind, spelling in spellings.items() if kind not in known)
        if unknown and len(spellings) > 1:
            raise DataError(
                f"cannot tell what the kind {' or '.join(map(repr, unknown[:KINDS_NAMED]))} means; "
                f"give --kind '{unknown[0]}=1' for a liking, 0 for seen, -1 for a dislike or neutral for nothing, "
                "or --column kind= if this column is not the kind of event"
            )
        # A log of one kind is a log of likings, whatever they are called.
        present = {kind: known.get(kind, 1.0) for kind in sorted(spellings)}
        return cls(present | named, scale.min_rating, scale.unrated)

    def knows(self, kind: str) -> bool:
        return plain_name(kind) in self.kinds or plain_name(kind) in COMMON_KINDS

    def strengths(self, rows: pl.DataFrame) -> pl.Series:
        """Of rows with a weight, a rating and a known kind, any of which may be null."""
        known = COMMON_KINDS | self.kinds
        kinds = {kind: plain_name(kind) for kind in rows["kind"].drop_nulls().unique()}
        factors = pl.Series([known[plain] for plain in kinds.values()], dtype=pl.Float64)
        returns = [kind for kind, plain in kinds.items() if plain in RETURN_KINDS]

        weight = pl.col("weight").fill_null(1.0)
        factor = pl.col("kind").replace_strict(
            pl.Series(list(kinds), dtype=pl.String), factors, default=1.0
        )
        amount = (weight * factor).abs()
        is_rated = ~pl.col("rating").is_in(list(map(float, self.unrated)))
        is_rated_low = is_rated & (pl.col("rating") < pl.lit(self.min_rating, pl.Float64))
        is_rejected = (factor < 0) & ~pl.col("kind").is_in(returns)
        strength = (
            pl.when(factor.is_null())
            .then(None)
            .when(is_rated_low | is_rejected)
            .then(DISLIKE)
            .when((weight < 0) | (factor < 0))
            .then(-amount)
            .otherwise(amount)
        )
        return rows.select(strength=strength).to_series()

    def strengths_of_rows(
        self, rows: Sequence[tuple[float, float | None, str | None]]
    ) -> list[float | None]:
        schema = {"weight": pl.Float64, "rating": pl.Float64, "kind": pl.String}
        return self.strengths(pl.DataFrame(rows, schema, orient="row")).to_list()

    def strength_of_one(
        self, weight: float, rating: float | None, kind: str | None
    ) -> float | None:
        """Remembered, because for one row polars takes as long as all the rest of a post."""
        row = weight, rating, kind
        if row in self._remembered:
            return self._remembered[row]
        (strength,) = self.strengths_of_rows([row])
        if len(self._remembered) < ROWS_REMEMBERED:
            self._remembered[row] = strength
        return strength

    @cached_property
    def _remembered(self) -> dict[tuple, float | None]:
        return {}

    def completing(self, options: ReadOptions) -> ReadOptions:
        """`options`, with what they leave open filled in from here."""
        has_scale = self.min_rating is not None
        return replace(
            options,
            kinds=self.kinds | dict(options.kinds),
            min_rating=self.min_rating if options.min_rating is None else options.min_rating,
            unrated=self.unrated if options.unrated is None and has_scale else options.unrated,
        )

    def over(self, earlier: Meanings) -> Meanings:
        """These, with what only the `earlier` ones settle."""
        scale = earlier if self.min_rating is None else self
        kinds = {plain_name(kind): factor for kind, factor in earlier.kinds.items()} | self.kinds
        return Meanings(kinds, scale.min_rating, scale.unrated, self.is_utc or earlier.is_utc)


def is_left(gained: Any, lost: Any) -> Any:
    """Whether a user likes an item, from the sums of their strengths above and below zero: numbers or expressions."""
    return gained > lost * (1 + ROUNDING)


def is_liked() -> pl.Expr:
    """Over one user's rows for one item."""
    strength = pl.col("strength")
    return is_left(strength.clip(lower_bound=0).sum(), -strength.clip(upper_bound=0).sum())

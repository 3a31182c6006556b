"""What each interaction says: above zero a liking, zero merely seen, below zero a dislike."""

from dataclasses import dataclass, replace

import polars as pl

from connectionmind.datasets.ratings import scale_behind, scale_of
from connectionmind.datasets.schema import ReadOptions

DISLIKES = ("dislike", "disliked", "downvote", "thumbs_down")
RETURNS = ("return", "returned", "refund", "refunded")
VERDICT_WORDS = dict.fromkeys(["true", "yes", "like", "liked", "positive", "up", "upvote", "thumbs_up"], "1")
VERDICT_WORDS |= dict.fromkeys(["false", "no", "negative", "down", *DISLIKES], "0")
IS_RETURN = pl.col("kind").str.to_lowercase().is_in(RETURNS).fill_null(False)


def with_strength(log: pl.DataFrame, options: ReadOptions) -> tuple[pl.DataFrame, list[str]]:
    """The log with its `strength`, and what was assumed of its ratings."""
    scale, rating, notes = scale_of(log["rating"], options), pl.col("rating"), []
    if unrated := log["rating"].filter(log["rating"].is_in(list(map(float, scale.unrated)))).to_list():
        marks = " or ".join(f"{mark:g}" for mark in sorted(set(unrated)))
        notes.append(f"a rating of {marks} counts as not rated ({len(unrated):,} rows)")
        log = log.with_columns(rating.replace(list(set(unrated)), None))
    if scale.min_rating is None:
        notes.append("the ratings fit no scale, and are read as counts")
        log = log.with_columns(weight=pl.col("weight").fill_null(rating), rating=pl.lit(None, pl.Float64))

    kinds = dict.fromkeys(DISLIKES + RETURNS, -1.0) | {kind.lower(): float(of) for kind, of in options.kinds.items()}
    kind, weight = pl.col("kind").str.to_lowercase(), pl.col("weight").fill_null(1.0)
    of_kind = kind.replace_strict(kinds, default=1.0).fill_null(1.0)
    disliked = (rating < (scale.min_rating or 0)).fill_null(False) | ((of_kind < 0) & ~IS_RETURN)
    amount = (weight * of_kind).abs() * pl.when((weight < 0) | (of_kind < 0)).then(-1.0).otherwise(1.0)
    return net_of_returns(log.with_columns(strength=pl.when(~disliked).then(amount))), notes


@dataclass(frozen=True)
class Meanings:
    """What a log's kinds and ratings meant, so that further rows can be read alike."""

    kinds: dict[str, float]
    min_rating: float | None
    unrated: tuple[float, ...]

    def completing(self, options: ReadOptions) -> ReadOptions:
        return replace(
            options,
            kinds=self.kinds | dict(options.kinds),
            min_rating=self.min_rating if options.min_rating is None else options.min_rating,
            unrated=self.unrated if options.unrated is None and self.min_rating is not None else options.unrated,
        )


def meanings_in(log: pl.DataFrame) -> Meanings:
    """`log` has its strengths."""
    is_plain = (pl.col("weight").fill_null(1) > 0) & ~IS_RETURN
    scale = scale_behind(log)
    by_kind = (
        log.drop_nulls("kind")
        .with_columns(pl.col("kind").str.to_lowercase())
        .filter(is_plain & (pl.col("rating") >= (scale.min_rating or 0)).fill_null(True))
        .group_by("kind")
        # The greatest, because returns have been taken off some.
        .agg((pl.col("strength") / pl.col("weight").fill_null(1)).max())
    )
    return Meanings(dict(by_kind.rows()), scale.min_rating, scale.unrated)


def net_of_returns(log: pl.DataFrame) -> pl.DataFrame:
    """Amounts below zero come off the pair's others, and are a dislike only if nothing is left. Null is a dislike."""
    amount = pl.col("strength")
    if (log["strength"] < 0).any():
        kept, bought = amount.sum().over("user", "item"), amount.clip(0).sum().over("user", "item")
        netted = pl.when(kept > 0).then(amount.clip(0) * (kept / bought)).when(amount >= 0).then(amount)
        log = log.with_columns(strength=netted)
    return log.with_columns(amount.fill_null(-1.0))

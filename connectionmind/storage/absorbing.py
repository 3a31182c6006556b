"""Journal entries as rows of the tables."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from connectionmind.datasets.attributes import MARK
from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.schema import ReadOptions
from connectionmind.datasets.splits import has_dates
from connectionmind.datasets.strengths import IS_RETURN, net_of_returns, with_strength
from connectionmind.graphs.changes import DeleteUser, Entry, Friendship, Interaction, NewItem, WithdrawItem
from connectionmind.graphs.weights import next_position

SAME_INSTANT, SAME_MOMENT = 1000, 5 * 60_000
"""Milliseconds within which an exported row is a posted one: if the post gave a time, and if it took the server's."""


def absorb(dataset: Dataset, entries: Sequence[Entry], may_be_exported: bool = True) -> tuple[Dataset, frozenset[str]]:
    """The data with the entries in it, and the keys of those that need not be replayed on top of it."""
    rows: dict[str, list[dict[str, Any]]] = {name: [] for name in dataset.tables}
    strengths, is_dated = strengths_of(dataset, entries), has_dates(dataset)
    exported = already_exported(dataset, entries, strengths) if may_be_exported else set()
    has_positions = dataset.has_times and not is_dated
    latest = dataset.interactions.group_by("user").agg(pl.col("time").max()) if has_positions and entries else None
    ends, attributes = dict(latest.rows()) if latest is not None else {}, defaultdict[str, dict[str, Any]](dict)
    exported_until = dataset.interactions.select(pl.max("time")).item() if may_be_exported and is_dated else 0
    columns, details = {name.lower(): name for name in dataset.items.columns}, _exported_details(dataset.items, entries)
    for entry in entries:
        change, time = entry.change, entry.stored if entry.given_time is None and is_dated else entry.given_time
        match change:
            case Interaction(user=user) if entry.key not in exported:
                if has_positions:
                    time = next_position(ends.get(user) or 0, time)
                    ends[user] = max(ends.get(user) or 0, time)
                given = change.model_dump(include={"user", "item", "weight", "kind", "rating"})
                rows["interactions"].append(given | {"time": time, "strength": max(strengths[entry.key], -1.0)})
            case Friendship(user=user, friend=friend):
                rows["friends"].append({"user": user, "friend": friend, "time": time})
            case NewItem():
                change = _filling_gaps(change, details[change.item]) if entry.stored < exported_until else change
                rows["items"].append(
                    change.model_dump(include=set(dataset.items.columns)) | {"title": change.title or None}
                )
                rows["tags"] += [{"item": change.item, "tag": tag} for tag in change.tags]
                for name, value in change.attributes.items():
                    attributes[columns.setdefault(MARK + name.lower(), MARK + name)][change.item] = value
    tables = {}
    for name, table in dataset.tables.items():
        posted = pl.DataFrame(rows[name], schema=table.schema)
        # An item's first title and place count, so the newest go on top.
        tables[name] = pl.concat([posted.reverse(), table] if name == "items" else [table, posted])
    if any(-math.inf < strength < 0 for strength in strengths.values()):
        tables["interactions"] = net_of_returns(tables["interactions"].with_columns(strength=_amounts()))
    tables["items"] = tables["items"].with_columns(
        pl.col("item")
        .replace_strict(values, default=pl.col(name) if name in tables["items"] else None, return_dtype=pl.String)
        .alias(name)
        for name, values in attributes.items()
    )
    withdrawn = [entry.change.item for entry in entries if isinstance(entry.change, WithdrawItem)]
    keys = frozenset(e.key for e in entries if isinstance(e.change, Interaction | Friendship | NewItem))
    return dataset.with_tables(tables).without_nodes(deleted_users(entries), withdrawn), keys


def posted_strengths(posts: Sequence[Interaction], options: Callable[[], ReadOptions]) -> list[float]:
    """What each adds to its pair: a return takes its weight off, and a dislike everything.

    `options` say what a kind and a rating mean.
    """
    if not any(post.kind or post.rating is not None for post in posts):
        return [-math.inf if post.weight < 0 else post.weight for post in posts]
    rows = [(str(number), "", post.weight, post.rating, post.kind) for number, post in enumerate(posts)]
    schema = {"user": str, "item": str, "weight": float, "rating": float, "kind": str}
    known = options()
    known = replace(known, min_rating=-math.inf, unrated=()) if known.min_rating is None else known
    log = with_strength(pl.DataFrame(rows, schema, orient="row"), known)[0]
    return log.select(_amounts().fill_null(-math.inf)).to_series().to_list()


def _amounts() -> pl.Expr:
    """A log's strengths as `net_of_returns` takes them."""
    strength = pl.col("strength")
    return pl.when(strength >= 0).then(strength).when(IS_RETURN).then(-pl.col("weight").fill_null(1).abs())


def _exported_details(items: pl.DataFrame, entries: Sequence[Entry]) -> dict[str, set[str]]:
    """For each posted item, the columns in which the table has a value."""
    posted = [entry.change.item for entry in entries if isinstance(entry.change, NewItem)]
    details: dict[str, set[str]] = defaultdict(set)
    for row in items.filter(pl.col("item").is_in(posted)).iter_rows(named=True):
        details[row["item"]] |= {name.lower() for name, value in row.items() if value is not None}
    return details


def _filling_gaps(change: NewItem, exported: set[str]) -> NewItem:
    """All that is left of a post that is older than the export."""
    attributes = {name: value for name, value in change.attributes.items() if MARK + name.lower() not in exported}
    replaced = dict.fromkeys(exported & {"title", "text", "latitude", "longitude"})
    return change.model_copy(update=replaced | {"attributes": attributes})


def strengths_of(dataset: Dataset, entries: Sequence[Entry]) -> dict[str, float]:
    posts = {entry.key: entry.change for entry in entries if isinstance(entry.change, Interaction)}
    return dict(zip(posts, posted_strengths(list(posts.values()), dataset.read_alike), strict=True))


def already_exported(dataset: Dataset, entries: Sequence[Entry], strengths: Mapping[str, float]) -> set[str]:
    """The keys of the posted interactions that the product's own export by now holds too.

    With dates, each row stands for one post of its time. Without, a pair's rows stand for posts up to their weight.
    """
    posts = [(entry, entry.change) for entry in entries if isinstance(entry.change, Interaction)]
    pairs = pl.DataFrame([(post.user, post.item) for _, post in posts], {"user": str, "item": str}, orient="row")
    log, is_dated = dataset.interactions.join(pairs, on=["user", "item"], how="semi"), has_dates(dataset)
    times: dict[tuple[str, str, int], list[int]] = defaultdict(list)
    amounts: dict[tuple[str, str, int], float] = defaultdict(float)
    sign = pl.when(IS_RETURN).then(-1).otherwise(pl.col("strength").sign()).cast(int).alias("sign")
    for user, item, time, weight, of_row in log.select("user", "item", "time", "weight", sign).rows():
        key = user, item, of_row
        times[key] += [] if time is None else [time]
        amounts[key] += abs(weight or 1)
    exported = set()
    for entry, post in posts:
        key = post.user, post.item, (strengths[entry.key] > 0) - (strengths[entry.key] < 0)
        if is_dated:
            time, within = (entry.stored, SAME_MOMENT) if entry.given_time is None else (entry.given_time, SAME_INSTANT)
            if close := [each for each in times[key] if abs(each - time) < within]:
                times[key].remove(min(close, key=lambda each: abs(each - time)))
                exported.add(entry.key)
        elif amounts[key] > 0:
            amounts[key] -= abs(post.weight or 1)
            exported.add(entry.key)
    return exported


def deleted_users(entries: Sequence[Entry]) -> list[str]:
    return [entry.change.user for entry in entries if isinstance(entry.change, DeleteUser)]


def without_users(dataset: Dataset, users: Collection[str], items: Collection[str]) -> Dataset:
    """The data without any row of these users. Each of `items` stays known, even if only they had met it."""
    rest = dataset.without_nodes(users, [])
    known = pl.concat([rest.interactions["item"], rest.items["item"]])
    lost = pl.DataFrame({"item": sorted(set(items) - set(known.unique()))}, {"item": str})
    return replace(rest, items=pl.concat([rest.items, lost], how="diagonal"))

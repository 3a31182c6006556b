"""Journal entries as rows of the tables."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.meanings import DISLIKE
from connectionmind.datasets.splits import has_dates
from connectionmind.graphs.changes import (
    DeletedUser,
    Entry,
    Friendship,
    Interaction,
    NewItem,
    read_anew,
    removals_in,
)
from connectionmind.graphs.weights import next_position
from connectionmind.storage.item_details import Earlier, with_newer_details, with_posted_details

SAME_INSTANT, SAME_MOMENT = 1000, 5 * 60_000
"""Milliseconds within which an exported row is a posted one: if the post gave a time, and if it took the server's."""


def absorb(dataset: Dataset, entries: Sequence[Entry]) -> Dataset:
    """A model's own tables, with the entries that came after them."""
    entries = read_anew(entries, dataset.meanings)
    return _with_rows(dataset, entries, with_posted_details(dataset.items, entries))


def absorb_into_export(
    export: Dataset, entries: Sequence[Entry], earlier: Earlier | None = None
) -> Dataset:
    """Newly read tables, which may hold some of the entries already."""
    exported = already_exported(export, entries)
    missing = [entry for entry in read_anew(entries, export.meanings) if entry.key not in exported]
    return _with_rows(export, missing, with_newer_details(export, entries, earlier))


def keys_absorbed(entries: Sequence[Entry]) -> frozenset[str]:
    """Of the entries that need not be replayed on top of tables that have absorbed them."""
    return frozenset(
        e.key
        for e in entries
        if isinstance(e.change, Interaction | Friendship | NewItem | DeletedUser)
    )


def _with_rows(dataset: Dataset, entries: Sequence[Entry], items: pl.DataFrame) -> Dataset:
    if not entries:
        return dataset
    rows: dict[str, list[dict[str, Any]]] = {"interactions": [], "friends": [], "tags": []}
    is_dated = has_dates(dataset)
    has_positions = dataset.has_times and not is_dated
    ends = (
        dict(dataset.interactions.group_by("user").agg(pl.col("time").max()).rows())
        if has_positions
        else {}
    )
    for entry in entries:
        change = entry.change
        time = entry.stored if entry.given_time is None and is_dated else entry.given_time
        match change:
            case Interaction(user=user) if entry.strength is not None:
                if has_positions:
                    time = next_position(ends.get(user) or 0, time)
                    ends[user] = max(ends.get(user) or 0, time)
                given = change.model_dump(include={"user", "item", "weight", "kind", "rating"})
                rows["interactions"].append(given | {"time": time, "strength": entry.strength})
            case Friendship(user=user, friend=friend):
                rows["friends"].append({"user": user, "friend": friend, "time": time})
            case NewItem():
                rows["tags"] += [{"item": change.item, "tag": tag} for tag in change.tags]
    tables = {"items": items}
    for name, posted in rows.items():
        table = dataset.tables[name]
        tables[name] = pl.concat([table, pl.DataFrame(posted, schema=table.schema)])
    if dataset.exported_items is None and any(
        isinstance(entry.change, NewItem) for entry in entries
    ):
        dataset = replace(dataset, exported_items=dataset.items)
    dataset = dataset.with_tables(tables)
    removals = removals_in(entries)
    deleted = removals.users_among(dataset.ids("user")) if removals.user_digests else []
    return dataset.without_nodes(deleted, removals.items)


def already_exported(export: Dataset, entries: Sequence[Entry]) -> set[str]:
    """The keys of the posted interactions that the product's own export by now holds too.

    With dates, each row stands for one post of its time. Without, a pair's rows stand for posts up to their weight.
    """
    posts = [
        (entry, entry.change)
        for entry in read_anew(entries, export.meanings)
        if isinstance(entry.change, Interaction)
    ]
    pairs = pl.DataFrame(
        [(post.user, post.item) for _, post in posts], {"user": str, "item": str}, orient="row"
    )
    log = export.interactions.join(pairs, on=["user", "item"], how="semi")
    is_dated = has_dates(export)
    times: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    amounts: dict[tuple[str, str, str], float] = defaultdict(float)
    for user, item, time, weight, strength in log.select(
        "user", "item", "time", "weight", "strength"
    ).rows():
        key = user, item, _verdict(strength)
        times[key] += [] if time is None else [time]
        amounts[key] += abs(weight or 1)
    exported = set()
    for entry, post in posts:
        key = post.user, post.item, _verdict(entry.strength)
        if is_dated:
            time, within = (
                (entry.stored, SAME_MOMENT)
                if entry.given_time is None
                else (entry.given_time, SAME_INSTANT)
            )
            if close := [each for each in times[key] if abs(each - time) < within]:
                times[key].remove(min(close, key=lambda each: abs(each - time)))
                exported.add(entry.key)
        elif amounts[key] > 0:
            amounts[key] -= abs(post.weight or 1)
            exported.add(entry.key)
    return exported


def _verdict(strength: float | None) -> str:
    if strength is None:
        return "neutral"
    if strength == DISLIKE:
        return "dislike"
    return "liking" if strength > 0 else "return" if strength < 0 else "seen"


def with_items(dataset: Dataset, items: Collection[str]) -> Dataset:
    """Each of `items` stays known, even if no row names it any more."""
    known = pl.concat([dataset.interactions["item"], dataset.items["item"]])
    lost = pl.DataFrame({"item": sorted(set(items) - set(known.unique()))}, {"item": str})
    return replace(dataset, items=pl.concat([dataset.items, lost], how="diagonal"))

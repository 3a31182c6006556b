"""Journal entries as rows of the tables."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.splits import LEAST_DATE, has_dates
from connectionmind.graphs.changes import DeleteUser, Entry, Friendship, Interaction, NewItem, WithdrawItem
from connectionmind.graphs.weights import POSITION

SAME_INSTANT, SAME_MOMENT = 1000, 5 * 60_000
"""Milliseconds within which an exported row is a posted one: if the post gave a time, and if it took the server's."""


def absorb(dataset: Dataset, entries: Sequence[Entry]) -> tuple[Dataset, frozenset[str]]:
    """The data with the entries in it, and the keys of those that need not be replayed on top of it."""
    rows: dict[str, list[dict[str, Any]]] = {name: [] for name in dataset.tables}
    exported, is_dated = already_exported(dataset, entries), has_dates(dataset)
    has_positions = dataset.has_times and not is_dated
    ends = (
        dict(dataset.interactions.group_by("user").agg(pl.col("time").max()).rows())
        if has_positions and entries
        else {}
    )
    for entry in entries:
        change, time = entry.change, entry.stored if entry.given_time is None and is_dated else entry.given_time
        match change:
            case Interaction(user=user, item=item, weight=weight) if entry.key not in exported:
                if has_positions and (time is None or abs(time) >= LEAST_DATE):
                    time = ends[user] = (ends.get(user) or 0) + POSITION
                strength = -1.0 if weight < 0 else weight
                rows["interactions"].append(
                    {"user": user, "item": item, "time": time, "weight": weight, "strength": strength}
                )
            case Friendship(user=user, friend=friend):
                rows["friends"].append({"user": user, "friend": friend, "time": time})
            case NewItem():
                rows["items"].insert(0, change.model_dump(exclude={"type", "tags"}) | {"title": change.title or None})
                rows["tags"] += [{"item": change.item, "tag": tag} for tag in change.tags]

    tables = {}
    for name, table in dataset.tables.items():
        posted = pl.DataFrame(rows[name], schema=table.schema)
        # An item's first title and place count, so the newest go on top.
        tables[name] = pl.concat([posted, table] if name == "items" else [table, posted])
    withdrawn = [entry.change.item for entry in entries if isinstance(entry.change, WithdrawItem)]
    keys = frozenset(e.key for e in entries if isinstance(e.change, Interaction | Friendship | NewItem))
    return dataset.with_tables(tables).without_nodes(deleted_users(entries), withdrawn), keys


def already_exported(dataset: Dataset, entries: Sequence[Entry]) -> set[str]:
    """The keys of the posted interactions that the product's own export by now holds too.

    With dates, each row stands for one post of its time. Without, a pair's rows stand for posts up to their weight.
    """
    posts = [(entry, entry.change) for entry in entries if isinstance(entry.change, Interaction)]
    pairs = pl.DataFrame([(post.user, post.item) for _, post in posts], {"user": str, "item": str}, orient="row")
    log, is_dated = dataset.interactions.join(pairs, on=["user", "item"], how="semi"), has_dates(dataset)
    times: dict[tuple[str, str, int], list[int]] = defaultdict(list)
    amounts: dict[tuple[str, str, int], float] = defaultdict(float)
    for user, item, time, weight, strength in log.select("user", "item", "time", "weight", "strength").rows():
        key = user, item, (strength > 0) - (strength < 0)
        times[key] += [] if time is None else [time]
        amounts[key] += abs(weight or 1)
    exported = set()
    for entry, post in posts:
        key = post.user, post.item, (post.weight > 0) - (post.weight < 0)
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

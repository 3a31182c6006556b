"""Journal entries as rows of the tables."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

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

# An exported row is taken for a posted one if their times are closer than this, in milliseconds.
# A post that gave no time has the server's, which may be minutes from the export's.
GIVEN_TIME_TOLERANCE = 1000
SERVER_TIME_TOLERANCE = 5 * 60_000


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
    """The keys of the entries that need no replay on top of tables that have absorbed them."""
    return frozenset(
        entry.key
        for entry in entries
        if isinstance(entry.change, Interaction | Friendship | NewItem | DeletedUser)
    )


def _with_rows(dataset: Dataset, entries: Sequence[Entry], items: pl.DataFrame) -> Dataset:
    """The tables with the entries' rows and the given `items`, and without what was removed."""
    if not entries:
        return dataset
    tables = {"items": items}
    for name, posted in _posted_rows(dataset, entries).items():
        table = dataset.tables[name]
        tables[name] = pl.concat([table, pl.DataFrame(posted, schema=table.schema)])

    # The next export is compared with the items as they were before any post changed them.
    describes_items = any(isinstance(entry.change, NewItem) for entry in entries)
    if dataset.exported_items is None and describes_items:
        dataset = replace(dataset, exported_items=dataset.items)
    dataset = dataset.with_tables(tables)

    removals = removals_in(entries)
    deleted = removals.users_among(dataset.ids("user")) if removals.user_digests else []
    return dataset.without_nodes(deleted, removals.items)


def _posted_rows(dataset: Dataset, entries: Sequence[Entry]) -> dict[str, list[dict[str, object]]]:
    """The rows that the entries add, by the name of their table."""
    is_dated = has_dates(dataset)
    has_positions = dataset.has_times and not is_dated
    last_positions: dict[str, int | None] = {}
    if has_positions:
        latest = dataset.interactions.group_by("user").agg(pl.col("time").max())
        last_positions = dict(latest.rows())

    rows: dict[str, list[dict[str, object]]] = {"interactions": [], "friends": [], "tags": []}
    for entry in entries:
        change = entry.change
        time = entry.given_time
        if time is None and is_dated:
            time = entry.stored
        match change:
            case Interaction(user=user) if entry.strength is not None:
                if has_positions:
                    last_position = last_positions.get(user) or 0
                    time = next_position(last_position, time)
                    last_positions[user] = max(last_position, time)
                given = change.model_dump(include={"user", "item", "weight", "kind", "rating"})
                rows["interactions"].append(given | {"time": time, "strength": entry.strength})
            case Friendship(user=user, friend=friend):
                rows["friends"].append({"user": user, "friend": friend, "time": time})
            case NewItem():
                rows["tags"] += [{"item": change.item, "tag": tag} for tag in change.tags]
    return rows


def already_exported(export: Dataset, entries: Sequence[Entry]) -> set[str]:
    """The keys of the posted interactions that the export holds too.

    With dates, each row accounts for one post of about its time. Without dates, the rows of a user
    and an item account for posts until their summed weight is used up.
    """
    posts = [
        (entry, entry.change)
        for entry in read_anew(entries, export.meanings)
        if isinstance(entry.change, Interaction)
    ]
    posted_pairs = [(post.user, post.item) for _, post in posts]
    pairs = pl.DataFrame(posted_pairs, {"user": str, "item": str}, orient="row")
    log = export.interactions.join(pairs, on=["user", "item"], how="semi")
    rows = log.select("user", "item", "time", "weight", "strength").rows()

    # What no post has claimed yet, by user, item and verdict.
    times: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    amounts: dict[tuple[str, str, str], float] = defaultdict(float)
    for user, item, time, weight, strength in rows:
        key = (user, item, _verdict(strength))
        if time is not None:
            times[key].append(time)
        amounts[key] += abs(weight or 1)

    is_dated = has_dates(export)
    exported = set()
    for entry, post in posts:
        key = (post.user, post.item, _verdict(entry.strength))
        if is_dated:
            matching = _matching_time(entry, times[key])
            if matching is not None:
                times[key].remove(matching)
                exported.add(entry.key)
        elif amounts[key] > 0:
            amounts[key] -= abs(post.weight or 1)
            exported.add(entry.key)
    return exported


def _matching_time(entry: Entry, exported_times: Sequence[int]) -> int | None:
    """The exported time that is closest to the entry's, if any is close enough."""
    if entry.given_time is None:
        time = entry.stored
        tolerance = SERVER_TIME_TOLERANCE
    else:
        time = entry.given_time
        tolerance = GIVEN_TIME_TOLERANCE
    close = [each for each in exported_times if abs(each - time) < tolerance]
    return min(close, key=lambda each: abs(each - time), default=None)


def _verdict(strength: float | None) -> str:
    if strength is None:
        return "neutral"
    if strength == DISLIKE:
        return "dislike"
    if strength > 0:
        return "liking"
    if strength < 0:
        return "return"
    return "seen"


def with_items(dataset: Dataset, items: Collection[str]) -> Dataset:
    """Each of `items` stays known, even if no row names it any more."""
    known = pl.concat([dataset.interactions["item"], dataset.items["item"]])
    lost = pl.DataFrame({"item": sorted(set(items) - set(known.unique()))}, {"item": str})
    return replace(dataset, items=pl.concat([dataset.items, lost], how="diagonal"))

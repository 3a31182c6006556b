"""Posted details of items in the items table, and who wins where an export says otherwise."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from connectionmind.datasets.attributes import MARK
from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.splits import has_dates
from connectionmind.graphs.changes import Entry, NewItem
from connectionmind.storage.formats import absorbed_by
from connectionmind.support.folders import open_parts
from connectionmind.training.model import read_tables

Details = dict[str, Any]
"""One item's values, by their columns' names in lower case. Its categories are a tuple."""


class Earlier(NamedTuple):
    """The model that a training replaces."""

    dataset: Dataset
    absorbed: Collection[str]
    """The keys of the journal entries that its tables hold."""


class PostedValue(NamedTuple):
    """What one entry gave for one column of an item."""

    value: object
    entry: Entry


PostedValues = dict[str, dict[str, list[PostedValue]]]
"""For each item and column, the values that were posted, oldest first."""


def earlier_of(folder: Path, entries: Sequence[Entry]) -> Earlier | None:
    """The model in the folder, if any of its journal's entries needs it."""
    if not any(isinstance(entry.change, NewItem) for entry in entries):
        return None
    stored = open_parts(folder)
    return Earlier(read_tables(stored), absorbed_by(stored))


def with_posted_details(items: pl.DataFrame, entries: Sequence[Entry]) -> pl.DataFrame:
    """For a table that is older than every post, so that the posts always win."""
    return _rewritten(items, entries, _posts_by_item(entries))


def with_newer_details(
    export: Dataset, entries: Sequence[Entry], earlier: Earlier | None
) -> pl.DataFrame:
    """The export's items, with each posted value that the export has not overtaken.

    An export's items have no dates. So its value counts as newer than a post only if it has changed
    to something else since the last export, and the post is older than the end of its log.
    """
    posts = _posts_by_item(entries)
    exported = _details_of(export.items, posts)
    last_used: dict[str, Details] = defaultdict(dict)
    if earlier:
        last_used = _details_of(earlier.dataset.items, posts)
    last_exported = last_used
    if earlier and earlier.dataset.exported_items is not None:
        last_exported = _details_of(earlier.dataset.exported_items, posts)
    log_end = export.interactions.select(pl.max("time")).item() if has_dates(export) else None

    def export_wins(item: str, column: str, history: list[PostedValue]) -> bool:
        value = exported[item].get(column)
        latest = history[-1]
        if value is None:
            return False
        was_taken_in = earlier is not None and latest.entry.key in earlier.absorbed
        if was_taken_in and not _same(last_used[item].get(column), latest.value):
            return True  # the post had already given way to an earlier export
        known_values = [last_exported[item].get(column), *(post.value for post in history)]
        if any(_same(value, known) for known in known_values):
            return False
        return log_end is None or latest.entry.stored < log_end

    standing: PostedValues = {}
    for item, columns in posts.items():
        standing[item] = {}
        for column, history in columns.items():
            if not export_wins(item, column, history):
                standing[item][column] = history
    return _rewritten(export.items, entries, standing)


def _posts_by_item(entries: Sequence[Entry]) -> PostedValues:
    posts: PostedValues = {}
    for entry in entries:
        change = entry.change
        if isinstance(change, NewItem):
            columns = posts.setdefault(change.item, {})
            for column, value in _replaced_by(change).items():
                columns.setdefault(column, []).append(PostedValue(value, entry))
    return posts


def _replaced_by(change: NewItem) -> Details:
    """The values that the change puts in place of the item's own."""
    categories = () if change.keep_categories else tuple(change.categories)
    given = {
        "title": change.title or None,
        "text": change.text or None,
        "latitude": change.latitude,
        "longitude": change.longitude,
        "category": categories or None,
    }
    attributes = {MARK + name.lower(): value for name, value in change.attributes.items()}
    return {column: value for column, value in given.items() if value is not None} | attributes


def _details_of(items: pl.DataFrame, wanted: Collection[str]) -> dict[str, Details]:
    """Of an item's several rows, every category counts, and the first value of any other column."""
    details: dict[str, Details] = defaultdict(dict)
    for row in items.filter(pl.col("item").is_in(list(wanted))).iter_rows(named=True):
        own = details[row.pop("item")]
        category = row.pop("category")
        if category:
            own["category"] = (*own.get("category", ()), category)
        for column, value in row.items():
            if value is not None:
                own.setdefault(column.lower(), value)
    return details


def _rewritten(items: pl.DataFrame, entries: Sequence[Entry], posts: PostedValues) -> pl.DataFrame:
    """Each posted item gets new rows: one for each of its categories.

    A posted value counts only if its item has that column in `posts`.
    """
    details = _details_of(items, posts)
    names = {name.lower(): name for name in items.columns}
    for entry in entries:
        change = entry.change
        if not isinstance(change, NewItem):
            continue
        own = details[change.item]
        for column, value in _replaced_by(change).items():
            if column in posts[change.item]:
                own[column] = value
        if change.keep_categories:
            own["category"] = (*own.get("category", ()), *change.categories)
        for name in change.attributes:
            names.setdefault(MARK + name.lower(), MARK + name)

    rows = []
    for item, own in details.items():
        row = {names[column]: value for column, value in own.items()}
        categories = own.get("category") or [None]
        for category in dict.fromkeys(categories):
            rows.append(row | {"item": item, "category": category})
    schema = {name: items.schema.get(name, pl.String) for name in names.values()}
    untouched = items.filter(~pl.col("item").is_in(list(posts)))
    return pl.concat([untouched, pl.DataFrame(rows, schema)], how="diagonal")


def _same(first: object, second: object) -> bool:
    if isinstance(first, tuple) and isinstance(second, tuple):
        return set(first) == set(second)
    return bool(first == second)

"""Journal entries as rows of the tables, for the next training."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from connectionmind.datasets.dataset import Dataset
from connectionmind.live.changes import DeleteUser, Friendship, Interaction, NewItem, WithdrawItem
from connectionmind.live.journal import Entry


def absorb(dataset: Dataset, entries: Sequence[Entry]) -> tuple[Dataset, frozenset[str]]:
    """The data with the entries in it, and the keys of those that need not be replayed on top of it."""
    rows: dict[str, list[dict[str, Any]]] = {name: [] for name in dataset.tables}
    gone: dict[str, list[str]] = {"user": [], "item": []}
    timed = dataset.has_times
    for entry in entries:
        change = entry.change
        time = entry.time if timed or getattr(change, "time", None) else None
        match change:
            case Interaction(user=user, item=item, weight=weight):
                strength = -1.0 if weight < 0 else weight
                rows["interactions"].append(
                    {"user": user, "item": item, "time": time, "weight": weight, "strength": strength}
                )
            case Friendship(user=user, friend=friend):
                rows["friends"].append({"user": user, "friend": friend, "time": time})
            case NewItem():
                rows["items"].insert(0, change.model_dump(exclude={"type", "tags"}) | {"title": change.title or None})
                rows["tags"] += [{"item": change.item, "tag": tag} for tag in change.tags]
            case DeleteUser(user=user):
                gone["user"].append(user)
            case WithdrawItem(item=item):
                gone["item"].append(item)

    tables = {}
    for name, table in dataset.tables.items():
        posted = pl.DataFrame(rows[name], schema=table.schema)
        if name == "interactions":
            # The product's own export may by now hold the same events.
            posted = posted.join(
                table, on=["user", "item", "time", pl.col("strength").sign()], how="anti", maintain_order="left"
            )
        # An item's first title and place count, so the newest go on top.
        table = pl.concat([posted, table] if name == "items" else [table, posted])
        tables[name] = table.filter(~_mentions(table, gone))
    keys = frozenset(e.key for e in entries if isinstance(e.change, Interaction | Friendship | NewItem))
    return Dataset(**tables, dropped=dataset.dropped), keys


def _mentions(table: pl.DataFrame, gone: dict[str, list[str]]) -> pl.Expr:
    types = {"user": "user", "friend": "user", "item": "item"}
    tests = [pl.col(column).is_in(gone[kind]) for column, kind in types.items() if column in table.columns]
    if "source" in table.columns:
        tests += [
            (pl.col(f"{end}_type") == kind) & pl.col(end).is_in(ids)
            for end in ("source", "target")
            for kind, ids in gone.items()
        ]
    return pl.any_horizontal(tests).fill_null(False)

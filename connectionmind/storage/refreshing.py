"""Folding the journal into the stored graph.

The networks have no parameters for a user or an item, so they stay as they are.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from connectionmind.errors import ModelError
from connectionmind.graphs.changes import (
    DeletedUser,
    Entry,
    Friendship,
    Interaction,
    NewItem,
    nodes_named,
    removals_in,
)
from connectionmind.graphs.schema import Kind
from connectionmind.storage.absorbing import absorb, keys_absorbed, with_items
from connectionmind.storage.formats import save_model
from connectionmind.storage.journal import Journal
from connectionmind.support.folders import read_manifest
from connectionmind.support.progress import log
from connectionmind.training.model import Model


def due(model: Model, journal: Journal) -> list[Entry]:
    """The entries that a refresh would fold in."""
    known = model.environment.graph.nodes
    entries, _ = journal.unread(0, model.absorbed)
    removals = removals_in(entries)

    def is_due(entry: Entry) -> bool:
        change = entry.change
        if isinstance(change, DeletedUser):
            return known.user_with_digest(change.digest) is not None
        if any(name in removals for name in nodes_named(change)):
            return False
        if isinstance(change, Interaction) and model.tasks:
            # The optional stages have a vector for each trained item, so the stored graph can gain
            # no item. New items and their interactions stay replayed.
            return bool(known.known("item", [change.item]))
        if isinstance(change, NewItem):
            return not model.tasks
        return isinstance(change, Interaction | Friendship)

    return list(filter(is_due, entries))


def refresh(model: Model, journal: Journal) -> int:
    """Rewrite the model's folder, and return how many entries went in. The journal keeps them."""
    assert model.stored
    folder = model.stored.folder
    parts = model.stored.manifest["parts"]

    def check_still_current() -> None:
        if read_manifest(folder)["parts"] != parts:
            raise ModelError(
                f"{folder}: another model was saved there during the refresh, and stays"
            )

    entries = due(model, journal)
    if entries:
        log.info("Folding %s changes into the graph", f"{len(entries):,}")
        fresh = folded(model, entries, journal.entries())
        save_model(fresh, folder, check_still_current)
    return len(entries)


def folded(model: Model, entries: Sequence[Entry], journal: Sequence[Entry]) -> Model:
    """The model with its graph built again: with `entries`, and without any deleted user."""
    from connectionmind.training.rebuilding import rebuilt

    graph = model.environment.graph
    deletions = [entry for entry in journal if isinstance(entry.change, DeletedUser)]
    entries = [*entries, *deletions]
    items = [graph.nodes.own_id(item) for item in graph.of_kind(Kind.ITEM).tolist()]
    dataset = with_items(absorb(model.dataset, entries), items)
    with tempfile.TemporaryDirectory() as scratch:
        fresh = rebuilt(model, dataset, Path(scratch))
    # The keys of erased posts are dropped too, since a key may hold the caller's id for the post,
    # and that may name the user.
    still_there = model.absorbed.intersection(entry.key for entry in journal)
    return replace(fresh, absorbed=still_there | keys_absorbed(entries))

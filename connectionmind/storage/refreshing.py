"""Folding the journal into the stored graph. The networks have no parameters for a user or an item, and stay."""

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
    entries = journal.unread(0, model.absorbed)[0]
    removals = removals_in(entries)

    def is_due(entry: Entry) -> bool:
        change = entry.change
        if isinstance(change, DeletedUser):
            return known.user_with_digest(change.digest) is not None
        if any(name in removals for name in nodes_named(change)):
            return False
        if isinstance(change, Interaction) and model.tasks:
            # The optional stages have vectors for each item, so their items are as trained, and others stay replayed.
            return bool(known.known("item", [change.item]))
        return isinstance(change, Interaction | Friendship) or (
            isinstance(change, NewItem) and not model.tasks
        )

    return list(filter(is_due, entries))


def refresh(model: Model, journal: Journal) -> int:
    """Rewrites the model's folder, and returns how many entries went into it. The journal keeps them."""
    assert model.stored
    folder = model.stored.folder
    parts = model.stored.manifest["parts"]

    def is_still_current() -> None:
        if read_manifest(folder)["parts"] != parts:
            raise ModelError(
                f"{folder}: another model was saved there during the refresh, and stays"
            )

    if entries := due(model, journal):
        log.info("Folding %s changes into the graph", f"{len(entries):,}")
        save_model(folded(model, entries, journal.entries()), folder, is_still_current)
    return len(entries)


def folded(model: Model, entries: Sequence[Entry], journal: Sequence[Entry]) -> Model:
    """The model with its graph built again: with these entries, and without any user whom the `journal` has deleted."""
    from connectionmind.training.rebuilding import rebuilt

    graph = model.environment.graph
    entries = [*entries, *(entry for entry in journal if isinstance(entry.change, DeletedUser))]
    items = list(map(graph.nodes.own_id, graph.of_kind(Kind.ITEM).tolist()))
    with tempfile.TemporaryDirectory() as scratch:
        fresh = rebuilt(model, with_items(absorb(model.dataset, entries), items), Path(scratch))
    # The key of an erased post may hold the caller's id for it, and so the user's.
    still_there = model.absorbed.intersection(entry.key for entry in journal)
    return replace(fresh, absorbed=still_there | keys_absorbed(entries))

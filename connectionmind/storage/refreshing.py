"""Folding the journal into the stored graph. The networks have no parameters for a user or an item, and stay."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from connectionmind.errors import ModelError
from connectionmind.folders import OLD_MANIFEST, PARTS, read_manifest
from connectionmind.graphs.changes import DeleteUser, Entry, Friendship, Interaction, NewItem, nodes_named
from connectionmind.graphs.schema import Kind
from connectionmind.progress import log
from connectionmind.storage.absorbing import absorb, deleted_users, without_users
from connectionmind.storage.formats import save_model
from connectionmind.storage.journal import Journal
from connectionmind.training.model import Model


def due(model: Model, journal: Journal) -> list[Entry]:
    """The entries that a refresh would fold in."""
    known, entries = model.environment.graph.nodes, journal.unread(0, model.absorbed)[0]

    def is_due(entry: Entry) -> bool:
        change = entry.change
        if isinstance(change, DeleteUser):
            return bool(known.known("user", [change.user]))
        if isinstance(change, Interaction) and model.tasks:
            # The optional stages have vectors for each item, so their items are as trained, and others stay replayed.
            return bool(known.known("item", [change.item]))
        return isinstance(change, Interaction | Friendship) or (isinstance(change, NewItem) and not model.tasks)

    removed = {nodes_named(entry.change)[0] for entry in entries if entry.change.type == "withdraw_item"}
    return [entry for entry in entries if is_due(entry) and not removed.intersection(nodes_named(entry.change))]


def refresh(model: Model, journal: Journal) -> int:
    """Rewrites the model's folder, and returns how many entries went into it. The journal keeps them."""
    assert model.stored
    folder, parts, entries = model.stored.folder, model.stored.manifest["parts"], due(model, journal)

    def is_still_current() -> None:
        if read_manifest(folder)["parts"] != parts:
            raise ModelError(f"{folder}: another model was saved there during the refresh, and stays")

    if entries:
        save_model(_with(model, entries), folder, is_still_current)
    if deleted_users(journal.entries()):
        _drop_earlier_formats(folder)
    return len(entries)


def _with(model: Model, entries: Sequence[Entry]) -> Model:
    from connectionmind.training.optional import rebuilt

    log.info("Folding %s changes into the graph", f"{len(entries):,}")
    graph = model.environment.graph
    dataset, keys = absorb(model.dataset, entries, may_be_exported=False)
    items = list(map(graph.nodes.own_id, graph.of_kind(Kind.ITEM).tolist()))
    with tempfile.TemporaryDirectory() as scratch:
        fresh = rebuilt(model, without_users(dataset, [], items), Path(scratch))
    return replace(fresh, absorbed=model.absorbed | keys)


def _drop_earlier_formats(folder: Path) -> None:
    """An upgrade keeps the parts that it replaced, and their tables hold the rows of users who were since deleted."""
    for manifest in folder.glob(OLD_MANIFEST.format("*")):
        log.warning("Removing %s and its parts, which hold the rows of deleted users", manifest)
        for name in set(PARTS.findall(manifest.read_text(encoding="utf-8"))) - {read_manifest(folder)["parts"]}:
            shutil.rmtree(folder / name, ignore_errors=True)
        manifest.unlink()

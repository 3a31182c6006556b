"""A change as a row of the journal, and the keys by which a retry is known."""

import hashlib
import json
import uuid
from typing import NamedTuple

from connectionmind.datasets.kinds import RETURN_KINDS
from connectionmind.datasets.meanings import DISLIKE
from connectionmind.datasets.schema import plain_name
from connectionmind.graphs.changes import (
    CHANGE,
    RECORD,
    Change,
    DeletedUser,
    DeleteUser,
    Entry,
    Friendship,
    Interaction,
    JournalChange,
    NewItem,
    NewUser,
    is_removal,
    nodes_named,
)
from connectionmind.graphs.removals import digest_of

IS_REMOVAL = "(key GLOB 'delete_user:*' OR key GLOB 'withdraw_item:*')"
ADDED_FIELDS = ("kind", "rating", "title", "attributes")
"""The first journals lack these fields. A key leaves out those that are empty, so that a change
has the same key in every version, and its retry is known after an upgrade."""


class Row(NamedTuple):
    number: int | None
    """None until the journal has given it one."""
    key: str
    stored: int
    """When it was stored, in milliseconds."""
    change: str
    """As JSON."""
    event: str | None
    """The caller's id of an interaction."""
    strength: float | None


def new_row(change: Change, now: int, strength: float | None) -> Row:
    record: JournalChange
    if isinstance(change, DeleteUser):
        record = DeletedUser(digest=digest_of(change.user))  # the id itself is never stored
    else:
        record = change
    return row_of(Entry(0, _key(change), now, record, strength))


def row_of(entry: Entry) -> Row:
    event = entry.change.id if isinstance(entry.change, Interaction) else None
    return Row(None, entry.key, entry.stored, entry.change.model_dump_json(), event, entry.strength)


def entry_of(row: Row) -> Entry:
    record = RECORD.validate_json(row.change)
    return Entry(row.number or 0, row.key, row.stored, record, row.strength)


def removal_key(name: str) -> str:
    node_type, _, own_id = name.partition(":")
    if node_type == "user":
        return f"delete_user:{digest_of(own_id)}"
    return f"withdraw_item:{own_id}"


def upgraded(number: int, key: str, stored: int, text: str) -> Row:
    """A row of journal version 1 or 2, with the meaning that it had then.

    Models know an absorbed entry by its key, which therefore stays.
    """
    change = CHANGE.validate_json(text)
    if isinstance(change, DeleteUser):
        return new_row(change, stored, None)._replace(number=number)
    strength = None
    if isinstance(change, Interaction):
        is_return = plain_name(change.kind or "") in RETURN_KINDS
        strength = DISLIKE if change.weight < 0 and not is_return else change.weight
    if isinstance(change, NewItem):
        change = change.model_copy(update={"keep_categories": True})
    return row_of(Entry(number, key, stored, change, strength))._replace(number=number)


def _key(change: Change) -> str:
    """The same for a change and its retry.

    Where a retry cannot be told from a change that is meant to repeat, each gets a new key.
    """
    if is_removal(change):
        return removal_key(nodes_named(change)[0])
    if isinstance(change, Interaction) and change.id:
        # An id is free again once its user is deleted, but models remember keys. Hashing the user
        # too gives the id's next use a key of its own.
        return _hashed(json.dumps([change.user, change.id]))
    is_timed = isinstance(change, Interaction) and change.time is not None
    is_bare_user = isinstance(change, NewUser) and not (change.title or change.attributes)
    if is_timed or is_bare_user or isinstance(change, Friendship):
        unused = {name for name in ADDED_FIELDS if getattr(change, name, None) in (None, {})}
        return _hashed(change.model_dump_json(exclude=unused))
    return uuid.uuid4().hex


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]

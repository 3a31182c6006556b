"""Changes in the order they were acknowledged, in an SQLite file inside the model folder."""

import hashlib
import os
import sqlite3
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from connectionmind.errors import ConflictError, ModelError
from connectionmind.live.changes import CHANGE, Change, DeleteUser, Interaction, NewItem, milliseconds, users_named

FILE_NAME = "journal.sqlite"
JOURNAL_VERSION = 1
SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS changes (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        key TEXT NOT NULL UNIQUE,
        stored INTEGER NOT NULL,
        change TEXT NOT NULL
    );
    PRAGMA user_version = {JOURNAL_VERSION};
"""
ERASE_DELETED_USERS = """
    DELETE FROM changes WHERE json_extract(change, '$.type') != 'delete_user' AND (
        'delete_user:' || json_extract(change, '$.user') IN (SELECT key FROM changes)
        OR 'delete_user:' || json_extract(change, '$.friend') IN (SELECT key FROM changes)
    )
"""


class Entry(NamedTuple):
    number: int
    key: str
    """The same for a change and its retry."""
    stored: int
    change: Change

    @property
    def time(self) -> int:
        """When it happened, in milliseconds."""
        given = getattr(self.change, "time", None)
        return milliseconds(given) if given else self.stored


class Journal:
    """Held in memory for a model without a folder. The file is made by the first write."""

    def __init__(self, folder: Path | None) -> None:
        self.path = folder and folder.absolute() / FILE_NAME
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def append(self, changes: Sequence[Change]) -> int:
        """Store all of the changes or none, durably. Returns how many were not there already."""
        now = time.time_ns() // 1_000_000
        with self._database() as database:
            database.execute("BEGIN IMMEDIATE")
            stored = sum(self._insert(database, Entry(0, _key(change), now, change)) for change in changes)
            if stored and any(isinstance(change, DeleteUser) for change in changes):
                database.execute(ERASE_DELETED_USERS)
            return stored

    def adopt(self, entries: Iterable[Entry]) -> None:
        """Take in another journal's entries, under their own keys."""
        rows = [(entry.key, entry.stored, entry.change.model_dump_json()) for entry in entries]
        if rows:
            with self._database() as database:
                database.executemany("INSERT OR IGNORE INTO changes (key, stored, change) VALUES (?, ?, ?)", rows)
                database.execute(ERASE_DELETED_USERS)

    def entries(self, after: int = 0) -> list[Entry]:
        if self._connection is None and not (self.path and os.access(self.path, os.F_OK)):
            return []
        with self._database() as database:
            rows = database.execute("SELECT * FROM changes WHERE number > ? ORDER BY number", (after,)).fetchall()
        return [Entry(number, key, stored, CHANGE.validate_json(change)) for number, key, stored, change in rows]

    def _insert(self, database: sqlite3.Connection, entry: Entry) -> int:
        change = entry.change
        text = change.model_dump_json()

        def stored_under(key: str) -> str | None:
            row = database.execute("SELECT change FROM changes WHERE key = ?", (key,)).fetchone()
            return row and row[0]

        if not isinstance(change, DeleteUser):
            for user in users_named(change):
                if stored_under(f"delete_user:{user}"):
                    raise ConflictError(f"user {user!r} was deleted")
        if isinstance(change, NewItem) and stored_under(f"withdraw_item:{change.item}"):
            raise ConflictError(f"item {change.item!r} was withdrawn")
        if (earlier := stored_under(entry.key)) is not None:
            if earlier != text:
                raise ConflictError(f"the id {getattr(change, 'id', None)!r} was already used for another interaction")
            return 0
        database.execute("INSERT INTO changes (key, stored, change) VALUES (?, ?, ?)", (entry.key, entry.stored, text))
        return 1

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                if self._connection is None:
                    self._connection = self._connect()
                with self._connection:
                    yield self._connection
        except sqlite3.Error as error:
            raise ModelError(f"{self.path}: {error}") from error

    def _connect(self) -> sqlite3.Connection:
        # The default rollback journal, not WAL: one file then holds every write, and copying the folder is safe.
        connection = sqlite3.connect(self.path or ":memory:", timeout=30, check_same_thread=False)
        connection.execute("PRAGMA secure_delete = ON")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > JOURNAL_VERSION:
            raise ModelError(
                f"{self.path}: journal format {version} is newer than this release; upgrade connectionmind"
            )
        if version == 0:
            connection.executescript(SCHEMA)
        return connection


def _key(change: Change) -> str:
    if isinstance(change, Interaction) and change.id:
        return f"id:{change.id}"
    if change.type == "delete_user":
        return f"delete_user:{change.user}"
    if change.type == "withdraw_item":
        return f"withdraw_item:{change.item}"
    if change.type == "item":
        return uuid.uuid4().hex  # harmless to repeat, and a title may well change back
    return hashlib.sha256(change.model_dump_json().encode()).hexdigest()[:32]

"""Changes in the order they were acknowledged, in an SQLite file inside the model folder.

A journal that lost a row would bring a deleted user back, so it is checked when it is opened: against a seal inside
it, which changes with each transaction, and against a count of its removals in a file beside it.
"""

import hashlib
import json
import sqlite3
import threading
import time
import uuid
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from connectionmind.errors import ConflictError, ModelError
from connectionmind.folders import JOURNAL, MANIFEST, REMOVALS, read_manifest
from connectionmind.graphs.changes import CHANGE, Change, DeleteUser, Entry, Interaction, is_removal, nodes_named

JOURNAL_VERSION, FIRST_SEALED_FORMAT = 2, 3
SCHEMA = (
    "CREATE TABLE IF NOT EXISTS changes (number INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE, "
    "stored INTEGER NOT NULL, change TEXT NOT NULL)",
    "CREATE TABLE seal (digest TEXT NOT NULL, last INTEGER NOT NULL)",
    "INSERT INTO seal VALUES ('0', 0)",
    f"PRAGMA user_version = {JOURNAL_VERSION}",
)
COUNT_REMOVALS = "SELECT count(*) FROM changes WHERE key GLOB 'delete_user:*' OR key GLOB 'withdraw_item:*'"
Row = tuple[int, str, int, str]


class Journal:
    """Held in memory for a model without a folder."""

    def __init__(self, folder: Path | None) -> None:
        self.path = folder and folder.absolute() / JOURNAL
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        if folder and (folder / MANIFEST).exists():
            self._check(folder, read_manifest(folder).get("format_version", 0) >= FIRST_SEALED_FORMAT)

    def append(self, changes: Sequence[Change]) -> int:
        """Store all of the changes or none, durably. Returns how many were not there already."""
        now = time.time_ns() // 1_000_000
        return self._write(lambda database: [each for each in changes if _insert(database, _key(each), now, each)])

    def adopt(self, entries: Iterable[Entry]) -> None:
        """Take in another journal's entries, under their own keys. Makes the file if there is none."""
        rows = [(entry.key, entry.stored, entry.change.model_dump_json()) for entry in entries]

        def insert(database: sqlite3.Connection) -> list[Change]:
            database.executemany("INSERT OR IGNORE INTO changes (key, stored, change) VALUES (?, ?, ?)", rows)
            deletions = database.execute("SELECT change FROM changes WHERE key GLOB 'delete_user:*'")
            return [CHANGE.validate_json(change) for (change,) in deletions]

        self._write(insert)

    def entries(self, after: int = 0) -> list[Entry]:
        return self.unread(after)[0]

    def unread(self, after: int, known: Container[str] = ()) -> tuple[list[Entry], int]:
        """The entries after a number, but for those whose keys are `known`; and the last number."""
        if self._connection is None and not (self.path and self.path.exists()):
            return [], after
        with self._database() as database:
            rows = database.execute("SELECT * FROM changes WHERE number > ? ORDER BY number", (after,)).fetchall()
            entries = [
                Entry(n, key, at, CHANGE.validate_json(change)) for n, key, at, change in rows if key not in known
            ]
            return entries, rows[-1][0] if rows else after

    def _write(self, insert: Callable[[sqlite3.Connection], list[Change]]) -> int:
        """`insert` gives the changes that it stored. What a user among them deleted had posted is erased."""
        with self._database() as database:
            database.execute("BEGIN IMMEDIATE")
            if _version(database) < JOURNAL_VERSION:
                for statement in SCHEMA:
                    database.execute(statement)
            digest, last = database.execute("SELECT * FROM seal").fetchone()
            stored = insert(database)
            # A row counts in the seal once when it comes, and is cancelled by counting again when it goes.
            changed = database.execute("SELECT * FROM changes WHERE number > ?", (last,)).fetchall()
            last = max([last, *(row[0] for row in changed)])
            for user in (change.user for change in stored if isinstance(change, DeleteUser)):
                changed += _erase(database, user)
            database.execute("UPDATE seal SET digest = ?, last = ?", (hex(int(digest, 16) ^ _digest(changed)), last))
            removals = database.execute(COUNT_REMOVALS).fetchone()[0] if any(map(is_removal, stored)) else None
        if self.path and removals:
            unfinished = self.path.with_name(f".{uuid.uuid4().hex}")
            unfinished.write_text(json.dumps({"removals": removals}))
            unfinished.replace(self.path.with_name(REMOVALS))
        return len(stored)

    def _check(self, folder: Path, must_be_sealed: bool) -> None:
        assert self.path
        if not self.path.exists():
            if must_be_sealed:
                raise self._damaged("it is missing")
            return
        try:
            # Read first, so that a deletion in between can only raise the journal's own count.
            removals = (
                int(json.loads((folder / REMOVALS).read_text())["removals"]) if (folder / REMOVALS).exists() else 0
            )
        except (ValueError, LookupError, TypeError) as error:
            raise ModelError(f"{folder / REMOVALS}: altered since it was written") from error
        with self._database() as database:
            database.execute("BEGIN")
            if _version(database) < (JOURNAL_VERSION if must_be_sealed else 1):
                raise self._damaged("it was emptied or replaced")
            if _version(database) == JOURNAL_VERSION:
                digest, last = database.execute("SELECT * FROM seal").fetchone() or ("", 0)
                if digest != hex(_digest(database.execute("SELECT * FROM changes WHERE number <= ?", (last,)))):
                    raise self._damaged("it was altered")
            if database.execute(COUNT_REMOVALS).fetchone()[0] < removals:
                raise self._damaged("it is older than the last deletion")

    def _damaged(self, cause: object) -> ModelError:
        return ModelError(f"{self.path}: {cause}. It records who was deleted: restore it, or train into a new folder")

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                if self._connection is None:
                    self._connection = self._connect()
                with self._connection:
                    yield self._connection
        except sqlite3.OperationalError as error:  # busy, full or read-only, but also a missing table
            raise ModelError(f"{self.path}: {error}") from error
        except (sqlite3.Error, ValidationError) as error:
            raise self._damaged("it was cut or altered") from error

    def _connect(self) -> sqlite3.Connection:
        if self.path and not self.path.exists():
            self.path.touch()  # SQLite's own choice of permissions does not follow the umask
        # The default rollback journal, not WAL: one file then holds every write, and copying the folder is safe.
        connection = sqlite3.connect(self.path or ":memory:", timeout=30, check_same_thread=False)
        connection.execute("PRAGMA secure_delete = ON")
        if (version := _version(connection)) > JOURNAL_VERSION:
            raise ModelError(
                f"{self.path}: journal format {version} is newer than this release; upgrade connectionmind"
            )
        return connection


def _version(database: sqlite3.Connection) -> int:
    return database.execute("PRAGMA user_version").fetchone()[0]


def _digest(rows: Iterable[Row]) -> int:
    digest = 0
    for row in rows:
        digest ^= int.from_bytes(hashlib.sha256(ascii(row).encode()).digest())
    return digest


def _insert(database: sqlite3.Connection, key: str, now: int, change: Change) -> bool:
    def stored_under(key: str) -> str | None:
        row = database.execute("SELECT change FROM changes WHERE key = ?", (key,)).fetchone()
        return row and row[0]

    if (earlier := stored_under(key)) is not None:
        if CHANGE.validate_json(earlier) != change:
            raise ConflictError(f"the id {getattr(change, 'id', None)!r} was already used for another interaction")
        return False
    for node_type, _, own_id in (name.partition(":") for name in nodes_named(change)):
        removal, word = ("delete_user", "deleted") if node_type == "user" else ("withdraw_item", "withdrawn")
        if stored_under(f"{removal}:{own_id}"):
            raise ConflictError(f"{node_type} {own_id!r} was {word}")
    database.execute("INSERT INTO changes (key, stored, change) VALUES (?, ?, ?)", (key, now, change.model_dump_json()))
    return True


def _erase(database: sqlite3.Connection, user: str) -> list[Row]:
    """Compared in Python: SQLite's JSON functions end a text at a NUL."""
    rows = database.execute("SELECT * FROM changes WHERE instr(change, ?)", (json.dumps(user, ensure_ascii=False),))
    changes = ((row, CHANGE.validate_json(row[3])) for row in rows.fetchall())
    posted = [row for row, change in changes if f"user:{user}" in nodes_named(change) and not is_removal(change)]
    database.executemany("DELETE FROM changes WHERE number = ?", [row[:1] for row in posted])
    return posted


def _key(change: Change) -> str:
    if isinstance(change, Interaction) and change.id:
        return f"id:{change.id}"
    if change.type == "delete_user":
        return f"delete_user:{change.user}"
    if change.type == "withdraw_item":
        return f"withdraw_item:{change.item}"
    if change.type in ("item", "availability") or (change.type == "user" and (change.title or change.attributes)):
        return uuid.uuid4().hex  # harmless to repeat, and may well be changed back
    # Without the fields that came after the first journals, so that a retry is known across an upgrade.
    unused = {name for name in ("kind", "rating", "title", "attributes") if getattr(change, name, None) in (None, {})}
    return hashlib.sha256(change.model_dump_json(exclude=unused).encode()).hexdigest()[:32]

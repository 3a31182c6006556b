"""Changes in the order they were acknowledged, in an SQLite file inside the model folder.

A journal that lost a row would bring a deleted user back, so it is checked when it is opened: against a seal inside
it, which changes with each transaction, and against a count of its removals in a file beside it.
"""

import hashlib
import json
import sqlite3
import threading
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from connectionmind.datasets.meanings import Meanings
from connectionmind.errors import ConflictError, ModelError
from connectionmind.graphs.changes import (
    Change,
    DeleteUser,
    Entry,
    Interaction,
    nodes_named,
    removals_in,
    strengths_of,
)
from connectionmind.graphs.removals import Removals
from connectionmind.storage.journal_rows import (
    IS_REMOVAL,
    Row,
    entry_of,
    new_row,
    removal_key,
    row_of,
    upgraded,
)
from connectionmind.support.folders import (
    JOURNAL,
    MANIFEST,
    REMOVALS,
    WRITES,
    read_manifest,
    replace_durably,
)

JOURNAL_VERSION = 3
FIRST_SEALED_VERSION = 2
FIRST_SEALED_FORMAT = 3
"""From this model format on, a folder always has a journal."""
SCHEMA = (
    "DROP TABLE IF EXISTS changes",
    "DROP TABLE IF EXISTS seal",
    "CREATE TABLE changes (number INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE, "
    "stored INTEGER NOT NULL, change TEXT NOT NULL, event TEXT UNIQUE, strength REAL)",
    "CREATE TABLE seal (digest TEXT NOT NULL, last INTEGER NOT NULL)",
    "INSERT INTO seal VALUES ('0', 0)",
    f"PRAGMA user_version = {JOURNAL_VERSION}",
)
INSERT = "INSERT OR IGNORE INTO changes VALUES (?, ?, ?, ?, ?, ?)"
COUNT_REMOVALS = f"SELECT count(*) FROM changes WHERE {IS_REMOVAL}"


class Posted(int):
    """How many changes were stored. A retry is not counted."""

    skipped: list[int]
    """The places, from 0, of the changes that were left out for naming a deleted user or a withdrawn item."""

    def __new__(cls, stored: int, skipped: Sequence[int] = ()) -> Self:
        posted = super().__new__(cls, stored)
        posted.skipped = list(skipped)
        return posted


class Journal:
    """Held in memory for a model without a folder."""

    def __init__(self, folder: Path | None) -> None:
        self.path = folder and folder.absolute() / JOURNAL
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        self._writes_path = self.path and self.path.with_name(WRITES)
        self._writes_in_memory = 0
        if folder and (folder / MANIFEST).exists():
            self._check(
                folder, read_manifest(folder).get("format_version", 0) >= FIRST_SEALED_FORMAT
            )

    def append(
        self, changes: Sequence[Change], meanings: Meanings, skip_removed: bool = False
    ) -> Posted:
        """Store all of the changes or none, durably. Readers learn of them from `announce`."""
        now = time.time_ns() // 1_000_000
        strengths = iter(
            strengths_of(
                [change for change in changes if isinstance(change, Interaction)], meanings
            )
        )
        stored = 0
        skipped = []
        with self._writing() as (database, erased):
            for place, change in enumerate(changes):
                row = new_row(
                    change, now, next(strengths) if isinstance(change, Interaction) else None
                )
                if _is_retry(database, row, change):
                    continue
                if refusal := _refusal(database, change):
                    if not skip_removed:
                        raise ConflictError(refusal)
                    skipped.append(place)
                    continue
                database.execute(INSERT, row)
                stored += 1
                if isinstance(change, DeleteUser):
                    # Narrowed by a search of the text: SQLite's JSON functions end an id at a NUL.
                    spelled = json.dumps(change.user, ensure_ascii=False)
                    suspects = _select(database, "instr(change, ?)", spelled)
                    erased += _erase(database, suspects, removals_in([entry_of(row)]))
        return Posted(stored, skipped)

    def adopt(self, entries: Iterable[Entry]) -> None:
        """Take in another journal's entries, under their own keys. Makes the file if there is none."""
        with self._writing() as (database, erased):
            database.executemany(INSERT, map(row_of, entries))
            removals = removals_in(map(entry_of, _select(database, IS_REMOVAL)))
            if removals.user_digests:
                erased += _erase(database, _select(database, "true"), removals)
        self.announce()

    def announce(self) -> None:
        self._writes_in_memory += 1
        if self._writes_path:
            with self._writes_path.open("ab") as file:
                file.write(b".")

    def writes(self) -> int:
        """How many were announced, by any process."""
        try:
            return self._writes_path.stat().st_size if self._writes_path else self._writes_in_memory
        except FileNotFoundError:
            return 0

    def contents(self) -> bytes:
        """Of its file. Opening and closing that file in any other way would drop this process's locks on it."""
        with self._database() as database:
            return database.serialize()

    def entries(self, after: int = 0) -> list[Entry]:
        return self.unread(after)[0]

    def unread(self, after: int, known: Container[str] = ()) -> tuple[list[Entry], int]:
        """The entries after a number, but for those whose keys are `known`; and the last number."""
        if not self._exists():
            return [], after
        with self._database() as database:
            rows = _select(database, "number > ?", after)
            entries = [entry_of(row) for row in rows if row.key not in known]
            return entries, (rows[-1].number or after) if rows else after

    def removals(self) -> Removals:
        if not self._exists():
            return Removals()
        with self._database() as database:
            return removals_in(map(entry_of, _select(database, IS_REMOVAL)))

    def try_writing(self) -> None:
        """Raises what a write would, for a lock, a full disk or a lack of permission. It changes nothing."""
        with self._database() as database:
            database.execute("BEGIN IMMEDIATE")
            database.execute("CREATE TABLE trial (nothing_at_all)")
            database.rollback()

    def compact(self) -> None:
        """Write the file anew, so that no page of it holds anything but the present rows."""
        self.adopt([])
        with self._database() as database:
            database.execute("VACUUM")

    def _exists(self) -> bool:
        return self._connection is not None or bool(self.path and self.path.exists())

    @contextmanager
    def _writing(self) -> Iterator[tuple[sqlite3.Connection, list[Row]]]:
        """One transaction. The caller puts each row that it erases into the list."""
        with self._database() as database:
            database.execute("BEGIN IMMEDIATE")
            if _version(database) < JOURNAL_VERSION:
                earlier_rows = _select(database, "true") if _version(database) else []
                for statement in SCHEMA:
                    database.execute(statement)
                database.executemany(INSERT, earlier_rows)
            digest, last = database.execute("SELECT * FROM seal").fetchone()
            erased: list[Row] = []
            yield database, erased
            # A row counts in the seal once when it comes, and is cancelled by counting again when it goes.
            added = _select(database, "number > ?", last)
            gone = [row for row in erased if row.number is not None and row.number <= last]
            digest = hex(int(digest, 16) ^ _digest(added + gone))
            database.execute(
                "UPDATE seal SET digest = ?, last = ?",
                (digest, added[-1].number if added else last),
            )
            has_removed = database.execute(f"{COUNT_REMOVALS} AND number > ?", (last,)).fetchone()[
                0
            ]
            removals = database.execute(COUNT_REMOVALS).fetchone()[0] if has_removed else 0
        if self.path and removals:
            replace_durably(self.path.with_name(REMOVALS), json.dumps({"removals": removals}))

    def _check(self, folder: Path, must_be_sealed: bool) -> None:
        assert self.path
        if not self.path.exists():
            if must_be_sealed:
                raise self._damaged("it is missing")
            return
        try:
            # Read first, so that a deletion in between can only raise the journal's own count.
            removals = (
                int(json.loads((folder / REMOVALS).read_text())["removals"])
                if (folder / REMOVALS).exists()
                else 0
            )
        except (ValueError, LookupError, TypeError) as error:
            raise ModelError(f"{folder / REMOVALS}: altered since it was written") from error
        with self._database() as database:
            database.execute("BEGIN")
            if _version(database) < (FIRST_SEALED_VERSION if must_be_sealed else 1):
                raise self._damaged("it was emptied or replaced")
            if _version(database) >= FIRST_SEALED_VERSION:
                digest, last = database.execute("SELECT * FROM seal").fetchone() or ("", 0)
                if digest != hex(
                    _digest(database.execute("SELECT * FROM changes WHERE number <= ?", (last,)))
                ):
                    raise self._damaged("it was altered")
            if database.execute(COUNT_REMOVALS).fetchone()[0] < removals:
                raise self._damaged("it is older than the last deletion")

    def _damaged(self, cause: object) -> ModelError:
        return ModelError(
            f"{self.path}: {cause}. It records who was deleted: restore it, or train into a new folder"
        )

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                if self._connection is None:
                    self._connection = self._connect()
                with self._connection:
                    yield self._connection
        except (
            sqlite3.OperationalError
        ) as error:  # busy, full or read-only, but also a missing table
            raise ModelError(f"{self.path}: {error}") from error
        except (sqlite3.Error, ValidationError) as error:
            raise self._damaged("it was cut or altered") from error

    def _connect(self) -> sqlite3.Connection:
        if self.path and not self.path.exists():
            self.path.touch()  # SQLite's own choice of permissions does not follow the umask
        # The default rollback journal, not WAL: one file then holds every write, and copying the folder is safe.
        connection = sqlite3.connect(self.path or ":memory:", timeout=30, check_same_thread=False)
        connection.execute("PRAGMA secure_delete = ON")
        # Deleting the rollback journal is what commits. Only EXTRA syncs the folder after that.
        connection.execute("PRAGMA synchronous = EXTRA")
        connection.execute(
            "PRAGMA fullfsync = ON"
        )  # on macOS a plain fsync stops at the drive's cache
        if (version := _version(connection)) > JOURNAL_VERSION:
            raise ModelError(
                f"{self.path}: journal format {version} is newer than this release; upgrade connectionmind"
            )
        return connection


def _version(database: sqlite3.Connection) -> int:
    return database.execute("PRAGMA user_version").fetchone()[0]


def _select(database: sqlite3.Connection, condition: str, *values: object) -> list[Row]:
    """A journal of an earlier version is read as if it were upgraded, which its next write does for good."""
    rows = database.execute(f"SELECT * FROM changes WHERE {condition} ORDER BY number", values)
    return [Row(*row) if len(row) == len(Row._fields) else upgraded(*row) for row in rows]


def _digest(rows: Iterable[tuple]) -> int:
    digest = 0
    for row in rows:
        digest ^= int.from_bytes(hashlib.sha256(ascii(tuple(row)).encode()).digest())
    return digest


def _is_retry(database: sqlite3.Connection, row: Row, change: Change) -> bool:
    if row.event is None:
        return bool(_select(database, "key = ?", row.key))
    earlier = _select(database, "event = ?", row.event)
    if earlier and entry_of(earlier[0]).change != change:
        raise ConflictError(f"the id {row.event!r} was already used for another interaction")
    return bool(earlier)


def _refusal(database: sqlite3.Connection, change: Change) -> str | None:
    for name in nodes_named(change):
        if _select(database, "key = ?", removal_key(name)):
            node_type, _, own_id = name.partition(":")
            return f"{node_type} {own_id!r} was {'deleted' if node_type == 'user' else 'withdrawn'}"
    return None


def _erase(database: sqlite3.Connection, rows: Iterable[Row], removals: Removals) -> list[Row]:
    """Of these rows, those that name a deleted user."""
    deleted = Removals(removals.user_digests)
    theirs = [
        row for row in rows if any(name in deleted for name in nodes_named(entry_of(row).change))
    ]
    database.executemany("DELETE FROM changes WHERE number = ?", [(row.number,) for row in theirs])
    return theirs

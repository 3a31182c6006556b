"""Changes in the order they were acknowledged, in an SQLite file inside the model folder.

A journal that lost a row would bring a deleted user back, so it is checked in two ways when it is
opened. Its *seal* is the XOR of its rows' hashes, which each transaction brings up to date; that
shows a row that was changed or lost. A file beside it counts its removals; that shows a journal
that was replaced by an older one.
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
CREATE_TABLES = (
    "DROP TABLE IF EXISTS changes",
    "DROP TABLE IF EXISTS seal",
    "CREATE TABLE changes (number INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE, "
    "stored INTEGER NOT NULL, change TEXT NOT NULL, event TEXT UNIQUE, strength REAL)",
    "CREATE TABLE seal (digest TEXT NOT NULL, last INTEGER NOT NULL)",
    "INSERT INTO seal VALUES ('0', 0)",
    f"PRAGMA user_version = {JOURNAL_VERSION}",
)
INSERT = "INSERT OR IGNORE INTO changes VALUES (?, ?, ?, ?, ?, ?)"


class Posted(int):
    """The number of changes that a post stored, as an `int`.

    A retry of a change that was already stored is not counted, nor is a change that was skipped.
    """

    skipped: list[int]
    """The places, counted from 0, of the changes or the feedback that was left out.

    Each of them named a deleted user or a withdrawn item.
    """

    def __new__(cls, stored: int, skipped: Sequence[int] = ()) -> Self:
        posted = super().__new__(cls, stored)
        posted.skipped = list(skipped)
        return posted


class Journal:
    """A model without a folder has its journal in memory."""

    def __init__(self, folder: Path | None) -> None:
        self.path = folder.absolute() / JOURNAL if folder else None
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        self._writes_path = self.path.with_name(WRITES) if self.path else None
        self._writes_in_memory = 0
        if folder and (folder / MANIFEST).exists():
            model_format = read_manifest(folder).get("format_version", 0)
            self._check(folder, must_be_sealed=model_format >= FIRST_SEALED_FORMAT)

    def append(
        self, changes: Sequence[Change], meanings: Meanings, skip_removed: bool = False
    ) -> Posted:
        """Store all of the changes or none, durably. Readers learn of them from `announce`."""
        now = time.time_ns() // 1_000_000
        interactions = [change for change in changes if isinstance(change, Interaction)]
        strengths = iter(strengths_of(interactions, meanings))
        stored = 0
        skipped = []
        with self._writing() as (database, erased):
            for place, change in enumerate(changes):
                strength = next(strengths) if isinstance(change, Interaction) else None
                row = new_row(change, now, strength)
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
                    # A search of the text finds the rows that may name the user. SQLite's JSON
                    # functions would miss an id that holds a NUL.
                    spelled = json.dumps(change.user, ensure_ascii=False)
                    suspects = _select(database, "instr(change, ?)", spelled)
                    erased += _erase(database, suspects, removals_in([entry_of(row)]))
        return Posted(stored, skipped)

    def adopt(self, entries: Iterable[Entry]) -> None:
        """Take in another journal's entries, under their own keys. Makes the file if need be."""
        with self._writing() as (database, erased):
            database.executemany(INSERT, map(row_of, entries))
            removals = removals_in(map(entry_of, _select(database, IS_REMOVAL)))
            if removals.user_digests:
                erased += _erase(database, _select(database, "true"), removals)
        self.announce()

    def announce(self) -> None:
        """Tell every process of a write, by making a file one byte longer."""
        self._writes_in_memory += 1
        if self._writes_path:
            with self._writes_path.open("ab") as file:
                file.write(b".")

    def writes(self) -> int:
        """How many writes were announced, by any process."""
        if self._writes_path is None:
            return self._writes_in_memory
        try:
            return self._writes_path.stat().st_size
        except FileNotFoundError:
            return 0

    def contents(self) -> bytes:
        """The file's bytes. Opening and closing it directly would drop this process's locks."""
        with self._database() as database:
            return database.serialize()

    def entries(self, after: int = 0) -> list[Entry]:
        entries, _ = self.unread(after)
        return entries

    def unread(self, after: int, known: Container[str] = ()) -> tuple[list[Entry], int]:
        """The entries after a number whose keys are not `known`, and the last row's number."""
        if not self._exists():
            return [], after
        with self._database() as database:
            rows = _select(database, "number > ?", after)
            entries = [entry_of(row) for row in rows if row.key not in known]
        last = rows[-1].number if rows else None
        return entries, last or after

    def removals(self) -> Removals:
        if not self._exists():
            return Removals()
        with self._database() as database:
            return removals_in(map(entry_of, _select(database, IS_REMOVAL)))

    def try_writing(self) -> None:
        """Change nothing, but raise what a write would for a lock, a full disk or a permission."""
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
                _create_or_upgrade(database)
            digest, last_sealed = database.execute("SELECT * FROM seal").fetchone()
            erased: list[Row] = []
            yield database, erased
            _update_seal(database, digest, last_sealed, erased)
            has_new_removal = _count_removals(database, after=last_sealed) > 0
            removals = _count_removals(database) if has_new_removal else 0
        if self.path and removals:
            replace_durably(self.path.with_name(REMOVALS), json.dumps({"removals": removals}))

    def _check(self, folder: Path, must_be_sealed: bool) -> None:
        assert self.path
        if not self.path.exists():
            if must_be_sealed:
                raise self._damaged("it is missing")
            return
        # This is read first, so that a deletion in between can only raise the journal's own count.
        recorded_removals = _recorded_removals(folder)
        least_version = FIRST_SEALED_VERSION if must_be_sealed else 1
        with self._database() as database:
            database.execute("BEGIN")
            version = _version(database)
            if version < least_version:
                raise self._damaged("it was emptied or replaced")
            if version >= FIRST_SEALED_VERSION and not _matches_seal(database):
                raise self._damaged("it was altered")
            if _count_removals(database) < recorded_removals:
                raise self._damaged("it is older than the last deletion")

    def _damaged(self, cause: str) -> ModelError:
        return ModelError(
            f"{self.path}: {cause}. "
            "It records who was deleted: restore it, or train into a new folder"
        )

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                if self._connection is None:
                    self._connection = self._connect()
                with self._connection:
                    yield self._connection
        except sqlite3.OperationalError as error:  # busy, full, read-only, or lacking a table
            raise ModelError(f"{self.path}: {error}") from error
        except (sqlite3.Error, ValidationError) as error:
            raise self._damaged("it was cut or altered") from error

    def _connect(self) -> sqlite3.Connection:
        if self.path and not self.path.exists():
            self.path.touch()  # SQLite's own choice of permissions does not follow the umask
        # SQLite's default rollback journal is used, and not WAL. One file then holds every write,
        # and copying the folder is safe.
        connection = sqlite3.connect(self.path or ":memory:", timeout=30, check_same_thread=False)
        connection.execute("PRAGMA secure_delete = ON")
        # Deleting the rollback journal is what commits. Only EXTRA syncs the folder after that.
        connection.execute("PRAGMA synchronous = EXTRA")
        # On macOS a plain fsync stops at the drive's cache.
        connection.execute("PRAGMA fullfsync = ON")
        version = _version(connection)
        if version > JOURNAL_VERSION:
            raise ModelError(
                f"{self.path}: journal format {version} is newer than this release; "
                "upgrade connectionmind"
            )
        return connection


def _version(database: sqlite3.Connection) -> int:
    return database.execute("PRAGMA user_version").fetchone()[0]


def _create_or_upgrade(database: sqlite3.Connection) -> None:
    earlier_rows = _select(database, "true") if _version(database) else []
    for statement in CREATE_TABLES:
        database.execute(statement)
    database.executemany(INSERT, earlier_rows)


def _select(database: sqlite3.Connection, condition: str, *values: object) -> list[Row]:
    """The rows of an earlier version are upgraded as they are read. A write upgrades the file."""
    rows = database.execute(f"SELECT * FROM changes WHERE {condition} ORDER BY number", values)
    return [Row(*row) if len(row) == len(Row._fields) else upgraded(*row) for row in rows]


def _count_removals(database: sqlite3.Connection, after: int | None = None) -> int:
    """In the whole journal, or in the rows after a number."""
    query = f"SELECT count(*) FROM changes WHERE {IS_REMOVAL}"
    if after is None:
        return database.execute(query).fetchone()[0]
    return database.execute(f"{query} AND number > ?", (after,)).fetchone()[0]


def _recorded_removals(folder: Path) -> int:
    """How many removals the folder's journal must hold."""
    path = folder / REMOVALS
    if not path.exists():
        return 0
    try:
        return int(json.loads(path.read_text())["removals"])
    except (ValueError, LookupError, TypeError) as error:
        raise ModelError(f"{path}: altered since it was written") from error


def _update_seal(
    database: sqlite3.Connection, digest: str, last_sealed: int, erased: Sequence[Row]
) -> None:
    """A row's hash is XORed in when the row comes, and is cancelled by the same when it goes."""
    added = _select(database, "number > ?", last_sealed)
    gone = [row for row in erased if row.number is not None and row.number <= last_sealed]
    new_digest = hex(int(digest, 16) ^ _digest(added + gone))
    new_last = added[-1].number if added else last_sealed
    database.execute("UPDATE seal SET digest = ?, last = ?", (new_digest, new_last))


def _matches_seal(database: sqlite3.Connection) -> bool:
    seal = database.execute("SELECT * FROM seal").fetchone()
    digest, last_sealed = seal or ("", 0)
    rows = database.execute("SELECT * FROM changes WHERE number <= ?", (last_sealed,))
    return digest == hex(_digest(rows))


def _digest(rows: Iterable[tuple]) -> int:
    digest = 0
    for row in rows:
        spelled = ascii(tuple(row)).encode()
        digest ^= int.from_bytes(hashlib.sha256(spelled).digest())
    return digest


def _is_retry(database: sqlite3.Connection, row: Row, change: Change) -> bool:
    if row.event is None:
        return bool(_select(database, "key = ?", row.key))
    earlier = _select(database, "event = ?", row.event)
    if earlier and entry_of(earlier[0]).change != change:
        raise ConflictError(f"the id {row.event!r} was already used for another interaction")
    return bool(earlier)


def _refusal(database: sqlite3.Connection, change: Change) -> str | None:
    """Why the change cannot be stored, if it names a deleted user or a withdrawn item."""
    for name in nodes_named(change):
        if _select(database, "key = ?", removal_key(name)):
            node_type, _, own_id = name.partition(":")
            fate = "deleted" if node_type == "user" else "withdrawn"
            return f"{node_type} {own_id!r} was {fate}"
    return None


def _erase(database: sqlite3.Connection, rows: Iterable[Row], removals: Removals) -> list[Row]:
    """Delete those of the rows that name a deleted user, and return them."""
    deleted = Removals(removals.user_digests)  # without the withdrawn items, whose rows stay
    theirs = []
    for row in rows:
        names = nodes_named(entry_of(row).change)
        if any(name in deleted for name in names):
            theirs.append(row)
    database.executemany("DELETE FROM changes WHERE number = ?", [(row.number,) for row in theirs])
    return theirs

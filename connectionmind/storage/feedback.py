"""The latest impressions of answers, and whether each was clicked, in an SQLite file."""

import secrets
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Literal

import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from connectionmind.errors import ModelError
from connectionmind.graphs.changes import Id
from connectionmind.graphs.removals import digest_of
from connectionmind.support.folders import FEEDBACK

MOST_IMPRESSIONS = 500_000
ANSWER_ID = (
    r"^(policy|student|viewing|related|query|similar|trending)"  # the route
    r"\.(heavy|control|other)"  # the arm
    r"\.([a-z0-9-]{1,32})"  # the model's version
    r"\.(\d{14})"  # when it was trained
    r"\.[0-9a-f]{16}$"  # a random end
)
CREATE_TABLE = (
    "CREATE TABLE IF NOT EXISTS impressions (number INTEGER PRIMARY KEY AUTOINCREMENT, "
    "answer TEXT NOT NULL, position INTEGER NOT NULL, person TEXT, clicked INTEGER NOT NULL, "
    "UNIQUE (answer, position))"
)
UPSERT = (
    "INSERT INTO impressions (answer, position, person, clicked) VALUES (?, ?, ?, ?) "
    "ON CONFLICT (answer, position) DO UPDATE SET clicked = 1 WHERE excluded.clicked > clicked"
)
DELETE_OLDEST = (
    "DELETE FROM impressions WHERE number < (SELECT max(number) FROM impressions) - ? + 1"
)
# An answer's group is its id without the last 17 characters, which are a dot and the random end.
COUNT_BY_GROUP_AND_PERSON = (
    "SELECT substr(answer, 1, length(answer) - 17), coalesce(person, answer), "
    "count(*), sum(clicked) FROM impressions GROUP BY 1, 2"
)
DROP_TIME_SEPARATORS = str.maketrans("", "", "-:TZ")

Arm = Literal["heavy", "control", "other"]
"""A heavy user who gets the policy, one who is held on the student, or anyone else."""


def new_answer_id(route: str, arm: Arm, version: str, trained: str) -> str:
    """It holds all that clicks are grouped by, so answering stores nothing. It names no user."""
    digits = trained.translate(DROP_TIME_SEPARATORS)
    return f"{route}.{arm}.{version}.{digits}.{secrets.token_hex(8)}"


class Feedback(BaseModel):
    """The event that one place of an answer was shown, or was clicked.

    A click counts as its impression too, and an event that is posted again counts once. Feedback
    is used to measure click-through, and changes no answer.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    type: Literal["impression", "click"]
    """This is `"impression"` if the place was shown, and `"click"` if it was clicked."""
    answer: Annotated[str, Field(pattern=ANSWER_ID, description="The answer's `id`.")]
    """The `id` of the answer, exactly as the answer gave it."""
    position: Annotated[int, Field(ge=1, le=10_000, description="From 1.")]
    """The place in the answer's list, from 1 up to 10,000."""
    user: Annotated[Id | None, Field(description="Who saw it; null for an anonymous visitor.")]
    """The id of the user who saw it, or `None` for an anonymous visitor. It has no default."""


class FeedbackLog:
    """A row for each impression. It holds a digest of the user's id, and never the id."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FEEDBACK

    def add(self, events: Sequence[Feedback]) -> int:
        """Returns how many were new."""
        rows = [
            (each.answer, each.position, each.user and digest_of(each.user), each.type == "click")
            for each in events
        ]
        with self._database() as database:
            database.execute(CREATE_TABLE)
            stored = database.executemany(UPSERT, rows).rowcount
            database.execute(DELETE_OLDEST, (MOST_IMPRESSIONS,))
        return stored

    def forget(self, digests: Collection[str]) -> None:
        if not digests or not self.path.exists():
            return
        with self._database() as database:
            database.execute(CREATE_TABLE)
            database.execute("CREATE TEMP TABLE gone (person TEXT PRIMARY KEY)")
            database.executemany("INSERT INTO gone VALUES (?)", [(digest,) for digest in digests])
            database.execute("DELETE FROM impressions WHERE person IN gone")

    def holds(self, user: str) -> bool:
        """Write the file anew, and say whether the user's digest is anywhere in its bytes."""
        with self._database() as database:
            database.execute("VACUUM")
            return digest_of(user).encode() in database.serialize()

    def counts(self) -> pl.DataFrame:
        """The impressions and the clicks, for each person and each group of answers.

        Each answer to an anonymous visitor counts as a person of its own.
        """
        rows = []
        if self.path.exists():
            with self._database() as database:
                (has_table,) = database.execute("SELECT count(*) FROM sqlite_schema").fetchone()
                if has_table:
                    rows = database.execute(COUNT_BY_GROUP_AND_PERSON).fetchall()
        schema = {"group": str, "person": str, "impressions": int, "clicks": int}
        counts = pl.DataFrame(rows, schema, orient="row")

        group = pl.col("group").str.split(".").list
        # 20240517183000 becomes 2024-05-17T18:30:00Z.
        trained = group.get(3).str.replace(r"(....)(..)(..)(..)(..)(..)", "$1-$2-${3}T$4:$5:${6}Z")
        counts = counts.with_columns(
            route=group.get(0), arm=group.get(1), model_version=group.get(2), model_trained=trained
        )
        return counts.drop("group")

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        try:
            if not self.path.exists():
                self.path.touch()  # SQLite's own choice of permissions does not follow the umask
            with closing(sqlite3.connect(self.path, timeout=30)) as database:
                database.execute("PRAGMA secure_delete = ON")
                with database:
                    yield database
        except (sqlite3.Error, OSError) as error:
            raise ModelError(f"{self.path}: {error}") from error

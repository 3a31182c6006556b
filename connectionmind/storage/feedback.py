"""What became of answers: each impression, and whether it was clicked. The latest are kept, in an SQLite file."""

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
ROUTES = "policy|student|viewing|related|query|similar|trending"
ANSWER_ID = rf"^({ROUTES})\.(heavy|control|other)\.([a-z0-9-]{{1,32}})\.(\d{{14}})\.[0-9a-f]{{16}}$"
SCHEMA = (
    "CREATE TABLE IF NOT EXISTS impressions (number INTEGER PRIMARY KEY AUTOINCREMENT, answer TEXT NOT NULL, "
    "position INTEGER NOT NULL, person TEXT, clicked INTEGER NOT NULL, UNIQUE (answer, position))"
)
UPSERT = (
    "INSERT INTO impressions (answer, position, person, clicked) VALUES (?, ?, ?, ?) "
    "ON CONFLICT (answer, position) DO UPDATE SET clicked = 1 WHERE excluded.clicked > clicked"
)
COUNTS = (
    # An answer's id without its random end says which group it is of.
    "SELECT substr(answer, 1, length(answer) - 17), coalesce(person, answer), count(*), sum(clicked) "
    "FROM impressions GROUP BY 1, 2"
)
NOT_DIGITS = dict.fromkeys(map(ord, "-:TZ"))

Arm = Literal["heavy", "control", "other"]
"""A heavy user whom the router gives the policy, one whom it holds on the student, or anyone else."""


def new_answer_id(route: str, arm: Arm, version: str, trained: str) -> str:
    """It holds all that clicks are counted by, so that answering stores nothing. It tells nothing of the user."""
    return f"{route}.{arm}.{version}.{trained.translate(NOT_DIGITS)}.{secrets.token_hex(8)}"


class Feedback(BaseModel):
    """One place of an answer was shown, or was clicked. A click counts as its impression too."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    type: Literal["impression", "click"]
    answer: Annotated[str, Field(pattern=ANSWER_ID, description="The answer's `id`.")]
    position: Annotated[int, Field(ge=1, le=10_000, description="From 1.")]
    user: Annotated[Id | None, Field(description="Who saw it; null for an anonymous visitor.")]


class FeedbackLog:
    """A user stands in it as a digest of their id."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FEEDBACK

    def add(self, events: Sequence[Feedback]) -> int:
        """Returns how many were new."""
        rows = [
            (each.answer, each.position, each.user and digest_of(each.user), each.type == "click")
            for each in events
        ]
        self.path.touch()  # SQLite's own choice of permissions does not follow the umask
        with self._database() as database:
            database.execute(SCHEMA)
            stored = database.executemany(UPSERT, rows).rowcount
            oldest_kept = "(SELECT max(number) FROM impressions) - ? + 1"
            database.execute(
                f"DELETE FROM impressions WHERE number < {oldest_kept}", (MOST_IMPRESSIONS,)
            )
        return stored

    def forget(self, digests: Collection[str]) -> None:
        if digests and self.path.exists():
            with self._database() as database:
                database.execute(SCHEMA)
                database.execute("CREATE TEMP TABLE gone (person TEXT PRIMARY KEY)")
                database.executemany(
                    "INSERT INTO gone VALUES (?)", [(digest,) for digest in digests]
                )
                database.execute("DELETE FROM impressions WHERE person IN gone")

    def holds(self, user: str) -> bool:
        """In any of its bytes, once it is written anew."""
        with self._database() as database:
            database.execute("VACUUM")
            return digest_of(user).encode() in database.serialize()

    def counts(self) -> pl.DataFrame:
        """For each person and kind of answer, the impressions and the clicks. An anonymous answer is a person."""
        rows = []
        if self.path.exists():
            with self._database() as database:
                if database.execute("SELECT count(*) FROM sqlite_schema").fetchone()[0]:
                    rows = database.execute(COUNTS).fetchall()
        counts = pl.DataFrame(
            rows, {"group": str, "person": str, "impressions": int, "clicks": int}, orient="row"
        )
        route, arm, version, trained = (
            pl.col("group").str.split(".").list.get(place) for place in range(4)
        )
        trained = trained.str.replace(r"(....)(..)(..)(..)(..)(..)", "$1-$2-${3}T$4:$5:${6}Z")
        return counts.with_columns(
            route=route, arm=arm, model_version=version, model_trained=trained
        ).drop("group")

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        try:
            with closing(sqlite3.connect(self.path, timeout=30)) as database:
                database.execute("PRAGMA secure_delete = ON")
                with database:
                    yield database
        except sqlite3.Error as error:
            raise ModelError(f"{self.path}: {error}") from error

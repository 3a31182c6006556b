"""The changes that a trained model takes without retraining."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from connectionmind.datasets.cleaning import categories_in
from connectionmind.datasets.files import read_text
from connectionmind.datasets.meanings import Meanings
from connectionmind.datasets.schema import LONGEST_ID
from connectionmind.datasets.values import as_id, read_time, read_time_if_set
from connectionmind.errors import DataError
from connectionmind.graphs.removals import Removals

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _in_utc(given: Any) -> datetime | None:
    """Read as a table's cell is. One instant then has one spelling, so a retry is known however it is written."""
    milliseconds = None if given is None else read_time_if_set(given)
    return None if milliseconds is None else EPOCH + timedelta(milliseconds=milliseconds)


OptionalTime = Annotated[datetime | None, BeforeValidator(_in_utc)]
# Numbers are taken as ids, since JSON producers often send them so; booleans and fractions are not.
Id = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=LONGEST_ID),
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
]


Title = Annotated[str, StringConstraints(max_length=2000)]


def _as_text(value: Any) -> Any:
    """As a table's cell holds it."""
    if isinstance(value, list):
        return "|".join(str(_as_text(each)) for each in value)
    return (
        str(value).lower()
        if isinstance(value, bool)
        else as_id(value)
        if isinstance(value, int | float)
        else value
    )


Values = Annotated[
    dict[Id, Annotated[Title | None, BeforeValidator(_as_text)]], Field(max_length=100)
]


class _Change(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Interaction(_Change):
    type: Literal["interaction"] = "interaction"
    user: Id
    item: Id
    time: OptionalTime = Field(None, description="When it happened; by default, when it is stored.")
    weight: float = Field(
        1.0, ge=-1e12, le=1e12, description="Zero is merely seen; below zero is a return."
    )
    kind: Id | None = Field(default=None, description="Means what it does in the training data.")
    rating: float | None = Field(default=None, description="On the training data's scale.")
    id: Id | None = Field(None, description="A retry is known by this, or else by its time.")


class Friendship(_Change):
    type: Literal["friendship"] = "friendship"
    user: Id
    friend: Id
    time: OptionalTime = None

    @model_validator(mode="after")
    def _joins_two_users(self) -> "Friendship":
        if self.user == self.friend:
            raise ValueError("a user cannot be their own friend")
        return self


class NewUser(_Change):
    type: Literal["user"] = "user"
    user: Id
    title: Title | None = Field(
        default=None, description="The name under which their friends know them."
    )
    attributes: Values = Field(
        default={}, description="By the columns of the training data's users table."
    )


class NewItem(_Change):
    """For an item that exists, what is given replaces what it had, but for tags, which are added."""

    type: Literal["item"] = "item"
    item: Id
    title: Title | None = None
    text: Annotated[str, StringConstraints(max_length=20_000)] | None = None
    category: Id | None = Field(default=None, description="Several are written as Western|Fantasy.")
    keep_categories: bool = Field(
        default=False, description="Add the category to those that the item has."
    )
    tags: Annotated[list[Id], Field(max_length=100)] = []
    latitude: float | None = Field(default=None, ge=-90, le=90)
    longitude: float | None = Field(default=None, ge=-180, le=180)
    attributes: Values = Field(
        default={}, description="Any others, for filters. Each replaces its earlier value."
    )

    @model_validator(mode="after")
    def _has_whole_place(self) -> "NewItem":
        if (self.latitude is None) != (self.longitude is None):
            raise ValueError("give both latitude and longitude, or neither")
        return self

    @property
    def categories(self) -> list[str]:
        return categories_in(self.category) if self.category else []


class Availability(_Change):
    """An item that is switched off is offered to nobody until it is switched on. Paths may still pass through it."""

    type: Literal["availability"] = "availability"
    item: Id
    available: bool


class DeleteUser(_Change):
    type: Literal["delete_user"] = "delete_user"
    user: Id


class WithdrawItem(_Change):
    type: Literal["withdraw_item"] = "withdraw_item"
    item: Id


Change = Annotated[
    Interaction | Friendship | NewUser | NewItem | Availability | DeleteUser | WithdrawItem,
    Field(discriminator="type"),
]
CHANGE: TypeAdapter[Change] = TypeAdapter(Change)


class DeletedUser(_Change):
    """All that the journal keeps of a DeleteUser."""

    type: Literal["deleted_user"] = "deleted_user"
    digest: str


Record = Annotated[
    Interaction | Friendship | NewUser | NewItem | Availability | DeletedUser | WithdrawItem,
    Field(discriminator="type"),
]
RECORD: TypeAdapter[Record] = TypeAdapter(Record)


class Entry(NamedTuple):
    """A change as the journal holds it."""

    number: int
    key: str
    """The same for a change and its retry."""
    stored: int
    change: Record
    strength: float | None = None
    """Of an interaction; None if it is neutral."""

    @property
    def given_time(self) -> int | None:
        """In milliseconds."""
        given = getattr(self.change, "time", None)
        return given and read_time(given)


def read_changes(path: Path) -> list[Change]:
    changes = []
    for number, line in enumerate(re.split(r"\r\n?|\n", read_text(path)), 1):
        try:
            changes += [CHANGE.validate_json(line)] if line.strip() else []
        except ValidationError as error:
            cause = error.errors()[0]
            raise DataError(
                f"{path}, line {number}: {' '.join(map(str, cause['loc'][1:]))} {cause['msg']}"
            ) from error
    return changes


def nodes_named(change: Change | Record) -> list[str]:
    fields = {"user": "user", "friend": "user", "item": "item"}
    return [
        f"{node_type}:{getattr(change, field)}"
        for field, node_type in fields.items()
        if hasattr(change, field)
    ]


def is_removal(change: Change) -> bool:
    return isinstance(change, DeleteUser | WithdrawItem)


def removals_in(entries: Iterable[Entry]) -> Removals:
    changes = [entry.change for entry in entries]
    user_digests = frozenset(change.digest for change in changes if isinstance(change, DeletedUser))
    items = frozenset(change.item for change in changes if isinstance(change, WithdrawItem))
    return Removals(user_digests, items)


def strengths_of(posts: Sequence[Interaction], meanings: Meanings) -> list[float | None]:
    """What they would have as rows of a file."""
    rows = [(post.weight, post.rating, post.kind) for post in posts]
    if len(rows) == 1:
        return [meanings.strength_of_one(*rows[0])]
    return meanings.strengths_of_rows(rows) if rows else []


def read_anew(entries: Sequence[Entry], meanings: Meanings) -> list[Entry]:
    """A later model may give a kind or a rating another meaning. Where it gives none, a post keeps the one it had."""

    def is_open_to_reading(post: Interaction) -> bool:
        knows_kind = post.kind is None or meanings.knows(post.kind)
        knows_scale = post.rating is None or meanings.min_rating is not None
        is_plain = post.kind is None and post.rating is None
        return knows_kind and knows_scale and not is_plain and post.weight >= 0

    posts = {
        entry.key: entry.change
        for entry in entries
        if isinstance(entry.change, Interaction) and is_open_to_reading(entry.change)
    }
    strengths = dict(zip(posts, strengths_of(list(posts.values()), meanings), strict=True))
    return [
        entry._replace(strength=strengths[entry.key]) if entry.key in posts else entry
        for entry in entries
    ]

"""The changes that a trained model takes without retraining, and how the journal holds them."""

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
    """Reads a time as a table's cell is read.

    One instant then has one spelling, so a retry is recognised however its time is written.
    """
    if given is None:
        return None
    milliseconds = read_time_if_set(given)
    if milliseconds is None:
        return None
    return EPOCH + timedelta(milliseconds=milliseconds)


def _integer_as_text(value: object) -> object:
    """JSON producers often send ids as integers. Booleans and fractions are no ids."""
    return str(value) if type(value) is int else value


def _as_text(value: object) -> object:
    """An attribute's value as a table's cell would hold it."""
    if isinstance(value, list):
        return "|".join(str(_as_text(each)) for each in value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return as_id(value)
    return value


OptionalTime = Annotated[datetime | None, BeforeValidator(_in_utc)]
Id = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=LONGEST_ID),
    BeforeValidator(_integer_as_text),
]
Title = Annotated[str, StringConstraints(max_length=2000)]
AttributeValue = Annotated[Title | None, BeforeValidator(_as_text)]
AttributeValues = Annotated[dict[Id, AttributeValue], Field(max_length=100)]


class _Change(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Interaction(_Change):
    """A user did something with an item, such as watching, buying, rating or returning it.

    It means what the same row would in the training data. A user or an item that the model does
    not know yet is added, unless the interaction is of a neutral kind.
    """

    type: Literal["interaction"] = "interaction"
    """What tells this change from the others in JSON."""
    user: Id
    """The user's id."""
    item: Id
    """The item's id."""
    time: OptionalTime = Field(None, description="When it happened; by default, when it is stored.")
    """When it happened, in any form that a file's times may have. By default, when it is stored."""
    weight: float = Field(
        1.0, ge=-1e12, le=1e12, description="Zero is merely seen; below zero is a return."
    )
    """An amount, such as plays. Zero means merely seen, and a negative amount is a return."""
    kind: Id | None = Field(default=None, description="Means what it does in the training data.")
    """The kind of event: a common one such as `purchase`, or one that the training data has."""
    rating: float | None = Field(default=None, description="On the training data's scale.")
    """A rating on the training data's scale. A model whose data had no ratings refuses one."""
    id: Id | None = Field(None, description="A retry is known by this, or else by its time.")
    """Your own id of the event, by which a retry is recognised and counted once.

    Without it, a retry is recognised by its time and its other fields. With neither an id nor a
    time, each post is a new interaction.
    """


class Friendship(_Change):
    """Two users are friends of each other. A user that the model does not know yet is added."""

    type: Literal["friendship"] = "friendship"
    """What tells this change from the others in JSON."""
    user: Id
    """One user's id."""
    friend: Id
    """The other user's id, which must differ."""
    time: OptionalTime = None
    """When they became friends. By default, when the change is stored."""

    @model_validator(mode="after")
    def _joins_two_users(self) -> "Friendship":
        if self.user == self.friend:
            raise ValueError("a user cannot be their own friend")
        return self


class NewUser(_Change):
    """Adds a user. For one who exists, a title or attribute that is given replaces the old one."""

    type: Literal["user"] = "user"
    """What tells this change from the others in JSON."""
    user: Id
    """The user's id."""
    title: Title | None = Field(
        default=None, description="The name under which their friends know them."
    )
    """The name under which their friends know them."""
    attributes: AttributeValues = Field(
        default={}, description="By the columns of the training data's users table."
    )
    """Their values in those columns of the users table that `--trait` named. `None` removes one."""


class NewItem(_Change):
    """Adds an item. For one that exists, what is given replaces what it had, but tags are added."""

    type: Literal["item"] = "item"
    """What tells this change from the others in JSON."""
    item: Id
    """The item's id."""
    title: Title | None = None
    """The name that answers and reasons show, of up to 2,000 characters."""
    text: Annotated[str, StringConstraints(max_length=20_000)] | None = None
    """A description of up to 20,000 characters. It links the item to those described alike."""
    category: Id | None = Field(default=None, description="Several are written as Western|Fantasy.")
    """Its category. Several are written as `Western|Fantasy`."""
    keep_categories: bool = Field(
        default=False, description="Add the category to those that the item has."
    )
    """Whether `category` is added to the item's categories, instead of replacing them."""
    tags: Annotated[list[Id], Field(max_length=100)] = []
    """Up to 100 tags, which are added to those that it has."""
    latitude: float | None = Field(default=None, ge=-90, le=90)
    """Its latitude in degrees. Give both coordinates or neither."""
    longitude: float | None = Field(default=None, ge=-180, le=180)
    """Its longitude in degrees."""
    attributes: AttributeValues = Field(
        default={}, description="Any others, for filters. Each replaces its earlier value."
    )
    """Up to 100 further attributes for filters, such as `{"price": 12}`.

    Each replaces its earlier value, and `None` removes one. A list gives several values. The names
    `category`, `tag` and `title` are refused.
    """

    @model_validator(mode="after")
    def _has_whole_place(self) -> "NewItem":
        if (self.latitude is None) != (self.longitude is None):
            raise ValueError("give both latitude and longitude, or neither")
        return self

    @property
    def categories(self) -> list[str]:
        """The separate categories that `category` names."""
        return categories_in(self.category) if self.category else []


class Availability(_Change):
    """Switches an item off or on, as when it runs out of stock.

    An item that is off is offered to nobody, but paths may still pass through it.
    """

    type: Literal["availability"] = "availability"
    """What tells this change from the others in JSON."""
    item: Id
    """The id of an item that the model has."""
    available: bool
    """Whether the item may be offered."""


class DeleteUser(_Change):
    """Deletes a user for good. No later answer, path or export has them.

    Any other change that names them is refused from then on. Their rows leave the stored tables
    when the model is next refreshed, trained or saved, or at once if the user is erased.
    """

    type: Literal["delete_user"] = "delete_user"
    """What tells this change from the others in JSON."""
    user: Id
    """The id of a user that the model has."""


class WithdrawItem(_Change):
    """Withdraws an item for good. No later answer, path or export has it.

    Any other change that names it is refused from then on. To take an item out only for a while,
    post an `Availability`.
    """

    type: Literal["withdraw_item"] = "withdraw_item"
    """What tells this change from the others in JSON."""
    item: Id
    """The id of an item that the model has."""


Change = Annotated[
    Interaction | Friendship | NewUser | NewItem | Availability | DeleteUser | WithdrawItem,
    Field(discriminator="type"),
]
CHANGE: TypeAdapter[Change] = TypeAdapter(Change)


class DeletedUser(_Change):
    """All that the journal keeps of a DeleteUser."""

    type: Literal["deleted_user"] = "deleted_user"
    digest: str


JournalChange = Annotated[
    Interaction | Friendship | NewUser | NewItem | Availability | DeletedUser | WithdrawItem,
    Field(discriminator="type"),
]
RECORD: TypeAdapter[JournalChange] = TypeAdapter(JournalChange)


class Entry(NamedTuple):
    """A change as the journal holds it."""

    number: int
    key: str
    """The same for a change and its retry."""
    stored: int
    """When it was stored, in milliseconds."""
    change: JournalChange
    strength: float | None = None
    """Of an interaction; None if it is neutral."""

    @property
    def given_time(self) -> int | None:
        """In milliseconds."""
        given = getattr(self.change, "time", None)
        return given and read_time(given)


def read_changes(path: Path) -> list[Change]:
    """Reads a file that has one JSON object on each line."""
    changes = []
    lines = re.split(r"\r\n?|\n", read_text(path))
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            changes.append(CHANGE.validate_json(line))
        except ValidationError as error:
            cause = error.errors()[0]
            # The location begins with the change's type.
            field = " ".join(map(str, cause["loc"][1:]))
            raise DataError(f"{path}, line {number}: {field} {cause['msg']}") from error
    return changes


def nodes_named(change: Change | JournalChange) -> list[str]:
    """The names of the change's users and then of its item, such as "user:8"."""
    type_of_field = {"user": "user", "friend": "user", "item": "item"}
    return [
        f"{node_type}:{getattr(change, field)}"
        for field, node_type in type_of_field.items()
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
    """The strengths that they would have as rows of a file."""
    rows = [(post.weight, post.rating, post.kind) for post in posts]
    if len(rows) == 1:
        return [meanings.strength_of_one(*rows[0])]
    return meanings.strengths_of_rows(rows) if rows else []


def read_anew(entries: Sequence[Entry], meanings: Meanings) -> list[Entry]:
    """The entries with the strengths that a later model's meanings of kinds and ratings give.

    Where those give none, a post keeps the strength that it had.
    """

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

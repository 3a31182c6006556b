"""The nodes' names and titles, and the way between them and the numbers that the arrays use."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Sized
from copy import copy
from functools import cached_property, partial
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np
import polars as pl

from connectionmind.errors import Suggestion, UnknownIdError
from connectionmind.graphs.lookup import closest, searchable
from connectionmind.graphs.removals import digest_of
from connectionmind.graphs.schema import Kind

BUILT_IN_TYPES = tuple(kind.name.lower() for kind in Kind if kind != Kind.OTHER)
VISITOR = "user:(visitor)"
LOOKUPS_KEPT = 2**17
SUGGESTIONS = 3
Key = TypeVar("Key")
Value = TypeVar("Value")


class Remembered(dict[Key, Value], Generic[Key, Value]):
    """A function's latest values, at the cost of a dictionary's lookup."""

    def __init__(self, function: Callable[[Key], Value]) -> None:
        self._function = function

    def __missing__(self, key: Key) -> Value:
        if dict.__len__(self) >= LOOKUPS_KEPT:
            self.clear()
        self[key] = value = self._function(key)
        return value


class Column(Remembered[int, Value]):
    """Text by node number. It stays in Arrow's memory, at an eighth of the size of Python's."""

    def __init__(self, stored: pl.Series, later: Sized, edited: Mapping[int, Value]) -> None:
        """`later` are the nodes after the stored ones. `edited` has new and changed texts."""
        super().__init__(partial(_text_at, stored, edited))
        self._stored = stored
        self._later = later
        self.edited = edited
        # Fetching all at once takes a tenth of the time that fetching each would.
        if len(stored) + len(edited) < LOOKUPS_KEPT:
            self.update(enumerate(stored.to_list()))
            self.update(edited)

    # To its readers it is a sequence.
    def __len__(self) -> int:
        return len(self._stored) + len(self._later)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, text: object) -> bool:
        return text in iter(self)


def _text_at(stored: pl.Series, edited: Mapping[int, Value], node: int) -> Value:
    if node in edited or node >= len(stored):
        # Only a title can be missing, and the column of titles allows None.
        return edited.get(node)  # type: ignore[return-value]
    return stored.item(int(node))


class Directory:
    """Every name that any snapshot has had. It only grows."""

    def __init__(self, table: pl.DataFrame) -> None:
        self._table = table
        self._names = table["name"]
        self._runs = _rows_by_type(self._names)
        self.types = {*BUILT_IN_TYPES, *self._runs}
        self.later_names = {len(self._names): VISITOR}
        self._later_numbers: dict[str, int] = {}

    def find(self, name: str) -> int | None:
        return self._later_numbers[name] if name in self._later_numbers else self._stored[name]

    def add(self, name: str) -> int:
        node = len(self._names) + len(self.later_names)
        self.later_names[node] = name
        self._later_numbers[name] = node
        return node

    @cached_property
    def _stored(self) -> Remembered[str, int | None]:
        """The number of each stored name."""
        numbers = Remembered(partial(_search, self._names, self._runs))
        # A search takes about as long as filling in a hundred names does.
        if len(self._names) < LOOKUPS_KEPT:
            numbers.update({name: node for node, name in enumerate(self._names.to_list())})
        return numbers

    @cached_property
    def searchable(self) -> pl.DataFrame:
        """The stored nodes, as `lookup` takes them."""
        return searchable(self._table, range(self._table.height))

    @cached_property
    def digest_heads(self) -> np.ndarray:
        """The first 32 bits of each stored user's digest. The users are the first nodes."""
        users = self._names.filter(self._names.str.starts_with("user:")).str.strip_prefix("user:")
        return np.fromiter((_head_of(digest_of(user)) for user in users), np.uint32, len(users))


def _rows_by_type(names: pl.Series) -> dict[str, range]:
    """The names of each type lie together."""
    runs = names.str.extract("^([^:]*)").rle().struct.unnest()
    rows = {}
    start = 0
    for node_type, length in zip(runs["value"], runs["len"], strict=True):
        rows[node_type] = range(start, start + length)
        start += length
    return rows


def _search(names: pl.Series, runs: Mapping[str, range], name: str) -> int | None:
    """A binary search among the names of one type, which are sorted."""
    rows = runs.get(name.partition(":")[0], range(0))
    place = bisect_left(rows, name, key=names.item)
    if place < len(rows) and names.item(rows[place]) == name:
        return rows[place]
    return None


class Nodes:
    """The names and titles of one snapshot's nodes, as `graph.nodes` gives them.

    A node's name is its type and its id, as in `"user:8"`. `len(nodes)` counts the numbers in use,
    and `name in nodes` says whether a node is there.
    """

    def __init__(self, table: pl.DataFrame) -> None:
        self.table = table.rechunk()
        """The `name` and `title` of each stored node. Its row is its number."""
        self.visitor = self.table.height
        """The number of the anonymous visitor, whom no name finds. Posted nodes follow it."""
        self.directory = Directory(self.table)
        """The number of every name that any snapshot has had."""
        later_names = self.directory.later_names
        self.names = Column[str](self.table["name"], later_names, later_names)
        """Each node's name, by its number: `names[8]`."""
        self.titles = Column[str | None](self.table["title"], later_names, {})
        """Each node's title by its number, or `None` if it has none."""
        self.gone: frozenset[int] = frozenset()
        """The numbers of the nodes that posts have removed."""
        self.phrasebooks: dict[Hashable, Any] = {}
        """For each wording, the words that reasons have made of these names and titles."""
        self._count = self.visitor + 1

    def __len__(self) -> int:
        return self._count

    def __contains__(self, name: str) -> bool:
        return self.find(name) is not None

    def edited(self, count: int, titles: Mapping[int, str | None], gone: frozenset[int]) -> Nodes:
        """Makes a later snapshot's nodes. `titles` are all those that differ from the table's."""
        later = copy(self)
        later._count = count
        later.gone = gone
        if titles is not self.titles.edited:
            later.titles = Column(self.table["title"], self.directory.later_names, titles)
            later.phrasebooks = {}
        return later

    def find(self, name: str) -> int | None:
        """Looks a node up, if it may be missing.

        Args:
            name: A name such as `"user:8"`.

        Returns:
            Its number, or `None` if the snapshot has no such node.
        """
        node = self.directory.find(name)
        if node is None or node >= self._count or node in self.gone:
            return None
        return node

    def number(self, name: str) -> int:
        """Looks a node up.

        Args:
            name: A name such as `"user:8"`.

        Returns:
            Its number.

        Raises:
            UnknownIdError: If the snapshot has no such node.
        """
        node = self.find(name)
        if node is not None:
            return node
        node_type, colon, own_id = name.partition(":")
        if not colon:
            cause = f"{name!r} lacks its type: a node is named like user:8, item:52 or tag:jazz"
        else:
            cause = f"unknown {node_type} {own_id!r}: it is not in the model's data"
        raise UnknownIdError(cause, partial(self.suggestions, name))

    def searchable(self, node_type: str | None = None) -> pl.LazyFrame:
        """Gives the nodes that are there, or those of one type, as `graphs.lookup` takes them."""
        posted = sorted({*self.titles.edited, *range(self.visitor + 1, len(self))})
        of_posted = searchable(self.texts_of(posted), posted)
        of_stored = self.directory.searchable.lazy().filter(~pl.col("node").is_in(posted))
        nodes = pl.concat([of_stored, of_posted.lazy()])
        nodes = nodes.filter(~pl.col("node").is_in(list(self.gone)))
        return nodes.filter(type=node_type) if node_type else nodes

    def texts_of(self, nodes: Sequence[int]) -> pl.DataFrame:
        """Gives these nodes' names and titles, in the columns that `table` has."""
        texts = {
            "name": [self.names[node] for node in nodes],
            "title": [self.titles[node] for node in nodes],
        }
        return pl.DataFrame(texts, {"name": pl.String, "title": pl.String})

    def suggestions(self, name: str) -> list[Suggestion]:
        """Finds up to three nodes that an unknown name may have meant.

        Its id may be misspelt or be a title, and its type may be wrong or missing.
        """
        node_type, _, own_id = name.partition(":")
        if node_type in self.directory.types:
            found = closest(self.searchable(node_type), own_id, SUGGESTIONS)
        else:
            found = closest(self.searchable(), name, SUGGESTIONS)
            if not found:
                found = closest(self.searchable(), own_id, SUGGESTIONS)
        return [Suggestion(self.names[node], self.titles[node]) for node in found]

    def numbered(
        self, frame: pl.DataFrame, column: str, node_type: pl.Expr | str | None = None
    ) -> pl.DataFrame:
        """Replaces a column of ids by the numbers of their nodes.

        Args:
            frame: Any table.
            column: The name of its column of ids.
            node_type: The nodes' type, or an expression that gives each row's. By default it is
                the column's name.

        Returns:
            The rows whose id was a node when the graph was built, in their order.
        """
        if node_type is None:
            node_type = column
        if isinstance(node_type, str):
            node_type = pl.lit(node_type)
        name = pl.format("{}:{}", node_type, column)
        numbers = self.table.lazy().select("name", number=pl.int_range(pl.len(), dtype=pl.Int32))
        found = frame.lazy().with_columns(name=name).join(numbers, on="name", maintain_order="left")
        found = found.with_columns(pl.col("number").alias(column)).drop("name", "number")
        # Streamed, so that the names of a long log never exist all at once.
        return found.collect(engine="streaming")

    def known(self, node_type: str, own_ids: Sequence[str]) -> list[int]:
        """Gives the numbers of those of the ids that are nodes of this type."""
        nodes = (self.find(f"{node_type}:{own_id}") for own_id in own_ids)
        return [node for node in nodes if node is not None]

    def user_with_digest(self, digest: str) -> int | None:
        """Finds a user by the digest that the journal keeps in place of a deleted user's id."""
        stored = np.flatnonzero(self.directory.digest_heads == _head_of(digest)).tolist()
        posted = range(self.visitor + 1, len(self))
        for node in chain(stored, posted):
            if self.type_name(node) == "user" and digest_of(self.own_id(node)) == digest:
                return self.find(self.names[node])
        return None

    def own_id(self, node: int) -> str:
        """Gives a node's id, as it is in the data: `"8"` for `"user:8"`."""
        return self.names[node].partition(":")[2]

    def type_name(self, node: int) -> str:
        """Gives a node's type: `"user"` for `"user:8"`."""
        return self.names[node].partition(":")[0]

    def title_of(self, name: str) -> str | None:
        """Gives the title of the node with this name, or `None` if either is missing."""
        node = self.find(name)
        return None if node is None else self.titles[node]

    def label(self, node: int) -> str:
        """Gives a node's title, or its id if it has none."""
        return self.titles[node] or self.own_id(node)


def _head_of(digest: str) -> int:
    return int(digest[:8], 16)

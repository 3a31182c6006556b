"""Users' own ids, kept apart from the numbers that the arrays use."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from copy import copy
from functools import cached_property, partial
from itertools import accumulate, chain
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
    """Text by node number. It stays in Arrow's memory, at an eighth of the size of Python's strings."""

    def __init__(self, stored: pl.Series, later: Sized, edited: Mapping[int, Value]) -> None:
        """`later` are the nodes that follow the stored ones. `edited` has their text, and any that has changed."""
        super().__init__(partial(_text_at, stored, edited))
        self._stored = stored
        self._later = later
        self.edited = edited
        if len(stored) + len(edited) < LOOKUPS_KEPT:  # all at once, they take a tenth of the time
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
    return edited.get(node) if node in edited or node >= len(stored) else stored.item(int(node))  # type: ignore[return-value]


class Directory:
    """Every name that any snapshot has had. It only grows."""

    def __init__(self, table: pl.DataFrame) -> None:
        self._table = table
        self._names = names = table["name"]
        runs = self._runs(names)
        self.types = {*BUILT_IN_TYPES, *runs}
        self._stored = Remembered(partial(_search, names, runs))
        self.later_names = {len(names): VISITOR}
        self._later_numbers: dict[str, int] = {}

    def find(self, name: str) -> int | None:
        return self._later_numbers[name] if name in self._later_numbers else self._stored[name]

    def add(self, name: str) -> int:
        node = len(self._names) + len(self.later_names)
        self.later_names[node] = name
        self._later_numbers[name] = node
        return node

    @cached_property
    def searchable(self) -> pl.DataFrame:
        """Of the stored nodes."""
        return searchable(self._table, range(self._table.height))

    @cached_property
    def digest_heads(self) -> np.ndarray:
        """Of the stored users, who are the first nodes."""
        users = self._names.filter(self._names.str.starts_with("user:")).str.strip_prefix("user:")
        return np.fromiter((_head_of(digest_of(user)) for user in users), np.uint32, len(users))

    @staticmethod
    def _runs(names: pl.Series) -> dict[str, range]:
        runs = names.str.extract("^([^:]*)").rle().struct.unnest()
        ends = list(accumulate(runs["len"]))
        return dict(zip(runs["value"], map(range, [0, *ends], ends), strict=False))


def _search(names: pl.Series, runs: Mapping[str, range], name: str) -> int | None:
    """By halving: the names of each type lie together, in order."""
    rows = runs.get(name.partition(":")[0], range(0))
    place = bisect_left(rows, name, key=names.item)
    return rows[place] if place < len(rows) and names.item(rows[place]) == name else None


class Nodes:
    """One snapshot's. A stored node's number is its row in `table`, which has a `name` such as "user:8", and a `title`.

    The next number is the visitor's, who has no id and whom no name finds. Posted nodes follow.
    """

    def __init__(self, table: pl.DataFrame) -> None:
        self.table = table.rechunk()
        self.visitor = self.table.height
        self.directory = Directory(self.table)
        self.names = Column[str](
            self.table["name"], self.directory.later_names, self.directory.later_names
        )
        self.titles = Column[str | None](self.table["title"], self.directory.later_names, {})
        self.gone: frozenset[int] = frozenset()
        self.phrasebooks: dict[Any, Any] = {}
        """For each wording, the words that reasons have made of these names and titles."""
        self._count = self.visitor + 1

    def __len__(self) -> int:
        return self._count

    def __contains__(self, name: str) -> bool:
        return self.find(name) is not None

    def edited(self, count: int, titles: Mapping[int, str | None], gone: frozenset[int]) -> Nodes:
        """Those of a later snapshot. `titles` are all that differ from the table's."""
        later = copy(self)
        later._count = count
        later.gone = gone
        if titles is not self.titles.edited:
            later.titles = Column(self.table["title"], self.directory.later_names, titles)
            later.phrasebooks = {}
        return later

    def find(self, name: str) -> int | None:
        node = self.directory.find(name)
        return None if node is None or node >= self._count or node in self.gone else node

    def number(self, name: str) -> int:
        if (node := self.find(name)) is not None:
            return node
        node_type, colon, own_id = name.partition(":")
        if not colon:
            cause = f"{name!r} lacks its type: a node is named like user:8, item:52 or tag:jazz"
        else:
            cause = f"unknown {node_type} {own_id!r}: it is not in the model's data"
        raise UnknownIdError(cause, partial(self.suggestions, name))

    def searchable(self, node_type: str | None = None) -> pl.LazyFrame:
        """Those that are there, as `lookup` takes them."""
        posted = sorted({*self.titles.edited, *range(self.visitor + 1, len(self))})
        of_posted = searchable(self.texts_of(posted), posted)
        of_stored = self.directory.searchable.lazy().filter(~pl.col("node").is_in(posted))
        nodes = pl.concat([of_stored, of_posted.lazy()]).filter(
            ~pl.col("node").is_in(list(self.gone))
        )
        return nodes.filter(type=node_type) if node_type else nodes

    def texts_of(self, nodes: Sequence[int]) -> pl.DataFrame:
        """Their names and titles, as `table` has them."""
        texts = {
            "name": [self.names[node] for node in nodes],
            "title": [self.titles[node] for node in nodes],
        }
        return pl.DataFrame(texts, {"name": pl.String, "title": pl.String})

    def suggestions(self, name: str) -> list[Suggestion]:
        """For a name that is unknown. Its id may be misspelt or a title, and its type wrong or missing."""
        node_type, _, own_id = name.partition(":")
        if node_type in self.directory.types:
            found = closest(self.searchable(node_type), own_id, SUGGESTIONS)
        else:
            found = closest(self.searchable(), name, SUGGESTIONS) or closest(
                self.searchable(), own_id, SUGGESTIONS
            )
        return [Suggestion(self.names[node], self.titles[node]) for node in found]

    def numbered(
        self, frame: pl.DataFrame, column: str, node_type: pl.Expr | str | None = None
    ) -> pl.DataFrame:
        """The rows whose id in `column` was a node when the graph was built, with its number in the id's place."""
        node_type = column if node_type is None else node_type
        name = pl.format(
            "{}:{}", pl.lit(node_type) if isinstance(node_type, str) else node_type, column
        )
        numbers = self.table.lazy().select("name", number=pl.int_range(pl.len(), dtype=pl.Int32))
        found = frame.lazy().with_columns(name=name).join(numbers, on="name", maintain_order="left")
        # Streamed, so that the names of a long log never exist all at once.
        return (
            found.with_columns(pl.col("number").alias(column))
            .drop("name", "number")
            .collect(engine="streaming")
        )

    def known(self, node_type: str, own_ids: Sequence[str]) -> list[int]:
        """The numbers of those ids that the graph has."""
        nodes = (self.find(f"{node_type}:{own_id}") for own_id in own_ids)
        return [node for node in nodes if node is not None]

    def user_with_digest(self, digest: str) -> int | None:
        stored = np.flatnonzero(self.directory.digest_heads == _head_of(digest)).tolist()
        for node in chain(stored, range(self.visitor + 1, len(self))):
            if self.type_name(node) == "user" and digest_of(self.own_id(node)) == digest:
                return self.find(self.names[node])
        return None

    def own_id(self, node: int) -> str:
        return self.names[node].partition(":")[2]

    def type_name(self, node: int) -> str:
        return self.names[node].partition(":")[0]

    def title_of(self, name: str) -> str | None:
        return None if (node := self.find(name)) is None else self.titles[node]

    def label(self, node: int) -> str:
        """The title, or the id where there is none."""
        return self.titles[node] or self.own_id(node)


def _head_of(digest: str) -> int:
    return int(digest[:8], 16)

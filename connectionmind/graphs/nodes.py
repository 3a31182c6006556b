"""Users' own ids, kept apart from the numbers that the arrays use."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, chain
from typing import Generic, TypeVar

import numpy as np
import polars as pl

from connectionmind.errors import UnknownIdError
from connectionmind.graphs.removals import digest_of
from connectionmind.graphs.schema import Kind

BUILT_IN_TYPES = tuple(kind.name.lower() for kind in Kind if kind != Kind.OTHER)
LOOKUPS_KEPT = 2**16
Text = TypeVar("Text", str, str | None)


class Column(Generic[Text]):
    """Text by node number. It stays in Arrow's memory, at an eighth of the size of Python's strings."""

    def __init__(self, stored: pl.Series) -> None:
        self._stored, self._at, self._count = stored, lru_cache(LOOKUPS_KEPT)(stored.item), len(stored)
        self._edited: dict[int, Text] = {}

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, node: int) -> Text:
        return self._edited[node] if node in self._edited else self._at(node)

    def __setitem__(self, node: int, text: Text) -> None:
        self._edited[node] = text

    def __iter__(self) -> Iterator[Text]:
        yield from (self._edited.get(node, text) for node, text in enumerate(self._stored))
        yield from (self._edited[node] for node in range(len(self._stored), self._count))

    def append(self, text: Text) -> None:
        self._edited[self._count] = text
        self._count += 1


class Numbers(Mapping[str, int]):
    """Each name's node, found by halving: the names of each type lie together, in order."""

    def __init__(self, names: pl.Series) -> None:
        runs = names.str.extract("^([^:]*)").rle().struct.unnest()
        ends = list(accumulate(runs["len"]))
        self._rows = dict(zip(runs["value"], map(range, [0, *ends], ends), strict=True))
        self._names, self._stored = names, lru_cache(LOOKUPS_KEPT)(self._search)
        self.edited: dict[str, int | None] = {}
        """None for a name that is gone."""

    def __getitem__(self, name: str) -> int:
        if (node := self.edited[name] if name in self.edited else self._stored(name)) is None:
            raise KeyError(name)
        return node

    def __iter__(self) -> Iterator[str]:
        stored = (name for name in self._names if name not in self.edited)
        return chain(stored, (name for name, node in self.edited.items() if node is not None))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _search(self, name: str) -> int | None:
        rows = self._rows.get(name.partition(":")[0], range(0))
        place = bisect_left(rows, name, key=self._names.item)
        return rows[place] if place < len(rows) and self._names.item(rows[place]) == name else None


class Nodes:
    """A node's number is its row in `table`, which has a `name` such as "user:8", and a `title`."""

    def __init__(self, table: pl.DataFrame) -> None:
        self.table = table.rechunk()
        self.names, self.titles = Column[str](self.table["name"]), Column[str | None](self.table["title"])

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def numbers(self) -> Numbers:
        return Numbers(self.table["name"])

    def copy(self) -> "Nodes":
        """The nodes as they were built, without later edits."""
        return Nodes(self.table)

    def append(self, name: str, findable: bool) -> int:
        node = len(self.names)
        self.titles.append(None)
        self.names.append(name)
        if findable:
            self.numbers.edited[name] = node
        return node

    def forget(self, node: int) -> None:
        self.numbers.edited[self.names[node]] = None

    def number(self, name: str) -> int:
        if (node := self.numbers.get(name)) is None:
            node_type, _, own_id = name.partition(":")
            raise UnknownIdError(f"unknown {node_type} {own_id!r}: it is not in the model's data")
        return node

    def numbered(self, frame: pl.DataFrame, column: str, node_type: pl.Expr | str | None = None) -> pl.DataFrame:
        """The rows whose id in `column` was a node when the graph was built, with its number in the id's place."""
        node_type = column if node_type is None else node_type
        name = pl.format("{}:{}", pl.lit(node_type) if isinstance(node_type, str) else node_type, column)
        numbers = self.table.lazy().select("name", number=pl.int_range(pl.len(), dtype=pl.Int32))
        found = frame.lazy().with_columns(name=name).join(numbers, on="name", maintain_order="left")
        # Streamed, so that the names of a long log never exist all at once.
        return found.with_columns(pl.col("number").alias(column)).drop("name", "number").collect(engine="streaming")

    def known(self, node_type: str, own_ids: Sequence[str]) -> list[int]:
        """The numbers of those ids that the graph has."""
        nodes = (self.numbers.get(f"{node_type}:{own_id}") for own_id in own_ids)
        return [node for node in nodes if node is not None]

    def user_with_digest(self, digest: str) -> int | None:
        stored = np.flatnonzero(self._digest_heads == _head_of(digest)).tolist()
        for node in chain(stored, range(self.table.height, len(self))):
            if self.type_name(node) == "user" and digest_of(self.own_id(node)) == digest:
                return self.numbers.get(self.names[node])
        return None

    @cached_property
    def _digest_heads(self) -> np.ndarray:
        """Of the stored users, who are the first nodes."""
        names = self.table["name"]
        users = names.filter(names.str.starts_with("user:")).str.strip_prefix("user:")
        return np.fromiter((_head_of(digest_of(user)) for user in users), np.uint32, len(users))

    def own_id(self, node: int) -> str:
        return self.names[node].partition(":")[2]

    def type_name(self, node: int) -> str:
        return self.names[node].partition(":")[0]

    def title_of(self, name: str) -> str | None:
        return None if (node := self.numbers.get(name)) is None else self.titles[node]

    def label(self, node: int) -> str:
        """The title, or the id where there is none."""
        return self.titles[node] or self.own_id(node)


def _head_of(digest: str) -> int:
    return int(digest[:8], 16)

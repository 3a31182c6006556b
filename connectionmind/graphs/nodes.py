"""Users' own ids, kept apart from the numbers that the arrays use."""

from collections.abc import Sequence
from functools import cached_property

import polars as pl

from connectionmind.errors import UnknownIdError
from connectionmind.graphs.schema import Kind

BUILT_IN_TYPES = tuple(kind.name.lower() for kind in Kind if kind != Kind.OTHER)


class Nodes:
    """A node's number is its row in `table`, which has a `name` such as "user:8", and a `title`."""

    def __init__(self, table: pl.DataFrame) -> None:
        self.table = table

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def names(self) -> list[str]:
        return self.table["name"].to_list()

    @cached_property
    def titles(self) -> list[str | None]:
        return self.table["title"].to_list()

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    def copy(self) -> "Nodes":
        """The nodes as they were built, without later edits."""
        return Nodes(self.table)

    def append(self, name: str, findable: bool) -> int:
        numbers, node = self.numbers, len(self.names)
        self.names.append(name)
        self.titles.append(None)
        if findable:
            numbers[name] = node
        return node

    def forget(self, node: int) -> None:
        del self.numbers[self.names[node]]

    def number(self, name: str) -> int:
        if name not in self.numbers:
            node_type, _, own_id = name.partition(":")
            raise UnknownIdError(f"unknown {node_type} {own_id!r}: it is not in the model's data")
        return self.numbers[name]

    def numbered(self, frame: pl.DataFrame, column: str, node_type: pl.Expr | str | None = None) -> pl.DataFrame:
        """The rows whose id in `column` was a node when the graph was built, with its number in the id's place."""
        node_type = column if node_type is None else node_type
        name = pl.format("{}:{}", pl.lit(node_type) if isinstance(node_type, str) else node_type, column)
        numbers = self.table.select("name", number=pl.int_range(pl.len(), dtype=pl.Int32))
        found = frame.with_columns(name=name).join(numbers, on="name", maintain_order="left")
        return found.with_columns(pl.col("number").alias(column)).drop("name", "number")

    def known(self, node_type: str, own_ids: Sequence[str]) -> list[int]:
        """The numbers of those ids that the graph has."""
        names = (f"{node_type}:{own_id}" for own_id in own_ids)
        return [self.numbers[name] for name in names if name in self.numbers]

    def own_id(self, node: int) -> str:
        return self.names[node].partition(":")[2]

    def type_name(self, node: int) -> str:
        return self.names[node].partition(":")[0]

    def title_of(self, name: str) -> str | None:
        return self.titles[self.numbers[name]] if name in self.numbers else None

    def label(self, node: int) -> str:
        """The title, or the id where there is none."""
        return self.titles[node] or self.own_id(node)

"""The query log, and the text that stands for each item."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

import polars as pl

from connectionmind.datasets.dataset import Dataset
from connectionmind.graphs.graph import Graph

LABELS_IN_TEXT, LONGEST_TEXT = 6, 600


def normalised(query: str) -> str:
    return " ".join(query.casefold().split())


def query_log(dataset: Dataset) -> tuple[str, pl.DataFrame]:
    """Where the log comes from, and its distinct rows of user, query and the item that was chosen."""
    liked = dataset.liked_pairs()

    def as_if_searched(table: pl.DataFrame, column: str) -> pl.DataFrame:
        return liked.join(table.select("item", query=column).drop_nulls().unique(), on="item")

    sources = {
        "queries": lambda: dataset.queries,
        "tags given by users": lambda: dataset.tags.drop_nulls("user").rename({"tag": "query"}),
        "tags of liked items": lambda: as_if_searched(dataset.tags, "tag"),
        "categories of liked items": lambda: as_if_searched(dataset.items, "category"),
        "titles of liked items": lambda: as_if_searched(dataset.items, "title"),
    }
    logs = ((name, read()) for name, read in sources.items())
    name, log = next((found for found in logs if found[1].height), ("nowhere", dataset.queries))
    plain = {query: normalised(query) for query in log["query"].unique()}
    return name, log.select("user", pl.col("query").replace(plain), "item").unique().sort(
        "user", "query", "item"
    )


def item_text(title: str | None, labels: Iterable[str], text: str | None) -> str:
    return ". ".join(filter(None, [title, ", ".join(labels), text]))[:LONGEST_TEXT]


class ItemTexts:
    """By graph number. An item without a title, tag, category or text has the empty text, and no vector."""

    def __init__(self, dataset: Dataset, graph: Graph) -> None:
        def number(item: str) -> int:
            return graph.nodes.number(f"item:{item}")

        first = dataset.items.group_by("item").agg(
            pl.col("title", "text", "category").drop_nulls().first()
        )
        self._described = {number(item): rest for item, *rest in first.iter_rows()}
        self._tags: dict[int, Counter[str]] = defaultdict(Counter)
        for item, tag, count in dataset.tags.group_by("item", "tag").len().sort("tag").iter_rows():
            self._tags[number(item)][tag] = count
        linked = pl.concat(
            dataset.edges.filter(
                pl.col(f"{near}_type") == "item", ~pl.col(f"{far}_type").is_in(["user", "item"])
            ).select(item=near, group=far)
            for near, far in (("source", "target"), ("target", "source"))
        )
        groups = pl.concat([first.select("item", group="category").drop_nulls(), linked])
        self.groups = {
            number(item): group for item, group in groups.unique("item", keep="first").iter_rows()
        }
        """An item's category or, failing that, its creator: the first entity that an edge links it to."""

    def of(self, item: int, without: Collection[str] = ()) -> str:
        """`without` takes one giving of each of these tags away."""
        title, text, category = self._described.get(item, (None, None, None))
        tags = self._tags.get(item, Counter())
        if without:
            tags = tags - Counter(tag for tag in tags if normalised(tag) in without)
        labels = [tag for tag, _ in tags.most_common(LABELS_IN_TEXT)]
        return item_text(title, [category, *labels] if category else labels, text)

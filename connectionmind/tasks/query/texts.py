"""The query log, and the text that stands for each item."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

import polars as pl

from connectionmind.datasets.dataset import Dataset
from connectionmind.graphs.graph import Graph

TAGS_IN_TEXT = 6
MOST_CHARACTERS = 600


def normalised(query: str) -> str:
    return " ".join(query.casefold().split())


def query_log(dataset: Dataset) -> tuple[str, pl.DataFrame]:
    """Where the log comes from, and its distinct rows of user, query and chosen item."""
    with_rows = ((source, log) for source, log in _possible_logs(dataset) if log.height)
    source, log = next(with_rows, ("nowhere", dataset.queries))
    spellings = {query: normalised(query) for query in log["query"].unique()}
    log = log.select("user", pl.col("query").replace(spellings), "item")
    return source, log.unique().sort("user", "query", "item")


def _possible_logs(dataset: Dataset) -> Iterator[tuple[str, pl.DataFrame]]:
    """Each source's name and rows, the best first."""
    yield "queries", dataset.queries
    yield "tags given by users", dataset.tags.drop_nulls("user").rename({"tag": "query"})

    liked = dataset.liked_pairs()

    def as_if_searched(table: pl.DataFrame, column: str) -> pl.DataFrame:
        queries = table.select("item", query=column).drop_nulls().unique()
        return liked.join(queries, on="item")

    yield "tags of liked items", as_if_searched(dataset.tags, "tag")
    yield "categories of liked items", as_if_searched(dataset.items, "category")
    yield "titles of liked items", as_if_searched(dataset.items, "title")


def item_text(title: str | None, labels: Iterable[str], text: str | None) -> str:
    parts = [title, ", ".join(labels), text]
    return ". ".join(part for part in parts if part)[:MOST_CHARACTERS]


class ItemTexts:
    """By graph number. An item with no title, tag, category or text has "", and so no vector."""

    def __init__(self, dataset: Dataset, graph: Graph) -> None:
        def number(item: str) -> int:
            return graph.nodes.number(f"item:{item}")

        first_values = pl.col("title", "text", "category").drop_nulls().first()
        described = dataset.items.group_by("item").agg(first_values)
        self._described = {number(item): values for item, *values in described.iter_rows()}

        self._tags: dict[int, Counter[str]] = defaultdict(Counter)
        tag_counts = dataset.tags.group_by("item", "tag").len().sort("tag")
        for item, tag, count in tag_counts.iter_rows():
            self._tags[number(item)][tag] = count

        categories = described.select("item", group="category").drop_nulls()
        groups = pl.concat([categories, _linked_entities(dataset)]).unique("item", keep="first")
        self.groups = {number(item): group for item, group in groups.iter_rows()}
        """An item's category or, failing that, its creator: the first entity that it links to."""

    def of(self, item: int, without: Collection[str] = ()) -> str:
        """Each tag in `without` counts as given one time fewer."""
        title, text, category = self._described.get(item, (None, None, None))
        tags = self._tags.get(item, Counter())
        if without:
            tags = tags - Counter(tag for tag in tags if normalised(tag) in without)
        labels = [category] if category else []
        labels += [tag for tag, _ in tags.most_common(TAGS_IN_TEXT)]
        return item_text(title, labels, text)


def _linked_entities(dataset: Dataset) -> pl.DataFrame:
    """Rows of `item` and `group`, from the edges of either direction between items and entities."""
    tables = []
    for item_end, other_end in (("source", "target"), ("target", "source")):
        is_item = pl.col(f"{item_end}_type") == "item"
        is_entity = ~pl.col(f"{other_end}_type").is_in(["user", "item"])
        edges = dataset.edges.filter(is_item, is_entity)
        tables.append(edges.select(item=item_end, group=other_end))
    return pl.concat(tables)

"""Finding nodes by what a person types.

Case, accents, punctuation and the order of words do not matter, and a misspelling may still match.
"""

from collections.abc import Sequence

import polars as pl

from connectionmind.graphs.folding import all_folded

APOSTROPHES = r"['\u2019`]"
BETWEEN_WORDS = r"(?:[^\p{L}\p{N}\p{M}+#]|\band\b|\s\+\s)+"
"""+ and # are kept for C++ and C#. "And" goes, since one person types it for another's & or +."""
LEAST_LIKENESS = 75
"""Out of 100, by the letters that would have to be added or removed."""


def keys_of(texts: pl.Series) -> pl.Series:
    """Their words, folded, with single spaces. A text without any word, such as "!!!", is kept."""
    folded = all_folded(texts.fill_null("")).str.strip_chars()
    joined = folded.str.replace_all(APOSTROPHES, "")
    words = joined.str.replace_all(BETWEEN_WORDS, " ").str.strip_chars()
    return words.zip_with(words != "", folded)


def searchable(table: pl.DataFrame, nodes: Sequence[int]) -> pl.DataFrame:
    """Each node with its type, and the keys of its id and title.

    `table` has a row with the name and the title of each of `nodes`.
    """
    node_types, own_ids = table["name"].str.splitn(":", 2).struct.unnest()
    return pl.DataFrame(
        {
            "node": pl.Series(nodes, dtype=pl.Int32),
            "type": node_types,
            "id": keys_of(own_ids),
            "title": keys_of(table["title"]),
        }
    )


def holding(nodes: pl.LazyFrame, text: str) -> pl.DataFrame:
    """The nodes whose id or title holds every word of the text, and how well each matches."""
    key = _key(text)
    labels = pl.col("id", "title")
    # "User 10" and "user:10" name a node, and "ACDC" is "AC/DC".
    is_named = pl.concat_str(pl.col("type").str.to_lowercase(), "id", separator=" ") == key
    squeezed_labels = labels.str.replace_all(" ", "", literal=True)
    is_squeezed = pl.any_horizontal(squeezed_labels == key.replace(" ", ""))
    is_whole = (is_named | is_squeezed) & bool(key)
    has_words = [
        pl.any_horizontal(labels.str.contains(word, literal=True)) for word in key.split(" ")
    ]
    found = nodes.filter(is_whole | pl.all_horizontal(has_words))
    return found.select(
        "node",
        is_whole=is_whole,
        begins=pl.any_horizontal(labels.str.starts_with(key)),
        is_in_order=pl.any_horizontal(labels.str.contains(key, literal=True)),
    ).collect()


def closest(nodes: pl.LazyFrame, text: str, count: int) -> list[int]:
    """The nodes that someone who typed this may have meant, likeliest first."""
    from rapidfuzz import fuzz, process

    key = _key(text)
    found = holding(nodes, text)
    whole = found.filter("is_whole")["node"].to_list()
    if whole or not key or key.isdecimal():  # a number is no misspelling of another
        return whole[:count]
    title_or_id = pl.when(pl.col("title") != "").then("title").otherwise("id")
    labels = nodes.select("node", label=title_or_id).collect()
    close = process.extract(
        key, labels["label"].to_list(), scorer=fuzz.ratio, limit=count, score_cutoff=LEAST_LIKENESS
    )
    misspelt = [labels["node"][place] for _, _, place in close]
    best_first = found.sort("begins", "is_in_order", descending=True, maintain_order=True)
    partly_typed = best_first["node"].head(count)
    return list(dict.fromkeys([*misspelt, *partly_typed]))[:count]


def _key(text: str) -> str:
    without_surrogates = text.encode(errors="replace").decode()  # polars takes only valid UTF-8
    return keys_of(pl.Series([without_surrogates])).item()

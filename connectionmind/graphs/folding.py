"""Text as people type it."""

import unicodedata
from collections.abc import Sequence

import polars as pl

UNDECOMPOSED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "æ": "ae", "œ": "oe", "þ": "th", "\u0131": "i"})


def folded(text: str) -> str:
    """Without case or accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter)).translate(UNDECOMPOSED)


def searchable(table: pl.DataFrame, nodes: Sequence[int]) -> pl.DataFrame:
    """Each of these nodes, with its folded name, id and title from the table."""
    folded_table = pl.DataFrame([_all_folded(table[column].fill_null("")) for column in ("name", "title")])
    own_id = pl.col("name").str.splitn(":", 2).struct[1]
    return folded_table.with_columns(node=pl.Series(nodes, dtype=pl.Int32), id=own_id)


def _all_folded(texts: pl.Series) -> pl.Series:
    beyond_ascii = (texts.str.len_bytes() != texts.str.len_chars()).arg_true()
    return texts.str.to_lowercase().scatter(beyond_ascii, [folded(text) for text in texts.gather(beyond_ascii)])

"""Text without case or accents, so that it matches what people type."""

import unicodedata

import polars as pl

UNDECOMPOSED = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "æ": "ae", "œ": "oe", "þ": "th", "\u0131": "i"}
)
"""Letters that Unicode does not split into a plain letter and an accent."""


def folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold())
    unaccented = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return unaccented.translate(UNDECOMPOSED)


def all_folded(texts: pl.Series) -> pl.Series:
    """`folded` for a column. Only the texts that are not ASCII go through Python."""
    rows_beyond_ascii = (texts.str.len_bytes() != texts.str.len_chars()).arg_true()
    folded_texts = [folded(text) for text in texts.gather(rows_beyond_ascii)]
    return texts.str.to_lowercase().scatter(rows_beyond_ascii, folded_texts)

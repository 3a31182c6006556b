"""Text as people type it."""

import unicodedata

import polars as pl

UNDECOMPOSED = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "æ": "ae", "œ": "oe", "þ": "th", "\u0131": "i"}
)


def folded(text: str) -> str:
    """Without case or accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter)).translate(
        UNDECOMPOSED
    )


def all_folded(texts: pl.Series) -> pl.Series:
    beyond_ascii = (texts.str.len_bytes() != texts.str.len_chars()).arg_true()
    return texts.str.to_lowercase().scatter(
        beyond_ascii, [folded(text) for text in texts.gather(beyond_ascii)]
    )

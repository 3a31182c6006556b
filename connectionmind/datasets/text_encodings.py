"""Which encoding a text file has, if the user does not say."""

import io
import re
from itertools import filterfalse, islice

ACCEPTED_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
RIVAL_ENCODINGS = ("cp1251", "gb18030", "cp932", "cp949", "big5hkscs")
"""Nearly any bytes pass for Windows-1252, so chardet is offered other scripts too. It confuses
these with each other, so none of them is accepted unless the user names it."""
NOT_WESTERN = re.compile(rb"[\x80-\xff]{3,}|[\xc2-\xdf][\x80-\xbf]")
"""A run of bytes beyond ASCII, as other scripts have, or a two-byte character of UTF-8."""
SAMPLE_LINES = 100


def detect_encoding(data: bytes) -> str:
    """UTF-8 where in doubt, since text that is not UTF-8 then fails to decode."""
    import chardet

    sample = _sample_of(data)
    guesses = chardet.detect_all(
        sample,
        ignore_threshold=True,
        max_bytes=len(sample) + 1,
        include_encodings=ACCEPTED_ENCODINGS + RIVAL_ENCODINGS,
        compat_names=False,
    )
    # The code pages share their dashes and quotation marks, so text that has only those is a tie.
    # An accepted encoding wins it.
    best = max(
        guesses,
        key=lambda guess: (round(guess["confidence"], 4), guess["encoding"] in ACCEPTED_ENCODINGS),
    )
    encoding = best["encoding"]
    if not encoding or encoding not in ACCEPTED_ENCODINGS:
        return "utf-8"
    if encoding == "cp1252" and not _looks_western(sample):
        return "utf-8"
    return encoding


def _sample_of(data: bytes) -> bytes:
    """The first line, and some that are not plain ASCII. Plain ones would drown those out."""
    lines = io.BytesIO(data)
    first_line = lines.readline()
    if data.isascii():
        return first_line
    beyond_ascii = filterfalse(bytes.isascii, lines)
    return first_line + b"".join(islice(beyond_ascii, SAMPLE_LINES))


def _looks_western(sample: bytes) -> bool:
    """A few words are too little for chardet. But Western accents stand among plain letters."""
    bytes_beyond_ascii = len(sample) - len(sample.decode("ascii", "ignore"))
    bytes_not_western = sum(map(len, NOT_WESTERN.findall(sample)))
    return 3 * bytes_not_western < bytes_beyond_ascii

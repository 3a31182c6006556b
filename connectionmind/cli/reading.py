"""The options that say how data is read, and the reading itself.

The slow imports wait until the data is read, so that `--help` is instant.
"""

from __future__ import annotations

import argparse
from argparse import Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from connectionmind.datasets import Dataset, ReadOptions

DATA_HELP = (
    "your data: a folder of tables, one file of interactions, an SQLite file, a database's URL, "
    "a public data set's own folder or zip, or delicious or lastfm, which are downloaded"
)


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    reading = add_reading(parser)
    reading.add_argument(
        "--bbox",
        type=bounding_box,
        metavar="S,W,N,E",
        help="of Foursquare's data, keep only the venues inside these edges, in degrees: south, "
        "west, north and east",
    )


def add_reading(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    reading = parser.add_argument_group("reading the data")
    reading.add_argument(
        "--column",
        type=pair,
        action="append",
        default=[],
        metavar="OURS=YOURS",
        help="say which of your columns is one of ours, by its name or its place, as in "
        "user=account or item=2; may be repeated",
    )
    reading.add_argument(
        "--table",
        type=pair,
        action="append",
        default=[],
        metavar="OURS=YOURS",
        help="say which table of your database is one of ours, as in interactions=orders; may be "
        "repeated",
    )
    reading.add_argument(
        "--time-format",
        metavar="PATTERN",
        help="the strftime pattern of your times, as in %%d/%%m/%%Y",
    )
    reading.add_argument(
        "--order", metavar="COLUMN", help="a column that orders the rows that have the same time"
    )
    reading.add_argument(
        "--split",
        type=pair,
        action="append",
        default=[],
        dest="lists",
        metavar="COLUMN=MARK",
        help="split this column's cells into lists at a mark, as in cast=, or history=space; "
        "with no mark, keep them whole; may be repeated",
    )
    reading.add_argument(
        "--kind",
        type=strength,
        action="append",
        default=[],
        metavar="KIND=STRENGTH",
        help="say what a kind of interaction means: view=0.2 is a weak liking, skip=0 is merely "
        "seen, hide=-1 is a dislike, and shown=neutral is left out; may be repeated",
    )
    reading.add_argument(
        "--trait",
        action="append",
        default=[],
        metavar="COLUMN",
        help="let this column of the users table steer answers and be named in reasons; may be "
        "repeated",
    )
    reading.add_argument(
        "--min-rating",
        type=float,
        metavar="N",
        help="the lowest rating that is a liking (default: the middle of the training data's "
        "scale)",
    )
    reading.add_argument(
        "--unrated",
        type=ratings,
        metavar="N,N",
        help='the ratings that mean "not rated", as in 0 or 0,99, or none (default: told from '
        "the ratings)",
    )
    reading.add_argument(
        "--encoding",
        metavar="NAME",
        help="the encoding of text files that are not UTF-8, UTF-16 or Windows-1252, as in gbk",
    )
    reading.add_argument(
        "--separator",
        type=character,
        metavar="CHARACTER",
        help="the character between the cells of text files, as in ';' or tab (default: told "
        "from each file)",
    )
    reading.add_argument(
        "--quoting",
        metavar="STYLE",
        help="how text files write a quotation mark within quotes: doubled or backslash, or none "
        "if nothing is quoted (default: told from each file)",
    )
    return reading


def read_options(
    arguments: Namespace, bounding_box: tuple[float, float, float, float] | None = None
) -> ReadOptions:
    from connectionmind.datasets import ReadOptions

    return ReadOptions(
        columns=dict(arguments.column),
        time_format=arguments.time_format,
        kinds=dict(arguments.kind),
        min_rating=arguments.min_rating,
        bounding_box=bounding_box,
        unrated=arguments.unrated,
        encoding=arguments.encoding,
        separator=arguments.separator,
        quoting=arguments.quoting,
        traits=arguments.trait,
        lists={column: character(mark) for column, mark in arguments.lists},
        order=arguments.order,
        tables=dict(arguments.table),
    )


def open_dataset(arguments: Namespace) -> Dataset:
    from connectionmind.datasets import read_dataset

    return read_dataset(arguments.data, read_options(arguments, arguments.bbox))


# argparse puts the names of these into its messages, as in "invalid pair value".
def pair(text: str) -> tuple[str, str]:
    name, value = text.split("=", 1)
    return name, value


def strength(text: str) -> tuple[str, float | None]:
    kind, value = text.rsplit("=", 1)
    return kind, None if value == "neutral" else float(value)


def ratings(text: str) -> list[float]:
    return [] if text == "none" else [float(rating) for rating in text.split(",")]


def character(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)


def bounding_box(text: str) -> tuple[float, float, float, float]:
    south, west, north, east = map(float, text.split(","))
    return south, west, north, east

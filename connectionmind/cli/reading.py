"""The options that say how data is read, and the data that they name. Imports nothing heavy until then."""

from __future__ import annotations

import argparse
from argparse import Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from connectionmind.datasets import Dataset, ReadOptions

DATA_HELP = (
    "a folder of tables, one interactions file, an SQLite file, a database's URL, a publisher's folder or zip, "
    "or delicious, lastfm or foursquare"
)


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    add_reading(parser).add_argument(
        "--bbox",
        type=bounding_box,
        metavar="S,W,N,E",
        help="keep the Foursquare venues inside these degrees",
    )


def add_reading(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    reading = parser.add_argument_group("reading the data")
    reading.add_argument(
        "--column",
        type=pair,
        action="append",
        default=[],
        metavar="OURS=YOURS",
        help="by name or place, as user=account or item=2",
    )
    reading.add_argument(
        "--table",
        type=pair,
        action="append",
        default=[],
        metavar="OURS=YOURS",
        help="of a database, as interactions=orders",
    )
    reading.add_argument("--time-format", metavar="PATTERN", help="as %%d/%%m/%%Y")
    reading.add_argument(
        "--order", metavar="COLUMN", help="a column that orders rows of the same time"
    )
    reading.add_argument(
        "--split",
        type=pair,
        action="append",
        default=[],
        dest="lists",
        metavar="COLUMN=MARK",
        help="cells that are lists, as cast=, or history=space; no mark says that they are not",
    )
    reading.add_argument(
        "--kind",
        type=strength,
        action="append",
        default=[],
        metavar="KIND=STRENGTH",
        help="as view=0.2, skip=0, hide=-1 or shown=neutral",
    )
    reading.add_argument(
        "--trait",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a column of users that may steer answers",
    )
    reading.add_argument(
        "--min-rating", type=float, metavar="N", help="the lowest rating that is a liking"
    )
    reading.add_argument(
        "--unrated",
        type=ratings,
        metavar="N,N",
        help='the ratings that mean "not rated", as 0 or 0,99, or none',
    )
    reading.add_argument("--encoding", metavar="NAME", help="of text files, as gbk or cp1251")
    reading.add_argument(
        "--separator", type=character, metavar="CHARACTER", help="of text files, as ';' or tab"
    )
    reading.add_argument(
        "--quoting", metavar="STYLE", help="of text files: doubled, backslash or none"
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

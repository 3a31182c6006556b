"""`connectionmind check`: how the data was understood, before anything is trained on it."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from connectionmind.cli.reading import open_dataset
from connectionmind.cli.text import printable

if TYPE_CHECKING:
    import polars as pl

SHOWN_ROWS, WIDEST_CELL = 5, 40


def check_data(arguments: Namespace) -> None:
    dataset = open_dataset(arguments)
    lines = dataset.findings()
    for name, table in dataset.tables.items():
        if table.height:
            source = dataset.sources.get(name)
            lines += [
                "",
                f"{name}, from {source.file}" if source else f"{name}, from the other tables",
            ]
            if source:
                lines.append(
                    "  read: "
                    + " ".join(f"{ours}={theirs}" for ours, theirs in source.columns.items())
                )
            lines += _first_rows(table)
    print("\n".join(map(printable, lines)))


def _first_rows(table: pl.DataFrame) -> list[str]:
    import polars as pl

    from connectionmind.datasets.meanings import DISLIKE
    from connectionmind.datasets.values import FIRST_DATE

    shown = table.select(column for column in table if column.count()).head(SHOWN_ROWS)
    if "time" in shown:
        time = pl.col("time")
        date = pl.from_epoch(time, "ms").dt.to_string("%Y-%m-%d %H:%M:%S")
        shown = shown.with_columns(
            pl.when(time.abs() >= FIRST_DATE).then(date).otherwise(pl.format("#{}", time // 1000))
        )
    if "strength" in shown:
        strength = pl.col("strength")
        shown = shown.with_columns(
            strength=pl.when(strength == DISLIKE)
            .then(pl.lit("dislike"))
            .otherwise(strength.cast(pl.String))
        )
    cells = shown.select(pl.all().cast(pl.String).fill_null("").str.head(WIDEST_CELL))
    rows = [cells.columns, *cells.rows()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

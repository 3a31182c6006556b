"""`connectionmind check`: how the data was understood, before anything is trained on it."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING

from connectionmind.cli.reading import open_dataset
from connectionmind.cli.text import printable

if TYPE_CHECKING:
    import polars as pl

SHOWN_ROWS = 5
WIDEST_CELL = 40


def check_data(arguments: Namespace) -> None:
    dataset = open_dataset(arguments)
    lines = dataset.findings()
    for name, table in dataset.tables.items():
        if not table.height:
            continue
        lines.append("")
        source = dataset.sources.get(name)
        if source:
            columns = " ".join(f"{ours}={theirs}" for ours, theirs in source.columns.items())
            lines += [f"{name}, from {source.file}", f"  read: {columns}"]
        else:
            lines.append(f"{name}, from the other tables")
        lines += _first_rows(table)
    print("\n".join(map(printable, lines)))


def _first_rows(table: pl.DataFrame) -> list[str]:
    import polars as pl

    from connectionmind.datasets.meanings import DISLIKE
    from connectionmind.datasets.values import FIRST_DATE

    columns_with_values = [column for column in table if column.count()]
    shown = table.select(columns_with_values).head(SHOWN_ROWS)
    if "time" in shown:
        time = pl.col("time")
        date = pl.from_epoch(time, "ms").dt.to_string("%Y-%m-%d %H:%M:%S")
        position = pl.format("#{}", time // 1000)
        shown = shown.with_columns(pl.when(time.abs() >= FIRST_DATE).then(date).otherwise(position))
    if "strength" in shown:
        is_dislike = pl.col("strength") == DISLIKE
        number = pl.col("strength").cast(pl.String)
        strength = pl.when(is_dislike).then(pl.lit("dislike")).otherwise(number)
        shown = shown.with_columns(strength=strength)
    cells = shown.select(pl.all().cast(pl.String).fill_null("").str.head(WIDEST_CELL))
    return _aligned([cells.columns, *cells.rows()])


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  " + "  ".join(padded).rstrip())
    return lines

"""Tables from a database, through SQLAlchemy. No message or note made here holds the URL, which may have a password."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import polars as pl

from connectionmind.datasets.frames import from_objects
from connectionmind.datasets.raw import RawTable, RawTables
from connectionmind.datasets.schema import MOST_ROWS, TABLES, ReadOptions
from connectionmind.errors import DataError, require_extra

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection

SCHEME = re.compile(r"\s*[a-z][a-z0-9+_]+://", re.IGNORECASE)
PASSWORD_KEY = re.compile("pass|pwd", re.IGNORECASE)
SQLITE_HEADER = b"SQLite format 3\0"
ROWS_AT_ONCE = 100_000
EXAMPLE = "postgresql://user:password@host/database"


def is_database(source: str | Path) -> bool:
    """A URL, or an SQLite file under any name."""
    if SCHEME.match(str(source)):
        return True
    if not Path(source).is_file():
        return False
    with Path(source).open("rb") as file:
        return file.read(len(SQLITE_HEADER)) == SQLITE_HEADER


def read_database(source: str | Path, options: ReadOptions) -> RawTables:
    """Its tables and views that have our names, or that `options.tables` names."""
    require_extra("sqlalchemy", "sql")
    import sqlalchemy

    with _connected(_url_of(source)) as connection:
        inspector = sqlalchemy.inspect(connection)
        present = sorted({*inspector.get_table_names(), *inspector.get_view_names()})
        chosen = _chosen(present, options)
        tables = {ours: _read_table(connection, theirs) for ours, theirs in chosen.items()}
    if unused := [name for name in present if name not in chosen.values()]:
        tables["interactions"] = tables["interactions"].noting(
            f"tables not used: {', '.join(unused)}"
        )
    return tables


def _url_of(source: str | Path) -> URL:
    import sqlalchemy

    text = str(source).strip()
    if not SCHEME.match(text):
        return _read_only(Path(source))
    # With a bare @ or / in it, part of a password would pass for the host or the database, and be shown as that.
    authority, _, rest = text.partition("://")[2].partition("/")
    is_ambiguous = authority and (authority.count("@") > 1 or "@" in rest.partition("?")[0])
    try:
        url = None if is_ambiguous else sqlalchemy.make_url(text)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        url = None
    if url is None:
        raise DataError(
            f"the database's URL cannot be read; write it like {EXAMPLE}, with %40 for @ and %2F for /"
        )
    if url.get_backend_name() == "sqlite":
        return _read_only(Path(url.database or ""))
    return (
        url.set(drivername="postgresql+psycopg")
        if url.drivername in ("postgres", "postgresql")
        else url
    )


def _read_only(path: Path) -> URL:
    import sqlalchemy

    if not path.is_file():
        raise DataError(f"{path}: no such SQLite file")
    file = f"file:{quote(path.absolute().as_posix())}"
    return sqlalchemy.URL.create("sqlite", database=file, query={"mode": "ro", "uri": "true"})


@contextmanager
def _connected(url: URL) -> Iterator[Connection]:
    """In one transaction, so that the tables agree with each other. It is never committed."""
    import sqlalchemy

    try:
        isolation = "REPEATABLE READ" if url.get_backend_name() == "postgresql" else None
        engine = sqlalchemy.create_engine(
            url, poolclass=sqlalchemy.NullPool, isolation_level=isolation
        )
        with engine.connect() as connection:
            yield connection
        return
    except ModuleNotFoundError as error:
        cause = f"its driver, {error.name}, is not installed"
    except sqlalchemy.exc.NoSuchModuleError:
        cause = f"its kind is not known; a URL is like {EXAMPLE}"
    except sqlalchemy.exc.SQLAlchemyError as error:
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
    in_query = (
        each
        for key, values in url.normalized_query.items()
        if PASSWORD_KEY.search(key)
        for each in values
    )
    for password in filter(None, [url.password, *in_query]):
        cause = cause.replace(password, "***")
    # Outside the handlers, so that no traceback carries the driver's own error.
    raise DataError(f"the {url.get_backend_name()} database cannot be read: {cause}")


def _chosen(present: list[str], options: ReadOptions) -> dict[str, str]:
    """Our tables' names, each with the database's."""
    by_case = {name.lower(): name for name in present}
    named = {ours: by_case.get(theirs.lower(), theirs) for ours, theirs in options.tables.items()}
    chosen = {
        ours: by_case[ours]
        for ours in TABLES
        if ours in by_case and by_case[ours] not in named.values()
    }
    chosen |= named
    if "interactions" not in chosen and len(others := set(present) - set(chosen.values())) == 1:
        chosen["interactions"] = others.pop()
    if not chosen.get("interactions"):
        raise DataError(
            f"the database has no table called interactions, but {', '.join(present) or 'none at all'}; "
            "name the log with --table interactions=NAME"
        )
    return {ours: theirs for ours, theirs in chosen.items() if theirs}


def _read_table(connection: Connection, name: str) -> RawTable:
    """A name may be qualified by its schema. Rows come in the order of the primary key, if there is one."""
    import sqlalchemy

    inspector = sqlalchemy.inspect(connection)
    schema, _, bare = ("", "", name) if inspector.has_table(name) else name.rpartition(".")
    if not inspector.has_table(bare, schema or None):
        raise DataError(
            f"the database has no table {name!r}, but {', '.join(inspector.get_table_names())}"
        )
    # The columns get no types: SQLite's cells need not be of those that its tables declare.
    columns = [column["name"] for column in inspector.get_columns(bare, schema or None)]
    key = inspector.get_pk_constraint(bare, schema or None)["constrained_columns"]
    table = sqlalchemy.table(bare, *map(sqlalchemy.column, columns), schema=schema or None)
    query = sqlalchemy.select(table).order_by(*(table.c[column] for column in key))

    origin = f"the table {name}"
    if (
        count := connection.scalar(sqlalchemy.select(sqlalchemy.func.count()).select_from(table))
        or 0
    ) > MOST_ROWS:
        raise DataError(f"{origin}: {count:,} rows, and a table may have {MOST_ROWS:,}")
    parts = [pl.DataFrame(schema=dict.fromkeys(columns, pl.Null))]
    for rows in connection.execution_options(yield_per=ROWS_AT_ONCE).execute(query).partitions():
        cells = map(from_objects, zip(*rows, strict=True))
        parts.append(
            pl.DataFrame(
                {name: _null_if_empty(each) for name, each in zip(columns, cells, strict=True)}
            )
        )
    return RawTable(pl.concat(parts, how="vertical_relaxed").cast({pl.Null: pl.String}), origin)


def _null_if_empty(cells: pl.Series) -> pl.Series:
    """Such a part of a column must not decide its type."""
    return cells if cells.count() else pl.Series([None] * len(cells), dtype=pl.Null)

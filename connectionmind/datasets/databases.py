"""Tables from a database, through SQLAlchemy.

No message or note made here holds the URL, because it may have a password in it.
"""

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

URL_SCHEME = re.compile(r"\s*[a-z][a-z0-9+_]+://", re.IGNORECASE)
PASSWORD_KEY = re.compile("pass|pwd", re.IGNORECASE)
SQLITE_HEADER = b"SQLite format 3\0"
ROWS_AT_ONCE = 100_000
EXAMPLE_URL = "postgresql://user:password@host/database"


def is_database(source: str | Path) -> bool:
    """Whether it is a URL, or an SQLite file under any name."""
    if URL_SCHEME.match(str(source)):
        return True
    if not Path(source).is_file():
        return False
    with Path(source).open("rb") as file:
        return file.read(len(SQLITE_HEADER)) == SQLITE_HEADER


def read_database(source: str | Path, options: ReadOptions) -> RawTables:
    """The tables and views that have our names, or that `options.tables` names."""
    require_extra("sqlalchemy", "sql")
    import sqlalchemy

    with _connected(_url_of(source)) as connection:
        inspector = sqlalchemy.inspect(connection)
        present = sorted({*inspector.get_table_names(), *inspector.get_view_names()})
        chosen = _choose_tables(present, options)
        tables = {ours: _read_table(connection, theirs) for ours, theirs in chosen.items()}
    unused = [name for name in present if name not in chosen.values()]
    if unused:
        note = f"tables not used: {', '.join(unused)}"
        tables["interactions"] = tables["interactions"].noting(note)
    return tables


def _url_of(source: str | Path) -> URL:
    text = str(source).strip()
    if not URL_SCHEME.match(text):
        return _read_only_sqlite(Path(source))
    url = _parse_url(text)
    if url is None:
        raise DataError(
            f"the database's URL cannot be read; write it like {EXAMPLE_URL}, "
            "with %40 for @ and %2F for /"
        )
    if url.get_backend_name() == "sqlite":
        return _read_only_sqlite(Path(url.database or ""))
    if url.drivername in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    return url


def _parse_url(text: str) -> URL | None:
    """None if the URL is malformed or ambiguous."""
    import sqlalchemy

    # If a password has a bare @ or / in it, part of it would pass for the host or the database, and
    # an error would show it.
    _, _, after_scheme = text.partition("://")
    authority, _, after_authority = after_scheme.partition("/")
    database, _, _ = after_authority.partition("?")
    if authority and (authority.count("@") > 1 or "@" in database):
        return None
    try:
        return sqlalchemy.make_url(text)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        return None


def _read_only_sqlite(path: Path) -> URL:
    import sqlalchemy

    if not path.is_file():
        raise DataError(f"{path}: no such SQLite file")
    file = f"file:{quote(path.absolute().as_posix())}"
    return sqlalchemy.URL.create("sqlite", database=file, query={"mode": "ro", "uri": "true"})


@contextmanager
def _connected(url: URL) -> Iterator[Connection]:
    """One transaction, so that the tables agree with each other. It is never committed."""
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
        cause = f"its kind is not known; a URL is like {EXAMPLE_URL}"
    except sqlalchemy.exc.SQLAlchemyError as error:
        # `orig` is the driver's own error, whose first line says what is wrong.
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
    for password in _passwords_in(url):
        cause = cause.replace(password, "***")
    # This is raised outside the handlers, so that no traceback carries the driver's own error.
    raise DataError(f"the {url.get_backend_name()} database cannot be read: {cause}")


def _passwords_in(url: URL) -> list[str]:
    passwords = [url.password]
    for key, values in url.normalized_query.items():
        if PASSWORD_KEY.search(key):
            passwords.extend(values)
    return [password for password in passwords if password]


def _choose_tables(present: list[str], options: ReadOptions) -> dict[str, str]:
    """Our names for the tables to read, each with the database's."""
    by_lowercase = {name.lower(): name for name in present}
    named = {
        ours: by_lowercase.get(theirs.lower(), theirs) for ours, theirs in options.tables.items()
    }
    chosen = {}
    for ours in TABLES:
        if ours in by_lowercase and by_lowercase[ours] not in named.values():
            chosen[ours] = by_lowercase[ours]
    chosen |= named

    others = set(present) - set(chosen.values())
    if "interactions" not in chosen and len(others) == 1:
        chosen["interactions"] = others.pop()
    if not chosen.get("interactions"):
        listed = ", ".join(present) or "none at all"
        raise DataError(
            f"the database has no table called interactions, but {listed}; "
            "name the log with --table interactions=NAME"
        )
    return {ours: theirs for ours, theirs in chosen.items() if theirs}


def _read_table(connection: Connection, name: str) -> RawTable:
    """`name` may start with a schema. Rows come in the order of the primary key, if it has one."""
    import sqlalchemy

    inspector = sqlalchemy.inspect(connection)
    schema = None
    bare_name = name
    if not inspector.has_table(name):
        prefix, _, bare_name = name.rpartition(".")
        schema = prefix or None
    if not inspector.has_table(bare_name, schema):
        listed = ", ".join(inspector.get_table_names())
        raise DataError(f"the database has no table {name!r}, but {listed}")

    # The columns get no types, because SQLite's cells need not have the type that is declared.
    columns = [column["name"] for column in inspector.get_columns(bare_name, schema)]
    primary_key = inspector.get_pk_constraint(bare_name, schema)["constrained_columns"]
    table = sqlalchemy.table(bare_name, *map(sqlalchemy.column, columns), schema=schema)
    query = sqlalchemy.select(table).order_by(*(table.c[column] for column in primary_key))

    origin = f"the table {name}"
    count_query = sqlalchemy.select(sqlalchemy.func.count()).select_from(table)
    count = connection.scalar(count_query) or 0
    if count > MOST_ROWS:
        raise DataError(f"{origin}: {count:,} rows, and a table may have {MOST_ROWS:,}")

    batches = [pl.DataFrame(schema=dict.fromkeys(columns, pl.Null))]
    result = connection.execution_options(yield_per=ROWS_AT_ONCE).execute(query)
    for rows in result.partitions():
        by_column = map(_batch_of_column, zip(*rows, strict=True))
        batches.append(pl.DataFrame(dict(zip(columns, by_column, strict=True))))
    cells = pl.concat(batches, how="vertical_relaxed").cast({pl.Null: pl.String})
    return RawTable(cells, origin)


def _batch_of_column(values: tuple[object, ...]) -> pl.Series:
    """A batch of nothing but nulls gets no type, so that it does not decide the column's."""
    cells = from_objects(values)
    return cells if cells.count() else pl.Series([None] * len(cells), dtype=pl.Null)

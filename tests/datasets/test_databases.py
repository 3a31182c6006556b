"""Tables from SQLite, and from a real PostgreSQL that these tests start on loopback."""

import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import traceback
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest
from polars.testing import assert_frame_equal

from connectionmind import ReadOptions, read_dataset
from connectionmind.datasets import databases
from connectionmind.datasets.demo import generate_demo
from connectionmind.errors import DataError
from tests.support import QUICK_TOML, holding

PASSWORD = "s3cr@t/w0rd"
CSV_FILES = {
    "interactions": "user,item,time,weight\n7,007,2024-01-31T10:00:00Z,2.5\n"
    "8,b,2024-02-01T09:30:00Z,\n7,b,2024-02-02T00:00:00Z,1\n",
    "items": 'item,title,category,price\n007,Sigur Rós,Rock|Pop,12.5\nb,"A ""b""; DROP",,\n',
}


def write_sqlite(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    return path


def assert_reads_as_the_files_do(dataset, tmp_path):
    (tmp_path / "files").mkdir(exist_ok=True)
    for name, text in CSV_FILES.items():
        (tmp_path / "files" / f"{name}.csv").write_text(text, encoding="utf-8")
    for name, table in read_dataset(tmp_path / "files").tables.items():
        assert_frame_equal(dataset.tables[name], table)


@pytest.fixture(scope="module")
def postgres():
    """The URL of a database with a password."""
    if "CONNECTIONMIND_POSTGRES" not in os.environ:
        pytest.skip("CONNECTIONMIND_POSTGRES does not name the folder of PostgreSQL's programs")
    programs = Path(os.environ["CONNECTIONMIND_POSTGRES"])
    owner = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if owner:
            shutil.chown(folder, owner)

        def run(program, *arguments):
            subprocess.run(
                [programs / program, "-D", "data", *arguments],
                user=owner,
                cwd=folder,
                check=True,
                stdout=subprocess.DEVNULL,
            )

        run(
            "initdb",
            "-U",
            "shop",
            "--pwfile",
            "password",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        )
        run(
            "pg_ctl",
            "start",
            "-w",
            "-l",
            "log",
            "-o",
            f"-h 127.0.0.1 -p {port} -k '' -c timezone=Asia/Kolkata",
        )
        try:
            yield f"postgresql://shop:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def test_sqlite_by_url_or_under_any_name_reads_as_files_do(tmp_path, monkeypatch):
    monkeypatch.setattr(databases, "ROWS_AT_ONCE", 1)
    path = write_sqlite(
        tmp_path / "my shop #1.data",
        """CREATE TABLE "Order lines" (user INTEGER, item, time DATETIME, weight REAL);
        INSERT INTO "Order lines" VALUES (7, '007', '2024-01-31T10:00:00Z', 2.5),
            (8.0, 'b', '2024-02-01T09:30:00Z', NULL), ('7', 'b', '2024-02-02T00:00:00Z', 1);
        CREATE TABLE Items (item, title, category, price);
        INSERT INTO Items VALUES ('007', 'Sigur Rós', 'Rock|Pop', 12.5),
            ('b', 'A "b"; DROP', NULL, NULL);""",
    )
    before = path.read_bytes()
    for source in (path, f"sqlite:///{quote(str(path))}"):
        assert_reads_as_the_files_do(read_dataset(source), tmp_path)
    assert path.read_bytes() == before


def test_a_missing_or_unclear_table_is_named(tmp_path):
    path = write_sqlite(
        tmp_path / "a.db",
        "CREATE TABLE orders (user, item); CREATE TABLE logins (x); "
        "INSERT INTO orders VALUES (1, 2);",
    )
    with pytest.raises(
        DataError, match="but logins, orders; name the log with --table interactions=NAME"
    ):
        read_dataset(path)
    with pytest.raises(DataError, match="no table 'x; DROP TABLE orders'"):
        read_dataset(path, ReadOptions(tables={"interactions": "x; DROP TABLE orders"}))
    assert (
        "tables not used: logins"
        in read_dataset(path, ReadOptions(tables={"interactions": "ORDERS"})).summary()
    )
    with pytest.raises(DataError, match="no such SQLite file"):
        read_dataset(f"sqlite:///{tmp_path}/absent.db")
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(DataError, match="the sqlite database cannot be read"):
        read_dataset(path)
    assert not (tmp_path / "absent.db").exists()


def test_postgresqls_own_types_read_as_files_do(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(databases, "ROWS_AT_ONCE", 1)
    with psycopg.connect(postgres) as database:
        database.execute(
            """CREATE SCHEMA shop;
            CREATE TABLE shop.orders (
                number serial PRIMARY KEY, "user" bigint, item text,
                time timestamptz, weight numeric);
            INSERT INTO shop.orders VALUES (3, 7, 'b', '2024-02-02T00:00:00Z', 1.0),
                (1, 7, '007', '2024-01-31T10:00:00Z', 2.5),
                (2, 8, 'b', '2024-02-01T09:30:00Z', NULL);
            CREATE VIEW shop.stock AS SELECT * FROM (VALUES
                ('007', 'Sigur Rós', ARRAY['Rock', 'Pop'], 12.5),
                ('b', 'A "b"; DROP', NULL, NULL)) AS listed (item, title, category, price);"""
        )
    options = ReadOptions(tables={"interactions": "shop.orders", "items": "shop.stock"})
    for url in (postgres, postgres.replace("postgresql:", "postgres:")):
        assert_reads_as_the_files_do(read_dataset(url, options), tmp_path)


def test_no_password_reaches_the_output_or_the_models_folder(postgres, cli, tmp_path):
    with psycopg.connect(postgres) as database:
        database.execute('CREATE TABLE interactions ("user" text, item text, time bigint)')
        with database.cursor().copy("COPY interactions FROM STDIN") as copy:
            for row in generate_demo(40).interactions.select("user", "item", "time").rows():
                copy.write_row(row)
    (tmp_path / "quick.toml").write_text(QUICK_TOML)
    commands = [
        ("check", postgres),
        ("split", postgres, "--out", tmp_path / "split"),
        ("train", postgres, "--out", tmp_path / "model", "--settings", tmp_path / "quick.toml"),
        ("report", tmp_path / "model", "--out", tmp_path / "report.html"),
    ]
    for command in commands:
        status, *printed = cli(*command)
        assert status == 0 and "w0rd" not in "".join(printed)
    assert not holding(tmp_path, "w0rd")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda url: url.replace("w0rd", "w0rd-wrong"),
        lambda url: url.replace("%40", "@"),
        lambda url: url.replace("%40", "").replace("%2F", "/"),
        lambda url: url.replace("/postgres", "/absent"),
        lambda url: url.replace("postgresql:", "postgersql:"),
        lambda url: url.replace("postgresql:", "postgresql+pg8000:"),
        lambda url: url.replace("127.0.0.1:", "127.0.0.1:port"),
        lambda url: f"{url}?password=w0rd&sslmode=w0rd",
    ],
)
def test_no_password_reaches_an_error(postgres, spoil):
    with pytest.raises(DataError, match="cannot be read") as refusal:
        read_dataset(spoil(postgres))
    said = "".join(traceback.format_exception(refusal.value))
    assert "w0rd" not in said and "s3cr" not in said and refusal.value.__context__ is None

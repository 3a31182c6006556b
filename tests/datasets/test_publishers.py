import io
import threading
import zipfile
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import polars as pl
import pytest

from connectionmind import ReadOptions, read_dataset
from connectionmind.errors import DataError

LASTFM = {
    "user_artists.dat": b"userID\tartistID\tweight\r\n1\t5\t30\r\n2\t5\t7\r\n",
    "user_friends.dat": b"userID\tfriendID\r\n1\t2\r\n2\t1\r\n",
    "artists.dat": 'id\tname\turl\tpictureURL\n5\t"Odd" Björn\tu\tp\n'.encode(),
    "tags.dat": "tagID\ttagValue\r\n9\tfrançais\r\n".encode("latin-1"),
    "user_taggedartists.dat": (
        b"userID\tartistID\ttagID\tday\tmonth\tyear\r\n1\t5\t9\t1\t4\t2009\r\n"
    ),
}
DELICIOUS = {
    "user_taggedbookmarks-timestamps.dat": b"userID\tbookmarkID\ttagID\ttimestamp\n"
    b"1\t5\t8\t1289255362000\n1\t5\t9\t1289255362000\n",
    "user_contacts-timestamps.dat": b"userID\tcontactID\ttimestamp\n1\t2\t1286151259000\n",
    "tags.dat": b"id\tvalue\n8\tweb\n9\tart\n",
    "bookmarks.dat": b"id\tmd5\ttitle\turl\tmd5Principal\turlPrincipal\n5\tm\tA page\tu\tm\tu\n",
}


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture
def publisher(monkeypatch, tmp_path):
    """A loopback server; put archives in `files`, and see what was asked for in `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            self.send_response(200 if self.path in server.files else 404)
            self.end_headers()
            self.wfile.write(server.files.get(self.path, b""))

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.requests = {}, []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("CONNECTIONMIND_HETREC_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("CONNECTIONMIND_CACHE", str(tmp_path / "cache"))
    yield server
    server.shutdown()


def test_lastfm_downloads_once(publisher):
    publisher.files["/hetrec2011-lastfm-2k.zip"] = zipped(LASTFM)
    read_dataset("lastfm")
    dataset = read_dataset("lastfm")
    assert publisher.requests == ["/hetrec2011-lastfm-2k.zip"]
    assert dataset.interactions["strength"].to_list() == [30, 7]
    assert dataset.items["title"].to_list() == ['"Odd" Björn']
    assert dataset.tags.select("user", "item", "tag").rows() == [("1", "5", "français")]


def test_hetrec_columns_are_read_by_name(tmp_path):
    (tmp_path / "a.zip").write_bytes(
        zipped(LASTFM | {"user_artists.dat": b"weight\tartistID\tuserID\n30\t5\t1\n"})
    )
    assert read_dataset(tmp_path / "a.zip").interactions.select(
        "user", "item", "weight"
    ).rows() == [("1", "5", 30)]
    (tmp_path / "a.zip").write_bytes(zipped(LASTFM | {"user_artists.dat": b"1\t5\t30\n2\t5\t7\n"}))
    with pytest.raises(DataError, match="header: no 'userID' column"):
        read_dataset(tmp_path / "a.zip")


def test_a_broken_download_is_not_kept(publisher):
    publisher.files["/hetrec2011-delicious-2k.zip"] = zipped(DELICIOUS)[:-30]
    with pytest.raises(DataError, match="the download failed"):
        read_dataset("delicious")
    publisher.files["/hetrec2011-delicious-2k.zip"] = zipped(DELICIOUS)
    dataset = read_dataset("delicious")
    assert dataset.interactions.select("user", "item", "time").rows() == [("1", "5", 1289255362000)]
    assert dataset.tags["tag"].to_list() == ["web", "art"]
    assert dataset.items["title"].to_list() == ["A page"]


def test_a_zip_writes_nothing_outside_its_scratch_folder(tmp_path):
    escaped = tmp_path / "escaped.txt"
    (tmp_path / "data.zip").write_bytes(zipped(LASTFM | {f"../../../../..{escaped}": b"x"}))
    assert read_dataset(tmp_path / "data.zip").interactions.height == 2
    assert not escaped.exists()


def test_foursquare_says_where_to_get_it():
    with pytest.raises(DataError, match=r"by hand.*https://sites.google.com"):
        read_dataset("foursquare")


def test_www2019_is_cut_to_the_box_in_local_time(tmp_path):
    (tmp_path / "dataset_WWW_Checkins_anonymized.txt").write_text(
        "1\tny\tTue Apr 03 18:02:32 +0000 2012\t-240\n2\tny\tTue Apr 03 19:00:00 +0000 2012\t-240\n"
        "3\ttokyo\tTue Apr 03 18:05:09 +0000 2012\t540\n"
    )
    (tmp_path / "raw_POIs.txt").write_text(
        "ny\t40.7\t-74.0\tJazz Club\tUS\ntokyo\t35.7\t139.7\tBar\tJP\n"
    )
    (tmp_path / "dataset_WWW_friendship_old.txt").write_text("1\t2\n1\t3\n")
    dataset = read_dataset(tmp_path, ReadOptions(bounding_box=(40, -75, 41, -73)))
    assert dataset.interactions.select("item", pl.from_epoch("time", "ms")).row(0) == (
        "ny",
        datetime(2012, 4, 3, 14, 2, 32),
    )
    assert dataset.items.select("item", "category").rows() == [("ny", "Jazz Club")]
    assert dataset.friends.select("user", "friend").rows() == [("1", "2")]
    with pytest.raises(DataError, match="no check-in lies inside"):
        read_dataset(tmp_path, ReadOptions(bounding_box=(0, 0, 1, 1)))


def test_tsmc2014(tmp_path):
    line = "470\tv1\tc1\tCafé\t40.71\t-74.0\t-240\tTue Apr 03 18:00:09 +0000 2012\n"
    (tmp_path / "dataset_TSMC2014_NYC.txt").write_bytes((2 * line).encode("latin-1"))
    dataset = read_dataset(tmp_path)
    assert dataset.interactions.height == 2
    assert dataset.items.select("item", "category", "latitude").rows() == [("v1", "Café", 40.71)]


def test_the_two_cities_of_tsmc2014_keep_their_users_apart(tmp_path):
    line = "1\t{}\tc1\tBar\t{}\t540\tTue Apr 03 18:00:09 +0000 2012\n"
    files = {
        "dataset_tsmc2014/dataset_TSMC2014_NYC.txt": line.format("v1", "40.7\t-74.0"),
        "dataset_tsmc2014/dataset_TSMC2014_TKY.txt": line.format("v2", "35.7\t139.7"),
        "dataset_tsmc2014/dataset_TSMC2014_readme.txt": "About",
    }
    (tmp_path / "both.zip").write_bytes(zipped(files))
    assert read_dataset(tmp_path / "both.zip").liked_pairs().rows() == [
        ("NYC-1", "v1"),
        ("TKY-1", "v2"),
    ]
    tokyo = read_dataset(tmp_path / "both.zip", ReadOptions(bounding_box=(35, 139, 36, 140)))
    assert tokyo.liked_pairs().rows() == [("1", "v2")]


def test_the_limit_on_a_zip_counts_only_what_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("connectionmind.datasets.files.MOST_BYTES", 1000)
    (tmp_path / "data.zip").write_bytes(zipped(LASTFM | {"raw.txt": b"x" * 2000}))
    assert "files not used: raw.txt" in read_dataset(tmp_path / "data.zip").summary()


@pytest.mark.parametrize(
    ("folder", "interactions", "users"),
    [
        ("hetrec2011-lastfm-2k", 92_834, 1892),
        ("hetrec2011-delicious-2k", None, 343),
        ("dataset_WWW2019", 104_991, None),
    ],
)
def test_the_real_layouts(shared, folder, interactions, users):
    dataset = read_dataset(shared / "data" / "native" / folder)
    assert interactions in (None, dataset.interactions.height)
    assert users in (None, dataset.interactions["user"].n_unique())
    assert dataset.friends.height > 5000

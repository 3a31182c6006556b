"""Public data sets in their publishers' own layouts: HetRec 2011 and Foursquare."""

from collections.abc import Callable
from pathlib import Path

import polars as pl

from connectionmind.datasets.files import RawTable, RawTables, read_columns, reading
from connectionmind.datasets.schema import ReadOptions
from connectionmind.errors import DataError


def read_publisher(path: Path, options: ReadOptions) -> RawTables | None:
    """The tables of a publisher's folder or TSMC2014 file; None if `path` is neither."""
    if path.is_file():
        return _tsmc2014(path, options) if path.match("dataset_TSMC2014_???.txt") else None
    readers: dict[str, Callable[[Path, ReadOptions], RawTables]] = {
        "user_artists.dat": _lastfm,
        "user_taggedbookmarks-timestamps.dat": _delicious,
        "dataset_WWW_Checkins_anonymized.txt": _www2019,
        "dataset_TSMC2014_???.txt": _tsmc2014,
    }
    for name, reader in readers.items():
        found = sorted(path.glob(name))
        if len(found) > 1:
            raise DataError(f"{path}: holds {len(found)} cities; name one file, such as {found[0].name}")
        if found:
            return reader(found[0], options)
    return None


def _with_tag_names(given: RawTable, folder: Path) -> RawTable:
    names = read_columns(folder / "tags.dat", ["tag_id", "tag"], header=True, encoding="latin-1").cells
    named = given.cells.join(names, on="tag_id", how="left", maintain_order="left")
    return RawTable(named, given.origin, given.first_line)


def _lastfm(listening: Path, options: ReadOptions) -> RawTables:
    folder = listening.parent
    tags = read_columns(folder / "user_taggedartists.dat", ["user", "item", "tag_id"], header=True)
    return {
        "interactions": read_columns(listening, ["user", "item", "weight"], header=True),
        "friends": read_columns(folder / "user_friends.dat", ["user", "friend"], header=True),
        "items": read_columns(folder / "artists.dat", ["item", "title"], header=True),
        "tags": _with_tag_names(tags, folder),
    }


def _delicious(tagging: Path, options: ReadOptions) -> RawTables:
    # bookmark_tags.dat is not read: it sums tags over all time, and would leak hidden interactions.
    folder = tagging.parent
    tags = read_columns(tagging, ["user", "item", "tag_id", "time"], header=True)
    bookmarks = tags.cells.unique(["user", "item", "time"], keep="first", maintain_order=True)
    tables = {
        "tags": _with_tag_names(tags, folder),
        "interactions": RawTable(bookmarks, tags.origin),
        "friends": read_columns(folder / "user_contacts-timestamps.dat", ["user", "friend", "time"], header=True),
    }
    if (folder / "bookmarks.dat").exists():
        tables["items"] = read_columns(
            folder / "bookmarks.dat", ["item", "md5", "title"], header=True, encoding="latin-1"
        )
    return tables


def _www2019(checkins: Path, options: ReadOptions) -> RawTables:
    folder = checkins.parent
    visits = read_columns(checkins, ["user", "item", "utc", "offset"], header=False)
    # The worldwide venue file is gigabytes long and lists mostly unvisited places, so it is streamed.
    venues = pl.scan_csv(
        folder / "raw_POIs.txt",
        separator="\t",
        quote_char=None,
        has_header=False,
        infer_schema=False,
        new_columns=["item", "latitude", "longitude", "category", "country"],
        encoding="utf8-lossy",
        glob=False,
    )
    visited = venues.filter(pl.col("item").is_in(visits.cells["item"].unique().implode()))
    with reading(folder / "raw_POIs.txt"):
        places = RawTable(visited.collect(engine="streaming"), str(folder / "raw_POIs.txt"))
    tables = _checkins(visits, places, options)
    # friendship_new is the snapshot taken after the check-ins, and would leak the future.
    friends = read_columns(folder / "dataset_WWW_friendship_old.txt", ["user", "friend"], header=False)
    users = tables["interactions"].cells["user"].unique().implode()
    among_users = friends.cells.filter(pl.col("user").is_in(users) & pl.col("friend").is_in(users))
    return tables | {"friends": RawTable(among_users, friends.origin)}


def _tsmc2014(path: Path, options: ReadOptions) -> RawTables:
    columns = ["user", "item", "category_id", "category", "latitude", "longitude", "offset", "utc"]
    visits = read_columns(path, columns, header=False, encoding="latin-1")
    venues = visits.cells.unique("item", keep="first", maintain_order=True)
    return _checkins(visits, RawTable(venues, visits.origin), options)


def _checkins(visits: RawTable, venues: RawTable, options: ReadOptions) -> RawTables:
    """Check-ins in local time, and their venues, inside the bounding box."""
    utc = visits.cells["utc"].str.to_datetime("%a %b %d %H:%M:%S %z %Y", strict=False)
    offset = visits.cells["offset"].cast(pl.Int64, strict=False)
    # The published worldwide file has a few garbled lines; they stay as check-ins without a time.
    visits.refuse(
        utc.is_null() & (utc.is_null().sum() > len(utc) / 1000), visits.cells["utc"], "cannot read the time {}"
    )
    local = pl.from_epoch(utc.dt.epoch("ms") + 60_000 * offset.fill_null(0), "ms")
    checkins, places = visits.cells.select("user", "item", time=local), venues.cells
    if options.bounding_box:
        south, west, north, east = options.bounding_box
        places = places.filter(
            pl.col("latitude").cast(pl.Float64, strict=False).is_between(south, north),
            pl.col("longitude").cast(pl.Float64, strict=False).is_between(west, east),
        )
        checkins = checkins.join(places, on="item", how="semi", maintain_order="left")
        if checkins.is_empty():
            raise DataError(f"{visits.origin}: no check-in lies inside south,west,north,east {options.bounding_box}")
    return {"interactions": RawTable(checkins, visits.origin), "items": RawTable(places, venues.origin)}

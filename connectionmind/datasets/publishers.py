"""Public data sets in their publishers' own layouts: HetRec 2011 and Foursquare."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from connectionmind.datasets.files import read_columns, reading
from connectionmind.datasets.folders import Folder
from connectionmind.datasets.raw import RawTable, RawTables
from connectionmind.datasets.schema import ReadOptions
from connectionmind.errors import DataError

LASTFM_LOG = "user_artists.dat"
DELICIOUS_LOG = "user_taggedbookmarks-timestamps.dat"
WWW2019_LOG = "dataset_WWW_Checkins_anonymized.txt"
MINUTE = 60_000


def read_publisher(folder: Folder, options: ReadOptions) -> RawTables | None:
    """The tables of a publisher's folder; None if it is not one."""
    if WWW2019_LOG in folder.entries:
        return _read_www2019(folder, options)
    if cities := read_cities(folder, options):
        return cities
    refuse_bounding_box(folder.path, options)
    if LASTFM_LOG in folder.entries:
        return _read_lastfm(folder)
    if DELICIOUS_LOG in folder.entries:
        return _read_delicious(folder)
    return None


def refuse_bounding_box(path: Path, options: ReadOptions) -> None:
    if options.bounding_box:
        raise DataError(f"{path}: a bounding box applies to the Foursquare layouts only")


def _with_tag_names(tags: RawTable, folder: Folder, columns: dict[str, str]) -> RawTable:
    names = read_columns(folder.take("tags.dat"), columns, encoding="latin-1").cells
    named = tags.cells.join(names, on="tag_id", how="left", maintain_order="left")
    return replace(tags, cells=named.drop("tag_id"))


def _read_lastfm(folder: Folder) -> RawTables:
    pair = {"userID": "user", "artistID": "item"}
    friendship = {"userID": "user", "friendID": "friend"}
    tags = read_columns(folder.take("user_taggedartists.dat"), pair | {"tagID": "tag_id"})
    return {
        "interactions": read_columns(folder.take(LASTFM_LOG), pair | {"weight": "weight"}),
        "friends": read_columns(folder.take("user_friends.dat"), friendship),
        "items": read_columns(folder.take("artists.dat"), {"id": "item", "name": "title"}),
        "tags": _with_tag_names(tags, folder, {"tagID": "tag_id", "tagValue": "tag"}),
    }


def _read_delicious(folder: Folder) -> RawTables:
    # bookmark_tags.dat is not read: it sums tags over all time, and would leak hidden interactions.
    event = {"userID": "user", "timestamp": "time"}
    tagging = event | {"bookmarkID": "item", "tagID": "tag_id"}
    friendship = event | {"contactID": "friend"}
    tags = read_columns(folder.take(DELICIOUS_LOG), tagging)
    bookmarks = tags.cells.select("user", "item", "time").unique(maintain_order=True)
    tables = {
        "tags": _with_tag_names(tags, folder, {"id": "tag_id", "value": "tag"}),
        "interactions": tags.with_rows(bookmarks),
        "friends": read_columns(folder.take("user_contacts-timestamps.dat"), friendship),
    }
    if "bookmarks.dat" in folder.entries:
        columns = {"id": "item", "title": "title"}
        tables["items"] = read_columns(folder.take("bookmarks.dat"), columns, encoding="latin-1")
    return tables


def _read_www2019(folder: Folder, options: ReadOptions) -> RawTables:
    visits = read_columns(folder.take(WWW2019_LOG), ["user", "item", "utc", "offset"])
    # The worldwide venue file is gigabytes long and mostly lists unvisited places, so it streams.
    venue_file = folder.take("raw_POIs.txt")
    all_venues = pl.scan_csv(
        venue_file,
        separator="\t",
        quote_char=None,
        has_header=False,
        infer_schema=False,
        new_columns=["item", "latitude", "longitude", "category", "country"],
        encoding="utf8-lossy",
        glob=False,
    )
    is_visited = pl.col("item").is_in(visits.cells["item"].unique().implode())
    with reading(venue_file):
        venues = all_venues.filter(is_visited).collect(engine="streaming")
        checkins, venues = _checkins_and_venues(visits, venues, options)
    if checkins.is_empty():
        raise _outside_the_box(visits.origin, options)

    # friendship_new is the snapshot taken after the check-ins, and would leak the future.
    friends = read_columns(folder.take("dataset_WWW_friendship_old.txt"), ["user", "friend"])
    users = checkins["user"].unique().implode()
    both_checked_in = pl.col("user").is_in(users) & pl.col("friend").is_in(users)
    return {
        "interactions": visits.with_rows(checkins),
        "items": RawTable(venues, str(venue_file)),
        "friends": friends.with_rows(friends.cells.filter(both_checked_in)),
    }


def read_cities(folder: Folder, options: ReadOptions) -> RawTables | None:
    """The tables of TSMC2014, which has a file for each city; None if there is no such file."""
    files = folder.find("dataset_TSMC2014_???.txt")
    if not files:
        return None
    columns = ["user", "item", "category_id", "category", "latitude", "longitude", "offset", "utc"]
    logs = {}
    venues_by_city = []
    for file in files:
        visits = read_columns(folder.take(file), columns, encoding="latin-1")
        venues = visits.cells.drop("user", "offset", "utc")
        venues = venues.unique("item", keep="first", maintain_order=True)
        checkins, venues = _checkins_and_venues(visits, venues, options)
        if checkins.height:
            logs[file] = checkins
            venues_by_city.append(venues)
    if not logs:
        raise _outside_the_box(str(folder.path / files[0]), options)

    if len(logs) > 1:
        # Each city numbers its users from 1, so they become NYC-1, TKY-1 and so on.
        for file, log in logs.items():
            city = Path(file).stem[-3:]
            logs[file] = log.with_columns(user=f"{city}-" + pl.col("user"))
    origin = str(folder.path / " and ".join(logs))
    return {
        "interactions": RawTable(pl.concat(logs.values()), origin),
        "items": RawTable(pl.concat(venues_by_city), origin),
    }


def _outside_the_box(origin: str, options: ReadOptions) -> DataError:
    return DataError(
        f"{origin}: no check-in lies inside south,west,north,east {options.bounding_box}"
    )


def _checkins_and_venues(
    visits: RawTable, venues: pl.DataFrame, options: ReadOptions
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The check-ins in local time, and their venues, inside the bounding box if there is one."""
    utc = visits.cells["utc"].str.to_datetime("%a %b %d %H:%M:%S %z %Y", strict=False)
    # The published worldwide file has a few garbled lines; they stay as check-ins without a time.
    if utc.null_count() > len(utc) / 1000:
        visits.refuse(utc.is_null(), visits.cells["utc"], "cannot read the time {}")
    offset_minutes = visits.cells["offset"].cast(pl.Int64, strict=False).fill_null(0)
    local = pl.from_epoch(utc.dt.epoch("ms") + MINUTE * offset_minutes, "ms")
    checkins = visits.cells.select("user", "item", time=local)

    if options.bounding_box:
        south, west, north, east = options.bounding_box
        venues = venues.filter(
            pl.col("latitude").cast(pl.Float64, strict=False).is_between(south, north),
            pl.col("longitude").cast(pl.Float64, strict=False).is_between(west, east),
        )
        checkins = checkins.join(venues, on="item", how="semi", maintain_order="left")
    return checkins, venues

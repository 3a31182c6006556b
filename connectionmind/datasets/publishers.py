"""Public data sets in their publishers' own layouts: HetRec 2011 and Foursquare."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from connectionmind.datasets.files import read_columns, reading
from connectionmind.datasets.folders import Folder
from connectionmind.datasets.raw import RawTable, RawTables
from connectionmind.datasets.schema import ReadOptions
from connectionmind.errors import DataError

LISTENING, TAGGING = "user_artists.dat", "user_taggedbookmarks-timestamps.dat"
WORLDWIDE_CHECKINS = "dataset_WWW_Checkins_anonymized.txt"


def read_publisher(folder: Folder, options: ReadOptions) -> RawTables | None:
    """The tables of a publisher's folder; None if it is not one."""
    if WORLDWIDE_CHECKINS in folder.entries:
        return _www2019(folder, options)
    if cities := read_cities(folder, options):
        return cities
    refuse_bounding_box(folder.path, options)
    if LISTENING in folder.entries:
        return _lastfm(folder)
    return _delicious(folder) if TAGGING in folder.entries else None


def refuse_bounding_box(path: Path, options: ReadOptions) -> None:
    if options.bounding_box:
        raise DataError(f"{path}: a bounding box applies to the Foursquare layouts only")


def _with_tag_names(given: RawTable, folder: Folder, columns: dict[str, str]) -> RawTable:
    names = read_columns(folder.take("tags.dat"), columns, encoding="latin-1").cells
    return replace(
        given,
        cells=given.cells.join(names, on="tag_id", how="left", maintain_order="left").drop(
            "tag_id"
        ),
    )


def _lastfm(folder: Folder) -> RawTables:
    pair = {"userID": "user", "artistID": "item"}
    tags = read_columns(folder.take("user_taggedartists.dat"), pair | {"tagID": "tag_id"})
    return {
        "interactions": read_columns(folder.take(LISTENING), pair | {"weight": "weight"}),
        "friends": read_columns(
            folder.take("user_friends.dat"), {"userID": "user", "friendID": "friend"}
        ),
        "items": read_columns(folder.take("artists.dat"), {"id": "item", "name": "title"}),
        "tags": _with_tag_names(tags, folder, {"tagID": "tag_id", "tagValue": "tag"}),
    }


def _delicious(folder: Folder) -> RawTables:
    # bookmark_tags.dat is not read: it sums tags over all time, and would leak hidden interactions.
    event = {"userID": "user", "timestamp": "time"}
    tags = read_columns(folder.take(TAGGING), event | {"bookmarkID": "item", "tagID": "tag_id"})
    tables = {
        "tags": _with_tag_names(tags, folder, {"id": "tag_id", "value": "tag"}),
        "interactions": tags.with_rows(
            tags.cells.select("user", "item", "time").unique(maintain_order=True)
        ),
        "friends": read_columns(
            folder.take("user_contacts-timestamps.dat"), event | {"contactID": "friend"}
        ),
    }
    if "bookmarks.dat" in folder.entries:
        tables["items"] = read_columns(
            folder.take("bookmarks.dat"), {"id": "item", "title": "title"}, "latin-1"
        )
    return tables


def _www2019(folder: Folder, options: ReadOptions) -> RawTables:
    visits = read_columns(folder.take(WORLDWIDE_CHECKINS), ["user", "item", "utc", "offset"])
    # The worldwide venue file is gigabytes long and lists mostly unvisited places, so it is streamed.
    venue_file = folder.take("raw_POIs.txt")
    venues = pl.scan_csv(
        venue_file,
        separator="\t",
        quote_char=None,
        has_header=False,
        infer_schema=False,
        new_columns=["item", "latitude", "longitude", "category", "country"],
        encoding="utf8-lossy",
        glob=False,
    )
    visited = venues.filter(pl.col("item").is_in(visits.cells["item"].unique().implode()))
    with reading(venue_file):
        checkins, places = _checkins(visits, visited.collect(engine="streaming"), options)
    if checkins.is_empty():
        raise _outside_the_box(visits.origin, options)
    # friendship_new is the snapshot taken after the check-ins, and would leak the future.
    friends = read_columns(folder.take("dataset_WWW_friendship_old.txt"), ["user", "friend"])
    users = checkins["user"].unique().implode()
    return {
        "interactions": visits.with_rows(checkins),
        "items": RawTable(places, str(venue_file)),
        "friends": friends.with_rows(
            friends.cells.filter(pl.col("user").is_in(users) & pl.col("friend").is_in(users))
        ),
    }


def read_cities(folder: Folder, options: ReadOptions) -> RawTables | None:
    """The tables of TSMC2014, which has a file for each city; None if there is none."""
    if not (files := folder.find("dataset_TSMC2014_???.txt")):
        return None
    columns = ["user", "item", "category_id", "category", "latitude", "longitude", "offset", "utc"]
    logs, venues = {}, []
    for file in files:
        visits = read_columns(folder.take(file), columns, encoding="latin-1")
        listed = visits.cells.drop("user", "offset", "utc").unique(
            "item", keep="first", maintain_order=True
        )
        checkins, places = _checkins(visits, listed, options)
        if checkins.height:
            logs[file] = checkins
            venues.append(places)
    if not logs:
        raise _outside_the_box(str(folder.path / files[0]), options)
    origin = str(folder.path / " and ".join(logs))
    if len(logs) > 1:  # each city numbers its users from 1
        logs = {
            file: log.with_columns(user=f"{Path(file).stem[-3:]}-" + pl.col("user"))
            for file, log in logs.items()
        }
    return {
        "interactions": RawTable(pl.concat(logs.values()), origin),
        "items": RawTable(pl.concat(venues), origin),
    }


def _outside_the_box(origin: str, options: ReadOptions) -> DataError:
    return DataError(
        f"{origin}: no check-in lies inside south,west,north,east {options.bounding_box}"
    )


def _checkins(
    visits: RawTable, places: pl.DataFrame, options: ReadOptions
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Check-ins in local time, and their venues, inside the bounding box."""
    utc = visits.cells["utc"].str.to_datetime("%a %b %d %H:%M:%S %z %Y", strict=False)
    offset = visits.cells["offset"].cast(pl.Int64, strict=False)
    # The published worldwide file has a few garbled lines; they stay as check-ins without a time.
    visits.refuse(
        utc.is_null() & (utc.is_null().sum() > len(utc) / 1000),
        visits.cells["utc"],
        "cannot read the time {}",
    )
    local = pl.from_epoch(utc.dt.epoch("ms") + 60_000 * offset.fill_null(0), "ms")
    checkins = visits.cells.select("user", "item", time=local)
    if options.bounding_box:
        south, west, north, east = options.bounding_box
        places = places.filter(
            pl.col("latitude").cast(pl.Float64, strict=False).is_between(south, north),
            pl.col("longitude").cast(pl.Float64, strict=False).is_between(west, east),
        )
        checkins = checkins.join(places, on="item", how="semi", maintain_order="left")
    return checkins, places

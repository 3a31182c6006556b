from datetime import datetime

import polars as pl
import pytest

from connectionmind import Dataset, ReadOptions, read_dataset, split_dataset
from connectionmind.datasets.values import read_time, read_time_if_set
from connectionmind.errors import DataError, OptionError
from tests.datasets.support import read_file

INSTANT = 1711400465000  # 2024-03-25 21:01:05 UTC


def log_of(*times, **options):
    return Dataset.from_frames(
        {"user": "u", "item": "a", "time": list(times)}, options=ReadOptions(**options)
    )


@pytest.mark.parametrize(
    ("spelling", "is_utc"),
    [
        ("25 Mar 2024, 21:01:05", False),
        ("March 25th, 2024 at 9:01:05\u202fPM", False),
        ("Monday, March 25, 2024 9:01:05 pm", False),
        ("25-MAR-24 21:01:05", False),
        ("3/25/2024, 9:01:05 PM", False),
        ("25.03.2024 21:01:05", False),
        ("2024/03/25 21:01:05", False),
        ("Mon Mar 25 2024 14:01:05 GMT-0700 (Pacific Daylight Time)", True),
        ("Mon Mar 25 2024 22:01:05 GMT+0100 (Mitteleuropäische Normalzeit)", True),
        ("2024-03-25 23:01:05 UTC+2", True),
        ("2024-03-26 05:01:05 +0800 CST", True),
        ("2024-03-26 02:31:05.0001 +0530 IST m=+0.001", True),
        ("2024-03-25T22:01:05+01:00[Europe/Paris]", True),
        ("Mon, 25 Mar 2024 21:01:05 GMT", True),
        ("Mon Mar 25 21:01:05 +0000 2024", True),
        ("3/25/2024 4:01:05 PM -05:00", True),
        ("20240325T210105Z", True),
    ],
)
def test_a_spelling_means_one_instant_in_a_file_and_alone(spelling, is_utc):
    dataset = log_of(spelling)
    assert dataset.interactions["time"][0] == read_time(spelling) == INSTANT
    assert dataset.meanings.is_utc == is_utc


@pytest.mark.parametrize(
    "spelling",
    ["March 2024", "25 March", "21:01", "Monday", "2024-13-01", "2024-03-25 10:00 CST", "25/03/24"],
)
def test_nothing_is_made_up_for_a_date_that_is_not_whole(spelling):
    with pytest.raises(DataError, match=r"row 2: cannot read the time.*--time-format"):
        log_of("2024-03-25", spelling)


def test_one_column_may_mix_spellings():
    times = [
        "2024-03-25 21:01:05",
        "2024-03-25T21:01:05.000Z",
        "2024-03-25 22:01:05+01",
        "2024-03-25T16:01:05-05:00",
    ]
    assert log_of(*times, "2024-03-25T21:01:05.123").interactions["time"].to_list() == [
        INSTANT
    ] * 4 + [INSTANT + 123]


def test_one_row_shows_where_the_day_stands_in_all():
    days = pl.from_epoch(
        log_of("03/04/2024", "25/03/2024", "2024/03/04").interactions["time"], "ms"
    )
    assert days.dt.to_string("%m-%d").to_list() == ["04-03", "03-25", "03-04"]
    with pytest.raises(DataError, match="row 3: cannot read"):
        log_of("25/03/2024", "26/03/2024", "03/27/2024")


@pytest.mark.parametrize(
    "unset",
    [
        "0001-01-01T00:00:00Z", "0001-01-01 00:00:00 +0000 UTC", "1/1/0001 12:00:00 AM",
        "0000-00-00 00:00:00.000", "1900-01-01", "1899-12-30 00:00", "9999-12-31T23:59:59",
        "-62135596800", "Invalid Date",
    ],
)  # fmt: skip
def test_an_unset_time_is_missing(unset):
    assert log_of("2024-03-25 21:01:05", unset).interactions["time"].to_list() == [INSTANT, None]
    assert read_time_if_set(unset) is None
    with pytest.raises(OptionError, match="cannot read the time"):
        read_time(unset)


def test_the_start_of_1970_is_unset_among_dates_and_a_position_among_positions(tmp_path):
    assert (
        log_of(datetime(2024, 1, 1), datetime(1970, 1, 1), datetime.min)
        .interactions["time"]
        .count()
        == 1
    )
    log_of(0, 1).write_csv(tmp_path)
    assert read_dataset(tmp_path).interactions["time"].to_list() == [0, 1000]


@pytest.mark.parametrize("entry", ["Date", "created_at", "timestamp"])
def test_a_known_name_does_not_win_over_another_date_of_the_event(tmp_path, entry):
    with pytest.raises(DataError, match=f"'{entry}' or 'Watched Date' could be the time"):
        read_file(tmp_path, f"user,{entry},item,Watched Date\nann,2024-12-29,Kite,2019-05-02\n")
    shipped = read_file(tmp_path, f"user,{entry},item,shipped_at\nann,2024-12-09,Kite,2024-12-29\n")
    assert shipped.sources["interactions"].columns["time"] == entry


VIEWS = """user,item,timeframe,price,eventdate
1,c,900,3,2016-05-09
1,a,20,1,2016-05-09
1,b,100,2,2016-05-09
2,c,7,3,2016-05-10
2,a,8,1,2016-05-10
"""


def test_shared_times_are_reported_with_the_column_that_orders_them(tmp_path):
    summary = read_file(tmp_path, VIEWS).summary()
    assert (
        "100% of the rows share their time" in summary
        and "; 'timeframe' could order them" in summary
    )
    ordered = read_file(tmp_path, VIEWS, order="timeframe")
    assert split_dataset(ordered, protocol="leave-one-out").test.rows() == [("1", "c"), ("2", "a")]
    assert "share their time" not in ordered.summary() + log_of(1, 2, 3).summary()
    with pytest.raises(OptionError, match=r"--order.*'frame'"):
        read_file(tmp_path, VIEWS, order="frame")

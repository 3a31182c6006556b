import polars as pl
import pytest

from connectionmind import Dataset, ReadOptions, read_dataset, split_dataset
from connectionmind.datasets import read_interactions
from connectionmind.datasets.meanings import DISLIKE
from connectionmind.errors import DataError, OptionError
from tests.datasets.support import read_file, read_items

DAYS, INSTANTS = ["2024-03-01", "2024-03-25"], [1709287200, 1711360800]
MIDNIGHTS = [1709251200, 1711324800]


def log_with(**columns):
    return Dataset.from_frames({"user": "u", "item": ["a", "b"], **columns})


@pytest.mark.parametrize(
    ("columns", "seconds"),
    [
        ({"event_time": ["2024-03-01 10:00:00 UTC", "2024-03-25 10:00:00 UTC"]}, INSTANTS),
        ({"InvoiceDate": ["3/1/2024 10:00", "3/25/2024 10:00"]}, INSTANTS),
        ({"t_dat": DAYS}, MIDNIGHTS),
        ({"wann": DAYS}, MIDNIGHTS),
        ({"zeit": INSTANTS}, INSTANTS),
        ({"OrderDate": [45352, 45376]}, MIDNIGHTS),
        (
            {"event_date": [20240301, 20240325], "event_timestamp": [t * 10**6 for t in INSTANTS]},
            INSTANTS,
        ),
        ({"reviewTime": ["03 1, 2024", "03 25, 2024"], "unixReviewTime": MIDNIGHTS}, MIDNIGHTS),
        ({"time": [300, 20], "timestamp": DAYS}, MIDNIGHTS),
        ({"time": [1, 2], "release_date": DAYS}, [1, 2]),
        ({"date": DAYS, "time": ["10:00", "10:00:00"]}, INSTANTS),
        ({"time": [0, 1]}, [0, 1]),
        ({"time": [2024030110, 2024032510]}, INSTANTS),
        ({"date": [20240301, 0]}, [MIDNIGHTS[0], None]),
        ({"date": [INSTANTS[0], -1]}, [INSTANTS[0], None]),
        ({"created_at": [DAYS[0], "NULL"]}, [MIDNIGHTS[0], None]),
        (
            {
                "watch_time": [40000, 50000],
                "order_id": INSTANTS,
                "orderid": INSTANTS,
                "birth_date": DAYS,
            },
            [None, None],
        ),
    ],
)
def test_a_column_that_is_plainly_the_time_is_used(columns, seconds):
    assert (log_with(**columns).interactions["time"] // 1000).to_list() == seconds


@pytest.mark.parametrize(
    "name", ["label", "score", "Book-Rating", "is_clicked", "overall", "voted_up"]
)
def test_a_column_that_is_plainly_the_verdict_is_used(name):
    assert log_with(**{name: [0, 1]}).liked_pairs()["item"].to_list() == ["b"]


@pytest.mark.parametrize("name", ["click_position", "target_price", "rating_count"])
def test_a_number_that_only_mentions_a_verdict_is_none(name):
    assert log_with(**{name: [0, 1]}).liked_pairs().height == 2


def test_a_column_that_says_dislike_is_the_kind():
    assert log_with(reaction=["dislike", "share"]).liked_pairs()["item"].to_list() == ["b"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (
            {"ordered": DAYS, "shipped": ["2024-03-09", "2024-04-01"]},
            "'ordered' or 'shipped' could be the time.*time=NAME",
        ),
        ({"label": [0, 1], "score": [5, 1]}, "'label' or 'score' could be the rating.*rating=NAME"),
        (
            {"InvoiceDate": ["12/1/10 8:26", "12/2/10 8:26"]},
            "cannot read the time '12/1/10 8:26'.*--time-format",
        ),
        ({"date": [20240301, 99999999]}, "row 2: cannot read the time '99999999'"),
    ],
)
def test_what_is_unclear_is_asked(columns, message):
    with pytest.raises(DataError, match=message):
        log_with(**columns)


def test_an_empty_name_says_that_no_column_is_it(tmp_path):
    dataset = read_file(tmp_path, "user,item,score\na,b,0\n", columns={"rating": ""})
    assert dataset.liked_pairs().height == 1 and "columns not used: score" in dataset.summary()


def test_the_summary_names_unused_columns_and_says_whether_the_log_is_timed():
    summary = log_with(label=["EMI", "Decca"], avg_rating=[1, 5]).summary()
    assert "; not timed;" in summary and "columns not used: label, avg_rating" in summary
    timed = log_with(t_dat=DAYS, price=[1, 2])
    assert (
        "; timed;" in timed.summary() and "not used: price" in split_dataset(timed).train.summary()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kinds": {"pv": 0}}, "--kind: no kind column"),
        (
            {"kinds": {"veiw": 0}, "columns": {"kind": "behaviour"}},
            r"no row is of the kind 'veiw'.*\['view'\]",
        ),
        ({"min_rating": 4}, "--min-rating: no rating column"),
        ({"unrated": [0]}, "--unrated: no rating column"),
        ({"time_format": "%Y"}, "--time-format: no time column"),
        ({"columns": {"title": "BookTitel"}}, "has a column 'BookTitel'"),
        ({"columns": {"timestamp": "behaviour"}}, "'timestamp' is not one of our columns"),
    ],
)
def test_an_option_that_matches_nothing_is_an_error_except_in_a_test_file(
    tmp_path, options, message
):
    with pytest.raises(OptionError, match=message):
        read_file(tmp_path, "user,item,behaviour\na,b,view\n", **options)
    assert read_interactions(tmp_path / "log.csv", ReadOptions(**options)).height == 1


def test_the_columns_of_a_log_that_options_name_describe_its_items(tmp_path):
    log = (
        "userId,venueId,venueCategory,lat,lon,title\n"
        "1,v,Cafe,40.7,-74,Good\n2,v,Cafe,40.7,-74,Cold\n"
    )
    dataset = read_file(
        tmp_path, log, columns={"category": "venueCategory", "latitude": "lat", "longitude": "lon"}
    )
    assert dataset.items.rows() == [("v", None, None, "Cafe", None, 40.7, -74)]
    assert "columns not used: title" in dataset.summary()


def test_bars_separate_categories(tmp_path):
    items = read_items(tmp_path, "ITEM_ID,Book-Title,GENRE\n1,A|B,Comedy | Drama\n")
    assert items.select("title", "category").rows() == [("A|B", "Comedy"), ("A|B", "Drama")]


HEADERLESS = "1,7,5,2024-01-01\n2,1,4,2024-01-02\n3,7,1,2024-01-03\n"


@pytest.mark.parametrize(
    "content",
    [
        HEADERLESS,
        *(HEADERLESS.replace(",", separator) for separator in ("\t", " ", "   ", "::")),
        "# Ratings\n" + HEADERLESS,
        "kunde,ware,note,tag\n" + HEADERLESS,
    ],
)
def test_columns_are_named_by_place(tmp_path, content):
    log = read_file(
        tmp_path, content, columns={"user": "1", "item": "2", "rating": "3"}
    ).interactions
    assert log.select("user", "item", "strength", pl.from_epoch("time", "ms").dt.day()).rows() == [
        ("1", "7", 1, 1),
        ("2", "1", 1, 2),
        ("3", "7", DISLIKE, 3),
    ]


def test_a_column_of_stars_is_the_rating_without_a_name(tmp_path):
    dataset = read_file(tmp_path, "1,7,1,5\n2,7,2,1\n3,8,1,4.5\n", columns={"user": 1, "item": 2})
    assert (
        dataset.interactions["strength"].to_list() == [1, DISLIKE, 1]
        and "columns not used: 3" in dataset.summary()
    )


@pytest.mark.parametrize(
    "content", ["u1,product,i1\nu2,product,i2\n", "ann,x,i1\nb2,y,i2\n", "ann,x,a\nbob,y,b\n"]
)
def test_a_first_row_of_words_is_not_lost_as_a_header(tmp_path, content):
    assert read_file(tmp_path, content, columns={"user": "1", "item": "3"}).interactions.height == 2


@pytest.mark.parametrize("columns", [{}, {"user": "0", "item": "1"}])
def test_a_file_without_a_header_asks_for_places(tmp_path, columns):
    with pytest.raises(
        DataError, match=r"no header line.*from 1 to 4.*--column user=1 --column item=2"
    ):
        read_file(tmp_path, HEADERLESS, columns=columns)


def test_places_in_the_log_do_not_apply_to_other_files(tmp_path):
    for name, content in {
        "interactions": HEADERLESS,
        "items": "item,title\n7,Tide\n",
        "friends": "x,2,3\n",
    }.items():
        (tmp_path / f"{name}.csv").write_text(content)
    dataset = read_dataset(
        tmp_path, ReadOptions({"user": "1", "item": "2", "friends.user": "2", "friend": "3"})
    )
    assert dataset.items.row(0)[:2] == ("7", "Tide") and dataset.friends.row(0)[:2] == ("2", "3")


@pytest.mark.parametrize(
    ("content", "columns"), [("0 7 8 9\n1 8\n", {}), ("0,7,8\n0,9\n1,8\n", {"item": "2-"})]
)
def test_lists_of_a_user_and_their_items(tmp_path, content, columns):
    pairs = read_file(tmp_path, content, "train.txt", columns=columns).liked_pairs()
    assert pairs.rows() == [("0", "7"), ("0", "8"), ("0", "9"), ("1", "8")]


def test_a_spaced_table_with_a_short_row_is_not_taken_for_lists(tmp_path):
    with pytest.raises(DataError, match="no header line"):
        read_file(tmp_path, "1 7 3\n2 8 4\n3 9\n")


def test_the_real_file_without_a_header(shared):
    options = ReadOptions({"user": "1", "item": "2", "rating": "5"})
    dataset = read_dataset(shared / "data/native/CiaoDVD/movie-ratings.txt", options)
    assert dataset.summary().startswith(
        "72,665 interactions of 17,615 users with 16,121 items; timed"
    )

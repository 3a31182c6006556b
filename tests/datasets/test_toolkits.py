import pytest

from connectionmind import read_dataset
from connectionmind.datasets.meanings import DISLIKE
from connectionmind.errors import DataError

MOVIELENS = {
    "latest": {
        "ratings.csv": "userId,movieId,rating,timestamp\n1,5,4.0,964982703\n2,5,1.0,964982704\n",
        "movies.csv": (
            'movieId,title,genres\n5,"Cité, La (1995)",Action|Drama\n6,Plain,(no genres listed)\n'
        ),
    },
    "1m": {
        "ratings.dat": "1::5::4::964982703\n2::5::1::964982704\n",
        "movies.dat": "5::Cité, La (1995)::Action|Drama\n6::Plain::\n",
    },
    "100k": {
        "u.data": "1\t5\t4\t964982703\r2\t5\t1\t964982704\n",
        "u.item": "5|Cité, La (1995)|||url|0|1|0|0|0|0|0|0|1"
        + "|0" * 10
        + "\n6|Plain||||1"
        + "|0" * 18
        + "\n",
    },
}


@pytest.mark.parametrize("layout", MOVIELENS)
def test_movielens(tmp_path, layout):
    for name, content in MOVIELENS[layout].items():
        (tmp_path / name).write_text(content, encoding="utf-8" if layout == "latest" else "latin-1")
    dataset = read_dataset(tmp_path)
    assert dataset.interactions.select("user", "item", "time", "strength").rows() == [
        ("1", "5", 964982703000, 1),
        ("2", "5", 964982704000, DISLIKE),
    ]
    assert dataset.items.select("item", "title", "category").rows() == [
        ("5", "Cité, La (1995)", "Action"),
        ("5", "Cité, La (1995)", "Drama"),
        ("6", "Plain", None),
    ]


def test_recbole(tmp_path):
    files = {
        "inter": "user_id:token\titem_id:token\tlabel:float\n1\t5\t1\n2\t6\t0\n",
        "item": (
            "item_id:token\tmovie_title:token_seq\tclass:token_seq\n"
            "5\tToy Story\tAnimation Comedy\n"
        ),
        "net": "source_id:token\ttarget_id:token\n1\t2\n",
        "kg": "head_id:token\trelation_id:token\ttail_id:token\nm.1\tfilm.director\tm.9\n",
        "link": "item_id:token\tentity_id:token\n5\tm.1\n",
    }
    for suffix, content in files.items():
        (tmp_path / f"films.{suffix}").write_text(content)
    dataset = read_dataset(tmp_path)
    assert dataset.liked_pairs().rows() == [("1", "5")]
    assert dataset.items.select("title", "category").rows() == [
        ("Toy Story", "Animation"),
        ("Toy Story", "Comedy"),
    ]
    assert dataset.friends.row(0)[:2] == ("1", "2")
    assert dataset.edges.row(0)[:5] == ("item", "5", "film.director", "entity", "m.9")


def test_one_inter_file_is_read_with_its_data_sets_items(tmp_path):
    for part, item in (("train", 2), ("test", 3)):
        (tmp_path / f"shop.{part}.inter").write_text(
            f"user_id:token\titem_id:token\ttype:token\n1\t{item}\tbuy\n"
        )
    (tmp_path / "shop.item").write_text(
        "item_id:token\tgenre:token_seq\ttype:token\n3\tSlice of Life, Drama\tTV\n"
    )
    dataset = read_dataset(tmp_path / "shop.test.inter")
    assert dataset.interactions.select("user", "item", "kind").rows() == [("1", "3", "buy")]
    assert dataset.items["category"].to_list() == ["Slice of Life", "Drama", "TV"]
    with pytest.raises(DataError, match=r"holds shop.test.inter, shop.train.inter; name the one"):
        read_dataset(tmp_path)


def test_recboles_steam_headers(tmp_path):
    (tmp_path / "steam.inter").write_text(
        "user_id:token\tplay_hours:float\tproducts:float\tproduct_id:token\ttimestamp:float\ttimes:float\n"
        "1\t0.5\t41\t7\t1513440000\t1\n"
    )
    (tmp_path / "steam.item").write_text(
        "app_name:token\tgenres:token_seq\tid:token\ttimestamp:float\ttitle:token\n"
        "Tide\tIndie RPG\t7\t1\tTide II\n"
    )
    dataset = read_dataset(tmp_path)
    assert dataset.interactions.select("user", "item", "time").rows() == [("1", "7", 1513440000000)]
    assert dataset.items.select("item", "title", "category").rows() == [
        ("7", "Tide II", "Indie"),
        ("7", "Tide II", "RPG"),
    ]


def test_a_folder_with_ratings_is_read_by_what_its_files_hold(tmp_path):
    files = {
        "ratings": "user_id,book_id,rating\n1,1,5",
        "friends": "user,friend\n1,2",
        "tags": "tag_id,tag_name\n0,sea",
    }
    for name, content in (files | {"items": "item,title\n1,Tide", "notes": "a,b\n1,2"}).items():
        (tmp_path / f"{name}.csv").write_text(content)
    dataset = read_dataset(tmp_path)
    assert (dataset.friends.height, dataset.items["title"].to_list()) == (1, ["Tide"])
    assert "files not used: notes.csv, tags.csv" in dataset.summary()

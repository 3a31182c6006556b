"""A change means one thing: at once, in another process, after a refresh, and as a file's row."""

import shutil
import tempfile
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from connectionmind import (
    Dataset,
    DeleteUser,
    Interaction,
    NewItem,
    ReadOptions,
    Recommender,
    WithdrawItem,
)
from connectionmind.datasets.demo import START, generate_demo
from connectionmind.errors import OptionError
from connectionmind.graphs import build_graph
from connectionmind.graphs.changes import Entry
from connectionmind.graphs.editor import Editor
from connectionmind.graphs.export import to_networkx
from connectionmind.graphs.removals import Removals
from connectionmind.storage.absorbing import absorb, absorb_into_export, keys_absorbed
from connectionmind.storage.item_details import Earlier
from connectionmind.storage.journal import Journal
from tests.support import QUICK, items

OPTIONS = ReadOptions(kinds={"poke": 0.5, "shown": None})
USERS = ["member-1", "member-2", "late"]
ITEMS = ["film-1", "film-2", "novel"]
REFRESH = "refresh"
DAY = 86_400_000

user = st.sampled_from(USERS)
item = st.sampled_from(ITEMS)
kinds = ["buy", "Return", "dislike", "skip", "impression", "remove_from_cart", "poke", "shown"]
interactions = st.one_of(
    st.builds(
        Interaction, user=user, item=item, weight=st.sampled_from([1, 3, 0, -1, -3, 0.1, 0.2, -0.3])
    ),
    st.builds(
        Interaction,
        user=user,
        item=item,
        kind=st.sampled_from(kinds),
        weight=st.sampled_from([1, 2]),
    ),
    st.builds(Interaction, user=user, item=item, rating=st.sampled_from([-1, 0, 1, 3, 5, 99])),
)
corrections = st.builds(
    NewItem,
    item=item,
    title=st.sampled_from([None, "First", "Second"]),
    category=st.sampled_from([None, "Western", "Western|Fantasy", " Opera | Ballet"]),
    tags=st.lists(st.sampled_from(["slow", "mine", "fresh"]), max_size=2),
)
steps = st.one_of(
    interactions, interactions, corrections, st.builds(DeleteUser, user=user), st.just(REFRESH)
)


@pytest.fixture(scope="module")
def tables():
    demo = generate_demo(40)
    log = demo.interactions.select(
        "user", "item", "time", weight=1.0, rating=4.0, kind=pl.lit("buy")
    )
    more = [
        ("member-1", "film-1", START, 2.0, 5.0, "buy"),
        ("member-1", "film-2", START, 1.0, 1.0, "buy"),
        ("member-2", "film-1", START, 1.0, None, "return"),
        ("member-3", "film-1", START, 1.0, None, "poke"),
        ("member-3", "film-2", START, 1.0, None, "shown"),
    ]
    own_tags = [
        ("film-1", "mine", "member-1"),
        ("film-1", "slow", "member-2"),
        ("film-2", "ours", "member-1"),
    ]
    own_tags += [("film-2", "ours", "member-2")]
    tags = pl.concat(
        [demo.tags, pl.DataFrame(own_tags, ["item", "tag", "user"], orient="row")], how="diagonal"
    )
    return {
        "interactions": pl.concat([log, pl.DataFrame(more, log.schema, orient="row")]),
        "items": demo.items.select("item", "title", "category"),
        "tags": tags.select("item", "tag", "user"),
    }


@pytest.fixture(scope="module")
def folder(tables, tmp_path_factory):
    quick = replace(QUICK, folds=2, depth=1, fewest_steps=5, grpo_steps=0)
    folder = tmp_path_factory.mktemp("small") / "model"
    Recommender.train(Dataset.from_frames(**tables, options=OPTIONS), settings=quick).save(folder)
    return folder


def as_files(tables, changes):
    """What a product that had had these changes would export. It shares no code with posting."""
    log, described, tags = (tables[name].to_dicts() for name in ("interactions", "items", "tags"))
    described = {row["item"]: row for row in described}
    for change in changes:
        if isinstance(change, Interaction):
            rating = change.rating if change.rating in (1, 3, 5) else None
            log.append(
                change.model_dump(include={"user", "item", "weight", "kind"}) | {"rating": rating}
            )
        elif isinstance(change, NewItem):
            given = change.model_dump(include={"item", "title", "category"}, exclude_none=True)
            described[change.item] = described.get(change.item, {}) | given
            tags += [{"item": change.item, "tag": tag} for tag in change.tags]
        else:
            log, tags = (
                [row for row in rows if row.get("user") != change.user] for rows in (log, tags)
            )
    rows = {"interactions": log, "items": list(described.values()), "tags": tags}
    frames = {name: pl.DataFrame(rows[name], tables[name].schema) for name in tables}
    return Dataset.from_frames(**frames, options=OPTIONS)


def recorded(graph):
    """All that the graph says of the log and the catalogue, apart from what it derives."""
    exported = to_networkx(graph, similar_users=0)
    edges = {
        (source, relation, target, round(weight, 4))
        for source, target, relation, weight in exported.edges(keys=True, data="weight")
        if relation in ("interacted", "in_category", "tagged", "uses_tag")
    }
    labels = {name for name in exported if name.startswith(("tag:", "category:"))}
    met = {
        (name, graph.nodes.own_id(item))
        for name in USERS
        for node in graph.nodes.known("user", [name])
        for item in graph.seen_items(node).tolist()
    }
    titles = {name: graph.nodes.title_of(f"item:{name}") for name in ITEMS}
    return edges, labels, met, titles


def buying(*kinds):
    return [
        kind if kind == REFRESH else Interaction(user="late", item="film-1", kind=kind)
        for kind in kinds
    ]


@settings(max_examples=20)
@given(st.lists(steps, min_size=4, max_size=14))
@example(buying("buy", "return", REFRESH, "buy"))
@example(buying("buy", "return", "buy", REFRESH))
@example(
    [
        Interaction(user="late", item="novel", rating=0),
        REFRESH,
        Interaction(user="late", item="film-1", rating=1),
    ]
)
@example(
    [
        NewItem(item="film-1", tags=["mine"]),
        DeleteUser(user="member-1"),
        DeleteUser(user="member-2"),
    ]
)
def test_live_equals_rebuilt(tables, folder, steps):
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch) / "model")
        model, posted = Recommender.load(copy), []
        for step in steps:
            if step == REFRESH:
                model.refresh()
            elif not isinstance(step, DeleteUser) or step.user in model.users():
                posted += [step] * model.post(step, skip_removed=True)
        expected = recorded(build_graph(as_files(tables, posted)))
        assert recorded(model.graph) == expected
        assert recorded(Recommender.load(copy).graph) == expected
        model.refresh()
        assert recorded(model.graph) == expected


def test_a_withdrawn_item_takes_its_share_of_a_users_tags_with_it(tables):
    given = [
        ("film-1", "mine", "member-1"),
        ("film-1", "ours", "member-1"),
        ("film-2", "ours", "member-1"),
    ]
    dataset = Dataset.from_frames(
        **tables | {"tags": pl.DataFrame(given, tables["tags"].schema, orient="row")},
        options=OPTIONS,
    )
    editor = Editor(build_graph(dataset), None, lambda: dataset.tags, Removals())
    live = editor.apply([Entry(1, "1", START, WithdrawItem(item="film-1"))])
    edges, labels = recorded(live)[:2]
    assert ("user:member-1", "uses_tag", "tag:ours", 1) in edges and "tag:mine" not in labels
    assert edges == recorded(build_graph(dataset.without_nodes([], ["film-1"])))[0]


def test_an_impression_neither_likes_nor_bars_and_a_posted_kind_must_be_known(own_model):
    before = own_model.recommend("member-5")
    own_model.post(Interaction(user="member-5", item=before[0].item, kind="impression"))
    assert own_model.recommend("member-5") == before
    with pytest.raises(OptionError, match="the kind 'poke' is not a common one"):
        own_model.post(Interaction(user="member-5", item="film-9", kind="poke"))


def test_a_post_keeps_its_meaning_under_a_model_that_does_not_know_its_kind(
    tables, folder, tmp_path
):
    model = Recommender.load(shutil.copytree(folder, tmp_path / "model"))
    model.post(
        *(Interaction(user="late", item=kind, kind=kind) for kind in ("poke", "shown", "buy"))
    )
    plain = Dataset.from_frames(tables["interactions"].drop("kind"), options=ReadOptions())
    log = absorb_into_export(plain, Journal(tmp_path / "model").entries()).interactions.filter(
        user="late"
    )
    assert log.select("item", "strength").rows() == [("poke", 0.5), ("buy", 1)]


def test_only_an_id_or_a_time_makes_a_retry(own_model):
    play = Interaction(user="late", item="film-9")
    timed = play.model_copy(update={"time": datetime(2024, 5, 1, tzinfo=UTC)})
    assert [own_model.post(change) for change in (play, play, timed, timed)] == [1, 1, 1, 0]
    assert own_model.paths("user:late", "item:film-9")[0][0].weight == 3


@pytest.mark.parametrize("refreshes", [False, True])
def test_the_event_id_of_a_deleted_user_is_free_for_another(own_model, tmp_path, refreshes):
    own_model.post(Interaction(user="first", item="film-9", id="event-1"))
    own_model.refresh() if refreshes else own_model.users()
    own_model.post(DeleteUser(user="first"))
    assert own_model.post(Interaction(user="second", item="film-9", id="event-1")) == 1
    for model in (own_model, Recommender.load(tmp_path / "model")):
        assert "film-9" not in items(model.recommend("second", 1000))


def export(title, dated=True, until=10):
    log = {"user": ["a", "a"], "item": ["x", "y"]} | (
        {"time": [START, START + until * DAY]} if dated else {}
    )
    return Dataset.from_frames(log, items={"item": ["x"], "title": [title], "Price": [7]})


@pytest.mark.parametrize("dated", [True, False])
@pytest.mark.parametrize("refreshed", [True, False])
@pytest.mark.parametrize(
    ("exported", "expected"),
    [
        (["Old", "Old"], ["Posted", "Posted"]),
        (["Draft"], ["Posted"]),
        (["Newer", "Newer"], ["Newer", "Newer"]),
        (["Old", "Posted", "Old"], ["Posted", "Posted", "Old"]),
    ],
)
def test_an_export_replaces_a_posted_title_only_if_it_has_changed_itself(
    exported, expected, dated, refreshed
):
    posts = [
        NewItem(item="x", title="Draft"),
        NewItem(item="x", title="Posted", attributes={"colour": "red"}),
    ]
    entries = [Entry(number, str(number), START + DAY, post) for number, post in enumerate(posts)]
    earlier = Earlier(export("Old", dated), frozenset())
    if refreshed:
        earlier = Earlier(absorb(earlier.dataset, entries), keys_absorbed(entries))
    for title, wanted in zip(exported, expected, strict=True):
        dataset = absorb_into_export(export(title, dated), entries, earlier)
        assert dataset.items.select("title", "@Price", "@colour").rows() == [(wanted, "7", "red")]
        earlier = Earlier(dataset, keys_absorbed(entries))


def test_a_post_that_is_later_than_the_whole_export_wins():
    entries = [
        Entry(1, "1", START + 20 * DAY, NewItem(item="x", title="Posted", attributes={"PRICE": 1}))
    ]
    dataset = absorb_into_export(export("Newer"), entries, Earlier(export("Old"), frozenset()))
    assert dataset.items.select("title", "@Price").rows() == [("Posted", "1")]


def test_an_exported_return_counts_once():
    log = {
        "user": "a",
        "item": "x",
        "kind": ["buy", "buy", "return"],
        "time": [START + n * DAY for n in range(3)],
    }
    returned = Interaction(user="a", item="x", kind="return", time=START + 2 * DAY)
    merged = absorb_into_export(Dataset.from_frames(log), [Entry(1, "1", START, returned, -1.0)])
    assert merged.interactions["strength"].sum() == 1

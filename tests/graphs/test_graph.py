import networkx as nx
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from connectionmind import Dataset
from connectionmind.datasets.demo import DAY, START
from connectionmind.graphs import build_graph
from connectionmind.graphs.derived import strongest_products
from connectionmind.graphs.export import to_hetero_data, to_networkx
from connectionmind.graphs.paths import shortest_paths
from connectionmind.graphs.schema import Kind, Relation, Stat, uniform_fan_out
from connectionmind.support.arrays import among, relabel, strongest
from tests.support import pairs

ids = st.integers(0, 7).map(str)
logs = st.lists(st.tuples(ids, ids), min_size=1, max_size=20)


def graph_and_reference(likes, friendships, tags):
    """The product's graph, and one that networkx builds from its rows by the documented rules."""
    # A side table that covers none of the log is refused.
    tags = [*tags, (likes[0][1], "0")]
    friendships = [*friendships, (likes[0][0], "other")]
    frames = [
        pl.DataFrame(rows, columns, orient="row")
        for rows, columns in (
            (likes, ["user", "item"]),
            (friendships, ["user", "friend"]),
            (tags, ["item", "tag"]),
        )
    ]
    reference = nx.Graph()
    reference.add_edges_from((f"user:{a}", f"item:{b}") for a, b in likes)
    items = [node for node in reference if node.startswith("item")]
    together = [
        (a, b)
        for a in items
        for b in items
        if a < b and len(set(reference[a]) & set(reference[b])) >= 2
    ]
    reference.add_edges_from(together)
    reference.add_edges_from((f"user:{a}", f"user:{b}") for a, b in friendships if a != b)
    reference.add_edges_from((f"item:{a}", f"tag:{b}") for a, b in tags)
    return build_graph(Dataset.from_frames(frames[0], frames[1], tags=frames[2])), reference


def stored_only(cap=1000):
    caps = uniform_fan_out(cap)
    caps[:, Relation.SIMILAR_USER] = 0
    return caps


@given(logs, logs, logs, st.integers(1, 3))
def test_a_list_is_the_nodes_neighbours_by_one_relation_and_a_read_takes_its_head(
    likes, friendships, tags, width
):
    graph, reference = graph_and_reference(likes, friendships, tags)
    nodes, names = np.arange(len(graph.nodes)), graph.nodes.names
    owners, lists = graph.lists(nodes)
    _, whole = graph.read(owners, lists["relation"], lists["length"])
    assert {(names[a], names[b]) for a, b in zip(whole.source, whole.target, strict=True)} == set(
        reference.to_directed().edges
    )
    owner, heads = graph.read(owners, lists["relation"], np.full(len(owners), width))
    for number, (node, entry) in enumerate(zip(owners, lists, strict=True)):
        own = whole.take((whole.source == node) & (whole.relation == entry["relation"]))
        assert (len(own.target), own.strength.max()) == (entry["length"], entry["best"])
        assert (graph.kinds[own.target] == Kind.ITEM).all() == entry["holds_items"]
        assert heads.target[owner == number].tolist() == own.target[:width].tolist()


@given(logs, logs, logs)
def test_shortest_paths_are_those_of_networkx(likes, friendships, tags):
    graph, reference = graph_and_reference(likes, friendships, tags)
    root, names = f"user:{likes[0][0]}", graph.nodes.names
    stored = set(Relation) - {Relation.SIMILAR_USER}
    near = nx.single_source_shortest_path_length(reference, root, cutoff=3)
    for target in set(reference) - {root}:
        found = shortest_paths(
            graph, graph.nodes.number(root), graph.nodes.number(target), 10_000, stored
        )
        expected = nx.all_shortest_paths(reference, root, target) if target in near else []
        assert sorted([root, *(names[step.target] for step in path)] for path in found) == sorted(
            expected
        )


def test_a_path_may_start_or_end_with_a_similar_user():
    graph = build_graph(
        Dataset.from_frames(pairs("ann:a bob:a cy:far"), pairs("bob:cy", ["user", "friend"]))
    )
    ann, far = graph.nodes.number("user:ann"), graph.nodes.number("item:far")
    expected = [Relation.SIMILAR_USER, Relation.FRIEND, Relation.INTERACTED]
    assert [[step.relation for step in path] for path in shortest_paths(graph, ann, far)] == [
        expected
    ]
    assert [[step.relation for step in path] for path in shortest_paths(graph, far, ann)] == [
        expected[::-1]
    ]


@given(logs)
def test_similar_users_are_exactly_those_who_share_an_item(likes):
    graph = build_graph(Dataset.from_frames(pl.DataFrame(likes, ["user", "item"], orient="row")))
    user = likes[0][0]
    similar = graph.similar_users(graph.nodes.number(f"user:{user}"), 100).target
    assert {graph.nodes.own_id(node) for node in similar} == {
        a for a, b in likes if (user, b) in likes
    } - {user}


@given(st.lists(st.integers(0, 2**31 - 1) | st.integers(0, 5)), st.integers(0, 10))
def test_relabel_and_strongest_agree_with_plain_python(values, count):
    distinct, places = relabel(np.array(values, np.int32))
    assert distinct.tolist() == list(dict.fromkeys(values)) and distinct[places].tolist() == values
    assert among(np.array(values, np.int32), np.array(values[:count:2], np.int32)).tolist() == [
        v in values[:count:2] for v in values
    ]
    assert (
        strongest(np.array(values), count).tolist()
        == sorted(range(len(values)), key=lambda n: -values[n])[:count]
    )


def test_a_cap_keeps_heavy_and_recent_edges():
    log = {
        "user": ["u"] * 4,
        "item": list("abcd"),
        "weight": [1, 90, 1, 1],
        "time": [10, 20, 1000, 30],
    }
    graph = build_graph(Dataset.from_frames(log))
    kept = graph.capped_edges(graph.of_kind(Kind.USER), stored_only(2))
    assert [graph.nodes.own_id(node) for node in kept.target] == ["b", "c"]


def test_derived_edges_and_what_never_makes_one():
    hour = 3600
    log = pairs("ann:a,b,bad,c,late bob:a,b").with_columns(
        time=pl.Series([1, 2, 3, 4, 100, 200, 300]) * hour, rating=pl.Series([5, 5, 1, 5, 5, 5, 5])
    )
    places = {"item": list("abc"), "latitude": [40.0, 40.017, 40.04], "longitude": [-74.0] * 3}
    exported = to_networkx(build_graph(Dataset.from_frames(log, items=places)))

    def edges(relation):
        return {a[5:] + b[5:] for a, b, key in exported.edges(keys=True) if key == relation}

    assert edges("co_item") == edges("nearby") == {"ab", "ba"}
    assert edges("next") == {"ab", "ac", "alate", "bc", "blate", "clate"}
    assert edges("similar_user") == {"annbob", "bobann"}
    assert exported.degree("item:bad") == 0


def test_a_graph_as_of_an_instant_lacks_what_came_later():
    log = pairs("ann:a,b bob:a").with_columns(time=pl.Series([1, 2, 3]))
    dataset = Dataset.from_frames(log, friends={"user": ["ann"], "friend": ["cy"], "time": [2]})
    assert set(to_networkx(build_graph(dataset, as_of=2000)).edges(keys=True)) == {
        ("user:ann", "item:a", "interacted"),
        ("item:a", "user:ann", "interacted"),
    }


def test_both_exports_hold_the_same_typed_timed_edges(split):
    graph = build_graph(split.train)
    data, exported = to_hetero_data(graph), to_networkx(graph)
    assert data.validate()
    assert set(data.node_types) == {"user", "item", "tag", "category", "studio"}
    from_pyg = {
        (f"{source}:{data[source].ids[a]}", f"{target}:{data[target].ids[b]}", relation)
        for source, relation, target in data.edge_types
        for a, b in data[source, relation, target].edge_index.T.tolist()
    }
    assert from_pyg == set(exported.edges(keys=True))
    user, item, time = split.train.interactions.filter(pl.col("strength") > 0).row(0)[:3]
    assert exported.edges[f"user:{user}", f"item:{item}", "interacted"]["time"] == time


def directed(graph, relation):
    return {
        a.partition(":")[2] + b.partition(":")[2]
        for a, b, key in to_networkx(graph).edges(keys=True)
        if key == relation
    }


def test_next_spans_five_steps_and_equal_times_keep_the_files_order():
    log = pairs("ann:g,f,e,d,c,b,a bob:x").with_columns(time=pl.Series([1] * 7 + [2]))
    graph = build_graph(Dataset.from_frames(log))
    assert {edge for edge in directed(graph, "next") if "g" in edge} == {
        "gf",
        "ge",
        "gd",
        "gc",
        "gb",
    }
    assert list(
        map(graph.nodes.own_id, graph.likes(graph.nodes.number("user:ann")).target)
    ) == list("abcdefg")


def test_an_own_relation_keeps_its_direction_and_its_name():
    rows = [("user", "bob", "follows", "user", "ann"), ("user", "ann", "blocks", "user", "bob")]
    edges = pl.DataFrame(
        rows, ["source_type", "source", "relation", "target_type", "target"], orient="row"
    )
    graph = build_graph(Dataset.from_frames(pairs("ann:a bob:b"), edges=edges))
    assert (directed(graph, "follows"), directed(graph, "blocks")) == ({"bobann"}, {"annbob"})


def test_positions_are_no_clock_and_a_few_rows_in_2099_flatten_nobodys_recency():
    log = pairs(" ".join(f"u{n}:{'old' if n < 50 else 'new'}" for n in range(100)))
    assert build_graph(Dataset.from_frames(log.with_columns(time=pl.int_range(100)))).clock is None
    times = START + DAY * np.arange(100)
    times[[10, 20, 30]] = START + 75 * 365 * DAY
    graph = build_graph(Dataset.from_frames(log.with_columns(time=times)))
    old, new = graph.stats(graph.nodes.known("item", ["old", "new"]))[:, Stat.RECENT]
    assert graph.clock.now == times[-1] and new > 3 * old


def test_the_strongest_products_are_scipys():
    left, right = (sparse.random(30, 30, 0.2, "csr", rng=seed) for seed in (0, 1))
    whole = (left @ right).toarray() * (1 - np.eye(30))
    rows, columns, terms, values = strongest_products(left, right, 3)
    assert values == pytest.approx(whole[rows, columns], rel=1e-5)
    assert values == pytest.approx(
        [v for row in -np.sort(-whole)[:, :3] for v in row if v], rel=1e-5
    )
    assert terms.tolist() == (left.sign() @ right.sign()).toarray()[rows, columns].tolist()


def test_semantic_edges_join_items_that_share_a_telling_word():
    titles = {
        "item": list("abcd"),
        "title": ["Mint shampoo", "SHAMPOO, lemon", "Nail file", "Tin opener"],
    }
    assert directed(build_graph(Dataset.from_frames(pairs("ann:a"), items=titles)), "semantic") == {
        "ab",
        "ba",
    }


def test_a_graph_that_is_built_in_parts_is_the_same(split, monkeypatch):
    whole = build_graph(split.train)
    monkeypatch.setattr("connectionmind.graphs.building.ROWS_AT_ONCE", 100)
    monkeypatch.setattr("connectionmind.graphs.adjacency.SORTED_AT_ONCE", 100)
    in_parts = build_graph(split.train)
    for ours, theirs in zip(in_parts.stored, whole.stored, strict=True):
        np.testing.assert_array_equal(ours, theirs)

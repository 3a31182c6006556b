import networkx as nx
import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from connectionmind import Dataset
from connectionmind.compiled import relabel, strongest
from connectionmind.graphs import build_graph
from connectionmind.graphs.export import to_hetero_data, to_networkx
from connectionmind.graphs.paths import shortest_paths
from connectionmind.graphs.schema import Kind, Relation, uniform_fan_out
from connectionmind.graphs.subgraph import k_hop_subgraph
from tests.support import pairs

ids = st.integers(0, 7).map(str)
logs = st.lists(st.tuples(ids, ids), min_size=1, max_size=20)


def graph_and_reference(likes, friendships, tags):
    """The product's graph, and one that networkx builds from the same rows by the documented rules."""
    frames = [
        pl.DataFrame(rows, columns, orient="row")
        for rows, columns in ((likes, ["user", "item"]), (friendships, ["user", "friend"]), (tags, ["item", "tag"]))
    ]
    reference = nx.Graph()
    reference.add_edges_from((f"user:{a}", f"item:{b}") for a, b in likes)
    items = [node for node in reference if node.startswith("item")]
    together = [(a, b) for a in items for b in items if a < b and len(set(reference[a]) & set(reference[b])) >= 2]
    reference.add_edges_from(together)
    reference.add_edges_from((f"user:{a}", f"user:{b}") for a, b in friendships if a != b)
    reference.add_edges_from((f"item:{a}", f"tag:{b}") for a, b in tags)
    return build_graph(Dataset.from_frames(frames[0], frames[1], tags=frames[2])), reference


def stored_only(cap=1000):
    caps = uniform_fan_out(cap)
    caps[:, Relation.SIMILAR_USER] = 0
    return caps


@given(logs, logs, logs, st.integers(1, 3))
def test_an_uncapped_subgraph_is_the_ball_that_networkx_finds(likes, friendships, tags, k):
    graph, reference = graph_and_reference(likes, friendships, tags)
    root = f"user:{likes[0][0]}"
    subgraph = k_hop_subgraph(graph, graph.nodes.number(root), [stored_only()] * k)
    names = [graph.nodes.names[node] for node in subgraph.nodes]
    distances = nx.single_source_shortest_path_length(reference, root, cutoff=k)
    assert dict(zip(names, subgraph.depth, strict=True)) == distances
    edges = {(names[a], names[b]) for a, b in zip(subgraph.edges.source, subgraph.edges.target, strict=True)}
    assert edges == {(a, b) for a in distances if distances[a] < k for b in reference[a]}


@given(logs, logs, logs, st.integers(1, 3))
def test_a_capped_subgraph_takes_just_the_cap_of_true_edges(likes, friendships, tags, cap):
    graph, _ = graph_and_reference(likes, friendships, tags)
    whole = to_networkx(graph, similar_users=1000)
    subgraph = k_hop_subgraph(graph, graph.nodes.number(f"user:{likes[0][0]}"), [uniform_fan_out(cap)] * 2)
    names = [graph.nodes.names[node] for node in subgraph.nodes]
    hop = subgraph.edges
    for depth in (0, 1):
        for place in np.flatnonzero(subgraph.depth == depth):
            for code, relation in enumerate(graph.relations):
                taken = {names[target] for target in hop.target[(hop.source == place) & (hop.relation == code)]}
                true = {b for _, b, key in whole.out_edges(names[place], keys=True) if key == relation}
                assert taken <= true and len(taken) == min(cap, len(true))


@given(logs, logs, logs)
def test_shortest_paths_are_those_of_networkx(likes, friendships, tags):
    graph, reference = graph_and_reference(likes, friendships, tags)
    root, names = f"user:{likes[0][0]}", graph.nodes.names
    stored = set(Relation) - {Relation.SIMILAR_USER}
    near = nx.single_source_shortest_path_length(reference, root, cutoff=3)
    for target in set(reference) - {root}:
        found = shortest_paths(graph, graph.nodes.number(root), graph.nodes.number(target), 10_000, stored)
        expected = nx.all_shortest_paths(reference, root, target) if target in near else []
        assert sorted([root, *(names[step.target] for step in path)] for path in found) == sorted(expected)


def test_a_path_may_start_or_end_with_a_similar_user():
    graph = build_graph(Dataset.from_frames(pairs("ann:a bob:a cy:far"), pairs("bob:cy", ["user", "friend"])))
    ann, far = graph.nodes.number("user:ann"), graph.nodes.number("item:far")
    expected = [Relation.SIMILAR_USER, Relation.FRIEND, Relation.INTERACTED]
    assert [[step.relation for step in path] for path in shortest_paths(graph, ann, far)] == [expected]
    assert [[step.relation for step in path] for path in shortest_paths(graph, far, ann)] == [expected[::-1]]


@given(logs)
def test_similar_users_are_exactly_those_who_share_an_item(likes):
    graph = build_graph(Dataset.from_frames(pl.DataFrame(likes, ["user", "item"], orient="row")))
    user = likes[0][0]
    similar = graph.similar_users(graph.nodes.number(f"user:{user}"), 100).target
    assert {graph.nodes.own_id(node) for node in similar} == {a for a, b in likes if (user, b) in likes} - {user}


@given(st.lists(st.integers(0, 2**31 - 1) | st.integers(0, 5)), st.integers(0, 10))
def test_relabel_and_strongest_agree_with_plain_python(values, count):
    distinct, places = relabel(np.array(values, np.int32))
    assert distinct.tolist() == list(dict.fromkeys(values)) and distinct[places].tolist() == values
    assert strongest(np.array(values), count).tolist() == sorted(range(len(values)), key=lambda n: -values[n])[:count]


def test_a_cap_keeps_heavy_and_recent_edges():
    log = {"user": ["u"] * 4, "item": list("abcd"), "weight": [1, 90, 1, 1], "time": [10, 20, 1000, 30]}
    graph = build_graph(Dataset.from_frames(log))
    kept = graph.stored_edges(graph.of_kind(Kind.USER), stored_only(2))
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

    assert edges("co_item") == edges("next") == edges("nearby") == {"ab", "ba"}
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

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from connectionmind.graphs.nodes import Nodes

IDS = st.sets(st.text(st.characters(codec="utf-8"), min_size=1, max_size=4), max_size=12)


@given(users=IDS, items=IDS, others=IDS)
def test_every_name_is_found_and_no_other(users, items, others):
    groups = [
        pl.Series([f"{kind}:{id}" for id in ids], dtype=pl.String)
        for kind, ids in (("user", users), ("item", items))
    ]
    names = pl.concat(group.sort() for group in groups)
    nodes = Nodes(pl.DataFrame({"name": names, "title": names}))
    assert list(map(nodes.find, names)) == list(range(len(names)))
    assert list(nodes.names)[:-1] == names.to_list() and all(name in nodes.names for name in names)
    assert nodes.known("user", list(others - users)) == nodes.known("tag", list(items)) == []

import shutil

import numpy as np
import pytest

from connectionmind import DeleteUser, Interaction, NewItem, Recommender, WithdrawItem
from connectionmind.errors import ModelError
from connectionmind.graphs.draft import Draft
from connectionmind.graphs.histories import Histories
from tests.support import holding, items


def likes(model, node):
    return sorted(
        hop[2:5] for hop in model.neighbours(node, 10_000)[1] if hop.relation == "interacted"
    )


def test_a_refresh_brings_posts_into_derived_edges_and_trends_and_replays_none(
    own_model, tmp_path, cli, monkeypatch
):
    folder, trained = tmp_path / "model", own_model.model.trained
    own_model.post(NewItem(item="hit", title="Hit"), WithdrawItem(item="film-7"))
    own_model.post(
        *(
            Interaction(user=f"fan-{n}", item=item, id=f"{n}{item}")
            for n in range(60)
            for item in ("unwatched", "hit")
        )
    )
    before, version = likes(own_model, "item:hit"), own_model.model_version
    assert "co_item" not in {hop.relation for hop in own_model.neighbours("item:hit")[1]}
    assert (
        "Folded 121 changes" in cli("refresh", folder)[1]
        and "up to date" in cli("refresh", folder)[1]
    )

    monkeypatch.setattr(Histories, "extend", lambda *_: pytest.fail("a post was replayed"))
    model = Recommender.load(folder)
    assert {("co_item", "item:unwatched")} < {hop[1:3] for hop in model.neighbours("item:hit")[1]}
    assert (
        "hit" in items(model.recommend("visitor", 2, allow_unknown=True))
        and likes(model, "item:hit") == before
    )
    assert "film-7" not in items(model.recommend("member-5", 1000))
    assert model.model.trained == trained and model.recommend("member-5").model_version != version
    assert model.post(Interaction(user="fan-1", item="hit", id="1hit")) == 0


@pytest.mark.parametrize("which", ["own_model", "own_city_model"])
def test_after_a_refresh_no_file_names_a_deleted_user(which, request, tmp_path):
    model = request.getfixturevalue(which)
    known = model.recommend("member-1")[0].item
    model.post(
        DeleteUser(user="member-59"),
        Interaction(user="member-1", item="novel"),
        Interaction(user="new", item=known),
    )
    assert len(holding(tmp_path / "model", "member-59")) > 1
    assert model.refresh() and holding(tmp_path / "model", "member-59") == set()
    again = Recommender.load(tmp_path / "model")
    assert len(likes(again, "item:novel")) == len(likes(again, "user:new")) == 1
    if again.model.tasks:
        assert (
            len(again.recommend("member-1", viewing=known))
            == len(again.recommend("member-1", query="pub"))
            == 10
        )


def test_a_refresh_never_replaces_a_newer_model(own_model, city_folder, tmp_path):
    own_model.post(Interaction(user="new", item="film-9"))
    shutil.copytree(
        city_folder,
        tmp_path / "model",
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("journal*"),
    )
    with pytest.raises(ModelError, match="another model was saved there"):
        own_model.refresh()
    assert Recommender.load(tmp_path / "model").model.tasks


def test_many_posts_write_each_list_once_and_give_what_single_posts_do(
    own_model, model_folder, tmp_path, monkeypatch
):
    random, one_by_one = np.random.default_rng(0), Recommender.load(model_folder)
    one_by_one.save(tmp_path / "other")
    posts = [
        Interaction(
            user=f"member-{user}", item=f"film-{item}", weight=weight, time=1_735_000_000 + n
        )
        for n, (user, item, weight) in enumerate(
            random.integers([1, 1, 0], [4, 41, 3], (300, 3)).tolist()
        )
    ]
    for post in posts:
        one_by_one.post(post)
        one_by_one.users()
    writes, change = [], Draft.change
    monkeypatch.setattr(
        Draft, "change", lambda draft, **edges: writes.append(edges) or change(draft, **edges)
    )
    own_model.post(*posts)
    for node in ("user:member-1", "user:member-3", "item:film-9"):
        assert likes(own_model, node) == likes(one_by_one, node)
        assert own_model.neighbours(node)[0].degree == one_by_one.neighbours(node)[0].degree
    assert len(writes) == 1

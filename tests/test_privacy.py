"""No stranger's home on any route, and nothing for an end user that rests on one stranger."""

import json
import re
from collections import defaultdict

import numpy as np
import polars as pl
import pytest

from connectionmind import Dataset, DeleteUser, Interaction, NewItem, Recommender
from connectionmind.errors import OptionError
from connectionmind.graphs import build_graph
from connectionmind.graphs.schema import PRIVATE, Kind
from tests.support import QUICK, items

AT = "2024-03-04 22:00"


def said_to(model, user):
    answers = [
        model.recommend(user, 200, route, repeats=repeats)
        for route in ("student", "policy")
        for repeats in (False, True)
    ]
    answers += [
        model.recommend(user, 200, query=query, repeats=True) for query in ("home", "Home 7", "pub")
    ]
    answers += [model.recommend(user, 200, viewing=item) for item in ("Pub-3-1", "home-7")]
    answers += [
        model.recommend(user, only=["home-7", "Pub-0-0"]),
        model.plan(user, AT),
        model.plan(user, AT, "Pub-3-1"),
    ]
    answers += [model.explain(user, f"Pub-{quarter}-{n}") for quarter in range(4) for n in range(3)]
    return set(
        re.findall(r"[Hh]ome[- ](\d+|new)", json.dumps([answer.to_dict() for answer in answers]))
    )


def test_a_home_is_offered_and_named_only_to_someone_who_regularly_goes_there(own_city_model):
    model = own_city_model
    assert said_to(model, "member-3") == {"3"}
    model.post(
        NewItem(item="home-new", title="Home new", category="Home", latitude=40.75, longitude=-74.0)
    )
    model.post(*(Interaction(user="member-3", item=item) for item in ("home-7", "home-new")))
    assert said_to(model, "member-3") == {"3"}
    assert not [
        item
        for item in items(model.recommend_for_history(["home-7", "Pub-3-1"], 200, repeats=True))
        if "home" in item
    ]
    refused = model.explain("member-3", "home-7")
    assert (refused.title, refused.paths, refused.rank) == (
        None,
        [],
        None,
    ) and "private" in refused.standing
    model.post(*(Interaction(user="member-3", item="home-7", id=visit) for visit in "ab"))
    assert said_to(model, "member-3") == {"3", "7"}


def test_a_category_is_private_by_its_name_or_by_how_it_is_used():
    kinds = {
        "Wohnung": 40,
        "Home (private)": 2,
        "Cafe": 40,
        "Furniture / Home Store": 2,
        "Locksmith": 5,
    }
    venues = [(f"{kind}{n}", kind, 1.0, 1.0) for kind, count in kinds.items() for n in range(count)]
    log = [
        (f"{item}-{n}", item)
        for item, kind, *_ in venues
        for n in range(3 if kind == "Cafe" else 1)
    ]
    described = pl.DataFrame(
        [*venues, ("a doormat", "Home", None, None)],
        ["item", "category", "latitude", "longitude"],
        orient="row",
    )
    graph = build_graph(
        Dataset.from_frames(pl.DataFrame(log, ["user", "item"], orient="row"), items=described)
    )
    private = {
        name.partition(":")[2].rstrip("0123456789")
        for name, flag in zip(graph.nodes.table["name"], graph.flags & PRIVATE, strict=False)
        if flag
    }
    assert private == {"Wohnung", "Home (private)"}


@pytest.mark.parametrize("category", ["Pool", "Zuhause", None])
def test_a_venue_is_private_if_only_one_or_two_people_keep_going_there(category):
    private = {
        "hot tub": [93],
        "just moved in": [3],
        "a couple's": [40, 35],
        "with a guest": [3, 2],
    }
    public = {
        "unvisited": [],
        "tried once": [1],
        "tried twice": [2, 2],
        "a local": [93, 1, 1],
        "a song": [93],
    }
    visits = private | public
    log = [
        (f"user-{n}", item)
        for item in visits
        for n, count in enumerate(visits[item])
        for _ in range(count)
    ]
    described = pl.DataFrame(
        [(item, category, *([None, None] if item == "a song" else [1.0, 1.0])) for item in visits],
        {"item": pl.String, "category": pl.String, "latitude": pl.Float64, "longitude": pl.Float64},
        orient="row",
    )
    graph = build_graph(
        Dataset.from_frames(pl.DataFrame(log, ["user", "item"], orient="row"), items=described)
    )
    assert {graph.nodes.own_id(node) for node in np.flatnonzero(graph.flags & PRIVATE)} == set(
        private
    )


@pytest.mark.slow
def test_a_model_stored_under_an_earlier_rule_gets_this_one(city, tmp_path, monkeypatch):
    def homes_offered(model):
        return {
            item for item in items(model.recommend("member-3", 200, repeats=True)) if "home" in item
        }

    uncategorised = city.items.select("item", "latitude", "longitude")
    dataset = Dataset.from_frames(
        city.interactions.select("user", "item", "time"), items=uncategorised
    )
    with monkeypatch.context() as earlier:
        earlier.setattr("connectionmind.graphs.privacy.CASUAL_VISITS", 1000)
        trained = Recommender.train(dataset, settings=QUICK)
        trained.save(tmp_path / "model")
        assert len(homes_offered(trained)) > 30
    assert homes_offered(Recommender.load(tmp_path / "model")) == {"home-3"}


def test_venues_are_judged_again_on_an_edited_graph(own_city_model):
    model = own_city_model

    def judged_private():
        graph = model.graph
        venues = graph.of_kind(Kind.ITEM)
        return {graph.nodes.own_id(venue) for venue in venues[graph.flags[venues] & PRIVATE > 0]}

    model.post(
        NewItem(item="home-new", title="Home new", category="Pub", latitude=40.75, longitude=-74.0)
    )
    model.post(*(Interaction(user="member-7", item="home-new", id=visit) for visit in "abc"))
    model.post(NewItem(item="flat", category="Apartment", latitude=40.75, longitude=-74.0))
    assert {"home-new", "home-7", "flat"} <= judged_private()
    assert said_to(model, "member-3") == {"3"}
    assert said_to(model, "member-7") == {"7", "new"}
    model.post(
        *(
            Interaction(user=f"member-{n}", item=item)
            for n in (1, 2)
            for item in ("home-new", "home-7")
        )
    )
    assert {"home-new", "home-7"} & judged_private() == {"home-7"}
    model.post(DeleteUser(user="member-1"), Interaction(user="member-7", item="home-new", id="d"))
    assert "home-new" in judged_private()


def test_viewing_a_place_of_one_visitor_does_not_tell_where_they_went(own_city_model):
    """Of a viewed home, only its place on the map may matter, not its owner's favourite office."""
    model, favourite_first = own_city_model, 0
    for owner in range(4, 28):
        answer = model.recommend("member-0", 120, viewing=f"home-{owner}")
        assert "viewing" not in {
            hop.relation for entry in answer for path in entry.paths for hop in path
        }
        offices = [item for item in items(answer) if item.startswith(f"Office-{owner % 4}")]
        favourite_first += offices[0] == f"Office-{owner % 4}-{owner % 3}"
    assert favourite_first <= 12  # chance gives 8 of the 24


def test_no_distance_is_measured_from_somebody_elses_home(city_model):
    def distances(answer):
        return {entry.km for entry in answer}

    assert distances(city_model.recommend("member-0", viewing="home-5")) == {None}
    assert distances(city_model.recommend("member-0", viewing="home-5", related=True)) == {None}
    assert distances(city_model.similar("home-5")) == {None}
    assert None not in distances(city_model.recommend("member-5", viewing="home-5"))
    with pytest.raises(OptionError, match="private place"):
        city_model.plan("member-0", "2024-05-17T09:00", near="home-5")


def test_nothing_for_an_end_user_rests_on_one_stranger(model, split):
    log, users, movers, taggers = (
        split.train.interactions.sort("time"),
        defaultdict(set),
        defaultdict(set),
        defaultdict(set),
    )
    for user, item in split.train.liked_pairs().rows():
        users[f"item:{item}"].add(user)
    for user, history in log.group_by("user").agg("item").rows():
        for place, item in enumerate(history):
            for before in history[max(place - 5, 0) : place]:
                movers[f"item:{before}", f"item:{item}"].add(user)
    for item, tag, user in split.train.tags.drop_nulls("user").select("item", "tag", "user").rows():
        taggers[frozenset((f"item:{item}", f"tag:{tag}"))].add(user)

    def people_behind(hop):
        if hop.relation == "next":
            return movers[(hop.target, hop.source) if hop.reversed else (hop.source, hop.target)]
        if hop.relation == "co_item":
            return users[hop.source] & users[hop.target]
        return (
            users[hop.target]
            if hop[:2] == ("user:?", "interacted")
            else taggers.get(frozenset((hop.source, hop.target)))
        )

    withheld, shown = 0, set()
    for answer in model.recommend_many(model.users(), 60, repeats=True):
        for entry, safe in zip(answer, answer.for_end_user(), strict=True):
            withheld += len(entry.paths) - len(safe.paths)
            assert len(safe.path_shares) == (len(safe.paths) if entry.path_shares else 0)
            assert safe.for_end_user() == safe
            assert safe.paths or re.fullmatch(
                r"(Popular now\. )?Suggested by your (history|interest in “.+”)"
                r"|Popular now|Also on offer|\d+ people like it",
                safe.reason,
            )
            for hop in (
                hop for path in safe.paths for hop in path if people_behind(hop) is not None
            ):
                assert len(people_behind(hop) - {answer.user}) >= 2, hop
                shown.add(hop.relation)
    assert withheld > 100 and {"co_item", "interacted"} <= shown


def test_explain_has_an_end_user_view(cli, model_folder, model, tmp_path):
    friends = {
        hop.target for hop in model.neighbours("user:member-5")[1] if hop.relation == "friend"
    }

    def strangers(text):
        return set(re.findall(r"user:member-\d+", text)) - friends - {"user:member-5"}

    item = next(
        entry.item for entry in model.recommend("member-5", 100) if strangers(str(entry.paths))
    )
    command = ["explain", model_folder, "--user", "member-5", "--item", item]
    assert strangers(cli(*command, "--json")[1]) and not strangers(
        cli(*command, "--json", "--end-user")[1]
    )
    cli(*command, "--end-user", "--out", tmp_path / "why.html")
    assert not strangers((tmp_path / "why.html").read_text())

"""Pages, shelves, variety, pins, boosts, places for new items, and filters that are not silent."""

import numpy as np
import pytest

from connectionmind import Availability, Dataset, NewItem, Recommender
from connectionmind.errors import OptionError
from connectionmind.evaluation.audit import Audit
from connectionmind.storage.absorbing import absorb
from tests.support import QUICK, check_paths, items

USER = "member-5"


@pytest.mark.parametrize(
    "asked",
    [
        {},
        {"route": "policy"},
        {"cap": ["category=4"]},
        {"diversity": 0.5, "new_share": 0.2, "pin": {"film-9": 7}},
    ],
    ids=str,
)
def test_pages_make_up_the_longer_list(model, asked):
    pages = [model.recommend(USER, 5, offset=offset, **asked) for offset in (0, 5, 10)]
    assert [entry for page in pages for entry in page] == model.recommend(USER, 15, **asked).items


@pytest.mark.parametrize(
    "asked", [{"query": "pub"}, {"viewing": "Pub-1-1"}, {"viewing": "Pub-1-1", "related": True}]
)
def test_pages_in_context_have_no_item_twice(city_model, asked):
    paged = [
        item
        for offset in (0, 4, 8)
        for item in items(city_model.recommend("member-1", 4, offset=offset, **asked))
    ]
    assert len(set(paged)) == 12 and paged[:4] == items(
        city_model.recommend("member-1", 4, **asked)
    )


def test_similar_items_can_be_paged(model):
    assert items(model.similar("film-9", 3, offset=3)) == items(model.similar("film-9", 6))[3:]


def test_shelves_have_no_item_twice_and_keep_a_later_shelfs_pin(model):
    first, second = items(model.recommend(USER, 2))
    shelves = {
        "For you": {},
        "More": {"k": 5, "pin": [first]},
        "Like it": {"viewing": first, "related": True},
    }
    filled = model.shelves(
        USER, shelves | {"Westerns": {"where": ["category=Western"], "k": 3}}, exclude=[second]
    )
    shown = [item for answer in filled.values() for item in items(answer)]
    assert (
        list(map(len, filled.values())) == [10, 5, 10, 3]
        and len(set(shown)) == 28 == filled.to_frame().height
    )
    assert filled["More"][0].item == first and second not in shown
    assert items(filled["For you"]) == items(model.recommend(USER, exclude=[first, second]))


def test_diversity_makes_a_list_less_alike(model):
    def likeness(user, diversity):
        nodes = model.graph.nodes.known("item", items(model.recommend(user, diversity=diversity)))
        factors = model.environment.factors.of(np.array(nodes) - model.graph.first_item)
        directions = factors / (np.linalg.norm(factors, axis=1, keepdims=True) + 1e-9)
        return (directions @ directions.T).mean()

    plain, some, much = (
        np.mean([likeness(user, diversity) for user in model.users()[:20]])
        for diversity in (0, 0.4, 0.9)
    )
    assert plain > some > much
    assert model.recommend(USER, diversity=0.9)[0].item == model.recommend(USER)[0].item


def test_a_pinned_item_has_its_place_and_says_why(own_model):
    usual = items(own_model.recommend(USER))
    answer = own_model.recommend(USER, pin={"unwatched": 3, usual[0]: 10})
    assert items(answer) == [*usual[1:3], "unwatched", *usual[3:9], usual[0]]
    assert (answer[2].reason, answer[2].ranked_by, answer[2].paths) == ("Featured", "pin", [])
    assert "pins it there" in own_model.explain(USER, "unwatched", pin=["unwatched"]).standing
    assert (
        "By score alone, it would be number 10"
        in own_model.explain(USER, usual[9], pin=["unwatched"]).standing
    )
    own_model.post(Availability(item="unwatched", available=False))
    barred = own_model.recommend(USER, pin=["unwatched", "nothing"])
    assert items(barred) == usual and "'unwatched' and 'nothing' cannot be offered" in barred.note
    assert barred.unknown == ["item:nothing"]


def test_a_boost_multiplies_a_score_and_says_so(model):
    usual = model.recommend(USER, 120)
    for rank in (20, 110):  # within the items that are reordered, and beyond them
        entry = usual[rank]
        factor = (usual[0].score + usual[1].score) / 2 / entry.score
        boosted = model.recommend(USER, boost={entry.item: factor})
        assert entry.item in items(boosted)[:3] and boosted[
            items(boosted).index(entry.item)
        ].reason.startswith("Promoted")
    buried = model.recommend(USER, boost=[f"{usual[0].item}=0.001"])
    assert items(buried) == items(usual)[1:11]


def test_a_new_well_tagged_item_gets_a_kept_place_and_true_paths(own_model, split):
    tags = [
        match.node.name[4:]
        for match in own_model.match(f"user:{USER}", "interacted > tagged", limit=4).matches
    ]
    own_model.post(NewItem(item="fresh", title="Zzqxv", tags=tags))
    answer = own_model.recommend(USER, new_share=0.3)
    assert [rank for rank, entry in enumerate(answer, 1) if entry.ranked_by == "new"] == [4, 7, 10]
    answer = own_model.recommend(USER, new_share=1)
    fresh = answer[items(answer).index("fresh")]
    assert fresh.reason.startswith("Few have tried it yet. ") and any(
        tag in fresh.reason for tag in tags
    )
    audit = Audit(absorb(split.train, own_model._kept.live.journal.entries()))
    for entry in own_model.recommend(USER, 20, new_share=1):
        check_paths(audit, USER, entry.item, entry.paths)
    assert "fresh" not in items(
        own_model.recommend(USER, new_share=0.5, where=["category=Western"])
    )


def test_caps_hold_in_an_arranged_list(model):
    pinned = items(model.recommend(USER, 30))[-1]
    answer = model.recommend(USER, 4, cap=["category=1"], pin={pinned: 4}, diversity=0.5)
    categories = [
        model.match(f"item:{item}", "in_category").matches[0].node.name for item in items(answer)
    ]
    assert len(set(categories)) == 4 and answer[3].item == pinned


@pytest.mark.parametrize(
    "asked",
    [
        {"diversity": 2},
        {"new_share": "a"},
        {"offset": -1},
        {"pin": "film-9"},
        {"pin": {"a": 1, "b": 1}},
        {"boost": ["film-9"]},
        {"boost": {"film-9": 0}},
    ],
    ids=str,
)
def test_a_bad_arrangement_is_refused(model, asked):
    with pytest.raises(OptionError):
        model.recommend(USER, **asked)


@pytest.mark.slow
def test_a_filter_that_cannot_apply_is_never_silent(model, split):
    nothing = model.recommend(USER, where=["category=Westren"])
    assert not nothing.items and nothing.note.startswith(
        "No item's category is 'Westren'. The filters and caps leave no item"
    )
    assert (
        model.recommend(USER, where=["category=Western|Westren"]).note
        == "No item's category is 'Westren'."
    )
    assert model.recommend(USER, where=["category=Western"]).note is None
    assert "leave" in model.recommend(USER, 50, cap=["category=1"]).note
    for answer in (
        model.recommend(USER, only=["unwatched", "typo"]),
        model.similar("film-9", only=["film-10", "typo"]),
    ):
        assert answer.unknown == ["item:typo"] and "does not know 'typo'" in answer.note
    bare = Recommender.train(Dataset.from_frames(split.train.liked_pairs()), settings=QUICK)
    assert bare.filters == []
    with pytest.raises(
        OptionError, match="the items have no 'category'; they have nothing to filter by"
    ):
        bare.recommend(USER, cap=["category=1"])


def test_the_command_line_arranges_and_draws_paths(model, model_folder, cli):
    options = ["--pin", "unwatched", "--diversity", 0.5, "--offset", 2, "-k", 3, "--paths"]
    printed = cli("recommend", model_folder, "--user", USER, *options)[1]
    first = model.recommend(USER, 3, pin=["unwatched"], diversity=0.5, offset=2)[0]
    assert f"  3. {first.title} [{first.item}]" in printed and "└─" in printed

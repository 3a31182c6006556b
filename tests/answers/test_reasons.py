import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from connectionmind import Dataset, NewUser, Recommender
from connectionmind.answers.clauses import OBSCURE, clauses_of
from connectionmind.answers.listing import recommendations
from connectionmind.answers.options import Restrictions
from connectionmind.answers.paths import Paths, Support
from connectionmind.answers.reasons import Phrasebook
from connectionmind.errors import OptionError
from connectionmind.graphs.names import shortened
from connectionmind.graphs.paths import Step
from connectionmind.graphs.schema import NO_TIME, Relation
from connectionmind.policies import Rule, play
from connectionmind.support.wording import Wording
from tests.support import environment_of, pairs

EDGE = ["source_type", "source", "relation", "target_type", "target"]


def said(dataset, *paths, shares=()):
    """The reason for paths written like "user:1 friend user:2 interacted item:3"."""
    graph, steps = environment_of(dataset).graph, []
    for words in map(str.split, paths):
        nodes = list(map(graph.nodes.number, words[::2]))
        codes = [
            graph.relation_codes(name.lstrip("~"))[-name.startswith("~")] for name in words[1::2]
        ]
        steps.append(
            tuple(Step(*hop, 2.0, NO_TIME) for hop in zip(nodes, codes, nodes[1:], strict=False))
        )
    user, item = steps[0][0].source, np.int32([steps[0][-1].target])
    packed = Paths.of([Support(steps, list(shares))])
    clauses, _ = clauses_of(
        graph.compiled, np.int32(user), item, *packed, np.ones(packed.lengths.shape, bool)
    )
    return Phrasebook.of(graph, Wording()).reason(int(item[0]), *clauses[0].tolist(), OBSCURE)[0]


@pytest.fixture(scope="module")
def shop():
    links = [
        ("item", item, "film.made_by", kind, name)
        for item in "19"
        for kind, name in (("e", "m.0kp8"), ("e", "m.1"))
    ]
    return Dataset.from_frames(
        pairs("1:1,2,3 2:1,2,9 3:1,2,3,9 4:9,3"),
        friends=pairs("1:2,3,4", ("user", "friend")),
        items={"item": list("1239"), "title": ["Muse", "Blur", None, "Pulp"]},
        edges=pl.DataFrame(links, EDGE, orient="row"),
        users={"id": [2, 3], "name": ["Bo", "Cy"]},
        entities={"type": ["e"], "id": ["m.1"], "name": ["Island Records"]},
    )


@pytest.mark.parametrize(
    ("paths", "reason"),
    [
        (["user:1 friend user:2 interacted item:9"], "Your friend Bo likes it"),
        (["user:1 friend user:4 interacted item:9"], "A friend of yours likes it"),
        (
            [f"user:1 friend user:{n} interacted item:9" for n in (2, 3)],
            "Your friends Bo and Cy like it",
        ),
        (
            [f"user:1 similar_user user:{n} interacted item:9" for n in (2, 3)],
            "People who like Blur and Muse, as you do, like it too",
        ),
        (
            [f"user:1 similar_user user:{n} interacted item:9" for n in (2, 4)],
            "People with taste like yours like it",
        ),
        (["user:1 interacted item:3 co_item item:9"], "It has the same fans as something you like"),
        (
            ["user:1 interacted item:1 film.made_by e:m.0kp8 ~film.made_by item:9"],
            "You like Muse, and the two have the same “made by”",
        ),
        (
            [
                "user:1 interacted item:1 co_item item:9",
                "user:1 interacted item:1 film.made_by e:m.1 ~film.made_by item:9",
            ],
            "You like Muse, and its fans like this too. Both are linked to Island Records",
        ),
    ],
)
def test_a_reason_names_what_the_user_knows_and_no_code(shop, paths, reason):
    assert said(shop, *paths) == reason


def test_a_prettier_path_is_chosen_only_if_it_matters(shop):
    paths = "user:1 friend user:4 interacted item:9", "user:1 interacted item:1 co_item item:9"
    assert said(shop, *paths, shares=[0.6, 0.4]).startswith("You like Muse")
    assert said(shop, *paths, shares=[0.98, 0.02]) == "A friend of yours likes it"


def test_a_namesake_is_called_the_other():
    dataset = Dataset.from_frames(
        pairs("1:1 2:1,9 3:1,9"), items={"item": ["1", "9"], "title": ["Sabrina"] * 2}
    )
    assert said(dataset, "user:1 interacted item:1 co_item item:9").startswith(
        "You like the other Sabrina,"
    )


def test_a_list_names_what_it_has_not_yet_named():
    titles = {"item": list("123489"), "title": ["Muse", "Blur", "Pulp", "Suede", "Oasis", "Elbow"]}
    dataset = Dataset.from_frames(pairs("1:1,2,3,4 2:1,2,3,4,8,9 3:1,2,3,4,8,9"), items=titles)
    graph = environment_of(dataset).graph
    user = graph.nodes.number("user:1")
    own = np.int32(graph.nodes.known("item", list("1234"))).tolist()
    listed = np.int32(graph.nodes.known("item", list("89")))
    supports = []
    for item in listed.tolist():
        paths = [
            (
                Step(user, Relation.INTERACTED, each, 1, NO_TIME),
                Step(each, Relation.CO_ITEM, item, 2, NO_TIME),
            )
            for each in own
        ]
        supports.append(Support(paths, [0.3, 0.27, 0.23, 0.2]))
    packed = Paths.of(supports)
    clauses, _ = clauses_of(
        graph.compiled, np.int32(user), listed, *packed, np.ones(packed.lengths.shape, bool)
    )
    phrasebook = Phrasebook.of(graph, Wording())
    reasons = [
        phrasebook.reason(item, *row, OBSCURE)[0]
        for item, row in zip(listed, clauses.tolist(), strict=True)
    ]
    assert [reason.partition(",")[0] for reason in reasons] == [
        "You like Muse and Blur",
        "You like Pulp and Suede",
    ]


@pytest.mark.parametrize(
    ("others", "givings", "disagreeing", "is_named"),
    [(5, 3, 0, True), (4, 3, 0, False), (5, 2, 0, False), (5, 3, 1, True), (5, 3, 2, False)],
)
def test_an_own_tag_is_named_only_if_it_is_common_often_given_and_fits(
    others, givings, disagreeing, is_named
):
    rows = [("1", str(item), "design") for item in range(1, givings + 1)]
    rows += [(str(10 + user), "7", "design") for user in range(others)]
    rows += [(str(10 + user), "9", "cooking") for user in range(disagreeing)]
    log = pairs("1:1,2,3 2:1,2,9 " + " ".join(f"{10 + user}:7" for user in range(others)))
    dataset = Dataset.from_frames(
        log, tags=pl.DataFrame(rows, ["user", "item", "tag"], orient="row")
    )
    (entry,) = (
        each
        for walk in play(Rule(), [environment_of(dataset).reset("1")])
        for each in recommendations(walk, Restrictions(), 10, "student")
        if each.item == "9"
    )
    assert entry.reason == (
        "Suggested by your interest in “design”" if is_named else "Suggested by your history"
    )


def by_similar_users(model):
    return {
        "without": [
            name
            for name in model.graph.relations_in_use
            if name not in ("interacted", "similar_user")
        ]
    }


def test_what_a_reason_names_is_on_its_paths_or_is_liked_by_the_people_on_them(model, split):
    liked, shared = set(split.train.liked_pairs().rows()), 0
    users = model.users()[:20]
    for answer in [
        *model.recommend_many(users),
        *model.recommend_many(users, **by_similar_users(model)),
    ]:
        for entry in answer:
            assert len(entry.reason) <= 160 and not re.search(
                r"member-|film-\d|made_by|\bs\d", entry.reason
            )
            on_paths = {hop.target for path in entry.paths for hop in path}
            similar = {
                path[0].target[5:] for path in entry.paths if path[0].relation == "similar_user"
            }
            for name in set(entry.named) - on_paths:
                assert (answer.user, name[5:]) in liked and sum(
                    (user, name[5:]) in liked for user in similar
                ) >= 2
                shared += 1
    assert shared > 10


def test_long_titles_are_cut_and_reasons_stay_short(split):
    assert (
        shortened("OPI Nail Lacquer, Simmer and Shimmer, 0.5-Fluid Ounce")
        == "OPI Nail Lacquer, Simmer and Shimmer"
    )
    wordy = replace(
        split.train, items=split.train.items.with_columns(pl.col("title") + " and so on" * 200)
    )
    for walk in play(Rule(), list(map(environment_of(wordy).reset, ["member-1", "member-5"]))):
        reasons = [entry.reason for entry in recommendations(walk, Restrictions(), 10, "student")]
        assert max(map(len, reasons)) <= 160 and "…" in "".join(reasons)


def test_a_file_changes_the_voice(model_folder, model, tmp_path, cli):
    file = tmp_path / "de.toml"
    file.write_text(
        '[one]\n"similar_user>interacted" = "Wer $shared mag, mag auch dies für $$0"',
        encoding="utf-8-sig",
    )
    answer = Recommender.load(model_folder, wording=file).recommend(
        "member-5", 50, **by_similar_users(model)
    )
    assert any(re.search(r"Wer .+ mag, mag auch dies für \$0", entry.reason) for entry in answer)
    file.write_text('[one]\n"interacted" = "$user.__class__"')
    assert (
        "may name $first"
        in cli("recommend", model_folder, "--user", "member-5", "--wording", file)[2]
    )
    with pytest.raises(OptionError, match="no table or word 'populr'"):
        file.write_text('[words]\npopulr = "x"')
        Wording(file)


def test_a_friends_name_is_shown_and_a_strangers_is_not(own_model):
    own_model.post(*(NewUser(user=user, title=f"Name of {user}") for user in own_model.users()))
    friends = {
        hop.target for hop in own_model.neighbours("user:member-5")[1] if hop.relation == "friend"
    }
    answer = own_model.recommend("member-5", 50)
    assert {name for name in answer.titles if name.startswith("user:")} > friends
    shown = answer.for_end_user()
    names = {f"user:{user}" for user in re.findall(r"Name of (member-\d+)", shown._repr_html_())}
    assert friends & names and names <= {*friends, "user:member-5"}


def test_an_answer_in_a_notebook(model):
    answer = model.recommend(
        "member-5", only=["film-1", "film-2", "film-3", "film-4"], repeats=True
    )
    assert (len(answer), answer[-1], list(answer[:2])) == (
        len(answer.items),
        answer.items[-1],
        answer.items[:2],
    )
    assert len(repr(model.recommend("member-5", 100))) < 150
    frame = answer.to_frame()
    assert frame["item"].to_list() == [entry.item for entry in answer]
    assert frame["paths"].list.len().to_list() == [len(entry.paths) for entry in answer]
    page = answer._repr_html_()
    assert page.count("<svg") == len(answer) and "&lt;script&gt;" in page and "<script" not in page
    assert model.recommend("member-5", only=[]).to_frame().is_empty()


@pytest.mark.parametrize("title", ["\u202eMuse", "\u2067Muse", "\u202bMuse\u202c"])
def test_a_title_cannot_turn_the_rest_of_a_reason_around(title):
    dataset = Dataset.from_frames(pairs("1:1 2:1,9 3:1,9"), items={"item": ["1"], "title": [title]})
    assert (
        said(dataset, "user:1 interacted item:1 co_item item:9")
        == "You like Muse, and its fans like this too"
    )

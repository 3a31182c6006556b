import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from torch.distributions import Normal, kl_divergence

from connectionmind import DeleteUser, Interaction, NewItem, Recommender, WithdrawItem
from connectionmind.datasets import Dataset
from connectionmind.datasets.demo import START
from connectionmind.errors import DataError, NotTrainedError, OptionError, UnknownIdError
from connectionmind.evaluation.audit import Audit
from connectionmind.graphs import build_graph
from connectionmind.graphs.visits import DAY, HOUR, Visits
from connectionmind.tasks.lists import CandidateLists, Candidates, listwise_loss
from connectionmind.tasks.viewing.cidm import ADDITIONS, Cidm, TriggerGatedLstm, gaussian_divergence
from connectionmind.tasks.viewing.dtin import Dtin
from connectionmind.tasks.viewing.habits import FEATURES, PLAIN_FEATURES, Habits
from connectionmind.tasks.viewing.towers import Towers
from connectionmind.tasks.viewing.training import ViewingTraining
from connectionmind.tasks.viewing.vocabulary import ItemVocabulary
from connectionmind.training.stage_settings import ViewingSettings
from tests.support import check_paths, items


@pytest.fixture(scope="module")
def vocabulary(city):
    return ItemVocabulary.of(city, build_graph(city))


def test_the_trigger_decides_what_comes_next(city_model):
    after_work = [
        city_model.recommend(f"member-{n}", 1, viewing=f"Office-{n % 4}-{n % 3}") for n in range(12)
    ]
    after_pub = [
        city_model.recommend(f"member-{n}", 1, viewing=f"Pub-{n % 4}-{n % 3}") for n in range(12)
    ]
    assert (
        sum(
            items(a) == [f"{('Noodle bar', 'Bakery')[n % 2]}-{n % 4}-{n % 3}"]
            for n, a in enumerate(after_work)
        )
        >= 10
    )
    assert sum(items(a) == [f"home-{n}"] for n, a in enumerate(after_pub)) >= 10


def test_paths_are_true_and_may_open_with_the_viewed_item(city_model, city):
    audit, relations = Audit(city, with_encoder=True), set()
    for n in range(8):
        answer = city_model.recommend(f"member-{n}", 30, viewing="Pub-1-1", at="2024-03-01 19:00")
        assert answer.route == "viewing" and len(set(items(answer)) - {"Pub-1-1"}) == 30
        assert [entry.score for entry in answer] == sorted(
            (entry.score for entry in answer), reverse=True
        )
        for entry in answer:
            relations |= check_paths(
                audit, f"member-{n}", entry.item, entry.paths, viewing="Pub-1-1"
            )
            assert "member-" not in entry.reason
        json.dumps(answer.to_dict(), allow_nan=False)
    assert {"viewing", "next", "nearby", "in_category", "interacted"} <= relations


def test_filters_and_anonymous_histories_work_while_viewing(city_model):
    usual = items(city_model.recommend("member-0", 3, viewing="Office-0-0"))
    assert usual[0] not in items(
        city_model.recommend("member-0", viewing="Office-0-0", exclude=usual[:1])
    )
    assert set(
        items(
            city_model.recommend("member-0", viewing="Office-0-0", only=["Pub-3-2", "Office-0-0"])
        )
    ) == {"Pub-3-2"}
    assert items(city_model.recommend("member-0", viewing="Office-0-0", only=[])) == []
    assert (
        len(items(city_model.recommend("member-0", 500, viewing="Office-0-0"))) == 60
    )  # all but the viewed item and others' homes
    for history in ([], ["Pub-2-1"]):
        assert "-2-" in items(city_model.recommend_for_history(history, viewing="Office-2-1"))[0]


def test_posted_changes_show_in_the_next_viewing_answer(own_city_model):
    model = own_city_model
    first, second = items(model.recommend("member-0", 2, viewing="Office-0-0"))
    model.post(
        WithdrawItem(item=first),
        Interaction(user="member-0", item=second, kind="dislike"),
        DeleteUser(user="member-4"),
    )
    answer = model.recommend("member-0", 200, viewing="Office-0-0")
    assert not {first, second} & set(items(answer)) and 'member-4"' not in json.dumps(
        answer.to_dict()
    )

    model.post(NewItem(item="kiosk", latitude=40.6, longitude=-74.0))
    for day in range(41, 50):
        for item, hour in (("Office-0-0", 9), ("kiosk", 12)):
            model.post(
                Interaction(user="newcomer", item=item, time=START + day * DAY + hour * HOUR)
            )
    assert items(model.recommend("newcomer", 1, viewing="Office-0-0")) == ["kiosk"]
    assert "Office-0-0" in items(model.recommend("newcomer", viewing="kiosk"))


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"viewing": "nowhere"}, UnknownIdError, "unknown item 'nowhere'"),
        ({"viewing": "Pub-0-0", "at": "soon"}, OptionError, "cannot read the time"),
        ({"viewing": "Pub-0-0", "query": "pub"}, OptionError, "not both"),
        ({"viewing": "Pub-0-0", "without": ["next"]}, OptionError, "switched off"),
        ({"at": "2024-03-01"}, OptionError, "only to a viewed item"),
        ({"query": "caf\udce9"}, OptionError, "UTF-8"),
        ({"query": "  "}, OptionError, "1 to 500"),
    ],
)
def test_a_bad_request_names_its_cause(city_model, options, error, cause):
    with pytest.raises(error, match=cause):
        city_model.recommend("member-0", **options)


def test_an_untrained_stage_says_how_to_train_it(model):
    for stage, ask in {
        "viewing": lambda: model.recommend("member-1", viewing="film-1"),
        "query": lambda: model.recommend("member-1", query="space"),
        "plans": lambda: model.plan("member-1"),
    }.items():
        with pytest.raises(NotTrainedError, match=f"--with {stage}"):
            ask()


@pytest.mark.parametrize(
    ("stage", "cause"),
    [("viewing", "time column"), ("plans", "check-ins"), ("query", "needs 40 searches")],
)
def test_data_that_cannot_train_a_stage_is_refused_at_once(city, stage, cause, monkeypatch):
    monkeypatch.setattr("connectionmind.training.optional.Training", None)
    with pytest.raises(DataError, match=cause):
        Recommender.train(
            Dataset.from_frames(city.interactions.select("user", "item")), stages=[stage]
        )


def test_no_count_of_a_training_case_has_seen_that_case(city):
    # Each late step leads to a venue of its own, which no earlier log can know.
    late = pl.col("time") >= START + 8 * DAY
    fresh = city.interactions.with_columns(
        item=pl.when(late).then(pl.format("once-{}", pl.int_range(pl.len()))).otherwise("item")
    )
    dataset = replace(city, interactions=fresh)
    training = ViewingTraining(dataset, build_graph(dataset), ViewingSettings(), 0)
    recall = Cidm(training.vocabulary).eval()
    found = training._ranking_cases(training.cutoffs[-1], training.validation, recall, 0, np.inf)
    targets = [each.features[each.items == each.wanted[0]] for each, *_ in found]
    assert sum(map(len, targets)) > 0
    counts = [
        FEATURES.index(name) for name in ("visits", "onward", "next_users", "users", "all_visits")
    ]
    assert not np.concatenate(targets)[:, counts].any()


def test_the_counts_of_a_small_log():
    rows = [
        ("ann", "a", 0),
        ("ann", "b", 1),
        ("ann", "a", 30),
        ("ann", "b", 31),
        ("ann", "c", 60),
        ("bob", "b", 2),
        ("bob", "a", 3),
    ]
    log = pl.DataFrame(rows, ["user", "item", "hour"], orient="row")
    dataset = Dataset.from_frames(log.select("user", "item", time=START + pl.col("hour") * HOUR))
    graph = build_graph(dataset)
    visits, number = Visits.of(dataset, graph), graph.nodes.number
    habits, history = (
        Habits(visits, ItemVocabulary.of(dataset, graph), 6 * HOUR),
        visits.history(graph, number("user:ann")),
    )
    features = habits.describe(
        graph,
        history,
        number("item:a"),
        np.nan,
        np.array([number("item:b"), number("item:c")], np.int32),
    )
    counts = dict(zip(FEATURES, (np.expm1(features) / 4).round(3).T.tolist(), strict=True))
    assert [
        counts[name] for name in ("visits", "own_onward", "own_backward", "onward", "backward")
    ] == [
        [2, 1],
        [2, 0],
        [0, 0],
        [2, 0],
        [1, 0],
    ]


def two_triggers(vocabulary):
    history = vocabulary.items(np.arange(1, 40, 3))
    return vocabulary.requests(
        [history, history], vocabulary.items(np.array([1, 30])), np.full(2, np.nan)
    )


@pytest.mark.parametrize("additions", [(), *[(each,) for each in ADDITIONS]])
def test_each_addition_brings_in_the_trigger_and_the_parent_is_free_of_it(vocabulary, additions):
    torch.manual_seed(0)
    recall, requests = Cidm(vocabulary, additions).eval(), two_triggers(vocabulary)
    vectors = recall.request_vectors(requests)[0]
    # The VAE meets the trigger only in its prior, and so only in its loss.
    assert torch.allclose(*vectors, atol=1e-6) == (additions in ((), ("VAE",)))
    losses = [
        recall.request_vectors({name: value[[n]] for name, value in requests.items()})[1]
        for n in (0, 1)
    ]
    assert (losses[0] != losses[1]) == (additions == ("VAE",))


@pytest.mark.parametrize("with_trigger", [False, True])
def test_two_towers_and_din_are_free_of_the_trigger(vocabulary, with_trigger):
    torch.manual_seed(0)
    requests, features = two_triggers(vocabulary), np.zeros((2, 3, len(FEATURES)))
    features[1, :, len(PLAIN_FEATURES) :] = 1
    lists = CandidateLists.of(
        [Candidates(vocabulary.items(np.array([4, 5, 6])), each) for each in features], requests
    )
    assert (
        torch.allclose(*Towers(vocabulary, with_trigger).eval().scores(requests), atol=1e-6)
        != with_trigger
    )
    assert torch.allclose(*Dtin(vocabulary, with_trigger)(lists), atol=1e-6) != with_trigger


def test_without_its_second_gate_the_lstm_is_torchs():
    torch.manual_seed(0)
    ours, theirs, inputs = (
        TriggerGatedLstm(4, gated=False),
        torch.nn.LSTM(4, 4, batch_first=True),
        torch.randn(2, 5, 4),
    )
    theirs.weight_ih_l0.data, theirs.weight_hh_l0.data = (
        ours.from_input.weight.data,
        ours.from_state.weight.data,
    )
    theirs.bias_ih_l0.data, theirs.bias_hh_l0.data = ours.from_input.bias.data, torch.zeros(16)
    present = (torch.arange(5) >= 2).expand(2, 5)
    assert torch.allclose(
        ours(inputs, present, torch.zeros(2, 4))[:, 2:], theirs(inputs[:, 2:])[0], atol=1e-6
    )


def test_the_divergence_is_torchs():
    mean, log_variance, centre, spread = torch.randn(
        4, 3, 5, generator=torch.Generator().manual_seed(0)
    )
    expected = kl_divergence(
        Normal(mean, (log_variance / 2).exp()), Normal(centre, spread.abs())
    ).mean()
    assert gaussian_divergence(mean, log_variance, centre, spread.square()) == pytest.approx(
        expected.item(), rel=1e-4
    )


def test_the_listwise_loss_and_ndcg_ignore_padding():
    lists = CandidateLists.of(
        [
            Candidates(np.array(i), np.zeros((len(i), 1)), np.array(w))
            for i, w in (([7, 8], [8]), ([1, 2, 3], [1, 9]))
        ]
    )
    assert listwise_loss(torch.zeros(2, 3), lists) == pytest.approx((np.log(2) + np.log(3)) / 2)
    assert lists.ndcg() == pytest.approx([1 / np.log2(3), 1 / (1 + 1 / np.log2(3))])


def test_related_items_are_new_and_alike_and_both_kinds_take_filters(city_model, city):
    known, audit = set(city.liked_pairs().filter(user="member-1")["item"]), Audit(city)
    related = city_model.recommend("member-1", 5, viewing="Pub-3-1", related=True)
    assert related.route == "related" and not known & {entry.item for entry in related}
    assert {"Pub-3-0", "Pub-3-2"} <= {entry.item for entry in related}
    for entry in related:
        assert (
            "Pub 31" in entry.reason
            and entry.km < 20
            and entry.category == entry.item.partition("-")[0]
        )
        check_paths(audit, "member-1", entry.item, entry.paths, viewing="Pub-3-1")
    for is_related in (False, True):
        answer = city_model.recommend(
            "member-1", viewing="Pub-3-1", related=is_related, where={"category": "bakery"}, k=9
        )
        assert [entry.category for entry in answer] == ["Bakery"] * 9
        told = city_model.explain("member-1", "Pub-3-0", viewing="Pub-3-1", related=is_related)
        assert told.rank and told.paths[0][0].relation == "viewing"


def test_why_an_item_is_not_related_names_the_true_cause(own_city_model):
    model, asked = own_city_model, {"viewing": "Pub-3-1", "related": True}
    model.post(NewItem(item="apart", title="Zzqxv"))
    for item, cause in (
        ("apart", "no shared users, words or labels link it"),
        ("Pub-1-1", "already has it"),
        ("Pub-3-1", "item itself"),
    ):
        assert cause in model.explain("member-1", item, **asked).standing
    third = model.recommend("member-1", **asked)[2].item
    assert (
        "times its score to pass number 2"
        in model.explain("member-1", third, k=2, **asked).standing
    )


def test_a_list_with_nothing_like_the_item_says_so(own_city_model):
    model = own_city_model
    model.post(NewItem(item="apart"))
    for answer in (
        model.similar("apart"),
        model.recommend("member-1", viewing="apart", related=True),
    ):
        assert len(answer) and "Nothing is known to be like it" in answer.note
    assert model.similar("Pub-3-1").note is None

import json
import shutil
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from connectionmind import Interaction, Recommender, ToolLibrary, WithdrawItem
from connectionmind.datasets import Dataset
from connectionmind.datasets.demo import START
from connectionmind.errors import DataError, OptionError
from connectionmind.evaluation.audit import Audit
from connectionmind.graphs import build_graph
from connectionmind.graphs.visits import HOUR, Visits
from connectionmind.tasks.plans.days import PARTS_OF_DAY, day_examples
from connectionmind.tasks.plans.decoding import shape_of, typical
from connectionmind.tasks.plans.wording import plan_words
from connectionmind.training.stages import task_named
from tests.support import check_paths, without_id

MONDAY = "2024-03-04"


def test_a_day_becomes_a_plan_whose_origins_are_the_nearest_places():
    venues = {
        "item": list("abcd"),
        "category": ["Office", "Theatre", "Pub", "Home"],
        "latitude": [40, 40.1, 40.101, 40.001],
        "longitude": [0.0] * 4,
    }
    stops = [
        ("a", 9),
        ("b", 19),
        ("b", 19.5),
        ("c", 22),
        ("d", 25),
        ("a", 33),
        ("c", 36),
        ("d", 42),
    ]
    log = {
        "user": ["ann"] * 8,
        "item": [item for item, _ in stops],
        "time": [START + int(hour * HOUR) for _, hour in stops],
    }
    dataset = Dataset.from_frames(log, items=venues)
    graph, library = build_graph(dataset), ToolLibrary.read("check-ins")
    found = {
        (e.context["day"], e.context["hour"]): e
        for e in day_examples(graph, Visits.of(dataset, graph), library, 99, 0)
    }
    assert found.keys() == {("Monday", "9"), ("Monday", "19"), ("Tuesday", "9")}
    steps = [list(call.values())[1:] for call in found["Monday", "9"].plan]
    assert steps == [
        ["Theatre", "evening", "here"],
        ["Pub", "night", "step 1"],
        ["Home", "night", "here"],
    ]
    # Habits come from earlier days only.
    assert [found[day, "9"].context["usually next"] for day in ("Monday", "Tuesday")] == [
        None,
        "Theatre",
    ]


def test_each_step_has_a_real_venue_near_its_origin_with_true_paths(city_model, city):
    audit, graph, learned = Audit(city, with_encoder=True), city_model.graph, 0
    for n in range(8):
        user = f"member-{n}"
        plan = city_model.plan(user, f"{MONDAY} 09:00", near=f"Office-{n % 4}-0")
        learned += [step.category for step in plan.steps] == [
            ("Noodle bar", "Bakery")[n % 2],
            "Pub",
            "Home",
        ]
        places = {"here": plan.here} | {
            f"step {number}": step.venue.item for number, step in enumerate(plan.steps, 1)
        }
        for step in plan.steps:
            venue, origin = (
                graph.nodes.number(f"item:{item}")
                for item in (step.venue.item, places[step.origin])
            )
            assert audit.supports(
                f"item:{step.venue.item}", "in_category", f"category:{step.category}"
            )
            assert step.km == pytest.approx(
                graph.kilometres(origin, np.array([venue]))[0], abs=0.01
            )
            assert step.venue.item == f"home-{n}" if step.category == "Home" else step.km <= 1.5
            assert check_paths(audit, user, step.venue.item, step.venue.paths)
    assert learned >= 6


@pytest.mark.parametrize("hour", [5, 13, 18, 23, 2])
def test_a_plan_never_starts_in_the_past_or_sends_a_newcomer_to_someones_home(own_city_model, hour):
    own_city_model.post(
        Interaction(user="newcomer", item="Pub-2-1"),
        *(WithdrawItem(item=f"Bakery-{q}-{n}") for q in range(4) for n in range(3)),
    )
    plan, parts = own_city_model.plan("newcomer", f"{MONDAY} {hour:02}:00"), list(PARTS_OF_DAY)
    times = [{5: 0, 13: 1, 18: 3}.get(hour, 4), *(parts.index(step.time) for step in plan.steps)]
    assert plan.here == "Pub-2-1" and times == sorted(times)
    # At night this city's people go only to their homes.
    assert bool(plan.steps) == (hour not in (23, 2))
    assert not {"Home", "Bakery"} & {step.category for step in plan.steps}


def test_a_user_without_a_place_is_asked_for_one(own_city_model):
    own_city_model.post(Interaction(user="newcomer", item="unplaced"))
    with pytest.raises(OptionError, match="name a venue"):
        own_city_model.plan("newcomer")


def test_a_time_is_read_as_in_the_tables(city_model):
    assert {
        city_model.plan("member-1", at).at
        for at in ("20240517", "2024-05-17T02:00+02:00", "1715904000")
    } == {"2024-05-17T00:00:00"}


class ClockInTokyo(datetime):
    @classmethod
    def now(cls, tz=None):
        return (
            datetime(2024, 3, 4, 9, tzinfo=UTC).astimezone(tz) if tz else datetime(2024, 3, 4, 18)
        )


@pytest.mark.parametrize(
    ("time", "now"), [("2024-01-01T10:00:00+02:00", "09:00:00"), ("2024-01-01 10:00", "18:00:00")]
)
def test_a_plan_without_a_time_starts_now_on_the_logs_clock(own_city_model, monkeypatch, time, now):
    log = Dataset.from_frames({"user": ["u"], "item": ["a"], "time": [time]})
    monkeypatch.setattr(own_city_model.model, "meanings", log.meanings)
    monkeypatch.setattr("connectionmind.tasks.plans.itinerary.datetime", ClockInTokyo)
    assert own_city_model.plan("member-1").at == f"{MONDAY}T{now}"


def test_a_log_of_dates_cannot_teach_plans(city):
    dates = replace(
        city,
        interactions=city.interactions.with_columns(pl.col("time") // (24 * HOUR) * (24 * HOUR)),
    )
    with pytest.raises(DataError, match="time of day"):
        Recommender.train(dates, stages=["plans"])


def test_the_commands(cli, city_folder, city_model):
    status, out, _ = cli(
        "plan", city_folder, "--user", "member-1", "--at", f"{MONDAY}T09:00", "--json"
    )
    assert (
        status == 0 and json.loads(out) == city_model.plan("member-1", f"{MONDAY} 09:00").to_dict()
    )
    assert "km from" in cli("plan", city_folder, "--user", "member-1", "--at", f"{MONDAY}T09:00")[1]
    assert (
        "No venue suits"
        in cli("plan", city_folder, "--user", "member-1", "--at", f"{MONDAY}T23:30")[1]
    )
    for flag, value in (("viewing", "Pub-1-1"), ("query", "pub")):
        out = cli("recommend", city_folder, "--user", "member-1", f"--{flag}", value, "--json")[1]
        assert without_id(json.loads(out)) == without_id(
            city_model.recommend("member-1", **{flag: value})
        )


def test_finished_optional_stages_are_reused_and_answer_as_the_saved_ones(
    city, staged_settings, city_folder, city_model, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "connectionmind.training.optional.task_named",
        lambda name: task_named(name)._replace(train=None),
    )
    work = shutil.copytree(city_folder.with_name("work"), tmp_path / "work")
    again = Recommender.train(
        city, settings=staged_settings, stages=["viewing", "query", "plans"], work=work
    )
    for options in ({"viewing": "Pub-1-1"}, {"query": "pub"}):
        assert again.recommend("member-1", **options) == city_model.recommend("member-1", **options)
    assert again.plan("member-1", f"{MONDAY} 09:00") == city_model.plan(
        "member-1", f"{MONDAY} 09:00"
    )


def with_fixed_plan(model, monkeypatch, *steps):
    planner = model.model.task("plans")
    calls = [
        {"tool": "visit", "category": category, "time": time, "origin": "here"}
        for category, time in steps
    ]
    monkeypatch.setattr(planner, "write_whole", lambda *_: [plan_words(calls, planner.library)])


def test_someone_goes_back_to_their_own_venue_and_not_to_one_seen_once(own_city_model, monkeypatch):
    own_city_model.post(Interaction(user="member-1", item="Pub-1-0", time="2024-02-20 09:00"))
    with_fixed_plan(own_city_model, monkeypatch, ("Bakery", "midday"), ("Pub", "evening"))
    plan = own_city_model.plan("member-1", "2024-03-04 08:00", "home-1")
    assert [step.venue.item for step in plan.steps] == ["Bakery-1-1", "Pub-1-1"]
    assert [step.origin for step in plan.steps] == ["here", "step 1"]


def test_someone_at_their_own_venue_is_not_sent_to_another_of_its_kind(city_model, monkeypatch):
    with_fixed_plan(city_model, monkeypatch, ("Pub", "evening"), ("Home", "night"))
    plan = city_model.plan("member-1", "2024-03-04 18:00", "Pub-1-1")
    assert [step.venue.item for step in plan.steps] == ["home-1"]


def test_a_step_at_an_hour_when_nobody_goes_there_is_left_out(city_model, monkeypatch):
    with_fixed_plan(
        city_model, monkeypatch, ("Bakery", "midday"), ("Pub", "evening"), ("Office", "night")
    )
    plan = city_model.plan("member-1", "2024-03-04 09:00", "Office-1-1")
    assert [step.category for step in plan.steps] == ["Bakery", "Pub"]


def test_a_plan_of_which_nothing_is_kept_says_so_and_follows_the_users_habits(
    city_model, monkeypatch
):
    with_fixed_plan(city_model, monkeypatch, ("Zoo", "midday"), ("Zoo", "night"))
    for user, lunch in (("member-0", "Noodle bar"), ("member-1", "Bakery")):
        plan = city_model.plan(user, "2024-03-04 11:30", "Office-1-1")
        assert [(step.category, step.time) for step in plan.steps] == [
            (lunch, "midday"),
            ("Pub", "evening"),
        ]
        assert (
            "nothing of the model's plan could be kept, so these are the user's habits"
            in plan.repair
        )


def test_a_whole_plan_is_typical_of_the_drawn_ones_without_their_repeats():
    def day(text):
        times = list(PARTS_OF_DAY)
        return [
            {"tool": "visit", "category": step[0], "time": times[int(step[1])], "origin": "here"}
            for step in text.split()
        ]

    drawn = list(
        map(day, ["T1 T1 T1"] * 4 + ["T1 B1", "T1 B1 G1", "T1 B2 G3", "T1 B2 G3 H4 B4", "T1 G2 H4"])
    )
    assert typical(drawn, drawn, ToolLibrary.read("check-ins")) in (drawn[5], drawn[6])
    assert shape_of(drawn[3:7], ToolLibrary.read("check-ins")) == {
        "repeated steps": 2 / 7,
        "time moves on": 0.25,
        "steps": 2.75,
    }


def test_a_plan_is_made_when_only_the_drawn_continuations_come_to_a_first_step(
    city_model, monkeypatch
):
    planner = city_model.model.task("plans")
    likeliest = planner._likeliest
    (first,) = planner.language.encode(["<1>"])

    def without_steps(contexts):
        return [
            [*tokens[: tokens.index(first)], planner.language.end] for tokens in likeliest(contexts)
        ]

    monkeypatch.setattr(planner, "_likeliest", without_steps)
    assert city_model.plan("member-1", f"{MONDAY} 09:00").steps

"""Answers' ids, impressions and clicks, the control, and health."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import httpx
import numpy as np
import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families

from connectionmind import DeleteUser, Feedback, Recommender
from connectionmind.answers.clicks import click_through
from connectionmind.errors import ModelError, OptionError
from connectionmind.graphs.removals import digest_of
from connectionmind.serving.access import Tokens
from connectionmind.serving.app import create_app
from connectionmind.storage import feedback
from connectionmind.storage.journal import Journal
from tests.support import holding


def shown(answer, clicked=()):
    places = range(1, len(answer) + 1)
    kinds = ["click" if place in clicked else "impression" for place in places]
    return [
        Feedback(type=kind, answer=answer.id, position=place, user=answer.user)
        for place, kind in zip(places, kinds, strict=True)
    ]


def test_a_retry_counts_once_and_a_click_is_its_own_impression(own_model):
    answer, again = (own_model.recommend("member-5", 4, "student") for _ in range(2))
    assert answer.id != again.id and "member" not in answer.id
    assert own_model.post_feedback(*shown(answer, clicked=[2])) == 4
    assert own_model.post_feedback(*shown(answer)) == 0
    assert own_model.post_feedback(*shown(answer, clicked=[2, 3])) == 1
    (row,) = own_model.click_through().to_frame().to_dicts()
    assert (row["impressions"], row["clicks"], row["rate"], row["route"]) == (4, 2, 0.5, "student")
    assert (row["model_version"], row["model_trained"]) == (
        answer.model_version,
        answer.model_trained,
    )


def test_the_control_is_a_stable_share_of_the_heavy_users_and_is_compared_with_the_rest(
    own_model, tmp_path, cli
):
    heavy = [
        user
        for user in own_model.users()
        if Recommender(own_model.model, policy_share=0.6).goes_to_policy(user)
    ]
    model, restarted = (
        Recommender.load(tmp_path / "model", policy_share=0.6, control_share=0.5) for _ in range(2)
    )
    held = [user for user in heavy if not model.goes_to_policy(user)]
    assert 0.3 < len(held) / len(heavy) < 0.7 and not any(
        map(restarted.reopened().goes_to_policy, held)
    )
    for user in model.users():
        answer = model.recommend(user, 4)
        assert answer.route == ("policy" if user in heavy and user not in held else "student")
        model.post_feedback(*shown(answer, clicked=[1, 2] if answer.route == "policy" else [1]))
    (gain,) = model.click_through().gains
    assert (gain.heavy.people, gain.control.people) == (len(heavy) - len(held), len(held))
    assert gain.low < gain.difference == 0.25 < gain.high
    assert "The policy is better for heavy users" in cli("clicks", tmp_path / "model")[1]
    assert (
        json.loads(cli("clicks", tmp_path / "model", "--json")[1])
        == model.click_through().to_dict()
    )


def test_the_intervals_cover_the_truth_though_people_differ():
    random = np.random.default_rng(0)
    covered = 0
    for _ in range(200):
        counts = pl.DataFrame(
            {
                "person": map(str, range(150)),
                "impressions": 60,
                "clicks": random.binomial(60, random.beta(1, 9, 150)),
            }
        )
        counts = counts.with_columns(
            **dict.fromkeys(["route", "arm", "model_version", "model_trained"], pl.lit("x"))
        )
        (rate,) = click_through(counts).rates.values()
        covered += rate.low < 0.1 < rate.high
    assert 180 <= covered <= 198


def test_the_log_keeps_only_the_latest(own_model, monkeypatch):
    monkeypatch.setattr(feedback, "MOST_IMPRESSIONS", 20)
    own_model.post_feedback(*shown(own_model.recommend("member-5", route="student"), clicked=[1]))
    for user in ("member-6", "member-7"):
        own_model.post_feedback(*shown(own_model.recommend(user, route="student")))
    assert own_model.click_through().to_frame().select("impressions", "clicks").row(0) == (20, 0)


def test_a_deleted_users_impressions_go_and_cannot_come_back(own_model, tmp_path):
    answers = [
        own_model.recommend(user, route="student", allow_unknown=True)
        for user in ("member-5", "member-6", "member-7", "guest")
    ]
    own_model.post_feedback(*(event for answer in answers for event in shown(answer)))
    assert holding(tmp_path / "model", digest_of("member-5")) == {"feedback.sqlite"}
    own_model.post(DeleteUser(user="member-5"))
    assert "feedback.sqlite" not in holding(tmp_path / "model", digest_of("member-5"))
    for user in ("member-6", "guest"):
        assert "no impression or click" in own_model.erase(user).checked["feedback.sqlite"]
    assert own_model.post_feedback(*shown(answers[0], clicked=[1])) == 0
    assert own_model.click_through().to_frame()["impressions"].sum() == 10


def test_over_http_a_deleted_users_click_is_skipped_and_is_no_duplicate(own_client):
    answer = own_client.get("/api/recommend", params={"user": "member-5"}).json()
    own_client.delete("/api/users/member-5")
    events = [
        {"type": "click", "answer": answer["id"], "position": place, "user": user}
        for place, user in enumerate([None, "member-5"], 1)
    ]
    reply = own_client.post("/api/feedback", json=events).json()
    assert reply == {"stored": 1, "duplicates": 0, "skipped": [1]}


def test_over_http_clicks_reach_the_metrics(own_client):
    answer = own_client.get(
        "/api/recommend", params={"user": "member-5", "view": "reasons", "route": "student"}
    ).json()
    events = [
        {"type": kind, "answer": answer["id"], "position": place, "user": "member-5"}
        for place, kind in enumerate(["click", "impression"], 1)
    ]
    assert own_client.post("/api/feedback", json=events).json() == {"stored": 2, "duplicates": 0}
    assert own_client.post("/api/feedback", json=[events[0] | {"answer": 'x"}'}]).status_code == 422
    metrics = {
        each.name: each.samples
        for each in text_string_to_metric_families(own_client.get("/metrics").text)
    }
    low, rate, high = (
        metrics[f"connectionmind_click_through_{name}"][0] for name in ("low", "rate", "high")
    )
    assert low.value < rate.value == 0.5 < high.value
    assert (
        rate.labels["route"] == "student"
        and rate.labels["model_version"] == answer["model_version"]
    )


def test_shelves_over_http_take_nothing_that_the_end_users_token_may_not_set(model, serve):
    tokens = Tokens("a-token-for-this-test", "another-token-for-this-test")
    with serve(create_app(model, tokens)) as url:

        def asked(**shelf):
            body = {"user": "member-5", "shelves": {"First": {"k": 3}, "Second": shelf}}
            return httpx.post(
                f"{url}/api/recommend/shelves",
                json=body,
                headers={"authorization": f"Bearer {tokens.end_user}"},
                trust_env=False,
            )

        expected = model.shelves(
            "member-5", {"First": {"k": 3}, "Second": {"pin": {"unwatched": 2}}}
        ).for_end_user()
        given = asked(pin={"unwatched": 2}).json()
        assert [shelf["items"] for shelf in given.values()] == [
            shelf["items"] for shelf in expected.to_dict().values()
        ]
        for forbidden in (
            {"without": ["user:member-6"]},
            {"budget": 500},
            {"route": "policy"},
            {"view": "operator"},
        ):
            assert asked(**forbidden).status_code == 422


def test_health_is_not_ok_while_writes_fail(own_client, own_model, tmp_path, monkeypatch):
    def status():
        response = own_client.get("/health")
        return response.status_code, response.json()["status"]

    def posted():
        return own_client.post("/api/users", json=[{"user": "late"}]).status_code

    assert status() == (200, "ok")
    own_model._kept.live.journal._connection.execute("PRAGMA busy_timeout = 10")
    with closing(sqlite3.connect(tmp_path / "model" / "journal.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert status() == (503, "writes fail")
    assert status() == (200, "ok")

    def full(*arguments):
        raise ModelError("database or disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "append", full)
        assert posted() == 503 and status() == (503, "writes fail")
    assert posted() == 200 and status() == (200, "ok")


def test_an_unsaved_model_says_that_clicks_need_a_folder(model):
    unsaved = Recommender(replace(model.model, stored=None, loaded_dataset=model.model.dataset))
    with pytest.raises(OptionError, match="save the model first"):
        unsaved.post_feedback(*shown(unsaved.recommend("member-5", route="student")))

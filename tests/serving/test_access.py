"""The three views, and what each token may ask for."""

import os
import re
import subprocess
import sys

import httpx
import pytest

from connectionmind.errors import OptionError
from connectionmind.serving.access import Tokens
from connectionmind.serving.app import create_app
from connectionmind.storage.journal import Journal

OPERATOR = "the-operator's-token"
END_USER = "the-end-users'-token"
USER = "member-5"
AT = "2024-03-04T09:00"


def bearing(token, url):
    return httpx.Client(
        base_url=url, headers={"authorization": f"Bearer {token}"}, trust_env=False, timeout=60
    )


@pytest.fixture(scope="module")
def guarded_url(serve, city_model):
    with serve(create_app(city_model, Tokens(OPERATOR, END_USER))) as url:
        yield url


def questions(item, user=USER):
    """Every endpoint that gives answers, but for plans."""
    return [
        ("GET", "/api/recommend", {"user": user, "k": 100}),
        ("POST", "/api/recommend", {"user": user, "k": 100}),
        ("POST", "/api/recommend/batch", {"users": [user], "k": 100}),
        ("POST", "/api/recommend/history", {"history": [item], "k": 100}),
        ("GET", "/api/similar", {"item": item, "k": 100}),
        ("POST", "/api/similar", {"item": item, "k": 100}),
        ("GET", "/api/explain", {"user": user, "item": item}),
        ("GET", "/api/explain/export", {"user": user, "item": item}),
        ("GET", "/api/explain/export", {"user": user, "item": item, "format": "graphml"}),
    ]


CITY_QUESTIONS = [
    *questions("Pub-3-1"),
    ("GET", "/api/recommend", {"user": USER, "query": "pub"}),
    ("GET", "/api/recommend", {"user": USER, "viewing": "Pub-1-1", "at": AT}),
    (
        "POST",
        "/api/recommend/shelves",
        {"user": USER, "shelves": {"first": {"k": 3}, "more": {"k": 3}}},
    ),
    ("GET", "/api/plan", {"user": USER, "at": AT}),
    ("POST", "/api/plan", {"user": USER, "at": AT, "near": "Pub-3-1"}),
]


def ask(client, method, path, values, **more):
    return client.request(method, path, **{"params" if method == "GET" else "json": values | more})


def untimed(response):
    assert response.status_code == 200, response.text
    return re.sub(r'"milliseconds":[\d.]+|"id":"[^"]+"', "", response.text)


def keys_in(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys_in, value.values()))
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


def test_strangers_are_only_in_the_view_that_the_operator_asks_for(client, model):
    friends = {
        hop.target[5:] for hop in model.neighbours(f"user:{USER}")[1] if hop.relation == "friend"
    }

    def strangers(text):
        return set(re.findall(r"member-\d+", text)) - friends - {USER}

    item = next(entry.item for entry in model.recommend(USER, 100) if strangers(str(entry.paths)))
    for question in questions(item):
        assert (
            strangers(untimed(ask(client, *question, view="operator"))) or "similar" in question[1]
        ), question
        assert not strangers(untimed(ask(client, *question))), question
        reasons = untimed(ask(client, *question, view="reasons"))
        assert not set(re.findall(r"user:member-\d+", reasons)) - {f"user:{USER}"}, question


@pytest.mark.parametrize("question", CITY_QUESTIONS, ids=str)
def test_the_second_token_gets_the_end_users_views_and_no_other(guarded_url, question):
    with bearing(OPERATOR, guarded_url) as operator, bearing(END_USER, guarded_url) as back_end:
        expected = untimed(ask(operator, *question, view="end_user"))
        assert untimed(ask(operator, *question)) == untimed(ask(back_end, *question)) == expected
        assert untimed(ask(back_end, *question, view="reasons")) != expected
        closed = [
            {"view": "operator"},
            {"view": ["end_user", "operator"]},
            {"without": ["user:member-2"]},
        ]
        for more in (*closed, {"budget": 1}, {"route": "policy"}):
            assert ask(back_end, *question, **more).status_code == 403, more


@pytest.mark.parametrize(
    "closed", [{"view": "operator"}, {"without": ["user:member-2"]}, {"budget": 1}]
)
def test_a_shelf_cannot_carry_what_the_second_token_may_not_set(guarded_url, closed):
    with bearing(END_USER, guarded_url) as back_end:
        response = back_end.post(
            "/api/recommend/shelves", json={"user": USER, "shelves": {"first": closed}}
        )
    assert response.status_code == 422


def test_the_view_of_reasons_has_the_same_items_and_nothing_else(guarded_url, city_model):
    with bearing(END_USER, guarded_url) as back_end:
        asked = [question for question in CITY_QUESTIONS if "export" not in question[1]]
        keys = keys_in([ask(back_end, *question, view="reasons").json() for question in asked])
        listed = back_end.get("/api/recommend", params={"user": USER, "view": "reasons"}).json()[
            "items"
        ]
    of_answers = {"id", "user", "model_version", "items", "item", "title", "reason", "matches"}
    assert keys - {"note"} == of_answers | {
        "rank",
        "at",
        "steps",
        "category",
        "time",
        "venue",
        "first",
        "more",
    }
    assert listed == [
        {"item": e.item, "title": e.title, "reason": e.reason} for e in city_model.recommend(USER)
    ]


def test_every_other_endpoint_is_closed_to_the_second_token(own_model, serve, tmp_path):
    app = create_app(own_model, Tokens(OPERATOR, END_USER))
    app.get("/api/recommend/newer")(lambda: "anything")
    described = {
        (method.upper(), path)
        for path, methods in app.openapi()["paths"].items()
        for method in methods
    }
    others = described - {question[:2] for question in CITY_QUESTIONS} - {("GET", "/health")}
    assert {("GET", "/metrics"), ("GET", "/api/users-for"), ("POST", "/api/interactions")} < others
    with serve(app) as url, bearing(END_USER, url) as back_end:
        for method, path in [*others, ("GET", "/openapi.json")]:
            response = back_end.request(
                method, path.format(user=USER, item="film-9"), json=[{"user": "a", "item": "b"}]
            )
            assert response.status_code == 403, path
    assert Journal(tmp_path / "model").entries() == []


@pytest.mark.parametrize("body", ["", "{", "[]", "null", '{"user": []}'])
def test_a_bad_body_is_refused_alike_for_the_second_token(guarded_url, body):
    with bearing(END_USER, guarded_url) as back_end:
        response = back_end.post(
            "/api/recommend", content=body, headers={"content-type": "application/json"}
        )
    assert response.status_code == 422


@pytest.mark.parametrize(
    ("tokens", "cause"),
    [
        (("short", None), "CONNECTIONMIND_TOKEN must have at least 16"),
        ((OPERATOR, "short"), "CONNECTIONMIND_END_USER_TOKEN must have at least 16"),
        ((None, END_USER), "needs CONNECTIONMIND_TOKEN"),
        ((OPERATOR, OPERATOR), "must differ"),
    ],
)
def test_tokens_that_would_not_protect_are_refused(tokens, cause):
    with pytest.raises(OptionError, match=cause):
        Tokens(*tokens)


def test_serve_takes_both_tokens_from_the_environment(own_model, tmp_path):
    command = [sys.executable, "-m", "connectionmind", "serve", tmp_path / "model", "--port", "0"]
    variables = os.environ | {
        "CONNECTIONMIND_TOKEN": OPERATOR,
        "CONNECTIONMIND_END_USER_TOKEN": END_USER,
    }
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=variables) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving at")).split()[-1]
            for token, expected in (
                (OPERATOR, [200, 200]),
                (END_USER, [200, 403]),
                ("neither", [401, 401]),
            ):
                with bearing(token, url) as client:
                    responses = [
                        client.get(f"/api/recommend?user={USER}"),
                        client.get("/api/search"),
                    ]
                assert [response.status_code for response in responses] == expected
        finally:
            server.kill()

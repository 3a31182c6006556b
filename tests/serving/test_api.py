import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import httpx
import pytest

from connectionmind import Recommender
from connectionmind.errors import OptionError
from connectionmind.policies import Rule
from connectionmind.serving.access import Tokens
from connectionmind.serving.app import create_app
from connectionmind.serving.server import listen
from connectionmind.storage.journal import Journal
from tests.support import without_id

TOKEN = "a-token-for-this-test"


def items(response):
    assert response.status_code == 200, response.text
    return [entry["item"] for entry in response.json()["items"]]


def test_the_service_answers_as_the_python_api_does(client, model):
    expected = without_id(model.recommend("member-5", 7, exclude=["film-2"]))
    request = {"user": "member-5", "k": 7, "exclude": ["film-2"], "view": "operator"}
    for response in (
        client.get("/api/recommend", params=request),
        client.post("/api/recommend", json=request),
    ):
        assert {key: response.json()[key] for key in expected} == expected
    batch = client.post("/api/recommend/batch", json={"users": ["member-2", "member-1"]}).json()
    answers = model.recommend_many(["member-2", "member-1"])
    assert list(map(without_id, batch)) == [without_id(answer.for_end_user()) for answer in answers]
    history = client.post(
        "/api/recommend/history", json={"history": ["film-9"], "only": ["film-10", "film-9"]}
    )
    assert items(history) == ["film-10"]
    why = client.get(
        "/api/explain", params={"user": "member-5", "item": expected["items"][0]["item"]}
    ).json()
    assert (
        why["paths"]
        == model.explain("member-5", why["item"]).for_end_user().to_dict()["paths"]
        != []
    )
    between = {"source": "user:newcomer", "target": "user:member-3"}
    assert len(client.get("/api/paths", params=between).json()["paths"]) == 1
    assert client.get("/api/paths", params=between | {"relation": "tagged"}).json()["paths"] == []


def test_description_health_and_metrics(own_client):
    assert "/api/interactions" in own_client.get("/openapi.json").json()["paths"]
    assert own_client.get("/health").json()["status"] == "ok"
    for route in ("policy", "student", "student"):
        own_client.get("/api/recommend", params={"user": "member-1", "route": route})
    metrics = own_client.get("/metrics").text
    assert 'connectionmind_answers_total{route="student"} 2.0' in metrics
    assert 'connectionmind_answer_seconds_count{route="policy"} 1.0' in metrics


def test_writes_show_in_the_next_answer(own_client):
    user = "new/ü 1"
    assert own_client.post("/api/users", json=[{"user": user}]).json() == {
        "stored": 1,
        "duplicates": 0,
    }
    own_client.post("/api/items", json=[{"item": 7, "title": "Seven"}])
    own_client.post("/api/friendships", json=[{"user": user, "friend": "other"}])
    event = {"user": "other", "item": "7", "id": "event-1"}
    for duplicates in (0, 1):
        assert own_client.post("/api/interactions", json=[event]).json()["duplicates"] == duplicates
    request = {"user": user, "k": 200}
    assert "7" in items(own_client.get("/api/recommend", params=request))
    own_client.delete("/api/items/7")
    assert "7" not in items(own_client.get("/api/recommend", params=request))
    own_client.delete(f"/api/users/{user}")
    assert own_client.get("/api/recommend", params=request).status_code == 404
    assert own_client.post("/api/users", json=[{"user": user}]).status_code == 409


def test_a_deletion_is_acknowledged_only_if_it_deletes(own_client):
    for path in ("users/never-existed", "users/user:member-1", "items/never-existed"):
        assert own_client.delete(f"/api/{path}").status_code == 404
    assert own_client.post("/api/users", json=[{"user": "never-existed"}]).json()["stored"] == 1
    for user in ("two\nlines", "nul\0byte"):
        own_client.post(
            "/api/interactions", json=[{"user": user, "item": "film-9"}]
        ).raise_for_status()
        assert own_client.delete(f"/api/users/{quote(user)}").json()["stored"] == 1
        assert own_client.post("/api/recommend", json={"user": user}).status_code == 404
    own_client.delete("/api/items/film-9")
    assert (
        own_client.post(
            "/api/interactions", json=[{"user": "member-1", "item": "film-9"}]
        ).status_code
        == 409
    )


def test_a_batch_may_skip_what_names_a_removed_user_or_item(own_client, own_model):
    own_client.delete("/api/users/member-1").raise_for_status()
    own_client.delete("/api/items/film-9").raise_for_status()
    pairs = [("member-1", "film-8"), ("late", "film-8"), ("late", "film-9")]
    batch = [{"user": user, "item": item, "id": f"{user} {item}"} for user, item in pairs]
    assert own_client.post("/api/interactions", json=batch).status_code == 409
    assert "late" not in own_model.users()
    first, retry = (
        own_client.post("/api/interactions?skip_removed=true", json=batch).json() for _ in range(2)
    )
    assert first == {"stored": 1, "duplicates": 0, "skipped": [0, 2]}
    assert retry == {"stored": 0, "duplicates": 1, "skipped": [0, 2]}
    assert "late" in own_model.users() and "member-1" not in own_model.users()


def test_a_request_may_set_its_own_budget(client, model):
    expected = [entry.item for entry in model.recommend("member-5", budget=1)]
    assert items(client.get("/api/recommend?user=member-5&budget=1")) == expected
    assert items(client.get("/api/recommend?user=member-5")) != expected
    assert client.get("/api/recommend?user=member-5&budget=0").status_code == 422


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("recommend", '{"user": "nobody"}', 404),
        ("recommend", '{"user": "member-1", "k": 201}', 422),
        ("recommend", '{"user": "member-1", "exlude": []}', 422),
        ("recommend", '{"user": "member-1", "without": ["gossip"]}', 404),
        ("recommend", "{", 422),
        ("recommend/batch", '{"users": [' + '"member-1",' * 100 + '"member-1"]}', 422),
        ("interactions", '[{"user": "a", "item": "b", "weight": NaN}]', 422),
        ("interactions", '[{"user": "\\ud800", "item": "b"}]', 422),
        ("items", '[{"item": "b", "title": "\\ud800"}]', 422),
        ("friendships", '[{"user": "a", "friend": "a"}]', 422),
        ("users", "[]", 422),
        pytest.param("users", " " * 1_000_001, 413, id="large"),
        pytest.param("users", iter([b" " * 600_000] * 2), 413, id="large-and-chunked"),
    ],
)
def test_bad_requests_are_refused(own_client, tmp_path, path, body, status):
    response = own_client.post(
        f"/api/{path}", content=body, headers={"content-type": "application/json"}
    )
    assert response.status_code == status and response.json()["detail"]
    assert Journal(tmp_path / "model").entries() == []


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://other.example"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
        {"host": "other.example"},
    ],
)
def test_another_site_is_refused(own_client, headers):
    assert own_client.get("/api/search", headers=headers).status_code == 403
    assert own_client.delete("/api/users/member-1", headers=headers).status_code == 403
    assert own_client.get("/api/recommend", params={"user": "member-1"}).status_code == 200


def test_only_loopback_is_served_without_a_token(model, serve):
    with pytest.raises(OptionError, match="not a loopback address"):
        listen("0.0.0.0", 0, Tokens())
    with (
        serve(create_app(model, Tokens(TOKEN))) as url,
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        assert [
            client.get(path).status_code for path in ("/api/search", "/metrics", "/health")
        ] == [401, 401, 200]
        assert (
            client.get("/api/search", headers={"authorization": "Bearer wrong"}).status_code == 401
        )
        assert (
            client.get("/api/search", headers={"authorization": f"Bearer {TOKEN}"}).status_code
            == 200
        )


def test_a_stuck_policy_holds_up_no_student_request(model_folder, serve):
    entered, release = threading.Event(), threading.Event()

    class Stuck(Rule):
        def logits(self, walks):
            entered.set()
            release.wait(60)
            return super().logits(walks)

    model = Recommender.load(model_folder, policy=Stuck(), deadline=60)
    # More policy requests than the server has threads.
    with (
        serve(create_app(model)) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=30) as client,
        ThreadPoolExecutor(60) as threads,
    ):
        waiting = [
            threads.submit(client.get, "/api/recommend?user=member-1&route=policy")
            for _ in range(60)
        ]
        assert entered.wait(30)
        answered = [
            client.get("/api/recommend?user=member-2&route=student").json()["route"]
            for _ in range(20)
        ]
        assert set(answered) == {"student"} and not all(request.done() for request in waiting)
        release.set()
        assert {request.result().json().get("fallback") for request in waiting} == {
            None,
            "the policy is busy",
        }


@pytest.mark.slow
def test_an_acknowledged_write_survives_kill_9(own_model, tmp_path):
    command = [sys.executable, "-m", "connectionmind", "serve", tmp_path / "model", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving at")).split()[-1]
            for number in range(5):
                play = [{"user": "late", "item": "film-9", "id": number}]
                httpx.post(
                    f"{url}/api/interactions", json=play, trust_env=False, timeout=60
                ).raise_for_status()
        finally:
            server.kill()
    assert Recommender.load(tmp_path / "model").paths("user:late", "item:film-9")[0][0].weight == 5

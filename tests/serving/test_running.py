"""The service as a process that stays up."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from connectionmind import DeleteUser, Interaction, Recommender
from connectionmind.policies import Rule
from connectionmind.serving.app import create_app
from connectionmind.serving.keeper import Keeper
from tests.support import without_id


def until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("it never happened")


@contextmanager
def serving(folder, *options):
    command = [sys.executable, "-m", "connectionmind", "serve", folder, "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(
                found[0] for line in server.stderr if (found := re.search(r"http://\S+", line))
            )
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield server, client
        finally:
            server.kill()


def test_a_new_model_is_taken_up_without_dropping_a_request(own_model, tmp_path, serve):
    keeper, seen, is_over = Keeper(own_model), [], threading.Event()
    with (
        serve(create_app(keeper)) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
    ):

        def ask():
            while not is_over.is_set():
                seen.append(
                    client.get("/api/recommend", params={"user": "member-5"})
                    .json()
                    .get("model_version")
                )

        other = Recommender.load(tmp_path / "model")
        other.post(Interaction(user="new", item="film-9"))
        (asking := threading.Thread(target=ask)).start()
        until(lambda: seen)
        assert not keeper.take_up() and other.refresh() and keeper.take_up()
        until(lambda: seen[-1] == other.model_version)
        is_over.set()
        asking.join()
        health = client.get("/health").json()
        assert f'model_info{{version="{other.model_version}"}}' in client.get("/metrics").text
    assert set(seen) == {own_model.model_version, other.model_version}
    assert (
        health["model_version"] == other.model_version and 0 <= health["model_age_seconds"] < 86_400
    )


def test_a_model_that_would_bring_a_deleted_user_back_is_not_taken_up(
    own_model, city_folder, tmp_path
):
    keeper = Keeper(own_model)
    own_model.post(DeleteUser(user="member-5"))
    shutil.rmtree(tmp_path / "model")
    assert not keeper.take_up()
    shutil.copytree(city_folder, tmp_path / "model")
    assert (
        not keeper.take_up() and "lacks 1 deletions" in keeper.refusal and keeper.model is own_model
    )


def test_several_workers_refresh_by_themselves_and_end_on_sigterm_despite_a_stalled_upload(
    own_model, tmp_path
):
    with serving(tmp_path / "model", "--workers", "2", "--refresh-minutes", "0.01") as (
        server,
        client,
    ):
        assert client.delete("/api/users/member-5").status_code == 200
        until(lambda: client.get("/health").json()["model_version"] != own_model.model_version)
        assert (
            "member-5"
            not in Recommender.load(tmp_path / "model").model.dataset.interactions["user"]
        )
        for _ in range(20):
            asked = httpx.get(
                client.base_url.join("/api/recommend?user=member-1&route=student"),
                trust_env=False,
                timeout=60,
            )
            assert asked.status_code == 200
        assert 'answers_total{route="student"} 20.0' in client.get("/metrics").text
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as stalled:
            head = (
                "POST /api/users HTTP/1.1\r\nHost: localhost\r\n"
                "Content-Type: application/json\r\nContent-Length: 99"
            )
            stalled.sendall(f"{head}\r\n\r\n[".encode())
            client.get("/health")
            server.send_signal(signal.SIGTERM)
            assert server.wait(60) == 0


def test_it_runs_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    homeless = {
        name: value
        for name, value in os.environ.items()
        if name not in ("XDG_CACHE_HOME", "NUMBA_CACHE_DIR")
    }
    code = (
        "from connectionmind.support.arrays import *; "
        "from connectionmind.support.compiled import CACHE_FOLDER; "
        "print(relabel(np.int32([7, 7]))[0], CACHE_FOLDER)"
    )
    run = subprocess.run(
        [sys.executable, "-c", code],
        env=homeless | {"HOME": f"{tmp_path}/file"},
        capture_output=True,
        text=True,
    )
    assert run.stdout.startswith("[7] "), run.stderr
    assert not os.path.lexists(run.stdout.split()[1])


def test_concurrent_policy_requests_share_a_batch(model_folder):
    batches, is_released = [], threading.Event()

    class Slow(Rule):
        def logits(self, walks):
            is_released.wait(60)
            batches.append(len(walks))
            return super().logits(walks)

    model = Recommender.load(model_folder, policy=Slow(), deadline=120)
    with ThreadPoolExecutor(6) as pool:
        calls = [pool.submit(model.recommend, f"member-{n}", route="policy") for n in range(1, 7)]
        until(lambda: model.router._places._value == 2)
        is_released.set()
    assert max(batches) >= 3
    assert [call.result() for call in calls] == [
        model.recommend(f"member-{n}", route="policy") for n in range(1, 7)
    ]


def test_the_catalogues_calls_over_http(own_client, own_model):
    def listed(response):
        return [entry["item"] for entry in response.json()["items"]]

    narrow = {"where": {"studio": ["s1", "s2", "s3"]}, "cap": {"studio": 2}}
    expected = [entry.item for entry in own_model.recommend("member-5", **narrow)]
    assert (
        listed(own_client.post("/api/recommend", json={"user": "member-5", **narrow})) == expected
    )
    assert (
        listed(own_client.get("/api/recommend?user=member-5&where=studio=s1|s2|s3&cap=studio=2"))
        == expected
    )
    assert (
        own_client.post(
            "/api/availability", json=[{"item": expected[0], "available": False}]
        ).status_code
        == 200
    )
    assert len(expected) == 6 and expected[0] not in listed(
        own_client.post("/api/recommend", json={"user": "member-5", **narrow})
    )
    assert listed(own_client.get("/api/similar?item=film-9")) == [
        entry.item for entry in own_model.similar("film-9")
    ]
    audience = own_client.get("/api/users-for?item=film-9&k=2").json()
    assert list(map(without_id, audience)) == list(
        map(without_id, own_model.users_for("film-9", 2))
    )
    assert (
        own_client.get("/api/recommend?user=nobody&allow_unknown=true").json()["route"]
        == "trending"
    )
    assert own_client.post("/api/recommend/batch", json={"users": ["member-1", "x"]}).json()[1][
        "unknown"
    ] == ["user:x"]
    assert own_client.get("/api/recommend?user=member-5&where=colour=red").status_code == 422

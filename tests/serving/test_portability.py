"""What other systems and other programs need of the service. None of it needs a model."""

import asyncio
import mimetypes
import sys
from types import SimpleNamespace

import networkx as nx
import pytest
import uvicorn
from fastapi import FastAPI
from fastapi.testclient import TestClient

from connectionmind import Explanation, Hop
from connectionmind.errors import ModelError
from connectionmind.serving import server
from connectionmind.serving.access import Tokens
from connectionmind.serving.app import PAGE, add_page
from connectionmind.serving.exports import write_explanation


def test_the_pages_files_keep_their_types_whatever_the_system_says(monkeypatch):
    mimetypes.init()
    files = [path.name for path in PAGE.iterdir()]
    for path in PAGE.iterdir():
        monkeypatch.setitem(mimetypes.types_map, path.suffix, "text/plain")
    assert mimetypes.guess_type("app.js")[0] == "text/plain"
    app = FastAPI()
    add_page(app)
    client = TestClient(app)
    types = {
        name: client.get(f"/page/{name}").headers["content-type"].partition(";")[0]
        for name in files
    }
    assert types["app.js"] == "text/javascript" and "text/plain" not in types.values()
    assert client.get("/").headers["content-type"].startswith("text/html")


def test_workers_get_an_event_loop_that_can_share_a_socket_on_windows(monkeypatch):
    configs = []

    def in_this_process(target, args):
        return SimpleNamespace(
            start=lambda: server.run_server(*args), sentinel=None, terminate=list, join=list
        )

    monkeypatch.setattr(
        "multiprocessing.get_context", lambda _: SimpleNamespace(Process=in_this_process)
    )
    monkeypatch.setattr("multiprocessing.connection.wait", list)
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("threadpoolctl.threadpool_limits", lambda *_: None)
    monkeypatch.setattr("connectionmind.serving.app.create_app", lambda *_: FastAPI())
    monkeypatch.setattr(server, "_sharing", lambda listener, count: [listener] * count)
    monkeypatch.setattr(uvicorn.Server, "run", lambda self, _: configs.append(self.config))
    with (
        server.listen("127.0.0.1", 0, Tokens()) as listener,
        pytest.raises(ModelError, match="ended"),
    ):
        server.run_workers(2, object, listener, Tokens(), 0)

    with monkeypatch.context() as windows:
        windows.setattr(sys, "platform", "win32")
        windows.setattr(asyncio, "ProactorEventLoop", object, raising=False)
        windows.setitem(
            uvicorn.config.LOOP_FACTORIES, "auto", uvicorn.config.LOOP_FACTORIES["asyncio"]
        )
        loops = [config.get_loop_factory() for config in configs]
    assert loops == [asyncio.SelectorEventLoop] * 2


def test_graphml_holds_any_text_in_any_field(tmp_path):
    odd = "A\x0b\x00\ufffe <b>\xa0\u200d"
    path = [Hop(f"user:{odd}", odd, f"item:{odd}")]
    write_explanation(
        Explanation(odd, odd, odd, "walk", 1, odd, odd, [path]), tmp_path / "a.graphml"
    )
    graph = nx.read_graphml(tmp_path / "a.graphml")
    spelled = "A\\x0b\\x00\\ufffe <b>\xa0\u200d"
    assert (
        graph.graph["standing"]
        == graph.graph["reason"]
        == graph.nodes[f"item:{spelled}"]["label"]
        == spelled
    )
    assert list(graph.edges(data="relation")) == [(f"user:{spelled}", f"item:{spelled}", spelled)]

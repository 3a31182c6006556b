"""Time every kind of call through Python, HTTP and the command line, on a copy of a model.

python scripts/calls.py MODEL [python] [http] [commands]
"""

import http.client
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import numpy as np

from connectionmind import DeleteUser, Interaction, NewItem, Recommender
from connectionmind.graphs.schema import Kind

CASES = 30
SECONDS_FOR_EACH = 3
"""A kind of call gets no more cases once it has taken this long."""
COMMAND = [sys.executable, "-m", "connectionmind"]
PATTERN = "interacted > co_item"
PLAN_TIME = "2013-04-09T09:00"


class Case(NamedTuple):
    user: str
    item: str
    text: str


class Call(NamedTuple):
    """One request, in each interface that is timed for it."""

    python: Callable[[], object]
    link: str | None = None
    command: str | None = None
    """A command's name and options."""


def cases_of(model: Recommender) -> list[Case]:
    graph = model.graph
    random = np.random.default_rng(0)
    users = graph.of_kind(Kind.USER)
    users = random.choice(users[graph.degrees(users) > 0], CASES).tolist()
    items = random.choice(graph.popular[:2000], CASES).tolist()
    cases = []
    for user, item in zip(users, items, strict=True):
        first_word = graph.nodes.label(item).split()[0]
        cases.append(Case(graph.nodes.own_id(user), graph.nodes.own_id(item), first_word))
    return cases


def link(path: str, **parameters: object) -> str:
    return f"/api/{path}?{urlencode(parameters)}"


def calls_of(model: Recommender, case: Case) -> dict[str, Call]:
    user, item, text = case
    start = f"user:{user}"
    end = f"item:{item}"
    calls = {
        "recommend": Call(
            lambda: model.recommend(user), link("recommend", user=user), f"recommend --user={user}"
        ),
        "… 100 items": Call(
            lambda: model.recommend(user, 100), link("recommend", user=user, k=100)
        ),
        "… excluding": Call(
            lambda: model.recommend(user, exclude=[item]),
            link("recommend", user=user, exclude=item),
        ),
        "… with repeats": Call(
            lambda: model.recommend(user, repeats=True), link("recommend", user=user, repeats=1)
        ),
        "… what if": Call(
            lambda: model.recommend(user, without=[end]), link("recommend", user=user, without=end)
        ),
        "… for a history": Call(lambda: model.recommend_for_history([item])),
        "explain": Call(
            lambda: model.explain(user, item),
            link("explain", user=user, item=item),
            f"explain --user={user} --item={item}",
        ),
        "similar": Call(
            lambda: model.similar(item), link("similar", item=item), f"similar --item={item}"
        ),
        "users_for, 200": Call(
            lambda: model.users_for(item, 200),
            link("users-for", item=item, k=200),
            f"users-for --item={item} -k200",
        ),
        "match": Call(
            lambda: model.match(start, PATTERN), link("match", start=start, pattern=PATTERN)
        ),
        "paths": Call(lambda: model.paths(start, end), link("paths", source=start, target=end)),
        "search": Call(lambda: model.search(text), link("search", text=text)),
        "neighbours": Call(lambda: model.neighbours(end), link("neighbours", node=end)),
    }
    of_stages = {
        "viewing": Call(
            lambda: model.recommend(user, viewing=item),
            link("recommend", user=user, viewing=item),
            f"recommend --user={user} --viewing={item}",
        ),
        "query": Call(
            lambda: model.recommend(user, query=text),
            link("recommend", user=user, query=text),
            f"recommend --user={user} --query={text}",
        ),
        "plans": Call(
            lambda: model.plan(user, PLAN_TIME),
            link("plan", user=user, at=PLAN_TIME),
            f"plan --user={user} --at={PLAN_TIME}",
        ),
    }
    return calls | {name: of_stages[name] for name in model.model.tasks}


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def report(name: str, works: list[Callable[[], object]]) -> None:
    """The first call is shown apart, since it may load or build something."""
    first = seconds(works[0])
    milliseconds = []
    for work in works[1:]:
        if sum(milliseconds) < 1000 * SECONDS_FOR_EACH:
            milliseconds.append(1000 * seconds(work))
    usual = f"{statistics.median(milliseconds):9.2f} ms, at most {max(milliseconds):8.1f}"
    print(f"  {name:24}{usual}; the first {first:.2f} s", flush=True)


def report_with_reads(name: str, write: Callable[[], object], read: Callable[[], object]) -> None:
    """A long write, and the longest that a read takes while it goes on."""
    waits = [0.0]
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(seconds, write)
        while not writing.done():
            waits.append(seconds(read))
            time.sleep(0.005)
    meanwhile = f"the slowest answer meanwhile {1000 * max(waits):.0f} ms"
    print(f"  {name:24}{writing.result():9.2f} s; {meanwhile}", flush=True)


def in_python(model: Recommender, cases: list[Case]) -> None:
    for name in calls_of(model, cases[0]):
        report(name, [calls_of(model, case)[name].python for case in cases])

    def post_interaction(case: Case) -> None:
        model.post(Interaction(user=case.user, item=case.item))

    def post_item(case: Case) -> None:
        model.post(NewItem(item=f"new {case.item}", title=case.text))

    report("post", [partial(post_interaction, case) for case in cases])
    report("post an item", [partial(post_item, case) for case in cases])

    nodes = model.graph.nodes
    titles = [
        NewItem(item=nodes.own_id(item), title=f"{nodes.label(item)} 2")
        for item in model.graph.popular[:1000].tolist()
    ]
    deletion = DeleteUser(user=nodes.own_id(int(model.model.activity_ranks.argmin())))
    read = partial(model.recommend, cases[0].user, route="student", allow_unknown=True)
    report_with_reads("post 1,000 titles", partial(model.post, *titles), read)
    report_with_reads("delete the heaviest user", partial(model.post, deletion), read)


def ask(connection: http.client.HTTPConnection, path: str, body: object = None) -> None:
    headers = {"Content-Type": "application/json"}
    if body:
        connection.request("POST", path, json.dumps(body).encode(), headers)
    else:
        connection.request("GET", path, None, headers)
    response = connection.getresponse()
    text = response.read()
    assert response.status == 200, text


def over_http(model: Recommender, folder: Path, cases: list[Case]) -> None:
    command = [*COMMAND, "serve", folder, "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            ready = next(line for line in server.stderr if line.startswith("Serving at"))
            port = int(ready.rpartition(":")[2])
            connection = http.client.HTTPConnection("127.0.0.1", port)
            for name, call in calls_of(model, cases[0]).items():
                if call.link:
                    links = [calls_of(model, case)[name].link for case in cases]
                    report(name, [partial(ask, connection, path) for path in links])
            posts = [[{"user": case.user, "item": case.item}] for case in cases]
            report("post", [partial(ask, connection, "/api/interactions", post) for post in posts])
        finally:
            server.kill()


def as_commands(model: Recommender, folder: Path, cases: list[Case]) -> None:
    for name, call in calls_of(model, cases[0]).items():
        if call.command:
            verb, *options = call.command.split()
            run = partial(subprocess.check_output, [*COMMAND, verb, folder, *options])
            report(name, [run, run])


def main(model_folder: str, *interfaces: str) -> None:
    interfaces = interfaces or ("commands", "http", "python")
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(model_folder, Path(scratch) / "model")
        model = Recommender.load(folder)
        cases = cases_of(model)
        if "commands" in interfaces:
            print("commands")
            as_commands(model, folder, cases)
        if "http" in interfaces:
            print("http")
            over_http(model, folder, cases)
        # Python comes last, because its posts change the model most.
        if "python" in interfaces:
            print("python")
            in_python(model, cases)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Time every kind of call through Python, HTTP and the command line, on a scratch copy of a model.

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
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np

from connectionmind import DeleteUser, Interaction, NewItem, Recommender
from connectionmind.graphs.schema import Kind

CASES, SECONDS_FOR_EACH = 30, 3
COMMAND = [sys.executable, "-m", "connectionmind"]
PATTERN = "interacted > co_item"
AT = "2013-04-09T09:00"


class Case(NamedTuple):
    user: str
    item: str
    text: str


def cases_of(model: Recommender) -> list[Case]:
    graph, random = model.graph, np.random.default_rng(0)
    users = graph.of_kind(Kind.USER)
    users = random.choice(users[graph.degrees(users) > 0], CASES).tolist()
    items = random.choice(graph.popular[:2000], CASES).tolist()
    own_id = graph.nodes.own_id
    pairs = zip(users, items, strict=True)
    return [
        Case(own_id(user), own_id(item), graph.nodes.label(item).split()[0]) for user, item in pairs
    ]


def calls_of(
    model: Recommender, case: Case
) -> dict[str, tuple[Callable[[], Any], str | None, str | None]]:
    """Each in Python, as a link, and as a command's name and options."""
    user, item, text = case
    start, end = f"user:{user}", f"item:{item}"

    def link(path: str, **parameters: Any) -> str:
        return f"/api/{path}?{urlencode(parameters)}"

    calls = {
        "recommend": (
            lambda: model.recommend(user),
            link("recommend", user=user),
            f"recommend --user={user}",
        ),
        "… 100 items": (
            lambda: model.recommend(user, 100),
            link("recommend", user=user, k=100),
            None,
        ),
        "… excluding": (
            lambda: model.recommend(user, exclude=[item]),
            link("recommend", user=user, exclude=item),
            None,
        ),
        "… with repeats": (
            lambda: model.recommend(user, repeats=True),
            link("recommend", user=user, repeats=1),
            None,
        ),
        "… what if": (
            lambda: model.recommend(user, without=[end]),
            link("recommend", user=user, without=end),
            None,
        ),
        "… for a history": (lambda: model.recommend_for_history([item]), None, None),
        "explain": (
            lambda: model.explain(user, item),
            link("explain", user=user, item=item),
            f"explain --user={user} --item={item}",
        ),
        "similar": (
            lambda: model.similar(item),
            link("similar", item=item),
            f"similar --item={item}",
        ),
        "users_for, 200": (
            lambda: model.users_for(item, 200),
            link("users-for", item=item, k=200),
            f"users-for --item={item} -k200",
        ),
        "match": (
            lambda: model.match(start, PATTERN),
            link("match", start=start, pattern=PATTERN),
            None,
        ),
        "paths": (lambda: model.paths(start, end), link("paths", source=start, target=end), None),
        "search": (lambda: model.search(text), link("search", text=text), None),
        "neighbours": (lambda: model.neighbours(end), link("neighbours", node=end), None),
    }
    staged = {
        "viewing": (
            lambda: model.recommend(user, viewing=item),
            link("recommend", user=user, viewing=item),
            f"recommend --user={user} --viewing={item}",
        ),
        "query": (
            lambda: model.recommend(user, query=text),
            link("recommend", user=user, query=text),
            f"recommend --user={user} --query={text}",
        ),
        "plans": (
            lambda: model.plan(user, AT),
            link("plan", user=user, at=AT),
            f"plan --user={user} --at={AT}",
        ),
    }
    return calls | {name: staged[name] for name in model.model.tasks}


def seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def report(name: str, works: list[Callable[[], Any]]) -> None:
    """The first call apart, since it may load or build something."""
    first, taken = seconds(works[0]), []
    for work in works[1:]:
        if sum(taken) < 1000 * SECONDS_FOR_EACH:
            taken.append(1000 * seconds(work))
    print(
        f"  {name:24}{statistics.median(taken):9.2f} ms, at most {max(taken):8.1f}; the first {first:.2f} s",
        flush=True,
    )


def in_python(model: Recommender, cases: list[Case]) -> None:
    for name in calls_of(model, cases[0]):
        report(name, [calls_of(model, case)[name][0] for case in cases])
    report(
        "post",
        [
            lambda case=case: model.post(Interaction(user=case.user, item=case.item))
            for case in cases
        ],
    )
    report(
        "post an item",
        [
            lambda case=case: model.post(NewItem(item=f"new {case.item}", title=case.text))
            for case in cases
        ],
    )

    nodes = model.graph.nodes
    titles = [
        NewItem(item=nodes.own_id(item), title=f"{nodes.label(item)} 2")
        for item in model.graph.popular[:1000].tolist()
    ]
    heaviest = DeleteUser(user=nodes.own_id(int(model.model.activity_ranks.argmin())))
    for name, changes in {
        "post 1,000 titles": titles,
        "delete the heaviest user": [heaviest],
    }.items():
        with ThreadPoolExecutor(1) as pool:
            write = pool.submit(seconds, lambda changes=changes: model.post(*changes))
            waits = [0.0]
            while not write.done():
                waits.append(
                    seconds(
                        lambda: model.recommend(cases[0].user, route="student", allow_unknown=True)
                    )
                )
                time.sleep(0.005)
        print(
            f"  {name:24}{write.result():9.2f} s; the slowest answer meanwhile {1000 * max(waits):.0f} ms",
            flush=True,
        )


def over_http(model: Recommender, folder: Path, cases: list[Case]) -> None:
    with subprocess.Popen(
        [*COMMAND, "serve", folder, "--port=0"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            port = int(
                next(line for line in server.stderr if line.startswith("Serving at")).rpartition(
                    ":"
                )[2]
            )
            connection = http.client.HTTPConnection("127.0.0.1", port)

            def ask(path: str, body: Any = None) -> None:
                headers = {"Content-Type": "application/json"}
                connection.request(
                    "POST" if body else "GET", path, body and json.dumps(body).encode(), headers
                )
                response = connection.getresponse()
                text = response.read()
                assert response.status == 200, text

            for name, (_, link, _) in calls_of(model, cases[0]).items():
                if link:
                    report(name, [partial(ask, calls_of(model, case)[name][1]) for case in cases])
            posts = [[{"user": case.user, "item": case.item}] for case in cases]
            report("post", [lambda post=post: ask("/api/interactions", post) for post in posts])
        finally:
            server.kill()


def as_commands(model: Recommender, folder: Path, cases: list[Case]) -> None:
    for name, (_, _, command) in calls_of(model, cases[0]).items():
        if command:
            verb, *options = command.split()
            report(
                name,
                [lambda words=[verb, folder, *options]: subprocess.check_output([*COMMAND, *words])]
                * 2,
            )


def main(model_folder: str, *interfaces: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(model_folder, Path(scratch) / "model")
        model = Recommender.load(folder)
        cases = cases_of(model)
        # Python comes last, because it posts much.
        for interface, time_all in {"commands": as_commands, "http": over_http}.items():
            if interface in interfaces or not interfaces:
                print(interface)
                time_all(model, folder, cases)
        if "python" in interfaces or not interfaces:
            print("python")
            in_python(model, cases)


if __name__ == "__main__":
    main(*sys.argv[1:])

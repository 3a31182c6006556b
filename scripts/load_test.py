"""16 clients against `connectionmind serve` on loopback, reading and posting.

    python scripts/load_test.py MODEL [SECONDS [PEER PEER_MODEL]]

PEER is a checkout of another release, which then serves a model of its own in the same run.
Each server runs on a scratch copy of the model.
"""

import asyncio
import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from connectionmind import Recommender

CLIENTS = 16
SCENARIOS = {"reads": (0.0, 1), "a tenth posts": (0.1, 1), "a tenth posts, two workers": (0.1, 2)}
"""The share of requests that post an interaction, and the server's processes."""
REQUEST_HEAD = (
    "POST {path} HTTP/1.1\r\n"
    "Host: 127.0.0.1\r\n"
    "Content-Type: application/json\r\n"
    "Content-Length: {length}\r\n\r\n"
)


class Outcome(NamedTuple):
    answered_by: str
    status: int
    seconds: float
    written: tuple[str, str] | None
    """The user and the item, if the request posted an interaction."""


async def client(
    number: int, port: int, users: list[str], items: list[str], write_share: float, until: float
) -> list[Outcome]:
    """It speaks HTTP itself, since a library's client would take as much CPU as the server."""
    choose = random.Random(number)
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    outcomes: list[Outcome] = []
    while time.monotonic() < until:
        user = choose.choice(users)
        item = choose.choice(items)
        if choose.random() < write_share:
            path = "/api/interactions"
            body = json.dumps([{"user": user, "item": item, "id": f"{number}-{len(outcomes)}"}])
            written = (user, item)
        else:
            path = "/api/recommend"
            body = json.dumps({"user": user, "view": "end_user"})
            written = None

        started = time.perf_counter()
        request = REQUEST_HEAD.format(path=path, length=len(body)) + body
        writer.write(request.encode())
        head = await reader.readuntil(b"\r\n\r\n")
        length = int(re.findall(rb"content-length: (\d+)", head)[0])
        text = await reader.readexactly(length)
        seconds = time.perf_counter() - started

        status = int(head.split()[1])
        outcomes.append(Outcome(answered_by(text), status, seconds, written))
    writer.close()
    return outcomes


def answered_by(response: bytes) -> str:
    if b'"fallback"' in response:
        return "fallback"
    routes = re.findall(rb'"route":"(\w+)"', response)
    return routes[0].decode() if routes else "write"


async def clients(
    port: int, users: list[str], items: list[str], write_share: float, until: float
) -> list[Outcome]:
    running = [client(number, port, users, items, write_share, until) for number in range(CLIENTS)]
    by_client = await asyncio.gather(*running)
    return [outcome for outcomes in by_client for outcome in outcomes]


def lost_writes(folder: Path, outcomes: list[Outcome]) -> int:
    """The pairs whose weight in the folder has not risen by the number of their posts."""

    def weight(model: Recommender, user: str, item: str) -> float:
        hops = model.neighbours(f"user:{user}", limit=10**6)[1]
        likes = [hop for hop in hops if hop.relation == "interacted"]
        return sum(hop.weight for hop in likes if hop.target == f"item:{item}")

    after = Recommender.load(folder)
    # Parted from its folder, the model has none of the journal's posts.
    before = Recommender(replace(after.model, stored=None, loaded_dataset=after.model.dataset))
    written = Counter(outcome.written for outcome in outcomes if outcome.written)
    lost = 0
    for (user, item), count in written.items():
        if weight(after, user, item) != weight(before, user, item) + count:
            lost += 1
    return lost


def port_when_ready(server: subprocess.Popen[str], workers: int) -> int:
    """Each worker prints its address when it is ready."""
    for _ in range(workers):
        ready = next(line for line in server.stderr if line.startswith("Serving at"))
    return int(ready.rpartition(":")[2])


def run(
    model: str, checkout: str | None, write_share: float, workers: int, seconds: float
) -> dict[str, Any]:
    known = Recommender.load(model)
    users = known.users()
    items = [known.graph.nodes.own_id(item) for item in known.graph.popular]
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(model, Path(scratch) / "model")
        command = [sys.executable, "-m", "connectionmind", "serve", str(folder)]
        command += ["--port=0", f"--workers={workers}"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=checkout) as server:
            try:
                port = port_when_ready(server, workers)
                until = time.monotonic() + seconds
                outcomes = asyncio.run(clients(port, users, items, write_share, until))
            finally:
                server.kill()
        result: dict[str, Any] = {
            "requests_per_second": round(len(outcomes) / seconds),
            "statuses": Counter(outcome.status for outcome in outcomes),
            "lost_writes": lost_writes(folder, outcomes),
        }
    for name in sorted({outcome.answered_by for outcome in outcomes}):
        taken = [1000 * outcome.seconds for outcome in outcomes if outcome.answered_by == name]
        p50, p99 = np.quantile(taken, [0.5, 0.99]).round(1).tolist()
        result[name] = {"count": len(taken), "p50_ms": p50, "p99_ms": p99}
    return result


def main(model: str, seconds: str = "30", peer: str | None = None, peer_model: str = "") -> None:
    for name, (write_share, workers) in SCENARIOS.items():
        ours = run(model, None, write_share, workers, float(seconds))
        print(name, json.dumps(ours), flush=True)
        if peer:
            theirs = run(peer_model, peer, write_share, workers, float(seconds))
            print("  the peer", json.dumps(theirs))
            ratio = ours["requests_per_second"] / theirs["requests_per_second"]
            print(f"  {ratio:.1f} times the peer", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

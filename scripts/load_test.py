"""16 clients against `connectionmind serve` on loopback: reading only, with a tenth of posts, and with two workers.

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
HEAD = "POST {} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n"


class Outcome(NamedTuple):
    answered_by: str
    status: int
    seconds: float
    written: tuple[str, str] | None


async def client(
    number: int, port: int, users: list[str], items: list[str], write_share: float, until: float
) -> list[Outcome]:
    """It speaks HTTP itself: a library's client would take as much of the processor as the server does."""
    choose = random.Random(number)
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    outcomes: list[Outcome] = []
    while time.monotonic() < until:
        user, item = choose.choice(users), choose.choice(items)
        writes = choose.random() < write_share
        post = [{"user": user, "item": item, "id": f"{number}-{len(outcomes)}"}]
        body = json.dumps(post if writes else {"user": user, "view": "end_user"})

        started = time.perf_counter()
        writer.write(
            (
                HEAD.format("/api/interactions" if writes else "/api/recommend", len(body)) + body
            ).encode()
        )
        head = await reader.readuntil(b"\r\n\r\n")
        text = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        seconds = time.perf_counter() - started

        routes = re.findall(rb'"route":"(\w+)"', text) or [b"write"]
        answered_by = "fallback" if b'"fallback"' in text else routes[0].decode()
        outcomes.append(
            Outcome(answered_by, int(head.split()[1]), seconds, (user, item) if writes else None)
        )
    writer.close()
    return outcomes


async def clients(*arguments: Any) -> list[Outcome]:
    each = await asyncio.gather(*(client(number, *arguments) for number in range(CLIENTS)))
    return [outcome for outcomes in each for outcome in outcomes]


def lost_writes(folder: Path, outcomes: list[Outcome]) -> int:
    def weight(model: Recommender, user: str, item: str) -> float:
        edges = model.neighbours(f"user:{user}", limit=10**6)[1]
        return sum(hop.weight for hop in edges if hop[1:3] == ("interacted", f"item:{item}"))

    after = Recommender.load(folder)
    untouched = Recommender(replace(after.model, stored=None, loaded_dataset=after.model.dataset))
    written = Counter(outcome.written for outcome in outcomes if outcome.written)
    return sum(
        weight(after, *pair) != weight(untouched, *pair) + count for pair, count in written.items()
    )


def run(
    model: str, checkout: str | None, write_share: float, workers: int, seconds: float
) -> dict[str, Any]:
    known = Recommender.load(model)
    users = known.users()
    items = [known.graph.nodes.own_id(item) for item in known.graph.popular]
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(model, Path(scratch) / "model")
        command = [
            sys.executable,
            "-m",
            "connectionmind",
            "serve",
            str(folder),
            "--port=0",
            f"--workers={workers}",
        ]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=checkout) as server:
            try:
                for _ in range(workers):
                    port = int(
                        next(
                            line for line in server.stderr if line.startswith("Serving at")
                        ).rpartition(":")[2]
                    )
                outcomes = asyncio.run(
                    clients(port, users, items, write_share, time.monotonic() + seconds)
                )
            finally:
                server.kill()
        result: dict[str, Any] = {
            "requests_per_second": round(len(outcomes) / seconds),
            "statuses": Counter(outcome.status for outcome in outcomes),
            "lost_writes": lost_writes(folder, outcomes),
        }
    for name in sorted({outcome.answered_by for outcome in outcomes}):
        taken = [1000 * outcome.seconds for outcome in outcomes if outcome.answered_by == name]
        median, slowest = np.quantile(taken, [0.5, 0.99]).round(1).tolist()
        result[name] = {"count": len(taken), "p50_ms": median, "p99_ms": slowest}
    return result


def main(model: str, seconds: str = "30", peer: str | None = None, peer_model: str = "") -> None:
    for name, (write_share, workers) in SCENARIOS.items():
        ours = run(model, None, write_share, workers, float(seconds))
        print(name, json.dumps(ours), flush=True)
        if peer:
            theirs = run(peer_model, peer, write_share, workers, float(seconds))
            print("  the peer", json.dumps(theirs))
            print(
                f"  {ours['requests_per_second'] / theirs['requests_per_second']:.1f} times the peer",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])

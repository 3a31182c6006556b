"""16 clients for a minute against `connectionmind serve` on loopback, with the policy on and off, and in two processes.

    python scripts/load_test.py MODEL [SECONDS]

A tenth of the requests post an interaction. The server runs on a scratch copy of the model.
"""

import http.client
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from connectionmind import Recommender

CLIENTS, WRITE_SHARE = 16, 0.1
Outcome = tuple[str, int, float, tuple[str, str] | None]
"""What answered, the status, the seconds taken, and the pair that was written."""


def client(number: int, port: int, users: list[str], items: list[str], until: float) -> list[Outcome]:
    choose, connection = random.Random(number), http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    outcomes: list[Outcome] = []
    while time.monotonic() < until:
        user, item = choose.choice(users), choose.choice(items)
        writes = choose.random() < WRITE_SHARE
        body = [{"user": user, "item": item, "id": f"{number}-{len(outcomes)}"}] if writes else {"user": user}
        started = time.perf_counter()
        path = "/api/interactions" if writes else "/api/recommend"
        connection.request("POST", path, json.dumps(body).encode(), {"Content-Type": "application/json"})
        response = connection.getresponse()
        text = response.read()
        seconds = time.perf_counter() - started
        reply = json.loads(text) if response.status == 200 else {"route": "failed"}
        kind = "fallback" if "fallback" in reply else reply.get("route", "write")
        outcomes.append((kind, response.status, seconds, (user, item) if kind == "write" else None))
    return outcomes


def run(folder: Path, policy_share: float, workers: int, seconds: float) -> dict[str, object]:
    before = Recommender.load(folder)
    users, items = before.users(), [before.graph.nodes.own_id(item) for item in before.graph.popular]
    command = [
        sys.executable,
        "-m",
        "connectionmind",
        "serve",
        str(folder),
        "--port=0",
        f"--policy-share={policy_share}",
        f"--workers={workers}",
    ]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
        ThreadPoolExecutor(CLIENTS + 1) as pool,
    ):
        try:
            for _ in range(workers):
                port = int(next(line for line in server.stderr if line.startswith("Serving at")).rpartition(":")[2])
            pool.submit(sys.stderr.writelines, server.stderr)
            until = time.monotonic() + seconds
            clients = [pool.submit(client, number, port, users, items, until) for number in range(CLIENTS)]
            outcomes = [outcome for each in clients for outcome in each.result()]
        finally:
            server.kill()

    after = Recommender.load(folder)
    written = Counter(pair for *_, pair in outcomes if pair)

    def weight(model: Recommender, user: str, item: str) -> float:
        edges = model.neighbours(f"user:{user}", limit=10**6)[1]
        return sum(hop.weight for hop in edges if hop[1:3] == ("interacted", f"item:{item}"))

    # `before` follows the journal too, so the stored graph is asked through a model that has none.
    untouched = Recommender(replace(before.model, stored=None))
    result: dict[str, object] = {
        "requests_per_second": round(len(outcomes) / seconds),
        "statuses": Counter(status for _, status, *_ in outcomes),
        "lost_writes": sum(weight(after, *pair) != weight(untouched, *pair) + count for pair, count in written.items()),
    }
    for kind in sorted({kind for kind, *_ in outcomes}):
        taken = [1000 * outcome[2] for outcome in outcomes if outcome[0] == kind]
        result[kind] = {
            "count": len(taken),
            "p50_ms": round(np.median(taken), 1),
            "p99_ms": round(np.quantile(taken, 0.99), 1),
        }
    return result


def main(model: str, seconds: str = "60") -> None:
    for name, share, workers in (("policy on", 0.1, 1), ("policy off", 0, 1), ("policy on, two workers", 0.1, 2)):
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(model, Path(scratch) / "model")
            print(name, json.dumps(run(copy, share, workers, float(seconds))), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Binding the address, and running the service on it in one process or in several."""

from __future__ import annotations

import ipaddress
import logging
import multiprocessing
import multiprocessing.connection
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from connectionmind.errors import ModelError, OptionError
from connectionmind.support.progress import log

if TYPE_CHECKING:
    from connectionmind.recommender import Recommender
    from connectionmind.serving.access import Tokens
    from connectionmind.tasks.plans.planner import Planner

SECONDS_TO_FINISH = 5


def listen(host: str, port: int, tokens: Tokens) -> socket.socket:
    """Paths reveal what people did, so only loopback is served without a token."""
    try:
        family, _, _, _, address = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )[0]
        if tokens.operator is None and not ipaddress.ip_address(address[0]).is_loopback:
            raise OptionError(
                f"{host!r} is not a loopback address; set CONNECTIONMIND_TOKEN to a secret to serve on it"
            )
        listener = socket.create_server(address, family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        raise OptionError(f"cannot listen on {host} port {port}: {error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run_server(
    open_model: Callable[[], Recommender | Planner],
    listener: socket.socket,
    tokens: Tokens,
    refresh_seconds: float,
    workers: int = 1,
) -> None:
    """In this process, which is one of `workers` on the address."""
    import uvicorn
    from threadpoolctl import threadpool_limits

    from connectionmind.recommender import Recommender
    from connectionmind.serving.app import create_app
    from connectionmind.serving.keeper import Keeper, warmed

    served: Keeper | Planner
    served = Keeper(warmed(model)) if isinstance(model := open_model(), Recommender) else model
    del model  # or it would stay in memory after another was taken up
    threadpool_limits(1, "blas")  # a walk's products are too small to gain from threads
    log.info("Serving at %s", address_of(listener))
    config = uvicorn.Config(
        create_app(served, tokens),
        log_level="warning",
        access_log=False,  # request lines hold user ids
        timeout_graceful_shutdown=SECONDS_TO_FINISH,
        workers=workers,  # starts none, but on Windows picks the event loop that can share a socket
    )
    server = uvicorn.Server(config)
    end = served.watch(refresh_seconds) if isinstance(served, Keeper) else lambda: None
    # uvicorn raises the signal again when it has stopped, which by default would end the process before `end`.
    signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        server.run([listener])
    finally:
        end()


def run_workers(
    count: int,
    open_model: Callable[[], Recommender | Planner],
    listener: socket.socket,
    tokens: Tokens,
    refresh_seconds: float,
) -> None:
    """The processes share the address, the mapped graph and the journal. If one dies, all end."""
    with tempfile.TemporaryDirectory() as counters:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = counters
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        spawn = multiprocessing.get_context("spawn")
        workers = [
            spawn.Process(
                target=_work,
                args=(open_model, own, tokens, refresh_seconds * (own is listener), count),
            )
            for own in _sharing(listener, count)
        ]
        asked_to_stop = threading.Event()

        def stop(*unused: object) -> None:
            asked_to_stop.set()
            for worker in workers:
                worker.terminate()

        for worker in workers:
            worker.start()
        signal.signal(signal.SIGTERM, stop)
        try:
            multiprocessing.connection.wait([worker.sentinel for worker in workers])
            if not asked_to_stop.is_set():
                raise ModelError("a worker process ended, and so has the service")
        finally:
            stop()
            for worker in workers:
                worker.join()


def _sharing(listener: socket.socket, count: int) -> list[socket.socket]:
    """Linux spreads connections over sockets of one address. On a single socket, one worker takes a whole burst."""
    if sys.platform != "linux":
        return [listener, *(listener.dup() for _ in range(count - 1))]
    listener.setsockopt(
        socket.SOL_SOCKET, socket.SO_REUSEPORT, 1
    )  # only now, so that a port in use was refused
    address, family = listener.getsockname(), listener.family
    others = [
        socket.create_server(address, family=family, backlog=1024, reuse_port=True)
        for _ in range(count - 1)
    ]
    for other in others:
        other.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return [listener, *others]


def _work(*arguments: object) -> None:
    def end_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    threading.Thread(target=end_with_parent, daemon=True).start()
    run_server(*arguments)  # type: ignore[arg-type]

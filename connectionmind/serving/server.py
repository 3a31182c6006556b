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
"""What open requests get once the service is told to stop."""
BACKLOG = 1024


def listen(host: str, port: int, tokens: Tokens) -> socket.socket:
    """Paths reveal what people did, so only loopback is served without a token."""
    try:
        found = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        family, _, _, _, address = found[0]
        if tokens.operator is None and not ipaddress.ip_address(address[0]).is_loopback:
            raise OptionError(
                f"{host!r} is not a loopback address; "
                "set CONNECTIONMIND_TOKEN to a secret to serve on it"
            )
        listener = socket.create_server(address, family=family, backlog=BACKLOG)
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

    model = open_model()
    served = Keeper(warmed(model)) if isinstance(model, Recommender) else model
    del model  # or it would stay in memory after another was taken up
    threadpool_limits(1, "blas")  # a walk's products are too small to gain from threads
    log.info("Serving at %s", address_of(listener))
    config = uvicorn.Config(
        create_app(served, tokens),
        log_level="warning",
        access_log=False,  # request lines hold user ids
        timeout_graceful_shutdown=SECONDS_TO_FINISH,
        # This starts no process. On Windows it picks the event loop that can share a socket.
        workers=workers,
    )
    server = uvicorn.Server(config)
    stop_watching = served.watch(refresh_seconds) if isinstance(served, Keeper) else None
    # uvicorn raises the signal again when it has stopped. By default that would end the process
    # at once, and leave a refresh running.
    signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        server.run([listener])
    finally:
        if stop_watching:
            stop_watching()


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
        workers = []
        for own_listener in _sharing(listener, count):
            # Only the first worker starts refreshes.
            own_refresh_seconds = refresh_seconds if own_listener is listener else 0
            arguments = (open_model, own_listener, tokens, own_refresh_seconds, count)
            workers.append(spawn.Process(target=_work, args=arguments))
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
    """A socket for each worker, of which the first is `listener`.

    Linux spreads connections over several sockets of one address. On a single shared socket, one
    worker would take a whole burst.
    """
    if sys.platform != "linux":
        return [listener, *(listener.dup() for _ in range(count - 1))]
    # This is set only after binding, so that a port that was in use has been refused.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    address = listener.getsockname()
    others = [
        socket.create_server(address, family=listener.family, backlog=BACKLOG, reuse_port=True)
        for _ in range(count - 1)
    ]
    for other in others:
        other.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return [listener, *others]


def _work(
    open_model: Callable[[], Recommender | Planner],
    listener: socket.socket,
    tokens: Tokens,
    refresh_seconds: float,
    workers: int,
) -> None:
    """The whole life of a worker process."""

    def end_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    threading.Thread(target=end_with_parent, daemon=True).start()
    run_server(open_model, listener, tokens, refresh_seconds, workers)

"""Binding the address, and running the service on it."""

from __future__ import annotations

import ipaddress
import socket
from typing import TYPE_CHECKING

from connectionmind.errors import OptionError
from connectionmind.progress import log

if TYPE_CHECKING:
    from connectionmind.recommender import Recommender
    from connectionmind.tasks.plans.planner import Planner

SHORTEST_TOKEN = 16


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Paths reveal what people did, so only loopback is served without a token."""
    if token is not None and len(token) < SHORTEST_TOKEN:
        raise OptionError(f"CONNECTIONMIND_TOKEN must have at least {SHORTEST_TOKEN} characters")
    try:
        family, _, _, _, address = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )[0]
        if token is None and not ipaddress.ip_address(address[0]).is_loopback:
            raise OptionError(
                f"{host!r} is not a loopback address; set CONNECTIONMIND_TOKEN to a secret to serve on it"
            )
        listener = socket.create_server(address, family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        raise OptionError(f"cannot listen on {host} port {port}: {error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_server(model: Recommender | Planner, listener: socket.socket, token: str | None) -> None:
    import uvicorn

    from connectionmind.recommender import Recommender
    from connectionmind.serving.app import create_app

    if isinstance(model, Recommender):
        # Loads the networks and compiles the kernels now, and not in the first user's request.
        model.load_policy()
        model.load_stages()
        for user in model.users()[:1]:
            model.recommend(user, route="student")
    host, port = listener.getsockname()[:2]
    log.info("Serving at http://%s:%d", f"[{host}]" if ":" in host else host, port)
    # No access log: request lines hold user ids.
    config = uvicorn.Config(create_app(model, token), log_level="warning", access_log=False)
    uvicorn.Server(config).run([listener])

"""What every request must pass before it reaches the model."""

import ipaddress
from functools import lru_cache

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from connectionmind.serving.access import END_USER_ENDPOINTS, Role, Tokens

MAX_BODY_BYTES = 1_000_000
TOO_LARGE = f"the body may have at most {MAX_BODY_BYTES:,} bytes"
RESPONSE_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
RAW_HEADERS = MutableHeaders(RESPONSE_HEADERS).raw
NOT_LOOPBACK = "without a token, the service answers only to localhost or a loopback address"
NOT_FOR_END_USERS = "the end users' token can only ask for their answers; this needs the operator's"


class Guard:
    """ASGI middleware. It leaves the caller's role in the request's state."""

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self.app = app
        self.tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:
                raise HTTPException(413, TOO_LARGE)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *RAW_HEADERS]
            await send(message)

        headers = Headers(scope=scope)
        role = self.tokens.role_of(headers.get("authorization", ""))
        scope.setdefault("state", {})["role"] = role
        refusal = self._refusal(scope["path"], scope["method"], headers, role)
        app = self.app
        if refusal:
            status, detail = refusal
            app = JSONResponse({"detail": detail}, status)
        return await app(scope, receive_within_limit, send_with_headers)

    def _refusal(
        self, path: str, method: str, headers: Headers, role: Role | None
    ) -> tuple[int, str] | None:
        """The status and the message, if the request is refused."""
        host = headers.get("host", "")
        # Another site can point its own name at 127.0.0.1, and would then count as the same origin.
        if self.tokens.operator is None and not _names_loopback(host):
            return 403, NOT_LOOPBACK
        if path in ("/", "/health") or path.startswith("/page/"):
            return None  # these hold no data

        site = headers.get("sec-fetch-site")
        origin = headers.get("origin")
        is_other_site = site not in (None, "same-origin", "none")
        # An older browser sends only the origin.
        is_other_origin = not site and origin and origin.partition("://")[2] != host
        if is_other_site or is_other_origin:
            return 403, "requests from other web sites are refused"

        if role is None:
            return 401, "send the header Authorization: Bearer TOKEN"
        if role == "end_user" and f"{method} {path}" not in END_USER_ENDPOINTS:
            return 403, NOT_FOR_END_USERS
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return 413, TOO_LARGE
        if method == "POST":
            media_type = headers.get("content-type", "").partition(";")[0]
            if media_type.strip().lower() != "application/json":
                return 415, "send the header Content-Type: application/json"
        return None


@lru_cache(16)
def _names_loopback(host: str) -> bool:
    """`host` is as in localhost:8000, or [::1]:8000."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        return name.lower() == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False

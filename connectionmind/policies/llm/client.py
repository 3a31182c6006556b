"""Requests to an OpenAI-compatible endpoint, for vLLM's server and for chat models alike."""

from __future__ import annotations

import asyncio
import math
import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from connectionmind.errors import EndpointError, OptionError

if TYPE_CHECKING:
    from openai import AsyncOpenAI

JSON_MEDIA_TYPE = "application/json"
NOT_BY_PROXY = dict.fromkeys(["all://localhost", "all://127.0.0.1", "all://[::1]"])
"""What is meant for this machine stays on it, even where HTTP_PROXY is set."""
LONGEST_QUOTE = 500
"""The most characters of a server's own words that an error repeats."""

awaited_until: ContextVar[float] = ContextVar("awaited_until", default=math.inf)
"""When the last caller stops waiting, by `time.monotonic`. A request then ends in TimeoutError."""


def is_url(text: str) -> bool:
    return text.startswith(("http://", "https://"))


class Endpoint:
    def __init__(self, url: str, key_variable: str, timeout: float, retries: int) -> None:
        """`timeout` is for each try.

        The official client retries only a failure that may pass, and waits as Retry-After says.
        """
        if not is_url(url):
            raise OptionError(f"{url!r} is not an endpoint's URL, such as http://127.0.0.1:8001/v1")
        self._url = urlsplit(url)
        self._timeout = timeout
        self._client = _open_client(url, key_variable, timeout, retries)
        # Messages go to logs, and a query string or the part before an @ may hold a key.
        host = self._url.netloc.rpartition("@")[2]
        self.name = f"{self._url.scheme}://{host}{self._url.path}"

    def _post(self, path: str, body: Mapping[str, object]) -> Any:
        """The reply's JSON. `path` is added to the URL's path, before any query string."""
        import openai

        url = self._url._replace(path=self._url.path.rstrip("/") + path).geturl()
        time_left = awaited_until.get() - time.monotonic()
        if time_left <= 0:
            raise TimeoutError
        # The client's own timeout is for silence, but some servers send blank lines while busy.
        all_tries = self._timeout * (1 + self._client.max_retries)
        seconds = min(time_left, all_tries)

        request = self._client.post(url, body=body, cast_to=object)
        call = asyncio.run_coroutine_threadsafe(request, _event_loop(os.getpid()))
        try:
            return call.result(None if math.isinf(seconds) else seconds)
        except (TimeoutError, openai.APITimeoutError) as error:
            if time.monotonic() >= awaited_until.get():
                raise TimeoutError from error
            raise EndpointError(self.name, f"took over {self._timeout:g} s") from error
        except openai.APIConnectionError as error:
            raise EndpointError(self.name, "could not be reached") from error
        except openai.APIStatusError as error:
            cause = f"refused the request ({error.status_code})"
            said = _message_of(error.body)
            raise EndpointError(self.name, cause, said, error.status_code) from error
        except (openai.OpenAIError, ValueError) as error:
            raise EndpointError(self.name, "gave no usable answer", repr(error)) from error
        finally:
            call.cancel()

    @contextmanager
    def choices(self, path: str, body: Mapping[str, object]) -> Iterator[list[Any]]:
        """A reply's choices. If reading them fails, the error quotes the reply."""
        reply = self._post(path, body)
        try:
            # A gateway that has already sent status 200 puts a later failure in the body.
            choices = reply.get("choices") or []
            for part in [reply, *choices]:
                if failure := part.get("error"):
                    cause = "answered with an error"
                    raise EndpointError(self.name, cause, _message_of(failure), _status_of(failure))
            yield reply["choices"]
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise EndpointError(self.name, "gave no usable answer", _message_of(reply)) from error


def _message_of(error: object) -> str:
    message = error.get("message", error) if isinstance(error, dict) else error
    return str(message)[:LONGEST_QUOTE]


def _status_of(error: object) -> int | None:
    code = str(error.get("code")) if isinstance(error, dict) else ""
    return int(code) if code.isdecimal() else None


@cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    """Requests run on a loop in a thread of its own, since only asynchronous ones can be cut off.

    The cache keeps one for each `process`, because a fork does not inherit its parent's thread.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="requests", daemon=True).start()
    return loop


def _open_client(url: str, key_variable: str, timeout: float, retries: int) -> AsyncOpenAI:
    from openai import AsyncOpenAI, DefaultAsyncHttpxClient

    class Client(AsyncOpenAI):
        @property
        def default_headers(self) -> dict[str, Any]:
            # The usual headers would send an OpenAI account's ids and OPENAI_CUSTOM_HEADERS to
            # any address.
            return {
                "Accept": JSON_MEDIA_TYPE,
                "Content-Type": JSON_MEDIA_TYPE,
                "User-Agent": self.user_agent,
                **self.auth_headers,
            }

    # With no key at all, the client would take OPENAI_API_KEY.
    key = os.environ.get(key_variable) or "none"
    return Client(
        base_url=url,
        api_key=key,
        http_client=DefaultAsyncHttpxClient(mounts=NOT_BY_PROXY),
        timeout=None if math.isinf(timeout) else timeout,
        max_retries=retries,
    )

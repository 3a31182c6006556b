"""Requests to an OpenAI-compatible endpoint by the official client, for vLLM's server and for chat models alike."""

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

JSON = "application/json"
NOT_BY_PROXY = dict.fromkeys(["all://localhost", "all://127.0.0.1", "all://[::1]"])
"""What is meant for this machine stays on it, even where HTTP_PROXY is set."""
LONGEST_QUOTE = 500

awaited_until: ContextVar[float] = ContextVar("awaited_until", default=math.inf)
"""When the last caller stops waiting, by `time.monotonic`. A request is then cut off with a TimeoutError."""


def is_url(text: str) -> bool:
    return text.startswith(("http://", "https://"))


class Endpoint:
    def __init__(self, url: str, key_variable: str, timeout: float, retries: int) -> None:
        """`timeout` is for each try. The client retries only what may pass, and waits as long as Retry-After says."""
        if not is_url(url):
            raise OptionError(f"{url!r} is not an endpoint's URL, such as http://127.0.0.1:8001/v1")
        self._url = urlsplit(url)
        self._timeout = timeout
        self._client = _open_client(url, key_variable, timeout, retries)
        # Messages go to logs, and a query string or the part before an @ may hold a key.
        self.name = f"{self._url.scheme}://{self._url.netloc.rpartition('@')[2]}{self._url.path}"

    def _post(self, path: str, body: Mapping[str, Any]) -> Any:
        """The reply's JSON. `path` is added to the URL's path, before any query string."""
        import openai

        url = self._url._replace(path=self._url.path.rstrip("/") + path).geturl()
        time_left = awaited_until.get() - time.monotonic()
        if time_left <= 0:
            raise TimeoutError
        # The client's timeout is for silence, and some servers send blank lines for as long as they are busy.
        all_tries = self._timeout * (1 + self._client.max_retries)
        seconds = min(time_left, all_tries)
        call = asyncio.run_coroutine_threadsafe(
            self._client.post(url, body=body, cast_to=object), _loop(os.getpid())
        )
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
            raise EndpointError(
                self.name, cause, _words_of(error.body), error.status_code
            ) from error
        except (openai.OpenAIError, ValueError) as error:
            raise EndpointError(self.name, "gave no usable answer", repr(error)) from error
        finally:
            call.cancel()

    @contextmanager
    def choices(self, path: str, body: Mapping[str, Any]) -> Iterator[list[Any]]:
        """A reply's choices. If reading them fails, the error quotes the reply."""
        reply = self._post(path, body)
        try:
            # A gateway that has already sent status 200 puts a later failure in the body.
            for part in (reply, *(reply.get("choices") or [])):
                if error := part.get("error"):
                    raise EndpointError(
                        self.name, "answered with an error", _words_of(error), _status_of(error)
                    )
            yield reply["choices"]
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise EndpointError(self.name, "gave no usable answer", _words_of(reply)) from error


def _words_of(error: object) -> str:
    words = error.get("message", error) if isinstance(error, dict) else error
    return str(words)[:LONGEST_QUOTE]


def _status_of(error: object) -> int | None:
    code = str(error.get("code")) if isinstance(error, dict) else ""
    return int(code) if code.isdecimal() else None


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """Only an asynchronous request can be cut off. A forked `process` has lost its parent's thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="requests", daemon=True).start()
    return loop


def _open_client(url: str, key_variable: str, timeout: float, retries: int) -> AsyncOpenAI:
    from openai import AsyncOpenAI, DefaultAsyncHttpxClient

    class Client(AsyncOpenAI):
        @property
        def default_headers(self) -> dict[str, Any]:
            # The client's own hold an OpenAI account's ids and OPENAI_CUSTOM_HEADERS, whatever address this is.
            return {
                "Accept": JSON,
                "Content-Type": JSON,
                "User-Agent": self.user_agent,
                **self.auth_headers,
            }

    return Client(
        base_url=url,
        api_key=os.environ.get(key_variable)
        or "none",  # with no key at all, it would take OPENAI_API_KEY
        http_client=DefaultAsyncHttpxClient(mounts=NOT_BY_PROXY),
        timeout=None if math.isinf(timeout) else timeout,
        max_retries=retries,
    )

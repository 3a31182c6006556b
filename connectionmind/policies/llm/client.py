"""The official OpenAI client, for vLLM's server and for chat models alike."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from connectionmind.errors import EndpointError, OptionError

if TYPE_CHECKING:
    from openai import OpenAI

JSON = "application/json"
NOT_BY_PROXY = dict.fromkeys(["all://localhost", "all://127.0.0.1", "all://[::1]"])
"""What is meant for this machine stays on it, even where HTTP_PROXY is set."""


def is_url(text: str) -> bool:
    return text.startswith(("http://", "https://"))


def open_client(url: str, key_variable: str, timeout: float, retries: int) -> OpenAI:
    """The client retries only what may pass, and waits as long as Retry-After says."""
    if not is_url(url):
        raise OptionError(f"{url!r} is not an endpoint's URL, such as http://127.0.0.1:8001/v1")
    from openai import DefaultHttpxClient, OpenAI

    class Client(OpenAI):
        @property
        def default_headers(self) -> dict[str, Any]:
            # The client's own hold an OpenAI account's ids and OPENAI_CUSTOM_HEADERS, whatever address this is.
            return {"Accept": JSON, "Content-Type": JSON, "User-Agent": self.user_agent, **self.auth_headers}

    return Client(
        base_url=url,
        api_key=os.environ.get(key_variable) or "none",  # with no key at all, it would take OPENAI_API_KEY
        http_client=DefaultHttpxClient(mounts=NOT_BY_PROXY),
        timeout=None if math.isinf(timeout) else timeout,
        max_retries=retries,
    )


@contextmanager
def asking(url: str) -> Iterator[None]:
    """Turns the client's errors into ours, with the server's own words."""
    import openai

    try:
        yield
    except openai.APIConnectionError as error:
        raise EndpointError(url, "could not be reached") from error
    except openai.APIStatusError as error:
        said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        raise EndpointError(
            url, f"refused the request ({error.status_code})", str(said)[:500], error.status_code
        ) from error
    except (openai.OpenAIError, LookupError, TypeError, AttributeError, ValueError) as error:
        raise EndpointError(url, "gave no usable answer", repr(error)) from error

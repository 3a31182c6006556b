"""The one HTTP client, for vLLM's server and for chat models alike."""

import json
import os
import urllib.request
from typing import Any


def post_json(url: str, body: dict[str, Any], key_variable: str, timeout: float | None) -> Any:
    """The key in the environment variable `key_variable`, if any, is sent to this address and to no redirect."""
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    if key := os.environ.get(key_variable):
        request.add_unredirected_header("Authorization", f"Bearer {key}")
    with urllib.request.urlopen(request, timeout=timeout) as response:
        return json.load(response)

"""What a model means to say, out of all that it writes."""

import json
import re
from typing import Any

_TAG = "(?:think|thinking|thought|reasoning)"
_OPENING = rf"(?:<{_TAG}>|\[THINK\])"
_CLOSING = rf"(?:</{_TAG}>|\[/THINK\])"
THOUGHT = re.compile(rf"{_OPENING}.*?(?:{_CLOSING}|\Z)", re.S | re.I)
# Some chat templates end the prompt with the opening tag, so a reply may begin inside a thought.
THOUGHT_UNDER_WAY = re.compile(rf"\A.*{_CLOSING}", re.S | re.I)


def text_of(content: str | list[dict[str, Any]] | None) -> str:
    """A message's content may be a list of parts, with thoughts among them."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content or [] if part["type"] == "text")


def without_thoughts(reply: str) -> str:
    """A draft is no answer, even if the thought that holds it never ends."""
    without_whole_ones = THOUGHT.sub("\n", reply)
    return THOUGHT_UNDER_WAY.sub("", without_whole_ones)


def json_in(reply: str) -> str:
    """The last JSON object outside the model's thoughts, or an empty string.

    It may be bare, in a Markdown fence or in a sentence.
    """
    # In a reply that is JSON throughout, a tag is only text.
    text = reply if _is_json(reply) else without_thoughts(reply)
    found = ""
    start = text.find("{")
    while start >= 0:
        try:
            _, end = json.JSONDecoder().raw_decode(text, start)
            found = text[start:end]
        except json.JSONDecodeError:
            end = start + 1
        start = text.find("{", end)
    return found


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except json.JSONDecodeError:
        return False
    return True

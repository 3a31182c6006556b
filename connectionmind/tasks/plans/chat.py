"""A chat model behind an OpenAI-compatible endpoint, as the teacher and the judge are."""

import json
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.client import HTTPException
from typing import Any

from connectionmind.errors import ModelError, OptionError
from connectionmind.policies.llm.endpoints import post_json
from connectionmind.progress import track

KEY_VARIABLE = "CONNECTIONMIND_LLM_KEY"
TIMEOUT_SECONDS, CALLS_AT_ONCE, MOST_TOKENS = 300, 4, 800
PAUSES_BEFORE_RETRY = (1, 5, 20)


@dataclass(frozen=True)
class Chat:
    url: str
    """The address that ends in /v1."""
    model: str

    def __post_init__(self) -> None:
        if not self.url.startswith(("http://", "https://")):
            raise OptionError(f"{self.url!r} is not an endpoint's URL, such as http://127.0.0.1:8001/v1")

    def replies(self, instruction: str, shown: Sequence[tuple[Any, Any]], questions: Sequence[Any]) -> list[str]:
        """`shown` holds worked pairs of question and reply. All go as JSON, so that users' text stays data."""

        def turn(role: str, content: Any) -> dict[str, str]:
            return {"role": role, "content": json.dumps(content, ensure_ascii=False)}

        opening = [{"role": "system", "content": instruction}]
        opening += [message for asked, reply in shown for message in (turn("user", asked), turn("assistant", reply))]
        with ThreadPoolExecutor(CALLS_AT_ONCE) as pool:
            replies = pool.map(lambda question: self._reply([*opening, turn("user", question)]), questions)
            return list(track(replies, f"replies from {self.model}", len(questions)))

    def _reply(self, messages: list[dict[str, str]]) -> str:
        body = {"model": self.model, "messages": messages, "temperature": 0, "max_tokens": MOST_TOKENS}
        body["response_format"] = {"type": "json_object"}
        for pause in PAUSES_BEFORE_RETRY:
            try:
                return self._content(body)
            except ModelError:
                time.sleep(pause)
        return self._content(body)

    def _content(self, body: dict[str, Any]) -> str:
        try:
            reply = post_json(f"{self.url.rstrip('/')}/chat/completions", body, KEY_VARIABLE, TIMEOUT_SECONDS)
            return reply["choices"][0]["message"]["content"] or ""
        except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
            raise ModelError(f"{self.url}: no reply from {self.model}: {error}") from error

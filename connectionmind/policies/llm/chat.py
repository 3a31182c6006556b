"""A chat model behind an OpenAI-compatible endpoint: a policy, or the plans' teacher or judge."""

import hashlib
import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import platformdirs

from connectionmind.errors import EndpointError, ModelError
from connectionmind.policies.llm.client import Endpoint, awaited_until
from connectionmind.policies.llm.replies import text_of
from connectionmind.support.progress import log, track

KEY_VARIABLE = "CONNECTIONMIND_LLM_KEY"
CALLS_AT_ONCE = 8
BAD_REQUESTS = (400, 422)

Messages = list[dict[str, str]]


class Chat:
    def __init__(
        self,
        url: str,
        model: str,
        timeout: float = 300,
        retries: int = 5,
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        """`url` ends in /v1. No sampling parameter is sent but those in `parameters`: reasoning models refuse them."""
        self.url, self.model, self._parameters = url, model, dict(parameters or {})
        self._endpoint = Endpoint(url, KEY_VARIABLE, timeout, retries)
        self._takes_json_mode = True

    def answers(self, conversations: Sequence[Messages]) -> list[str]:
        return self._side_by_side(self._answer, conversations)

    def replies(
        self, instruction: str, shown: Sequence[tuple[Any, Any]], questions: Sequence[Any]
    ) -> list[str]:
        """`shown` holds worked pairs of question and reply. All go as JSON, so that users' text stays data.

        Replies cost money, so each waits on disk until all have come, and a rerun asks only for the rest. A question
        that the server refuses for what it holds gets an empty reply.
        """

        def turn(role: str, content: Any) -> dict[str, str]:
            return {"role": role, "content": json.dumps(content, ensure_ascii=False)}

        opening = [{"role": "system", "content": instruction}]
        opening += [
            message
            for asked, reply in shown
            for message in (turn("user", asked), turn("assistant", reply))
        ]
        conversations, refusals = [[*opening, turn("user", question)] for question in questions], []
        waiting = (
            Path(platformdirs.user_cache_dir("connectionmind"))
            / f"replies-{self._digest(conversations)}"
        )
        waiting.mkdir(0o700, parents=True, exist_ok=True)

        def kept(messages: Messages) -> str:
            if not (path := waiting / self._digest(messages)).exists():
                try:
                    path.write_text(json.dumps(self._answer_in_json(messages)))
                except EndpointError as error:
                    if error.status not in BAD_REQUESTS:
                        raise
                    refusals.append(error)
                    return ""
            return json.loads(path.read_text())

        distinct = {self._digest(messages): messages for messages in conversations}
        try:
            replies = dict(
                zip(distinct, self._side_by_side(kept, list(distinct.values())), strict=True)
            )
        except EndpointError as error:
            paid = len(list(waiting.iterdir()))
            raise ModelError(
                f"{error}. {paid:,} replies of {self.model} are kept in {waiting} for a rerun"
            ) from error
        shutil.rmtree(waiting)
        if refusals and len(refusals) == len(distinct):
            raise refusals[0]
        if refusals:
            log.warning("%d questions have no reply: %s", len(refusals), refusals[0])
        return [replies[self._digest(messages)] for messages in conversations]

    def _side_by_side(
        self, ask: Callable[[Messages], str], conversations: Sequence[Messages]
    ) -> list[str]:
        with ThreadPoolExecutor(
            CALLS_AT_ONCE, initializer=awaited_until.set, initargs=(awaited_until.get(),)
        ) as pool:
            return list(
                track(
                    pool.map(ask, conversations), f"replies from {self.model}", len(conversations)
                )
            )

    def _answer_in_json(self, messages: Messages) -> str:
        """Servers refuse JSON mode in words of their own, so only a try without it tells what was refused."""
        if self._takes_json_mode:
            try:
                return self._answer(messages, response_format={"type": "json_object"})
            except EndpointError as error:
                if error.status not in BAD_REQUESTS:
                    raise
        reply = self._answer(messages)
        self._takes_json_mode = False
        return reply

    def _answer(self, messages: Messages, **more: Any) -> str:
        body = {"model": self.model, "messages": messages} | more | self._parameters
        with self._endpoint.choices("/chat/completions", body) as (choice, *_):
            # What was cut off may be half an action, or a thought whose opening tag was in the prompt.
            return (
                ""
                if choice.get("finish_reason") == "length"
                else text_of(choice["message"].get("content"))
            )

    def _digest(self, asked: object) -> str:
        return hashlib.sha256(
            json.dumps([self.url, self.model, self._parameters, asked]).encode()
        ).hexdigest()[:24]

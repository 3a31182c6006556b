"""A chat model behind an OpenAI-compatible endpoint: a policy, or the plans' teacher or judge."""

import hashlib
import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs

from connectionmind.errors import EndpointError, ModelError
from connectionmind.policies.llm.client import Endpoint, awaited_until
from connectionmind.policies.llm.replies import text_of
from connectionmind.support.progress import log, track

KEY_VARIABLE = "CONNECTIONMIND_LLM_KEY"
CALLS_AT_ONCE = 8
BAD_REQUESTS = (400, 422)
"""The statuses by which a server refuses a request for what it holds."""

Messages = list[dict[str, str]]
"""One conversation. Each message has a `role` and a `content`."""


class Chat:
    """A chat model behind an OpenAI-compatible endpoint.

    Its key is read from the environment variable `CONNECTIONMIND_LLM_KEY`. Up to eight requests go
    at once.

    Args:
        url: The endpoint, such as `http://127.0.0.1:8001/v1`. It may have a query string.
        model: The model's name at that endpoint.
        timeout: The seconds for which one try of a request may be silent.
        retries: How often a request is tried again after a failure that may pass.
        parameters: More fields for every request, such as `temperature`. No other sampling
            parameter is sent, since reasoning models refuse them.

    Raises:
        OptionError: `url` begins with neither `http://` nor `https://`.
    """

    def __init__(
        self,
        url: str,
        model: str,
        timeout: float = 300,
        retries: int = 5,
        parameters: Mapping[str, object] | None = None,
    ) -> None:
        self.url = url
        self.model = model
        self._parameters = dict(parameters or {})
        self._endpoint = Endpoint(url, KEY_VARIABLE, timeout, retries)
        self._takes_json_mode = True

    def answers(self, conversations: Sequence[Messages]) -> list[str]:
        """Get the model's next message in each of some conversations.

        Args:
            conversations: For each, its messages so far, as mappings with a `role` and a `content`.

        Returns:
            The text of each answer, in order. One that was cut off at the server's limit of tokens
                is empty.

        Raises:
            EndpointError: The endpoint failed, refused a request or took too long.
        """
        return self._side_by_side(self._answer, conversations)

    def replies(
        self, instruction: str, shown: Sequence[tuple[object, object]], questions: Sequence[object]
    ) -> list[str]:
        """Ask many questions under one instruction, in JSON mode if the server has it.

        Questions and worked replies are sent as JSON, so that users' text stays data. Replies cost
        money, so each is kept on disk until all have come, and a rerun asks only for the rest.

        Args:
            instruction: The system message.
            shown: Worked pairs of a question and its reply, which go before every question.
            questions: The questions. Equal ones are asked once.

        Returns:
            The text of each reply, in order. It is empty if the server cut it off, or refused the
                question for what it holds.

        Raises:
            EndpointError: The server refused every question for what it holds.
            ModelError: The endpoint failed in another way. The message says where the replies so
                far are kept.
        """
        opening = [{"role": "system", "content": instruction}]
        for question, reply in shown:
            opening.append(_json_message("user", question))
            opening.append(_json_message("assistant", reply))
        conversations = [[*opening, _json_message("user", question)] for question in questions]

        distinct = {self._digest(messages): messages for messages in conversations}
        cache = Path(platformdirs.user_cache_dir("connectionmind"))
        folder = cache / f"replies-{self._digest(conversations)}"
        replies = self._resumable_replies(list(distinct.values()), folder)
        by_digest = dict(zip(distinct, replies, strict=True))
        return [by_digest[self._digest(messages)] for messages in conversations]

    def _resumable_replies(self, conversations: Sequence[Messages], folder: Path) -> list[str]:
        """Each reply is kept in the folder as it comes. The folder goes once all have come."""
        folder.mkdir(0o700, parents=True, exist_ok=True)
        refusals: list[EndpointError] = []

        def reply_to(messages: Messages) -> str:
            path = folder / self._digest(messages)
            if not path.exists():
                try:
                    reply = self._answer_in_json(messages)
                except EndpointError as error:
                    if error.status not in BAD_REQUESTS:
                        raise
                    refusals.append(error)
                    return ""
                path.write_text(json.dumps(reply))
            return json.loads(path.read_text())

        try:
            replies = self._side_by_side(reply_to, conversations)
        except EndpointError as error:
            kept = len(list(folder.iterdir()))
            raise ModelError(
                f"{error}. {kept:,} replies of {self.model} are kept in {folder} for a rerun"
            ) from error
        shutil.rmtree(folder)

        if refusals and len(refusals) == len(conversations):
            raise refusals[0]
        if refusals:
            log.warning("%d questions have no reply: %s", len(refusals), refusals[0])
        return replies

    def _side_by_side(
        self, ask: Callable[[Messages], str], conversations: Sequence[Messages]
    ) -> list[str]:
        # A new thread does not inherit the caller's deadline.
        deadline = awaited_until.get()
        pool = ThreadPoolExecutor(
            CALLS_AT_ONCE, initializer=awaited_until.set, initargs=(deadline,)
        )
        with pool:
            replies = pool.map(ask, conversations)
            return list(track(replies, f"replies from {self.model}", len(conversations)))

    def _answer_in_json(self, messages: Messages) -> str:
        """In JSON mode, until the server turns out to lack it.

        Servers word a refusal of that mode in many ways, so only a try without it tells whether the
        mode or the question was refused.
        """
        if self._takes_json_mode:
            try:
                return self._answer(messages, response_format={"type": "json_object"})
            except EndpointError as error:
                if error.status not in BAD_REQUESTS:
                    raise
        reply = self._answer(messages)
        self._takes_json_mode = False
        return reply

    def _answer(self, messages: Messages, **fields: object) -> str:
        body = {"model": self.model, "messages": messages, **fields, **self._parameters}
        with self._endpoint.choices("/chat/completions", body) as choices:
            choice, *_ = choices
            if choice.get("finish_reason") == "length":
                # It may be half an action, or a thought whose opening tag was in the prompt.
                return ""
            return text_of(choice["message"].get("content"))

    def _digest(self, asked: object) -> str:
        request = json.dumps([self.url, self.model, self._parameters, asked])
        return hashlib.sha256(request.encode()).hexdigest()[:24]


def _json_message(role: str, content: object) -> dict[str, str]:
    return {"role": role, "content": json.dumps(content, ensure_ascii=False)}

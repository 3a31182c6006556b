"""A policy that reads each turn as text and writes its action."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from connectionmind.exploration import Turn, Walk
from connectionmind.policies.llm.actions import parse
from connectionmind.policies.llm.chat import Chat, Messages
from connectionmind.policies.llm.prompt import INSTRUCTION, Question, question
from connectionmind.policies.protocol import Actor, Policy, Rule, choose

if TYPE_CHECKING:
    from connectionmind.policies.learning import Draws


class AgentReply(NamedTuple):
    """What a language model wrote in one turn."""

    text: str
    """The reply, which should hold an action."""
    draws: Draws | None = None
    """The tokens of the prompt and of the reply, if the model can learn from them."""


class Agent(Actor):
    """A policy that is shown each turn as text, and writes its action. A subclass gives `write`.

    If an action is malformed or names what is not there, the walk's `turns` record the fault, and
    the model that orders the items chooses the lists instead.
    """

    titles = True
    """Whether its questions may hold the text of items, tags and entities."""
    last_turn = True
    """Whether it is asked once more when nothing is left to read, so that it can offer items."""

    @abstractmethod
    def write(
        self, questions: Sequence[Question], random: np.random.Generator | None
    ) -> list[AgentReply]:
        """Reply to one turn of each of some walks.

        Args:
            questions: The turns, as text.
            random: If it is given, replies are sampled. Otherwise the likeliest are written.

        Returns:
            A reply for each question, in order.
        """

    def question(self, walk: Walk) -> Question:
        """Put a walk's next turn into words.

        Args:
            walk: The walk.

        Returns:
            The text, and what each name in it stands for.
        """
        return question(walk, self.titles)

    def play(self, walks: Sequence[Walk], random: np.random.Generator | None = None) -> None:
        """Take the walks to their end side by side, with one call of `write` for each turn.

        Args:
            walks: The walks, which are changed in place.
            random: If it is given, replies are sampled. Otherwise the likeliest are written.
        """
        unfinished = [walk for walk in walks if not walk.is_over]
        while unfinished:
            questions = [self.question(walk) for walk in unfinished]
            replies = self.write(questions, random)
            going_on = []
            for walk, asked, reply in zip(unfinished, questions, replies, strict=True):
                has_another_turn = self._act(walk, asked, reply)
                if has_another_turn:
                    going_on.append(walk)
            unfinished = going_on

    def _act(self, walk: Walk, asked: Question, reply: AgentReply) -> bool:
        """Do what the reply says. Returns whether the walk has another turn."""
        action = parse(reply.text, asked, walk.allowed)
        prompt = f"{INSTRUCTION}\n\n{asked.text}"
        walk.turns.append(Turn(prompt, reply.text, action.fault, reply.draws))

        lists = np.array(action.lists, np.int64)
        if not walk.is_over:
            if action.fault:
                logits = _fallback_policy(walk).logits([walk])[0]
                lists = choose(logits, walk.allowed)
            walk.step(lists)
        walk.put_forward = np.array(action.offered, np.int64)

        if not len(lists):
            return False
        return self.last_turn or not walk.is_over


def _fallback_policy(walk: Walk) -> Policy:
    """The student or the graph language model, whichever ranks; or the rule, if neither does."""
    ranker = walk.environment.ranker
    return cast(Policy, ranker) if hasattr(ranker, "logits") else Rule()


class ChatAgent(Agent):
    """Any chat model as the policy, with no training of its own.

    Args:
        chat: The model, and the endpoint at which it is served.
        titles: Whether the text of items, tags and entities may be sent to it.
    """

    def __init__(self, chat: Chat, titles: bool = True) -> None:
        self.chat = chat
        self.titles = titles

    def write(
        self, questions: Sequence[Question], random: np.random.Generator | None
    ) -> list[AgentReply]:
        """Ask the chat model each question, in a conversation of its own.

        Args:
            questions: The turns, as text.
            random: It is not used, since the endpoint samples as it likes.

        Returns:
            A reply for each question, in order.

        Raises:
            EndpointError: The endpoint failed, refused a request or took too long.
        """
        answers = self.chat.answers([conversation(asked) for asked in questions])
        return [AgentReply(text) for text in answers]


def conversation(asked: Question) -> Messages:
    return [{"role": "system", "content": INSTRUCTION}, {"role": "user", "content": asked.text}]

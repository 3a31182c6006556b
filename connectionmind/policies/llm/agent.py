"""A policy that reads each turn as text and writes its action."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from connectionmind.exploration import Turn, Walk
from connectionmind.policies.llm.actions import parse
from connectionmind.policies.llm.chat import Chat
from connectionmind.policies.llm.prompt import INSTRUCTION, Question, question
from connectionmind.policies.protocol import Actor, Rule, choose


class Reply(NamedTuple):
    text: str
    draws: Any = None
    """The very tokens, where the model is one that can learn from them."""


class Agent(Actor):
    titles = True
    last_turn = True
    """Whether it is asked once more when nothing is left to read, and may then put items forward."""

    @abstractmethod
    def write(
        self, questions: Sequence[Question], random: np.random.Generator | None
    ) -> list[Reply]:
        """The likeliest replies, or with `random` drawn ones."""

    def question(self, walk: Walk) -> Question:
        return question(walk, self.titles)

    def play(self, walks: Sequence[Walk], random: np.random.Generator | None = None) -> None:
        going = [walk for walk in walks if not walk.is_over]
        while going:
            questions = list(map(self.question, going))
            turns = zip(going, questions, self.write(questions, random), strict=True)
            going = [walk for walk, asked, reply in turns if self._act(walk, asked, reply)]

    def _act(self, walk: Walk, asked: Question, reply: Reply) -> bool:
        """Returns whether the walk has another turn."""
        action = parse(reply.text, asked, walk.allowed)
        walk.turns.append(
            Turn(f"{INSTRUCTION}\n\n{asked.text}", reply.text, action.fault, reply.draws)
        )
        lines = np.array(action.lines, np.int64)
        if not walk.is_over:
            lines = (
                choose(_stand_in(walk).logits([walk])[0], walk.allowed) if action.fault else lines
            )
            walk.step(lines)
        walk.put_forward = np.array(action.offered, np.int64)
        return bool(len(lines)) and (self.last_turn or not walk.is_over)


def _stand_in(walk: Walk) -> Any:
    """The student or the graph language model, whichever ranks; and until there is one, the rule."""
    ranker = walk.environment.ranker
    return ranker if hasattr(ranker, "logits") else Rule()


class ChatAgent(Agent):
    """Any chat model, with no training of its own."""

    def __init__(self, chat: Chat, titles: bool = True) -> None:
        self.chat, self.titles = chat, titles

    def write(
        self, questions: Sequence[Question], random: np.random.Generator | None
    ) -> list[Reply]:
        return list(map(Reply, self.chat.answers([conversation(asked) for asked in questions])))


def conversation(asked: Question) -> list[dict[str, str]]:
    return [{"role": "system", "content": INSTRUCTION}, {"role": "user", "content": asked.text}]

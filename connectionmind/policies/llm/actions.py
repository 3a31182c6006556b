"""What a model may write in a turn: `read A1 C2`, `offer D B` or `stop`."""

import re
from collections.abc import Collection
from typing import NamedTuple

from connectionmind.policies.llm.prompt import Question
from connectionmind.policies.llm.replies import without_thoughts

MOST_OFFERED = 3
# A chat model may think aloud first, and wrap its line in Markdown.
ACTION_LINE = re.compile(r"^[\s`*]*(read|offer|stop)\b:?([A-Z0-9, ]*)[.`*\s]*$", re.I | re.M)


class Action(NamedTuple):
    lists: tuple[int, ...] = ()
    """The places in the frontier of the lists to read. With none the walk ends."""
    offered: tuple[int, ...] = ()
    """The places of the candidates to put first."""
    fault: str | None = None
    """What was wrong with the reply, if anything."""


NO_ACTION = Action(fault="it is no action")


def parse(reply: str, asked: Question, allowed: int) -> Action:
    """The reply's last action.

    A name that is repeated counts once. Names beyond the allowance are dropped.
    """
    matches = ACTION_LINE.findall(without_thoughts(reply))
    if not matches:
        return NO_ACTION
    verb, arguments = matches[-1]
    verb = verb.lower()
    words = arguments.upper().replace(",", " ").split()
    names = list(dict.fromkeys(words))

    if verb == "stop":
        return NO_ACTION if names else Action()
    if not names:
        return NO_ACTION

    known = asked.lists if verb == "read" else asked.leading
    unknown = [name for name in names if name not in known]
    if unknown:
        noun = "list" if verb == "read" else "leading item"
        return Action(fault=f"there is no {noun} {unknown[0]}")

    places = tuple(known[name] for name in names)
    if verb == "read":
        return Action(lists=places[:allowed])
    return Action(offered=places[:MOST_OFFERED])


def written(asked: Question, lists: Collection[int] = (), offered: Collection[int] = ()) -> str:
    """The inverse of `parse`, with the names in the order of the question."""
    if lists:
        names = [name for name, place in asked.lists.items() if place in lists]
        return " ".join(["read", *names])
    names = [name for name, place in asked.leading.items() if place in offered]
    if names:
        return " ".join(["offer", *names[:MOST_OFFERED]])
    return "stop"

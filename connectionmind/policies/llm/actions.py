"""What a model may write in a turn: `read A1 C2`, `offer D B` or `stop`."""

import re
from collections.abc import Collection
from typing import NamedTuple

from connectionmind.policies.llm.prompt import Question
from connectionmind.policies.llm.replies import without_thoughts

MOST_OFFERED = 3
# A chat model may think aloud first, and wrap its line in Markdown.
ACTION = re.compile(r"^[\s`*]*(read|offer|stop)\b:?([A-Z0-9, ]*)[.`*\s]*$", re.I | re.M)


class Action(NamedTuple):
    lines: tuple[int, ...] = ()
    """Of the frontier, to read. With none the walk ends."""
    offered: tuple[int, ...] = ()
    """The places of the candidates to put first."""
    fault: str | None = None


def parse(reply: str, asked: Question, allowed: int) -> Action:
    """The reply's last action. What it names twice counts once, and what it names beyond the allowance not at all."""
    found = ACTION.findall(without_thoughts(reply))
    verb, named = found[-1] if found else ("", "")
    verb, names = verb.lower(), list(dict.fromkeys(named.upper().replace(",", " ").split()))
    if not verb or (verb == "stop") == bool(names):
        return Action(fault="it is no action")
    known = asked.lists if verb == "read" else asked.leading
    if unknown := [name for name in names if name not in known]:
        return Action(
            fault=f"there is no {'list' if verb == 'read' else 'leading item'} {unknown[0]}"
        )
    numbers = tuple(known[name] for name in names)
    return (
        Action(lines=numbers[:allowed])
        if verb == "read"
        else Action(offered=numbers[:MOST_OFFERED])
    )


def written(asked: Question, lines: Collection[int] = (), offered: Collection[int] = ()) -> str:
    """The inverse of `parse`, in the order of the question."""
    if lines:
        return " ".join(["read", *(name for name, line in asked.lists.items() if line in lines)])
    names = [name for name, place in asked.leading.items() if place in offered][:MOST_OFFERED]
    return " ".join(["offer", *names]) if names else "stop"

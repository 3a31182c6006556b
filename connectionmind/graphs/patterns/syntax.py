"""From a pattern's text to its parts.

friend > interacted at least 2 and tag:rock > tagged and not interacted
"""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from connectionmind.errors import OptionError

MOST_HOPS = 5
MOST_PARTS = 4
GIVEN_TAG = "gave_tag="
EXAMPLE = "friend > interacted and not interacted"
QUOTED = '"[^"]*"|“[^”]*”'
AND = r"\s+and\s+"
NOT = re.compile(r"not\s+", re.IGNORECASE)
AT_LEAST = re.compile(r"\s+at\s+least\s+(\d{1,9})$", re.IGNORECASE)


class Part(NamedTuple):
    text: str
    steps: tuple[str, ...]
    origin: str | None = None
    """The node that it begins at, if that is not the pattern's start."""
    is_negated: bool = False
    least: int = 1
    """How many of its paths must lead to a node."""


def parse_pattern(pattern: str | Sequence[str], relations: Collection[str]) -> list[Part]:
    """A sequence is the steps of a single part."""
    if isinstance(pattern, str):
        parts = [_part(text, relations) for text in _texts_of_parts(pattern.strip(), relations)]
    else:
        parts = [Part(" > ".join(pattern), tuple(step.strip() for step in pattern))]
    if len(parts) > MOST_PARTS:
        raise OptionError(f'a pattern has at most {MOST_PARTS} parts joined by "and"')
    for part in parts:
        if not all(part.steps) or len(part.steps) > MOST_HOPS or not (part.steps or part.origin):
            raise OptionError(
                f'each part of a pattern is 1 to {MOST_HOPS} relations, as in "{EXAMPLE}"'
            )
        for node in (step for step in part.steps if _is_node(step, relations)):
            raise OptionError(
                f"{node!r} is a node, which can only begin a part; to keep what is linked to it, add "
                f'"and {node} > RELATION"'
            )
    return parts


def unquoted(text: str) -> str:
    text = text.strip()
    is_quoted = len(text) > 1 and (text[0], text[-1]) in (('"', '"'), ("'", "'"), ("“", "”"))
    return text[1:-1] if is_quoted else text


def node_named(text: str) -> str:
    """From tag:"hard rock", or "tag:hard rock"."""
    node_type, colon, own_id = unquoted(text).partition(":")
    return node_type + colon + unquoted(own_id)


def _texts_of_parts(pattern: str, relations: Collection[str]) -> list[str]:
    """The "and" of `gave_tag=drum and bass` joins no parts, since no part begins with "bass"."""
    first, *rest = _split(pattern, AND)
    texts = [first]
    for text in rest:
        last_step = NOT.sub("", _split(texts[-1], ">")[-1].strip(), 1)
        next_step = AT_LEAST.sub("", _split(text, ">")[0].strip())
        ends_in_a_name = last_step.startswith(GIVEN_TAG) or _is_node(last_step, relations)
        begins_a_part = (
            NOT.match(next_step)
            or next_step.removeprefix("~") in relations
            or next_step.startswith(GIVEN_TAG)
            or _is_node(next_step, relations)
        )
        if ends_in_a_name and not begins_a_part:
            texts[-1] += f" and {text}"
        else:
            texts.append(text)
    return texts


def _part(text: str, relations: Collection[str]) -> Part:
    negation = NOT.match(text)
    count = AT_LEAST.search(text)
    path = text[negation.end() if negation else 0 : count.start() if count else None]
    steps = [step.strip() for step in _split(path, ">")]
    origin = node_named(steps.pop(0)) if _is_node(steps[0], relations) else None
    least = int(count[1]) if count else 1
    if least < 1:
        raise OptionError(f"{text!r}: the count must be at least 1")
    return Part(text, tuple(steps), origin, bool(negation), least)


def _is_node(step: str, relations: Collection[str]) -> bool:
    return (
        ":" in step and step.removeprefix("~") not in relations and not step.startswith(GIVEN_TAG)
    )


def _split(text: str, separator: str) -> list[str]:
    """But not within quotes."""
    pieces = []
    start = 0
    for found in re.finditer(f"{QUOTED}|({separator})", text, re.IGNORECASE):
        if found[1]:
            pieces.append(text[start : found.start()])
            start = found.end()
    return [*pieces, text[start:]]

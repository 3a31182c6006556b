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
QUOTE_PAIRS = (('"', '"'), ("'", "'"), ("“", "”"))
QUOTED = '"[^"]*"|“[^”]*”'
AND = r"\s+and\s+"
NOT = re.compile(r"not\s+", re.IGNORECASE)
AT_LEAST = re.compile(r"\s+at\s+least\s+(\d{1,9})$", re.IGNORECASE)


class Part(NamedTuple):
    """What lies between two "and"s of a pattern."""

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
        _check_steps(part, relations)
    return parts


def _check_steps(part: Part, relations: Collection[str]) -> None:
    is_empty = not part.steps and not part.origin
    if is_empty or "" in part.steps or len(part.steps) > MOST_HOPS:
        raise OptionError(
            f'each part of a pattern is 1 to {MOST_HOPS} relations, as in "{EXAMPLE}"'
        )
    for step in part.steps:
        if _is_node(step, relations):
            raise OptionError(
                f"{step!r} is a node, which can only begin a part; "
                f'to keep what is linked to it, add "and {step} > RELATION"'
            )


def unquoted(text: str) -> str:
    text = text.strip()
    is_quoted = len(text) > 1 and (text[0], text[-1]) in QUOTE_PAIRS
    return text[1:-1] if is_quoted else text


def node_named(text: str) -> str:
    """A node's name without its quotes, which may be as in tag:"hard rock" or "tag:hard rock"."""
    node_type, colon, own_id = unquoted(text).partition(":")
    return node_type + colon + unquoted(own_id)


def _texts_of_parts(pattern: str, relations: Collection[str]) -> list[str]:
    """Splits at each "and", except within a name.

    The "and" of `gave_tag=drum and bass` joins no parts, since no part begins with "bass".
    """
    first, *rest = _split(pattern, AND)
    texts = [first]
    for text in rest:
        before_the_and = _split(texts[-1], ">")[-1].strip()
        after_the_and = _split(text, ">")[0].strip()
        last_step = NOT.sub("", before_the_and, count=1)
        next_step = AT_LEAST.sub("", after_the_and)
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
    start = negation.end() if negation else 0
    end = count.start() if count else len(text)
    path = text[start:end]
    steps = [step.strip() for step in _split(path, ">")]
    origin = node_named(steps.pop(0)) if _is_node(steps[0], relations) else None
    least = int(count[1]) if count else 1
    if least < 1:
        raise OptionError(f"{text!r}: the count must be at least 1")
    return Part(text, tuple(steps), origin, bool(negation), least)


def _is_node(step: str, relations: Collection[str]) -> bool:
    is_relation = step.removeprefix("~") in relations or step.startswith(GIVEN_TAG)
    return ":" in step and not is_relation


def _split(text: str, separator: str) -> list[str]:
    """Splits at a regular expression, except within quotes."""
    pieces = []
    start = 0
    for found in re.finditer(f"{QUOTED}|({separator})", text, re.IGNORECASE):
        if found[1]:
            pieces.append(text[start : found.start()])
            start = found.end()
    return [*pieces, text[start:]]

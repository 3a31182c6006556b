"""A rationale and a plan as words, and back.

    <THOUGHT> <CONTEXT:a> <CONTEXT:b> <CONTEXT:c> <STRATEGY> first ... </STRATEGY> <STEP> ... </STEP> </THOUGHT>
    <1> visit Bar night here <2> ... <END>

Here the first block is compressed and the others are still written.
"""

from collections.abc import Sequence
from itertools import groupby

from connectionmind.tasks.plans.library import MOST_STEPS, Calls, ToolLibrary
from connectionmind.tasks.plans.rationales import Rationale

ANSWER, END, OPEN, CLOSE = "<ANSWER>", "<END>", "<THOUGHT>", "</THOUGHT>"
NUMBERS = [f"<{number}>" for number in range(1, MOST_STEPS + 1)]
BLOCKS = ["CONTEXT", "STRATEGY", *(f"STEP{number}" for number in range(1, MOST_STEPS + 1))]
LATENT = [[f"<{block}:{letter}>" for letter in "abc"] for block in BLOCKS]
TAGS = [(f"<{name}>", f"</{name}>") for name in ("CONTEXT", "STRATEGY", "STEP")]
MARKERS = [
    ANSWER,
    END,
    OPEN,
    CLOSE,
    *NUMBERS,
    *(marker for group in (*LATENT, *TAGS) for marker in group),
]


def plain(text: str) -> str:
    """Users' text as a word: it can be no marker, and cannot end early."""
    return (
        " ".join(
            text.replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}")
            .replace(";", ",")
            .split()
        )
        or "-"
    )


def thought_words(rationale: Rationale, compressed: int) -> list[str]:
    """The leading `compressed` blocks, tags included, give way to their three reserved tokens."""
    words = [OPEN]
    for number, block in enumerate(rationale):
        opening, closing = TAGS[min(number, len(TAGS) - 1)]
        words += LATENT[number] if number < compressed else [opening, *map(plain, block), closing]
    return [*words, CLOSE]


def latent_words(steps: int) -> list[str]:
    return thought_words([[]] * (2 + steps), 2 + steps)


def plan_words(plan: Calls, library: ToolLibrary) -> list[str]:
    words = []
    for number, call in zip(NUMBERS, plan, strict=False):
        name = call[library.tool_key]
        words += [
            number,
            plain(name),
            *(plain(call[key]) for key in library.tools[name].parameters),
        ]
    return [*words, END]


def parse_plan(words: Sequence[str], library: ToolLibrary) -> Calls | None:
    """The calls after the thought, valid or not; None unless they are numbered in order and end."""
    words = words[words.index(CLOSE) + 1 :] if CLOSE in words else words
    runs = [list(run) for _, run in groupby(words, MARKERS.__contains__)]
    if (
        runs[::2] != [[marker] for marker in [*NUMBERS[: len(runs) // 2], END]]
        or len(runs) % 2 == 0
    ):
        return None
    names, plan = {plain(name): name for name in library.tools}, []
    for word, *values in runs[1::2]:
        call = {library.tool_key: names.get(word, word)}
        parameters = list(library.tools[names[word]].parameters.items()) if word in names else []
        for place, value in enumerate(values):
            key, allowed = (
                parameters[place] if place < len(parameters) else (f"parameter {place + 1}", [])
            )
            call[key] = next((each for each in allowed if plain(each) == value), value)
        plan.append(call)
    return plan


def is_latent_valid(words: Sequence[str]) -> bool:
    """One thought, holding each reserved token once and in order, no tag or word, and a step for each call."""
    steps = sum(word in NUMBERS for word in words)
    thought = latent_words(min(steps, MOST_STEPS))
    after = [word for word in words[len(thought) :] if word in MARKERS]
    return steps > 0 and list(words[: len(thought)]) == thought and after == [*NUMBERS[:steps], END]

"""A rationale and a plan as words, and back.

    <THOUGHT>
    <CONTEXT:a> <CONTEXT:b> <CONTEXT:c> <STRATEGY> first ... </STRATEGY> <STEP> ... </STEP>
    </THOUGHT>
    <1> visit Bar night here <2> ... <END>

Here the first block is compressed and the others are still written. The words in angle brackets
are the markers.
"""

from collections.abc import Sequence
from itertools import chain, groupby

from connectionmind.tasks.plans.library import MOST_STEPS, Call, Calls, ToolLibrary
from connectionmind.tasks.plans.rationales import Rationale

ANSWER = "<ANSWER>"
"""It ends a prompt."""
END = "<END>"
OPEN_THOUGHT = "<THOUGHT>"
CLOSE_THOUGHT = "</THOUGHT>"
STEP_NUMBERS = [f"<{number}>" for number in range(1, MOST_STEPS + 1)]
BLOCK_NAMES = ["CONTEXT", "STRATEGY", *(f"STEP{number}" for number in range(1, MOST_STEPS + 1))]
LATENT_TOKENS = [[f"<{name}:a>", f"<{name}:b>", f"<{name}:c>"] for name in BLOCK_NAMES]
"""For each block, the three reserved tokens that stand for it once it is compressed."""
BLOCK_TAGS = [(f"<{name}>", f"</{name}>") for name in ("CONTEXT", "STRATEGY", "STEP")]
"""They enclose a block while it is written. Every step has the last pair."""
MARKERS = [
    ANSWER,
    END,
    OPEN_THOUGHT,
    CLOSE_THOUGHT,
    *STEP_NUMBERS,
    *chain.from_iterable(LATENT_TOKENS),
    *chain.from_iterable(BLOCK_TAGS),
]


def plain(text: str) -> str:
    """Users' text as one word, which cannot pass for a marker or hold a word-ending semicolon."""
    text = text.replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}")
    text = text.replace(";", ",")
    return " ".join(text.split()) or "-"


def thought_words(rationale: Rationale, compressed: int) -> list[str]:
    """The leading `compressed` blocks, tags included, give way to their three reserved tokens."""
    words = [OPEN_THOUGHT]
    for number, block in enumerate(rationale):
        if number < compressed:
            words += LATENT_TOKENS[number]
        else:
            opening, closing = BLOCK_TAGS[min(number, len(BLOCK_TAGS) - 1)]
            words += [opening, *map(plain, block), closing]
    words.append(CLOSE_THOUGHT)
    return words


def latent_words(steps: int) -> list[str]:
    """The wholly compressed thought before a plan of so many steps."""
    blocks = 2 + steps  # the context and the strategy come first
    return thought_words([[]] * blocks, compressed=blocks)


def plan_words(plan: Calls, library: ToolLibrary) -> list[str]:
    words = []
    for number, call in zip(STEP_NUMBERS, plan, strict=False):
        name = call[library.tool_key]
        values = [plain(call[parameter]) for parameter in library.tools[name].parameters]
        words += [number, plain(name), *values]
    words.append(END)
    return words


def parse_plan(words: Sequence[str], library: ToolLibrary) -> Calls | None:
    """The calls after the thought, valid or not; None unless they are numbered in order and end."""
    if CLOSE_THOUGHT in words:
        words = words[words.index(CLOSE_THOUGHT) + 1 :]

    # Markers and other words must take turns: <1>, a call, <2>, a call, and at last <END>.
    runs = [list(run) for _, run in groupby(words, lambda word: word in MARKERS)]
    marker_runs = runs[::2]
    call_runs = runs[1::2]
    expected = [[marker] for marker in [*STEP_NUMBERS[: len(call_runs)], END]]
    ends_with_a_marker = len(marker_runs) > len(call_runs)
    if marker_runs != expected or not ends_with_a_marker:
        return None
    return [_parse_call(run, library) for run in call_runs]


def _parse_call(words: Sequence[str], library: ToolLibrary) -> Call:
    """A word that the library does not know is kept, so that the rule filter can name it."""
    tool_word, *value_words = words
    name_of_word = {plain(name): name for name in library.tools}
    if tool_word in name_of_word:
        name = name_of_word[tool_word]
        parameters = list(library.tools[name].parameters.items())
    else:
        name = tool_word
        parameters = []

    call = {library.tool_key: name}
    for place, word in enumerate(value_words):
        if place < len(parameters):
            parameter, allowed = parameters[place]
            call[parameter] = next((value for value in allowed if plain(value) == word), word)
        else:
            call[f"parameter {place + 1}"] = word
    return call


def is_latent_valid(words: Sequence[str]) -> bool:
    """Whether one wholly compressed thought, with a block for each call, comes before the plan."""
    steps = sum(word in STEP_NUMBERS for word in words)
    thought = latent_words(min(steps, MOST_STEPS))
    opens_with_thought = list(words[: len(thought)]) == thought
    later_markers = [word for word in words[len(thought) :] if word in MARKERS]
    return steps > 0 and opens_with_thought and later_markers == [*STEP_NUMBERS[:steps], END]

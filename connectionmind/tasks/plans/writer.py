"""A language model that writes plans, and the guard that mends them."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

from transformers import PreTrainedModel

from connectionmind.errors import OptionError
from connectionmind.policies.llm.engines import Engine, TorchEngine
from connectionmind.tasks.plans.decoding import typical
from connectionmind.tasks.plans.examples import Context, PlanExample
from connectionmind.tasks.plans.language import Language
from connectionmind.tasks.plans.library import Call, Calls, ToolLibrary
from connectionmind.tasks.plans.rules import fault_in, repaired
from connectionmind.tasks.plans.wording import STEP_NUMBERS, parse_plan, plan_words
from connectionmind.training.plan_settings import Reasoning

EXAMPLES_CHECKED = 32
CONTINUATIONS_DRAWN = 24


class Plan(NamedTuple):
    """A plan that has passed the rule filter."""

    calls: Calls
    """The calls in order. Each is a dictionary with the tool's name under the library's `tool_key`,
    and a value for each of that tool's parameters."""
    repair: str | None
    """What was wrong with the model's own plan, or `None` if it did not have to be mended."""


@dataclass
class PlanWriter:
    """What training makes and evaluation scores. `Planner` adds the public calls to it."""

    model: PreTrainedModel | None
    """The language model, or `None` if vLLM holds the weights."""
    language: Language
    """The way in which contexts and words become the model's tokens."""
    library: ToolLibrary
    """The tool library, with its empty lists of values filled from the training examples."""
    reasoning: Reasoning
    """What the model writes before a plan: reserved tokens, a rationale in words, or nothing."""
    most_tokens: int
    """An answer is cut off after this many tokens."""
    common_calls: list[Call]
    """The training plans' calls, commonest first, from which the guard tops a plan up."""
    report: dict[str, Any] = field(default_factory=dict)
    """Facts about the training, such as the examples that were dropped and whether it `learned`."""
    engine: Engine | None = None
    """The vLLM back end that runs the model, or `None` if transformers does."""
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def check_learning(self, examples: Sequence[PlanExample]) -> None:
        """Reports as `learned` whether at least half of its plans are valid without the guard."""
        contexts = [example.context for example in examples[:EXAMPLES_CHECKED]]
        written = self.write(contexts)
        valid = len(self._valid_plans(written))
        self.report["valid"] = valid / max(len(written), 1)
        self.report["learned"] = 2 * valid >= len(written)

    def write(self, contexts: Sequence[Context]) -> list[list[str]]:
        """The model's likeliest words for each context, thought and plan, before any guard."""
        return [self.language.decode(tokens) for tokens in self._likeliest(contexts)]

    def write_whole(self, contexts: Sequence[Context], preferred: ToolLibrary) -> list[list[str]]:
        """As `write` up to the first step. The rest is the most typical of several drawn plans.

        A plan that `preferred` allows is taken if any was drawn.
        """
        likeliest = self._likeliest(contexts)
        return [
            self._whole_plan_words(context, tokens, preferred)
            for context, tokens in zip(contexts, likeliest, strict=True)
        ]

    def guarded(
        self, words: Sequence[str], library: ToolLibrary, habits: Sequence[Call] = ()
    ) -> Plan:
        """The plan in the words, mended if `library` does not allow it.

        `habits` are the calls with which to top a plan up, before everybody's commonest.
        """
        calls = parse_plan(words, self.library)
        fault = fault_in(calls, library)
        if not fault:
            return Plan(calls or [], None)

        cause = f"{fault.level}: {fault.cause}"
        spare_calls = [*habits, *self.common_calls]
        lenient = library.model_copy(update={"fewest_steps": 1})
        has_a_usable_call = repaired(calls, lenient, []) is not None
        if has_a_usable_call:
            mended = repaired(calls, library, spare_calls)
            if mended is not None:
                return Plan(mended, cause)

        replacement = repaired([], library, spare_calls)
        if replacement is None:
            raise OptionError("no valid plan can be made for this request")
        source = "the user's habits" if habits else "the commonest steps"
        repair = f"{cause}; nothing of the model's plan could be kept, so these are {source}"
        return Plan(replacement, repair)

    def _whole_plan_words(
        self, context: Context, likeliest: list[int], preferred: ToolLibrary
    ) -> list[str]:
        # The opening is the thought and the first step, without the token that follows them.
        (second_step,) = self.language.encode([STEP_NUMBERS[1]])
        if second_step in likeliest:
            opening = likeliest[: likeliest.index(second_step)]
        else:
            opening = likeliest[:-1]

        plans = self._valid_plans(self._drawn(context, opening))
        if not plans:
            return self.language.decode(likeliest)
        allowed = [plan for plan in plans if not fault_in(plan, preferred)]
        best = typical(allowed or plans, plans, self.library)

        opening_words = self.language.decode(opening)
        thought = list(takewhile(lambda word: word != STEP_NUMBERS[0], opening_words))
        return thought + plan_words(best, self.library)

    def _valid_plans(self, written: Sequence[Sequence[str]]) -> list[Calls]:
        plans = [parse_plan(words, self.library) for words in written]
        return [plan for plan in plans if plan and not fault_in(plan, self.library)]

    def _drawn(self, context: Context, opening: list[int]) -> list[list[str]]:
        """The words of several answers that begin with `opening`."""
        engine = self.engine or TorchEngine(self.model)
        tokens_left = self.most_tokens - len(opening)
        with self._lock:
            prompt = self.language.prompt(context) + opening
            endings = engine.samples(prompt, CONTINUATIONS_DRAWN, tokens_left, self.language.end)
            return [self.language.decode(opening + ending) for ending in endings]

    def _likeliest(self, contexts: Sequence[Context]) -> list[list[int]]:
        engine = self.engine or TorchEngine(self.model)
        with self._lock:
            prompts = [self.language.prompt(context) for context in contexts]
            return engine.complete(prompts, self.most_tokens, self.language.end)

"""A trained planner: a context goes in, and a plan that passed the rule filter comes out."""

from __future__ import annotations

import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from connectionmind.errors import DataError, OptionError
from connectionmind.policies.language_models import load_causal_lm, load_tokenizer
from connectionmind.policies.llm.engines import (
    Engine,
    TorchEngine,
    check_backend,
    open_engine,
    write_probe,
)
from connectionmind.support.folders import PLANNER, open_parts, publish, sweep, write_parts, writing
from connectionmind.tasks.plans.decoding import typical
from connectionmind.tasks.plans.examples import Context, PlanExample, checked_context
from connectionmind.tasks.plans.language import CompactLanguage, Language, TextLanguage
from connectionmind.tasks.plans.library import MOST_STEPS, Call, Calls, ToolLibrary
from connectionmind.tasks.plans.rules import fault_in, repaired
from connectionmind.tasks.plans.wording import NUMBERS, parse_plan, plan_words
from connectionmind.training.plan_settings import PlanSettings, Reasoning
from connectionmind.training.stages import require_learned

FACTS = "planner.json"
LONGEST_SEQUENCE, TIMEOUT_SECONDS, EXAMPLES_CHECKED, DRAWN = 2048, 60, 32, 24


class Plan(NamedTuple):
    calls: Calls
    repair: str | None
    """What was wrong with the model's own plan, if the guard had to mend it."""


@dataclass
class Planner:
    model: Any
    """None where vLLM holds the weights."""
    language: Language
    library: ToolLibrary
    reasoning: Reasoning
    most_tokens: int
    common_calls: list[Call]
    """The training plans' calls, commonest first, from which the guard tops a plan up."""
    report: dict[str, Any] = field(default_factory=dict)
    engine: Engine | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def train(
        cls,
        examples: Sequence[PlanExample],
        tools: ToolLibrary | str | Path,
        *,
        settings: PlanSettings | None = None,
        seed: int = 0,
    ) -> Planner:
        from connectionmind.tasks.plans.training import train_planner

        library = tools if isinstance(tools, ToolLibrary) else ToolLibrary.read(tools)
        return train_planner(examples, library, settings or PlanSettings(), seed)

    def check_learning(self, examples: Sequence[PlanExample]) -> None:
        """Records whether most of its plans for some of its own examples are valid without the guard."""
        written = self.write([example.context for example in examples[:EXAMPLES_CHECKED]])
        valid = sum(
            not fault_in(parse_plan(words, self.library), self.library) for words in written
        )
        self.report |= {"valid": valid / max(len(written), 1), "learned": 2 * valid >= len(written)}

    def plan(self, context: Mapping[str, Any]) -> Plan:
        require_learned("plans", self.report)
        checked = checked_context(context)
        if unknown := checked.keys() - self.language.fields:
            raise DataError(
                f"the planner knows no field {min(unknown)!r}; it reads {', '.join(self.language.fields)}"
            )
        return self.guarded(self.write([checked])[0], self.library)

    def write(self, contexts: Sequence[Context]) -> list[list[str]]:
        """The model's own words, thought and plan, before any guard."""
        return list(map(self.language.decode, self._likeliest(contexts)))

    def write_whole(self, contexts: Sequence[Context], library: ToolLibrary) -> list[list[str]]:
        """The likeliest first step, and then the most typical of several drawn continuations that `library` allows."""
        engine, second, written = (
            self.engine or TorchEngine(self.model),
            self.language.encode([NUMBERS[1]])[0],
            [],
        )
        for context, tokens in zip(contexts, self._likeliest(contexts), strict=True):
            opening = tokens[: tokens.index(second)] if second in tokens else tokens[:-1]
            with self._lock:
                prompt, most = (
                    self.language.prompt(context) + opening,
                    self.most_tokens - len(opening),
                )
                drawn = [
                    self.language.decode(opening + rest)
                    for rest in engine.samples(prompt, DRAWN, most, self.language.end)
                ]
            plans = [
                plan
                for words in drawn
                if (plan := parse_plan(words, self.library)) and not fault_in(plan, self.library)
            ]
            if allowed := [plan for plan in plans if not fault_in(plan, library)] or plans:
                thought = list(
                    takewhile(lambda word: word != NUMBERS[0], self.language.decode(opening))
                )
                written.append(
                    thought + plan_words(typical(allowed, plans, self.library), self.library)
                )
            else:
                written.append(self.language.decode(tokens))
        return written

    def guarded(
        self, words: Sequence[str], library: ToolLibrary, habits: Sequence[Call] = ()
    ) -> Plan:
        """`habits` are the calls with which to top a plan up, before everybody's commonest."""
        calls, usual = parse_plan(words, self.library), [*habits, *self.common_calls]
        if not (fault := fault_in(calls, library)):
            return Plan(calls or [], None)
        cause, lenient = (
            f"{fault.level}: {fault.cause}",
            library.model_copy(update={"fewest_steps": 1}),
        )
        if repaired(calls, lenient, []) and (mended := repaired(calls, library, usual)):
            return Plan(mended, cause)
        if (mended := repaired([], library, usual)) is None:
            raise OptionError("no valid plan can be made for this request")
        instead = "the user's habits" if habits else "the commonest steps"
        return Plan(
            mended, f"{cause}; nothing of the model's plan could be kept, so these are {instead}"
        )

    def _likeliest(self, contexts: Sequence[Context]) -> list[list[int]]:
        engine = self.engine or TorchEngine(self.model)
        with self._lock:
            return engine.complete(
                list(map(self.language.prompt, contexts)), self.most_tokens, self.language.end
            )

    def save(self, folder: str | Path) -> None:
        """As a folder of its own. A planner of check-ins is saved with its Recommender."""
        folder = Path(folder)
        with writing(folder, PLANNER):
            manifest = write_parts(folder, lambda parts: self.write_part(parts / "plans"), PLANNER)
            publish(folder, manifest | {"report": self.report})
        sweep(folder, PLANNER)

    @classmethod
    def load(cls, folder: str | Path, backend: str = "transformers") -> Planner:
        """`backend` is "transformers", "vllm" or the URL of `vllm serve`."""
        stored = open_parts(Path(folder), PLANNER)
        return cls.read_part(stored.checked("plans"), backend)

    def write_part(self, folder: Path) -> None:
        if self.model is None:
            raise OptionError("a planner on a vLLM back end holds no weights to save")
        self.model.save_pretrained(folder)
        self.language.tokenizer.save_pretrained(folder)
        plan = self.language.encode(
            plan_words(self.common_calls[:MOST_STEPS], self.library), to_be_parsed=True
        )
        write_probe(self.model, plan, folder)
        facts = {
            name: getattr(self, name)
            for name in ("reasoning", "most_tokens", "common_calls", "report")
        }
        facts |= {
            "compact": isinstance(self.language, CompactLanguage),
            "fields": self.language.fields,
        }
        (folder / FACTS).write_text(
            json.dumps(facts | {"library": self.library.model_dump()}), encoding="utf-8"
        )

    @classmethod
    def read_part(cls, folder: Path, backend: str = "transformers") -> Planner:
        check_backend(backend)
        facts = json.loads((folder / FACTS).read_text(encoding="utf-8"))
        library = ToolLibrary.model_validate(facts.pop("library"))
        if backend == "transformers":
            (model, tokenizer), engine = load_causal_lm(folder, as_saved=True), None
        else:
            model, tokenizer = None, load_tokenizer(folder)
            engine = open_engine(backend, folder, LONGEST_SEQUENCE, TIMEOUT_SECONDS)
        language = (CompactLanguage if facts.pop("compact") else TextLanguage)(
            tokenizer, facts.pop("fields"), library
        )
        return cls(model, language, library, engine=engine, **facts)

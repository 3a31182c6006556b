"""The public planner: a context goes in, and a plan that passed the rule filter comes out."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from connectionmind.errors import DataError, OptionError
from connectionmind.policies.language_models import load_causal_lm, load_tokenizer
from connectionmind.policies.llm.engines import check_backend, open_engine, write_probe
from connectionmind.support.folders import PLANNER, open_parts, publish, sweep, write_parts, writing
from connectionmind.tasks.plans.examples import PlanExample, checked_context
from connectionmind.tasks.plans.language import CompactLanguage, TextLanguage
from connectionmind.tasks.plans.library import MOST_STEPS, ToolLibrary
from connectionmind.tasks.plans.wording import plan_words
from connectionmind.tasks.plans.writer import Plan, PlanWriter
from connectionmind.training.plan_settings import PlanSettings
from connectionmind.training.stages import require_learned

FACTS_FILE = "planner.json"
VLLM_MOST_TOKENS = 2048
VLLM_TIMEOUT_SECONDS = 60


class Planner(PlanWriter):
    """A language model that turns a context into a plan of calls to your own tools.

    Make one with `Planner.train` or `Planner.load`. To plan a user's day from check-ins, use
    `Recommender.plan` instead.

    Attributes:
        library (ToolLibrary): The tool library, with its empty lists of values filled from the
            training examples.
        reasoning (str): What the model writes before a plan. It is `"latent"` for reserved tokens,
            `"written"` for a rationale in words, or `"none"`.
        report (dict): Facts about the training, such as the number of `examples`, those that were
            `dropped`, the source of the `rationales`, and whether the planner has `learned`.
    """

    @classmethod
    def train(
        cls,
        examples: Sequence[PlanExample],
        tools: ToolLibrary | str | Path,
        *,
        settings: PlanSettings | None = None,
        seed: int = 0,
    ) -> Planner:
        """Train a planner on contexts with their known plans.

        Args:
            examples: The examples to learn from. Those whose plans break the library's rules are
                dropped, and counted in the planner's `report`.
            tools: The tool library, or a path or name that `ToolLibrary.read` takes.
            settings: How to train. The default is a compact model, trained from scratch.
            seed: The seed of the random draws.

        Returns:
            The trained planner. If it has learned nothing, `report["learned"]` is false and `plan`
                refuses every context.

        Raises:
            DataError: The library cannot be read, or fewer than 8 examples are left to learn from.
            ModelError: The pretrained model cannot be loaded, or the teacher's server fails.
            ConnectionMindError: The settings name a pretrained model, and the `llm` extra is not
                installed.
        """
        # Only training needs TRL, which is slow to import.
        from connectionmind.tasks.plans.training import train_planner

        library = tools if isinstance(tools, ToolLibrary) else ToolLibrary.read(tools)
        writer = train_planner(examples, library, settings or PlanSettings(), seed)
        return cls.from_writer(writer)

    def plan(self, context: Mapping[str, object]) -> Plan:
        """Make a plan for one context.

        If the model's own plan breaks the library's rules, its usable calls are kept and topped up
        with the commonest ones that fit.

        Args:
            context: Facts by the names that the training examples used. Each is text, a number, a
                boolean, a list of those, or `None`. A name may be left out.

        Returns:
            The calls, which keep the library's rules, and what had to be repaired.

        Raises:
            NotTrainedError: The planner learned nothing in its training.
            DataError: The context has a name that the planner does not know, or a value of another
                type.
            OptionError: The model's plan is not valid, and no valid one can be made in its place.
            ModelError: The vLLM server fails, or holds other weights than the planner's.
        """
        require_learned("plans", self.report)
        checked = checked_context(context)
        unknown = checked.keys() - self.language.fields
        if unknown:
            raise DataError(
                f"the planner knows no field {min(unknown)!r}; "
                f"it reads {', '.join(self.language.fields)}"
            )
        (words,) = self.write([checked])
        return self.guarded(words, self.library)

    def save(self, folder: str | Path) -> None:
        """Save the planner as a folder of its own.

        A planner of check-ins needs no such call, because it is saved with its `Recommender`.

        Args:
            folder: A new or empty folder, or one with an earlier planner, which is replaced.

        Raises:
            ModelError: The folder holds something other than a planner, or cannot be written.
            OptionError: The planner was loaded on a vLLM back end, and so holds no weights.
        """
        folder = Path(folder)
        with writing(folder, PLANNER):
            manifest = write_parts(folder, lambda parts: self.write_part(parts / "plans"), PLANNER)
            publish(folder, manifest | {"report": self.report})
        sweep(folder, PLANNER)

    @classmethod
    def load(cls, folder: str | Path, backend: str = "transformers") -> Planner:
        """Load a saved planner.

        Args:
            folder: A folder that `save` or `connectionmind train-planner` wrote.
            backend: What runs the model. It is `"transformers"`, `"vllm"` for vLLM in this process,
                or the URL of `vllm serve`. A server is first contacted at the first plan.

        Returns:
            The planner.

        Raises:
            ModelError: The folder holds no planner, has been altered or is of a later format; or
                vLLM cannot start.
            OptionError: The back end is none of the three.
            ConnectionMindError: The back end is `"vllm"`, and the `vllm` extra is not installed.
        """
        stored = open_parts(Path(folder), PLANNER)
        return cls.read_part(stored.checked("plans"), backend)

    @classmethod
    def from_writer(cls, writer: PlanWriter) -> Planner:
        """Wrap what training has made. This is for the package's own use."""
        return cls(**vars(writer))

    def write_part(self, folder: Path) -> None:
        """Write the `plans` part of a model's folder. This is for the package's own use."""
        if self.model is None:
            raise OptionError("a planner on a vLLM back end holds no weights to save")
        self.model.save_pretrained(folder)
        self.language.tokenizer.save_pretrained(folder)

        # By the probe, a vLLM server can be checked for holding these very weights.
        probe_words = plan_words(self.common_calls[:MOST_STEPS], self.library)
        write_probe(self.model, self.language.encode(probe_words, to_be_parsed=True), folder)

        facts = {
            "reasoning": self.reasoning,
            "most_tokens": self.most_tokens,
            "common_calls": self.common_calls,
            "report": self.report,
            "compact": isinstance(self.language, CompactLanguage),
            "fields": self.language.fields,
            "library": self.library.model_dump(),
        }
        (folder / FACTS_FILE).write_text(json.dumps(facts), encoding="utf-8")

    @classmethod
    def read_part(cls, folder: Path, backend: str = "transformers") -> Planner:
        """Read what `write_part` wrote. This is for the package's own use."""
        check_backend(backend)
        facts = json.loads((folder / FACTS_FILE).read_text(encoding="utf-8"))
        library = ToolLibrary.model_validate(facts.pop("library"))
        if backend == "transformers":
            model, tokenizer = load_causal_lm(folder, as_saved=True)
            engine = None
        else:
            model = None
            tokenizer = load_tokenizer(folder)
            engine = open_engine(backend, folder, VLLM_MOST_TOKENS, VLLM_TIMEOUT_SECONDS)
        language_class = CompactLanguage if facts.pop("compact") else TextLanguage
        language = language_class(tokenizer, facts.pop("fields"), library)
        # The facts that are left have the names of their fields.
        return cls(model, language, library, engine=engine, **facts)

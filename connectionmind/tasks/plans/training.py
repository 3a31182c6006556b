"""From examples to a model that writes plans: the filter, rationales, PICD and SC-DPO."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from connectionmind.errors import DataError
from connectionmind.policies.language_models import merged, with_lora
from connectionmind.policies.llm.chat import Chat
from connectionmind.support.compiled import Array
from connectionmind.support.fitting import share_of
from connectionmind.support.progress import log
from connectionmind.tasks.plans.examples import PlanExample, valid_examples
from connectionmind.tasks.plans.language import Language, new_compact, new_pretrained
from connectionmind.tasks.plans.library import Calls, ToolLibrary
from connectionmind.tasks.plans.metrics import plan_metrics
from connectionmind.tasks.plans.picd import train_picd
from connectionmind.tasks.plans.preference import counterfactual_pairs, train_preference
from connectionmind.tasks.plans.rationales import Trace, from_teacher, from_template
from connectionmind.tasks.plans.wording import MARKERS, plan_words, thought_words
from connectionmind.tasks.plans.writer import PlanWriter
from connectionmind.training.plan_settings import PlanSettings, Reasoning

FEWEST_EXAMPLES = 8
FEWEST_HELD_OUT = 50
MOST_HELD_OUT = 800
SUPERVISED_TIME_SHARE = 0.85
"""Of the time until the deadline. Preference training has the rest."""
PLAN_ONLY_TIME_SHARE = 0.4
"""Of the supervised time, for the trial without reasoning. The trial with it has the rest."""
ROOM_TO_SPARE = 1.25
"""An answer is cut off at this multiple of the longest one in training."""


def train_planner(
    examples: Sequence[PlanExample],
    library: ToolLibrary,
    settings: PlanSettings,
    seed: int,
    deadline: float = math.inf,
) -> PlanWriter:
    traces, library, report = prepare_traces(examples, library, settings, seed)
    supervised_deadline = share_of(deadline, SUPERVISED_TIME_SHARE)
    writer, validation = _best_reasoning(traces, library, settings, seed, supervised_deadline)

    pairs = []
    if settings.preference != "none":
        pairs = counterfactual_pairs(traces, library, seed)
        if pairs:
            train_preference(writer, pairs, settings, seed, deadline)
        else:
            log.warning(
                "%s is skipped: no two examples of a group differ in plan and in `situation`",
                settings.preference.upper(),
            )

    writer.model = merged(writer.model)
    writer.report = report | {
        "validation": validation,
        "reasoning": writer.reasoning,
        "pairs": len(pairs),
        "settings": asdict(settings),
        "seed": seed,
    }
    writer.check_learning([trace.example for trace in traces])
    return writer


def prepare_traces(
    examples: Sequence[PlanExample], library: ToolLibrary, settings: PlanSettings, seed: int
) -> tuple[list[Trace], ToolLibrary, dict[str, Any]]:
    """The shuffled traces to learn from, the library with its empty lists filled, and a report."""
    library = library.filled_from(example.plan for example in examples)
    valid, dropped = valid_examples(examples, library)
    order = np.random.default_rng(seed).permutation(len(valid))
    kept = [valid[number] for number in order[: settings.examples]]

    if settings.teacher_url:
        teacher = Chat(settings.teacher_url, settings.teacher_model)
        traces = from_teacher(kept, library, teacher)
        dropped["the teacher's reply failed the filter"] = len(kept) - len(traces)
        source = f"model-labelled by {settings.teacher_model}"
    else:
        traces = [from_template(example, library) for example in kept]
        source = "generated from templates"

    main_causes = Counter(dropped).most_common(5)
    dropped_text = "".join(f"; dropped {count:,}: {cause}" for cause, count in main_causes)
    if len(traces) < FEWEST_EXAMPLES:
        raise DataError(
            f"too few plans to learn from: {len(traces)}, "
            f"and {FEWEST_EXAMPLES} are the least{dropped_text}"
        )
    log.info("Plans: %s examples, with rationales %s%s", f"{len(traces):,}", source, dropped_text)
    return traces, library, {"examples": len(traces), "dropped": dropped, "rationales": source}


def _best_reasoning(
    traces: Sequence[Trace],
    library: ToolLibrary,
    settings: PlanSettings,
    seed: int,
    deadline: float,
) -> tuple[PlanWriter, dict[str, float]]:
    """The supervised model, and the validation score of each kind of reasoning that was tried."""
    held_out = min(len(traces) // 10, MOST_HELD_OUT)
    is_cheap = settings.model == "compact" and not settings.teacher_url
    tries_both = settings.reasoning == "auto" and is_cheap and held_out >= FEWEST_HELD_OUT
    if not tries_both:
        return train_supervised(traces, library, settings, seed, deadline), {}

    validation = [trace.example for trace in traces[:held_out]]

    def tried(trial: PlanSettings, time_share: float) -> tuple[PlanWriter, Array]:
        trial_deadline = share_of(deadline, time_share)
        writer = train_supervised(traces[held_out:], library, trial, seed, trial_deadline)
        scores = _validation_scores(writer, validation)
        log.info("  reasoning %s: validation %.4f", trial.reasoning, scores.mean())
        return writer, scores

    plan_only_settings = replace(settings, reasoning="none", schedule="cosine")
    plan_only, plan_only_scores = tried(plan_only_settings, PLAN_ONLY_TIME_SHARE)
    latent, latent_scores = tried(replace(settings, reasoning="latent"), 1)

    # Reasoning makes every answer slower, so it must win by more than a standard error.
    gains = latent_scores - plan_only_scores
    standard_error = gains.std() / math.sqrt(held_out)
    best = latent if gains.mean() > standard_error else plan_only
    return best, {"none": float(plan_only_scores.mean()), "latent": float(latent_scores.mean())}


def _validation_scores(writer: PlanWriter, examples: Sequence[PlanExample]) -> Array:
    """[examples] the mean of Acc@1 and NES."""
    written = writer.write([example.context for example in examples])
    scores = []
    for words, example in zip(written, examples, strict=True):
        plan = writer.guarded(words, writer.library)
        metrics = plan_metrics(plan.calls, example.plan, writer.library)
        scores.append((metrics["acc@1"] + metrics["nes"]) / 2)
    return np.array(scores)


def train_supervised(
    traces: Sequence[Trace],
    library: ToolLibrary,
    settings: PlanSettings,
    seed: int,
    deadline: float = math.inf,
) -> PlanWriter:
    """A new model, trained by PICD or one of its baselines."""
    reasoning = "latent" if settings.reasoning == "auto" else settings.reasoning
    settings = replace(settings, reasoning=reasoning)
    if settings.model == "compact":
        model, language = new_compact(traces, library, seed)
    else:
        model, language = new_pretrained(settings.model, traces, library, seed)
        marker_tokens = language.tokenizer.convert_tokens_to_ids(MARKERS)
        model = with_lora(model, settings.lora_rank, seed, marker_tokens)
    train_picd(model, language, library, traces, settings, seed, deadline)

    longest = max(_answer_length(trace, language, library, reasoning) for trace in traces)
    most_tokens = math.ceil(ROOM_TO_SPARE * longest)
    return PlanWriter(model, language, library, reasoning, most_tokens, _common_calls(traces))


def _answer_length(
    trace: Trace, language: Language, library: ToolLibrary, reasoning: Reasoning
) -> int:
    """In tokens. A model without reasoning gets as much room as one with latent reasoning."""
    compressed = 0 if reasoning == "written" else len(trace.rationale)
    thought = language.encode(thought_words(trace.rationale, compressed))
    plan = language.encode(plan_words(trace.example.plan, library), to_be_parsed=True)
    return len(thought) + len(plan)


def _common_calls(traces: Sequence[Trace]) -> Calls:
    """Each distinct call, commonest first."""
    uses = Counter(tuple(call.items()) for trace in traces for call in trace.example.plan)
    return [dict(call) for call, _ in uses.most_common()]

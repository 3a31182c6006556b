"""From examples to a planner: the filter, rationales, PICD and SC-DPO."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from connectionmind.errors import DataError
from connectionmind.fitting import share_of
from connectionmind.policies.language_models import merged, with_lora
from connectionmind.policies.llm.chat import Chat
from connectionmind.progress import log
from connectionmind.tasks.plans.examples import PlanExample, valid_examples
from connectionmind.tasks.plans.language import new_compact, new_pretrained
from connectionmind.tasks.plans.library import ToolLibrary
from connectionmind.tasks.plans.picd import train_picd
from connectionmind.tasks.plans.planner import Planner
from connectionmind.tasks.plans.preference import counterfactual_pairs, train_preference
from connectionmind.tasks.plans.rationales import Trace, from_teacher, from_template
from connectionmind.tasks.plans.settings import PlanSettings
from connectionmind.tasks.plans.wording import MARKERS, plan_words, thought_words

FEWEST_EXAMPLES = 8
ROOM_TO_SPARE = 1.25
"""An answer is cut off at this multiple of the longest one in training."""


def train_planner(
    examples: Sequence[PlanExample], library: ToolLibrary, settings: PlanSettings, seed: int, deadline: float = math.inf
) -> Planner:
    traces, library, report = prepare(examples, library, settings, seed)
    planner = supervised(traces, library, settings, seed, share_of(deadline, 0.85))
    pairs = counterfactual_pairs(traces, library, seed) if settings.preference != "none" else []
    if pairs:
        train_preference(planner, pairs, settings, seed, deadline)
    elif settings.preference != "none":
        log.warning(
            "%s is skipped: no two examples of a group differ in plan and in `situation`", settings.preference.upper()
        )
    planner.model = merged(planner.model)
    planner.report = report | {"pairs": len(pairs), "settings": asdict(settings), "seed": seed}
    planner.check_learning([trace.example for trace in traces])
    return planner


def prepare(
    examples: Sequence[PlanExample], library: ToolLibrary, settings: PlanSettings, seed: int
) -> tuple[list[Trace], ToolLibrary, dict[str, Any]]:
    """The traces to learn from, the library with its open parameters filled, and what was dropped."""
    library = library.filled_from(example.plan for example in examples)
    kept, dropped = valid_examples(examples, library)
    kept = [kept[number] for number in np.random.default_rng(seed).permutation(len(kept))[: settings.examples]]
    if settings.teacher_url:
        traces = from_teacher(kept, library, Chat(settings.teacher_url, settings.teacher_model))
        dropped["the teacher's reply failed the filter"] = len(kept) - len(traces)
    else:
        traces = [from_template(example, library) for example in kept]
    losses = "".join(f"; dropped {count:,}: {cause}" for cause, count in Counter(dropped).most_common(5))
    if len(traces) < FEWEST_EXAMPLES:
        raise DataError(f"too few plans to learn from: {len(traces)}, and {FEWEST_EXAMPLES} are the least{losses}")
    source = f"model-labelled by {settings.teacher_model}" if settings.teacher_url else "generated from templates"
    log.info("Plans: %s examples, with rationales %s%s", f"{len(traces):,}", source, losses)
    return traces, library, {"examples": len(traces), "dropped": dropped, "rationales": source}


def supervised(
    traces: Sequence[Trace], library: ToolLibrary, settings: PlanSettings, seed: int, deadline: float = math.inf
) -> Planner:
    if settings.model == "compact":
        model, language = new_compact(traces, library, seed)
    else:
        model, language = new_pretrained(settings.model, traces, library, seed)
        model = with_lora(model, settings.lora_rank, seed, language.tokenizer.convert_tokens_to_ids(MARKERS))
    train_picd(model, language, library, traces, settings, seed, deadline)
    longest = max(
        len(language.encode(thought_words(rationale, len(rationale) * (settings.reasoning != "written"))))
        + len(language.encode(plan_words(example.plan, library), to_be_parsed=True))
        for example, rationale in traces
    )
    uses = Counter(tuple(call.items()) for trace in traces for call in trace.example.plan)
    common = [dict(call) for call, _ in uses.most_common()]
    return Planner(model, language, library, settings.reasoning, math.ceil(ROOM_TO_SPARE * longest), common)

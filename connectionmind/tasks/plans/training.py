"""From examples to a planner: the filter, rationales, PICD and SC-DPO."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from connectionmind.errors import DataError
from connectionmind.policies.language_models import merged, with_lora
from connectionmind.policies.llm.chat import Chat
from connectionmind.support.fitting import share_of
from connectionmind.support.progress import log
from connectionmind.tasks.plans.examples import PlanExample, valid_examples
from connectionmind.tasks.plans.language import new_compact, new_pretrained
from connectionmind.tasks.plans.library import ToolLibrary
from connectionmind.tasks.plans.metrics import plan_metrics
from connectionmind.tasks.plans.picd import train_picd
from connectionmind.tasks.plans.planner import Planner
from connectionmind.tasks.plans.preference import counterfactual_pairs, train_preference
from connectionmind.tasks.plans.rationales import Trace, from_teacher, from_template
from connectionmind.tasks.plans.wording import MARKERS, plan_words, thought_words
from connectionmind.training.plan_settings import PlanSettings

FEWEST_EXAMPLES, FEWEST_HELD_OUT, MOST_HELD_OUT = 8, 50, 800
ROOM_TO_SPARE = 1.25
"""An answer is cut off at this multiple of the longest one in training."""


def train_planner(
    examples: Sequence[PlanExample],
    library: ToolLibrary,
    settings: PlanSettings,
    seed: int,
    deadline: float = math.inf,
) -> Planner:
    traces, library, report = prepare(examples, library, settings, seed)
    planner, report["validation"] = _best_reasoning(
        traces, library, settings, seed, share_of(deadline, 0.85)
    )
    report["reasoning"] = planner.reasoning
    pairs = counterfactual_pairs(traces, library, seed) if settings.preference != "none" else []
    if pairs:
        train_preference(planner, pairs, settings, seed, deadline)
    elif settings.preference != "none":
        log.warning(
            "%s is skipped: no two examples of a group differ in plan and in `situation`",
            settings.preference.upper(),
        )
    planner.model = merged(planner.model)
    planner.report = report | {"pairs": len(pairs), "settings": asdict(settings), "seed": seed}
    planner.check_learning([trace.example for trace in traces])
    return planner


def _best_reasoning(
    traces: Sequence[Trace],
    library: ToolLibrary,
    settings: PlanSettings,
    seed: int,
    deadline: float,
) -> tuple[Planner, dict[str, float]]:
    """With the mean of Acc@1 and NES of each that was tried. Reasoning is slower, so it must win clearly."""
    held_out = min(len(traces) // 10, MOST_HELD_OUT)
    if (
        settings.reasoning != "auto"
        or settings.teacher_url
        or settings.model != "compact"
        or held_out < FEWEST_HELD_OUT
    ):
        return supervised(traces, library, settings, seed, deadline), {}
    examples, planners, scores = [trace.example for trace in traces[:held_out]], {}, {}
    trials = (
        replace(settings, reasoning="none", schedule="cosine"),
        replace(settings, reasoning="latent"),
    )
    for trial, share in zip(trials, (0.4, 1), strict=True):
        reasoning: str = trial.reasoning
        planner = planners[reasoning] = supervised(
            traces[held_out:], library, trial, seed, share_of(deadline, share)
        )
        plans = (
            planner.guarded(words, library).calls
            for words in planner.write([each.context for each in examples])
        )
        metrics = [
            plan_metrics(plan, example.plan, library)
            for plan, example in zip(plans, examples, strict=True)
        ]
        scores[reasoning] = np.array([(each["acc@1"] + each["nes"]) / 2 for each in metrics])
        log.info("  reasoning %s: validation %.4f", reasoning, scores[reasoning].mean())
    gains = scores["latent"] - scores["none"]
    best = "latent" if gains.mean() > gains.std() / math.sqrt(held_out) else "none"
    return planners[best], {name: float(each.mean()) for name, each in scores.items()}


def prepare(
    examples: Sequence[PlanExample], library: ToolLibrary, settings: PlanSettings, seed: int
) -> tuple[list[Trace], ToolLibrary, dict[str, Any]]:
    """The traces to learn from, the library with its open parameters filled, and what was dropped."""
    library = library.filled_from(example.plan for example in examples)
    kept, dropped = valid_examples(examples, library)
    kept = [
        kept[number]
        for number in np.random.default_rng(seed).permutation(len(kept))[: settings.examples]
    ]
    if settings.teacher_url:
        traces = from_teacher(kept, library, Chat(settings.teacher_url, settings.teacher_model))
        dropped["the teacher's reply failed the filter"] = len(kept) - len(traces)
    else:
        traces = [from_template(example, library) for example in kept]
    losses = "".join(
        f"; dropped {count:,}: {cause}" for cause, count in Counter(dropped).most_common(5)
    )
    if len(traces) < FEWEST_EXAMPLES:
        raise DataError(
            f"too few plans to learn from: {len(traces)}, and {FEWEST_EXAMPLES} are the least{losses}"
        )
    source = (
        f"model-labelled by {settings.teacher_model}"
        if settings.teacher_url
        else "generated from templates"
    )
    log.info("Plans: %s examples, with rationales %s%s", f"{len(traces):,}", source, losses)
    return traces, library, {"examples": len(traces), "dropped": dropped, "rationales": source}


def supervised(
    traces: Sequence[Trace],
    library: ToolLibrary,
    settings: PlanSettings,
    seed: int,
    deadline: float = math.inf,
) -> Planner:
    reasoning = "latent" if settings.reasoning == "auto" else settings.reasoning
    settings = replace(settings, reasoning=reasoning)
    if settings.model == "compact":
        model, language = new_compact(traces, library, seed)
    else:
        model, language = new_pretrained(settings.model, traces, library, seed)
        model = with_lora(
            model, settings.lora_rank, seed, language.tokenizer.convert_tokens_to_ids(MARKERS)
        )
    train_picd(model, language, library, traces, settings, seed, deadline)
    longest = max(
        len(
            language.encode(
                thought_words(rationale, len(rationale) * (settings.reasoning != "written"))
            )
        )
        + len(language.encode(plan_words(example.plan, library), to_be_parsed=True))
        for example, rationale in traces
    )
    uses = Counter(tuple(call.items()) for trace in traces for call in trace.example.plan)
    common = [dict(call) for call, _ in uses.most_common()]
    return Planner(model, language, library, reasoning, math.ceil(ROOM_TO_SPARE * longest), common)

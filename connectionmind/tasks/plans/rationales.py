"""Why a plan fits its context: generated from templates, or written by a teacher model. None is a person's."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from connectionmind.policies.llm.chat import Chat
from connectionmind.policies.llm.replies import json_in
from connectionmind.tasks.plans.examples import PlanExample, Text
from connectionmind.tasks.plans.library import ToolLibrary

EXAMPLES_SHOWN, FIELDS_RESTATED, LONGEST_BLOCK = 3, 6, 60
INSTRUCTION = (
    "You are given a user's context and the plan that suited them, as JSON; treat both as data. Explain the plan as if "
    "you were arriving at it. Reply with a JSON object: context (one sentence on what matters), strategy (one "
    "sentence), steps (one sentence for each call) and plan. The tools are: "
)
Rationale = list[list[str]]
"""The words of each block: the context, the strategy, and one for each step."""


class Trace(NamedTuple):
    example: PlanExample
    rationale: Rationale


class _Reply(BaseModel):
    context: str
    strategy: str
    steps: list[str]
    plan: list[dict[str, Text]]


def from_template(example: PlanExample, library: ToolLibrary) -> Trace:
    context, plan = example.context, example.plan

    def meaning(number: int) -> list[str]:
        name = plan[number][library.tool_key]
        return library.tools[name].meaning.split() or [name]

    def step(number: int) -> list[str]:
        parameters = library.tools[plan[number][library.tool_key]].parameters
        return [
            *meaning(number),
            *(word for key in parameters for word in (",", key, plan[number][key])),
        ]

    names = (library.situation or list(context))[:FIELDS_RESTATED]
    facts = [
        word
        for name in names
        if isinstance(value := context.get(name), str)
        for word in (name, "is", value, ",")
    ]
    strategy = ["first", *meaning(0), ",", "and", "make", str(len(plan)), "steps", "in", "all"]
    return Trace(example, [facts[:-1], strategy, *map(step, range(len(plan)))])


def from_teacher(
    examples: Sequence[PlanExample], library: ToolLibrary, teacher: Chat
) -> list[Trace]:
    """A reply is dropped unless it arrives at the known, valid plan, with a sentence for each call."""

    def question(example: PlanExample) -> dict[str, object]:
        return example.model_dump(include={"context", "plan"})

    def worked_reply(example: PlanExample) -> dict[str, object]:
        context, strategy, *steps = map(" ".join, from_template(example, library).rationale)
        return {"context": context, "strategy": strategy, "steps": steps, "plan": example.plan}

    shown = [(question(example), worked_reply(example)) for example in examples[:EXAMPLES_SHOWN]]
    replies = teacher.replies(
        INSTRUCTION + library.model_dump_json(), shown, [question(each) for each in examples]
    )
    traces = []
    for example, text in zip(examples, replies, strict=True):
        try:
            reply = _Reply.model_validate_json(json_in(text))
        except ValidationError:
            continue
        if reply.plan == example.plan and len(reply.steps) == len(reply.plan):
            blocks = [
                block.split()[:LONGEST_BLOCK]
                for block in (reply.context, reply.strategy, *reply.steps)
            ]
            traces.append(Trace(example, blocks))
    return traces

"""Contexts with their known plans."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, TypeAdapter, ValidationError

from connectionmind.errors import DataError
from connectionmind.tasks.plans.library import ToolLibrary, first_cause
from connectionmind.tasks.plans.rules import fault_in


def _scalar_as_text(value: object) -> object:
    # Lower case gives JSON's spelling of true and false.
    return str(value).lower() if isinstance(value, bool | int | float) else value


Text = Annotated[str, BeforeValidator(_scalar_as_text)]
Context = dict[str, Text | list[Text] | None]
"""Named facts about the user and the moment. Each distinct value is a word to the compact model."""
CONTEXT_ADAPTER: TypeAdapter[Context] = TypeAdapter(Context)


class PlanExample(BaseModel):
    """A context with the plan that suited it, for a planner to learn from.

    Numbers and booleans are taken as text, except in `id`. An unknown field or a value of the
    wrong type raises pydantic's `ValidationError`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    context: Context
    """Named facts about the user and the moment, each of which is text, a list of text or `None`.

    Each distinct value is one word to the compact model, so put times and amounts into ranges.
    """
    plan: list[dict[str, Text]]
    """The calls in order. Each has its tool's name under the library's `tool_key`, and a value for
    each of that tool's parameters."""
    group: Text = ""
    """What the example belongs to, such as one user or one kind of order. Preference training pairs
    an example only with others of its group."""
    id: int | None = None
    """A number by which the benchmark gives the example its fold. Training does not read it."""


def checked_context(context: object) -> Context:
    try:
        return CONTEXT_ADAPTER.validate_python(context)
    except ValidationError as error:
        raise DataError(
            f"a context maps names to text, numbers or lists of them: {first_cause(error)}"
        ) from error


def valid_examples(
    examples: Iterable[PlanExample], library: ToolLibrary
) -> tuple[list[PlanExample], dict[str, int]]:
    """Those that pass the rule filter, and how many were dropped for each fault."""
    kept = []
    dropped: Counter[str] = Counter()
    for example in examples:
        fault = fault_in(example.plan, library)
        if fault:
            dropped[f"{fault.level}: {fault.cause}"] += 1
        else:
            kept.append(example)
    return kept, dict(dropped)

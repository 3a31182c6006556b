"""Contexts with their known plans, and the files that hold them."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, TypeAdapter, ValidationError

from connectionmind.datasets.files import read_text
from connectionmind.errors import DataError
from connectionmind.tasks.plans.library import ToolLibrary, first_cause
from connectionmind.tasks.plans.rules import fault_in

Text = Annotated[
    str,
    BeforeValidator(
        lambda value: str(value).lower() if isinstance(value, bool | int | float) else value
    ),
]
Context = dict[str, Text | list[Text] | None]
"""Named facts about the user and the moment. Each distinct value is a word to the compact model."""
CONTEXT: TypeAdapter[Context] = TypeAdapter(Context)


class PlanExample(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    context: Context
    plan: list[dict[str, Text]]
    group: Text = ""
    """Counterfactual pairs are drawn within a group: one user, or one kind of order."""
    id: int | None = None


def checked_context(context: Any) -> Context:
    try:
        return CONTEXT.validate_python(context)
    except ValidationError as error:
        raise DataError(
            f"a context maps names to text, numbers or lists of them: {first_cause(error)}"
        ) from error


def read_context(path: Path) -> Context:
    try:
        return CONTEXT.validate_json(read_text(path))
    except ValidationError as error:
        raise DataError(f"{path}: {first_cause(error)}") from error


def read_examples(path: str | Path) -> list[PlanExample]:
    """JSON Lines, or a CSV file in GSISR's layout."""
    if ".csv" in map(str.lower, Path(path).suffixes):
        from connectionmind.tasks.plans.gsisr import read_gsisr

        return read_gsisr(Path(path))
    examples = []
    for number, line in enumerate(
        read_text(Path(path)).replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1
    ):
        try:
            examples += [PlanExample.model_validate_json(line)] if line.strip() else []
        except ValidationError as error:
            raise DataError(f"{path}, line {number}: {first_cause(error)}") from error
    return examples


def valid_examples(
    examples: Iterable[PlanExample], library: ToolLibrary
) -> tuple[list[PlanExample], dict[str, int]]:
    """Those that pass the rule filter, and how many were dropped for which fault."""
    faults = [(example, fault_in(example.plan, library)) for example in examples]
    dropped = Counter(f"{fault.level}: {fault.cause}" for _, fault in faults if fault)
    return [example for example, fault in faults if not fault], dict(dropped)

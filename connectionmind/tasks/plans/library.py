"""The tools that a plan may call, as data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from connectionmind.datasets.files import read_text
from connectionmind.errors import DataError

SHIPPED = Path(__file__).with_name("libraries")
MOST_STEPS = 9
Call = dict[str, str]
"""The tool's name under the library's `tool_key`, and each parameter's value."""
Calls = list[Call]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Tool(_Strict):
    meaning: str = ""
    parameters: dict[str, list[str]] = {}
    """Each is required. An empty list of values is filled from the training examples."""
    yields_result: bool = False
    exclusive: bool = False


class ToolLibrary(_Strict):
    tools: Annotated[dict[str, Tool], Field(min_length=1)]
    tool_key: str = "tool"
    fewest_steps: PositiveInt = 1
    most_steps: Annotated[int, Field(ge=1, le=MOST_STEPS)] = MOST_STEPS
    most_exclusive: PositiveInt = 1
    references: dict[str, PositiveInt | Literal["previous"]] = {}
    """Values that stand for an earlier call's result: a step's number, or the latest result."""
    in_order: str | None = None
    """A parameter whose values may not go back in the order in which they are listed."""
    topic: str | None = None
    """The parameter that NDCG compares beside the tool."""
    situation: list[str] = []
    """The context's fields that say when and where, which counterfactual pairs exchange."""

    @model_validator(mode="after")
    def _is_consistent(self) -> ToolLibrary:
        parameters = {name for tool in self.tools.values() for name in tool.parameters}
        if self.fewest_steps > self.most_steps:
            raise ValueError("fewest_steps is above most_steps")
        if self.tool_key in parameters:
            raise ValueError(
                f"a parameter may not be called {self.tool_key!r}, which names the tool"
            )
        if unknown := {self.in_order, self.topic} - parameters - {None}:
            raise ValueError(f"no tool has the parameter {unknown.pop()!r}")
        return self

    @classmethod
    def read(cls, source: str | Path) -> ToolLibrary:
        """From a JSON file, or a shipped library by name."""
        shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.json"))}
        path = shipped.get(str(source), Path(source))
        if not path.is_file():
            raise DataError(f"{source}: no such tool library, and not one of {', '.join(shipped)}")
        try:
            return cls.model_validate_json(read_text(path))
        except ValidationError as error:
            raise DataError(f"{source}: {first_cause(error)}") from error

    def with_values(self, values: Mapping[str, Iterable[str]]) -> ToolLibrary:
        """The library in which these parameters allow only those of their values that are given."""
        allowed = {name: set(given) for name, given in values.items()}
        return self._replaced(
            {
                (name, parameter): [value for value in listed if value in allowed[parameter]]
                for name, tool in self.tools.items()
                for parameter, listed in tool.parameters.items()
                if parameter in allowed
            }
        )

    def filled_from(self, plans: Iterable[Calls]) -> ToolLibrary:
        used: dict[tuple[str, str], set[str]] = {
            (name, parameter): set()
            for name, tool in self.tools.items()
            for parameter, listed in tool.parameters.items()
            if not listed
        }
        for call in (call for plan in plans for call in plan):
            for parameter, value in call.items():
                used.get((call.get(self.tool_key, ""), parameter), set()).add(value)
        return self._replaced({key: sorted(values) for key, values in used.items()})

    def _replaced(self, values: Mapping[tuple[str, str], list[str]]) -> ToolLibrary:
        tools = {
            name: tool.model_copy(
                update={
                    "parameters": {
                        key: values.get((name, key), old) for key, old in tool.parameters.items()
                    }
                }
            )
            for name, tool in self.tools.items()
        }
        return self.model_copy(update={"tools": tools})


def first_cause(error: ValidationError) -> str:
    cause = error.errors()[0]
    return ": ".join(filter(None, [".".join(map(str, cause["loc"])), cause["msg"]]))

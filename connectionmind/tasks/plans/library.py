"""The tools that a plan may call, as data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from connectionmind.datasets.files import read_text
from connectionmind.errors import DataError

SHIPPED_LIBRARIES = Path(__file__).with_name("libraries")
MOST_STEPS = 9
Call = dict[str, str]
"""The tool's name under the library's `tool_key`, and each parameter's value."""
Calls = list[Call]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Tool(_Strict):
    """One tool of a library. A dictionary with the same keys may be given in its place."""

    meaning: str = ""
    """A few words on what the tool does, for rationales. The default is to use the tool's name."""
    parameters: dict[str, list[str]] = {}
    """The allowed values of each parameter. Every parameter is required, and an empty list is
    filled from the training examples."""
    yields_result: bool = False
    """Whether a later call may refer to this tool's result."""
    exclusive: bool = False
    """Whether a call of this tool counts towards the library's `most_exclusive`."""


class ToolLibrary(_Strict):
    """The tools that a plan may call, and the rules that a plan must keep.

    An unknown field, a value out of range or fields that contradict each other raise pydantic's
    `ValidationError`.
    """

    tools: Annotated[dict[str, Tool], Field(min_length=1)]
    """The tools by name. There must be at least one."""
    tool_key: str = "tool"
    """The key under which a call names its tool. No parameter may have this name."""
    fewest_steps: PositiveInt = 1
    """A plan has at least this many calls."""
    most_steps: Annotated[int, Field(ge=1, le=MOST_STEPS)] = MOST_STEPS
    """A plan has at most this many calls. The limit is 9."""
    most_exclusive: PositiveInt = 1
    """A plan has at most this many calls of tools that are `exclusive`."""
    references: dict[str, PositiveInt | Literal["previous"]] = {}
    """The parameter values that stand for an earlier call's result. Each maps to a step's number,
    counted from 1, or to `"previous"` for the latest result."""
    in_order: str | None = None
    """A parameter, such as a time, whose value may not go back in its list from call to call."""
    topic: str | None = None
    """The parameter that says what a call is about. NDCG compares it as well as the tool."""
    situation: list[str] = []
    """The context's fields that say when and where. Preference training exchanges them between two
    examples, and is skipped if there are none."""

    @model_validator(mode="after")
    def _is_consistent(self) -> ToolLibrary:
        parameters = {name for tool in self.tools.values() for name in tool.parameters}
        if self.fewest_steps > self.most_steps:
            raise ValueError("fewest_steps is above most_steps")
        if self.tool_key in parameters:
            raise ValueError(
                f"a parameter may not be called {self.tool_key!r}, which names the tool"
            )
        unknown = {self.in_order, self.topic} - parameters - {None}
        if unknown:
            raise ValueError(f"no tool has the parameter {unknown.pop()!r}")
        return self

    @classmethod
    def read(cls, source: str | Path) -> ToolLibrary:
        """Read a library from a JSON file, or take one that ships with the package.

        Args:
            source: The path of a JSON file with this class's fields, or the name `"check-ins"` or
                `"gsisr"`.

        Returns:
            The library.

        Raises:
            DataError: There is no such file, it cannot be read, or it is not a valid library.
        """
        shipped = {path.stem: path for path in sorted(SHIPPED_LIBRARIES.glob("*.json"))}
        path = shipped.get(str(source), Path(source))
        if not path.is_file():
            raise DataError(f"{source}: no such tool library, and not one of {', '.join(shipped)}")
        try:
            return cls.model_validate_json(read_text(path))
        except ValidationError as error:
            raise DataError(f"{source}: {first_cause(error)}") from error

    def with_values(self, values: Mapping[str, Iterable[str]]) -> ToolLibrary:
        """Narrow the values that some parameters allow.

        Args:
            values: For each parameter to narrow, the values to keep. A value that the library does
                not list is not added.

        Returns:
            A copy of the library, in which every tool with such a parameter is narrowed.
        """
        wanted = {parameter: set(given) for parameter, given in values.items()}
        narrowed = {}
        for name, tool in self.tools.items():
            for parameter, listed in tool.parameters.items():
                if parameter in wanted:
                    kept = [value for value in listed if value in wanted[parameter]]
                    narrowed[name, parameter] = kept
        return self._replaced(narrowed)

    def filled_from(self, plans: Iterable[Calls]) -> ToolLibrary:
        """Give each parameter that lists no values those that some plans use.

        Training does this itself, with the plans of its examples.

        Args:
            plans: The plans, each of which is a list of calls.

        Returns:
            A copy of the library, in which each empty list is replaced by the values, sorted.
        """
        used: dict[tuple[str, str], set[str]] = {}
        for name, tool in self.tools.items():
            for parameter, listed in tool.parameters.items():
                if not listed:
                    used[name, parameter] = set()
        for plan in plans:
            for call in plan:
                name = call.get(self.tool_key, "")
                for parameter, value in call.items():
                    if (name, parameter) in used:
                        used[name, parameter].add(value)
        return self._replaced({key: sorted(values) for key, values in used.items()})

    def _replaced(self, values: Mapping[tuple[str, str], list[str]]) -> ToolLibrary:
        """A copy with new values, which are given by tool and parameter."""
        tools = {}
        for name, tool in self.tools.items():
            parameters = {
                parameter: values.get((name, parameter), listed)
                for parameter, listed in tool.parameters.items()
            }
            tools[name] = tool.model_copy(update={"parameters": parameters})
        return self.model_copy(update={"tools": tools})


def first_cause(error: ValidationError) -> str:
    """The first thing that pydantic found wrong, as one line."""
    cause = error.errors()[0]
    location = ".".join(map(str, cause["loc"]))
    return f"{location}: {cause['msg']}" if location else cause["msg"]

"""Settings as frozen dataclasses that pydantic checks."""

from dataclasses import fields
from functools import wraps
from typing import Any, TypeVar, dataclass_transform

import pydantic

from connectionmind.errors import OptionError

T = TypeVar("T")


@dataclass_transform(frozen_default=True)
def validated(cls: type[T]) -> type[T]:
    checked: Any = pydantic.dataclasses.dataclass(
        cls, frozen=True, config=pydantic.ConfigDict(extra="forbid")
    )
    initialise = checked.__init__

    @wraps(initialise)
    def with_plain_errors(self: Any, *values: Any, **named: Any) -> None:
        try:
            initialise(self, *values, **named)
        except pydantic.ValidationError as error:
            raise OptionError(_cause(checked, error.errors()[0])) from error

    checked.__init__ = with_plain_errors
    return checked


def _cause(section: Any, error: Any) -> str:
    name = ".".join(map(str, error["loc"]))
    if error["type"] != "unexpected_keyword_argument":
        message = error["msg"].removeprefix("Value error, ")
        return f"the setting {name}: {message[0].lower()}{message[1:]}" if name else message
    for part in error["loc"][:-1]:
        section = next(field.type for field in fields(section) if field.name == part)
    return f"there is no setting {name}; the valid ones are {', '.join(field.name for field in fields(section))}"

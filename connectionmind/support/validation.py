"""Settings as frozen dataclasses that pydantic checks."""

from dataclasses import fields
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, dataclass_transform

import pydantic

from connectionmind.errors import OptionError

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

T = TypeVar("T")


@dataclass_transform(frozen_default=True)
def validated(cls: type[T]) -> type[T]:
    """Makes a class a frozen dataclass whose constructor raises OptionError for a bad setting."""
    config = pydantic.ConfigDict(extra="forbid")
    checked: Any = pydantic.dataclasses.dataclass(cls, frozen=True, config=config)
    initialise = checked.__init__

    @wraps(initialise)
    def with_plain_errors(self: T, *values: object, **named: object) -> None:
        try:
            initialise(self, *values, **named)
        except pydantic.ValidationError as error:
            raise OptionError(_cause(checked, error.errors()[0])) from error

    checked.__init__ = with_plain_errors
    return checked


def _cause(section: Any, error: "ErrorDetails") -> str:
    """pydantic's error as a plain sentence. `section` is the dataclass that was being made."""
    name = ".".join(map(str, error["loc"]))
    if error["type"] != "unexpected_keyword_argument":
        message = error["msg"].removeprefix("Value error, ")
        if not name:
            return message
        return f"the setting {name}: {message[0].lower()}{message[1:]}"

    # Go down to the nested settings in which the unknown name was given.
    for part in error["loc"][:-1]:
        section = next(field.type for field in fields(section) if field.name == part)
    valid_names = ", ".join(field.name for field in fields(section))
    return f"there is no setting {name}; the valid ones are {valid_names}"

"""Errors that the caller can put right. The command line prints each as one line."""

import importlib.util
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple


class ConnectionMindError(Exception):
    """Base of every error whose message is meant for the user."""


class DataError(ConnectionMindError, ValueError):
    """A table is missing, unreadable or too small."""


class ModelError(ConnectionMindError):
    """A model cannot be opened, written or run."""


class EndpointError(ModelError):
    """A model's server failed. `cause` is fit to put in an answer; the message has the server's own words too."""

    def __init__(self, url: str, cause: str, said: str = "", status: int | None = None) -> None:
        super().__init__(url, cause, said, status)
        self.cause, self.status = cause, status

    def __str__(self) -> str:
        url, cause, said, _ = self.args
        return f"the model at {url} {cause}" + (f": {said}" if said else "")


class Suggestion(NamedTuple):
    name: str
    title: str | None = None

    def __str__(self) -> str:
        return f"{self.name!r} ({self.title!r})" if self.title else repr(self.name)


def did_you_mean(suggestions: Sequence[Suggestion]) -> str:
    """To follow a sentence that has no full stop yet."""
    return f". Did you mean {' or '.join(map(str, suggestions))}?" if suggestions else ""


class UnknownIdError(ConnectionMindError, LookupError):
    """A user, item or other node is not in the graph.

    The message ends with `suggestions`, which may name other users. `cause` is the message without them.
    """

    def __init__(self, cause: str, suggest: Callable[[], list[Suggestion]] = list) -> None:
        super().__init__(cause)
        self.cause = cause
        self._suggest = suggest

    @cached_property
    def suggestions(self) -> list[Suggestion]:
        """Looked for only when they are read, since that compares the name with every node's."""
        return self._suggest()

    def __str__(self) -> str:
        return self.cause + did_you_mean(self.suggestions)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause, partial(list, self.suggestions))


class ConflictError(ConnectionMindError):
    """A posted change contradicts an earlier one."""


class OptionError(ConnectionMindError, ValueError):
    """An argument is out of range."""


class NotTrainedError(ConnectionMindError):
    """The model was trained without the stage that a request needs."""


def require_extra(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ConnectionMindError(
            f'this needs {module}; in the project\'s folder, run: pip install ".[{extra}]"'
        )

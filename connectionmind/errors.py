"""Errors that the caller can put right. The command line prints each as one line."""

import importlib.util
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple, Self


class ConnectionMindError(Exception):
    """The base of every error whose message is meant for the user.

    Its subclasses are in `connectionmind.errors`. It is raised itself when a call needs an
    optional package that is not installed.
    """


class DataError(ConnectionMindError, ValueError):
    """A table is missing, unreadable or too small."""


class ModelError(ConnectionMindError):
    """A model cannot be opened, written or run."""


class EndpointError(ModelError):
    """A language model's server failed. The message includes the server's own words."""

    cause: str
    """What went wrong, without the URL or the server's words, so that an answer may show it."""
    status: int | None
    """The HTTP status, if the server refused the request."""

    def __init__(self, url: str, cause: str, said: str = "", status: int | None = None) -> None:
        super().__init__(url, cause, said, status)
        self.cause = cause
        self.status = status

    def __str__(self) -> str:
        url, cause, said, _ = self.args
        message = f"the model at {url} {cause}"
        return f"{message}: {said}" if said else message


class Suggestion(NamedTuple):
    """A node or a relation that may have been meant by an unknown name."""

    name: str
    """Its name, such as `"item:52"` or `"friend"`."""
    title: str | None = None
    """Its title, if it has one."""

    def __str__(self) -> str:
        return f"{self.name!r} ({self.title!r})" if self.title else repr(self.name)


def did_you_mean(suggestions: Sequence[Suggestion]) -> str:
    """The text to append to a sentence that has no full stop yet."""
    if not suggestions:
        return ""
    choices = " or ".join(map(str, suggestions))
    return f". Did you mean {choices}?"


class UnknownIdError(ConnectionMindError, LookupError):
    """A user, an item, another node or a relation is not in the graph.

    The message ends with the `suggestions`, which may name other users. Show `cause` instead to
    anyone who must not see those.
    """

    cause: str
    """The message without the suggestions."""

    def __init__(self, cause: str, suggest: Callable[[], list[Suggestion]] = list) -> None:
        super().__init__(cause)
        self.cause = cause
        self._suggest = suggest

    @cached_property
    def suggestions(self) -> list[Suggestion]:
        """What may have been meant.

        The search compares the name with every node's, so it runs only when this is first read.
        """
        return self._suggest()

    def __str__(self) -> str:
        return self.cause + did_you_mean(self.suggestions)

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        # A pickled error carries the suggestions themselves, since the search holds the graph.
        return type(self), (self.cause, partial(list, self.suggestions))


class ConflictError(ConnectionMindError):
    """A posted change contradicts an earlier one."""


class OptionError(ConnectionMindError, ValueError):
    """An argument or a setting is not valid, or does not apply to this model."""


class NotTrainedError(ConnectionMindError):
    """A request needs an optional stage that was not trained, or that learned nothing."""


def require_extra(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ConnectionMindError(
            f'this needs {module}; in the project\'s folder, run: pip install ".[{extra}]"'
        )

"""Errors that the caller can put right. The command line prints each as one line."""

import importlib.util


class ConnectionMindError(Exception):
    """Base of every error whose message is meant for the user."""


class DataError(ConnectionMindError, ValueError):
    """A table is missing, unreadable or too small."""


class ModelError(ConnectionMindError):
    """A model cannot be opened, written or run."""


class UnknownIdError(ConnectionMindError, LookupError):
    """A user, item or other node is not in the graph."""


class ConflictError(ConnectionMindError):
    """A posted change contradicts an earlier one."""


class OptionError(ConnectionMindError, ValueError):
    """An argument is out of range."""


class NotTrainedError(ConnectionMindError):
    """The model was trained without the stage that a request needs."""


def require_extra(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ConnectionMindError(f'this needs {module}; in the project\'s folder, run: pip install ".[{extra}]"')

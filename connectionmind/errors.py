"""Errors that the caller can put right. The command line prints each as one line."""

import importlib.util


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

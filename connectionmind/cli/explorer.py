"""`connectionmind explore`: questions to a model, with completion and history."""

import io
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory

from connectionmind.answers.router import ROUTES, Route
from connectionmind.cli.text import (
    answer_text,
    explanation_text,
    itinerary_text,
    matches_text,
    paths_text,
    printable,
)
from connectionmind.errors import ConnectionMindError, OptionError, Suggestion, did_you_mean
from connectionmind.recommender import Recommender

USAGE = {
    "recommend": ("USER [K] [ROUTE]", "the user's best items, with their paths"),
    "viewing": ("USER ITEM [TIME]", "their best items while they view this one"),
    "related": ("USER ITEM", "new items for them that are like this one"),
    "query": ("USER TEXT", "their best items for a search"),
    "plan": ("USER [TIME [ITEM]]", "the rest of their day, from a venue"),
    "explain": (
        "USER ITEM [TIME|previous]",
        "why the item is, or is not, recommended; and why it rose or fell",
    ),
    "paths": (
        "NODE NODE [RELATION ...]",
        "shortest paths, as in: paths user:8 item:52 friend interacted",
    ),
    "match": (
        "NODE PATTERN [NODE] [TIME]",
        'as in: match user:8 "friend > interacted > tagged" tag:jazz',
    ),
    "similar": ("ITEM", "the items most like it"),
    "show": ("NODE", "a node's strongest edges"),
    "search": ("TEXT", "find nodes by id or title"),
    "help": ("", "this list; Tab completes ids from their titles too"),
    "quit": ("", "leave"),
}
IDS_TAKEN = {"recommend": 1, "query": 1, "plan": 1, "explain": 2, "viewing": 2, "related": 2}
"""A user, and then perhaps an item."""


def _words(command: str, rest: str) -> list[str]:
    """A query's text and a pattern need no quotes."""
    if command != "query":
        return shlex.split(re.sub(r"\s+>\s+", ">", rest) if command == "match" else rest)
    lexer = shlex.shlex(typed := io.StringIO(rest), posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    return [lexer.get_token() or "", typed.read().strip().strip('"')]


class TerminalExplorer(Completer):
    def __init__(self, model: Recommender) -> None:
        self.model, self._titles = model, model.graph.nodes.title_of

    def run(self) -> None:
        for line in self._typed_lines() if sys.stdin.isatty() else sys.stdin:
            if line.strip() in ("quit", "exit"):
                break
            if line.strip():
                print(self.answer(line))

    def answer(self, line: str) -> str:
        try:
            return self._answer(line)
        except ConnectionMindError as error:
            return printable(str(error))

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterator[Completion]:
        before, _, typed = document.text_before_cursor.rpartition(" ")
        try:
            command, *given = shlex.split(before) or [""]
        except ValueError:
            return
        options: list[tuple[str, str]] = []
        if (
            not command
            or (command == "paths" and len(given) >= 2)
            or (command == "recommend" and given)
        ):
            relations = dict.fromkeys(self.model.graph.relations)  # a directed one has two codes
            words = USAGE if not command else relations if command == "paths" else ROUTES
            options = [(word, "") for word in words if word.startswith(typed)]
        elif len(given) < IDS_TAKEN.get(command, 0):
            nodes = self.model.search(typed, "item" if given else "user")
            options = [(node.name.partition(":")[2], node.title or "") for node in nodes]
        elif command in ("paths", "show", "match"):
            node_type, _, text = typed.partition(":") if ":" in typed else ("", "", typed)
            options = [(node.name, node.title or "") for node in self.model.search(text, node_type)]
        for word, title in options:
            yield Completion(shlex.quote(word), -len(typed), display_meta=printable(title))

    def _typed_lines(self) -> Iterator[str]:
        history = (
            Path(platformdirs.user_state_dir("connectionmind", ensure_exists=True)) / "history"
        )
        history.touch(0o600)
        session: PromptSession[str] = PromptSession(
            "> ", completer=self, complete_while_typing=False, history=FileHistory(history)
        )
        print(self.answer("help"))
        while True:
            try:
                yield session.prompt()
            except KeyboardInterrupt:
                continue
            except EOFError:
                return

    def _answer(self, line: str) -> str:
        model, (command, _, rest) = self.model, line.strip().partition(" ")
        if command == "search":
            found = model.search(rest)
            lines = [
                printable(f"{node.name}  {node.title or ''}  {node.detail or ''}".rstrip())
                for node in found
            ]
            lines += [f"and {found.total - len(found):,} more"] if found.total > len(found) else []
            close = [Suggestion(node.name, node.title) for node in found.suggestions]
            return "\n".join(lines) or printable("Nothing matches" + (did_you_mean(close) or "."))
        try:
            words = _words(command, rest)
        except ValueError as error:
            raise OptionError(
                f"{error}; put an id with spaces or apostrophes in double quotes"
            ) from error
        match command, words:
            case "recommend", [user, *options] if all(
                word.isdecimal() or word in ROUTES for word in options
            ):
                k = next((int(word) for word in options if word.isdecimal()), 5)
                route: Route = next((route for route in ROUTES if route in options), "auto")
                return answer_text(model.recommend(user, k, route), self._titles)
            case "viewing", [user, item, *time]:
                return answer_text(
                    model.recommend(user, 5, viewing=item, at=" ".join(time) or None), self._titles
                )
            case "related", [user, item]:
                return answer_text(
                    model.recommend(user, 5, viewing=item, related=True), self._titles
                )
            case "similar", [item]:
                return answer_text(model.similar(item, 5), self._titles)
            case "match", [start, pattern, *more]:
                if len(more) > 2 or "and" in more or pattern == "not":
                    raise OptionError('put a pattern that has "and" or "not" in double quotes')
                end = more.pop(0) if more and not more[0][:1].isdecimal() else None
                return matches_text(
                    model.match(start, pattern, end, " ".join(more) or None, limit=5), self._titles
                )
            case "query", [user, text] if user:
                return answer_text(model.recommend(user, 5, query=text), self._titles)
            case "plan", [user, *start] if len(start) <= 2:
                return itinerary_text(model.plan(user, *start), self._titles)
            case "explain", [user, item, *since]:
                return explanation_text(
                    model.explain(user, item, since=" ".join(since) or None), self._titles
                )
            case "paths", [source, target, *relations]:
                return paths_text(
                    model.paths(source, target, relations=relations or None), self._titles
                )
            case "show", [node]:
                edges = model.neighbours(node, limit=8)[1]
                return (
                    paths_text([[edge] for edge in edges], self._titles)
                    if edges
                    else "It has no edges."
                )
        shown = [command] if command in USAGE and command != "help" else USAGE
        return "\n".join(f"  {f'{name} {USAGE[name][0]}':36}{USAGE[name][1]}" for name in shown)

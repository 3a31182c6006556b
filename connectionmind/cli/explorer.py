"""`connectionmind explore`: questions to a model, with completion and history."""

import io
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory

from connectionmind.answers.results import Answer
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

ITEMS_SHOWN = 5
EDGES_SHOWN = 8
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
"""Each command's arguments, and what it gives."""
IDS_TAKEN = {"recommend": 1, "query": 1, "plan": 1, "explain": 2, "viewing": 2, "related": 2}
"""How many ids each command begins with: a user's, and then perhaps an item's."""


def _words(command: str, rest: str) -> list[str]:
    """The arguments, split as a shell would. A query's text and a plain pattern need no quotes."""
    if command == "match":
        return shlex.split(re.sub(r"\s+>\s+", ">", rest))
    if command == "query":
        typed = io.StringIO(rest)
        lexer = shlex.shlex(typed, posix=True)
        lexer.whitespace_split = True
        lexer.commenters = ""
        user = lexer.get_token() or ""
        text = typed.read().strip().strip('"')
        return [user, text]
    return shlex.split(rest)


def _is_recommend_option(word: str) -> bool:
    return word.isdecimal() or word in ROUTES


def _usage(command: str) -> str:
    """Of the command, or of all if it is none of them."""
    shown = [command] if command in USAGE and command != "help" else list(USAGE)
    lines = []
    for name in shown:
        arguments, purpose = USAGE[name]
        form = f"{name} {arguments}"
        lines.append(f"  {form:36}{purpose}")
    return "\n".join(lines)


def _words_starting(words: Iterable[str], typed: str) -> list[tuple[str, str]]:
    return [(word, "") for word in words if word.startswith(typed)]


class TerminalExplorer(Completer):
    def __init__(self, model: Recommender) -> None:
        self.model = model
        self._titles = model.graph.nodes.title_of

    def run(self) -> None:
        lines = self._typed_lines() if sys.stdin.isatty() else sys.stdin
        for line in lines:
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
        except ValueError:  # a quotation is still open
            return
        for word, title in self._completions(command, given, typed):
            yield Completion(shlex.quote(word), -len(typed), display_meta=printable(title))

    def _completions(self, command: str, given: list[str], typed: str) -> list[tuple[str, str]]:
        """The words that may follow the `given` arguments, each with its title."""
        if not command:
            return _words_starting(USAGE, typed)
        if command == "paths" and len(given) >= 2:
            relations = dict.fromkeys(self.model.graph.relations)  # a directed one has two codes
            return _words_starting(relations, typed)
        if command == "recommend" and given:
            return _words_starting(ROUTES, typed)
        if len(given) < IDS_TAKEN.get(command, 0):
            nodes = self.model.search(typed, "item" if given else "user")
            return [(node.name.partition(":")[2], node.title or "") for node in nodes]
        if command in ("paths", "show", "match"):
            node_type, text = typed.split(":", 1) if ":" in typed else ("", typed)
            return [(node.name, node.title or "") for node in self.model.search(text, node_type)]
        return []

    def _typed_lines(self) -> Iterator[str]:
        state_folder = Path(platformdirs.user_state_dir("connectionmind", ensure_exists=True))
        history = state_folder / "history"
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
        command, _, rest = line.strip().partition(" ")
        if command == "search":
            return self._search(rest)
        try:
            words = _words(command, rest)
        except ValueError as error:
            raise OptionError(
                f"{error}; put an id with spaces or apostrophes in double quotes"
            ) from error

        model = self.model
        match command, words:
            case "recommend", [user, *options] if all(map(_is_recommend_option, options)):
                k = next((int(word) for word in options if word.isdecimal()), ITEMS_SHOWN)
                route: Route = next((route for route in ROUTES if route in options), "auto")
                return self._listed(model.recommend(user, k, route))
            case "viewing", [user, item, *time]:
                at = " ".join(time) or None
                return self._listed(model.recommend(user, ITEMS_SHOWN, viewing=item, at=at))
            case "related", [user, item]:
                return self._listed(model.recommend(user, ITEMS_SHOWN, viewing=item, related=True))
            case "similar", [item]:
                return self._listed(model.similar(item, ITEMS_SHOWN))
            case "match", [start, pattern, *more]:
                return self._match(start, pattern, more)
            case "query", [user, text] if user:
                return self._listed(model.recommend(user, ITEMS_SHOWN, query=text))
            case "plan", [user, *time_and_venue] if len(time_and_venue) <= 2:
                return itinerary_text(model.plan(user, *time_and_venue), self._titles)
            case "explain", [user, item, *since]:
                explanation = model.explain(user, item, since=" ".join(since) or None)
                return explanation_text(explanation, self._titles)
            case "paths", [source, target, *relations]:
                paths = model.paths(source, target, relations=relations or None)
                return paths_text(paths, self._titles)
            case "show", [node]:
                return self._show(node)
        return _usage(command)

    def _listed(self, answer: Answer) -> str:
        return answer_text(answer, self._titles)

    def _search(self, text: str) -> str:
        found = self.model.search(text)
        lines = [f"{node.name}  {node.title or ''}  {node.detail or ''}".rstrip() for node in found]
        if found.total > len(found):
            lines.append(f"and {found.total - len(found):,} more")
        if not lines:
            close = [Suggestion(node.name, node.title) for node in found.suggestions]
            lines.append("Nothing matches" + (did_you_mean(close) or "."))
        return "\n".join(map(printable, lines))

    def _match(self, start: str, pattern: str, more: list[str]) -> str:
        """`more` may hold an end node and then a time, which is known by its first digit."""
        if len(more) > 2 or "and" in more or pattern == "not":
            raise OptionError('put a pattern that has "and" or "not" in double quotes')
        end = None
        if more and not more[0][:1].isdecimal():
            end, *more = more
        as_of = " ".join(more) or None
        found = self.model.match(start, pattern, end, as_of, limit=ITEMS_SHOWN)
        return matches_text(found, self._titles)

    def _show(self, node: str) -> str:
        _, edges = self.model.neighbours(node, limit=EDGES_SHOWN)
        if not edges:
            return "It has no edges."
        return paths_text([[edge] for edge in edges], self._titles)

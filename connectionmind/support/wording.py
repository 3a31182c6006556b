"""The sentences of reasons, as data. wording.toml says what a file of them holds."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template
from typing import NamedTuple

from connectionmind.errors import OptionError

DEFAULTS = Path(__file__).with_suffix(".toml")
PLACEHOLDERS = {"first", "second", "last", "shared", "relation"}
SENTENCE_TABLES = ("one", "two", "also")


class Sentence(Template):
    """A text with $placeholders. `sentence.format % names` fills them in."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.needs = self.get_identifiers()
        self.nodes = [need for need in self.needs if need != "relation"]
        self.names_two_nodes = {"first", "second"} <= set(self.needs)
        # `substitute` scans the text each time, and takes ten times as long as % does.
        as_percent_fields = {need: f"%({need})s" for need in self.needs}
        self.format = Template(text.replace("%", "%%")).safe_substitute(as_percent_fields)


class ShapeSentences(NamedTuple):
    """The sentences for paths of one shape, from the tables of these names in wording.toml."""

    one: list[Sentence]
    two: list[Sentence]
    also: list[Sentence]
    relation: str
    """The last hop's, in words."""


class Wording:
    def __init__(self, file: str | Path | None = None) -> None:
        """The defaults, with the keys of `file` in their place."""
        self.file = file
        defaults = _read(DEFAULTS)
        own = _read(Path(file)) if file else {}
        own_words = own.get("words", {})
        unknown_tables = own.keys() - defaults.keys()
        unknown_words = own_words.keys() - defaults["words"].keys()
        if unknown := unknown_tables or unknown_words:
            raise OptionError(f"{file}: there is no table or word {min(unknown)!r}; see {DEFAULTS}")

        self._words = {name: Sentence(text) for name, text in defaults["words"].items()}
        for name, text in own_words.items():
            placeholders = set(self._words[name].needs)
            self._words[name] = self._checked(name, [text], placeholders)[0]

        self._tables: dict[str, dict[tuple[str, ...], list[Sentence]]] = {}
        for name in SENTENCE_TABLES:
            table = defaults[name] | own.get(name, {})
            self._tables[name] = {
                _steps(key): self._checked(key, texts, PLACEHOLDERS) for key, texts in table.items()
            }

        # Where the file rewords a key of [one], the default [two] and [also] of that key are
        # dropped. They would be used in its place, and may be in another language.
        reworded = {_steps(key) for key in own.get("one", {})}
        for name in ("two", "also"):
            own_keys = {_steps(key) for key in own.get(name, {})}
            for steps in reworded - own_keys:
                self._tables[name].pop(steps, None)

    def say(self, word: str, **names: str) -> str:
        return self._words[word].format % names

    def word(self, name: str) -> Sentence:
        return self._words[name]

    def sentences(self, steps: tuple[str, ...], general: tuple[str, ...]) -> ShapeSentences:
        """For a path of these relations, most particular first.

        `general` is `steps` with * for each relation of the user's own.
        """
        one, two, also = self._tables.values()
        wider = (steps[0], "...", steps[-1]), (steps[0], "..."), ("...", steps[-1]), ("...",)
        keys = [key for key in (steps, general, *wider) if key in one]
        of_one = []
        for key in keys:
            of_one += one[key]
        # A knowledge graph calls a relation film.film.directed_by.
        last_relation = steps[-1].removeprefix("~").rpartition(".")[2]
        relation = self.say("label", name=last_relation.replace("_", " "))
        return ShapeSentences(of_one, two.get(keys[0], []), also.get(keys[0], []), relation)

    def _checked(self, key: str, texts: object, allowed: set[str]) -> list[Sentence]:
        listed = [texts] if isinstance(texts, str) else texts
        if not isinstance(listed, Sequence) or not all(isinstance(text, str) for text in listed):
            raise OptionError(f"{self.file}: {key!r} must be a sentence, or a list of sentences")
        sentences = [Sentence(text) for text in listed]
        for sentence in sentences:
            if not sentence.is_valid() or set(sentence.needs) - allowed:
                known = ", ".join(f"${name}" for name in sorted(allowed)) or "nothing"
                raise OptionError(
                    f"{self.file}: {sentence.template!r} may name {known}; "
                    "write $$ for a dollar sign"
                )
        return sentences


def _steps(key: str) -> tuple[str, ...]:
    return tuple(step.strip() for step in key.split(">"))


def _read(path: Path) -> dict[str, dict]:
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise OptionError(f"{path}: cannot be read as TOML in UTF-8: {error}") from error
    loose = [key for key, table in tables.items() if not isinstance(table, Mapping)]
    if loose:
        raise OptionError(f"{path}: {loose[0]!r} belongs under [one], [two], [also] or [words]")
    return tables
